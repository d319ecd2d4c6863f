//! `ustctl slow`: the slowest spans, and why.

pub mod cause;
mod text;
mod verdict;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::bail;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use ust_analysis::Catalog;
use ust_analysis::limits::{RANKED_DEPTH, TooDeep};
use ust_analysis::sched::State;
use ust_analysis::slow::{self, Clue, Outlier, Report, SlowSpan};

use self::cause::Wording;
use self::text::SlowText;
use super::choice::Choice;
use super::input::{self, Input};
use crate::render::style::Palette;
use crate::render::units::Count;
use crate::render::{Records, TraceContext, json};

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  ustctl slow my-trace -e http/request -n 3")]
#[command(mut_arg("markers", |it| it.help("Rank the spans of these names [default: the outermost spans]")))]
pub struct Slow {
    /// Traces, or folders of traces, to merge [default: the latest trace]
    #[arg(value_name = "DIR")]
    dirs: Vec<PathBuf>,
    #[command(flatten)]
    choice: Choice,
    /// How many spans to show
    #[arg(short = 'n', value_name = "N", default_value_t = 10)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Print one JSON array
    #[arg(long)]
    json: bool,
}

impl Slow {
    pub fn run(self) -> anyhow::Result<()> {
        let mut input = Input::open(&self.dirs, &self.choice, ust_analysis::CallsAs::Spans)?;
        let (catalog, Choice { markers, requests, .. }) =
            (input.scan.catalog(), &input.choice.clone());
        let markers = if markers.is_empty() { &requests.roots } else { markers };
        let named = |name: &str| input::selects(markers, name);
        let wanted = (!markers.is_empty()).then_some(&named as &dyn Fn(&str) -> bool);
        let report = input.with_progress(|scan| slow::report(scan, wanted, self.limit as usize));
        let report = match report {
            Ok(report) => report,
            Err(TooDeep) => bail!(
                "the ranked spans lie within each other too deeply: more than {RANKED_DEPTH} around the average event; choose a smaller -n, or other spans with -e"
            ),
        };

        let reader = input.scan.reader();
        let totals = reader.totals();
        let is_incomplete =
            totals.all.dropped > 0 || !totals.gaps.is_empty() || !reader.damage().is_empty();
        if self.json {
            let trace_contexts = input::trace_contexts(&catalog);
            let entry = |span| entry(&report, span, &catalog, &trace_contexts, is_incomplete);
            json::print(&report.spans.iter().map(entry).collect::<Result<Vec<_>, _>>()?)?;
        } else {
            let (palette, wording) = (Palette::stdout(), Wording::new(&catalog));
            let (mut text, mut out) = (SlowText::new(&catalog, palette), io::stdout().lock());
            if !report.spans.is_empty() {
                out.write_all(verdict::render(&report, &wording, palette).as_bytes())?;
            }
            for (rank, span) in (1..).zip(&report.spans) {
                let cause = wording.explanation(&report.explanations[span.rank]);
                out.write_all(text.render(rank, span, cause).as_bytes())?;
            }
        }
        for &wrapper in &report.wrappers {
            let name = catalog.name(wrapper);
            input::note(format_args!("ranked the spans within {name}; -e {name} shows it whole"));
        }
        if report.unfinished > 0 {
            input::note(format_args!(
                "not ranked: {}",
                Count(report.unfinished).of("unfinished span")
            ));
        }
        if report.spans.is_empty() && input.scan.selects_part() {
            input::note("no whole span to rank among those that were chosen");
        } else if report.spans.is_empty() {
            input::note(
                "no span to rank; spans come from trace_span and #[ust::instrument], or from two events by --pair",
            );
        }
        input.note_losses();
        input.close()
    }
}

#[derive(serde::Serialize)]
struct Entry {
    #[serde(flatten)]
    figures: Value,
    fields: Box<RawValue>,
    clues: Vec<ClueEntry>,
    events: Vec<Box<RawValue>>,
}

#[derive(serde::Serialize)]
struct ClueEntry {
    #[serde(flatten)]
    figures: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Box<RawValue>>,
}

/// An event's fields, as an object. A number above 64 bits is text here, where it would lose digits.
fn fields(event: &ust_ctf::Event) -> Value {
    let value = |value| match value {
        ust_ctf::Value::U128(n) if n > u64::MAX.into() => n.to_string().into(),
        ust_ctf::Value::I128(n) if i64::try_from(n).is_err() => n.to_string().into(),
        _ => json::raw(|out| json::push_value(out, value))
            .and_then(|it| it.get().parse())
            .unwrap_or_default(),
    };
    Value::Object(event.values().map(|(field, it)| (field.name.clone(), value(it))).collect())
}

