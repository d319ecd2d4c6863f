//! Says which request each event belongs to, and whether it satisfies `--where`.
//!
//! A request begins with a span that has no parent, or that has the field `traceparent`. If that
//! field is valid, the span continues the caller's request instead. The program follows the same rule,
//! so its `traceparent()` and a trace agree on every trace id.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use ust_abi::filter::Expr;
use ust_abi::pattern::{REDACTED, glob};
use ust_abi::traceparent::{self, TraceId, Traceparent};
use ust_ctf::{Class, Event, Outcome, Role, Type, Value};
use ust_filter::{Condition, Facts, Values};

use crate::spans::{Open, Spans};
use crate::thread::{ProcessKey, Thread};

/// A process's only span of its name, with this many directly within it, is a wrapper such as `main`.
const WRAPPED: u64 = 50;
const REMEMBERED_CALLERS: usize = 100_000;

/// Tells one request from another. It is the trace id, unless a [`Grouping`] divides that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RequestKey(pub TraceId);

/// Divides the requests of a program whose outermost spans each hold many.
#[derive(Clone, Debug, Default)]
pub struct Grouping {
    /// Each span that fits one of these patterns begins a request.
    pub roots: Vec<String>,
    /// What lies directly within a span of one of these names stands for itself.
    pub wrappers: Vec<String>,
}

/// What earlier events say of one event.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tracked {
    /// `None` for an event that stands for itself.
    pub request: Option<RequestKey>,
    /// `None` outside any span, and where the begin of a span around it is missing.
    pub trace_id: Option<TraceId>,
    /// The span that it belongs to, or that an instant is directly within.
    pub span: Option<u64>,
    /// For the end of a span whose begin was seen.
    pub ended: Option<Ended>,
    /// It satisfies the condition, or ends a span that does.
    pub matches: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Ended {
    pub duration_ns: u64,
    pub outcome: Outcome,
}

/// What an open span hands down to all within it.
#[derive(Clone, Copy, Debug)]
struct Lineage {
    request: RequestKey,
    trace_id: Option<TraceId>,
}

impl Lineage {
    fn of(trace_id: TraceId) -> Self {
        Self { request: RequestKey(trace_id), trace_id: Some(trace_id) }
    }

    /// Below a span whose begin is missing. The key is right if that span was the outermost.
    fn below_unknown(span: u64) -> Self {
        Self { trace_id: None, ..Self::of(TraceId::of_root(span)) }
    }
}

#[derive(Debug)]
struct Node {
    lineage: Lineage,
    class_index: usize,
    values: Values,
}

/// What is known of the spans of one class.
#[derive(Debug)]
struct SpanClass {
    class: Arc<Class>,
    has_traceparent: bool,
    has_mistyped_traceparent: bool,
    is_root: bool,
    is_wrapper: bool,
    /// Where such spans began, until two have begun in one process.
    processes: Option<HashSet<ProcessKey>>,
    children: u64,
}

#[derive(Default)]
pub struct Tracker {
    grouping: Grouping,
    condition: Option<Condition>,
    spans: Spans<Node>,
    /// By class index.
    classes: Vec<Option<SpanClass>>,
    /// The open spans whose request a callee cannot tell from the trace id, by id.
    regrouped: HashMap<u64, RequestKey>,
    /// The same for the latest that have ended, whose work may be in a queue. The newer half is first.
    regrouped_lately: [HashMap<u64, RequestKey>; 2],
    /// See [`Tracker::take_abandoned`].
    abandoned: Vec<(RequestKey, bool)>,
    unlinked: Unlinked,
}

