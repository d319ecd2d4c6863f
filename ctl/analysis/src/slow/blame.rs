//! Tells a cause that is worth naming from what a busy machine does to any program.
//!
//! Every trace has slowest spans. Most have only met the scheduler: their own thread, or a peer
//! that was not recorded, had to wait its turn for a CPU.

use std::collections::BTreeMap;

use super::report::Explanation;
use crate::cause::CauseKind;
use crate::history::History;

/// Sharing a CPU explains no delay that is longer than this, which is a few time slices.
const TIME_SLICES_NS: u64 = 10_000_000;
/// A shorter delay than this is worth naming only if the span took many times as long as usual.
const NOTICEABLE_NS: u64 = 2_000_000;
const MANY_TIMES: u64 = 10;

/// `members` have one root cause, in `stalls` separate stalls. Among many spans, one short stall
/// is chance.
pub fn is_blamed(
    history: &History,
    members: &[&Explanation],
    stalls: u64,
    has_many_spans: bool,
) -> bool {
    let median = |of: &dyn Fn(&Explanation) -> u64| {
        let mut values = Vec::from_iter(members.iter().map(|it| of(it)));
        values.sort_unstable();
        values[values.len() / 2]
    };
    let delay_ns = median(&|it| it.cause.ns.min(it.excess_ns));
    let usual_ns = median(&|it| it.time.ns().saturating_sub(it.excess_ns));
    let stands_out = || {
        (delay_ns >= NOTICEABLE_NS || delay_ns >= usual_ns.saturating_mul(MANY_TIMES))
            && (stalls > 1 || !has_many_spans)
    };
    match members[0].root_cause().kind {
        _ if members[0].held_open.is_some() => true,
        CauseKind::Unknown => false,
        _ if delay_ns > TIME_SLICES_NS => true,
        CauseKind::Remote => stands_out(),
        // Polling places the ends of a wait only to within a few milliseconds.
        _ if history.catalog.has_proc_polling() => false,
        _ if members[0].cause.chain().any(|link| link.kind == CauseKind::Unknown) => false,
        CauseKind::Sleep => true,
        CauseKind::Preempted => stands_out() && have_one_cpu_taker(members),
        // Several samples in the same code of the program, each time, are no accident of scheduling.
        CauseKind::Cpu | CauseKind::PageFaults
            if stalls > 2
                && delay_ns >= 2 * NOTICEABLE_NS
                && members[0].root_cause().stack.has_program_frames() =>
        {
            true
        }
        _ => stands_out() && stalls > 2 * history.preemptions.count_from(delay_ns / 2),
    }
}

/// Whether the same function of the program had the CPU of nearly all of them.
fn have_one_cpu_taker(members: &[&Explanation]) -> bool {
    let mut counts = BTreeMap::<_, usize>::new();
    for cpu_taker in members.iter().filter_map(|it| it.root_cause().culprit.as_ref()) {
        if let Some(frame) = cpu_taker.stack.own_frames().next() {
            *counts.entry(&frame.function).or_default() += 1;
        }
    }
    counts.into_values().any(|count| count > 2 && count * 4 >= members.len() * 3)
}
