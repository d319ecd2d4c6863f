//! `ustctl diff`: what changed between two traces.

use std::io::{self, Write};
use std::path::PathBuf;
use std::slice;

use serde_json::{Value, json};
use ust_analysis::diff::{self, Change, Measure, Summary};
use ust_analysis::sched::State;

use super::input::{self, Input};
use crate::plain::Plain;
use crate::render::json;
use crate::render::style::{Ink, Palette};
use crate::render::units::{Count, Nanos, PerSecond, Percent, Ratio};

#[derive(Debug, clap::Args)]
pub struct Diff {
    /// The trace to compare with, such as one of a good run
    dir_a: PathBuf,
    /// The trace to explain
    dir_b: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Diff {
    pub fn run(self) -> anyhow::Result<()> {
        let dirs = [&self.dir_a, &self.dir_b];
        let [a, b] = dirs.map(|dir| Input::open(slice::from_ref(dir)));
        let mut inputs = [a?, b?];
        for (dir, input) in dirs.iter().zip(&inputs) {
            let is_empty = input.scan.reader().classes().next().is_none();
            anyhow::ensure!(!is_empty, "{dir:?} holds no events, so there is nothing to compare");
        }
        let [a, b] = inputs.each_mut().map(|input| input.with_progress(Summary::of));
        let changes = diff::changes(&a, &b);
        if self.json {
            let entries: Value = changes.iter().map(entry).collect();
            json::print(&json!({"notable": !changes.is_empty(), "changes": entries}))?;
        } else {
            print(&changes, &mut io::stdout().lock(), Palette::stdout())?;
        }

        if a.has_samples() != b.has_samples() {
            input::note("functions were not compared: only one trace has samples");
        }
        let is_slower =
            |it: &Change| matches!(it.measure, Measure::Interval(_) | Measure::Latency(_));
        if !(a.has_switches() && b.has_switches()) && changes.iter().any(is_slower) {
            input::note("record both with --sched to compare their time off the CPU");
        }
        for (dir, input) in dirs.iter().zip(&inputs) {
            if let dropped @ 1.. = input.scan.reader().totals().all.dropped {
                let (dir, dropped) = (dir.display(), Count(dropped).of("event"));
                input::note(format_args!("{dir} dropped {dropped}, so its times may be off"));
            }
        }
        let [a, b] = inputs.map(Input::close);
        a.and(b)
    }
}

fn kind(measure: Measure) -> &'static str {
    match measure {
        Measure::Interval(_) => "interval",
        Measure::Latency(_) => "latency",
        Measure::Rate => "rate",
        Measure::OffCpu(state) => state.name(),
        Measure::Function => "function",
    }
}

fn entry(change: &Change) -> Value {
    let (unit, percentile) = match change.measure {
        Measure::Interval(percentile) | Measure::Latency(percentile) => ("ns", Some(percentile)),
        Measure::Rate => ("per_second", None),
        Measure::OffCpu(_) | Measure::Function => ("share", None),
    };
    json!({
        "kind": kind(change.measure),
        "name": change.name,
        "percentile": percentile,
        "unit": unit,
        "before": change.before,
        "after": change.after,
        "effect": change.effect,
    })
}

fn print(changes: &[Change], out: &mut impl Write, palette: Palette) -> io::Result<()> {
    if changes.is_empty() {
        return writeln!(out, "no notable change");
    }
    let width = changes.iter().map(|change| change.name.chars().count()).max().unwrap_or(0).min(40);
    changes.iter().try_for_each(|change| {
        let kind = palette.paint(Ink::Bold, format_args!("{:<9}", kind(change.measure)));
        writeln!(out, "{kind}  {:<width$}  {}", Plain(&change.name), sentence(change))
    })
}

fn sentence(&Change { measure, before, after, .. }: &Change) -> String {
    let verdict = |up, down| match (before, after) {
        (0.0, _) => "new".to_owned(),
        (_, 0.0) => "gone".to_owned(),
        _ if after > before => format!("{} {up}", Ratio(after / before)),
        _ => format!("{} {down}", Ratio(before / after)),
    };
    let shares = format!("{} -> {}", Percent(before), Percent(after));
    match measure {
        Measure::Interval(percentile) | Measure::Latency(percentile) => {
            let (before, after) = (Nanos(before as u64), Nanos(after as u64));
            let percentile = percentile.replace("p999", "p99.9");
            format!("{before} -> {after} at {percentile}, {}", verdict("longer", "shorter"))
        }
        Measure::Rate => {
            format!("{} -> {}, {}", PerSecond(before), PerSecond(after), verdict("more", "fewer"))
        }
        Measure::OffCpu(State::Preempted) => {
            format!("{shares} of the thread's time, ready to run while others had its CPU")
        }
        Measure::OffCpu(_) => format!("{shares} of the thread's time, asleep or waiting"),
        Measure::Function => format!("{shares} of the samples"),
    }
}
