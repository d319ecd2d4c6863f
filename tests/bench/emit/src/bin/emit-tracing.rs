//! The workload for `tracing`, through `fmt` and `tracing-appender`. It fails if an event is lost.

use std::io::{self, Write};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tracing_appender::non_blocking::NonBlockingBuilder;
use workload::{Job, Payload, RING_BYTES};

/// About what `fmt` makes of an event. The appender's buffer is sized in lines.
const LINE_BYTES: u64 = 64;

static LINES: AtomicU64 = AtomicU64::new(0);

/// Stands where a file would, since the others write none in this row.
struct LineCounter;

impl Write for LineCounter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LINES.fetch_add(bytes.ends_with(b"\n").into(), Relaxed);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn main() {
    let job = Job::from_arguments();
    assert_eq!(job.payload, Payload::Pair);
    let (writer, worker) = NonBlockingBuilder::default()
        .lossy(false)
        .buffered_lines_limit((RING_BYTES / LINE_BYTES) as usize)
        .finish(LineCounter);
    tracing_subscriber::fmt().with_thread_ids(true).with_writer(writer).init();

    workload::perform(job, |numbers| {
        for seq in numbers {
            tracing::info!(target: "pair", seq, value = !seq);
        }
    });
    drop(worker);
    assert_eq!(LINES.load(Relaxed), job.events(), "tracing lost events");
}
