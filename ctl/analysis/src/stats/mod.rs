//! Counts, rates, span durations and intervals, for each marker.

mod counter;
mod last_hits;

use ust_ctf::Totals;
use ust_ctf::account::Tally;
use ust_requests::Open;

pub(crate) use self::counter::Counter;
use crate::distribution::Distribution;
use crate::groups::{Group, Grouper};
use crate::limits::TooMany;
use crate::scan::Scan;

/// Each slice of a trace has figures for every marker, so with more of them one thread reads it all.
const MOST_MARKERS_IN_SLICES: usize = 2048;

#[derive(Debug)]
pub struct Stats {
    /// In order of name.
    pub markers: Vec<Marker>,
    pub totals: Totals,
    /// From the first event to the last, with those that `record --where` left out.
    pub duration_ns: u64,
}

#[derive(Debug, Default)]
pub struct Marker {
    pub name: String,
    /// Events. A span is two, and one more each time it is given late fields.
    pub count: u64,
    pub bytes: u64,
    pub tally: Tally,
    /// Whether the program emitted it, as opposed to the kernel.
    pub is_from_program: bool,
    /// Of the spans that both began and ended within the trace.
    pub durations: Distribution,
    /// The same, with the spans that `record --where` left out. `None` if it left none out.
    pub all_durations: Option<Box<Distribution>>,
    /// How many of the spans that it left out ended in an error or a panic.
    pub failures_left_out: u64,
    /// Of the spans in `durations`, how many had each of [`ust_ctf::Outcome::ALL`].
    pub outcomes: [u64; 4],
    /// Spans with a begin and no end.
    pub unfinished: u64,
    /// Spans with an end and no begin.
    pub begun_before: u64,
    /// From each instant or begin to the next on the same thread.
    pub intervals: Distribution,
}

impl Marker {
    pub fn is_span(&self) -> bool {
        self.durations.count() + self.unfinished + self.begun_before > 0
            || self.all_durations.is_some()
    }

    /// The spans that ended in an error or a panic, with those that were left out.
    pub fn failures(&self) -> u64 {
        let counts = ust_ctf::Outcome::ALL.into_iter().zip(self.outcomes);
        counts
            .filter(|it| it.0.is_failure())
            .fold(self.failures_left_out, |sum, it| sum.saturating_add(it.1))
    }

    /// Whether or not they are in the trace.
    pub fn hits(&self) -> u64 {
        let Tally { dropped, filtered, thinned } = self.tally;
        [dropped, filtered, thinned].into_iter().fold(self.count, u64::saturating_add)
    }

    /// Adds what a counter has found in another slice of time.
    fn merge(&mut self, other: Self) {
        (self.count, self.bytes) = (self.count + other.count, self.bytes + other.bytes);
        self.is_from_program |= other.is_from_program;
        self.durations.merge(other.durations);
        self.outcomes.iter_mut().zip(other.outcomes).for_each(|(count, more)| *count += more);
        self.unfinished += other.unfinished;
        self.begun_before += other.begun_before;
        self.intervals.merge(other.intervals);
    }

    pub(crate) fn add_span<T>(&mut self, span: &Open<T>, end_ts: u64) {
        self.durations.record(span.duration_until(end_ts));
        self.outcomes[span.outcome as usize] += 1;
    }

    /// Whether the middle half of the intervals lies within a quarter of their median. A loop that
    /// runs flat out is about as regular, so a short period needs nine tenths of them there, and a
    /// very short one is not taken for a period at all.
    pub fn is_periodic(&self) -> bool {
        let median = self.intervals.quantile(0.5);
        let tail = match median {
            ..50_000 => return false,
            50_000..500_000 => 0.05,
            _ => 0.25,
        };
        let [low, high] = [tail, 1.0 - tail].map(|at| self.intervals.quantile(at));
        self.intervals.count() >= 8 && (median - low).max(high - median) <= median / 4
    }
}

impl Stats {
    pub fn of(scan: &mut Scan) -> Self {
        let catalog = scan.catalog();
        let mut counter = Counter::new(&catalog);
        let is_counted = catalog.markers().len() <= MOST_MARKERS_IN_SLICES && {
            let catalog = &*catalog;
            let new = || Counter::of_slice(catalog);
            scan.pass_in_slices(new, |it, event| it.add(event), |it| counter.join(it)).is_some()
        };
        if !is_counted {
            counter.clear();
            scan.pass(|event| counter.add(event));
        }
        counter.finish(scan)
    }

    /// In the same pass, it groups the spans by these fields.
    pub fn with_groups(scan: &mut Scan, by: &[String]) -> Result<(Self, Vec<Group>), TooMany> {
        let catalog = scan.catalog();
        let (mut counter, mut grouper) = (Counter::new(&catalog), Grouper::new(&catalog, by));
        scan.try_pass(|event| {
            counter.add(event);
            grouper.add(event)
        })?;
        Ok((counter.finish(scan), grouper.finish()?))
    }

    /// Without the called functions, whose spans are made of other markers' events.
    pub fn stored_markers(&self) -> impl Iterator<Item = &Marker> + Clone {
        self.markers.iter().filter(|marker| marker.hits() > 0)
    }

    pub fn events(&self) -> u64 {
        self.markers.iter().map(|marker| marker.count).sum()
    }

    /// `count` as a rate, unless the trace has no length.
    pub fn per_second(&self, count: u64) -> Option<f64> {
        (self.duration_ns > 0).then(|| count as f64 * 1e9 / self.duration_ns as f64)
    }
}
