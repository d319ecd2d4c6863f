//! Measures ust beside its peers, and prints a Markdown table. `tests/bench/run` builds and runs it.
//!
//! Only a run that fails, or whose events do not add up, makes the exit status 1.

mod bench;
mod emitter;
mod lttng;
mod machine;
mod process;
mod rows;
mod table;
mod ust;

use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};

use crate::bench::Bench;
use crate::machine::CpuTime;
use crate::rows::{ROWS, Row};

fn main() -> ExitCode {
    run()
        .inspect_err(|error| eprintln!("{error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let mut folder = || arguments.next().context("start the benchmark with tests/bench/run");
    let mut bench = Bench::new(folder()?.into(), folder()?.into(), folder()?.into())?;
    let mut chosen: Vec<&Row> = Vec::new();
    while let Some(argument) = arguments.next() {
        let mut value = || arguments.next().unwrap_or_default();
        match argument.as_str() {
            "--scale" => bench.scale = value().parse().context("--scale takes a number")?,
            "--rounds" => bench.rounds = Some(value().parse().context("--rounds takes a count")?),
            "--help" | "-h" => {
                println!("{}", usage());
                return Ok(());
            }
            name => match ROWS.iter().find(|row| row.0 == name) {
                Some(row) => chosen.push(row),
                None => bail!("there is no row {name:?}\n{}", usage()),
            },
        }
    }
    ensure!(bench.scale > 0.0, "--scale must be above 0");
    if chosen.is_empty() {
        chosen.extend(ROWS);
    }

    println!("{}\n{}", machine::describe(&bench)?, table::HEAD);
    let (began, cpu_time, mut failed) = (Instant::now(), CpuTime::now()?, Vec::new());
    for (name, measure) in chosen {
        // So that no row waits for the disk to finish with the last one's files.
        nix::unistd::sync();
        match measure(&bench) {
            Ok(lines) => lines.iter().for_each(|line| println!("| `{name}` {line}")),
            Err(error) => {
                println!("| `{name}` | FAILED | | | |");
                eprintln!("{name}: {error:#}");
                failed.push(*name);
            }
        }
    }
    let (took, stolen) = (began.elapsed(), cpu_time.percent_stolen_since()?);
    println!(
        "\nThe run took {took:.0?}. Other virtual machines took {stolen:.1}% of its CPU time."
    );
    ensure!(failed.is_empty(), "these rows failed: {}", failed.join(" "));
    Ok(())
}

fn usage() -> String {
    let names: Vec<_> = ROWS.iter().map(|row| row.0).collect();
    format!(
        "usage: tests/bench/run [--scale F] [--rounds N] [ROW...]\n  \
         --scale F   multiplies each count of events, and each wait\n  \
         --rounds N  runs each contender N times\n\
         rows: {}",
        names.join(" ")
    )
}
