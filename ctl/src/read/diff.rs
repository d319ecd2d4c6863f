//! `ustctl diff`: what changed between two traces.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::rc::Rc;
use std::slice;

use serde_json::{Value, json};
use ust_analysis::diff::{self, Change, Measure, Summary};
use ust_analysis::sched::State;
use ust_analysis::slow::{self, Group, Report};
use ust_analysis::{Catalog, Kind};

use super::choice::Choice;
use super::input::{self, Input, Problems};
use super::slow::cause::Wording;
use crate::plain::Plain;
use crate::render::json::{self, LazyArray};
use crate::render::style::{Ink, Palette};
use crate::render::units::{Count, Nanos, PerSecond, Percent, Ratio};
use crate::words;

/// For `--fail-on`.
const WORSE: u8 = 3;

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  ustctl diff good-run bad-run")]
pub struct Diff {
    /// The trace to compare with, such as one of a good run
    dir_a: PathBuf,
    /// The trace to explain
    dir_b: PathBuf,
    #[command(flatten)]
    choice: Choice,
    /// Exit with status 3 if a span's time, its share of failures, or a period has surely grown by more than this
    #[arg(long, value_name = "PERCENT", value_parser = words::percent, allow_negative_numbers = true)]
    fail_on: Option<f64>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// What is kept of a trace once it has been read. Only one is open at a time, which halves the
/// memory.
struct Side {
    summary: Summary,
    /// Only a trace with waits can tell causes.
    causes: Option<(Report, Rc<Catalog>)>,
    /// `None` for a trace of format 1, which does not say.
    options: Option<String>,
    dropped: u64,
    problems: Problems,
}

impl Side {
    fn read(dir: &PathBuf, choice: &Choice) -> anyhow::Result<Self> {
        let input = Input::open(slice::from_ref(dir), choice, ust_analysis::CallsAs::Both);
        let mut input = input.map_err(|error| match error.is::<ust_ctf::Error>() {
            true => error,
            false => error.context(format!("in {dir:?}")),
        })?;
        let is_empty = input.scan.reader().classes().next().is_none();
        anyhow::ensure!(!is_empty, "{dir:?} holds no events, so there is nothing to compare");
        let summary = input.with_progress(Summary::of);
        let dropped = input.scan.reader().totals().all.dropped;
        let catalog = input.scan.catalog();
        let explain = || input.with_progress(|scan| slow::report(scan, None, 0)).ok();
        let causes = catalog.has(Kind::Wait).then(explain).flatten();
        let options = catalog.journals().first().and_then(|it| it.header.options.as_ref());
        let options =
            options.map(|it| if it.is_empty() { "none".to_owned() } else { it.join(" ") });
        let causes = causes.map(|report| (report, catalog));
        Ok(Self { summary, causes, options, dropped, problems: input.into_problems() })
    }
}

struct NewCause {
    line: String,
    entry: Value,
}

impl NewCause {
    fn of(group: &Group, report: &Report, wording: &Wording) -> Self {
        let example = &report.explanations[group.members[0]];
        let (name, text) = (&example.begin.event().class.name, wording.explanation(example));
        let (spans, excess) =
            (Count(group.members.len() as u64).of("span"), Nanos(group.excess_ns));
        let entry = json!({
            "name": name,
            "text": text,
            "spans": group.members.len(),
            "stalls": group.stalls,
            "excess_ns": group.excess_ns,
            "cause": wording.json(&example.cause),
        });
        Self { line: format!("{name} {text} ({spans}, {excess} more than usual)"), entry }
    }
}

#[derive(serde::Serialize)]
struct Document<C> {
    notable: bool,
    /// `None` if causes could not be compared.
    #[serde(skip_serializing_if = "Option::is_none")]
    new_causes: Option<Vec<Value>>,
    changes: C,
}

impl Diff {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        // A mistyped folder is reported before the long work begins.
        for dir in [&self.dir_a, &self.dir_b].into_iter().filter(|path| !path.is_file()) {
            ust_ctf::find_traces(dir)?;
        }
        let (a, b) =
            (Side::read(&self.dir_a, &self.choice)?, Side::read(&self.dir_b, &self.choice)?);
        let changes = diff::changes(&a.summary, &b.summary, self.fail_on);
        let mut new_causes = Vec::new();
        if let (Some((before, _)), Some((after, catalog))) = (&a.causes, &b.causes) {
            let (groups, wording) = (diff::new_causes(before, after), Wording::new(catalog));
            new_causes.extend(groups.into_iter().map(|group| NewCause::of(group, after, &wording)));
        }
        if self.json {
            let notable = !changes.is_empty() || !new_causes.is_empty();
            let new_causes = (a.causes.is_some() && b.causes.is_some())
                .then(|| new_causes.into_iter().map(|it| it.entry).collect());
            let entries = LazyArray(changes.iter().map(entry));
            json::print(&Document { notable, new_causes, changes: entries })?;
        } else {
            print(&new_causes, &changes, &mut io::stdout().lock(), Palette::stdout())?;
        }

