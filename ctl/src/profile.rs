//! `ustctl profile`: functions by their samples or their time blocked, by their calls, and by what
//! they allocated.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::io::{self, Write};
use std::path::PathBuf;

use serde_json::{Value, json};
use ust_abi::preload::{FUNCTION_CALL, FUNCTION_ENTRY, FUNCTION_EXIT};
use ust_analysis::profile::{
    Allocations, Calls, Charge, Function, FunctionId, Functions, Profile as Figures, Weights,
};
use ust_analysis::weighing::{Basis, Scale};
use ust_analysis::{CallsAs, Catalog, Kind};
use ust_ctf::journal::Sampling;

use crate::plain::Plain;
use crate::read::choice::Choice;
use crate::read::input::{Input, note};
use crate::render::json;
use crate::render::sampling::{share, unevenness};
use crate::render::style::{Ink, Palette};
use crate::render::table::Table;
use crate::render::units::{Bytes, Count, Nanos};

#[derive(Debug, clap::Args)]
pub struct Profile {
    /// A trace, or a folder of traces [default: the latest trace]
    dir: Option<PathBuf>,
    /// Print one JSON object, with every function
    #[arg(long)]
    json: bool,
    /// Rows in each table
    #[arg(short = 'n', value_name = "N", default_value_t = 30)]
    rows: usize,
    /// Order by the samples in and below each function
    #[arg(long)]
    by_total: bool,
    /// Count a sample as an inlined function's own, and not its host's
    #[arg(long)]
    inlined: bool,
    #[command(flatten)]
    weighing: Weighing,
    #[command(flatten)]
    choice: Choice,
}

/// The option that `profile`, `top` and the flame graph share.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct Weighing {
    /// Weigh stacks by the time for which they were blocked
    #[arg(long)]
    off_cpu: bool,
}

impl Weighing {
    pub fn basis(self) -> Basis {
        if self.off_cpu { Basis::BlockedTime } else { Basis::Samples }
    }

    /// `inlined` asks for the innermost function, whatever it is.
    pub fn charge(self, inlined: bool) -> Charge {
        match (inlined, self.off_cpu) {
            (true, _) => Charge::Inlined,
            (false, true) => Charge::Program,
            (false, false) => Charge::Host,
        }
    }

    pub fn check(self, catalog: &Catalog) -> anyhow::Result<()> {
        if self.off_cpu && !catalog.has(Kind::Wait) {
            let refusal = catalog.coverage().find_map(|it| it.refusal.as_deref());
            let why = refusal.unwrap_or("record it with --explain");
            anyhow::bail!("the trace has no stacks of waits; {why}");
        }
        Ok(())
    }
}

impl Profile {
    pub fn run(self) -> anyhow::Result<()> {
        // A wait that lies partly within the range counts in part, so the scale applies that.
        let (range, choice) =
            (self.choice.range, Choice { range: Default::default(), ..self.choice.clone() });
        let mut input = Input::open(self.dir.as_slice(), &choice, CallsAs::Spans)?;
        let catalog = input.scan.catalog();
        self.weighing.check(&catalog)?;
        let scale = Scale::new(self.weighing.basis(), range.windows(&catalog));
        let figures = input
            .with_progress(|scan| Figures::of(scan, scale, self.weighing.charge(self.inlined)));
        let has_nothing = figures.weights.samples == 0
            && figures.calls.is_empty()
            && figures.allocations.is_empty();
        let is_empty = has_nothing && figures.samplings.is_empty() && !self.weighing.off_cpu;
        if self.json {
            json::print(&self.document(&figures))?;
        } else if !is_empty {
            self.print(&figures, &mut io::stdout().lock(), Palette::stdout())?;
        }
        if range.is_given() && has_nothing {
            note("nothing was found between --since and --until");
        } else if is_empty {
            note(
                "the trace has no samples or calls; record with --sample cpu-clock, --functions or --malloc",
            );
        }
        if figures.allocations.iter().any(|it| it.1.live_bytes.is_none()) {
            note(
                "some frees are missing or left out, so it is not known which blocks are still live",
            );
        }
        let markers = [FUNCTION_ENTRY, FUNCTION_EXIT, FUNCTION_CALL];
        if !figures.calls.is_empty() && !input.scan.reader().totals().has_all_of(&markers) {
            note("some calls are missing, and their time counts as their callers' own");
        }
        let differ = |a: &Sampling, b: &Sampling| a.event != b.event || a.period != b.period;
        if figures.samplings.windows(2).any(|pair| differ(&pair[0], &pair[1])) {
            note(
                "the traces were sampled in different ways, so their samples do not weigh the same",
            );
        }
        input.note_losses();
        input.close()
    }

