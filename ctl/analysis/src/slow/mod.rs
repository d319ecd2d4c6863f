//! Finds the slowest spans, and what sets each apart from the others of its name.
//!
//! A first pass ranks the spans and learns which field values are usual. A second follows the
//! chosen spans in detail, and learns where the usual span of their name spends its time.

mod census;
mod inquiry;
mod ledger;
mod norms;

use self::census::Census;
use self::inquiry::Inquiry;
use crate::catalog::MarkerId;
use crate::kept::Kept;
use crate::scan::Scan;
use crate::sched::Split;

#[derive(Debug)]
pub struct Report {
    /// Slowest first.
    pub cases: Vec<Case>,
    /// Spans that were passed over for the many within them.
    pub wrappers: Vec<MarkerId>,
    /// Spans of the chosen names that have no duration to be ranked by.
    pub unfinished: u64,
}

/// One slow span.
#[derive(Debug)]
pub struct Case {
    pub begin: Kept,
    pub duration_ns: u64,
    /// The median among the spans of its name, and how many those are.
    pub typical_ns: u64,
    pub peers: u64,
    /// The events within it, at any depth and on any thread.
    pub timeline: Vec<Moment>,
    /// How many more there were than the timeline has room for.
    pub omitted: u64,
    /// The step that took the time comes first.
    pub clues: Vec<Clue>,
    /// None unless it had one thread to itself, for what a thread does is otherwise not its doing.
    pub usage: Option<Usage>,
}

#[derive(Debug)]
pub struct Moment {
    pub event: Kept,
    /// How many child spans enclose it.
    pub depth: usize,
    /// For the begin of a child span that ended.
    pub duration_ns: Option<u64>,
    /// Whether a clue points at it.
    pub is_odd: bool,
}

/// What a span's thread did while the span was open.
#[derive(Debug)]
pub struct Usage {
    /// None if the trace has no switches.
    pub split: Option<Split>,
    /// Functions and their samples, hottest first.
    pub functions: Vec<(String, u64)>,
    /// How much each context counter rose.
    pub counters: Vec<(String, u64)>,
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
    /// The step that exceeds its usual time by the most.
    Step { step: Step, ns: u64, typical_ns: u64 },
    /// A marker that only `spans` of the peers have.
    RareEvent { marker: MarkerId, spans: u64 },
    /// A marker that this span lacks, and `spans` of the peers have.
    MissingEvent { marker: MarkerId, spans: u64 },
    /// A marker that was hit far more often than usual.
    ManyEvents { marker: MarkerId, count: u64, typical: u64 },
    /// The field at this index has a value that is rare or large.
    Value { event: Kept, field: usize, oddity: Oddity },
}

#[derive(Clone, Copy, Debug)]
pub enum Oddity {
    /// The field has this value in `count` of its `of` events.
    Rare {
        count: u64,
        of: u64,
    },
    Large {
        typical: u64,
    },
}

/// The `limit` slowest spans among those that `wanted` names. Without it, the outermost spans are
/// ranked, since a slow child would only repeat its parent.
pub fn report(scan: &mut Scan, wanted: Option<&dyn Fn(&str) -> bool>, limit: usize) -> Report {
    let catalog = scan.catalog();
    let mut census = Census::new(&catalog, limit);
    scan.pass(|event| census.add(event));
    let ranking = census.finish(wanted);
    let mut inquiry = Inquiry::new(&catalog, &ranking);
    if !ranking.suspects.is_empty() {
        scan.pass(|event| inquiry.add(event));
    }
    Report { cases: inquiry.finish(), wrappers: ranking.wrappers, unfinished: ranking.unfinished }
}
