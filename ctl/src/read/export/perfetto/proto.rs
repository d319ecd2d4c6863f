//! The few of Perfetto's messages that we write, by the names and field numbers of its protos.
//!
//! They are proto2, where a zero must be sent and a list is not packed. The members of a `oneof`
//! are plain options here, which comes to the same bytes.

use prost::Message;

/// `Trace.packet`.
pub const PACKET_TAG: u32 = 1;

pub const SEQ_INCREMENTAL_STATE_CLEARED: u32 = 1;
pub const SEQ_NEEDS_INCREMENTAL_STATE: u32 = 2;
pub const CLOCK_REALTIME: u32 = 1;
pub const CLOCK_BOOTTIME: u32 = 6;
pub const MODE_USER: u32 = 2;

#[derive(Clone, Copy, Debug)]
pub enum EventType {
    SliceBegin = 1,
    SliceEnd = 2,
    Instant = 3,
    Counter = 4,
}

#[derive(Message)]
pub struct TracePacket {
    #[prost(message, optional, tag = 6)]
    pub clock_snapshot: Option<ClockSnapshot>,
    #[prost(uint64, optional, tag = 8)]
    pub timestamp: Option<u64>,
    #[prost(uint32, required, tag = 10)]
    pub trusted_packet_sequence_id: u32,
    #[prost(message, optional, tag = 11)]
    pub track_event: Option<TrackEvent>,
    #[prost(message, optional, boxed, tag = 12)]
    pub interned_data: Option<Box<InternedData>>,
    #[prost(uint32, required, tag = 13)]
    pub sequence_flags: u32,
    #[prost(message, optional, boxed, tag = 60)]
    pub track_descriptor: Option<Box<TrackDescriptor>>,
    #[prost(message, optional, tag = 66)]
    pub perf_sample: Option<PerfSample>,
}

#[derive(Message)]
pub struct ClockSnapshot {
    #[prost(message, repeated, tag = 1)]
    pub clocks: Vec<Clock>,
}

#[derive(Message)]
pub struct Clock {
    #[prost(uint32, required, tag = 1)]
    pub clock_id: u32,
    #[prost(uint64, required, tag = 2)]
    pub timestamp: u64,
}

#[derive(Message)]
pub struct TrackDescriptor {
    #[prost(uint64, required, tag = 1)]
    pub uuid: u64,
    #[prost(string, optional, tag = 2)]
    pub name: Option<String>,
    #[prost(message, optional, tag = 3)]
    pub process: Option<ProcessDescriptor>,
    #[prost(message, optional, tag = 4)]
    pub thread: Option<ThreadDescriptor>,
    #[prost(uint64, optional, tag = 5)]
    pub parent_uuid: Option<u64>,
    /// An empty `CounterDescriptor`.
    #[prost(message, optional, tag = 8)]
    pub counter: Option<()>,
}

#[derive(Message)]
pub struct ProcessDescriptor {
    #[prost(int32, required, tag = 1)]
    pub pid: i32,
    #[prost(string, optional, tag = 6)]
    pub process_name: Option<String>,
}

#[derive(Message)]
pub struct ThreadDescriptor {
    #[prost(int32, required, tag = 1)]
    pub pid: i32,
    #[prost(int32, required, tag = 2)]
    pub tid: i32,
    #[prost(string, optional, tag = 5)]
    pub thread_name: Option<String>,
}

#[derive(Message)]
pub struct TrackEvent {
    #[prost(message, repeated, tag = 4)]
    pub debug_annotations: Vec<DebugAnnotation>,
    #[prost(uint32, required, tag = 9)]
    pub r#type: u32,
    #[prost(uint64, optional, tag = 10)]
    pub name_iid: Option<u64>,
    #[prost(uint64, required, tag = 11)]
    pub track_uuid: u64,
    #[prost(int64, optional, tag = 30)]
    pub counter_value: Option<i64>,
    #[prost(double, optional, tag = 44)]
    pub double_counter_value: Option<f64>,
    #[prost(fixed64, repeated, packed = "false", tag = 47)]
    pub flow_ids: Vec<u64>,
    #[prost(fixed64, repeated, packed = "false", tag = 48)]
    pub terminating_flow_ids: Vec<u64>,
}

#[derive(Message)]
pub struct DebugAnnotation {
    #[prost(uint64, optional, tag = 1)]
    pub name_iid: Option<u64>,
    #[prost(bool, optional, tag = 2)]
    pub bool_value: Option<bool>,
    #[prost(uint64, optional, tag = 3)]
    pub uint_value: Option<u64>,
    #[prost(int64, optional, tag = 4)]
    pub int_value: Option<i64>,
    #[prost(double, optional, tag = 5)]
    pub double_value: Option<f64>,
    #[prost(string, optional, tag = 6)]
    pub string_value: Option<String>,
    #[prost(uint64, optional, tag = 7)]
    pub pointer_value: Option<u64>,
    #[prost(message, repeated, tag = 12)]
    pub array_values: Vec<DebugAnnotation>,
}

#[derive(Message)]
pub struct PerfSample {
    #[prost(uint32, required, tag = 1)]
    pub cpu: u32,
    #[prost(uint32, required, tag = 2)]
    pub pid: u32,
    #[prost(uint32, required, tag = 3)]
    pub tid: u32,
    #[prost(uint64, required, tag = 4)]
    pub callstack_iid: u64,
    #[prost(uint32, required, tag = 5)]
    pub cpu_mode: u32,
}

#[derive(Message)]
pub struct InternedData {
    #[prost(message, repeated, tag = 2)]
    pub event_names: Vec<InternedString>,
    #[prost(message, repeated, tag = 3)]
    pub debug_annotation_names: Vec<InternedString>,
    #[prost(message, repeated, tag = 5)]
    pub function_names: Vec<InternedString>,
    #[prost(message, repeated, tag = 6)]
    pub frames: Vec<Frame>,
    #[prost(message, repeated, tag = 7)]
    pub callstacks: Vec<Callstack>,
    #[prost(message, repeated, tag = 17)]
    pub mapping_paths: Vec<InternedString>,
    #[prost(message, repeated, tag = 19)]
    pub mappings: Vec<Mapping>,
}

/// `EventName` and `DebugAnnotationName` have this shape too.
#[derive(Message)]
pub struct InternedString {
    #[prost(uint64, required, tag = 1)]
    pub iid: u64,
    #[prost(string, required, tag = 2)]
    pub text: String,
}

#[derive(Message)]
pub struct Frame {
    #[prost(uint64, required, tag = 1)]
    pub iid: u64,
    #[prost(uint64, required, tag = 2)]
    pub function_name_id: u64,
    #[prost(uint64, required, tag = 3)]
    pub mapping_id: u64,
    #[prost(uint64, required, tag = 4)]
    pub rel_pc: u64,
}

#[derive(Message)]
pub struct Callstack {
    #[prost(uint64, required, tag = 1)]
    pub iid: u64,
    /// Root first.
    #[prost(uint64, repeated, packed = "false", tag = 2)]
    pub frame_ids: Vec<u64>,
}

#[derive(Message)]
pub struct Mapping {
    #[prost(uint64, required, tag = 1)]
    pub iid: u64,
    /// The path's components.
    #[prost(uint64, repeated, packed = "false", tag = 7)]
    pub path_string_ids: Vec<u64>,
}
