//! What one event costs the thread that emits it.
//!
//! The figure is the thread's CPU time for a turn of a tight loop. The thread is pinned, and laps
//! its ring before the timing starts. Rings have 4 MiB for each CPU, and are in overwrite mode unless
//! a row says otherwise, so no consumer runs meanwhile. A dearer contender runs fewer turns.

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;
use workload::{Job, Payload, RING_BYTES};

use crate::bench::{Bench, Contender};
use crate::emitter::Emitter;
use crate::lttng::Lttng;
use crate::table::{Line, Sample};
use crate::ust::Trace;

const ROUNDS: usize = 11;
const TURNS: u64 = 10_000_000;
const PEER_TURNS: u64 = 1_000_000;
/// At least a lap, since no event is smaller than 16 bytes.
const WARM_UP: u64 = RING_BYTES / 16;
const OVERWRITE: [&str; 2] = ["--mode", "overwrite"];
const PAIR: &str = "Event, two `u64`";
const CLOCK: &str = "`rdtsc`";

/// What a marker that is off adds to a loop that only keeps its counter.
pub fn off(bench: &Bench) -> Result<Vec<Line>> {
    let untraced = |payload| untraced(bench, warm(bench, payload, 20 * TURNS));
    let [marked, bare, clock] = bench.interleave(
        ROUNDS,
        [&|| untraced(Payload::MarkedLoop), &|| untraced(Payload::Loop), &|| clock(bench)],
    )?;
    let added = Sample::of(marked.iter().zip(bare), |(marked, bare)| marked - bare);
    Ok(vec![Line::new("Marker off, added to a loop", "ns", added).times(CLOCK, clock)])
}

/// Two `u64`, beside a loop of bare `rdtsc` and LTTng-UST with `vtid`.
pub fn pair(bench: &Bench) -> Result<Vec<Line>> {
    let lttng = Lttng::start(bench)?;
    let [ours, clock, theirs] = bench.interleave(
        ROUNDS,
        [&|| pairs(bench), &|| clock(bench), &|| with_lttng(bench, &lttng, Payload::Pair)],
    )?;
    Ok(vec![Line::new(PAIR, "ns", ours).times(CLOCK, clock).faster_than("LTTng", theirs)])
}

/// A `u64` and 32 bytes of text. LTTng is given the length, as we are.
pub fn string(bench: &Bench) -> Result<Vec<Line>> {
    let ours = || overwriting(bench, "emit-ust", &[], warm(bench, Payload::Text, TURNS));
    beside_lttng(bench, "Event, a `u64` and a 32-byte string", Payload::Text, &ours)
}

/// Two `u64`, with glibc told not to register rseq. LTTng keeps it, for its `sched_getcpu`.
pub fn portable(bench: &Bench) -> Result<Vec<Line>> {
    let no_rseq = [("GLIBC_TUNABLES", "glibc.pthread.rseq=0")];
    let ours = || overwriting(bench, "emit-ust", &no_rseq, warm(bench, Payload::Pair, TURNS));
    beside_lttng(bench, "Event, two `u64`, on the portable path", Payload::Pair, &ours)
}

/// Two `uint64_t` from C at `-O2`, through `libust.so`.
pub fn c_marker(bench: &Bench) -> Result<Vec<Line>> {
    let ours = || overwriting(bench, "emit-c", &[], warm(bench, Payload::Pair, TURNS));
    beside_lttng(bench, "Event, two `uint64_t`, from C", Payload::Pair, &ours)
}

/// LTTng's own program, with our library in place of LTTng's.
pub fn drop_in(bench: &Bench) -> Result<Vec<Line>> {
    let ours = || {
        let (job, trace) = (warm(bench, Payload::Pair, TURNS), Trace::new(bench, &bench.tmpfs)?);
        let options = [&OVERWRITE[..], &["--lttng"]].concat();
        let outcome = trace.record(trace.small_recorder(&options, "emit-lttng"), job)?;
        trace.expect(job, |fates| fates.recorded + fates.overwritten)?;
        Ok(outcome.report.cpu_ns)
    };
    beside_lttng(bench, "An LTTng tracepoint under `--lttng`", Payload::Pair, &ours)
}