        if let (Some(of_a), Some(of_b)) = (&a.options, &b.options)
            && of_a != of_b
        {
            input::note(format_args!(
                "warning: the traces were recorded with different options ({of_a}, and then {of_b}), which may be the cause of a change"
            ));
        }
        if a.causes.is_some() != b.causes.is_some() {
            input::note("causes were not compared: only one trace has waits, from --explain");
        }
        if a.summary.has_samples() != b.summary.has_samples() {
            input::note("functions were not compared: only one trace has samples");
        }
        let is_slower =
            |it: &Change| matches!(it.measure, Measure::Interval(_) | Measure::Latency(_));
        let has_switches = a.summary.has_switches() && b.summary.has_switches();
        if !has_switches && changes.iter().any(is_slower) {
            input::note("record both with --sched to compare their time off the CPU");
        }
        for (dir, side) in [(&self.dir_a, &a), (&self.dir_b, &b)] {
            if side.dropped > 0 {
                let (dir, dropped) = (dir.display(), Count(side.dropped).of("event"));
                input::note(format_args!("{dir} dropped {dropped}, so its times may be off"));
            }
        }
        let (reported_a, reported_b) = (a.problems.report(), b.problems.report());
        reported_a.and(reported_b)?;
        let Some(tolerance) = self.fail_on else { return Ok(ExitCode::SUCCESS) };
        // A gate that has compared nothing must not pass.
        anyhow::ensure!(
            a.summary.shares_times_with(&b.summary),
            "the traces have no span and no periodic marker in common, so --fail-on has nothing to compare"
        );
        let worse = Vec::from_iter(changes.iter().filter(|change| change.is_worse_by(tolerance)));
        for change in &worse {
            input::note(format_args!(
                "worse than --fail-on allows: {} {}",
                change.name,
                sentence(change)
            ));
        }
        Ok(if worse.is_empty() { ExitCode::SUCCESS } else { WORSE.into() })
    }
}

fn kind(measure: Measure) -> &'static str {
    match measure {
        Measure::Interval(_) => "interval",
        Measure::Latency(_) => "latency",
        Measure::Failures => "failures",
        Measure::Rate => "rate",
        Measure::OffCpu(state) => state.name(),
        Measure::Function => "function",
    }
}

fn entry(change: &Change) -> Value {
    let (unit, percentile) = match change.measure {
        Measure::Interval(percentile) | Measure::Latency(percentile) => ("ns", Some(percentile)),
        Measure::Rate => ("per_second", None),
        Measure::OffCpu(_) | Measure::Function | Measure::Failures => ("share", None),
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

fn print(
    new_causes: &[NewCause],
    changes: &[Change],
    out: &mut impl Write,
    palette: Palette,
) -> io::Result<()> {
    if changes.is_empty() && new_causes.is_empty() {
        return writeln!(out, "no notable change");
    }
    for cause in new_causes {
        writeln!(out, "{}  {}", palette.paint(Ink::Bold, "new cause"), Plain(&cause.line))?;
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
        Measure::Failures => {
            format!(
                "{:.2}% -> {:.2}% of the spans end in an error or a panic",
                before * 100.0,
                after * 100.0
            )
        }
        Measure::Function => format!("{shares} of the samples"),
    }
}
