//! A trace as Perfetto's own protobuf.

mod arrows;
mod placement;
mod proto;
mod sequence;
mod tracks;

use std::io::{self, Write};

use foldhash::HashMap;
use ust_analysis::nesting::Nesting;
use ust_analysis::sched::State;
use ust_analysis::{Catalog, Kind, MarkerId, Scan, SpanKey, Thread};
use ust_ctf::{Event, Outcome, Value};
use ust_requests::{Tracked, caller_of};

use self::arrows::{Arrows, Head, Tail};
use self::placement::Placer;
use self::proto::{Clock, ClockSnapshot, DebugAnnotation, EventType, PerfSample};
use self::proto::{TracePacket, TrackEvent};
use self::sequence::{Sequence, Strings};
use self::tracks::{Track, Tracks};
use crate::render::value;

pub fn write(scan: &mut Scan, out: &mut dyn Write) -> io::Result<()> {
    let catalog = scan.catalog();
    let nesting = if catalog.has(Kind::Begin) { Nesting::of(scan) } else { Nesting::default() };
    let offsets = catalog.journals().iter().map(|journal| journal.header.epoch_offset_ns);
    let mut timeline = Timeline {
        catalog: &catalog,
        zero_wall_ns: offsets.min().unwrap_or_default(),
        now: 0,
        sequence: Sequence::new(out),
        tracks: Tracks::new(&catalog),
        placer: Placer::new(nesting),
        depths: HashMap::default(),
        arrows: Arrows::of(scan),
    };
    timeline.tie_to_wall_clock()?;
    scan.track(
        |event, tracked, is_selected| {
            if is_selected { timeline.add(event, tracked) } else { Ok(()) }
        },
    )?;
    timeline.finish()
}

struct Timeline<'a> {
    catalog: &'a Catalog,
    /// The earliest boot. So the times of a single trace stay its `ts`, and none is negative.
    zero_wall_ns: i64,
    /// The time of the event at hand.
    now: u64,
    sequence: Sequence<'a>,
    tracks: Tracks<'a>,
    placer: Placer,
    /// How many slices are open on each track of scheduling or polls.
    depths: HashMap<Track<'a>, u64>,
    arrows: Arrows,
}

impl<'a> Timeline<'a> {
    fn tie_to_wall_clock(&mut self) -> io::Result<()> {
        let wall_ns = self.catalog.start_wall_ns();
        let clock = |clock_id, ns: i64| Clock { clock_id, timestamp: ns.max(0) as u64 };
        // Packets that name no clock are on the boot clock.
        let boot = clock(proto::CLOCK_BOOTTIME, wall_ns.wrapping_sub(self.zero_wall_ns));
        let snapshot = ClockSnapshot { clocks: vec![boot, clock(proto::CLOCK_REALTIME, wall_ns)] };
        self.sequence.send(TracePacket { clock_snapshot: Some(snapshot), ..Default::default() })
    }

    fn set_time(&mut self, thread: Thread, ts: u64) {
        // The snapshots of a recording may differ a little on the wall clock. One offset for them
        // all keeps each track in order.
        let offset = self.catalog.header(thread.process).epoch_offset_ns;
        self.now = ts.wrapping_add_signed(offset.wrapping_sub(self.zero_wall_ns));
    }

    fn add(&mut self, event: &Event, tracked: &Tracked) -> io::Result<()> {
        let ((marker, kind), thread) = (self.catalog.meaning(event), self.catalog.thread(event));
        let name = &*event.class.name;
        self.set_time(thread, event.ts);
        if kind.is_from_program() {
            self.add_counters(marker, thread, event)?;
        }
        if let Some(state) = State::after(kind, event) {
            self.pop(Track::Scheduling(thread))?;
            return self.push(Track::Scheduling(thread), state.name());
        }
        match (kind, event.values().next()) {
            (Kind::Sample, ..) => self.add_sample(thread, event),
            (Kind::Wait, ..) => {
                let call = event.value("call").map(value::text).unwrap_or_default();
                self.add_past(Track::Waits(thread), call.trim_matches('"'), thread, event)
            }
            (Kind::Run, ..) => self.add_past(Track::Scheduling(thread), "runnable", thread, event),
            (Kind::Enter, Some((_, Value::Unsigned(id)))) => {
                let span = self.placer.marker(SpanKey { process: thread.process, id });
                let name = span.map_or("(begun before the trace)", |span| self.catalog.name(span));
                self.push(Track::Polls(thread), name)
            }
            (Kind::Exit, ..) => self.pop(Track::Polls(thread)),
            (Kind::Begin, ..) => self.add_begin(thread, marker, event, tracked),
            (Kind::Late, ..) if self.placer.late(thread, event) => Ok(()),
            (Kind::End, ..) => match self.placer.end(thread, event) {
                // Perfetto adds the annotations of an end to those of its begin.
                Some((track, outcome, late)) => {
                    let mut debug_annotations =
                        self.annotations(late.as_ref().map(|it| it.event()).as_ref());
                    if outcome != Outcome::Ok {
                        debug_annotations
                            .push(self.text_annotation("outcome", outcome.name().to_owned()));
                    }
                    self.send(
                        track,
                        EventType::SliceEnd,
                        TrackEvent { debug_annotations, ..Default::default() },
                    )
                }
                None => {
                    let name = format!("{name} (end; begun before the trace)");
                    self.add_named(Track::Thread(thread), EventType::Instant, &name, None)
                }
            },
            _ => {
                let track = self.placer.instant(thread, event);
                self.add_named(track, EventType::Instant, name, Some(event))
            }
        }
    }

