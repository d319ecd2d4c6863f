//! Markers in a program that has other things to do, as in production.
//!
//! Both tracers have their default settings, and write to the disk. Every event counts, from the first.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use workload::{Job, Payload, Report};

use crate::bench::Bench;
use crate::emitter::Emitter;
use crate::lttng::{Lttng, Mode};
use crate::process::cpu_seconds;
use crate::table::{Line, Sample};
use crate::ust::Trace;

/// A thread writes to each cache line of a buffer, and then hits a marker of two `u64`, which is timed
/// between two fenced `rdtsc`. Their cost is in both figures. The larger buffer pushes the tracer's
/// code and data out of the core's caches.
pub fn between(bench: &Bench) -> Result<Vec<Line>> {
    let (lttng, mut lines) = (Lttng::start(bench)?, Vec::new());
    for (size, work_bytes, turns) in [("64 KiB", 64 << 10, 400_000), ("4 MiB", 4 << 20, 20_000)] {
        let job = Job { work_bytes, ..Job::new(Payload::Pair, bench.scaled(turns)) };
        let ours = || {
            let trace = Trace::new(bench, &bench.disk)?;
            let report = trace.record(trace.recorder(&[], "emit-ust"), job)?.report;
            trace.expect(job, |fates| fates.recorded).map(|_| report)
        };
        let theirs = || Ok(lttng.record_all(Mode::Default, job, &bench.disk)?.0.report);
        let reports = bench.interleave::<Report, _>(7, [&ours, &theirs])?;
        for (at, quantile) in ["median", "p99", "p99.9"].into_iter().enumerate() {
            let [ours, theirs] = reports.each_ref().map(|it| Sample::of(it, |it| it.turn_ns[at]));
            let what = format!("A marker after {size} of other work, {quantile}");
            lines.push(Line::new(what, "ns", ours).times("LTTng", theirs));
        }
    }
    Ok(lines)
}

/// SQLite looks up rows in memory, about 500,000 a second, each within a span. For LTTng, that is a
/// tracepoint on each side. Blocks of lookups with and without markers take turns, and the figure is
/// the CPU time that the markers add, in the program and in the consumer.
pub fn sqlite(bench: &Bench) -> Result<Vec<Line>> {
    let (job, lttng) = (Job::new(Payload::Query, bench.scaled(1_000_000)), Lttng::start(bench)?);
    let ours = || {
        let trace = Trace::new(bench, &bench.disk)?;
        let mut emitter = Emitter::start(trace.recorder(&[], "emit-ust"), job)?;
        let recorder = emitter.process.pid();
        let run = Slowdown::measure(job, &mut emitter, || cpu_seconds(recorder))?;
        trace.expect(job, |fates| fates.recorded).map(|_| run)
    };
    let theirs = || {
        let session = lttng.tracing_session(Mode::Default, &bench.disk)?;
        let run = Slowdown::measure(job, &mut lttng.emitter(job)?, || lttng.cpu_seconds())?;
        lttng.ask("stop")?;
        session.expect_no_loss(job).map(|_| run)
    };
    let runs = bench.interleave(7, [&ours, &theirs])?;
    let rate = Sample::of(&runs[0], |run| run.events_per_us).median();
    let [ours, theirs] = runs.map(|it| Sample::of(it, |run| run.percent));
    let what = format!("SQLite with a span per query, {rate:.1} million events/s, CPU time added");
    Ok(vec![Line::new(what, "%", ours).times("LTTng", theirs)])
}

struct Slowdown {
    percent: f64,
    events_per_us: f64,
}

impl Slowdown {
    fn measure(
        job: Job,
        emitter: &mut Emitter,
        consumer_seconds: impl Fn() -> Result<f64>,
    ) -> Result<Self> {
        /// Long enough for a consumer to take a process on, and to store its last events.
        const SETTLING: Duration = Duration::from_millis(400);
        sleep(SETTLING);
        let before = consumer_seconds()?;
        let Report { cpu_ns, unmarked_ns, .. } = emitter.emit()?;
        sleep(SETTLING);
        let consumer_ns = (consumer_seconds()? - before) * 1e9 / job.turns as f64;
        emitter.process.finish()?;
        let percent = 100.0 * (cpu_ns + consumer_ns - unmarked_ns) / unmarked_ns;
        Ok(Self { percent, events_per_us: 2e3 / cpu_ns })
    }
}
