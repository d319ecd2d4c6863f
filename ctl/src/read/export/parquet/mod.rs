//! A trace as a Parquet dataset: a table for each marker, and one of spans.

mod buffers;
mod column;
mod dictionary;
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

use self::buffers::Buffers;
use self::column::Column;
use self::layout::{MarkerLayout, Place, SpanRow};
use self::part::DAY_NS;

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
        let first_marker = pass * markers_per_pass;
        let mut classes = vec![Vec::new(); markers_per_pass.min(catalog.markers().len())];
        for (marker, class) in catalog.classes() {
            if let Some(own) = classes.get_mut(marker.index().wrapping_sub(first_marker)) {
                own.push(class);
            }
        }
        let table =
            |classes: Vec<_>| Ok((MarkerLayout::new(classes.into_iter())?, LastFile::default()));
        let tables = classes.into_iter().map(table).collect::<anyhow::Result<_>>()?;
        Buffers::write(|buffers| {
            let (numbers, days) = Default::default();
            let mut dataset = Dataset {
                catalog: &catalog,
                recordings: &recordings,
                first_marker,
                tables,
                span_table: (pass == 0).then(LastFile::default),
                files: Files { root, catalog: &catalog, buffers, numbers, days },
            };
            let mut spans = Spans::default();
            scan.track(
                |event, tracked, is_selected| {
                    if is_selected { dataset.add(event, tracked, &mut spans) } else { Ok(()) }
                },
            )?;
            scan.note_open_spans(&spans);
            spans.unfinished().try_for_each(|span| dataset.add_span(span, None))
        })?;
    }
    Ok(())
}

/// The trace and the day of a table's last row, and the number of its file.
type LastFile = Option<((usize, i64), usize)>;

/// The files that one pass writes.
struct Files<'a> {
    root: &'a Path,
    catalog: &'a Catalog,
    buffers: &'a mut Buffers,
    /// By marker, or none for the spans; then by trace and day.
    numbers: HashMap<(Option<MarkerId>, usize, i64), usize>,
    days: HashSet<i64>,
}

impl Files<'_> {
    /// The number of the file for a row of a marker's table, or else of the spans'.
    #[inline]
    fn find(
        &mut self,
        (marker, last): (Option<MarkerId>, &mut LastFile),
        (trace, place): (usize, &Place),
        columns: impl FnOnce() -> Vec<Column>,
    ) -> anyhow::Result<usize> {
        let day = place.wall_ns.div_euclid(DAY_NS);
        if let Some((_, number)) = last.filter(|it| it.0 == (trace, day)) {
            return Ok(number);
        }
        self.days.insert(day);
        ensure!(self.days.len() <= MAX_DAYS, "the events fall on more than {MAX_DAYS} days");
        let number = *self.numbers.entry((marker, trace, day)).or_insert_with(|| {
            let table = marker.map_or("spans".into(), |it| marker_table(self.catalog.name(it)));
            let header = &self.catalog.journals()[trace].header;
            self.buffers.add_file(part::path(&self.root.join(table), header, day), columns())
        });
        *last = Some(((trace, day), number));
        Ok(number)
    }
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
    catalog: &'a Catalog,
    /// By trace.
    recordings: &'a [String],
    /// Those of the markers from `first_marker` on.
    tables: Vec<(MarkerLayout, LastFile)>,
    first_marker: usize,
    /// Only in the pass that writes it.
    span_table: Option<LastFile>,
    files: Files<'a>,
}

impl<'a> Dataset<'a> {
    fn add(
        &mut self,
        event: &Event,
        tracked: &Tracked,
        spans: &mut Spans<Begun>,
    ) -> anyhow::Result<()> {
        let ((marker, kind), thread) = (self.catalog.meaning(event), self.catalog.thread(event));
        let is_inside = matches!(kind, Kind::Instant | Kind::Begin);
        let parent = is_inside.then(|| spans.enclosing(thread, event)).flatten();
        let table = self.tables.get(marker.index().wrapping_sub(self.first_marker));
        let waits = kind == Kind::Begin && table.is_some_and(|it| it.0.has_late_fields());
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

    #[inline(always)]
    fn place(&self, trace: usize, thread: Thread, ts: u64) -> Place<'a> {
        let wall_ns = self.catalog.journals()[trace].header.wall_ns(ts);
        Place { wall_ns, ts, recording: &self.recordings[trace], thread }
    }

    #[inline(always)]
    fn add_event(
        &mut self,
        marker: MarkerId,
        thread: Thread,
        event: &Event,
        late: &[OwnedEvent],
        parent: Option<SpanKey>,
    ) -> anyhow::Result<()> {
        let place = self.place(event.trace, thread, event.ts);
        let table = self.tables.get_mut(marker.index().wrapping_sub(self.first_marker));
        let Some((layout, last)) = table else { return Ok(()) };
        let file =
            self.files.find((Some(marker), last), (event.trace, &place), || layout.columns())?;
        let bytes = event.body.len() + late.iter().map(|it| it.event().body.len()).sum::<usize>();
        self.files.buffers.add_row(file, bytes, |columns| {
            layout.fill(event, late, parent.map(|parent| parent.id), place, columns);
        })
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
        let Some(last) = &mut self.span_table else { return Ok(()) };
        let file = self.files.find((None, last), (trace, &place), SpanRow::columns)?;
        self.files.buffers.add_row(file, 0, |columns| row.fill(place, columns))
    }
}

/// `markers/CHANNEL/EVENT`.
fn marker_table(name: &str) -> PathBuf {
    let (channel, event) = name.split_once('/').unwrap_or((name, ""));
    ["markers".to_owned(), part::component(channel), part::component(event)].iter().collect()
}
