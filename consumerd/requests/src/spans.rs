//! Pairs the begins and ends of spans, and says which span an event is in.

use foldhash::{HashMap, HashSet};
use ust_ctf::{Event, Outcome, Role};

use crate::thread::{ProcessKey, Thread};

/// So many spans may be open at once. A trace that drops ends would fill memory with them.
pub const OPEN_SPANS: usize = 1 << 17;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SpanKey {
    pub process: ProcessKey,
    pub id: u64,
}

impl SpanKey {
    /// The span that an event begins, ends or adds to.
    pub fn of(thread: Thread, event: &Event) -> Self {
        Self { process: thread.process, id: event.span_id().unwrap_or_default() }
    }
}

/// A span that has begun, with what an analysis keeps for it.
#[derive(Clone, Debug)]
pub struct Open<T> {
    pub key: SpanKey,
    /// Where it began.
    pub thread: Thread,
    pub ts: u64,
    pub parent: Option<SpanKey>,
    /// So far. It is final once the span has ended.
    pub outcome: Outcome,
    pub data: T,
    /// How many spans began before it. Unlike a key, this never repeats.
    serial: u64,
    /// It is in no thread's stack.
    is_detached: bool,
}

impl<T> Open<T> {
    pub fn duration_until(&self, ts: u64) -> u64 {
        ts.saturating_sub(self.ts)
    }
}

/// The spans that began on a thread, innermost last. The last is always open; those that ended out
/// of order stay below it for a while, since removing each at once would take quadratic time.
#[derive(Debug, Default)]
struct Stack {
    /// The id and the serial number of each.
    ids: Vec<(u64, u64)>,
    open: usize,
}

#[derive(Debug)]
pub struct Spans<T> {
    open: HashMap<SpanKey, Open<T>>,
    stacks: HashMap<Thread, Stack>,
    /// Processes that run spans in futures. There an instant is only in the span that it names.
    with_futures: HashSet<ProcessKey>,
    begun: u64,
    has_given_up: bool,
    /// It knows which span is within which.
    nests: bool,
}

impl<T> Default for Spans<T> {
    fn default() -> Self {
        Self {
            open: HashMap::default(),
            stacks: HashMap::default(),
            with_futures: HashSet::default(),
            begun: 0,
            has_given_up: false,
            nests: true,
        }
    }
}

impl<T> Spans<T> {
    /// Only pairs begins and ends, which is faster. No span has a parent, or encloses anything.
    pub fn without_nesting() -> Self {
        Self { nests: false, ..Self::default() }
    }

    /// Takes over the open spans of a later stretch of time. Neither nests. Returns the spans whose
    /// keys those have, or `None` if too many are open.
    pub fn extend(&mut self, later: Self) -> Option<Vec<Open<T>>> {
        let displaced =
            later.open.into_iter().filter_map(|(key, span)| self.open.insert(key, span));
        Some(displaced.collect()).filter(|_| !later.has_given_up && self.open.len() < OPEN_SPANS)
    }

    /// Opens the span that `event` begins. Returns any spans whose ends are no longer awaited:
    /// past [`OPEN_SPANS`], the older half.
    #[inline(always)]
    pub fn begin(&mut self, thread: Thread, event: &Event, data: T) -> Vec<Open<T>> {
        let key = SpanKey::of(thread, event);
        // A key can repeat, for example when a process keeps its pid through an exec.
        let mut given_up = Vec::new();
        if self.nests {
            given_up.extend(self.remove(key));
        }
        if self.open.len() >= OPEN_SPANS {
            self.give_up_older_half(&mut given_up);
        }
        if self.stacks.len() >= 2 * OPEN_SPANS {
            self.stacks.retain(|_, stack| stack.open > 0);
        }
        let parent = if self.nests { self.enclosing(thread, event) } else { None };
        let (serial, is_detached) = (self.begun, event.class.detached || !self.nests);
        self.begun += 1;
        if !is_detached {
            // Its parent has been entered, so it may be suspended with that.
            if parent.and_then(|key| self.open.get(&key)).is_some_and(|it| it.is_detached) {
                self.with_futures.insert(thread.process);
            }
            let stack = self.stacks.entry(thread).or_default();
            stack.ids.push((key.id, serial));
            stack.open += 1;
        }
        let (ts, outcome) = (event.ts, Outcome::Ok);
        let span = Open { key, thread, ts, parent, outcome, data, serial, is_detached };
        if let Some(earlier) = self.open.insert(key, span) {
            given_up.push(earlier);
        }
        given_up
    }

