//! Makes spans of the calls that `--functions` has recorded, named after their functions.
//!
//! A call has a time only if the trace has both its entry and its exit. One that was still open at
//! the end becomes an unfinished span. Any other becomes an instant that says what it lacks, and
//! encloses nothing.

mod survey;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use foldhash::HashMap;
use ust_abi::preload::{FUNCTION_CALL, FUNCTION_ENTRY, FUNCTION_EXIT};
use ust_ctf::{Class, Event, Reader, Role};
use ust_requests::{Spans, Thread};

use self::survey::{Beginning, Identity, OpenCalls, Step, Survey};
use crate::catalog::Catalog;
use crate::stack;

/// Set in the id of each span that is made here. `--pair` sets only the first of the two.
const ID_BITS: u64 = 3 << 62;
/// Set too for a call that was recorded only at its end.
const WHOLE_BIT: u64 = 1 << 61;

/// How a pass shows calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallsAs {
    /// As they are stored.
    Events,
    Spans,
    Both,
}

/// What an event that is made here stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallPart {
    Begin,
    End,
    /// The begin of a span that has no end.
    Unfinished,
    LoneEntry,
    LoneExit,
}

/// The classes of each function, in order, with whether they name a parent.
const CLASSES: [(CallPart, bool); 7] = [
    (CallPart::Unfinished, false),
    (CallPart::Unfinished, true),
    (CallPart::Begin, false),
    (CallPart::Begin, true),
    (CallPart::End, false),
    (CallPart::LoneEntry, false),
    (CallPart::LoneExit, false),
];

/// A trace, and the id of a location in it, if the address has one.
pub type Place = (usize, Option<u32>);

#[derive(Default)]
pub struct Calls {
    /// By the index of the trace's own class.
    steps: Vec<Option<Step>>,
    keeps_events: bool,
    /// Without their numbers, calls can be matched only if no event is missing.
    trusts_order: bool,
    survey: Survey,
    functions: Functions,
    pass: Pass,
}

/// The functions that were called, numbered as they are met.
#[derive(Default)]
struct Functions {
    /// By place, by the address where there is no location, and by the class of the event.
    numbers: HashMap<(Place, u64, usize), usize>,
    /// By name, image and context.
    by_name: HashMap<(String, String, Vec<String>), usize>,
    places: Vec<Place>,
    /// [`CLASSES`] for each. Their indexes begin at `first_index`.
    classes: Vec<Arc<Class>>,
    first_index: usize,
}

#[derive(Default)]
struct Pass {
    entries: u64,
    wholes: u64,
    /// The span of each entry that has an exit, and its function.
    open: OpenCalls<Option<(u64, usize)>>,
    /// The next [`Beginning`] of each thread: its wall-clock time, and its place in the list.
    due: BinaryHeap<Reverse<(i64, Thread, usize)>>,
    spans: Spans<()>,
    body: Vec<u8>,
}

impl Functions {
    fn number(&mut self, catalog: &Catalog, event: &Event, address: u64, step: Step) -> usize {
        let journal = &catalog.journals()[event.trace];
        let id = journal.location_at(event.pid, address, event.ts);
        let location = id.and_then(|id| journal.locations.get(&id));
        let location = location.filter(|it| !it.frames.is_empty() || it.range.is_some());
        let key = ((event.trace, id), location.map_or(address, |_| 0), event.class_index);
        *self.numbers.entry(key).or_insert_with(|| {
            let name = location.and_then(|_| stack::functions(journal, id).pop());
            let name = name.map_or_else(|| format!("{address:#x}"), Into::into);
            let image = location.map(|it| it.image.clone()).unwrap_or_default();
            // The values at a whole call's beginning were never read.
            let context =
                if step == Step::Whole { Vec::new() } else { event.class.context.clone() };
            *self.by_name.entry((name, image, context)).or_insert_with_key(|(name, _, context)| {
                let frame = location.and_then(|it| it.frames.last()).cloned().unwrap_or_default();
                let (file, line) = (frame.file.unwrap_or_default(), frame.line.unwrap_or(0));
                let function = Class { name: name.clone(), file, line, ..Class::default() };
                self.classes.extend(CLASSES.map(|it| Arc::new(class_of(&function, context, it))));
                self.places.push((event.trace, id));
                self.places.len() - 1
            })
        })
    }

