//! `ustctl stats`: tables of markers, spans and periods.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{anyhow, bail};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use ust_analysis::groups::{Cell, Group};
use ust_analysis::limits::{GROUPS, TooMany};
use ust_analysis::stats::{Marker, Stats as Figures};
use ust_analysis::{CallsAs, Catalog, Distribution};
use ust_ctf::account::Gap;
use ust_ctf::{Damage, Outcome, Role};

use super::choice::Choice;
use super::input::{self, Input};
use crate::plain::Plain;
use crate::render::json::{self, LazyArray};
use crate::render::style::{Ink, Palette};
use crate::render::table::Table;
use crate::render::units::{Bytes, Count, Nanos, PerSecond};

/// Histograms are drawn for this many spans: those that took the most time in all.
const HISTOGRAMS: usize = 8;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  ustctl stats my-trace\n  ustctl stats my-trace -e http/request --by route,status"
)]
pub struct Stats {
    /// Traces, or folders of traces, to merge [default: the latest trace]
    #[arg(value_name = "DIR")]
    dirs: Vec<PathBuf>,
    #[command(flatten)]
    choice: Choice,
    /// Group the spans of each name by the values of these fields of theirs, or by `outcome`
    #[arg(long, value_name = "FIELD", value_delimiter = ',', value_parser = crate::words::field)]
    by: Vec<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Stats {
    pub fn run(mut self) -> anyhow::Result<()> {
        let mut input = Input::open(&self.dirs, &self.choice, CallsAs::Both)?;
        let mut seen = std::collections::HashSet::new();
        self.by.retain(|name| seen.insert(name.clone()));
        let (mut figures, groups) = if self.by.is_empty() {
            (input.with_progress(Figures::of), Vec::new())
        } else {
            self.by.iter().try_for_each(|name| {
                check_field(&input.scan.catalog(), &input.choice.markers, name)
            })?;
            input.with_progress(|scan| Figures::with_groups(scan, &self.by)).map_err(|TooMany| {
                let most = Count(GROUPS as u64);
                anyhow!("--by makes more than {most} groups; choose fields with fewer values, or export to parquet")
            })?
        };
        figures.totals.gaps.extend(input.scan.reader().damage().iter().map(Damage::gap));
        let row = |spans, cells| Row { spans, fields: &self.by, cells };
        let rows: Vec<_> = match self.by.is_empty() {
            true => figures
                .markers
                .iter()
                .filter(|it| it.is_span())
                .map(|it| row(it, &[][..]))
                .collect(),
            false => groups.iter().map(|Group { by, spans }| row(spans, by)).collect(),
        };
        if self.json {
            json::print(&document(&figures, &rows))?;
        } else {
            print(&figures, rows, &mut io::stdout().lock(), Palette::stdout())?;
        }
        input.note_losses();
        if !self.by.is_empty() && figures.totals.requests.as_ref().is_some_and(|it| it.left_out > 0)
        {
            input::note("the groups have only the requests that were kept");
        }
        input.note_uneven_sampling();
        input.close()
    }
}

fn check_field(catalog: &Catalog, markers: &[String], name: &str) -> anyhow::Result<()> {
    let fields = |of_spans: bool| {
        let classes = catalog
            .classes()
            .map(|it| it.1)
            .filter(move |it| (it.role != Role::Instant) == of_spans)
            .filter(|it| input::selects(markers, &it.name));
        classes.flat_map(|class| &class.fields).map(|field| &*field.name)
    };
    if name == "outcome" || fields(true).any(|it| it == name) {
        Ok(())
    } else if fields(false).any(|it| it == name) {
        bail!("--by groups spans, and only events that are no spans have a field {name:?}")
    } else {
        let which = if markers.is_empty() { "span" } else { "span that -e names" };
        bail!("no {which} has a field {name:?}{}", ust_filter::nearest::hint(name, fields(true)))
    }
}

/// The spans of one name, or those of them that have the same values.
struct Row<'a> {
    spans: &'a Marker,
    fields: &'a [String],
    cells: &'a [Cell],
}

impl Row<'_> {
    /// Such as `http/request route="/cart" status=500`.
    fn label(&self) -> String {
        let values = self.fields.iter().zip(self.cells).filter_map(|(field, cell)| match cell {
            Cell::Null => None,
            Cell::Duration(ns) => Some(format!(" {field}={}", Nanos(*ns))),
            _ => Some(format!(" {field}={}", cell_json(cell))),
        });
        values.fold(self.spans.name.clone(), |label, value| label + &value)
    }
}