/// Beside an instant with two debug arguments, in process. Its service thread is not counted.
pub fn perfetto(bench: &Bench) -> Result<Vec<Line>> {
    beside_library(bench, "Perfetto", "../perfetto/release/emit-perfetto")
}

/// Beside `info!` through `fmt` and a lossless appender. The appender's thread is not counted.
pub fn tracing(bench: &Bench) -> Result<Vec<Line>> {
    beside_library(bench, "`tracing`", "emit-tracing")
}

/// `debug!` and `debug_span!` with two `u64`, in a program that logs at `info`. The span is entered
/// once. A callsite that is off is compared with the cheapest way that `tracing-subscriber` has to
/// switch one at run time: `dynamic_filter_fn` as a global filter.
pub fn through_tracing(bench: &Bench) -> Result<Vec<Line>> {
    const PROGRAM: &str = "emit-ust-tracing";
    let mut lines = Vec::new();
    for (what, payload) in [("event", Payload::Pair), ("span", Payload::Span)] {
        let job = warm(bench, payload, TURNS / 4);
        let on = |subscriber| overwriting(bench, PROGRAM, &[("SUBSCRIBER", subscriber)], job);
        let off = |subscriber| {
            let mut program = bench.program(PROGRAM);
            program.env("SUBSCRIBER", subscriber);
            Ok(Emitter::run(program, job)?.cpu_ns)
        };
        let [wrapper, layer, clock] =
            bench.interleave(ROUNDS, [&|| on("wrapper"), &|| on("layer"), &|| clock(bench)])?;
        let [wrapper_off, layer_off, filter] =
            bench.interleave(ROUNDS, [&|| off("wrapper"), &|| off("layer"), &|| off("filter")])?;
        for (way, on, off) in [("`init`", wrapper, wrapper_off), ("`layer`", layer, layer_off)] {
            let what = format!("A `tracing` {what} under {way}");
            lines.push(Line::new(&what, "ns", on).times(CLOCK, clock.clone()));
            let off = Line::new(format!("{what}, off"), "ns", off);
            lines.push(off.times("a dynamic filter", filter.clone()));
        }
    }
    Ok(lines)
}

/// A span with one `u64`, which is two events.
pub fn span(bench: &Bench) -> Result<Vec<Line>> {
    let spans = || overwriting(bench, "emit-ust", &[], warm(bench, Payload::Span, TURNS));
    let [ours, clock] = bench.interleave(ROUNDS, [&spans, &|| clock(bench)])?;
    Ok(vec![Line::new("Span, begin and end", "ns", ours).times(CLOCK, clock)])
}

/// A filter of one comparison rejects every event.
pub fn filtered(bench: &Bench) -> Result<Vec<Line>> {
    beside_recorded(bench, "Event rejected by a filter", &|| {
        let (job, trace) = (warm(bench, Payload::Pair, TURNS), Trace::new(bench, &bench.tmpfs)?);
        let options = [OVERWRITE, ["--filter", "value == 7"]].concat();
        let outcome = trace.record(trace.small_recorder(&options, "emit-ust"), job)?;
        trace.expect(job, |fates| fates.filtered)?;
        Ok(outcome.report.cpu_ns)
    })
}

