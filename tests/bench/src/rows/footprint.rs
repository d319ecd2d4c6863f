//! What markers add to a program that nobody traces.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use workload::{Job, Payload};

use crate::bench::Bench;
use crate::emitter::Emitter;
use crate::process::{self, proc_number};
use crate::table::{Line, Sample, Target};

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
        line(0, "threads", "threads").target(Target::Never),
        line(1, "start-up and exit", "us").target(Target::AtMost(150.0)),
        line(2, "resident memory", "KiB").target(Target::AtMost(100.0)),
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

/// What `objdump` shows from a small function's entry to its first `ret`, with a marker of two
/// `u64` and without. The gate and the USDT word are a memory operand each. The pushes and pops
/// are the frame that the cold call needs, which a function that makes other calls has anyway.
pub fn site(bench: &Bench) -> Result<Vec<Line>> {
    let (marked, bare) = (inline_path(bench, "site_marked")?, inline_path(bench, "site_bare")?);
    let line = |unit, counts: fn(&str) -> bool| {
        let [marked, bare] = [&marked, &bare].map(|it| it.iter().filter(|it| counts(it)).count());
        Line::new("Inline at a marker's site", unit, vec![marked as f64 - bare as f64])
    };
    let saves = |text: &str| text.starts_with("push") || text.starts_with("pop");
    let branches = |text: &str| text.starts_with('j') || text.starts_with("call");
    Ok(vec![
        line("instructions", |_| true),
        line("pushes and pops", saves),
        line("memory operands", |text| text.contains("PTR")).target(Target::AtMost(2.0)),
        line("branches", branches).target(Target::AtMost(1.0)),
    ])
}

fn inline_path(bench: &Bench, function: &str) -> Result<Vec<String>> {
    let mut objdump = Command::new("objdump");
    objdump.args(["-Mintel", "--no-show-raw-insn", &format!("--disassemble={function}")]);
    let (listing, _) = process::output(objdump.arg(bench.programs.join("site")))?;
    let mut instructions: Vec<_> =
        listing.lines().filter_map(|line| Some(line.split_once(":\t")?.1.to_owned())).collect();
    let end = instructions.iter().position(|text| text.starts_with("ret"));
    instructions.truncate(end.with_context(|| format!("{function} has no ret"))?);
    Ok(instructions)
}