    /// An arrow leads from a caller to each of its callees. Its id is the callee's.
    fn add_begin(
        &mut self,
        thread: Thread,
        marker: MarkerId,
        event: &Event,
        tracked: &Tracked,
    ) -> io::Result<()> {
        let (track, span) = (self.placer.begin(thread, marker, event), SpanKey::of(thread, event));
        self.arrows.tracks.entry((span, event.ts)).and_modify(|drawn| *drawn = Some(track));
        let mut debug_annotations = self.annotations(Some(event));
        let is_outermost =
            event.parent_id().is_none() || event.value(ust_abi::traceparent::FIELD).is_some();
        if let Some(trace_id) = tracked.trace_id.filter(|_| is_outermost) {
            debug_annotations.push(self.text_annotation("trace_id", trace_id.to_string()));
        }
        let begin = TrackEvent {
            name_iid: Some(self.sequence.string(Strings::Events, &event.class.name)),
            debug_annotations,
            flow_ids: self.placer.nesting.callees(span.id).collect(),
            terminating_flow_ids: Vec::from_iter(caller_of(event).map(|_| span.id)),
            ..Default::default()
        };
        self.send(track, EventType::SliceBegin, begin)
    }

    fn add_counters(&mut self, marker: MarkerId, thread: Thread, event: &Event) -> io::Result<()> {
        let whole = |value| TrackEvent { counter_value: Some(value), ..Default::default() };
        let real = |value| TrackEvent { double_counter_value: Some(value), ..Default::default() };
        let names = self.catalog.class(event).context.iter();
        for (name, (_, value)) in names.zip(event.available_context()) {
            let Some(value) = value.filter(|_| name != "ip") else { continue };
            self.send(Track::Counter(thread, name), EventType::Counter, whole(value as i64))?;
        }
        if event.class.fields.len() != 1 || event.span_id().is_some() {
            return Ok(());
        }
        let level = match event.values().next().map(|(_, value)| value) {
            Some(Value::Unsigned(n) | Value::Duration(n)) => {
                n.try_into().map_or(real(n as f64), whole)
            }
            Some(Value::Signed(n)) => whole(n),
            Some(Value::F32(x)) if x.is_finite() => real(x.into()),
            Some(Value::F64(x)) if x.is_finite() => real(x),
            _ => return Ok(()),
        };
        self.send(Track::Gauge(thread.process, marker), EventType::Counter, level)
    }

    fn add_sample(&mut self, thread: Thread, event: &Event) -> io::Result<()> {
        // The sample names its thread by number, and the thread's track gives that a name.
        self.tracks.uuid(Track::Thread(thread), &mut self.sequence)?;
        let callstack_iid = self.sequence.stack(event, &self.catalog.journals()[event.trace]);
        let [pid, tid] = [event.pid, event.tid].map(|id| Tracks::id(thread.process, id));
        let cpu = event.cpu.unwrap_or(0);
        let sample = PerfSample { cpu, pid, tid, callstack_iid, cpu_mode: proto::MODE_USER };
        let timestamp = Some(self.now);
        self.sequence.send(TracePacket {
            timestamp,
            perf_sample: Some(sample),
            ..Default::default()
        })
    }

    /// For an event that comes at the end of its `duration`.
    fn add_past(
        &mut self,
        track: Track<'a>,
        name: &str,
        thread: Thread,
        event: &Event,
    ) -> io::Result<()> {
        let Some(Value::Duration(ns)) = event.value("duration") else { return Ok(()) };
        self.set_time(thread, event.ts.saturating_sub(ns));
        self.add_named(track, EventType::SliceBegin, name, Some(event))?;
        self.set_time(thread, event.ts);
        self.send(track, EventType::SliceEnd, TrackEvent::default())
    }

