//! Finds the field values that a group's stalls have in common, and that other spans seldom have.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use ust_ctf::{Event, OwnedEvent};
use ust_requests::Kind;

use super::norms::fingerprint;
use super::report::{Common, Explanation, Group};
use super::verdict::stalls;
use crate::catalog::{Catalog, MarkerId};
use crate::cause::{Cause, CauseKind, Detail};
use crate::scan::Scan;

/// A value is reported only if chance would give it this seldom.
const CHANCE: f64 = 0.001;
const MAX_REPORTED: usize = 3;

/// A span's name, the name of one of its fields, and the fingerprint of a value.
type Trait = (MarkerId, String, u64);

/// By the name of a field and the fingerprint of a value.
type ValueCounts<'a> = HashMap<(&'a str, u64), u64>;

struct Candidate {
    common: Common,
    /// How many spans of that name an average stall has, any of which might have it by chance.
    spans_per_stall: f64,
}

/// It takes a pass, unless no group has anything in common.
pub fn find(scan: &mut Scan, explanations: &mut [Explanation], groups: &mut [Group]) {
    let (catalog, tallies) = (scan.catalog(), scan.reader().totals().by_marker);
    let mut candidates =
        Vec::from_iter(groups.iter().map(|group| candidates(&catalog, explanations, group)));
    // What a filter has let through says nothing of how common a value is.
    let is_filtered = |marker| tallies.get(catalog.name(marker)).is_some_and(|it| it.filtered > 0);
    candidates.iter_mut().for_each(|found| found.retain(|key, _| !is_filtered(key.0)));
    let shares = shares(scan, candidates.iter().flat_map(BTreeMap::keys));
    for (group, candidates) in groups.iter_mut().zip(candidates) {
        let mut found = Vec::new();
        for (key, Candidate { common, spans_per_stall }) in candidates {
            let chance =
                chance(common.stalls, group.stalls, (shares[&key] * spans_per_stall).min(1.0));
            if chance < CHANCE {
                let common = Common { usual_share: shares[&key], ..common };
                found.push((chance, key, common));
            }
        }
        found.sort_by(|a, b| a.0.total_cmp(&b.0));
        for &member in &group.members {
            queue_behind(&catalog, &mut explanations[member].cause, found.iter().map(|it| &it.1));
        }
        group.common = found.into_iter().take(MAX_REPORTED).map(|it| it.2).collect();
    }
}

fn traits<'a>(
    catalog: &Catalog,
    event: &Event<'a>,
) -> impl Iterator<Item = (Trait, usize)> + use<'a> {
    let marker = catalog.meaning(event).0;
    let fields = event.values().zip(0..);
    fields.filter_map(move |((field, value), index)| {
        Some(((marker, field.name.clone(), fingerprint(value)?), index))
    })
}

/// The values that at least two stalls have, and half of them.
fn candidates(
    catalog: &Catalog,
    explanations: &[Explanation],
    group: &Group,
) -> BTreeMap<Trait, Candidate> {
    let (mut found, mut spans_by_name) =
        (BTreeMap::<Trait, Common>::new(), HashMap::<MarkerId, usize>::default());
    let own_begins = |&index: &usize| {
        let explanation: &Explanation = &explanations[index];
        [&explanation.begin].into_iter().chain(&explanation.cause.span)
    };
    let others_begins = |&index: &usize| {
        let chain = explanations[index].cause.chain();
        chain.flat_map(|cause| cause.span.iter().chain(&cause.detail.together))
    };
    for stall in stalls(explanations, &group.members) {
        let begins = stall.iter().flat_map(own_begins).chain(stall.iter().flat_map(others_begins));
        let by_span = |begin: &OwnedEvent| (begin.event().pid, begin.event().span_id());
        let mut seen = BTreeSet::new();
        for begin in BTreeMap::from_iter(begins.map(|begin| (by_span(begin), begin))).into_values()
        {
            *spans_by_name.entry(catalog.meaning(&begin.event()).0).or_default() += 1;
            for (key, field) in
                traits(catalog, &begin.event()).filter(|it| seen.insert(it.0.clone()))
            {
                let new = || Common {
                    example: begin.clone(),
                    field,
                    members: 0,
                    stalls: 0,
                    usual_share: 0.0,
                };
                found.entry(key).or_insert_with(new).stalls += 1;
            }
        }
    }
    found.retain(|_, common| common.stalls >= 2 && common.stalls * 2 >= group.stalls);
    for member in &group.members {
        let own =
            own_begins(member).flat_map(|begin| traits(catalog, &begin.event()).map(|it| it.0));
        for key in BTreeSet::from_iter(own) {
            found.entry(key).and_modify(|common| common.members += 1);
        }
    }
    let candidate = |(key, common): (Trait, Common)| {
        let spans_per_stall = spans_by_name[&key.0] as f64 / group.stalls as f64;
        (key, Candidate { common, spans_per_stall })
    };
    found.into_iter().map(candidate).collect()
}

/// For each, the share of the spans of its name that have it.
fn shares<'a>(scan: &mut Scan, wanted: impl Iterator<Item = &'a Trait>) -> BTreeMap<Trait, f64> {
    let catalog = scan.catalog();
    // By name: how many spans there are, and how many have each value.
    let mut counts = HashMap::<MarkerId, (u64, ValueCounts)>::default();
    for (marker, field, value) in wanted {
        counts.entry(*marker).or_default().1.insert((field, *value), 0);
    }
    if !counts.is_empty() {
        scan.pass_all(|event| {
            let (marker, kind @ (Kind::Begin | Kind::Late)) = catalog.meaning(event) else {
                return;
            };
            let Some((spans, by_value)) = counts.get_mut(&marker) else { return };
            *spans += u64::from(kind == Kind::Begin);
            for (&(field, value), count) in by_value {
                *count += u64::from(event.value(field).and_then(fingerprint) == Some(value));
            }
        });
    }
    let of_name = |(marker, (spans, by_value)): (MarkerId, (u64, ValueCounts<'a>))| {
        by_value.into_iter().map(move |((field, value), count)| {
            ((marker, field.to_owned(), value), count.min(spans) as f64 / spans as f64)
        })
    };
    counts.into_iter().flat_map(of_name).collect()
}

/// At most this likely are `hits` of `stalls`, if each has the value with probability `p`. The
/// first hit is free, since the value was picked for being there.
fn chance(hits: usize, stalls: usize, p: f64) -> f64 {
    (1..hits).map(|nth| p * (stalls - nth) as f64 / nth as f64).product()
}

/// If the span awaited along with one that has a telling value, it was queued behind that one.
fn queue_behind<'a>(
    catalog: &Catalog,
    cause: &mut Cause,
    telling: impl Iterator<Item = &'a Trait> + Clone,
) {
    let is_telling = |begin: &&OwnedEvent| {
        traits(catalog, &begin.event()).any(|(own, _)| telling.clone().any(|it| *it == own))
    };
    if cause.kind != CauseKind::Await || cause.span.iter().any(|own| is_telling(&own)) {
        return;
    }
    if let Some(head) = cause.detail.together.iter().find(is_telling) {
        let (thread, span) = (catalog.thread(&head.event()), Some(head.clone()));
        cause.culprit =
            Some(Box::new(Cause { thread, span, detail: Detail::default(), ..cause.clone() }));
    }
}