    fn class(&self, function: usize, which: (CallPart, bool)) -> (usize, &Arc<Class>) {
        let at = function * CLASSES.len() + CLASSES.iter().position(|&it| it == which).unwrap_or(0);
        (self.first_index + at, &self.classes[at])
    }
}

fn class_of(function: &Class, context: &[String], (part, has_parent): (CallPart, bool)) -> Class {
    let (role, lack) = match part {
        CallPart::Begin | CallPart::Unfinished => (Role::Begin, None),
        CallPart::End => (Role::End, None),
        CallPart::LoneEntry => (Role::Instant, Some("(entered; no exit in the trace)")),
        CallPart::LoneExit => (Role::Instant, Some("(returned; no entry in the trace)")),
    };
    let (format, context) = (lack.map(str::to_owned), context.to_vec());
    Class { role, has_parent, format, context, ..function.clone() }
}

impl Calls {
    /// The classes that it makes get the indexes from `first_index` on.
    pub(crate) fn new(reader: &Reader, shown: CallsAs, first_index: usize) -> Self {
        let mut calls = Self { keeps_events: shown == CallsAs::Both, ..Self::default() };
        calls.functions.first_index = first_index;
        for (index, class) in reader.classes().filter(|it| it.1.role == Role::Instant) {
            let step = match &*class.name {
                _ if shown == CallsAs::Events => break,
                FUNCTION_ENTRY => Step::Entry,
                FUNCTION_EXIT => Step::Exit,
                FUNCTION_CALL => Step::Whole,
                _ => continue,
            };
            calls.steps.resize(index, None);
            calls.steps.push(Some(step));
        }
        calls.trusts_order =
            calls.is_idle() || reader.totals().has_all_of(&[FUNCTION_ENTRY, FUNCTION_EXIT]);
        calls
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.steps.is_empty()
    }

    /// With their indexes.
    pub(crate) fn classes(&self) -> impl Iterator<Item = (usize, &Arc<Class>)> {
        (self.functions.first_index..).zip(&self.functions.classes)
    }

    /// What each of [`Calls::classes`] stands for.
    pub(crate) fn meanings(&self) -> impl Iterator<Item = (usize, (CallPart, Place))> {
        let of_function = |&place: &Place| CLASSES.map(|(part, _)| (part, place));
        (self.functions.first_index..).zip(self.functions.places.iter().flat_map(of_function))
    }

    fn step(&self, event: &Event) -> Option<(Step, Identity)> {
        let (step, mut call) = ((*self.steps.get(event.class_index)?)?, Identity::of(event)?);
        if !self.trusts_order {
            call.number.get_or_insert(0);
        }
        Some((step, call))
    }

    pub(crate) fn survey(&mut self, catalog: &Catalog, event: &Event) {
        let Some((step, call)) = self.step(event) else { return };
        let function = self.functions.number(catalog, event, call.address, step);
        match (step, catalog.thread(event)) {
            (Step::Entry, thread) => self.survey.entry(thread, call),
            (Step::Exit, thread) => self.survey.exit(thread, call),
            (Step::Whole, thread) => self.survey.whole(thread, call, event, function),
        }
    }

    pub(crate) fn finish_survey(&mut self) {
        self.survey.finish();
    }

    /// Comes before each pass.
    pub(crate) fn rewind(&mut self, catalog: &Catalog) {
        let first = |all: &Vec<Beginning>| Some(due(catalog, all.first()?, 0));
        let due = self.survey.beginnings.values().filter_map(first).collect();
        self.pass = Pass { due, ..Pass::default() };
    }

