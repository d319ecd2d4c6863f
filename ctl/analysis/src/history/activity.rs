//! Follows which span is at work on each thread, and when a thread turns to another task.
//!
//! A span is at work from its begin or its `enter`, until its end or its `exit`. The spans that are
//! still open within it leave with it, and come back with it. A detached span waits for an `enter`.

use foldhash::{HashMap, HashSet};
use ust_ctf::{Event, OwnedEvent};
use ust_requests::{Open, ProcessKey, SpanKey, Spans, Thread};

use super::{Poll, Span, SpanId, TimeRange, Wake};
use crate::catalog::MarkerId;

/// A span that is entered sooner than this after it was left has not been suspended. `tracing`
/// enters a future's span once more to drop it.
const SUSPENSION_NS: u64 = 20_000;
/// A thread with more spans at work has lost their exits, and the outermost is forgotten.
const MAX_DEPTH: usize = 256;

/// A span's id in the trace, and ours if it began in the trace.
type Entry = (u64, Option<SpanId>);

pub struct Tracked {
    id: SpanId,
    span: Span,
    /// Those that left with it, outermost first.
    held: Vec<Entry>,
    /// The first since it was last entered.
    wake: Option<Wake>,
}

#[derive(Default)]
struct AtWork {
    /// Innermost last.
    entries: Vec<Entry>,
    since: u64,
    /// The poll that is going on, its time, and how many entries lie outside of it.
    poll: Option<(u64, Poll, usize)>,
}

/// What an event has completed.
#[derive(Default)]
pub struct Completed {
    pub work: Option<(TimeRange, SpanId)>,
    pub poll: Option<(u64, Poll)>,
    pub spans: Vec<(SpanKey, SpanId, Span)>,
}

#[derive(Default)]
pub struct Activity {
    spans: Spans<Tracked>,
    threads: HashMap<Thread, AtWork>,
    begun: u64,
    late_fields: ust_ctf::LateFields,
    /// The processes that have been seen to record when spans are left.
    with_exits: HashSet<ProcessKey>,
}

impl AtWork {
    /// Comes before each change of the entries.
    fn account_until(&mut self, ts: u64) -> Completed {
        let time = TimeRange::from(std::mem::replace(&mut self.since, ts)..ts);
        let work = self.entries.last().and_then(|entry| Some((time, entry.1?)));
        Completed { work, ..Completed::default() }
    }

    fn push(&mut self, entry: Entry) {
        if self.entries.len() == MAX_DEPTH {
            self.entries.remove(0);
        }
        self.entries.push(entry);
    }

    fn position(&self, span: u64) -> Option<usize> {
        self.entries.iter().rposition(|entry| entry.0 == span)
    }

    fn take_finished_poll(&mut self) -> Option<(u64, Poll)> {
        let finished = self.poll.take_if(|&mut (_, _, outside)| self.entries.len() <= outside);
        finished.map(|(ts, poll, _)| (ts, poll))
    }
}

impl Activity {
    /// `None` unless its begin was given too.
    pub fn parent(&mut self, thread: Thread, begin: &Event) -> Option<SpanId> {
        let key = self.spans.enclosing(thread, begin)?;
        Some(self.spans.get(key)?.data.id)
    }

    pub fn late(&mut self, thread: Thread, event: &Event) {
        if let Some(open) = self.spans.late(thread, event) {
            self.late_fields.add(&mut open.data.span.begin, event);
        }
    }

    pub fn begin(&mut self, thread: Thread, marker: MarkerId, event: &Event) -> Completed {
        let (id, key, ts) = (SpanId(self.begun), SpanKey::of(thread, event), event.ts);
        self.begun += 1;
        let parent = self.parent(thread, event);
        let here = self.threads.entry(thread).or_default();
        let mut completed = here.account_until(ts);
        match here.entries.last() {
            _ if event.class.detached => {}
            None => completed.poll = Some((ts, Poll { suspended_at: None, wake: None })),
            // That one is a future which has given way, and nothing has said so.
            Some(&(other, other_id))
                if other_id != parent && !self.with_exits.contains(&thread.process) =>
            {
                if let Some(other) = self.spans.data_mut(SpanKey { id: other, ..key }) {
                    other.span.is_untracked = true;
                }
            }
            Some(_) => {}
        }
        if !event.class.detached {
            here.push((key.id, Some(id)));
        }
        let span = Span {
            begin: OwnedEvent::new(event),
            marker,
            threads: [thread; 2],
            time: (ts..u64::MAX).into(),
            parent,
            children: Vec::new(),
            work: Vec::new(),
            left_at: event.class.detached.then_some(ts),
            entered_at: None,
            was_entered_alone: false,
            is_untracked: false,
        };
        let given_up =
            self.spans.begin(thread, event, Tracked { id, span, held: Vec::new(), wake: None });
        completed.spans.extend(given_up.into_iter().map(into_parts));
        completed
    }

