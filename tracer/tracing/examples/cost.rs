//! Times a callsite under the wrapper, the layer, and under `tracing-subscriber`'s own dynamic filter.
//! Run it by itself for callsites that nobody wants, or under `ustctl record` for recorded ones.

use std::hint::black_box;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use tracing::{Dispatch, Metadata, debug, debug_span};
use tracing_subscriber::filter::{LevelFilter, dynamic_filter_fn};
use tracing_subscriber::layer::Context;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{fmt, registry};

const HITS: u32 = 200_000;
const ROUNDS: usize = 15;

static SWITCH: AtomicBool = AtomicBool::new(false);

fn is_switched_on<S>(_: &Metadata<'_>, _: &Context<'_, S>) -> bool {
    SWITCH.load(Relaxed)
}

fn best_ns(hit: impl Fn(u32)) -> f64 {
    let round = |_| {
        let began = Instant::now();
        (0..HITS).for_each(|n| hit(black_box(n)));
        began.elapsed().as_secs_f64() * 1e9 / f64::from(HITS)
    };
    (0..ROUNDS).map(round).fold(f64::MAX, f64::min)
}

fn report(name: &str, subscriber: impl Into<Dispatch>) {
    tracing::dispatcher::with_default(&subscriber.into(), || {
        let event = best_ns(|n| debug!(a = n, b = n));
        let span = best_ns(|n| drop(debug_span!("span", a = n, b = n).entered()));
        println!("{name:<28} {event:>6.1} ns per event {span:>6.1} ns per span");
    });
}

fn main() {
    report(
        "dynamic filter, global",
        registry().with(fmt::layer()).with(dynamic_filter_fn(is_switched_on)),
    );
    report(
        "dynamic filter, per layer",
        registry().with(fmt::layer().with_filter(dynamic_filter_fn(is_switched_on))),
    );
    let log = || registry().with(fmt::layer().with_filter(LevelFilter::INFO));
    report("wrapper, on a log at info", ust_tracing::wrap(log()));
    report("layer, beside a log at info", log().with(ust_tracing::layer()));
}
