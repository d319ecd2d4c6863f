//! The slow spans by cause, in words and as JSON.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use ust_analysis::cause::CauseKind;
use ust_analysis::slow::{Common, Explanation, Group, Report};

use super::cause::Wording;
use crate::plain::Plain;
use crate::render::style::{Ink, Palette};
use crate::render::units::{Count, Nanos, Percent};
use crate::render::value;

/// The rest are summed up in one line.
const GROUPS: usize = 5;
const VICTIM_KINDS: usize = 3;
const NOISE: &str = "nobody to blame: these delays are as short and scattered as a busy machine's";

pub fn render(report: &Report, wording: &Wording, palette: Palette) -> String {
    let verdict = &report.verdict;
    let title = palette.paint(Ink::Bold, "Verdict");
    if verdict.spans == 0 {
        return format!("{title}: no span is much slower than the others of its name.\n");
    }
    let (spans, excess) = (Count(verdict.spans as u64).of("slow span"), Nanos(verdict.excess_ns));
    let mut lines = vec![format!("{title}: {spans} took {excess} more than usual.")];
    let share = |ns: u64| Percent(ns as f64 / verdict.excess_ns.max(1) as f64).to_string();
    let blamed = verdict.groups.iter().take_while(|group| group.is_blamed).count();
    let (shown, rest) = verdict.groups.split_at(blamed.min(GROUPS));
    for group in shown {
        let share = palette.paint(Ink::Alert, format_args!("{:>4}", share(group.excess_ns)));
        lines.push(format!("{share}  {}", Plain(&wording.explanation(example(report, group)))));
        let facts = [victims(report, group)]
            .into_iter()
            .chain(group.common.iter().map(|it| common(it, group)));
        lines.extend(facts.map(|fact| format!("      {}", Plain(&fact))));
    }
    let is_unknown = |group: &&Group| {
        example(report, group).cause.kind == CauseKind::Unknown && !group.is_blamed
    };
    let mut sum_up = |groups: Vec<&Group>, words: String| {
        if !groups.is_empty() {
            let spans = Count(groups.iter().map(|it| it.members.len() as u64).sum()).of("span");
            let share = share(groups.iter().map(|it| it.excess_ns).fold(0, u64::saturating_add));
            lines.push(format!("{share:>4}  {} ({spans})", Plain(&words)));
        }
    };
    sum_up(rest.iter().filter(|it| it.is_blamed).collect(), "other causes".to_owned());
    sum_up(rest.iter().filter(|it| !it.is_blamed && !is_unknown(it)).collect(), NOISE.to_owned());
    for group in rest.iter().filter(is_unknown) {
        let advice = example(report, group).cause.detail.missing.map(|it| wording.advice(it));
        sum_up(vec![group], format!("unknown: {}", advice.unwrap_or_default()));
    }
    lines.extend(rest.iter().filter(is_unknown).flat_map(|group| {
        group.common.iter().map(move |it| format!("      {}", Plain(&common(it, group))))
    }));
    lines.join("\n") + "\n"
}

fn example<'a>(report: &'a Report, group: &Group) -> &'a Explanation {
    &report.explanations[group.members[0]]
}

/// Such as "41 spans in 9 stalls: 12 lock in cache/get, 29 worker_busy".
fn victims(report: &Report, group: &Group) -> String {
    let mut counts = BTreeMap::<_, u64>::new();
    for &member in &group.members {
        let cause = &report.explanations[member].cause;
        let span = cause.span.as_ref().map_or("", |begin| &begin.event().class.name);
        let how = match (cause.kind, &cause.culprit) {
            (CauseKind::WorkerBusy, _) => "for want of a worker".to_owned(),
            (CauseKind::Await, Some(_)) => format!("queued in {span}"),
            _ => format!("in {span}"),
        };
        *counts.entry(how).or_default() += 1;
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    let hows =
        counts.iter().take(VICTIM_KINDS).map(|(how, count)| format!("{} {how}", Count(*count)));
    let (spans, stalls) =
        (Count(group.members.len() as u64).of("span"), Count(group.stalls as u64).of("stall"));
    format!("{spans} in {stalls}: {}", hows.collect::<Vec<_>>().join(", "))
}

/// Such as "9 of 10 have id=137".
fn common(common: &Common, group: &Group) -> String {
    let event = common.example.event();
    let Some((field, value)) = event.values().nth(common.field) else { return String::new() };
    let (name, what) = (&event.class.name, format!("{}={}", field.name, value::text(value)));
    let usual = format!("{:.1}% of all {name}", common.usual_share * 100.0);
    match common.members * 2 > group.members.len() {
        true => {
            format!("{} of {} have {what}, against {usual}", common.members, group.members.len())
        }
        false => format!(
            "{} of {} stalls have {name} {what}, against {usual}",
            common.stalls, group.stalls
        ),
    }
}

/// What a span's entry says of its group.
pub fn json(report: &Report, index: usize, wording: &Wording) -> Value {
    let group = &report.verdict.groups[index];
    let common = |common: &Common| {
        let event = common.example.event();
        let field = &event.class.fields[common.field].name;
        json!({
            "name": event.class.name,
            "field": field,
            "value": super::fields(&event)[field],
            "spans": common.members,
            "stalls": common.stalls,
            "usual_share": common.usual_share,
        })
    };
    let example = example(report, group);
    let is_noise = !group.is_blamed && example.cause.kind != CauseKind::Unknown;
    json!({
        "rank": index + 1,
        "blamed": group.is_blamed,
        "text": if is_noise { NOISE.to_owned() } else { wording.explanation(example) },
        "share": group.excess_ns as f64 / report.verdict.excess_ns.max(1) as f64,
        "excess_ns": group.excess_ns,
        "spans": group.members.len(),
        "stalls": group.stalls,
        "common": group.common.iter().map(common).collect::<Value>(),
    })
}
