//! Reading a trace, which is on tmpfs. Times are from spawn to exit.

use std::process::Command;

use anyhow::{Result, ensure};
use workload::{Job, Payload};

use crate::bench::{Bench, scratch};
use crate::lttng::count_with_babeltrace;
use crate::process::{self, Usage};
use crate::table::{Line, Sample, Target, count};
use crate::ust::Trace;

const EVENTS: u64 = 10_000_000;

/// Beside `babeltrace2`'s counter, on the same trace of ours.
pub fn stats(bench: &Bench) -> Result<Vec<Line>> {
    let (job, trace) = trace_of_pairs(bench)?;
    let ours = || Ok(trace.expect(job, |fates| fates.recorded)?.1.seconds);
    let theirs = || Ok(count_with_babeltrace(trace.path(), job)?.seconds);
    let [ours, theirs] = bench.interleave(3, [&ours, &theirs])?;
    let line = Line::new(format!("`stats`, {} events", count(job.events())), "s", ours);
    Ok(vec![line.faster_than("`babeltrace2` counting", theirs).target(Target::AtLeast(10.0))])
}

/// Beside `babeltrace2`'s text, on the same trace of ours. Both print to a pipe, whose lines are
/// counted.
pub fn view(bench: &Bench) -> Result<Vec<Line>> {
    let (job, trace) = trace_of_pairs(bench)?;
    let ours = || Ok(print(&mut trace.reader("view"), job)?.seconds);
    let theirs = || Ok(print(Command::new("babeltrace2").arg(trace.path()), job)?.seconds);
    let [ours, theirs] = bench.interleave(2, [&ours, &theirs])?;
    let line = Line::new(format!("`view`, {} events", count(job.events())), "s", ours);
    Ok(vec![line.faster_than("`babeltrace2` printing", theirs).target(Target::AtLeast(5.0))])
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
            Line::new(&what, "s", whole).times("a tenth", tenth).target(Target::AtMost(11.0)),
            Line::new(format!("{what}, memory"), "MiB", memory).target(Target::Under(100.0)),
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
