//! Counts, rates, span durations and intervals, for each marker.

use foldhash::HashMap;
use ust_ctf::account::Tally;
use ust_ctf::{Event, Totals};
use ust_requests::Open;
use ust_requests::{Kind, Spans, Thread};

use crate::calls::CallPart;
use crate::catalog::{Catalog, MarkerId};
use crate::distribution::Distribution;
use crate::groups::{Group, Grouper};
use crate::limits::TooMany;
use crate::scan::Scan;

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
        scan.pass(|event| counter.add(event));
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

/// When each thread last hit one marker.
#[derive(Debug, Default)]
struct LastHits {
    /// The first thread that hit it.
    first: Option<(Thread, u64)>,
    /// Absent until a second thread hits it, which keeps a trace of very many markers small.
    later: Option<Box<HitsByThread>>,
}

impl LastHits {
    /// Notes a hit, and returns the time of the thread's hit before.
    #[inline]
    fn replace(&mut self, thread: Thread, ts: u64) -> Option<u64> {
        match &mut self.first {
            Some((first, last)) if *first == thread => Some(std::mem::replace(last, ts)),
            Some(_) => self.later.get_or_insert_default().replace(thread, ts),
            None => {
                self.first = Some((thread, ts));
                None
            }
        }
    }
}

#[derive(Debug, Default)]
struct HitsByThread {
    /// A cache in front of `others`, by the low bits of the thread's id.
    recent: [Option<(Thread, u64)>; 8],
    others: HashMap<Thread, u64>,
}

impl HitsByThread {
    /// A trace does not say when a thread ends. So past this many threads all are forgotten, and
    /// each loses one interval.
    const MAX_THREADS: usize = 1 << 16;

    /// As [`LastHits::replace`].
    #[inline]
    fn replace(&mut self, thread: Thread, ts: u64) -> Option<u64> {
        match &mut self.recent[thread.tid as usize % self.recent.len()] {
            Some((owner, last)) if *owner == thread => Some(std::mem::replace(last, ts)),
            slot => {
                let (other, last) = slot.replace((thread, ts))?;
                if self.others.len() >= Self::MAX_THREADS {
                    self.others.clear();
                }
                self.others.insert(other, last);
                self.others.get(&thread).copied()
            }
        }
    }
}

/// Builds [`Stats`] an event at a time.
pub(crate) struct Counter<'a> {
    catalog: &'a Catalog,
    markers: Vec<(Marker, LastHits)>,
    spans: Spans<MarkerId>,
    first_ns: i64,
    last_ns: i64,
}

impl<'a> Counter<'a> {
    pub fn new(catalog: &'a Catalog) -> Self {
        let marker = |(_, name): (_, &str)| Marker { name: name.to_owned(), ..Marker::default() };
        let markers = catalog.markers().map(|it| (marker(it), LastHits::default())).collect();
        Self { catalog, markers, spans: Spans::default(), first_ns: i64::MAX, last_ns: i64::MIN }
    }

    #[inline]
    pub fn add(&mut self, event: &Event) {
        let ((id, kind), thread) = (self.catalog.meaning(event), self.catalog.thread(event));
        let mut wall_ns = self.catalog.wall_ns(event);
        if event.class.state {
            wall_ns = wall_ns.max(self.catalog.start_wall_ns());
        }
        (self.first_ns, self.last_ns) = (self.first_ns.min(wall_ns), self.last_ns.max(wall_ns));
        let (marker, hits) = &mut self.markers[id.index()];
        // One that was made for a pair or a call is stored nowhere.
        marker.count += u64::from(event.size != 0);
        marker.bytes += event.size as u64;
        marker.is_from_program = kind.is_from_program();
        match self.catalog.call(event) {
            Some((CallPart::LoneEntry, _)) => return marker.unfinished += 1,
            Some((CallPart::LoneExit, _)) => return marker.begun_before += 1,
            _ => {}
        }
        if matches!(kind, Kind::Instant | Kind::Begin)
            && let Some(last) = hits.replace(thread, event.ts)
        {
            marker.intervals.record(event.ts.saturating_sub(last));
        }
        if matches!(kind, Kind::Begin | Kind::End | Kind::Late) {
            self.add_span_edge(id, kind, thread, *event);
        }
    }

    /// Out of line and by value, so that any other event can stay in registers.
    #[inline(never)]
    fn add_span_edge(&mut self, id: MarkerId, kind: Kind, thread: Thread, event: Event) {
        if kind == Kind::Begin {
            for span in self.spans.begin(thread, &event, id) {
                self.markers[span.data.index()].0.unfinished += 1;
            }
        } else if kind == Kind::Late {
            self.spans.late(thread, &event);
        } else if let Some(span) = self.spans.end(thread, &event) {
            self.markers[span.data.index()].0.add_span(&span, event.ts);
        } else {
            self.markers[id.index()].0.begun_before += 1;
        }
    }

    pub fn finish(self, scan: &mut Scan) -> Stats {
        scan.note_open_spans(&self.spans);
        let totals = scan.reader().totals();
        let mut markers: Vec<_> = self.markers.into_iter().map(|(marker, _)| marker).collect();
        for span in self.spans.unfinished() {
            markers[span.data.index()].unfinished += 1;
        }
        // Nothing says which of the events that were left out would have been selected.
        let left_out = totals.requests.as_ref().filter(|_| !scan.selects_part());
        for ((id, _), marker) in self.catalog.markers().zip(&mut markers) {
            if scan.is_selected(id) {
                marker.tally = totals.by_marker.get(&marker.name).copied().unwrap_or_default();
                if totals.requests.is_some() && marker.tally.filtered > 0 {
                    // They would be the times between the requests that were kept.
                    marker.intervals = Distribution::default();
                }
                let failures = left_out.and_then(|it| it.failures.get(&marker.name));
                marker.failures_left_out = failures.copied().unwrap_or(0);
                marker.all_durations =
                    left_out.and_then(|it| it.durations.get(&marker.name)).map(|counts| {
                        let mut all = marker.durations.clone();
                        all.record_counts(counts);
                        Box::new(all)
                    });
            }
        }
        let (mut first_ns, mut last_ns) = (self.first_ns, self.last_ns);
        if let Some(period) = left_out.and_then(|it| it.period.as_ref()) {
            (first_ns, last_ns) =
                (first_ns.min(period.start as i64), last_ns.max(period.end as i64));
        }
        markers.retain(|marker| marker.hits() > 0 || marker.is_span());
        markers.shrink_to_fit();
        markers.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        let duration_ns = last_ns.saturating_sub(first_ns).max(0) as u64;
        Stats { markers, totals, duration_ns }
    }
}