/// Text, since a JSON value holds no number above 64 bits.
fn cell_json(cell: &Cell) -> Box<RawValue> {
    let push = |out: &mut Vec<u8>| match cell {
        Cell::Null => json::push_value(out, ust_ctf::Value::Null),
        Cell::Bool(truth) => json::push_value(out, ust_ctf::Value::Bool(*truth)),
        Cell::Integer(n) => json::push_value(out, ust_ctf::Value::I128(*n)),
        Cell::Huge(n) => json::push_value(out, ust_ctf::Value::U128(*n)),
        Cell::Duration(ns) => json::push_value(out, ust_ctf::Value::Duration(*ns)),
        Cell::Pointer(address) => json::push_value(out, ust_ctf::Value::Pointer(*address)),
        Cell::Float(bits) => json::push_value(out, ust_ctf::Value::F64(f64::from_bits(*bits))),
        Cell::Text(text) => json::push(out, text),
        Cell::List(cells) => json::push(out, &Vec::from_iter(cells.iter().map(cell_json))),
    };
    json::raw(push).expect("each of those is JSON")
}

#[derive(serde::Serialize)]
struct SpanEntry<'a> {
    #[serde(flatten)]
    figures: Value,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    by: BTreeMap<&'a str, Box<RawValue>>,
}

#[derive(serde::Serialize)]
struct Document<M, S> {
    events: u64,
    dropped: u64,
    overwritten: u64,
    filtered: u64,
    thinned: u64,
    incomplete: Vec<Gap>,
    #[serde(skip_serializing_if = "Option::is_none")]
    requests: Option<Value>,
    duration_ns: u64,
    markers: M,
    spans: S,
}

fn document<'a>(figures: &'a Figures, rows: &'a [Row<'a>]) -> impl serde::Serialize {
    let marker = move |marker: &'a Marker| {
        let intervals = &marker.intervals;
        let mut entry = json!({
            "name": marker.name,
            "count": marker.count,
            "dropped": marker.tally.dropped,
            "filtered": marker.tally.filtered,
            "thinned": marker.tally.thinned,
            "bytes": marker.bytes,
            "per_second": figures.per_second(marker.count),
            "hits_per_second": figures.per_second(marker.hits()),
        });
        if marker.is_periodic() {
            entry["interval"] = percentiles(intervals);
            entry["interval"]["jitter_ns"] = json!(intervals.standard_deviation().round() as u64);
        }
        entry
    };
    let span = |&Row { spans: marker, fields, cells }: &'a Row<'a>| {
        let mut entry = percentiles(&marker.durations);
        entry["name"] = json!(marker.name);
        entry["total_ns"] = json!(marker.durations.sum());
        entry["unfinished"] = json!(marker.unfinished);
        entry["begun_before"] = json!(marker.begun_before);
        for (key, count) in OUTCOMES.iter().zip(bad_outcomes(marker)) {
            entry[key] = json!(count);
        }
        if let Some(all) = &marker.all_durations {
            entry["with_left_out"] = percentiles(all);
            entry["with_left_out"]["failures"] = json!(marker.failures());
        }
        SpanEntry {
            figures: entry,
            by: fields.iter().map(|it| &**it).zip(cells.iter().map(cell_json)).collect(),
        }
    };
    Document {
        events: figures.events(),
        dropped: figures.totals.all.dropped,
        overwritten: figures.totals.overwritten,
        filtered: figures.totals.all.filtered,
        thinned: figures.totals.all.thinned,
        incomplete: figures.totals.gaps.clone(),
        requests: figures
            .totals
            .requests
            .as_ref()
            .map(|it| json!({"kept": it.kept, "left_out": it.left_out, "given_up": it.given_up})),
        duration_ns: figures.duration_ns,
        markers: LazyArray(figures.stored_markers().map(marker)),
        spans: LazyArray(rows.iter().map(span)),
    }
}

/// What [`bad_outcomes`] counts.
const OUTCOMES: [&str; 3] = ["errors", "panicked", "cancelled"];

fn bad_outcomes(spans: &Marker) -> [u64; 3] {
    [Outcome::Error, Outcome::Panicked, Outcome::Cancelled].map(|it| spans.outcomes[it as usize])
}

fn percentiles(times: &Distribution) -> Value {
    json!({
        "count": times.count(),
        "min_ns": times.min(),
        "mean_ns": times.mean().round() as u64,
        "p50_ns": times.quantile(0.5),
        "p90_ns": times.quantile(0.9),
        "p99_ns": times.quantile(0.99),
        "p999_ns": times.quantile(0.999),
        "max_ns": times.max(),
    })
}

