//! `--pair`: makes spans of the begin and end events of code that has none.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use ust_ctf::{Class, Event, Role, Value};
use ust_requests::{OPEN_SPANS, ProcessKey, Spans, Thread};

use crate::catalog::Catalog;

/// Set in the id of each span that is made here, to keep it apart from the program's own.
const ID_BIT: u64 = 1 << 63;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pair {
    pub begin: String,
    pub end: String,
    /// The fields on which the two events agree. With none, they are of one thread.
    pub keys: Vec<String>,
}

/// What became of a pair's events.
#[derive(Clone, Debug, Default)]
pub struct Pairings {
    pub spans: u64,
    /// They stay the events that they were.
    pub ends_without_begin: u64,
    /// The trace does not say which thread made some of them.
    pub lacks_threads: bool,
    /// Nor which process.
    pub lacks_processes: bool,
    /// Its spans overlap on a thread, or end on another, so they enclose no other events.
    pub is_detached: bool,
}

/// The classes that stand in for one of a pair's, by their indexes.
#[derive(Clone, Copy, Debug)]
enum Part {
    /// By whether the span has a parent, then by whether it is detached.
    Begin([[usize; 2]; 2]),
    /// `late` has the fields beside the keys.
    End { late: Option<usize>, end: usize },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Key {
    pair: usize,
    process: ProcessKey,
    value: Vec<u8>,
}

#[derive(Clone, Copy, Debug)]
struct Begun {
    id: u64,
    tid: u32,
}

/// The spans that have begun in one pass, and have not ended.
#[derive(Default)]
struct Waiting {
    by_key: HashMap<Key, Vec<Begun>>,
    count: usize,
    last_id: u64,
    has_given_up: bool,
}

impl Waiting {
    fn begin(&mut self, key: Key, tid: u32) -> u64 {
        if self.count >= OPEN_SPANS {
            let mut ids = Vec::from_iter(self.ids());
            let oldest_kept = *ids.select_nth_unstable(OPEN_SPANS / 2).1;
            self.by_key.values_mut().for_each(|open| open.retain(|it| it.id >= oldest_kept));
            self.by_key.retain(|_, open| !open.is_empty());
            (self.count, self.has_given_up) = (self.ids().count(), true);
        }
        let id = self.last_id + 1;
        (self.count, self.last_id) = (self.count + 1, id);
        self.by_key.entry(key).or_default().push(Begun { id, tid });
        id
    }

    /// The innermost of the thread's own, since two threads may run one callback at once. Otherwise
    /// the latest, since an earlier one has probably lost its end.
    fn end(&mut self, key: &Key, tid: u32) -> Option<Begun> {
        let open = self.by_key.get_mut(key)?;
        let begun =
            open.remove(open.iter().rposition(|it| it.tid == tid).unwrap_or(open.len() - 1));
        if open.is_empty() {
            self.by_key.remove(key);
        }
        self.count -= 1;
        Some(begun)
    }