    pub fn end(&mut self, thread: Thread, event: &Event) -> Completed {
        let Some(open) = self.spans.end(thread, event) else { return Completed::default() };
        let (key, id, mut span) = into_parts(open);
        (span.time.end, span.threads[1]) = (event.ts, thread);
        let here = self.threads.entry(thread).or_default();
        let mut completed = here.account_until(event.ts);
        if let Some(at) = here.position(key.id) {
            // Spans that end out of order are the guards of futures that have taken turns.
            for &(inner, _) in &here.entries[at + 1..] {
                let inner = self.spans.data_mut(SpanKey { id: inner, ..key });
                if let Some(inner) = inner.filter(|it| it.span.entered_at.is_none()) {
                    (inner.span.is_untracked, span.is_untracked) = (true, true);
                }
            }
            here.entries.remove(at);
            completed.poll = here.take_finished_poll();
        } else if let Some(home) = self.threads.get_mut(&span.threads[0])
            && let Some(at) = home.position(key.id)
        {
            // Its guard was sent to this thread, at some time.
            home.entries.remove(at);
            span.is_untracked = true;
        }
        completed.spans.push((key, id, span));
        completed
    }

    pub fn enter(&mut self, thread: Thread, span: u64, ts: u64) -> Completed {
        let here = self.threads.entry(thread).or_default();
        let completed = here.account_until(ts);
        let outside = here.entries.len();
        let Some(tracked) = self.spans.data_mut(SpanKey { process: thread.process, id: span })
        else {
            here.poll.get_or_insert((ts, Poll { suspended_at: None, wake: None }, outside));
            here.push((span, None));
            return completed;
        };
        if tracked.span.entered_at.is_none() {
            tracked.span.entered_at = Some(ts);
            tracked.span.was_entered_alone =
                here.entries.iter().all(|it| it.1 != tracked.span.parent);
        }
        here.push((span, Some(tracked.id)));
        tracked.held.drain(..).for_each(|entry| here.push(entry));
        let (suspended_at, wake) = (tracked.span.left_at.take(), tracked.wake.take());
        match &mut here.poll {
            // Only some of a task's spans know of its wakes.
            Some((_, poll, _)) => poll.wake = poll.wake.or(wake),
            None if suspended_at.is_some_and(|left| ts >= left.saturating_add(SUSPENSION_NS)) => {
                here.poll = Some((ts, Poll { suspended_at, wake }, outside));
            }
            None => {}
        }
        completed
    }

    pub fn exit(&mut self, thread: Thread, span: u64, ts: u64) -> Completed {
        self.with_exits.insert(thread.process);
        let here = self.threads.entry(thread).or_default();
        let Some(at) = here.position(span) else { return Completed::default() };
        let mut completed = here.account_until(ts);
        let held = here.entries.split_off(at + 1);
        here.entries.pop();
        completed.poll = here.take_finished_poll();
        if let Some(tracked) = self.spans.data_mut(SpanKey { process: thread.process, id: span }) {
            (tracked.held, tracked.span.left_at) = (held, Some(ts));
        }
        completed
    }

    pub fn wake(&mut self, thread: Thread, span: u64, ts: u64) {
        let at_work = self.threads.get(&thread).and_then(|here| here.entries.last()?.1);
        if let Some(tracked) = self.spans.data_mut(SpanKey { process: thread.process, id: span }) {
            tracked.wake.get_or_insert(Wake { ts, thread, span: at_work });
        }
    }

    /// For the end of the trace, at `ts`.
    pub fn finish(self, ts: u64) -> impl Iterator<Item = (Thread, Completed)> {
        let threads = self.threads.into_iter().map(move |(thread, mut here)| {
            let poll = here.poll.map(|(ts, poll, _)| (ts, poll));
            (thread, Completed { poll, ..here.account_until(ts) })
        });
        let spans = self.spans.unfinished().map(into_parts).collect();
        threads.chain([(Thread::default(), Completed { spans, ..Completed::default() })])
    }
}

fn into_parts(open: Open<Tracked>) -> (SpanKey, SpanId, Span) {
    (open.key, open.data.id, open.data.span)
}
