//! What it costs to turn a marker on, and to keep a trace open.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::unistd::Pid;
use workload::{Job, Payload};

use crate::bench::Bench;
use crate::emitter::Emitter;
use crate::lttng::{Lttng, Mode, count_with_babeltrace};
use crate::process::{self, cpu_seconds};
use crate::table::Line;
use crate::ust::{Daemon, Trace};

/// The command's time, from spawn to exit, to enable one marker by name in a started trace of a
/// fresh process. Both programs create 10,000 others as they start. Then the marker is hit, and its
/// events are counted.
pub fn enable(bench: &Bench) -> Result<Vec<Line>> {
    let job = Job { spare_markers: 10_000, ..Job::new(Payload::Pair, 1000) };
    let (daemon, lttng) = (Daemon::start(bench)?, Lttng::start(bench)?);
    let expect_spares = |listing: String, prefix: &str| {
        let listed = listing.matches(prefix).count() as u64;
        ensure!(listed == job.spare_markers, "{listed} markers begin with {prefix}");
        Ok(())
    };
    let ours = || {
        under_daemon(bench, &daemon, job, |emitter| {
            let usage = process::run(daemon.control("enable-marker", emitter).arg("bench/pair"))?;
            let (listing, _) = process::output(&mut daemon.control("list-markers", emitter))?;
            expect_spares(listing, "spare/event").map(|()| usage.seconds * 1e3)
        })
    };
    let theirs = || {
        let (session, mut emitter) =
            (lttng.session(Mode::Block, &bench.tmpfs)?, lttng.emitter(job)?);
        let (_, usage) = lttng.ask("enable-event -u -c ring bench:pair")?;
        expect_spares(lttng.ask("list -u")?.0, "spare:event")?;
        emitter.emit()?;
        lttng.ask("stop")?;
        emitter.process.finish()?;
        count_with_babeltrace(session.path(), job).map(|_| usage.seconds * 1e3)
    };
    let [ours, theirs] = bench.interleave(5, [&ours, &theirs])?;
    Ok(vec![Line::new("Enabling one marker of 10,000", "ms", ours).faster_than("LTTng", theirs)])
}

/// The consumer's CPU time over 2 s in which an enabled marker is not hit. Then it is hit, and its
/// events are counted.
pub fn idle_trace(bench: &Bench) -> Result<Vec<Line>> {
    let (job, daemon) = (Job::new(Payload::Pair, 1000), Daemon::start(bench)?);
    let recorder = || {
        let trace = Trace::new(bench, &bench.tmpfs)?;
        let mut recorder = Emitter::start(trace.recorder(&[], "emit-ust"), job)?;
        let share = percent_of_core(bench, recorder.process.pid())?;
        recorder.emit()?;
        recorder.process.finish()?;
        trace.expect(job, |fates| fates.recorded).map(|_| share)
    };
    let served = || {
        under_daemon(bench, &daemon, job, |emitter| {
            process::run(daemon.control("enable-marker", emitter).arg("bench/pair"))?;
            percent_of_core(bench, daemon.process.pid())
        })
    };
    let [recorder, served] = bench.interleave(2, [&recorder, &served])?;
    let line = |consumer: &str, share| {
        Line::new(format!("An idle trace, `{consumer}`"), "% of a core", share)
    };
    Ok(vec![line("ustctl record", recorder), line("ust-consumerd", served)])
}

/// Starts a trace of a waiting program, lets `measure` enable its marker, and records the job.
fn under_daemon(
    bench: &Bench,
    daemon: &Daemon,
    job: Job,
    measure: impl FnOnce(&Emitter) -> Result<f64>,
) -> Result<f64> {
    let trace = Trace::new(bench, &bench.tmpfs)?;
    let mut emitter = Emitter::start(bench.program("emit-ust"), job)?;
    process::run(daemon.control("start-trace", &emitter).arg("-o").arg(trace.path()))?;
    let figure = measure(&emitter)?;
    emitter.emit()?;
    process::run(&mut daemon.control("destroy-trace", &emitter))?;
    emitter.process.finish()?;
    trace.expect(job, |fates| fates.recorded).map(|_| figure)
}

pub fn percent_of_core(bench: &Bench, consumer: Pid) -> Result<f64> {
    // Taking the process on is not idling.
    sleep(Duration::from_millis(300));
    let (before, began) = (cpu_seconds(consumer)?, Instant::now());
    sleep(Duration::from_millis(bench.scaled(2000)));
    Ok(100.0 * (cpu_seconds(consumer)? - before) / began.elapsed().as_secs_f64())
}
