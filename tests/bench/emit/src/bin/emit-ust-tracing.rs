//! The workload for `ust-tracing`, in a program that logs at `info`. `$SUBSCRIBER` says how it is set
//! up: `wrapper`, `layer`, or `filter` for `tracing-subscriber`'s own dynamic filter and no ust.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tracing_subscriber::filter::{LevelFilter, dynamic_filter_fn};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{fmt, registry};
use workload::{Job, Payload};

static SWITCH: AtomicBool = AtomicBool::new(false);

fn main() {
    let log = || registry().with(fmt::layer().with_filter(LevelFilter::INFO));
    match std::env::var("SUBSCRIBER").as_deref() {
        Ok("wrapper") => ust_tracing::init(log()),
        Ok("layer") => log().with(ust_tracing::layer()).init(),
        _ => {
            let switch = std::hint::black_box(&SWITCH);
            registry()
                .with(fmt::layer())
                .with(dynamic_filter_fn(|_, _| switch.load(Relaxed)))
                .init()
        }
    }
    let job = Job::from_arguments();
    workload::perform(job, if job.payload == Payload::Span { spans } else { pairs });
}

fn pairs(numbers: Range<u64>) {
    for seq in numbers {
        tracing::debug!(seq, value = !seq);
    }
}

fn spans(numbers: Range<u64>) {
    for seq in numbers {
        let _span = tracing::debug_span!("span", seq, value = !seq).entered();
    }
}
