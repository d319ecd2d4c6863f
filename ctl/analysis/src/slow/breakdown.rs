//! Where one span's time went, and how that compares with its peers.

use std::hash::Hash;

use foldhash::HashMap;

use super::report::{Clue, Step};
use crate::catalog::MarkerId;
use crate::distribution::Distribution;

/// The steps and events of a span, with those of all the spans within it.
#[derive(Clone, Debug, Default)]
pub struct Breakdown {
    steps: HashMap<Step, u64>,
    hits: HashMap<MarkerId, u64>,
}

impl Breakdown {
    pub fn add_time(&mut self, step: Step, ns: u64) {
        add(&mut self.steps, step, ns);
    }

    pub fn add_hit(&mut self, marker: MarkerId) {
        add(&mut self.hits, marker, 1);
    }

    /// How many different steps and markers it has.
    pub fn size(&self) -> usize {
        self.steps.len() + self.hits.len()
    }

    pub fn add_child(&mut self, mut child: Self) {
        // Always copying the child's would take quadratic time over a deep nest of many names.
        if child.size() > self.size() {
            std::mem::swap(self, &mut child);
        }
        child.steps.iter().for_each(|(&step, &ns)| self.add_time(step, ns));
        child.hits.iter().for_each(|(&marker, &count)| add(&mut self.hits, marker, count));
    }
}

fn add<K: Eq + Hash>(sums: &mut HashMap<K, u64>, key: K, amount: u64) {
    let sum = sums.entry(key).or_default();
    *sum = sum.saturating_add(amount);
}

/// The breakdowns of all the spans of one name.
#[derive(Debug, Default)]
pub struct Baseline {
    spans: u64,
    steps: HashMap<Step, Distribution>,
    hits: HashMap<MarkerId, Distribution>,
}

impl Baseline {
    pub fn add(&mut self, breakdown: &Breakdown) {
        self.spans += 1;
        for (&step, &ns) in &breakdown.steps {
            self.steps.entry(step).or_default().record(ns);
        }
        for (&marker, &count) in &breakdown.hits {
            self.hits.entry(marker).or_default().record(count);
        }
    }

    /// The median over all the spans. `present` has a value only for those that have the step or
    /// marker at all, so each of the others counts as 0.
    fn typical(&self, present: &Distribution) -> u64 {
        match self.spans.div_ceil(2).saturating_sub(self.spans - present.count()) {
            0 => 0,
            rank => present.at_rank(rank),
        }
    }

    /// What sets one of the added breakdowns apart from the others. `is_partial` says whether options
    /// have kept some hits of a marker out of the trace.
    pub fn clues(&self, breakdown: &Breakdown, is_partial: impl Fn(MarkerId) -> bool) -> Vec<Clue> {
        let is_telling = !self
            .steps
            .keys()
            .any(|step| is_partial(step.span) || step.after.is_some_and(&is_partial));
        let steps = breakdown.steps.iter().map(|(&step, &ns)| {
            let typical_ns =
                is_telling.then(|| self.steps.get(&step).map_or(0, |it| self.typical(it)));
            (ns.saturating_sub(typical_ns.unwrap_or(0)), ns, step, typical_ns)
        });
        let worst_step =
            steps.max().map(|(_, ns, step, typical_ns)| Clue::Step { step, ns, typical_ns });

        let mut markers: Vec<_> = self.hits.iter().filter(|it| !is_partial(*it.0)).collect();
        markers.sort_unstable_by_key(|&(marker, counts)| (counts.count(), marker));
        let unusual = markers.into_iter().filter_map(|(&marker, counts)| {
            let (spans, typical) = (counts.count(), self.typical(counts));
            let are_few = |spans: u64| spans * 10 <= self.spans;
            match breakdown.hits.get(&marker) {
                None => are_few(self.spans - spans).then_some(Clue::MissingEvent { marker, spans }),
                Some(_) if are_few(spans) => Some(Clue::RareEvent { marker, spans }),
                Some(&count) => {
                    let usual = typical.max(counts.quantile(0.5));
                    (count >= 3 * usual).then_some(Clue::ManyEvents { marker, count, typical })
                }
            }
        });
        worst_step.into_iter().chain(unusual).collect()
    }
}