/// In discard mode, with the recorder stopped: the warm-up fills the ring, and all else is dropped.
pub fn dropped(bench: &Bench) -> Result<Vec<Line>> {
    beside_recorded(bench, "Event dropped by a full ring", &|| {
        let (job, trace) = (warm(bench, Payload::Pair, TURNS), Trace::new(bench, &bench.tmpfs)?);
        let mut recorder = Emitter::start(trace.small_recorder(&[], "emit-ust"), job)?;
        recorder.process.signal(Signal::SIGSTOP)?;
        let report = recorder.emit()?;
        recorder.process.signal(Signal::SIGCONT)?;
        recorder.process.finish()?;
        let (fates, _) = trace.expect(job, |fates| fates.recorded + fates.dropped)?;
        ensure!(fates.dropped >= job.turns, "some timed events were not dropped: {fates:?}");
        Ok(report.cpu_ns)
    })
}

/// The threads' CPU time over all their events. They start together; the 64 are not pinned, and
/// each runs long enough to be preempted.
pub fn threads(bench: &Bench) -> Result<Vec<Line>> {
    let with = |threads, turns| {
        overwriting(bench, "emit-ust", &[], Job { threads, ..warm(bench, Payload::Pair, turns) })
    };
    let cpus = workload::cpus().len() as u64;
    let [one, each, many] = bench
        .interleave(ROUNDS, [&|| pairs(bench), &|| with(cpus, TURNS), &|| with(64, TURNS / 16)])?;
    let line = |what: &str, ours| Line::new(what, "ns", ours).times("one thread", one.clone());
    Ok(vec![line("Event, a thread on each core", each), line("Event, 64 threads", many)])
}

fn beside_lttng(
    bench: &Bench,
    what: &str,
    payload: Payload,
    ours: Contender<f64>,
) -> Result<Vec<Line>> {
    let lttng = Lttng::start(bench)?;
    let [ours, theirs] =
        bench.interleave(ROUNDS, [ours, &|| with_lttng(bench, &lttng, payload)])?;
    Ok(vec![Line::new(what, "ns", ours).faster_than("LTTng", theirs)])
}

/// The program checks its own count.
fn beside_library(bench: &Bench, name: &'static str, program: &str) -> Result<Vec<Line>> {
    let job = warm(bench, Payload::Pair, PEER_TURNS / 4);
    let theirs = || Ok(Emitter::run(bench.program(program), job)?.cpu_ns);
    let [ours, theirs] = bench.interleave(ROUNDS, [&|| pairs(bench), &theirs])?;
    Ok(vec![Line::new(PAIR, "ns", ours).faster_than(name, theirs)])
}

fn beside_recorded(bench: &Bench, what: &str, unrecorded: Contender<f64>) -> Result<Vec<Line>> {
    let [ours, recorded] = bench.interleave(ROUNDS, [unrecorded, &|| pairs(bench)])?;
    Ok(vec![Line::new(what, "ns", ours).times("recorded", recorded)])
}

fn warm(bench: &Bench, payload: Payload, turns: u64) -> Job {
    Job { warm_up: WARM_UP, ..Job::new(payload, bench.scaled(turns)) }
}

fn overwriting(bench: &Bench, program: &str, variables: &[(&str, &str)], job: Job) -> Result<f64> {
    let trace = Trace::new(bench, &bench.tmpfs)?;
    let mut recorder = trace.small_recorder(&OVERWRITE, program);
    recorder.envs(variables.iter().copied());
    let outcome = trace.record(recorder, job)?;
    trace.expect(job, |fates| fates.recorded + fates.overwritten)?;
    Ok(outcome.report.cpu_ns)
}

fn pairs(bench: &Bench) -> Result<f64> {
    overwriting(bench, "emit-ust", &[], warm(bench, Payload::Pair, TURNS))
}

fn with_lttng(bench: &Bench, lttng: &Lttng, payload: Payload) -> Result<f64> {
    Ok(lttng.overwrite(warm(bench, payload, PEER_TURNS), &bench.tmpfs)?.cpu_ns)
}

fn clock(bench: &Bench) -> Result<f64> {
    untraced(bench, warm(bench, Payload::Clock, TURNS))
}

fn untraced(bench: &Bench, job: Job) -> Result<f64> {
    Ok(Emitter::run(bench.program("emit-ust"), job)?.cpu_ns)
}
