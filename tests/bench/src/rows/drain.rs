//! Recording to files, while a consumer drains the rings.
//!
//! One pinned thread emits two `u64` from cold, so the first lap counts. Our rings have their
//! default size, and LTTng's have 16 MiB to match.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use workload::{Job, Payload, Report};

use crate::bench::{Bench, bytes_below, scratch};
use crate::emitter::Outcome;
use crate::lttng::{Lttng, Mode, count_with_babeltrace};
use crate::process;
use crate::table::{Line, Sample, count};
use crate::ust::Trace;

/// Each event is timed between two fenced `rdtsc`, whose cost is in both figures. The rate is one
/// that LTTng keeps up with, and a quarter of the events fall in the first lap. Both block rather
/// than drop, so a consumer that lags shows in the tail.
pub fn tail(bench: &Bench) -> Result<Vec<Line>> {
    let job = Job { rate: 2_000_000, ..Job::new(Payload::Pair, bench.scaled(2_000_000)) };
    let lttng = Lttng::start(bench)?;
    let ours = || Ok(Trace::new(bench, &bench.tmpfs)?.record_all(job)?.report);
    let theirs = || Ok(lttng.record_all(Mode::Block, job, &bench.tmpfs)?.0.report);
    let reports = bench.interleave::<Report, _>(3, [&ours, &theirs])?;
    let [ours, theirs] = reports.map(|it| Sample::of(it, |it| it.turn_ns[2]));
    let what = "A marker among 2 million a second, p99.9";
    Ok(vec![Line::new(what, "ns", ours).times("LTTng", theirs)])
}

pub fn tmpfs(bench: &Bench) -> Result<Vec<Line>> {
    to_file(bench, "tmpfs", &bench.tmpfs)
}

pub fn disk(bench: &Bench) -> Result<Vec<Line>> {
    to_file(bench, "disk", &bench.disk)
}

/// 50 million events flat out, in block mode. The time runs from the first event until `ustctl
/// record` has left, or `lttng stop` has returned, which polls five times a second. The CPU time is
/// the program's and the consumer's. The floor writes as many bytes as we do, and does not sync.
fn to_file(bench: &Bench, medium: &str, parent: &Path) -> Result<Vec<Line>> {
    let (job, lttng) = (Job::new(Payload::Pair, bench.scaled(50_000_000)), Lttng::start(bench)?);
    let ours = || {
        let outcome = Trace::new(bench, parent)?.record_all(job)?;
        Ok((outcome.usage, Some(plain_write(parent, outcome.trace_bytes)?)))
    };
    let theirs = || Ok((lttng.record_all(Mode::Block, job, parent)?.0.usage, None));
    let [ours, theirs] = bench.interleave(5, [&ours, &theirs])?;

    let rate = |seconds: f64| job.events() as f64 / seconds / 1e6;
    let floor = Sample::of(ours.iter().filter_map(|run| run.1), rate);
    let [our_rate, their_rate] =
        [&ours, &theirs].map(|it| Sample::of(it, |run| rate(run.0.seconds)));
    let [our_cpu, their_cpu] = [&ours, &theirs].map(|it| Sample::of(it, |run| run.0.cpu_seconds));
    let what = format!("{} events to {medium} with no loss", count(job.events()));
    Ok(vec![
        Line::new(&what, "million/s", our_rate)
            .times("LTTng", their_rate)
            .times("plain `write`", floor),
        Line::new(format!("{what}, CPU time"), "s", our_cpu).times("LTTng", their_cpu),
    ])
}

/// Gives the seconds that it took.
fn plain_write(parent: &Path, bytes: u64) -> Result<f64> {
    let (dir, block) = (scratch(parent)?, vec![0x55; 256 << 10]);
    let began = Instant::now();
    let mut file = File::create(dir.path().join("plain"))?;
    for at in (0..bytes as usize).step_by(block.len()) {
        file.write_all(&block[..block.len().min(bytes as usize - at)])?;
    }
    Ok(began.elapsed().as_secs_f64())
}

/// `ustctl record` with no option but its folder, which is on the disk.
pub fn steady(bench: &Bench) -> Result<Vec<Line>> {
    at_five_million(bench, "Default settings", &[])
}