    fn document(&self, figures: &Figures) -> Value {
        let Figures { functions, weights, samplings, .. } = figures;
        let unit = if self.weighing.off_cpu { "ns" } else { "samples" };
        let calls: HashMap<_, _> = figures.calls.iter().copied().collect();
        let only_called =
            figures.calls.iter().map(|it| it.0).filter(|&id| weights.of(id) == (0, 0));
        let entry = |id: FunctionId| {
            let (function, (own, total)) = (&functions[id], weights.of(id));
            let caller = |(id, samples): (FunctionId, u64)| json!({ "name": functions[id].name(), "image": functions[id].image_name(), unit: samples });
            let mut entry = json!({
                "name": function.name(),
                "image": function.image_name(),
                "self": own,
                "total": total,
                "inlined": function.inlined,
                "file": function.file,
                "line": function.line,
                "callers": weights.callers(id).into_iter().map(caller).collect::<Value>(),
            });
            if let Some(calls) = calls.get(&id) {
                entry["calls"] = json!(calls.count);
                entry["untimed_calls"] = json!(calls.count - calls.timed);
                entry["self_ns"] = json!((calls.timed > 0).then_some(calls.self_ns));
                entry["total_ns"] = json!((calls.timed > 0).then_some(calls.total_ns));
            }
            entry
        };
        let ranking = weights.ranking(functions, self.by_total).into_iter().chain(only_called);
        if self.weighing.off_cpu {
            return json!({
                "unit": unit,
                "blocked_ns": weights.samples,
                "unseen_ns": figures.unseen_ns,
                "lost": figures.lost,
                "unresolved": weights.unresolved,
                "functions": ranking.map(entry).collect::<Value>(),
            });
        }
        let allocating = |&(id, sum): &(FunctionId, Allocations)| {
            json!({
                "name": functions[id].name(),
                "image": functions[id].image_name(),
                "file": functions[id].file,
                "line": functions[id].line,
                "count": sum.count,
                "bytes": sum.bytes,
                "live_bytes": sum.live_bytes,
            })
        };
        json!({
            "unit": unit,
            "samples": weights.samples,
            "lost": figures.lost,
            "unresolved": weights.unresolved,
            "throttled": samplings.iter().map(|it| it.throttled).sum::<u64>(),
            "multiplexed_ns": samplings.iter().map(|it| it.multiplexed_ns).sum::<u64>(),
            "event": samplings.first().map(|it| &it.event),
            "period": samplings.first().map(|it| it.period),
            "functions": ranking.map(entry).collect::<Value>(),
            "allocations": figures.allocations.iter().map(allocating).collect::<Value>(),
        })
    }

    fn print(&self, figures: &Figures, out: &mut impl Write, palette: Palette) -> io::Result<()> {
        let Figures { functions, weights, samplings, .. } = figures;
        if weights.samples > 0 || !samplings.is_empty() || self.weighing.off_cpu {
            let headline = match self.weighing.basis() {
                Basis::Samples => headline(weights, figures.lost, samplings),
                Basis::BlockedTime => blocked_headline(weights, figures.unseen_ns),
            };
            writeln!(out, "{headline}")?;
            let ranking = weights.ranking(functions, self.by_total);
            print_functions(
                out,
                palette,
                functions,
                weights,
                &ranking[..ranking.len().min(self.rows)],
            )?;
        }
        self.call_table(figures).print(out, palette)?;
        self.allocation_table(figures).print(out, palette)
    }

    fn call_table(&self, figures: &Figures) -> Table {
        let titles = ["instrumented", "calls", "self", "total", "per call", "untimed calls"];
        let (mut table, mut calls) = (Table::new(&titles), figures.calls.clone());
        if self.by_total {
            calls.sort_by_key(|(_, calls)| Reverse(calls.total_ns));
        }
        for (id, Calls { count, timed, self_ns, total_ns }) in calls.into_iter().take(self.rows) {
            let time = |ns| if timed > 0 { Nanos(ns).to_string() } else { "-".to_owned() };
            let [own, total, each] = [self_ns, total_ns, total_ns / timed.max(1)].map(time);
            let untimed =
                if count > timed { Count(count - timed).to_string() } else { String::new() };
            table.row(
                figures.functions[id].name(),
                [Count(count).to_string(), own, total, each, untimed],
            );
        }
        table
    }