fn print(
    figures: &Figures,
    mut rows: Vec<Row>,
    out: &mut impl Write,
    palette: Palette,
) -> io::Result<()> {
    let totals = &figures.totals;
    let (events, duration) = (Count(figures.events()).of("event"), Nanos(figures.duration_ns));
    write!(out, "{events} in {duration}, {} dropped", Count(totals.all.dropped))?;
    let others = [totals.overwritten, totals.all.filtered, totals.all.thinned];
    for (count, fate) in others.into_iter().zip(["overwritten", "filtered", "thinned"]) {
        if count > 0 {
            write!(out, ", {} {fate}", Count(count))?;
        }
    }
    writeln!(out, "{}", if totals.gaps.is_empty() { "" } else { "; incomplete" })?;

    rows.sort_by_key(|row| std::cmp::Reverse(row.spans.durations.sum()));
    marker_table(figures).print(out, palette)?;
    period_table(figures).print(out, palette)?;
    span_table(&rows).print(out, palette)?;
    for row in rows.iter().filter(|row| row.spans.durations.count() > 1).take(HISTOGRAMS) {
        writeln!(out, "\n{}", palette.paint(Ink::Bold, Plain(&row.label())))?;
        print_histogram(&row.spans.durations, out)?;
    }
    Ok(())
}

fn unless_zero(count: u64) -> String {
    if count == 0 { String::new() } else { Count(count).to_string() }
}

fn marker_table(figures: &Figures) -> Table {
    let titles =
        ["marker", "events", "rate", "bytes", "dropped", "filtered", "thinned", "rate of hits"];
    let mut table = Table::new(&titles);
    for marker in figures.stored_markers() {
        let rate = |count| figures.per_second(count).map(|rate| PerSecond(rate).to_string());
        let row = [
            Count(marker.count).to_string(),
            rate(marker.count).unwrap_or_default(),
            Bytes(marker.bytes).to_string(),
            Count(marker.tally.dropped).to_string(),
            unless_zero(marker.tally.filtered),
            unless_zero(marker.tally.thinned),
            rate(marker.hits()).filter(|_| marker.hits() > marker.count).unwrap_or_default(),
        ];
        table.row(&marker.name, row);
    }
    table
}

fn period_table(figures: &Figures) -> Table {
    let mut table = Table::new(&["periodic", "interval", "jitter", "min", "p99", "max"]);
    for Marker { name, intervals, .. } in figures.markers.iter().filter(|it| it.is_periodic()) {
        let jitter = intervals.standard_deviation().round() as u64;
        let [median, p99] = [0.5, 0.99].map(|at| intervals.quantile(at));
        let row = [median, jitter, intervals.min(), p99, intervals.max()];
        table.row(name, row.map(|ns| Nanos(ns).to_string()));
    }
    table
}

fn span_table(rows: &[Row]) -> Table {
    let titles = ["span", "count", "p50", "p90", "p99", "p99.9", "max"];
    let mut table = Table::new(&[&titles[..], &OUTCOMES, &["unfinished", "begun before"]].concat());
    let mut add = |label: &str, durations: &Distribution, counts: [u64; 5]| {
        let time = |at| match durations.count() {
            0 => "-".to_owned(),
            _ => Nanos(durations.quantile(at)).to_string(),
        };
        let (count, times) =
            (Count(durations.count()).to_string(), [0.5, 0.9, 0.99, 0.999, 1.0].map(time));
        table.row(label, [count].into_iter().chain(times).chain(counts.map(unless_zero)));
    };
    for row in rows {
        let (spans, [errors, panicked, cancelled]) = (row.spans, bad_outcomes(row.spans));
        add(
            &row.label(),
            &spans.durations,
            [errors, panicked, cancelled, spans.unfinished, spans.begun_before],
        );
        if let Some(all) = &spans.all_durations {
            add(&format!("  with those left out, {} failed", Count(spans.failures())), all, [0; 5]);
        }
    }
    table
}

/// A row for each step of 1, 2, 5, 10, ... nanoseconds.
fn print_histogram(times: &Distribution, out: &mut impl Write) -> io::Result<()> {
    const WIDTH: u64 = 40;
    let steps = (0..19).flat_map(|power| [1, 2, 5].map(|digit| digit * 10u64.pow(power)));
    let edges: Vec<_> = [0].into_iter().chain(steps).collect();
    let row_of = |ns| edges.partition_point(|&edge| edge <= ns) - 1;
    let mut rows = vec![0; edges.len()];
    times.counts().into_iter().for_each(|(ns, count)| rows[row_of(ns)] += count);
    let tallest = rows.iter().copied().max().unwrap_or(1);
    let digits = Count(tallest).to_string().len();
    for row in row_of(times.min())..=row_of(times.max()) {
        // Rounding up keeps a lone outlier in sight.
        let eighths = (rows[row] * WIDTH * 8).div_ceil(tallest) as usize;
        let tip = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8];
        let (from, count, bar) = (Nanos(edges[row]), Count(rows[row]), "█".repeat(eighths / 8));
        writeln!(out, "{}", format!("  >= {from:>6}  {count:>digits$} {bar}{tip}").trim_end())?;
    }
    Ok(())
}
