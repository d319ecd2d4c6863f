//! What changed between two traces.
//!
//! A change is notable if it is large, and if chance does not explain it. Both are needed: a long
//! trace makes any drift significant, and a short one makes any accident large.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use ust_requests::{Kind, Thread};

use crate::distribution::Distribution;
use crate::samples::Leaves;
use crate::scan::Scan;
use crate::sched::{Split, State, Stopwatch};
use crate::slow::{Group, Report};
use crate::stats::{Counter, Marker, Stats};

/// Rates and shares of a shorter time mostly show how the program started.
const MIN_TIME_NS: u64 = 100_000_000;
/// How many standard deviations rule out chance.
const SIGMAS: f64 = 4.0;

/// All that is compared of one trace.
#[derive(Debug)]
pub struct Summary {
    stats: Stats,
    /// By the names of process and thread, since their ids differ from run to run.
    threads: BTreeMap<String, Split>,
    functions: BTreeMap<String, u64>,
}

impl Summary {
    pub fn of(scan: &mut Scan) -> Self {
        let catalog = scan.catalog();
        let has_switches = catalog.has_switches();
        let (mut counter, mut leaves) = (Counter::new(&catalog), Leaves::default());
        let mut stopwatches = HashMap::<Thread, Stopwatch>::default();
        scan.pass(|event| {
            counter.add(event);
            let kind = catalog.meaning(event).1;
            if kind == Kind::Sample {
                leaves.add(event);
            }
            // The recorder stamps waits and runs, whatever the thread is doing.
            if has_switches && !matches!(kind, Kind::Wait | Kind::Run) {
                let stopwatch = stopwatches.entry(catalog.thread(event));
                stopwatch.or_insert(Stopwatch::start(event.ts)).advance(kind, event);
            }
        });
        let mut threads = BTreeMap::<_, Split>::new();
        for (thread, stopwatch) in stopwatches {
            let names = [catalog.process_name(thread.process), catalog.thread_name(thread)];
            let name = match names {
                [Some(process), Some(thread)] if process != thread => format!("{process}/{thread}"),
                [process, thread] => process.or(thread).unwrap_or("unnamed").to_owned(),
            };
            *threads.entry(name).or_default() += stopwatch.split;
        }
        let stats = counter.finish(scan);
        Self { stats, threads, functions: leaves.by_function(&catalog) }
    }

    pub fn has_switches(&self) -> bool {
        !self.threads.is_empty()
    }

    /// Whether some marker has durations, or a period, in both.
    pub fn shares_times_with(&self, other: &Self) -> bool {
        let has_times = |it: &&Marker| {
            it.durations.count() > 0 || it.all_durations.is_some() || it.is_periodic()
        };
        let names =
            BTreeSet::from_iter(self.stats.markers.iter().filter(has_times).map(|it| &it.name));
        other.stats.markers.iter().filter(has_times).any(|it| names.contains(&it.name))
    }

