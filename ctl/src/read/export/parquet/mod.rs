//! A trace as a Parquet dataset: a table for each marker, and one of spans.

mod column;
mod layout;
mod pandas;
mod part;

use std::path::{Path, PathBuf};

use anyhow::ensure;
use foldhash::{HashMap, HashSet};
use ust_abi::traceparent::TraceId;
use ust_analysis::{Catalog, Kind, MarkerId, Open, Scan, SpanKey, Spans, Thread};
use ust_ctf::{Event, Outcome, OwnedEvent};
use ust_requests::{Tracked, caller_of};

use self::layout::{MarkerLayout, Place, SpanRow};
use self::part::{DAY_NS, Part};

/// All tables together buffer about this much. The fullest are written when they have more.
const BUDGET: usize = 16 << 20;

/// A file takes tens of KiB of memory until it is finished. So the markers' tables are written
/// about this many files at a time, with a pass over the traces for each group.
const FILES_PER_PASS: usize = 2048;
/// Each trace has files of its own. This keeps the passes few when there are very many traces.
const MIN_MARKERS_PER_PASS: usize = 64;
/// Each day has folders and files of its own, and wild times could make a day of every event.
const MAX_DAYS: usize = 4096;

pub fn write(scan: &mut Scan, root: &Path) -> anyhow::Result<()> {
    std::fs::create_dir_all(root)?;
    let catalog = scan.catalog();
    let recordings = catalog.journals().iter().map(|it| it.header.recording.to_string());
    let recordings: Vec<_> = recordings.collect();
    let markers_per_pass = (FILES_PER_PASS / recordings.len()).max(MIN_MARKERS_PER_PASS);
    let passes = catalog.markers().len().div_ceil(markers_per_pass).max(1);
    for pass in 0..passes {
        let mut classes = HashMap::<_, Vec<_>>::default();
        for (marker, class) in catalog.classes() {
            if marker.index() / markers_per_pass == pass {
                classes.entry(marker).or_default().push(class);
            }
        }
        let layout =
            |(marker, classes): (_, Vec<_>)| Ok((marker, MarkerLayout::new(classes.into_iter())?));
        let mut dataset = Dataset {
            root,
            catalog: &catalog,
            recordings: &recordings,
            writes_spans: pass == 0,
            layouts: classes.into_iter().map(layout).collect::<anyhow::Result<_>>()?,
            parts: HashMap::default(),
            days: HashSet::default(),
            buffered: 0,
        };
        let mut spans = Spans::default();
        scan.track(
            |event, tracked, is_selected| {
                if is_selected { dataset.add(event, tracked, &mut spans) } else { Ok(()) }
            },
        )?;
        scan.note_open_spans(&spans);
        spans.unfinished().try_for_each(|span| dataset.add_span(span, None))?;
        dataset.parts.into_values().try_for_each(Part::finish)?;
    }
    Ok(())
}

/// A span that is open.
struct Begun {
    marker: MarkerId,
    /// The one that holds its begin.
    trace: usize,
    trace_id: Option<TraceId>,
    caller_id: Option<u64>,
    /// If its marker has late fields, the begin waits here for them. The latest of each class follow it.
    events: Vec<OwnedEvent>,
}

/// The tables that one pass writes.
struct Dataset<'a> {
    root: &'a Path,
    catalog: &'a Catalog,
    /// By trace.
    recordings: &'a [String],
    writes_spans: bool,
    /// Of the markers whose tables this pass writes.
    layouts: HashMap<MarkerId, MarkerLayout>,
    /// By marker, or none for the spans; then by trace and day.
    parts: HashMap<(Option<MarkerId>, usize, i64), Part>,
    days: HashSet<i64>,
    buffered: usize,
}

impl<'a> Dataset<'a> {
    fn add(
        &mut self,
        event: &Event,
        tracked: &Tracked,
        spans: &mut Spans<Begun>,
    ) -> anyhow::Result<()> {
        let ((marker, kind), thread) = (self.catalog.meaning(event), self.catalog.thread(event));
        self.days.insert(self.catalog.wall_ns(event).div_euclid(DAY_NS));
        ensure!(self.days.len() <= MAX_DAYS, "the events fall on more than {MAX_DAYS} days");
        let is_inside = matches!(kind, Kind::Instant | Kind::Begin);
        let parent = is_inside.then(|| spans.enclosing(thread, event)).flatten();
        let waits = kind == Kind::Begin
            && self.layouts.get(&marker).is_some_and(MarkerLayout::has_late_fields);
        if !waits {
            self.add_event(marker, thread, event, &[], parent)?;
        }
        match kind {
            Kind::Late => {
                if let Some(Open { data: Begun { events, .. }, .. }) =
                    spans.late(thread, event).filter(|it| !it.data.events.is_empty())
                {
                    events.retain(|earlier| earlier.event().class_index != event.class_index);
                    events.push(OwnedEvent::new(event));
                }
                Ok(())
            }
            Kind::Begin => {
                let begun = Begun {
                    marker,
                    trace: event.trace,
                    trace_id: tracked.trace_id,
                    caller_id: caller_of(event).map(|it| it.caller.get()),
                    events: Vec::from_iter(waits.then(|| OwnedEvent::new(event))),
                };
                let given_up = spans.begin(thread, event, begun);
                given_up.into_iter().try_for_each(|span| self.add_span(span, None))
            }
            Kind::End => match spans.end(thread, event) {
                Some(span) => self.add_span(span, Some(event)),
                None => self.add_lone_end(marker, thread, event),
            },
            _ => Ok(()),
        }
    }

