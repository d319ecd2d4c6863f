//! The arrows from each culprit that `slow` finds to its victims.

use foldhash::{HashMap, HashSet};
use ust_analysis::cause::TimeRange;
use ust_analysis::{Kind, Scan, SpanKey, Thread, slow};

use super::tracks::Track;
use crate::read::slow::cause::Wording;

/// The key of a span, and the time of its begin.
pub type Begin = (SpanKey, u64);

/// A slice at which arrows start.
pub struct Tail {
    pub thread: Thread,
    pub time: TimeRange,
    pub name: String,
    pub flows: Vec<u64>,
}

/// An instant at which one ends.
pub struct Head {
    pub thread: Thread,
    /// The slow span, unless this victim is itself a culprit.
    pub span: Option<Begin>,
    pub ts: u64,
    pub name: String,
    pub flow: u64,
}

#[derive(Default)]
pub struct Arrows {
    /// Those of one thread are in order, and do not overlap.
    pub tails: Vec<Tail>,
    pub heads: Vec<Head>,
    /// Where each slow span is drawn, once that is known.
    pub tracks: HashMap<Begin, Option<Track<'static>>>,
}

impl Arrows {
    pub fn of(scan: &mut Scan) -> Self {
        let (catalog, mut arrows) = (scan.catalog(), Self::default());
        let report = catalog.has(Kind::Wait).then(|| slow::report(scan, None, 0).ok()).flatten();
        let (wording, mut links) = (Wording::new(&catalog), HashSet::default());
        for explanation in
            report.iter().flat_map(|it| &it.explanations).filter(|it| it.group.is_some())
        {
            let begin = explanation.begin.event();
            let mut span = Some((SpanKey::of(catalog.thread(&begin), &begin), begin.ts));
            arrows.tracks.extend(span.map(|span| (span, None)));
            for cause in explanation.cause.chain() {
                let Some(culprit) = &cause.culprit else { break };
                let (span, ts) =
                    (span.take(), cause.time.end.max(culprit.time.end).saturating_sub(1));
                // The chains of one stall share their further links.
                if links.insert((span, cause.thread, ts)) {
                    let flow = arrows.heads.len() as u64 + 1;
                    let name = wording.sentence(cause);
                    arrows.heads.push(Head { thread: cause.thread, span, ts, name, flow });
                    let (thread, time, name) =
                        (culprit.thread, culprit.time, wording.activity(culprit));
                    arrows.tails.push(Tail { thread, time, name, flows: vec![flow] });
                }
            }
        }
        arrows.tails.sort_by_key(|tail| (tail.thread, tail.time));
        arrows.tails.dedup_by(|next, kept| {
            let overlaps = next.thread == kept.thread && next.time.start < kept.time.end;
            if overlaps {
                kept.time.end = kept.time.end.max(next.time.end);
                kept.flows.append(&mut next.flows);
            }
            overlaps
        });
        arrows
    }
}