    /// Gives `visit` the event, what takes its place, and the beginnings that come before it.
    pub(crate) fn apply<E>(
        &mut self,
        catalog: &Catalog,
        event: &Event,
        visit: &mut dyn FnMut(&Event) -> Result<(), E>,
    ) -> Result<(), E> {
        self.begin_due_calls(catalog, event, visit)?;
        let thread = catalog.thread(event);
        let Some((step, call)) = self.step(event) else {
            self.pass.follow(thread, event);
            return visit(event);
        };
        if self.keeps_events {
            visit(event)?;
        }
        let (pass, functions) = (&mut self.pass, &mut self.functions);
        let mut function = || functions.number(catalog, event, call.address, step);
        let (part, span, function) = match step {
            Step::Entry => {
                let (part, function) = (self.survey.part_of(pass.entries), function());
                let span = catalog.made_span_id(ID_BITS, pass.entries);
                pass.open.enter(
                    thread,
                    call,
                    (part == CallPart::Begin).then_some((span, function)),
                );
                pass.entries += 1;
                (part, (part != CallPart::LoneEntry).then_some(span), function)
            }
            Step::Exit => match pass.open.exit(thread, call).flatten() {
                Some((span, function)) => (CallPart::End, Some(span), function),
                None => (CallPart::LoneExit, None, function()),
            },
            Step::Whole => {
                pass.wholes += 1;
                (
                    CallPart::End,
                    Some(catalog.made_span_id(ID_BITS | WHOLE_BIT, pass.wholes - 1)),
                    function(),
                )
            }
        };
        let stored = Event { size: if self.keeps_events { 0 } else { event.size }, ..*event };
        self.emit(thread, &stored, (part, span, function), visit)
    }

    fn begin_due_calls<E>(
        &mut self,
        catalog: &Catalog,
        next: &Event,
        visit: &mut dyn FnMut(&Event) -> Result<(), E>,
    ) -> Result<(), E> {
        while let Some(&Reverse((wall_ns, thread, at))) = self.pass.due.peek()
            && wall_ns <= catalog.wall_ns(next)
        {
            let all = &self.survey.beginnings[&thread];
            let Beginning { ordinal, ts, trace, function, .. } = all[at];
            self.pass.due.pop();
            self.pass.due.extend(all.get(at + 1).map(|later| due(catalog, later, at + 1)));
            let (pid, tid, class) = (thread.process.pid, thread.tid, &Arc::default());
            let stored =
                Event { ts, pid, tid, cpu: None, trace, class, class_index: 0, size: 0, body: &[] };
            let span = Some(catalog.made_span_id(ID_BITS | WHOLE_BIT, ordinal));
            self.emit(thread, &stored, (CallPart::Begin, span, function), visit)?;
        }
        Ok(())
    }

    /// Makes an event of the function in the place of the `stored` one.
    fn emit<E>(
        &mut self,
        thread: Thread,
        stored: &Event,
        (part, span, function): (CallPart, Option<u64>, usize),
        visit: &mut dyn FnMut(&Event) -> Result<(), E>,
    ) -> Result<(), E> {
        let begins = matches!(part, CallPart::Begin | CallPart::Unfinished);
        let parent = begins.then(|| self.pass.spans.enclosing(thread, stored));
        let parent = parent.flatten().map(|key| key.id);
        let (class_index, class) = self.functions.class(function, (part, parent.is_some()));
        let context = stored.context().map(|it| it.1).take(class.context.len());
        let mut body = std::mem::take(&mut self.pass.body);
        body.clear();
        body.extend(span.into_iter().chain(parent).chain(context).flat_map(u64::to_le_bytes));
        let made = Event { class, class_index, body: &body, ..*stored };
        self.pass.follow(thread, &made);
        let visited = visit(&made);
        self.pass.body = body;
        visited
    }
}

impl Pass {
    /// A call lies within whatever span is open on its thread, the program's own too.
    fn follow(&mut self, thread: Thread, event: &Event) {
        match event.class.role {
            Role::Begin => drop(self.spans.begin(thread, event, ())),
            Role::End => drop(self.spans.end(thread, event)),
            Role::Instant | Role::Late => {}
        }
    }
}

fn due(catalog: &Catalog, beginning: &Beginning, at: usize) -> Reverse<(i64, Thread, usize)> {
    let wall_ns = catalog.journals()[beginning.trace].header.wall_ns(beginning.ts);
    Reverse((wall_ns, beginning.thread, at))
}