    fn place(&self, trace: usize, thread: Thread, ts: u64) -> Place<'a> {
        let wall_ns = self.catalog.journals()[trace].header.wall_ns(ts);
        Place { wall_ns, ts, recording: &self.recordings[trace], thread }
    }

    fn add_event(
        &mut self,
        marker: MarkerId,
        thread: Thread,
        event: &Event,
        late: &[OwnedEvent],
        parent: Option<SpanKey>,
    ) -> anyhow::Result<()> {
        let Some(layout) = self.layouts.get(&marker) else { return Ok(()) };
        let (catalog, place) = (self.catalog, self.place(event.trace, thread, event.ts));
        let day = place.wall_ns.div_euclid(DAY_NS);
        let part = self.parts.entry((Some(marker), event.trace, day)).or_insert_with(|| {
            let table = self.root.join(marker_table(catalog.name(marker)));
            Part::new(
                part::path(&table, &catalog.journals()[event.trace].header, day),
                layout.columns(),
            )
        });
        let before = part.buffered_bytes();
        layout.fill(event, late, parent.map(|parent| parent.id), place, &mut part.columns);
        self.buffered += part.buffered_bytes() - before;
        self.keep_to_budget()
    }

    fn add_span(&mut self, span: Open<Begun>, end: Option<&Event>) -> anyhow::Result<()> {
        let Begun { marker, trace, trace_id, caller_id, ref events } = span.data;
        if let [begin, late @ ..] = &events[..] {
            self.add_event(marker, span.thread, &begin.event(), late, span.parent)?;
        }
        let row = SpanRow {
            name: self.catalog.name(marker),
            outcome: end.map(|_| span.outcome),
            trace_id,
            caller_id,
            state: if end.is_some() { "whole" } else { "unfinished" },
            duration_ns: end.map(|end| span.duration_until(end.ts)),
            end_tid: end.map(|end| end.tid),
            id: span.key.id,
            parent_id: span.parent.map(|parent| parent.id),
        };
        self.add_span_row(row, trace, self.place(trace, span.thread, span.ts))
    }

    /// With no begin to go by, the row has the time and thread of the end.
    fn add_lone_end(
        &mut self,
        marker: MarkerId,
        thread: Thread,
        end: &Event,
    ) -> anyhow::Result<()> {
        let row = SpanRow {
            name: self.catalog.name(marker),
            state: "begun_before",
            duration_ns: None,
            end_tid: Some(end.tid),
            id: SpanKey::of(thread, end).id,
            parent_id: None,
            outcome: Some(Outcome::Ok.after(end)).filter(|&outcome| outcome != Outcome::Ok),
            trace_id: None,
            caller_id: None,
        };
        self.add_span_row(row, end.trace, self.place(end.trace, thread, end.ts))
    }

    fn add_span_row(&mut self, row: SpanRow, trace: usize, place: Place) -> anyhow::Result<()> {
        if !self.writes_spans {
            return Ok(());
        }
        let (header, day) =
            (&self.catalog.journals()[trace].header, place.wall_ns.div_euclid(DAY_NS));
        let new =
            || Part::new(part::path(&self.root.join("spans"), header, day), SpanRow::columns());
        let part = self.parts.entry((None, trace, day)).or_insert_with(new);
        let before = part.buffered_bytes();
        row.fill(place, &mut part.columns);
        self.buffered += part.buffered_bytes() - before;
        self.keep_to_budget()
    }

    fn keep_to_budget(&mut self) -> anyhow::Result<()> {
        if self.buffered <= BUDGET {
            return Ok(());
        }
        // Writing only the very fullest would mean a search of all the files for each small write.
        let most = self.parts.values().map(Part::buffered_bytes).max().unwrap_or(0);
        for part in self.parts.values_mut().filter(|part| part.buffered_bytes() > most / 2) {
            self.buffered -= part.buffered_bytes();
            part.flush()?;
        }
        Ok(())
    }
}

/// `markers/CHANNEL/EVENT`.
fn marker_table(name: &str) -> PathBuf {
    let (channel, event) = name.split_once('/').unwrap_or((name, ""));
    ["markers".to_owned(), part::component(channel), part::component(event)].iter().collect()
}