    #[cold]
    fn give_up_older_half(&mut self, given_up: &mut Vec<Open<T>>) {
        self.has_given_up = true;
        let older = self.oldest_first().into_iter().take(OPEN_SPANS / 2);
        given_up.extend(older.filter_map(|key| self.remove(key)));
    }

    /// Closes the span that `event` ends, unless it began before the trace did.
    #[inline(always)]
    pub fn end(&mut self, thread: Thread, event: &Event) -> Option<Open<T>> {
        let span = self.remove(SpanKey::of(thread, event))?;
        Some(Open { outcome: span.outcome.after(event), ..span })
    }

    /// Takes late fields, and gives their span if it is open.
    pub fn late(&mut self, thread: Thread, event: &Event) -> Option<&mut Open<T>> {
        let span = self.open.get_mut(&SpanKey::of(thread, event))?;
        span.outcome = span.outcome.after(event);
        Some(span)
    }

    /// The open span that an instant, or a begin, lies directly within.
    #[inline(always)]
    pub fn enclosing(&mut self, thread: Thread, event: &Event) -> Option<SpanKey> {
        let (process, is_instant) = (thread.process, event.class.role == Role::Instant);
        if self.begun == 0 && !event.class.has_parent {
            return None;
        }
        match event.parent_id() {
            Some(id) => {
                if is_instant {
                    self.with_futures.insert(process);
                }
                Some(SpanKey { process, id }).filter(|key| self.open.contains_key(key))
            }
            None if is_instant && !self.with_futures.contains(&process) => self.innermost(thread),
            None => None,
        }
    }

    /// The open span that began last on `thread`, unless that is detached.
    pub fn innermost(&self, thread: Thread) -> Option<SpanKey> {
        Some(SpanKey { process: thread.process, id: self.stacks.get(&thread)?.ids.last()?.0 })
    }

    pub fn get(&self, key: SpanKey) -> Option<&Open<T>> {
        self.open.get(&key)
    }

    pub fn data_mut(&mut self, key: SpanKey) -> Option<&mut T> {
        self.open.get_mut(&key).map(|span| &mut span.data)
    }

    /// In no order.
    pub fn iter(&self) -> impl Iterator<Item = &Open<T>> {
        self.open.values()
    }

    /// Whether it has passed [`OPEN_SPANS`].
    pub fn has_given_up(&self) -> bool {
        self.has_given_up
    }

    /// The spans that never ended, oldest first.
    pub fn unfinished(mut self) -> impl Iterator<Item = Open<T>> {
        self.oldest_first().into_iter().filter_map(move |key| self.open.remove(&key))
    }

    fn oldest_first(&self) -> Vec<SpanKey> {
        let mut spans: Vec<_> = self.open.values().map(|span| (span.ts, span.key)).collect();
        spans.sort_unstable();
        spans.into_iter().map(|(_, key)| key).collect()
    }

    #[inline(always)]
    fn remove(&mut self, key: SpanKey) -> Option<Open<T>> {
        let span = self.open.remove(&key)?;
        if !span.is_detached {
            self.take_off_stack(span.thread, key);
        }
        Some(span)
    }

    fn take_off_stack(&mut self, thread: Thread, key: SpanKey) {
        let is_open = |&(id, serial): &(u64, u64)| {
            self.open.get(&SpanKey { id, ..key }).is_some_and(|span| span.serial == serial)
        };
        if let Some(stack) = self.stacks.get_mut(&thread) {
            stack.open -= 1;
            while stack.ids.pop_if(|entry| entry.0 == key.id || !is_open(entry)).is_some() {}
            if stack.ids.len() > 2 * stack.open + 32 {
                stack.ids.retain(is_open);
            }
        }
    }
}
