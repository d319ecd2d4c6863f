//! One slow span in words: what it was, what sets it apart, and its timeline.

use std::collections::BTreeSet;

use ust_analysis::Catalog;
use ust_analysis::sched::State;
use ust_analysis::slow::{Clue, Outlier, SlowSpan, TimelineEntry, Usage};
use ust_ctf::{Role, Value};

use crate::plain::Plain;
use crate::render::style::{Ink, Palette};
use crate::render::units::{Count, Nanos, Percent, Ratio};
use crate::render::{Lines, value};

/// A longer timeline is cut down to its ends, its longest gaps and the events that stand out.
const WHOLE_TIMELINE: usize = 16;
const CLUES: usize = 6;
const FUNCTIONS: usize = 3;

pub struct SlowText<'a> {
    catalog: &'a Catalog,
    palette: Palette,
    lines: Lines,
}

impl<'a> SlowText<'a> {
    pub fn new(catalog: &'a Catalog, palette: Palette) -> Self {
        Self { catalog, palette, lines: Lines::new(palette) }
    }

    pub fn render(&mut self, rank: usize, span: &SlowSpan, cause: String) -> String {
        let mut lines = vec![self.heading(rank, span), self.place(span)];
        let mut facts = vec![("cause", cause)];
        facts.extend(span.clues.iter().take(CLUES).map(|it| self.clue(it, span)));
        facts.extend(span.usage.iter().flat_map(usage));
        for (label, fact) in facts {
            let label = self.palette.paint(Ink::Bold, format_args!("{label:<8}"));
            lines.push(format!("{label}{}", Plain(&fact)));
        }
        lines.extend(self.timeline(span));
        format!("\n{}\n", lines.join("\n   "))
    }

    fn heading(&mut self, rank: usize, span: &SlowSpan) -> String {
        let duration = self.palette.paint(Ink::Alert, Nanos(span.duration_ns));
        let mut heading =
            format!("{rank}. {duration}  {}", self.lines.message(&span.begin.event()));
        if span.outcome != ust_ctf::Outcome::Ok {
            heading += &format!("  [{}]", self.palette.paint(Ink::Alert, span.outcome.name()));
        }
        if span.peers < 2 {
            return heading;
        }
        let ratio = Ratio(span.duration_ns as f64 / span.typical_ns.max(1) as f64);
        let (typical, peers) = (Nanos(span.typical_ns), Count(span.peers));
        format!("{heading}  ({ratio} the median of {peers}, {typical})")
    }

    fn place(&self, span: &SlowSpan) -> String {
        let (begin, catalog) = (span.begin.event(), self.catalog);
        let thread = catalog.thread(&begin);
        let elapsed = catalog.wall_ns(&begin).saturating_sub(catalog.start_wall_ns()) as f64 / 1e9;
        let mut place = format!("at {elapsed:.6}s in {}/{}", begin.pid, begin.tid);
        if let Some(name) = catalog.thread_name(thread).or(catalog.process_name(thread.process)) {
            place += &format!(" ({name})");
        }
        if catalog.has_many_hosts() {
            place += &format!(" on {}", catalog.header(thread.process).host);
        }
        place.extend(span.trace_id.map(|id| format!(", trace_id {id}")));
        self.palette.paint(Ink::Faint, Plain(&place))
    }

    fn clue(&self, clue: &Clue, span: &SlowSpan) -> (&'static str, String) {
        let name = |marker| self.catalog.name(marker);
        let among = |marker, spans| {
            format!("{} is in {} of {} such spans", name(marker), Count(spans), Count(span.peers))
        };
        match *clue {
            Clue::Step { step, ns, typical_ns } => {
                let after = step.after.map(|marker| format!(", after {}", name(marker)));
                let usual = match typical_ns {
                    _ if span.peers < 2 => String::new(),
                    None => String::new(),
                    Some(0) => " (most spans skip this)".to_owned(),
                    Some(ns) => format!(" (typically {})", Nanos(ns)),
                };
                let (span, after) = (name(step.span), after.unwrap_or_default());
                ("step", format!("{} in {span}{after}{usual}", Nanos(ns)))
            }
            Clue::RareEvent { marker, spans } => ("rare", among(marker, spans)),
            Clue::MissingEvent { marker, spans } => ("missing", among(marker, spans)),
            Clue::ManyEvents { marker, count, typical } => {
                let (count, typical) = (Count(count), Count(typical));
                ("many", format!("{count} of {} (typically {typical})", name(marker)))
            }
            Clue::Value { ref event, field, outlier } => {
                let event = event.event();
                let value = event.values().nth(field).map(|(_, value)| value);
                let (name, field) = (&event.class.name, &event.class.fields[field].name);
                let what = format!("{name} {field}={}", value.map(value::text).unwrap_or_default());
                match (outlier, value) {
                    (Outlier::Rare { count, of }, _) => {
                        ("rare", format!("{what} is in {} of {} events", Count(count), Count(of)))
                    }
                    (Outlier::Large { typical }, Some(Value::Duration(_))) => {
                        ("large", format!("{what} (typically {})", Nanos(typical)))
                    }
                    (Outlier::Large { typical }, _) => {
                        ("large", format!("{what} (typically {typical})"))
                    }
                }
            }
        }
    }

