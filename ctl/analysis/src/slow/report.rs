//! What `slow` finds.

use ust_ctf::OwnedEvent;

use crate::catalog::MarkerId;
use crate::cause::{Cause, TimeRange};
use crate::sched::Split;

#[derive(Debug)]
pub struct Report {
    pub verdict: Verdict,
    /// Slowest first.
    pub spans: Vec<SlowSpan>,
    /// Of those spans, and of more that the verdict rests on. See [`SlowSpan::rank`].
    pub explanations: Vec<Explanation>,
    /// Spans such as `main`, which were not ranked because the many spans within them were.
    pub wrappers: Vec<MarkerId>,
    /// How many spans of the chosen names could not be ranked, since they have no end.
    pub unfinished: u64,
}

/// Why one span was slow.
#[derive(Clone, Debug)]
pub struct Explanation {
    pub begin: OwnedEvent,
    pub time: TimeRange,
    /// Beyond the median of its name.
    pub excess_ns: u64,
    pub cause: Cause,
    pub held_open: Option<HeldOpen>,
    /// The index of its group in the verdict, if it is slow enough to be in one.
    pub group: Option<usize>,
}

/// Says that a span's own work was done long before it ended.
#[derive(Clone, Debug)]
pub struct HeldOpen {
    /// The begin of the spawned span that kept it open.
    pub child: OwnedEvent,
    pub done_after_ns: u64,
}

/// The spans that are far slower than usual, by cause.
#[derive(Debug, Default)]
pub struct Verdict {
    pub spans: usize,
    pub excess_ns: u64,
    /// Those that are blamed come first, and otherwise those with most excess time.
    pub groups: Vec<Group>,
}

/// Spans whose chains of culprits lead to the same code or the same call.
#[derive(Debug)]
pub struct Group {
    /// Indices of explanations. The first is the one that shows the cause best.
    pub members: Vec<usize>,
    pub excess_ns: u64,
    /// How many separate times it happened. One stall may have many victims.
    pub stalls: usize,
    /// False if the cause is unknown, or no more than a busy machine does to any thread.
    pub is_blamed: bool,
    pub common: Vec<Common>,
}

/// A value that is rare in the trace, and that most stalls of a group have.
#[derive(Clone, Debug)]
pub struct Common {
    /// A begin that has it, and the index of the field.
    pub example: OwnedEvent,
    pub field: usize,
    /// How many of the group's spans have it themselves.
    pub members: usize,
    /// In how many stalls a victim or a culprit has it.
    pub stalls: usize,
    /// Among all the spans of that name.
    pub usual_share: f64,
}

/// One slow span.
#[derive(Debug)]
pub struct SlowSpan {
    /// The index of its explanation.
    pub rank: usize,
    /// With its late fields.
    pub begin: OwnedEvent,
    pub duration_ns: u64,
    pub outcome: ust_ctf::Outcome,
    pub trace_id: Option<ust_abi::traceparent::TraceId>,
    /// The median among the spans of its name, and how many those are.
    pub typical_ns: u64,
    pub peers: u64,
    /// The events within it, at any depth and on any thread.
    pub timeline: Vec<TimelineEntry>,
    /// How many more there were than the timeline has room for.
    pub omitted: u64,
    /// The step that took the time comes first.
    pub clues: Vec<Clue>,
    /// None unless the span had one thread to itself. Otherwise the thread's figures include other
    /// work.
    pub usage: Option<Usage>,
}

#[derive(Debug)]
pub struct TimelineEntry {
    pub event: OwnedEvent,
    /// How many child spans enclose it.
    pub depth: usize,
    /// For the begin of a child span that ended.
    pub duration_ns: Option<u64>,
    /// Whether a clue points at it.
    pub stands_out: bool,
}

/// What a span's thread did while the span was open.
#[derive(Debug)]
pub struct Usage {
    /// None unless the trace has its switches for all of that time.
    pub split: Option<Split>,
    /// Functions and their samples, hottest first.
    pub functions: Vec<(String, u64)>,
    /// How much each context counter rose, unless the program could not read it.
    pub counters: Vec<(String, Option<u64>)>,
}

/// A stretch of a span's own time: from its begin, an instant in it or the end of a child, to the
/// next such event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Step {
    pub span: MarkerId,
    /// None for the stretch that follows the begin.
    pub after: Option<MarkerId>,
}

#[derive(Debug)]
pub enum Clue {
    /// The step that exceeds its usual time by the most. Where the trace has only some of the events
    /// that would tell what is usual, it is the longest step.
    Step { step: Step, ns: u64, typical_ns: Option<u64> },
    /// A marker that only `spans` of the peers have.
    RareEvent { marker: MarkerId, spans: u64 },
    /// A marker that this span lacks, and `spans` of the peers have.
    MissingEvent { marker: MarkerId, spans: u64 },
    /// A marker that was hit far more often than usual.
    ManyEvents { marker: MarkerId, count: u64, typical: u64 },
    /// The field at this index has a value that is rare or large.
    Value { event: OwnedEvent, field: usize, outlier: Outlier },
}

#[derive(Clone, Copy, Debug)]
pub enum Outlier {
    /// The field has this value in `count` of its `of` events.
    Rare {
        count: u64,
        of: u64,
    },
    Large {
        typical: u64,
    },
}
