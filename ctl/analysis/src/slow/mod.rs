//! Finds the slowest spans, their causes, and what sets each apart from the others of its name.
//!
//! A first pass ranks the spans and learns which field values are usual. A second follows the
//! chosen spans in detail, and gathers what all threads did meanwhile. One more is needed to follow
//! requests into other processes, and one to count the values that the spans of one cause share.

mod blame;
mod breakdown;
mod details;
mod explain;
mod norms;
mod ranking;
mod remote;
mod report;
mod shared_values;
mod verdict;

use foldhash::HashMap;
use ust_ctf::OwnedEvent;
use ust_requests::{Kind, SpanKey};

use self::details::Details;
use self::ranking::Ranker;
use self::remote::Parts;
pub use self::report::{
    Clue, Common, Explanation, Group, HeldOpen, Outlier, Report, SlowSpan, Step, TimelineEntry,
    Usage, Verdict,
};
pub use self::verdict::Root;
use crate::history::Gatherer;
use crate::limits::TooDeep;
use crate::scan::{Reach, Scan};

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
    let explained = limit.max(EXPLAINED);
    let mut ranker = Ranker::new(&catalog, &scan.reader().totals(), explained);
    // A selected span may end at any time, and all spans of its name are its peers.
    scan.extend_reach(Reach::Everything);
    let Ok(()) = scan.track::<std::convert::Infallible>(|event, tracked, is_selected| {
        ranker.add(event, tracked, is_selected);
        Ok(())
    });
    let mut ranking = ranker.finish(scan, wanted);
    let parts = Parts::gather(scan, &ranking.slowest);
    ranking.slowest.retain(|span| wanted.is_some() || !parts.is_awaited(span));
    ranking.slowest.truncate(explained);

    let mut details = Details::new(&catalog, &ranking, limit);
    let mut gatherer = Gatherer::new(scan, explain::windows(&ranking, &parts));
    let mut late_fields = ust_ctf::LateFields::default();
    let mut begins =
        HashMap::from_iter(ranking.slowest.iter().map(|span| ((span.key, span.ts), None)));
    let began_at = HashMap::from_iter(ranking.slowest.iter().map(|span| (span.key, span.ts)));
    if !ranking.slowest.is_empty() {
        scan.try_pass_all(|event| {
            let key = SpanKey::of(catalog.thread(event), event);
            match catalog.meaning(event).1 {
                Kind::Begin => {
                    _ = begins
                        .entry((key, event.ts))
                        .and_modify(|it| *it = Some(OwnedEvent::new(event)))
                }
                Kind::Late => {
                    let begin =
                        began_at.get(&key).and_then(|&ts| begins.get_mut(&(key, ts))?.as_mut());
                    begin.into_iter().for_each(|begin| late_fields.add(begin, event));
                }
                _ => {}
            }
            gatherer.add(event);
            if limit > 0 { details.add(event) } else { Ok(()) }
        })?;
    }
    let (mut spans, history) = (details.finish(), gatherer.finish());

    let begins = ranking.slowest.iter().map_while(|span| begins[&(span.key, span.ts)].clone());
    let mut explanations = explain::explain(&history, &ranking, &parts, begins.collect());
    spans.retain(|span| span.rank < explanations.len());
    for span in &mut spans {
        span.begin = explanations[span.rank].begin.clone();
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