/// For each marker and cause, how many spans had a `traceparent` that could not link them.
pub type Unlinked = BTreeMap<(String, &'static str), u64>;

/// The caller that a span's begin names, if it continues a request.
pub fn caller_of(begin: &Event) -> Option<Traceparent> {
    let Value::Text(header) = begin.value(traceparent::FIELD)? else { return None };
    Traceparent::parse(&header.bytes())
}

impl Tracker {
    pub fn new(grouping: Grouping, condition: Option<Expr>) -> Self {
        Self { grouping, condition: condition.map(Condition::lenient), ..Self::default() }
    }

    /// Takes each event of the program. Without a condition, all match.
    #[inline(always)]
    pub fn add(&mut self, thread: Thread, event: &Event) -> Tracked {
        let span = event.span_id().unwrap_or(0);
        let lineage = match event.class.role {
            Role::Instant => return self.add_instant(thread, event),
            Role::Begin => Some(self.begin(thread, event)),
            Role::Late => self.late(thread, event),
            Role::End => match self.spans.end(thread, event) {
                Some(span) => return self.end(&span, event),
                None => None,
            },
        };
        let mut tracked =
            Self::within(span, lineage.unwrap_or_else(|| Lineage::below_unknown(span)));
        // An open span is judged when it ends. One whose begin is missing has only this event to go by.
        tracked.matches =
            self.condition.is_none() || (lineage.is_none() && self.test_event(event, None));
        tracked
    }

    fn late(&mut self, thread: Thread, event: &Event) -> Option<Lineage> {
        if event.class.fields.iter().any(|field| field.name == traceparent::FIELD) {
            self.note_unlinked(event, "came after the span had begun");
        }
        let Open { data, .. } = self.spans.late(thread, event)?;
        self.condition.iter_mut().for_each(|it| it.add(event, &mut data.values));
        Some(data.lineage)
    }

    #[cold]
    fn note_unlinked(&mut self, event: &Event, why: &'static str) {
        *self.unlinked.entry((event.class.name.clone(), why)).or_default() += 1;
    }

    pub fn into_unlinked(self) -> Unlinked {
        self.unlinked
    }

    fn within(span: u64, Lineage { request, trace_id }: Lineage) -> Tracked {
        Tracked { request: Some(request), trace_id, span: Some(span), ..Tracked::default() }
    }

    #[inline]
    fn add_instant(&mut self, thread: Thread, event: &Event) -> Tracked {
        let span = self.spans.enclosing(thread, event).and_then(|key| self.spans.get(key));
        let mut tracked = match (span, event.parent_id()) {
            (Some(span), _) => self.tracked_within(span),
            (None, Some(parent)) => Self::within(parent, Lineage::below_unknown(parent)),
            (None, None) => Tracked::default(),
        };
        tracked.matches = self.test_event(event, tracked.trace_id);
        tracked
    }

    fn tracked_within(&self, span: &Open<Node>) -> Tracked {
        let tracked = Self::within(span.key.id, span.data.lineage);
        let is_wrapper =
            self.classes[span.data.class_index].as_ref().is_some_and(|it| it.is_wrapper);
        Tracked { request: tracked.request.filter(|_| !is_wrapper), ..tracked }
    }

    /// For an event of the kernel's, which happened while this span was at work.
    pub fn request_of(&self, span: crate::SpanKey) -> Tracked {
        self.spans.get(span).map_or_else(Tracked::default, |span| self.tracked_within(span))
    }

    #[inline]
    fn test_event(&mut self, event: &Event, trace_id: Option<TraceId>) -> bool {
        self.condition.as_mut().is_none_or(|condition| {
            let values = condition.values_of(event);
            let facts = Facts { trace_id, marker: Some(&event.class.name), ..Facts::default() };
            condition.test(&values, facts) == Some(true)
        })
    }

    #[inline(always)]
    fn begin(&mut self, thread: Thread, event: &Event) -> Lineage {
        let id = event.span_id().unwrap_or(0);
        let class = self.class(event);
        class.processes.take_if(|processes| !processes.insert(thread.process));
        let (has_traceparent, mut is_root) = (class.has_traceparent, class.is_root);
        if class.has_mistyped_traceparent {
            self.note_unlinked(event, "is not a string");
        }
        let parent = self.spans.enclosing(thread, event).and_then(|key| self.spans.get(key));
        if let Some(class) = parent.and_then(|it| self.classes[it.data.class_index].as_mut()) {
            class.children += 1;
            is_root |= class.is_wrapper;
        }
        let own = Lineage::of(TraceId::of_root(id));
        let lineage = if has_traceparent {
            match (caller_of(event), event.value(traceparent::FIELD)) {
                (Some(Traceparent { trace_id, caller, .. }), _) => {
                    let mut known = [&self.regrouped].into_iter().chain(&self.regrouped_lately);
                    let request = known.find_map(|callers| callers.get(&caller.get())).copied();
                    Lineage {
                        request: request.unwrap_or(RequestKey(trace_id)),
                        trace_id: Some(trace_id),
                    }
                }
                (None, Some(Value::Text(text))) if *text.bytes() == *REDACTED.as_bytes() => {
                    Lineage::below_unknown(id)
                }
                (None, Some(Value::Text(text))) if !text.bytes().is_empty() => {
                    self.note_unlinked(event, "is malformed");
                    own
                }
                (None, _) => own,
            }
        } else {
            let unknown = || event.parent_id().map(Lineage::below_unknown);
            let inherited = parent.map(|it| it.data.lineage).or_else(unknown).unwrap_or(own);
            if is_root { Lineage { request: own.request, ..inherited } } else { inherited }
        };
        if lineage.trace_id.is_some_and(|it| it != lineage.request.0) {
            self.regrouped.insert(id, lineage.request);
        }
        let values = self.condition.as_mut().map(|it| it.values_of(event)).unwrap_or_default();
        let node = Node { lineage, class_index: event.class_index, values };
        for span in self.spans.begin(thread, event, node) {
            self.regrouped.remove(&span.key.id);
            let matches = test_span(&mut self.condition, &self.classes, &span, event.ts, None);
            self.abandoned.push((span.data.lineage.request, matches));
        }
        lineage
    }

    #[inline]
    fn class(&mut self, begin: &Event) -> &mut SpanClass {
        if self.classes.len() <= begin.class_index {
            self.classes.resize_with(begin.class_index + 1, || None);
        }
        let (class, Grouping { roots, wrappers }) = (begin.class, &self.grouping);
        let header = || class.fields.iter().find(|it| it.name == traceparent::FIELD);
        self.classes[begin.class_index].get_or_insert_with(|| SpanClass {
            class: Arc::clone(class),
            has_traceparent: header().is_some_and(|it| it.ty == Type::Text),
            has_mistyped_traceparent: header().is_some_and(|it| it.ty != Type::Text),
            is_root: roots.iter().any(|root| glob(root.as_bytes(), class.name.as_bytes())),
            is_wrapper: wrappers.contains(&class.name),
            processes: Some(HashSet::default()),
            children: 0,
        })
    }

    #[inline(always)]
    fn end(&mut self, span: &Open<Node>, event: &Event) -> Tracked {
        if !self.regrouped.is_empty()
            && let Some(request) = self.regrouped.remove(&span.key.id)
        {
            if self.regrouped_lately[0].len() == REMEMBERED_CALLERS {
                self.regrouped_lately.swap(0, 1);
                self.regrouped_lately[0].clear();
            }
            self.regrouped_lately[0].insert(span.key.id, request);
        }
        let ended = Ended { duration_ns: span.duration_until(event.ts), outcome: span.outcome };
        let matches =
            test_span(&mut self.condition, &self.classes, span, event.ts, Some(span.outcome));
        Tracked { ended: Some(ended), matches, ..Self::within(span.key.id, span.data.lineage) }
    }

    /// For each span that has been given up since the last call, its request and whether it matched
    /// so far. Past [`OPEN_SPANS`](crate::OPEN_SPANS), the oldest are.
    #[inline]
    pub fn take_abandoned(&mut self) -> Vec<(RequestKey, bool)> {
        std::mem::take(&mut self.abandoned)
    }

    /// The requests with an open span that matches so far. `now` gives the time in a span's recording.
    pub fn matching_so_far(&mut self, now: impl Fn(ProcessKey) -> u64) -> Vec<RequestKey> {
        let matching = self.spans.iter().filter(|span| {
            let outcome = Some(span.outcome).filter(|&outcome| outcome != Outcome::Ok);
            test_span(&mut self.condition, &self.classes, span, now(span.key.process), outcome)
        });
        matching.map(|span| span.data.lineage.request).collect()
    }

    /// The names of the spans that seem to be wrappers, once all events have been added.
    pub fn wrappers(&self) -> Vec<String> {
        self.only_spans_with(WRAPPED)
    }

    /// As [`Tracker::wrappers`], while more events may come. A program's first request is its only one
    /// for a while, so this needs more to be sure.
    pub fn wrappers_of_many(&self) -> Vec<String> {
        self.only_spans_with(20 * WRAPPED)
    }

    fn only_spans_with(&self, least_children: u64) -> Vec<String> {
        // Each name with its processes, unless it cannot be a wrapper's, and its children.
        let mut names = BTreeMap::<&str, (Option<HashSet<ProcessKey>>, u64)>::new();
        for class in self.classes.iter().flatten() {
            let new = || (Some(HashSet::default()), 0);
            let (processes, children) = names.entry(&class.class.name).or_insert_with(new);
            let own = class.processes.as_ref().filter(|_| !class.has_traceparent);
            processes.take_if(|all| own.is_none_or(|own| !own.iter().all(|&it| all.insert(it))));
            *children += class.children;
        }
        names.retain(|_, (processes, children)| {
            processes.as_ref().is_some_and(|it| *children >= least_children * it.len() as u64)
        });
        names.into_keys().map(str::to_owned).collect()
    }

    pub fn has_given_up(&self) -> bool {
        self.spans.has_given_up()
    }
}

#[inline]
fn test_span(
    condition: &mut Option<Condition>,
    classes: &[Option<SpanClass>],
    span: &Open<Node>,
    now: u64,
    outcome: Option<Outcome>,
) -> bool {
    condition.as_mut().is_none_or(|condition| {
        let facts = Facts {
            duration: Some(span.duration_until(now)),
            outcome,
            trace_id: span.data.lineage.trace_id,
            marker: classes[span.data.class_index].as_ref().map(|it| &*it.class.name),
            interval: None,
        };
        condition.test(&span.data.values, facts) == Some(true)
    })
}
