//! The workload for Perfetto's Rust SDK, in process. It fails if an event is lost.

use std::error::Error;
use std::sync::{Arc, Mutex};

use perfetto_sdk::heap_buffer::HeapBuffer;
use perfetto_sdk::pb_decoder::{PbDecoder, PbDecoderField};
use perfetto_sdk::pb_msg::{PbMsg, PbMsgWriter};
use perfetto_sdk::producer::{Backends, Producer, ProducerInitArgsBuilder};
use perfetto_sdk::protos::config::data_source_config::DataSourceConfig;
use perfetto_sdk::protos::config::trace_config::{
    TraceConfig, TraceConfigBufferConfig, TraceConfigDataSource,
};
use perfetto_sdk::protos::config::track_event::track_event_config::TrackEventConfig;
use perfetto_sdk::protos::trace::trace::TraceFieldNumber;
use perfetto_sdk::protos::trace::trace_packet::TracePacketFieldNumber;
use perfetto_sdk::tracing_session::TracingSession;
use perfetto_sdk::track_event::{EventContext, TrackEvent, TrackEventDebugArg};
use perfetto_sdk::{track_event_categories, track_event_instant};
use workload::{Job, Payload, RING_BYTES};

/// More than an event takes.
const EVENT_BYTES: u64 = 128;

track_event_categories! {
    pub mod perfetto_te_ns {
        ("bench", "The workload", []),
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let job = Job::from_arguments();
    assert_eq!(job.payload, Payload::Pair);
    let producer = ProducerInitArgsBuilder::new()
        .backends(Backends::IN_PROCESS)
        .shmem_size_hint_kb((RING_BYTES >> 10) as u32);
    Producer::init(producer.build());
    TrackEvent::init();
    perfetto_te_ns::register()?;
    let mut session = TracingSession::in_process()?;
    // The writer's buffer is as large as our ring. The service's keeps all, so that it is counted.
    session.setup(&config(job.events() * EVENT_BYTES)?);
    session.start_blocking();

    workload::perform(job, |numbers| {
        for seq in numbers {
            track_event_instant!("bench", "pair", |event: &mut EventContext| {
                event.add_debug_arg("seq", TrackEventDebugArg::Uint64(seq));
                event.add_debug_arg("value", TrackEventDebugArg::Uint64(!seq));
            });
        }
    });
    session.stop_blocking();
    assert_eq!(count_events(&mut session), job.events(), "Perfetto lost events");
    Ok(())
}

fn config(buffer_bytes: u64) -> Result<Vec<u8>, Box<dyn Error>> {
    let writer = PbMsgWriter::new();
    let heap = HeapBuffer::new(writer.stream_writer());
    let mut message = PbMsg::new(&writer)?;
    TraceConfig { msg: &mut message }
        .set_buffers(|buffer: &mut TraceConfigBufferConfig| {
            buffer.set_size_kb((buffer_bytes >> 10) as u32);
        })
        .set_data_sources(|source: &mut TraceConfigDataSource| {
            source.set_config(|config: &mut DataSourceConfig| {
                config.set_name("track_event");
                config.set_track_event_config(|events: &mut TrackEventConfig| {
                    events.set_enabled_categories("bench");
                });
            });
        });
    message.finalize();
    let mut bytes = vec![0; writer.stream_writer().get_written_size()];
    heap.copy_into(&mut bytes);
    Ok(bytes)
}

fn count_events(session: &mut TracingSession) -> u64 {
    let trace = Arc::new(Mutex::new(Vec::new()));
    let sink = Arc::clone(&trace);
    session.read_trace_blocking(move |bytes, _| sink.lock().unwrap().extend_from_slice(bytes));
    let trace = trace.lock().unwrap();
    messages(&trace, TraceFieldNumber::Packet as u32)
        .flat_map(|packet| messages(packet, TracePacketFieldNumber::TrackEvent as u32))
        .count() as u64
}

/// The messages in one field of a message.
fn messages(message: &[u8], number: u32) -> impl Iterator<Item = &[u8]> {
    PbDecoder::new(message).filter_map(move |field| match field {
        Ok((found, PbDecoderField::Delimited(bytes))) if found == number => Some(bytes),
        _ => None,
    })
}
