//! Finds the slowest spans, their causes, and what sets each apart from the others of its name.
//!
//! A first pass ranks the spans and learns which field values are usual. A second follows the
//! chosen spans in detail, and gathers what all threads did meanwhile. A third is needed only to
//! count the values that the spans of one cause have in common.

mod blame;
mod breakdown;
mod details;
mod explain;
mod norms;
mod ranking;
mod report;
mod shared_values;
mod verdict;

use foldhash::HashMap;

use self::details::Details;
use self::ranking::Ranker;
pub use self::report::{
    Clue, Common, Explanation, Group, HeldOpen, Outlier, Report, SlowSpan, Step, TimelineEntry,
    Usage, Verdict,
};
pub use self::verdict::Root;
use crate::catalog::Kind;
use crate::history::Gatherer;
use crate::limits::TooDeep;
use crate::owned_event::OwnedEvent;
use crate::scan::Scan;
use crate::spans::SpanKey;

/// The verdict rests on up to this many spans, however few are shown.
const EXPLAINED: usize = 100;

/// The `limit` slowest spans among those that `wanted` names. Without it, the outermost spans are
/// ranked, since a slow child would only repeat its parent.
pub fn report(
    scan: &mut Scan,
    wanted: Option<&dyn Fn(&str) -> bool>,
    limit: usize,
) -> Result<Report, TooDeep> {
    let catalog = scan.catalog();
    let mut ranker = Ranker::new(&catalog, limit.max(EXPLAINED));
    scan.pass(|event| ranker.add(event));
    scan.note_limit(ranker.limit_passed());
    let ranking = ranker.finish(wanted);

    let mut details = Details::new(&catalog, &ranking, limit);
    let mut gatherer = Gatherer::new(scan, explain::windows(&ranking));
    let mut begins =
        HashMap::from_iter(ranking.slowest.iter().map(|span| ((span.key, span.ts), None)));
    if !ranking.slowest.is_empty() {
        scan.try_pass(|event| {
            if catalog.meaning(event).1 == Kind::Begin {
                let key = (SpanKey::of(catalog.thread(event), event), event.ts);
                begins.entry(key).and_modify(|begin| *begin = Some(OwnedEvent::new(event)));
            }
            gatherer.add(event);
            if limit > 0 { details.add(event) } else { Ok(()) }
        })?;
    }
    let (mut spans, history) = (details.finish(), gatherer.finish());

    let begins = ranking.slowest.iter().map_while(|span| begins[&(span.key, span.ts)].clone());
    let mut explanations = explain::explain(&history, &ranking, begins.collect());
    spans.retain(|span| span.rank < explanations.len());
    for span in &mut spans {
        let (thread, time) = (catalog.thread(&span.begin.event()), explanations[span.rank].time);
        span.usage
            .iter_mut()
            .for_each(|usage| usage.split = explain::split(&history, thread, time));
    }
    let mut verdict = verdict::judge(&history, &mut explanations);
    drop(history);
    shared_values::find(scan, &mut explanations, &mut verdict.groups);
    Ok(Report {
        verdict,
        spans,
        explanations,
        wrappers: ranking.wrappers,
        unfinished: ranking.unfinished,
    })
}