    pub fn has_samples(&self) -> bool {
        !self.functions.is_empty()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Measure {
    /// Nanoseconds between a periodic marker's hits, at this percentile.
    Interval(&'static str),
    /// A span's nanoseconds, at this percentile.
    Latency(&'static str),
    /// The share of the spans of a name that ended in an error or a panic.
    Failures,
    /// A marker's hits per second.
    Rate,
    /// The share of a thread's time in this state.
    OffCpu(State),
    /// A function's share of the samples.
    Function,
}

#[derive(Clone, Debug)]
pub struct Change {
    pub measure: Measure,
    /// The marker, thread or function.
    pub name: String,
    pub before: f64,
    pub after: f64,
    /// From 0 to 1: roughly the share of the time in question that the change accounts for.
    pub effect: f64,
}

/// The notable changes, the largest effect first. With a `tolerance`, such as 0.1 for a tenth, so is
/// each time that has surely grown by more than that.
pub fn changes(before: &Summary, after: &Summary, tolerance: Option<f64>) -> Vec<Change> {
    let mut changes = marker_changes(&before.stats, &after.stats, tolerance);
    for (name, before) in &before.threads {
        let Some(after) = after.threads.get(name) else { continue };
        let states = [State::Preempted, State::Blocked].into_iter();
        changes.extend(states.filter_map(|state| off_cpu_change(name, state, [before, after])));
    }
    changes.extend(function_changes([&before.functions, &after.functions]));
    changes.sort_by(|a, b| b.effect.total_cmp(&a.effect));
    changes
}

/// The groups that `after` blames, and of which `before` would show a trace if it had their cause.
pub fn new_causes<'a>(before: &Report, after: &'a Report) -> Vec<&'a Group> {
    let known = BTreeSet::from_iter(before.explanations.iter().map(|it| it.root()));
    let durations = || before.explanations.iter().map(|it| it.time.ns());
    let (least, most) = (durations().min().unwrap_or(0), durations().max().unwrap_or(0));
    let is_new = |group: &&Group| {
        let example = &after.explanations[group.members[0]];
        // One stall alone may be chance, unless it is far beyond all that there were before.
        let bar = if group.stalls > 1 { least } else { most.saturating_mul(3) };
        group.is_blamed && example.time.ns() > bar && !known.contains(&example.root())
    };
    after.verdict.groups.iter().filter(is_new).collect()
}

fn marker_changes(before: &Stats, after: &Stats, tolerance: Option<f64>) -> Vec<Change> {
    let absent = Marker::default();
    let mut pairs = BTreeMap::new();
    for (side, stats) in [before, after].into_iter().enumerate() {
        for marker in
            stats.markers.iter().filter(|it| it.is_from_program || it.all_durations.is_some())
        {
            pairs.entry(&*marker.name).or_insert([&absent; 2])[side] = marker;
        }
    }
    let mut changes = Vec::new();
    for (name, markers) in pairs {
        let interval = markers.iter().any(|marker| marker.is_periodic()).then(|| {
            time_change(
                name,
                Measure::Interval,
                1.2,
                tolerance,
                markers.map(|marker| &marker.intervals),
            )
        });
        // A change of period is a change of rate; once is enough.
        changes.extend(interval.flatten().or_else(|| rate_change(name, markers, [before, after])));
        let durations = markers.map(|it| it.all_durations.as_deref().unwrap_or(&it.durations));
        changes.extend(time_change(name, Measure::Latency, 1.3, tolerance, durations));
        let failures = markers.map(|it| it.failures() as f64);
        let shares = shares_if_they_differ(failures, durations.map(|it| it.count() as f64));
        changes.extend(shares.map(|shares| Change::of_ratio(Measure::Failures, name, shares, 1.0)));
    }
    changes
}

/// A percentile at which times are compared. The further out in the tail, the more noise there is,
/// and the fewer events a change touches.
struct Level {
    name: &'static str,
    quantile: f64,
    /// Multiplies the ratio that a change of the median needs.
    strictness: f64,
    min_shift_ns: u64,
    weight: f64,
}

const LEVELS: [Level; 4] = [
    Level { name: "p50", quantile: 0.5, strictness: 1.0, min_shift_ns: 1_000, weight: 1.0 },
    Level { name: "p90", quantile: 0.9, strictness: 1.1, min_shift_ns: 50_000, weight: 0.5 },
    Level { name: "p99", quantile: 0.99, strictness: 1.6, min_shift_ns: 500_000, weight: 0.25 },
    Level { name: "p999", quantile: 0.999, strictness: 3.0, min_shift_ns: 5_000_000, weight: 0.1 },
];

impl Level {
    /// The range in which the true percentile lies, whatever the shape of the distribution: the
    /// number of values below it is binomial. None if too few values lie beyond it.
    fn range(&self, times: &Distribution) -> Option<(u64, u64)> {
        let (count, beyond) = (times.count() as f64, 1.0 - self.quantile);
        let (rank, slack) = (count * self.quantile, 3.0 * (count * self.quantile * beyond).sqrt());
        if count * beyond >= 4.0 {
            Some((times.at_rank((rank - slack) as u64), times.at_rank((rank + slack) as u64 + 1)))
        } else if self.quantile == 0.5 && count > 0.0 {
            // A handful of values say little of their spread, so allow them a great deal.
            Some((times.min() / 2, times.max().saturating_add(5_000_000)))
        } else {
            None
        }
    }
}

fn time_change(
    name: &str,
    measure: fn(&'static str) -> Measure,
    min_ratio: f64,
    tolerance: Option<f64>,
    times: [&Distribution; 2],
) -> Option<Change> {
    let at_level = |level: &Level| {
        let (a, b) = (level.range(times[0])?, level.range(times[1])?);
        let (low, high) = (a.1.min(b.1), a.0.max(b.0));
        let values = times.map(|times| times.quantile(level.quantile) as f64);
        let change = Change::of_ratio(measure(level.name), name, values, level.weight);
        let intolerable = tolerance.filter(|&tolerance| change.is_worse_by(tolerance));
        let ratio =
            intolerable.map_or(min_ratio * level.strictness, |it| level.strictness.min(1.0 + it));
        let is_large = high as f64 >= low as f64 * ratio;
        (is_large && high - low >= level.min_shift_ns).then_some((intolerable.is_some(), change))
    };
    let changes = LEVELS.iter().filter_map(at_level);
    changes.max_by(|a, b| a.0.cmp(&b.0).then(a.1.effect.total_cmp(&b.1.effect))).map(|it| it.1)
}

/// `None` if chance explains the difference.
fn shares_if_they_differ(counts: [f64; 2], totals: [f64; 2]) -> Option<[f64; 2]> {
    let shares = [counts[0] / totals[0], counts[1] / totals[1]];
    let pooled = (counts[0] + counts[1]) / (totals[0] + totals[1]);
    let sigma = (pooled * (1.0 - pooled) * (1.0 / totals[0] + 1.0 / totals[1])).sqrt();
    ((shares[1] - shares[0]).abs() > SIGMAS * sigma).then_some(shares)
}

fn rate_change(name: &str, markers: [&Marker; 2], stats: [&Stats; 2]) -> Option<Change> {
    let hits = markers.map(|marker| marker.hits() as f64);
    let seconds = stats.map(|stats| stats.duration_ns.max(1) as f64 / 1e9);
    let rates = [hits[0] / seconds[0], hits[1] / seconds[1]];
    // With one rate, each hit would fall in the first trace by that trace's share of the time.
    let (share, all) = (seconds[0] / (seconds[0] + seconds[1]), hits[0] + hits[1]);
    let is_sure = (hits[0] - all * share).abs() > SIGMAS * (all * share * (1.0 - share)).sqrt();
    let is_large = rates[0].max(rates[1]) >= 1.5 * rates[0].min(rates[1]);
    let is_long = stats.iter().all(|stats| stats.duration_ns >= MIN_TIME_NS);
    // A rate mostly follows from some other change, so it ranks below that.
    let change = || Change::of_ratio(Measure::Rate, name, rates, 0.5);
    (is_sure && is_large && (is_long || hits.contains(&0.0))).then(change)
}

fn off_cpu_change(name: &str, state: State, splits: [&Split; 2]) -> Option<Change> {
    let shares = splits.map(|split| split.ns(state) as f64 / split.total_ns().max(1) as f64);
    let change = Change::of_share(Measure::OffCpu(state), name, shares);
    let is_long = splits.iter().all(|split| split.total_ns() >= MIN_TIME_NS);
    (is_long && change.effect >= 0.15).then_some(change)
}

fn function_changes(functions: [&BTreeMap<String, u64>; 2]) -> Vec<Change> {
    let totals = functions.map(|counts| counts.values().sum::<u64>() as f64);
    if totals.contains(&0.0) {
        return Vec::new();
    }
    let compare = |name: &String| {
        let counts = functions.map(|counts| counts.get(name).copied().unwrap_or(0) as f64);
        let change =
            Change::of_share(Measure::Function, name, shares_if_they_differ(counts, totals)?);
        (change.effect >= 0.05).then_some(change)
    };
    let names: BTreeSet<_> = functions.iter().flat_map(|counts| counts.keys()).collect();
    names.into_iter().filter_map(compare).collect()
}

impl Change {
    /// Whether it is a time or a share of failures that has grown by more than `tolerance`. Of the
    /// other measures, nobody can say which way is worse.
    pub fn is_worse_by(&self, tolerance: f64) -> bool {
        matches!(self.measure, Measure::Interval(_) | Measure::Latency(_) | Measure::Failures)
            && self.after > self.before * (1.0 + tolerance)
    }

    fn of_ratio(measure: Measure, name: &str, [before, after]: [f64; 2], weight: f64) -> Self {
        let effect = weight * (1.0 - before.min(after) / before.max(after));
        Self { measure, name: name.to_owned(), before, after, effect }
    }

    fn of_share(measure: Measure, name: &str, [before, after]: [f64; 2]) -> Self {
        Self { measure, name: name.to_owned(), before, after, effect: (after - before).abs() }
    }
}
