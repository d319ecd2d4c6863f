//! Groups the slow spans by what is at the end of their chains of culprits.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::blame::is_blamed;
use super::report::{Explanation, Group, Verdict};
use crate::cause::{Cause, CauseKind};
use crate::history::History;

/// A span counts as slow if it has at least this fraction of the excess of the third-worst stall.
/// Measuring by the third keeps one freak stall from hiding a cause that recurs.
const SLOW_FRACTION: u64 = 4;
/// How many of the program's innermost functions tell one cause from another.
const FUNCTIONS: usize = 2;

/// What the members of a group have alike.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Root {
    HeldOpenBy(String),
    /// The functions, or else the name of the span or of the thread's process.
    Cause(CauseKind, Vec<String>),
}

impl Explanation {
    /// The last link of the chain that says what was being done.
    pub fn root_cause(&self) -> &Cause {
        let mut known =
            self.cause.chain().take_while(|cause| cause.kind != CauseKind::Unknown).peekable();
        // Whoever has the CPU of a preempted thread has it by chance.
        let preempted = self.cause.chain().find(|cause| cause.kind == CauseKind::Preempted);
        preempted.or(known.peek().is_some().then(|| known.last()).flatten()).unwrap_or(&self.cause)
    }

    pub fn root(&self) -> Root {
        if let Some(held) = &self.held_open {
            return Root::HeldOpenBy(held.child.event().class.name.clone());
        }
        let cause = self.root_cause();
        let mut names =
            Vec::from_iter(cause.stack.own_frames().take(FUNCTIONS).map(|it| it.function.clone()));
        match cause.kind {
            // A culprit's work is to blame, whether or not it had a CPU throughout.
            CauseKind::Preempted if self.cause.kind != cause.kind && !names.is_empty() => {
                return Root::Cause(CauseKind::Cpu, names);
            }
            CauseKind::Preempted => names.clear(),
            CauseKind::Remote => {
                let callee = cause.culprit.as_ref().and_then(|culprit| culprit.span.as_ref());
                names = Vec::from_iter(callee.map(|span| span.event().class.name.clone()));
            }
            _ => {}
        }
        if names.is_empty() && !matches!(cause.kind, CauseKind::Preempted | CauseKind::Unknown) {
            names.extend(cause.span.as_ref().map(|span| span.event().class.name.clone()));
        }
        Root::Cause(cause.kind, names)
    }
}

/// Divides spans into those whose causes overlap in time, and so may be one.
pub fn stalls(explanations: &[Explanation], members: &[usize]) -> Vec<Vec<usize>> {
    let place = |&index: &usize| {
        let cause = &explanations[index].cause;
        (cause.thread.process.recording, cause.time)
    };
    let mut members = members.to_vec();
    members.sort_by_key(place);
    let (mut stalls, mut until) = (Vec::<Vec<usize>>::new(), (0, 0));
    for index in members {
        let (recording, time) = place(&index);
        match stalls.last_mut() {
            Some(stall) if (recording, time.start) < until => stall.push(index),
            _ => stalls.push(vec![index]),
        }
        until = until.max((recording, time.end));
    }
    stalls
}

/// The groups have nothing in common yet.
pub fn judge(history: &History, explanations: &mut [Explanation]) -> Verdict {
    let excess = |&index: &usize| explanations[index].excess_ns;
    // A span is an outlier only if it took half as long again as the median.
    let is_outlier =
        |index: &usize| excess(index) >= explanations[*index].time.ns() / 3 && excess(index) > 0;
    let outliers = Vec::from_iter((0..explanations.len()).filter(is_outlier));
    let stalls_by_size = stalls(explanations, &outliers)
        .into_iter()
        .filter_map(|stall| stall.iter().map(excess).max());
    let mut worst = Vec::from_iter(stalls_by_size);
    worst.sort_unstable_by_key(|&ns| Reverse(ns));
    let least_ns = worst.get(2).or(worst.last()).map_or(0, |ns| ns / SLOW_FRACTION);
    let least_ns = least_ns.max(worst.first().map_or(0, |ns| ns / SLOW_FRACTION.pow(3)));

    let mut by_root = BTreeMap::<_, Vec<usize>>::new();
    for index in outliers.into_iter().filter(|index| excess(index) >= least_ns) {
        by_root.entry(explanations[index].root()).or_default().push(index);
    }
    let group = |mut members: Vec<usize>| {
        // The best example has the shortest way to the root, and then the median excess.
        let by_size = members.clone();
        let from_median =
            |index: &usize| by_size.binary_search(index).unwrap_or(0).abs_diff(by_size.len() / 2);
        members
            .sort_by_key(|index| (explanations[*index].cause.chain().count(), from_median(index)));
        let stalls = stalls(explanations, &members).len();
        let explained = Vec::from_iter(members.iter().map(|&index| &explanations[index]));
        let has_many_spans = explanations.len() >= super::EXPLAINED;
        Group {
            excess_ns: members.iter().map(excess).fold(0, u64::saturating_add),
            stalls,
            is_blamed: is_blamed(history, &explained, stalls as u64, has_many_spans),
            members,
            common: Vec::new(),
        }
    };
    let mut groups = Vec::from_iter(by_root.into_values().map(group));
    groups.sort_by_key(|group| Reverse((group.is_blamed, group.excess_ns)));
    for (index, group) in groups.iter().enumerate() {
        group.members.iter().for_each(|&member| explanations[member].group = Some(index));
    }
    Verdict {
        spans: groups.iter().map(|group| group.members.len()).sum(),
        excess_ns: groups.iter().map(|group| group.excess_ns).fold(0, u64::saturating_add),
        groups,
    }
}