    fn ids(&self) -> impl Iterator<Item = u64> {
        self.by_key.values().flatten().map(|it| it.id)
    }
}

/// A first pass surveys the events, and later ones have them replaced.
#[derive(Default)]
pub struct Pairer {
    pairs: Vec<(Pair, Pairings)>,
    /// By the index of the trace's own class: its pair, and its part in it.
    parts: HashMap<usize, (usize, Part)>,
    /// The classes that are made here. Their indexes begin at `first_index`.
    classes: Vec<Arc<Class>>,
    first_index: usize,
    /// The spans that never end. They are detached, or they would enclose all that follows.
    unfinished: HashSet<u64>,
    has_given_up: bool,
    waiting: Waiting,
    /// In the survey: the ids of each pair's open spans on each thread, innermost last.
    stacks: HashMap<(usize, Thread), Vec<u64>>,
    /// In the survey: the spans that were open when one of their pair around them ended.
    overlapping: HashSet<u64>,
    spans: Spans<()>,
    body: Vec<u8>,
}

impl Pairer {
    /// Each marker is in one pair at most, and has that pair's keys.
    pub fn new<'a>(pairs: &[Pair], classes: impl Iterator<Item = (usize, &'a Arc<Class>)>) -> Self {
        let classes = Vec::from_iter(classes);
        let first_index = classes.last().map_or(0, |it| it.0 + 1);
        let mut pairer = Self { first_index, ..Self::default() };
        for (number, pair) in pairs.iter().enumerate() {
            pairer.pairs.push((pair.clone(), Pairings::default()));
            for &(index, class) in classes.iter().filter(|it| it.1.role == Role::Instant) {
                if let Some(part) = pairer.add_classes(pair, class) {
                    pairer.parts.insert(index, (number, part));
                }
            }
        }
        pairer
    }

    fn add_classes(&mut self, pair: &Pair, class: &Class) -> Option<Part> {
        let mut add = |class: Class| {
            self.classes.push(Arc::new(class));
            self.first_index + self.classes.len() - 1
        };
        if class.name == pair.begin {
            let begin = |has_parent, detached| Class {
                role: Role::Begin,
                has_parent,
                detached,
                ..class.clone()
            };
            Some(Part::Begin(
                [false, true].map(|has_parent| {
                    [false, true].map(|detached| add(begin(has_parent, detached)))
                }),
            ))
        } else if class.name == pair.end {
            let bare =
                Class { name: pair.begin.clone(), level: class.level.clone(), ..Class::default() };
            let fields = Vec::from_iter(
                class.fields.iter().filter(|it| !pair.keys.contains(&it.name)).cloned(),
            );
            let late = (!fields.is_empty()).then(|| {
                add(Class { role: Role::Late, fields, truncated: class.truncated, ..bare.clone() })
            });
            Some(Part::End {
                late,
                end: add(Class { role: Role::End, context: class.context.clone(), ..bare }),
            })
        } else {
            None
        }
    }

    pub fn is_idle(&self) -> bool {
        self.parts.is_empty()
    }

    /// The classes that it makes, with their indexes.
    pub fn classes(&self) -> impl Iterator<Item = (usize, &Arc<Class>)> {
        (self.first_index..).zip(&self.classes)
    }

    pub fn pairings(&self) -> &[(Pair, Pairings)] {
        &self.pairs
    }

    /// Whether more than [`OPEN_SPANS`] were open at once.
    pub fn has_given_up(&self) -> bool {
        self.has_given_up
    }

    fn part(&self, thread: Thread, event: &Event) -> Option<(Key, Part)> {
        let &(pair, part) = self.parts.get(&event.class_index)?;
        let (keys, mut value) = (&self.pairs[pair].0.keys, Vec::new());
        for name in keys {
            // The two markers may give a number different types.
            match event.value(name)? {
                Value::Unsigned(number) | Value::Pointer(number) => {
                    value.extend(i128::from(number).to_le_bytes())
                }
                Value::Signed(number) | Value::Enum { value: number, .. } => {
                    value.extend(i128::from(number).to_le_bytes())
                }
                _ => value.extend(event.stored_values().find(|it| it.0.name == *name)?.1),
            }
        }
        value.extend(keys.is_empty().then(|| thread.tid.to_le_bytes()).into_iter().flatten());
        Some((Key { pair, process: thread.process, value }, part))
    }

    pub fn survey(&mut self, thread: Thread, event: &Event) {
        let Some((key, part)) = self.part(thread, event) else { return };
        let (pair, pairings) = (key.pair, &mut self.pairs[key.pair].1);
        pairings.lacks_threads |= thread.tid == 0;
        pairings.lacks_processes |= thread.process.pid == 0;
        let stack = self.stacks.entry((pair, thread)).or_default();
        if let Part::Begin(_) = part {
            let id = self.waiting.begin(key, thread.tid);
            stack.extend((!pairings.is_detached && stack.len() < OPEN_SPANS).then_some(id));
        } else if let Some(Begun { id, tid }) = self.waiting.end(&key, thread.tid) {
            pairings.spans += 1;
            pairings.is_detached |= tid != thread.tid || self.overlapping.contains(&id);
            if let Ok(at) = stack.binary_search(&id) {
                let room = OPEN_SPANS - self.overlapping.len();
                self.overlapping.extend(stack.drain(at..).skip(1).take(room));
            }
        } else {
            pairings.ends_without_begin += 1;
        }
    }

    pub fn finish_survey(&mut self) {
        (self.unfinished, self.has_given_up) =
            (self.waiting.ids().collect(), self.waiting.has_given_up);
        (self.stacks, self.overlapping) = Default::default();
        for (_, pairings) in &mut self.pairs {
            pairings.is_detached |= pairings.lacks_threads || self.has_given_up;
        }
    }

    /// Comes before each pass.
    pub fn rewind(&mut self, catalog: &Catalog) {
        (self.waiting, self.spans) = Default::default();
        self.waiting.last_id = catalog.made_span_id(ID_BIT, 0);
    }

    /// Gives `visit` the event, or what takes its place.
    pub fn apply<E>(
        &mut self,
        thread: Thread,
        event: &Event,
        visit: &mut dyn FnMut(&Event) -> Result<(), E>,
    ) -> Result<(), E> {
        let part = self.part(thread, event);
        let Self { classes, first_index, spans, body, .. } = self;
        let mut emit = |spans: &mut Spans<()>, event: &Event| {
            match event.class.role {
                Role::Begin => drop(spans.begin(thread, event, ())),
                Role::End => drop(spans.end(thread, event)),
                Role::Instant | Role::Late => {}
            }
            visit(event)
        };
        let class = |index: usize| &classes[index - *first_index];
        let id = match part {
            Some((key, Part::Begin(indexes))) => {
                let is_detached = self.pairs[key.pair].1.is_detached;
                let (id, parent) =
                    (self.waiting.begin(key, thread.tid), spans.enclosing(thread, event));
                let is_detached = is_detached || self.unfinished.contains(&id);
                let class_index = indexes[usize::from(parent.is_some())][usize::from(is_detached)];
                body.clear();
                body.extend(
                    [id].into_iter().chain(parent.map(|it| it.id)).flat_map(u64::to_le_bytes),
                );
                body.extend(&event.body[8 * usize::from(event.class.has_parent)..]);
                return emit(
                    spans,
                    &Event { class: class(class_index), class_index, body, ..*event },
                );
            }
            Some((ref key, Part::End { .. })) => self.waiting.end(key, thread.tid).map(|it| it.id),
            None => None,
        };
        let (Some(id), Some((key, Part::End { late, end }))) = (id, part) else {
            return emit(spans, event);
        };
        if let Some(class_index) = late {
            let others = event
                .stored_values()
                .filter(|it| !self.pairs[key.pair].0.keys.contains(&it.0.name));
            body.clear();
            body.extend(id.to_le_bytes());
            if event.class.truncated {
                let is_cut = |name: &String| event.truncated().any(|it| it.name == *name);
                let fields = class(class_index).fields.iter().zip(0..u64::BITS);
                let mask: u64 = fields.filter(|it| is_cut(&it.0.name)).map(|it| 1 << it.1).sum();
                body.extend(mask.to_le_bytes());
            }
            body.extend(others.flat_map(|it| it.1));
            emit(
                spans,
                &Event { class: class(class_index), class_index, body, size: 0, ..*event },
            )?;
        }
        body.clear();
        body.extend(
            [id].into_iter().chain(event.context().map(|it| it.1)).flat_map(u64::to_le_bytes),
        );
        emit(spans, &Event { class: class(end), class_index: end, body, ..*event })
    }
}
