//! Reading a trace, which is on tmpfs unless a row says otherwise. Times are from spawn to exit.

use std::process::Command;

use anyhow::{Result, bail, ensure};
use workload::{Job, Payload};

use crate::bench::{Bench, bytes_below, scratch};
use crate::lttng::count_with_babeltrace;
use crate::process::{self, Usage};
use crate::table::{Line, Sample, count};
use crate::ust::Trace;

const EVENTS: u64 = 10_000_000;

/// Beside `babeltrace2`'s counter, on the same trace of ours.
pub fn stats(bench: &Bench) -> Result<Vec<Line>> {
    let (job, trace) = trace_of_pairs(bench)?;
    let ours = || Ok(trace.expect(job, |fates| fates.recorded)?.1.seconds);
    let theirs = || Ok(count_with_babeltrace(trace.path(), job)?.seconds);
    let [ours, theirs] = bench.interleave(3, [&ours, &theirs])?;
    let line = Line::new(format!("`stats`, {} events", count(job.events())), "s", ours);
    Ok(vec![line.faster_than("`babeltrace2` counting", theirs)])
}

/// Beside `babeltrace2`'s text, on the same trace of ours. Both print to a pipe, whose lines are
/// counted.
pub fn view(bench: &Bench) -> Result<Vec<Line>> {
    let (job, trace) = trace_of_pairs(bench)?;
    let ours = || Ok(print(&mut trace.reader("view"), job)?.seconds);
    let theirs = || Ok(print(Command::new("babeltrace2").arg(trace.path()), job)?.seconds);
    let [ours, theirs] = bench.interleave(2, [&ours, &theirs])?;
    let line = Line::new(format!("`view`, {} events", count(job.events())), "s", ours);
    Ok(vec![line.faster_than("`babeltrace2` printing", theirs)])
}

pub const STAGES: [&str; 7] = [
    "record",
    "stats",
    "view",
    "slow",
    "diff",
    "export --format perfetto",
    "export --format parquet",
];

/// Records 1 and 10 million events, the begins and ends of spans, and runs each reader on both
/// traces. Memory is the peak resident set, which for `record` includes the rings.
pub fn growth(bench: &Bench) -> Result<Vec<Line>> {
    let small = Job::new(Payload::Span, bench.scaled(EVENTS / 20));
    let large = Job { turns: 10 * small.turns, ..small };
    let [tenths, wholes] =
        bench.interleave(3, [&|| stages(bench, small), &|| stages(bench, large)])?;
    let lines = STAGES.iter().enumerate().flat_map(|(at, stage)| {
        let what = format!("`{stage}`, {} events", count(large.events()));
        let [tenth, whole] = [&tenths, &wholes].map(|it| Sample::of(it, |run| run[at].seconds));
        let memory = Sample::of(&wholes, |run| run[at].peak_mib);
        [
            Line::new(&what, "s", whole).times("a tenth", tenth),
            Line::new(format!("{what}, memory"), "MiB", memory),
        ]
    });
    Ok(lines.collect())
}

/// What each of [`STAGES`] takes.
fn stages(bench: &Bench, job: Job) -> Result<[Usage; STAGES.len()]> {
    let trace = Trace::new(bench, &bench.tmpfs)?;
    let recorder = trace.record_all(job)?.usage;
    read_each_way(bench, &trace, job, recorder)
}

/// The same for a trace that exists, given what its recorder took.
pub fn read_each_way(
    bench: &Bench,
    trace: &Trace,
    job: Job,
    recorder: Usage,
) -> Result<[Usage; STAGES.len()]> {
    let export = |format| {
        let dir = scratch(&bench.tmpfs)?;
        let path = dir.path().join(format);
        process::run(trace.reader("export").args(["--format", format, "-o"]).arg(path))
    };
    Ok([
        recorder,
        trace.expect(job, |fates| fates.recorded)?.1,
        print(&mut trace.reader("view"), job)?,
        process::run(&mut trace.reader("slow"))?,
        process::run(trace.reader("diff").arg(trace.path()))?,
        export("perfetto")?,
        export("parquet")?,
    ])
}

fn trace_of_pairs(bench: &Bench) -> Result<(Job, Trace<'_>)> {
    let (job, trace) =
        (Job::new(Payload::Pair, bench.scaled(EVENTS)), Trace::new(bench, &bench.tmpfs)?);
    trace.record_all(job)?;
    Ok((job, trace))
}

fn print(reader: &mut Command, job: Job) -> Result<Usage> {
    let ((lines, usage), emitted) = (process::count_lines(reader)?, job.events());
    ensure!(lines == emitted, "{reader:?} printed {lines} lines for {emitted} events");
    Ok(usage)
}

/// `view` of a millisecond in the middle of a trace on the disk, whose pages are still cached.
pub fn moment(bench: &Bench) -> Result<Vec<Line>> {
    let mut lines = Vec::new();
    for (kind, options, events) in
        [("", &[][..], 10 * EVENTS), (" compressed", &["--compress"], 100 * EVENTS)]
    {
        let (job, trace) =
            (Job::new(Payload::Pair, bench.scaled(events)), Trace::new(bench, &bench.disk)?);
        let outcome = trace.record_all_with(options, job)?;
        let middle_ms = (outcome.report.wall_ns * job.turns as f64 / 2e6) as u64;
        let view = || {
            // The program may have stood still for the first millisecond that is tried.
            for since in middle_ms..middle_ms + 1000 {
                let range = [format!("--since={since}ms"), format!("--until={}ms", since + 1)];
                if let (1.., usage) = process::count_lines(trace.reader("view").args(range))? {
                    return Ok(usage);
                }
            }
            bail!("`view` shows no event in the middle of the trace");
        };
        let [runs] = bench.interleave(5, [&view])?;
        let what = format!("`view` of 1 ms in {}{kind} events", count(job.events()));
        let share = |run: &Usage| 100.0 * run.read_bytes as f64 / outcome.trace_bytes as f64;
        lines.push(Line::new(&what, "ms", Sample::of(&runs, |run| run.seconds * 1e3)));
        lines.push(Line::new(format!("{what}, bytes read"), "%", Sample::of(&runs, share)));
    }
    Ok(lines)
}

/// Events of two `u64`, beside `stats` of the same trace.
pub fn parquet(bench: &Bench) -> Result<Vec<Line>> {
    let (job, trace) = trace_of_pairs(bench)?;
    let export = || {
        let dir = scratch(&bench.tmpfs)?;
        let mut export = trace.reader("export");
        let usage = process::run(export.args(["--format", "parquet", "-o"]).arg(dir.path()))?;
        Ok([usage.seconds, bytes_below(dir.path())? as f64 / job.events() as f64])
    };
    let stats = || Ok([trace.fates()?.1.seconds, 0.0]);
    let [exports, stats] = bench.interleave(3, [&export, &stats])?;
    let what = format!("Parquet export, {} events", count(job.events()));
    Ok(vec![
        Line::new(what, "s", Sample::of(&exports, |run| run[0]))
            .times("`stats`", Sample::of(&stats, |run| run[0])),
        Line::new("An event of two `u64` in Parquet", "bytes", Sample::of(&exports, |run| run[1])),
    ])
}
