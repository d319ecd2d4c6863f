//! One slow span in words: what it was, what sets it apart, and its timeline.

use std::collections::BTreeSet;

use ust_analysis::Catalog;
use ust_analysis::sched::State;
use ust_analysis::slow::{Case, Clue, Moment, Oddity, Usage};
use ust_ctf::{Role, Value};

use crate::plain::Plain;
use crate::render::style::{Ink, Palette};
use crate::render::units::{Count, Nanos, Percent, Ratio};
use crate::render::{Lines, value};

/// A longer timeline is cut down to its ends, its longest gaps and its odd events.
const WHOLE_TIMELINE: usize = 16;
const CLUES: usize = 6;
const FUNCTIONS: usize = 3;

pub struct Story<'a> {
    catalog: &'a Catalog,
    palette: Palette,
    lines: Lines,
}

impl<'a> Story<'a> {
    pub fn new(catalog: &'a Catalog, palette: Palette) -> Self {
        Self { catalog, palette, lines: Lines::new(palette) }
    }

    pub fn tell(&mut self, rank: usize, case: &Case) -> String {
        let mut lines = vec![self.heading(rank, case), self.place(case)];
        let mut facts: Vec<_> =
            case.clues.iter().take(CLUES).map(|it| self.clue(it, case)).collect();
        facts.extend(case.usage.iter().flat_map(usage));
        for (label, fact) in facts {
            let label = self.palette.paint(Ink::Bold, format_args!("{label:<8}"));
            lines.push(format!("{label}{}", Plain(&fact)));
        }
        lines.extend(self.timeline(case));
        format!("{}{}\n", if rank > 1 { "\n" } else { "" }, lines.join("\n   "))
    }

    fn heading(&mut self, rank: usize, case: &Case) -> String {
        let duration = self.palette.paint(Ink::Alert, Nanos(case.duration_ns));
        let heading = format!("{rank}. {duration}  {}", self.lines.message(&case.begin.event()));
        if case.peers < 2 {
            return heading;
        }
        let ratio = Ratio(case.duration_ns as f64 / case.typical_ns.max(1) as f64);
        let (typical, peers) = (Nanos(case.typical_ns), Count(case.peers));
        format!("{heading}  ({ratio} the median of {peers}, {typical})")
    }

    fn place(&self, case: &Case) -> String {
        let (begin, catalog) = (case.begin.event(), self.catalog);
        let thread = catalog.thread(&begin);
        let elapsed = catalog.wall_ns(&begin).saturating_sub(catalog.start_wall_ns()) as f64 / 1e9;
        let mut place = format!("at {elapsed:.6}s in {}/{}", begin.pid, begin.tid);
        if let Some(name) = catalog.thread_name(thread).or(catalog.process_name(thread.process)) {
            place += &format!(" ({name})");
        }
        if catalog.has_many_hosts() {
            place += &format!(" on {}", catalog.header(thread.process).host);
        }
        self.palette.paint(Ink::Faint, Plain(&place))
    }

    fn clue(&self, clue: &Clue, case: &Case) -> (&'static str, String) {
        let name = |marker| self.catalog.name(marker);
        let among = |marker, spans| {
            format!("{} is in {} of {} such spans", name(marker), Count(spans), Count(case.peers))
        };
        match *clue {
            Clue::Step { step, ns, typical_ns } => {
                let after = step.after.map(|marker| format!(", after {}", name(marker)));
                let usual = match typical_ns {
                    _ if case.peers < 2 => String::new(),
                    0 => " (most spans skip this)".to_owned(),
                    _ => format!(" (typically {})", Nanos(typical_ns)),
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
            Clue::Value { ref event, field, oddity } => {
                let event = event.event();
                let odd = event.values().nth(field).map(|(_, value)| value);
                let (name, field) = (&event.class.name, &event.class.fields[field].name);
                let what = format!("{name} {field}={}", odd.map(value::text).unwrap_or_default());
                match (oddity, odd) {
                    (Oddity::Rare { count, of }, _) => {
                        ("rare", format!("{what} is in {} of {} events", Count(count), Count(of)))
                    }
                    (Oddity::Large { typical }, Some(Value::Duration(_))) => {
                        ("large", format!("{what} (typically {})", Nanos(typical)))
                    }
                    (Oddity::Large { typical }, _) => {
                        ("large", format!("{what} (typically {typical})"))
                    }
                }
            }
        }
    }

    fn timeline(&mut self, case: &Case) -> Vec<String> {
        let (palette, start) = (self.palette, case.begin.event().ts);
        // A child's begin shows its duration, so its end needs no line.
        let moments: Vec<_> =
            case.timeline.iter().filter(|it| it.event.event().class.role != Role::End).collect();
        let offset =
            |ns| palette.paint(Ink::Faint, format_args!("{:>8}", format!("+{}", Nanos(ns))));
        let skip = |count| format!("{:>8}  {}", "...", Count(count).of("more event"));
        let (mut lines, mut next) = (Vec::new(), 0);
        for index in highlights(&moments, start + case.duration_ns) {
            if index > next {
                lines.push(skip((index - next) as u64));
            }
            next = index + 1;
            let Moment { event, depth, duration_ns, is_odd } = moments[index];
            let event = event.event();
            let (at, indent) = (offset(event.ts.saturating_sub(start)), 2 * depth.min(&20));
            let took = match (duration_ns, event.class.role) {
                (Some(ns), _) => format!("  [{}]", Nanos(*ns)),
                (None, Role::Begin) => "  [unfinished]".to_owned(),
                (None, _) => String::new(),
            };
            let flag = if *is_odd { palette.paint(Ink::Alert, "  <--") } else { String::new() };
            lines.push(format!("{at}  {:indent$}{}{took}{flag}", "", self.lines.message(&event)));
        }
        if case.omitted > 0 {
            lines.push(skip(case.omitted));
        }
        if !lines.is_empty() {
            lines.push(format!("{}  end", offset(case.duration_ns)));
        }
        lines
    }
}

/// The indices of the moments that are worth a line, in a span that lasts until `end`.
fn highlights(moments: &[&Moment], end: u64) -> BTreeSet<usize> {
    const EACH: usize = 3;
    let all = 0..moments.len();
    if moments.len() <= WHOLE_TIMELINE {
        return all.collect();
    }
    let ts = |index: usize| moments.get(index).map_or(end, |moment| moment.event.event().ts);
    let mut by_gap: Vec<_> = all.clone().collect();
    by_gap.sort_by_key(|&index| std::cmp::Reverse(ts(index + 1).saturating_sub(ts(index))));
    let gaps = by_gap.into_iter().take(EACH).flat_map(|index| [index, index + 1]);
    let odd = all.clone().filter(|&index| moments[index].is_odd).take(EACH);
    let ends = all.clone().take(EACH).chain(all.clone().rev().take(EACH));
    ends.chain(gaps).chain(odd).filter(|index| all.contains(index)).collect()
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
    let counters = usage.counters.iter().map(|(name, rise)| {
        if name == "task-clock" {
            format!("{} {name}", Nanos(*rise))
        } else {
            format!("{} {name}", Count(*rise))
        }
    });
    let facts = [("cpu", states.collect()), ("hot", hot), ("used", counters.collect())];
    let known = facts.into_iter().filter(|(_, parts)| !parts.is_empty());
    known.map(|(label, parts)| (label, parts.join(", "))).collect()
}