    /// The functions that come first by any of the three figures, so that a small leak is among them.
    fn allocation_table(&self, Figures { functions, allocations, .. }: &Figures) -> Table {
        let keys: [fn(&Allocations) -> u64; 3] =
            [|it| it.live_bytes.unwrap_or(0), |it| it.bytes, |it| it.count];
        let rankings = keys.map(|key| {
            let mut places = Vec::from_iter(0..allocations.len());
            places.retain(|&at| key(&allocations[at].1) > 0);
            places.sort_by_key(|&at| Reverse(key(&allocations[at].1)));
            places
        });
        let mut shown = BTreeSet::new();
        for at in (0..allocations.len())
            .flat_map(|rank| rankings.iter().filter_map(move |it| it.get(rank)))
        {
            shown.extend((shown.len() < self.rows).then_some(*at));
        }
        let mut table = Table::new(&["allocating", "blocks", "bytes", "live at the end"]);
        let mut add = |name: &str, Allocations { count, bytes, live_bytes }| {
            let live = live_bytes.map_or("unknown".to_owned(), |bytes| Bytes(bytes).to_string());
            table.row(name, [Count(count).to_string(), Bytes(bytes).to_string(), live]);
        };
        shown
            .into_iter()
            .for_each(|at| add(functions[allocations[at].0].name(), allocations[at].1));
        if let Some(all) = allocations.iter().map(|it| it.1).reduce(Allocations::plus) {
            add("(all)", all);
        }
        table
    }
}

/// `cpu-clock/1.00ms`, as `--sample` takes it.
pub fn spelling(event: &str, period: u64) -> String {
    match event.parse::<ust_perf::Event>() {
        Ok(event) if event.is_clock() => format!("{event}/{}", Nanos(period)),
        _ => format!("{}/{period}", Plain(event)),
    }
}

/// How many samples there are, and all that makes them less than the whole picture.
pub fn headline(weights: &Weights, lost: u64, samplings: &[Sampling]) -> String {
    let event = samplings.first().map(|it| format!(" of {}", spelling(&it.event, it.period)));
    let (samples, unresolved) = (Count(weights.samples).of("sample"), Count(weights.unresolved));
    let event = event.unwrap_or_default();
    format!(
        "{samples}{event}, {} lost, {unresolved} unresolved{}",
        Count(lost),
        unevenness(samplings)
    )
}

/// `unseen_ns` is 0 if it is not known.
pub fn blocked_headline(weights: &Weights, unseen_ns: u64) -> String {
    let unseen = match unseen_ns {
        0 => "most waits under 2ms are not among that".to_owned(),
        ns => format!("{} more was in waits too short to get a stack", Nanos(ns)),
    };
    format!("{} blocked, over all threads; {unseen}", Nanos(weights.samples))
}

pub fn label(function: &Function) -> String {
    format!("{}{}", Plain(function.name()), if function.inlined { " (inlined)" } else { "" })
}

/// Names come last, since one from C++ or Rust can be longer than a line.
pub fn print_functions(
    out: &mut impl Write,
    palette: Palette,
    functions: &Functions,
    weights: &Weights,
    ids: &[FunctionId],
) -> io::Result<()> {
    let image = |id: FunctionId| Plain(functions[id].image_name()).to_string();
    let Some(width) = ids.iter().map(|&id| image(id).chars().count().clamp(5, 64)).max() else {
        return Ok(());
    };
    let titles = format!("  self   total  {:width$}  function <- main caller", "image");
    writeln!(out, "\n{}", palette.paint(Ink::Bold, titles))?;
    for &id in ids {
        let (own, total) = weights.of(id);
        let (own, total) = (share(own, weights.samples), share(total, weights.samples));
        write!(out, "{own:>6}  {total:>6}  {:width$}  {}", image(id), label(&functions[id]))?;
        if let Some(&(caller, _)) = weights.callers(id).iter().find(|caller| caller.0 != id) {
            write!(
                out,
                "{}",
                palette.paint(Ink::Faint, format_args!(" <- {}", Plain(functions[caller].name())))
            )?;
        }
        writeln!(out)?;
    }
    Ok(())
}
