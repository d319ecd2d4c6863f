//! From events to batches of OTLP spans. An instant becomes an event of the span around it.

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::InstrumentationScope;
use opentelemetry_proto::tonic::resource::v1 as resource;
use opentelemetry_proto::tonic::trace::v1::span::{self, SpanKind};
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span, SpanFlags, Status};
use prost::Message;
use ust_abi::traceparent::{self, TraceId, Traceparent};
use ust_ctf::journal::Header;
use ust_ctf::{Event, Outcome, Role, Value};
use ust_requests::{Open, ProcessKey, SpanKey, Spans, Thread, Tracked, caller_of};

use super::attributes::{integer, set, set_fields, text};
use super::environment::Resource;
use crate::render::units::Count;
use crate::render::value;

/// A batch is complete at this size, and a span's events take no more. Backends take 4 MiB or more.
const BATCH_BYTES: usize = 1 << 20;
/// For the events of all the spans that are open, as they will be encoded.
const WAITING_BYTES: usize = 32 << 20;
/// Each span may have so much beyond that, or long-lived spans would leave a short one nothing.
const ASSURED_BYTES: usize = 4 << 10;

/// What a trace says of its processes and threads.
pub trait Names {
    fn header(&self, process: ProcessKey) -> &Header;
    fn process(&self, process: ProcessKey) -> Option<&str>;
    fn thread(&self, thread: Thread) -> Option<&str>;
}

/// An encoded `ExportTraceServiceRequest`.
pub struct Batch {
    pub bytes: Vec<u8>,
    pub spans: u64,
}

struct Draft {
    span: Span,
    event_bytes: usize,
}

pub struct Converter {
    resource: Resource,
    open: Spans<Box<Draft>>,
    waiting_bytes: usize,
    /// The time of each recording's latest event.
    latest: HashMap<u32, u64>,
    /// The batch that is being filled, with its count of spans and its bytes.
    ended: (BTreeMap<ProcessKey, Vec<Span>>, u64, usize),
    complete: VecDeque<Batch>,
    /// What is in no batch.
    events_outside: u64,
    events_beyond_limit: u64,
    spans_without_begin: u64,
}

impl Converter {
    pub fn new(resource: Resource) -> Self {
        let (open, waiting_bytes, latest, ended, complete) = Default::default();
        let (events_outside, events_beyond_limit, spans_without_begin) = Default::default();
        Self {
            resource,
            open,
            waiting_bytes,
            latest,
            ended,
            complete,
            events_outside,
            events_beyond_limit,
            spans_without_begin,
        }
    }

    /// Takes the program's events, each span's in order.
    pub fn add(&mut self, thread: Thread, event: &Event, tracked: &Tracked, names: &impl Names) {
        let latest = self.latest.entry(thread.process.recording).or_default();
        *latest = event.ts.max(*latest);
        match event.class.role {
            Role::Instant => self.add_instant(thread, event, tracked, names),
            Role::Begin => {
                let draft = Draft { span: begin(thread, event, tracked, names), event_bytes: 0 };
                for given_up in self.open.begin(thread, event, Box::new(draft)) {
                    self.end(given_up, None, names);
                }
            }
            Role::Late => {
                let Some(open) = self.open.late(thread, event) else { return };
                set_fields(&mut open.data.span.attributes, event);
                if let Some(error) = event.value("error") {
                    let message = if let Value::Text(it) = error {
                        it.lossy().into()
                    } else {
                        value::text(error)
                    };
                    open.data.span.status =
                        Some(Status { message, code: StatusCode::Error.into() });
                }
            }
            Role::End => match self.open.end(thread, event) {
                Some(span) => self.end(span, Some(event.ts), names),
                None => self.spans_without_begin += 1,
            },
        }
    }

    fn add_instant(
        &mut self,
        thread: Thread,
        event: &Event,
        tracked: &Tracked,
        names: &impl Names,
    ) {
        let span =
            tracked.span.and_then(|id| self.open.data_mut(SpanKey { process: thread.process, id }));
        let Some(draft) = span else { return self.events_outside += 1 };
        let limit = if self.waiting_bytes < WAITING_BYTES { BATCH_BYTES } else { ASSURED_BYTES };
        if draft.event_bytes >= limit {
            draft.span.dropped_events_count = draft.span.dropped_events_count.saturating_add(1);
            return self.events_beyond_limit += 1;
        }
        let time_unix_nano = wall_ns(names, thread.process, event.ts);
        let mut within =
            span::Event { time_unix_nano, name: event.class.name.clone(), ..Default::default() };
        set(&mut within.attributes, "level", event.class.level.as_ref().and_then(text));
        set_fields(&mut within.attributes, event);
        let bytes = within.encoded_len();
        (draft.event_bytes, self.waiting_bytes) =
            (draft.event_bytes + bytes, self.waiting_bytes + bytes);
        draft.span.events.push(within);
    }

