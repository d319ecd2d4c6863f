//! The first pass: which spans are the slowest.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use ust_ctf::Event;

use super::norms::{Norms, NormsBuilder};
use crate::catalog::{Catalog, Kind, MarkerId};
use crate::distribution::Distribution;
use crate::history::TimeRange;
use crate::limits::Passed;
use crate::spans::{SpanKey, Spans};

/// The only span of its name, with this many directly within it, is a wrapper such as `main`.
const WRAPPED: u64 = 50;

/// How many spans of a name are picked at random, to show what is usual for it.
const EXAMPLES: usize = 9;

/// A span that is among the slowest, or an example of its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ranked {
    pub duration_ns: u64,
    pub ts: u64,
    pub key: SpanKey,
    pub marker: MarkerId,
}

impl Ranked {
    pub fn time(&self) -> TimeRange {
        (self.ts..self.ts.saturating_add(self.duration_ns)).into()
    }
}

#[derive(Debug)]
pub struct Ranking {
    /// Slowest first.
    pub slowest: Vec<Ranked>,
    /// By marker.
    pub names: Vec<Name>,
    pub norms: Norms,
    pub wrappers: Vec<MarkerId>,
    pub unfinished: u64,
}

/// All the spans of one name.
#[derive(Clone, Debug, Default)]
pub struct Name {
    pub durations: Distribution,
    /// Those whose times have the least hashes.
    examples: BinaryHeap<(u64, Ranked)>,
    begun: u64,
    children: u64,
}

impl Name {
    pub fn examples(&self) -> impl Iterator<Item = &Ranked> {
        self.examples.iter().map(|(_, example)| example)
    }

    fn offer_example(&mut self, span: Ranked) {
        let hash = FixedState::default().hash_one(span.ts);
        if self.examples.len() < EXAMPLES {
            self.examples.push((hash, span));
        } else if let Some(mut greatest) = self.examples.peek_mut().filter(|it| it.0 > hash) {
            *greatest = (hash, span);
        }
    }

    fn is_wrapper(&self) -> bool {
        self.begun == 1 && self.children >= WRAPPED
    }
}

/// A span's name, and its parent's.
type Place = (MarkerId, Option<MarkerId>);

pub struct Ranker<'a> {
    catalog: &'a Catalog,
    limit: usize,
    spans: Spans<Place>,
    names: Vec<Name>,
    /// The slowest spans of each place. Only at the end is it known which places are outermost.
    by_place: HashMap<Place, BinaryHeap<Reverse<Ranked>>>,
    norms: NormsBuilder,
}

impl<'a> Ranker<'a> {
    pub fn new(catalog: &'a Catalog, limit: usize) -> Self {
        let names = vec![Name::default(); catalog.markers().len()];
        let (spans, by_place, norms) = Default::default();
        Self { catalog, limit, spans, names, by_place, norms }
    }

    pub fn add(&mut self, event: &Event) {
        let ((marker, kind), thread) = (self.catalog.meaning(event), self.catalog.thread(event));
        match kind {
            Kind::Instant => self.norms.add(marker, event),
            Kind::Begin => {
                self.norms.add(marker, event);
                let parent = self.spans.enclosing(thread, event);
                let parent = parent.and_then(|key| self.spans.get(key)).map(|span| span.data.0);
                if let Some(parent) = parent {
                    self.names[parent.index()].children += 1;
                }
                self.names[marker.index()].begun += 1;
                self.spans.begin(thread, event, (marker, parent));
            }
            Kind::End => {
                let Some(span) = self.spans.end(thread, event) else { return };
                let (duration_ns, marker) = (span.duration_until(event.ts), span.data.0);
                self.names[marker.index()].durations.record(duration_ns);
                let slowest = self.by_place.entry(span.data).or_default();
                let ranked = Ranked { duration_ns, ts: span.ts, key: span.key, marker };
                self.names[marker.index()].offer_example(ranked);
                if slowest.len() < self.limit {
                    slowest.push(Reverse(ranked));
                } else if let Some(mut least) = slowest.peek_mut().filter(|it| it.0 < ranked) {
                    least.0 = ranked;
                }
            }
            _ => {}
        }
    }

    pub fn limit_passed(&self) -> Option<Passed> {
        self.spans.limit_passed()
    }

    pub fn finish(self, wanted: Option<&dyn Fn(&str) -> bool>) -> Ranking {
        let Self { catalog, names, .. } = self;
        let is_passed_over = |marker: MarkerId| {
            let name = &names[marker.index()];
            name.is_wrapper() || name.durations.count() == 0
        };
        let is_ranked = |&(marker, parent): &Place| match wanted {
            Some(wanted) => wanted(catalog.name(marker)),
            None => !is_passed_over(marker) && parent.is_none_or(is_passed_over),
        };
        let places = self.by_place.into_iter().filter(|(place, _)| is_ranked(place));
        let mut slowest: Vec<_> = places.flat_map(|(_, spans)| spans).map(|it| it.0).collect();
        slowest.sort_unstable_by_key(|&ranked| Reverse(ranked));
        slowest.truncate(self.limit);

        let markers = || catalog.markers().zip(&names);
        let wrappers = markers().filter(|(_, name)| wanted.is_none() && name.is_wrapper());
        let wrappers = wrappers.map(|((marker, _), _)| marker).collect();
        let chosen = markers().filter(|((_, text), _)| wanted.is_none_or(|wanted| wanted(text)));
        let unfinished = chosen.map(|(_, name)| name.begun - name.durations.count()).sum();
        Ranking { slowest, norms: self.norms.finish(), wrappers, unfinished, names }
    }
}