/// That nothing is dropped means little unless the program kept its rate, so that is shown too.
fn at_five_million(bench: &Bench, settings: &str, options: &[&str]) -> Result<Vec<Line>> {
    const RATE: u64 = 5_000_000;
    let job = Job { rate: RATE, ..Job::new(Payload::Pair, bench.scaled(10 * RATE)) };
    let record = || {
        let trace = Trace::new(bench, &bench.disk)?;
        let report = trace.record(trace.recorder(options, "emit-ust"), job)?.report;
        let (fates, _) = trace.expect(job, |fates| fates.recorded + fates.dropped)?;
        Ok([fates.dropped as f64, 1e3 / report.wall_ns])
    };
    let [runs] = bench.interleave(3, [&record])?;
    let [drops, rate] = [0, 1].map(|at| Sample::of(&runs, |run| run[at]));
    let seconds = job.turns as f64 / RATE as f64;
    let what = format!("{settings}, 5 million events/s for {seconds} s");
    Ok(vec![
        Line::new(&what, "drops", drops),
        Line::new(format!("{what}, the rate kept"), "million/s", rate),
    ])
}

/// `ustctl record --where`, with default rings. Every event must be counted, and each request that
/// failed must be kept whole. The CPU time is the program's and the recorder's, against those of a
/// recording that keeps everything.
pub fn keeping(bench: &Bench) -> Result<Vec<Line>> {
    const RATE: u64 = 200_000;
    let job = Job { rate: RATE, ..Job::new(Payload::Request, bench.scaled(10 * RATE)) };
    let record = |options: &[&str]| {
        let trace = Trace::new(bench, &bench.disk)?;
        let outcome = trace.record(trace.recorder(options, "emit-ust"), job)?;
        let (fates, _) = trace.expect(job, |it| it.recorded + it.filtered + it.dropped)?;
        let failed = job.turns.div_ceil(workload::FAILING_EVERY);
        anyhow::ensure!(
            fates.dropped > 0 || fates.recorded >= 10 * failed,
            "it kept too little: {fates:?}"
        );
        Ok([fates.dropped as f64, 1e6 / outcome.report.wall_ns, outcome.usage.cpu_seconds])
    };
    let keeping = || record(&["--where", "duration > 20ms || status >= 500"]);
    let [kept, all] = bench.interleave(3, [&keeping, &|| record(&[])])?;
    let [drops, rate, cpu] = [0, 1, 2].map(|at| Sample::of(&kept, |run| run[at]));
    let what = "`record --where`, 200,000 requests/s of 10 events";
    Ok(vec![
        Line::new(what, "drops", drops),
        Line::new(format!("{what}, the rate kept"), "thousand/s", rate),
        Line::new(format!("{what}, CPU time"), "s", cpu)
            .times("keeping all", Sample::of(&all, |run| run[2])),
    ])
}

/// All the files of a trace, metadata included, over its events. `babeltrace2` counts LTTng's.
pub fn bytes(bench: &Bench) -> Result<Vec<Line>> {
    let (job, lttng) = (Job::new(Payload::Pair, bench.scaled(2_000_000)), Lttng::start(bench)?);
    let ours = || Trace::new(bench, &bench.tmpfs)?.record_all(job);
    let theirs = || {
        let (outcome, session) = lttng.record_all(Mode::Block, job, &bench.tmpfs)?;
        count_with_babeltrace(session.path(), job).map(|_| outcome)
    };
    let each = |outcome: Outcome| outcome.trace_bytes as f64 / job.events() as f64;
    let [ours, theirs] = bench.interleave(1, [&ours, &theirs])?.map(|it| Sample::of(it, each));
    Ok(vec![Line::new("An event of two `u64` on disk", "bytes", ours).times("LTTng", theirs)])
}

/// All the files of a trace over its events, with `--compress` and without. The benchmark's two `u64`
/// count up and down, which flatters it. The `cache_miss` example has spans, and times that vary.
pub fn compress(bench: &Bench) -> Result<Vec<Line>> {
    let job = Job::new(Payload::Pair, bench.scaled(2_000_000));
    let pairs = |options: &[&str]| {
        let trace = Trace::new(bench, &bench.tmpfs)?;
        Ok(trace.record_all_with(options, job)?.trace_bytes as f64 / job.events() as f64)
    };
    let example = |options: &[&str]| {
        let (trace, program) = (Trace::new(bench, &bench.tmpfs)?, bench.example("cache_miss"));
        process::run(&mut trace.recorder(options, program))?;
        Ok(bytes_below(trace.path())? as f64 / trace.fates()?.0.recorded as f64)
    };
    let line = |what: &str, bytes_each: &dyn Fn(&[&str]) -> Result<f64>| {
        let [ours, plain] =
            bench.interleave(3, [&|| bytes_each(&["--compress"]), &|| bytes_each(&[])])?;
        anyhow::Ok(Line::new(format!("`--compress`, {what}"), "bytes", ours).times("plain", plain))
    };
    let mut lines = vec![
        line("an event of two `u64`", &pairs)?,
        line("an event of the `cache_miss` example", &example)?,
    ];
    lines.extend(at_five_million(bench, "`--compress`", &["--compress"])?);
    Ok(lines)
}