    fn timeline(&mut self, span: &SlowSpan) -> Vec<String> {
        let (palette, start) = (self.palette, span.begin.event().ts);
        // A child's begin shows its duration, so its end needs no line.
        let entries: Vec<_> =
            span.timeline.iter().filter(|it| it.event.event().class.role != Role::End).collect();
        let offset =
            |ns| palette.paint(Ink::Faint, format_args!("{:>8}", format!("+{}", Nanos(ns))));
        let skip = |count| format!("{:>8}  {}", "...", Count(count).of("more event"));
        let (mut lines, mut next) = (Vec::new(), 0);
        for index in highlights(&entries, start + span.duration_ns) {
            if index > next {
                lines.push(skip((index - next) as u64));
            }
            next = index + 1;
            let TimelineEntry { event, depth, duration_ns, stands_out } = entries[index];
            let event = event.event();
            let (at, indent) = (offset(event.ts.saturating_sub(start)), 2 * depth.min(&20));
            let took = match (duration_ns, event.class.role) {
                (Some(ns), _) => format!("  [{}]", Nanos(*ns)),
                (None, Role::Begin) => "  [unfinished]".to_owned(),
                (None, Role::Late) => "  [record]".to_owned(),
                (None, _) => String::new(),
            };
            let flag = if *stands_out { palette.paint(Ink::Alert, "  <--") } else { String::new() };
            lines.push(format!("{at}  {:indent$}{}{took}{flag}", "", self.lines.message(&event)));
        }
        if span.omitted > 0 {
            lines.push(skip(span.omitted));
        }
        if !lines.is_empty() {
            lines.push(format!("{}  end", offset(span.duration_ns)));
        }
        lines
    }
}

/// The indices of the entries that are worth a line, in a span that lasts until `end`.
fn highlights(entries: &[&TimelineEntry], end: u64) -> BTreeSet<usize> {
    const EACH: usize = 3;
    let all = 0..entries.len();
    if entries.len() <= WHOLE_TIMELINE {
        return all.collect();
    }
    let ts = |index: usize| entries.get(index).map_or(end, |entry| entry.event.event().ts);
    let mut by_gap: Vec<_> = all.clone().collect();
    by_gap.sort_by_key(|&index| std::cmp::Reverse(ts(index + 1).saturating_sub(ts(index))));
    let gaps = by_gap.into_iter().take(EACH).flat_map(|index| [index, index + 1]);
    let outliers = all.clone().filter(|&index| entries[index].stands_out).take(EACH);
    let ends = all.clone().take(EACH).chain(all.clone().rev().take(EACH));
    ends.chain(gaps).chain(outliers).filter(|index| all.contains(index)).collect()
}

fn usage(usage: &Usage) -> Vec<(&'static str, String)> {
    let states = usage.split.iter().flat_map(|split| {
        let states = [State::Running, State::Preempted, State::Blocked];
        states.map(|state| format!("{} {}", Nanos(split.ns(state)), state.name()))
    });
    let samples: u64 = usage.functions.iter().map(|(_, samples)| samples).sum();
    let hottest = usage.functions.iter().take(FUNCTIONS);
    let mut hot: Vec<_> = hottest
        .map(|(name, count)| format!("{} {name}", Percent(*count as f64 / samples as f64)))
        .collect();
    if let Some(last) = hot.last_mut() {
        *last += &format!(" (of {})", Count(samples).of("sample"));
    }
    let counters = usage.counters.iter().map(|(name, rise)| match *rise {
        None => format!("{name} unavailable"),
        Some(ns) if name == "task-clock" => format!("{} {name}", Nanos(ns)),
        Some(count) => format!("{} {name}", Count(count)),
    });
    let facts = [("cpu", states.collect()), ("hot", hot), ("used", counters.collect())];
    let known = facts.into_iter().filter(|(_, parts)| !parts.is_empty());
    known.map(|(label, parts)| (label, parts.join(", "))).collect()
}