    /// A span with no end lasts until the latest event, and says that it is unfinished.
    fn end(&mut self, open: Open<Box<Draft>>, ts: Option<u64>, names: &impl Names) {
        let (process, outcome, Draft { mut span, event_bytes }) =
            (open.key.process, open.outcome, *open.data);
        self.waiting_bytes -= event_bytes;
        span.end_time_unix_nano =
            wall_ns(names, process, ts.unwrap_or(self.latest[&process.recording]).max(open.ts));
        span.status = match outcome {
            Outcome::Error => span.status,
            Outcome::Panicked => {
                Some(Status { message: "panicked".to_owned(), code: StatusCode::Error.into() })
            }
            Outcome::Ok | Outcome::Cancelled => None,
        };
        let word = if ts.is_some() { outcome.name() } else { "unfinished" };
        set(&mut span.attributes, "ust.outcome", text(word).filter(|_| word != Outcome::Ok.name()));
        let (by_process, spans, bytes) = &mut self.ended;
        (*spans, *bytes) = (*spans + 1, *bytes + span.encoded_len());
        by_process.entry(process).or_default().push(span);
        if *spans >= self.resource.batch_spans || *bytes >= BATCH_BYTES {
            self.flush(names);
        }
    }

    /// Makes a batch of the spans that have ended, however few.
    pub fn flush(&mut self, names: &impl Names) {
        let (by_process, spans, _) = std::mem::take(&mut self.ended);
        let of_process = |(process, spans)| {
            let (name, version) = ("ust".to_owned(), env!("CARGO_PKG_VERSION").to_owned());
            let scope = Some(InstrumentationScope { name, version, ..Default::default() });
            ResourceSpans {
                resource: Some(self.describe(process, names)),
                scope_spans: vec![ScopeSpans { scope, spans, ..Default::default() }],
                ..Default::default()
            }
        };
        let request = ExportTraceServiceRequest {
            resource_spans: by_process.into_iter().map(of_process).collect(),
        };
        self.complete.extend((spans > 0).then(|| Batch { bytes: request.encode_to_vec(), spans }));
    }

    fn describe(&self, process: ProcessKey, names: &impl Names) -> resource::Resource {
        let (mut attributes, name) = (Vec::new(), names.process(process));
        set(&mut attributes, "service.name", text(name.unwrap_or("unknown_service")));
        set(&mut attributes, "host.name", text(&names.header(process).host));
        set(&mut attributes, "process.pid", integer(process.pid));
        set(&mut attributes, "process.executable.name", name.and_then(text));
        self.resource
            .attributes
            .iter()
            .for_each(|(key, value)| set(&mut attributes, key, text(value)));
        resource::Resource { attributes, ..Default::default() }
    }

    pub fn finish(&mut self, names: &impl Names) {
        std::mem::take(&mut self.open).unfinished().for_each(|span| self.end(span, None, names));
        self.flush(names);
    }

    #[inline]
    pub fn take_batch(&mut self) -> Option<Batch> {
        self.complete.pop_front()
    }

    /// What to say of all that is in no batch.
    pub fn omissions(&self) -> Vec<String> {
        let omissions = [
            (self.events_outside, "event", "outside any span"),
            (self.events_beyond_limit, "event", "of spans that have too many"),
            (self.spans_without_begin, "span", "with no begin"),
        ];
        let some = omissions.into_iter().filter(|omission| omission.0 > 0);
        some.map(|(count, noun, which)| {
            format!("OTLP has no place for {} {which}", Count(count).of(noun))
        })
        .collect()
    }
}

fn wall_ns(names: &impl Names, process: ProcessKey, ts: u64) -> u64 {
    names.header(process).wall_ns(ts).max(0) as u64
}

fn begin(thread: Thread, event: &Event, tracked: &Tracked, names: &impl Names) -> Span {
    let (id, class) = (event.span_id().unwrap_or(0), event.class);
    let trace_id = tracked.trace_id.or(tracked.request.map(|request| request.0));
    let (caller, serves) = (caller_of(event), event.value(traceparent::FIELD).is_some());
    let parent = caller.map(|it| it.caller.get()).or(event.parent_id().filter(|_| !serves));
    let remoteness = caller.map_or(0, |_| SpanFlags::ContextIsRemoteMask as u32);
    let mut attributes = Vec::new();
    set(&mut attributes, "thread.id", integer(thread.tid));
    set(&mut attributes, "thread.name", names.thread(thread).and_then(text));
    set(&mut attributes, "code.file.path", text(&class.file).filter(|_| !class.file.is_empty()));
    set(&mut attributes, "code.line.number", integer(class.line).filter(|_| class.line > 0));
    set_fields(&mut attributes, event);
    set(&mut attributes, traceparent::FIELD, None);
    Span {
        trace_id: trace_id.unwrap_or(TraceId::of_root(id)).0.get().to_be_bytes().into(),
        span_id: id.to_be_bytes().into(),
        parent_span_id: parent.map(|parent| parent.to_be_bytes().into()).unwrap_or_default(),
        flags: u32::from(Traceparent::SAMPLED)
            | SpanFlags::ContextHasIsRemoteMask as u32
            | remoteness,
        name: class.name.clone(),
        kind: if serves { SpanKind::Server } else { SpanKind::Internal }.into(),
        start_time_unix_nano: wall_ns(names, thread.process, event.ts),
        attributes,
        ..Span::default()
    }
}
