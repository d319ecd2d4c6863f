//! The first pass: which spans are the slowest.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use ust_abi::traceparent::TraceId;
use ust_ctf::{Event, Outcome, Totals};
use ust_requests::{Kind, SpanKey, Spans};
use ust_requests::{Tracked, caller_of};

use super::norms::{Norms, NormsBuilder};
use crate::catalog::{Catalog, MarkerId};
use crate::distribution::Distribution;
use crate::history::TimeRange;
use crate::scan::Scan;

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
    pub outcome: Outcome,
    pub trace_id: Option<TraceId>,
    /// The id of the span in another process whose request it continues.
    pub caller: Option<u64>,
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

impl Ranking {
    /// Beyond the median of its name.
    pub fn excess_ns(&self, span: &Ranked) -> u64 {
        span.duration_ns.saturating_sub(self.names[span.marker.index()].typical_ns)
    }

    /// A span that is hardly slower than the rest has all its time explained, and not its excess.
    pub fn is_outlier(&self, span: &Ranked) -> bool {
        self.excess_ns(span) > span.duration_ns / 5
    }
}

/// All the spans of one name.
#[derive(Clone, Debug, Default)]
pub struct Name {
    /// With those of the spans that `record --where` left out.
    pub durations: Distribution,
    /// Their median, once all have been seen.
    pub typical_ns: u64,
    /// A filter, `--where`, `--every` or `--rate` has kept some of its hits out of the trace.
    pub is_partial: bool,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Parent {
    None,
    /// The span names one whose begin is not in the trace.
    Missing,
    Named(MarkerId),
}

/// Where in its request a span stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Place {
    marker: MarkerId,
    parent: Parent,
}

struct Begun {
    place: Place,
    caller: Option<u64>,
    is_selected: bool,
}

pub struct Ranker<'a> {
    catalog: &'a Catalog,
    limit: usize,
    has_calls: bool,
    spans: Spans<Begun>,
    names: Vec<Name>,
    /// The slowest spans of each place. Only at the end is it known which places are outermost.
    by_place: HashMap<Place, BinaryHeap<Reverse<Ranked>>>,
    norms: NormsBuilder,
}

impl<'a> Ranker<'a> {
    pub fn new(catalog: &'a Catalog, totals: &Totals, limit: usize) -> Self {
        let name = |(_, text): (_, &str)| {
            let is_partial =
                totals.by_marker.get(text).is_some_and(|it| it.filtered > 0 || it.thinned > 0);
            let mut name = Name { is_partial, ..Name::default() };
            name.durations.record_counts(
                totals.requests.iter().flat_map(|it| it.durations.get(text)).flatten(),
            );
            Name { begun: name.durations.count(), ..name }
        };
        let (names, has_calls) = (catalog.markers().map(name).collect(), catalog.has_traceparent());
        let (spans, by_place, norms) = Default::default();
        Self { catalog, limit, has_calls, spans, names, by_place, norms }
    }

    /// All spans show what is usual, and only those whose begins are selected are ranked.
    pub fn add(&mut self, event: &Event, tracked: &Tracked, is_selected: bool) {
        let ((marker, kind), thread) = (self.catalog.meaning(event), self.catalog.thread(event));
        match kind {
            Kind::Instant | Kind::Late => self.norms.add(marker, event),
            Kind::Begin => {
                self.norms.add(marker, event);
                let parent =
                    match self.spans.enclosing(thread, event).and_then(|it| self.spans.get(it)) {
                        Some(parent) => Parent::Named(parent.data.place.marker),
                        None => event.parent_id().map_or(Parent::None, |_| Parent::Missing),
                    };
                if let Parent::Named(parent) = parent {
                    self.names[parent.index()].children += 1;
                }
                self.names[marker.index()].begun += 1;
                let caller =
                    self.has_calls.then(|| caller_of(event)).flatten().map(|it| it.caller.get());
                self.spans.begin(
                    thread,
                    event,
                    Begun { place: Place { marker, parent }, caller, is_selected },
                );
            }
            Kind::End => {
                let Some(span) = self.spans.end(thread, event) else { return };
                let Begun { place, caller, is_selected } = span.data;
                let ranked = Ranked {
                    duration_ns: span.duration_until(event.ts),
                    ts: span.ts,
                    key: span.key,
                    marker: place.marker,
                    outcome: tracked.ended.map_or(span.outcome, |it| it.outcome),
                    trace_id: tracked.trace_id,
                    caller,
                };
                self.names[place.marker.index()].durations.record(ranked.duration_ns);
                self.names[place.marker.index()].offer_example(ranked);
                let slowest = self.by_place.entry(place).or_default();
                if is_selected && slowest.len() < self.limit {
                    slowest.push(Reverse(ranked));
                } else if let Some(mut least) =
                    slowest.peek_mut().filter(|it| is_selected && it.0 < ranked)
                {
                    least.0 = ranked;
                }
            }
            _ => {}
        }
    }

    /// Up to `limit` of the spans that have a caller are ranked beside as many others, since they may
    /// yet turn out to be parts of those.
    pub fn finish(self, scan: &mut Scan, wanted: Option<&dyn Fn(&str) -> bool>) -> Ranking {
        scan.note_open_spans(&self.spans);
        let Self { catalog, mut names, .. } = self;
        names.iter_mut().for_each(|name| name.typical_ns = name.durations.quantile(0.5));
        let is_passed_over = |marker: MarkerId| {
            let name = &names[marker.index()];
            name.is_wrapper() || name.durations.count() == 0
        };
        // For each name that is found within a ranked span, whether options have left some of those out.
        let mut inner = HashMap::<MarkerId, bool>::default();
        for place in self.by_place.keys() {
            if let Parent::Named(parent) = place.parent
                && parent != place.marker
                && !is_passed_over(parent)
            {
                *inner.entry(place.marker).or_default() |= names[parent.index()].is_partial;
            }
        }
        let is_ranked = |&Place { marker, parent }: &Place| match (wanted, parent) {
            (Some(wanted), _) => wanted(catalog.name(marker)),
            _ if is_passed_over(marker) => false,
            (None, Parent::Named(parent)) => is_passed_over(parent),
            // A span that has lost its parent is no request.
            (None, Parent::Missing) => !inner.contains_key(&marker),
            (None, Parent::None) => inner.get(&marker) != Some(&true),
        };
        let places = self.by_place.into_iter().filter(|(place, _)| is_ranked(place));
        let mut slowest: Vec<_> = places.flat_map(|(_, spans)| spans).map(|it| it.0).collect();
        slowest.sort_unstable_by_key(|&ranked| Reverse(ranked));
        let mut counts = [0; 2];
        slowest.retain(|span| {
            let count = &mut counts[usize::from(span.caller.is_some())];
            *count += 1;
            *count <= self.limit
        });

        let markers = || catalog.markers().zip(&names);
        let wrappers = markers().filter(|(_, name)| wanted.is_none() && name.is_wrapper());
        let wrappers = wrappers.map(|((marker, _), _)| marker).collect();
        let chosen = markers().filter(|((_, text), _)| wanted.is_none_or(|wanted| wanted(text)));
        let unfinished = chosen.map(|(_, name)| name.begun - name.durations.count()).sum();
        Ranking { slowest, norms: self.norms.finish(), wrappers, unfinished, names }
    }
}
