//! Which of a scan's events the user has asked for.

use foldhash::{HashMap, HashSet};
use ust_abi::filter::Expr;
use ust_ctf::{Event, Times, Value};
use ust_requests::{Grouping, Kind, ProcessKey, RequestKey, SpanKey, Thread, Tracked, Tracker};

use crate::catalog::{Catalog, MarkerId};

/// A thread with more spans at work has lost their ends, and the outermost is forgotten.
const MAX_DEPTH: usize = 256;

/// Each part that is `None` selects everything.
#[derive(Default)]
pub struct Selection {
    /// By [`MarkerId::index`].
    pub markers: Option<Vec<bool>>,
    /// For each trace, the values of `ts`.
    pub times: Option<Vec<Times>>,
    pub grouping: Grouping,
    /// The condition, and the requests that satisfy it.
    pub requests: Option<(Expr, HashSet<RequestKey>)>,
}

impl Selection {
    pub fn is_everything(&self) -> bool {
        self.markers.is_none() && self.times.is_none() && self.requests.is_none()
    }

    #[inline]
    pub fn has_marker(&self, marker: MarkerId) -> bool {
        self.markers.as_ref().is_none_or(|markers| markers[marker.index()])
    }
}

/// Applies a selection during one pass.
pub struct Selector<'a> {
    selection: &'a Selection,
    catalog: &'a Catalog,
    pub tracker: Option<Tracker>,
    /// Only where the kernel's events must be given to requests.
    at_work: Option<AtWork>,
    /// Of the last event.
    pub tracked: Tracked,
}

impl<'a> Selector<'a> {
    /// Unless `tracks` asks for it, it follows requests only if the selection needs that.
    pub fn new(selection: &'a Selection, catalog: &'a Catalog, tracks: bool) -> Self {
        let condition = selection.requests.as_ref().map(|it| it.0.clone());
        let has_stacks =
            [Kind::Sample, Kind::Wait, Kind::Faults].into_iter().any(|it| catalog.has(it));
        let at_work = (condition.is_some() && has_stacks).then(AtWork::default);
        let needs_tracker =
            condition.is_some() || (tracks && (catalog.has(Kind::Begin) || catalog.has(Kind::End)));
        let tracker = needs_tracker.then(|| Tracker::new(selection.grouping.clone(), condition));
        Self { selection, catalog, tracker, at_work, tracked: Tracked::default() }
    }

    /// Says whether the event is selected.
    #[inline(always)]
    pub fn add(&mut self, event: &Event) -> bool {
        let is_in_request = self.tracker.is_none() || self.track(event);
        let is_in_time = |times: &Vec<Times>| times[event.trace].contains(event.ts);
        is_in_request
            && self.selection.times.as_ref().is_none_or(is_in_time)
            && self.selection.has_marker(self.catalog.meaning(event).0)
    }

    /// Says whether the event is in a selected request.
    #[inline(never)]
    fn track(&mut self, event: &Event) -> bool {
        let (kind, thread) = (self.catalog.meaning(event).1, self.catalog.thread(event));
        match &mut self.tracker {
            Some(tracker) if kind.is_from_program() => {
                self.tracked = tracker.add(thread, event);
                tracker.take_abandoned();
            }
            _ => self.tracked = Tracked::default(),
        }
        self.selection.requests.as_ref().is_none_or(|(_, wanted)| {
            let owner = self.at_work.as_mut().and_then(|it| it.add(thread, kind, event));
            let owner = owner.zip(self.tracker.as_ref()).map(|(span, it)| it.request_of(span));
            let Tracked { request, matches, .. } = owner.unwrap_or(self.tracked);
            request.map_or(matches, |request| wanted.contains(&request))
        })
    }
}

/// Knows which span each thread is working for.
#[derive(Default)]
struct AtWork {
    /// Innermost last.
    threads: HashMap<Thread, Vec<u64>>,
    /// Whether a process's spans have been seen not to nest like calls, and to record their polls.
    interleaved: HashSet<ProcessKey>,
    polled: HashSet<ProcessKey>,
}

impl AtWork {
    /// For an event that is not the program's, gives the span that it belongs to. A switch belongs to
    /// none, since only all of a thread's switches together say what it did.
    fn add(&mut self, thread: Thread, kind: Kind, event: &Event) -> Option<SpanKey> {
        let process = thread.process;
        let named = match (kind, event.values().next()) {
            (Kind::Enter | Kind::Exit | Kind::Wake, Some((_, Value::Unsigned(span)))) => Some(span),
            _ => event.span_id(),
        };
        if event.class.detached {
            self.interleaved.insert(process);
            return None;
        }
        let spans = self.threads.entry(thread).or_default();
        let innermost = spans.last().copied();
        match kind {
            Kind::Begin if event.parent_id() != innermost => _ = self.interleaved.insert(process),
            Kind::End if named != innermost => _ = self.interleaved.insert(process),
            Kind::Enter | Kind::Exit => _ = self.polled.insert(process),
            _ => {}
        }
        match kind {
            Kind::Begin | Kind::Enter => {
                spans.drain(..spans.len().saturating_sub(MAX_DEPTH));
                spans.extend(named);
            }
            Kind::End | Kind::Exit => {
                spans.truncate(
                    spans.iter().rposition(|&it| Some(it) == named).unwrap_or(usize::MAX),
                );
            }
            _ => {}
        }
        let is_known = self.polled.contains(&process) || !self.interleaved.contains(&process);
        let id = match kind {
            Kind::Enter | Kind::Exit | Kind::Wake => named,
            Kind::Sample | Kind::Wait | Kind::Faults | Kind::Release => {
                innermost.filter(|_| is_known)
            }
            _ => None,
        };
        Some(SpanKey { process, id: id? })
    }
}
