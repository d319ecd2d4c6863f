//! What markers add to a program that nobody traces.

use anyhow::{Result, ensure};
use serde_json::Value;
use workload::{Job, Payload};

use crate::bench::Bench;
use crate::emitter::Emitter;
use crate::process::{self, proc_number};
use crate::table::{Line, Sample};

/// A program with 100 markers, less the same program built without them and without the tracer. A
/// round is a run of each, timed from spawn to exit. Memory and threads are read while `main` waits.
pub fn idle_program(bench: &Bench) -> Result<Vec<Line>> {
    let mut list = bench.tool("ustctl");
    list.args(["list-markers", "--json"]).arg(bench.programs.join("idle"));
    let markers = serde_json::from_str::<Vec<Value>>(&process::output(&mut list)?.0)?.len();
    ensure!(markers == 100, "the idle program has {markers} markers");

    // A single start varies by more than the tracer adds, so each figure is a median of many.
    let starts = bench.scaled(200) as usize;
    let round = || {
        let pairs =
            (0..starts).map(|_| Ok([footprint(bench, "idle")?, footprint(bench, "idle-bare")?]));
        let pairs = pairs.collect::<Result<Vec<_>>>()?;
        Ok([0, 1, 2, 3]
            .map(|at| Sample::of(&pairs, |[marked, bare]| marked[at] - bare[at]).median()))
    };
    let [rounds] = bench.interleave(5, [&round])?;
    let line = |at: usize, what: &str, unit| {
        let what = format!("Idle program with 100 markers, {what} added");
        Line::new(what, unit, Sample::of(&rounds, |round| round[at]))
    };
    Ok(vec![
        line(0, "threads", "threads"),
        line(1, "start-up and exit", "us"),
        line(2, "resident memory", "KiB"),
        line(3, "unshared memory", "KiB"),
    ])
}

/// Threads, microseconds, resident KiB, and those of them that are not pages of a file.
fn footprint(bench: &Bench, program: &str) -> Result<[f64; 4]> {
    let microseconds = process::run(&mut bench.program(program))?.seconds * 1e6;
    let mut waiting = Emitter::start(bench.program(program), Job::new(Payload::Loop, 0))?;
    let threads = proc_number(waiting.process.pid(), "status", "Threads:")?;
    let resident = proc_number(waiting.process.pid(), "smaps_rollup", "Rss:")?;
    let part = |key| proc_number(waiting.process.pid(), "smaps_rollup", key);
    let own = part("Anonymous:")? + part("Pss_Shmem:")?;
    waiting.process.finish()?;
    Ok([threads as f64, microseconds, resident as f64, own as f64])
}

/// The same two programs fork a child that exits at once, and wait for it.
pub fn fork(bench: &Bench) -> Result<Vec<Line>> {
    let job = Job::new(Payload::Loop, bench.scaled(1000));
    let microseconds = |program| Ok(Emitter::run(bench.program(program), job)?.wall_ns / 1e3);
    let [marked, bare] =
        bench.interleave(11, [&|| microseconds("idle"), &|| microseconds("idle-bare")])?;
    let line = Line::new("Idle program with 100 markers, `fork`, exit and `wait`", "us", marked);
    Ok(vec![line.times("without ust", bare)])
}
