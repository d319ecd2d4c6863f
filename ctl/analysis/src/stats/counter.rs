//! Builds [`Stats`] an event at a time, or from slices of time that were counted apart.

use ust_ctf::{Event, OwnedEvent};
use ust_requests::{Kind, OPEN_SPANS, Spans, Thread};

use super::last_hits::LastHits;
use super::{Marker, Stats};
use crate::calls::CallPart;
use crate::catalog::{Catalog, MarkerId};
use crate::distribution::Distribution;
use crate::scan::Scan;

pub(crate) struct Counter<'a> {
    catalog: &'a Catalog,
    markers: Vec<(Marker, LastHits)>,
    spans: Spans<MarkerId>,
    first_ns: i64,
    last_ns: i64,
    /// Only in the counter of a slice.
    loose_ends: Option<LooseEnds>,
}

/// The events of a slice whose meaning depends on earlier slices.
#[derive(Default)]
struct LooseEnds {
    /// Each thread's first hit of each marker, which may end an interval.
    first_hits: Vec<(MarkerId, Thread, u64)>,
    /// The ends and late fields of spans that did not begin in the slice, up to [`OPEN_SPANS`].
    span_edges: Vec<OwnedEvent>,
}

impl LooseEnds {
    #[cold]
    fn add_span_edge(&mut self, event: &Event) {
        if self.span_edges.len() < OPEN_SPANS {
            self.span_edges.push(OwnedEvent::new(event));
        }
    }
}

impl<'a> Counter<'a> {
    pub fn new(catalog: &'a Catalog) -> Self {
        let marker = |(_, name): (_, &str)| Marker { name: name.to_owned(), ..Marker::default() };
        let markers = catalog.markers().map(|it| (marker(it), LastHits::default())).collect();
        let (spans, first_ns, last_ns) = (Spans::without_nesting(), i64::MAX, i64::MIN);
        Self { catalog, markers, spans, first_ns, last_ns, loose_ends: None }
    }

    /// For [`Counter::join`].
    pub fn of_slice(catalog: &'a Catalog) -> Self {
        Self { loose_ends: Some(LooseEnds::default()), ..Self::new(catalog) }
    }

    pub fn clear(&mut self) {
        if self.first_ns <= self.last_ns {
            *self = Self::new(self.catalog);
        }
    }

    /// Adds the next slice. `None` if too many spans are open for that.
    pub fn join(&mut self, slice: Self) -> Option<()> {
        (self.first_ns, self.last_ns) =
            (self.first_ns.min(slice.first_ns), self.last_ns.max(slice.last_ns));
        let loose_ends = slice.loose_ends.filter(|it| it.span_edges.len() < OPEN_SPANS)?;
        for (id, thread, ts) in loose_ends.first_hits {
            self.add_hit(id, thread, ts);
        }
        for event in loose_ends.span_edges.iter().map(OwnedEvent::event) {
            let (id, kind) = self.catalog.meaning(&event);
            self.add_span_edge(id, kind, self.catalog.thread(&event), event);
        }
        for span in self.spans.extend(slice.spans)? {
            self.markers[span.data.index()].0.unfinished += 1;
        }
        for ((marker, hits), (more, later_hits)) in self.markers.iter_mut().zip(slice.markers) {
            marker.merge(more);
            later_hits.iter().for_each(|(thread, ts)| _ = hits.replace(thread, ts));
        }
        Some(())
    }

    #[inline(always)]
    pub fn add(&mut self, event: &Event) {
        let ((id, kind), thread) = (self.catalog.meaning(event), self.catalog.thread(event));
        let mut wall_ns = self.catalog.wall_ns(event);
        if event.class.state {
            wall_ns = wall_ns.max(self.catalog.start_wall_ns());
        }
        (self.first_ns, self.last_ns) = (self.first_ns.min(wall_ns), self.last_ns.max(wall_ns));
        let marker = &mut self.markers[id.index()].0;
        // One that was made for a pair or a call is stored nowhere.
        marker.count += u64::from(event.size != 0);
        marker.bytes += event.size as u64;
        marker.is_from_program = kind.is_from_program();
        match self.catalog.call(event) {
            Some((CallPart::LoneEntry, _)) => return marker.unfinished += 1,
            Some((CallPart::LoneExit, _)) => return marker.begun_before += 1,
            _ => {}
        }
        if matches!(kind, Kind::Instant | Kind::Begin) {
            self.add_hit(id, thread, event.ts);
        }
        if matches!(kind, Kind::Begin | Kind::End | Kind::Late) {
            self.add_span_edge(id, kind, thread, *event);
        }
    }

    #[inline(always)]
    fn add_hit(&mut self, id: MarkerId, thread: Thread, ts: u64) {
        let (marker, hits) = &mut self.markers[id.index()];
        match (hits.replace(thread, ts), &mut self.loose_ends) {
            (Some(last), _) => marker.intervals.record(ts.saturating_sub(last)),
            (None, Some(loose_ends)) => loose_ends.first_hits.push((id, thread, ts)),
            (None, None) => {}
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
            if self.spans.late(thread, &event).is_none() {
                self.loose_ends.iter_mut().for_each(|it| it.add_span_edge(&event));
            }
        } else if let Some(span) = self.spans.end(thread, &event) {
            self.markers[span.data.index()].0.add_span(&span, event.ts);
        } else if let Some(loose_ends) = &mut self.loose_ends {
            loose_ends.add_span_edge(&event);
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