fn entry(
    report: &Report,
    span: &SlowSpan,
    catalog: &Catalog,
    trace_contexts: &[TraceContext],
    is_incomplete: bool,
) -> serde_json::Result<Entry> {
    let begin = span.begin.event();
    let mut figures = json!({
        "name": begin.class.name,
        "ts": begin.ts,
        "duration_ns": span.duration_ns,
        "pid": begin.pid,
        "tid": begin.tid,
        "host": catalog.journals()[begin.trace].header.host,
        "wall_ns": catalog.wall_ns(&begin),
        "span_id": begin.span_id().map(|id| id.to_string()),
        "typical_ns": span.typical_ns,
        "peers": span.peers,
        "incomplete": is_incomplete,
        "events_omitted": span.omitted,
    });
    if let Some(trace_id) = span.trace_id {
        figures["trace_id"] = trace_id.to_string().into();
    }
    if span.outcome != ust_ctf::Outcome::Ok {
        figures["outcome"] = span.outcome.name().into();
    }
    let (explanation, wording) = (&report.explanations[span.rank], Wording::new(catalog));
    figures["cause"] = wording.json(&explanation.cause);
    figures["cause_text"] = wording.explanation(explanation).into();
    if let Some(held) = &explanation.held_open {
        let name = &held.child.event().class.name;
        figures["held_open_by"] = json!({"name": name, "done_after_ns": held.done_after_ns});
    }
    if let Some(group) = explanation.group {
        figures["verdict"] = verdict::json(report, group, &wording);
    }
    if let Some(usage) = &span.usage {
        if let Some(split) = usage.split {
            for state in [State::Running, State::Preempted, State::Blocked] {
                figures[format!("{}_ns", state.name())] = json!(split.ns(state));
            }
        }
        let function = |(name, samples): &(_, u64)| json!({"name": name, "samples": samples});
        figures["functions"] = usage.functions.iter().map(function).collect();
        let counters = usage.counters.iter().map(|(name, rise)| (name.clone(), json!(rise)));
        figures["context"] = counters.collect::<Map<_, _>>().into();
    }
    let mut records = Records::default();
    let events = span.timeline.iter().map(|entry| {
        let event = entry.event.event();
        json::raw(|out| {
            records.push(&event, &Default::default(), &trace_contexts[event.trace], out)
        })
    });
    let events = events.collect::<Result<_, _>>()?;
    let clues =
        span.clues.iter().map(|clue| clue_entry(clue, catalog)).collect::<Result<_, _>>()?;
    Ok(Entry { figures, fields: json::raw(|out| records.push_fields(&begin, out))?, clues, events })
}

fn clue_entry(clue: &Clue, catalog: &Catalog) -> serde_json::Result<ClueEntry> {
    let name = |marker| catalog.name(marker);
    let mut value = None;
    let figures = match *clue {
        Clue::Step { step, ns, typical_ns } => {
            let (span, after) = (name(step.span), step.after.map(name));
            json!({"kind": "step", "name": span, "after": after, "ns": ns, "typical_ns": typical_ns})
        }
        Clue::RareEvent { marker, spans } => {
            json!({"kind": "rare_event", "name": name(marker), "spans": spans})
        }
        Clue::MissingEvent { marker, spans } => {
            json!({"kind": "missing_event", "name": name(marker), "spans": spans})
        }
        Clue::ManyEvents { marker, count, typical } => {
            json!({"kind": "many_events", "name": name(marker), "count": count, "typical": typical})
        }
        Clue::Value { ref event, field, outlier } => {
            let event = event.event();
            if let Some((_, outlying)) = event.values().nth(field) {
                value = Some(json::raw(|out| json::push_value(out, outlying))?);
            }
            let (name, field) = (&event.class.name, &event.class.fields[field].name);
            match outlier {
                Outlier::Rare { count, of } => {
                    json!({"kind": "rare_value", "name": name, "field": field, "count": count, "of": of})
                }
                Outlier::Large { typical } => {
                    json!({"kind": "large_value", "name": name, "field": field, "typical": typical})
                }
            }
        }
    };
    Ok(ClueEntry { figures, value })
}