    /// Perfetto sorts a file's packets, so these may come last.
    fn add_arrows(&mut self) -> io::Result<()> {
        let Arrows { tails, heads, tracks } = std::mem::take(&mut self.arrows);
        for Tail { thread, time, name, flows } in tails {
            let (track, name_iid) =
                (Track::Culprit(thread), Some(self.sequence.string(Strings::Events, &name)));
            self.set_time(thread, time.start);
            self.send(
                track,
                EventType::SliceBegin,
                TrackEvent { name_iid, flow_ids: flows, ..Default::default() },
            )?;
            self.set_time(thread, time.end);
            self.send(track, EventType::SliceEnd, TrackEvent::default())?;
        }
        for Head { thread, span, ts, name, flow } in heads {
            let track = span.and_then(|span| tracks[&span]).unwrap_or(Track::Thread(thread));
            let name_iid = Some(self.sequence.string(Strings::Events, &name));
            self.set_time(thread, ts);
            self.send(
                track,
                EventType::Instant,
                TrackEvent { name_iid, terminating_flow_ids: vec![flow], ..Default::default() },
            )?;
        }
        Ok(())
    }

    fn push(&mut self, track: Track<'a>, name: &str) -> io::Result<()> {
        *self.depths.entry(track).or_default() += 1;
        self.add_named(track, EventType::SliceBegin, name, None)
    }

    /// Ends the track's innermost slice, if the trace saw one begin.
    fn pop(&mut self, track: Track<'a>) -> io::Result<()> {
        let Some(depth @ 1..) = self.depths.get_mut(&track) else { return Ok(()) };
        *depth -= 1;
        self.send(track, EventType::SliceEnd, TrackEvent::default())
    }

    fn add_named(
        &mut self,
        track: Track<'a>,
        ty: EventType,
        name: &str,
        fields_of: Option<&Event>,
    ) -> io::Result<()> {
        let name_iid = Some(self.sequence.string(Strings::Events, name));
        let debug_annotations = self.annotations(fields_of);
        self.send(track, ty, TrackEvent { name_iid, debug_annotations, ..Default::default() })
    }

    fn text_annotation(&mut self, name: &str, text: String) -> DebugAnnotation {
        let name_iid = Some(self.sequence.string(Strings::Annotations, name));
        DebugAnnotation { name_iid, string_value: Some(text), ..Default::default() }
    }

    fn annotations(&mut self, fields_of: Option<&Event>) -> Vec<DebugAnnotation> {
        let mut named = |name, value| DebugAnnotation {
            name_iid: Some(self.sequence.string(Strings::Annotations, name)),
            ..annotation(value)
        };
        let mut debug_annotations = Vec::new();
        if let Some(event) = fields_of {
            let site = event.context().filter(|(name, _)| *name == "ip");
            let site = site.map(|(name, word)| (name, value::of_context(name, word)));
            let fields = event.values().map(|(field, value)| (&*field.name, value));
            debug_annotations.extend(fields.chain(site).map(|(name, value)| named(name, value)));
        }
        debug_annotations
    }

    fn send(&mut self, track: Track<'a>, ty: EventType, mut event: TrackEvent) -> io::Result<()> {
        event.track_uuid = self.tracks.uuid(track, &mut self.sequence)?;
        event.r#type = ty as u32;
        let timestamp = Some(self.now);
        self.sequence.send(TracePacket {
            timestamp,
            track_event: Some(event),
            ..Default::default()
        })
    }

    /// A thread's last state ends with the trace. An open span stays open: it is unfinished.
    fn finish(mut self) -> io::Result<()> {
        let tracks: Vec<_> = self.depths.keys().copied().collect();
        let mut states = tracks.into_iter().filter(|track| matches!(track, Track::Scheduling(_)));
        states.try_for_each(|track| self.pop(track))?;
        self.add_arrows()
    }
}

fn annotation(value: Value) -> DebugAnnotation {
    let mut it = DebugAnnotation::default();
    match value {
        Value::Unsigned(n) | Value::Duration(n) => it.uint_value = Some(n),
        Value::U128(_) | Value::I128(_) | Value::Null => it.string_value = Some(value::text(value)),
        Value::Signed(n) | Value::Time(n) | Value::Enum { value: n, label: None } => {
            it.int_value = Some(n)
        }
        Value::F32(x) => it.double_value = Some(x.into()),
        Value::F64(x) => it.double_value = Some(x),
        Value::Bool(truth) => it.bool_value = Some(truth),
        Value::Pointer(address) => it.pointer_value = Some(address),
        Value::Text(text) => it.string_value = Some(text.lossy().into_owned()),
        Value::Enum { label: Some(label), .. } => it.string_value = Some(label.to_owned()),
        Value::List(list) => it.array_values = list.iter().map(annotation).collect(),
        Value::Texts(texts) => {
            it.array_values = texts.iter().map(Value::Text).map(annotation).collect()
        }
    }
    // Perfetto drops an annotation that has no value.
    if matches!(value, Value::List(_) | Value::Texts(_)) && it.array_values.is_empty() {
        it.string_value = Some("[]".to_owned());
    }
    it
}
