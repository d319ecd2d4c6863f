//! Adds up like stretches, and finds those that exceed the usual by the most.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::stretch::{Doing, SHORT_WAIT_NS, Stretch};
use super::{Cause, CauseKind, Detail, Missing, culprit, hot};
use crate::catalog::MarkerId;
use crate::history::{History, Sample, between};

/// The cause must have at least this share of the excess time, in percent.
const LEAST_SHARE: u64 = 40;
/// No page fault takes longer than this on a CPU, huge pages aside.
const SLOWEST_FAULT_NS: u64 = 50_000;
const MANY_WAITS: usize = 16;

/// What makes stretches alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Category<'a> {
    kind: CauseKind,
    span: Option<MarkerId>,
    /// For a wait, the program's function that made the call, and the call.
    function: Option<&'a str>,
    call: &'a str,
    missing: Option<Missing>,
}

#[derive(Default)]
struct Entry {
    ns: u64,
    stretches: Vec<Stretch>,
    samples: Vec<Sample>,
}

pub struct Ledger<'a> {
    history: &'a History,
    entries: BTreeMap<Category<'a>, Entry>,
}

impl<'a> Ledger<'a> {
    pub fn new(history: &'a History, stretches: Vec<Stretch>) -> Self {
        let mut ledger = Self { history, entries: BTreeMap::new() };
        for stretch in stretches {
            let span = stretch.span.and_then(|id| history.spans.get(&id)).map(|span| span.marker);
            let mut category = Category {
                kind: stretch.kind(history),
                span,
                function: None,
                call: "",
                missing: None,
            };
            match stretch.doing {
                Doing::Waiting(id) => {
                    let frame = history.stack(history.wait(id).stack).own_frames().next();
                    category.function = frame.map(|frame| &*frame.function);
                    category.call = &history.wait(id).call;
                }
                Doing::Unknown(missing) => category.missing = Some(missing),
                _ => {}
            }
            ledger.add(
                category,
                Entry { ns: stretch.time.ns(), stretches: vec![stretch], samples: Vec::new() },
            );
        }
        let categories = Vec::from_iter(ledger.entries.keys().copied());
        for &category in categories.iter().filter(|it| it.missing == Some(Missing::ShortWaits)) {
            ledger.place_short_waits(category);
        }
        for &category in categories.iter().filter(|it| it.kind == CauseKind::Cpu) {
            ledger.divide_running(category);
        }
        ledger
    }

    fn add(&mut self, category: Category<'a>, Entry { ns, stretches, samples }: Entry) {
        if ns > 0 {
            let entry = self.entries.entry(category).or_default();
            entry.ns = entry.ns.saturating_add(ns);
            entry.stretches.extend(stretches);
            entry.samples.extend(samples);
        }
    }

    /// Into running, page faults, and time for which the samples do not vouch. That may have gone
    /// to the kernel, or to the host of a virtual machine.
    fn divide_running(&mut self, category: Category<'a>) {
        let (history, Some(Entry { mut ns, stretches, .. })) =
            (self.history, self.entries.remove(&category))
        else {
            return;
        };
        let (mut samples, mut faults) = (Vec::new(), Vec::new());
        for stretch in &stretches {
            let thread = history.thread(stretch.thread);
            samples.extend(between(&thread.samples, stretch.time).iter().map(|it| it.1));
            faults.extend(between(&thread.faults, stretch.time).iter().map(|it| it.1));
        }
        let weight = |samples: &[Sample]| {
            samples.iter().fold(0, |sum: u64, it| sum.saturating_add(it.period))
        };
        let (in_faults, samples): (Vec<_>, Vec<_>) =
            samples.into_iter().partition(|sample| history.stack(sample.stack).in_page_fault);
        let call = self.repeated_call(category, ns, stretches.len());
        let (in_call, samples): (Vec<_>, Vec<_>) = samples.into_iter().partition(|sample| {
            let stack = history.stack(sample.stack);
            let function = stack.own_frames().next().map(|frame| &*frame.function);
            stack.in_kernel && call.is_some_and(|call| call.function == function)
        });
        let sees_kernel = history.catalog.coverage().any(|it| it.kernel);
        let is_sampled = history
            .catalog
            .journals()
            .iter()
            .any(|it| it.sampling.as_ref().is_some_and(|it| it.event.ends_with("-clock")));
        let sampled_ns =
            if is_sampled || !samples.is_empty() { weight(&samples).min(ns) } else { ns };
        let faults_ns = match sees_kernel {
            true => weight(&in_faults),
            false if faults.len() > 1 => weight(&faults).saturating_mul(SLOWEST_FAULT_NS),
            false => 0,
        };
        let faults_ns = faults_ns.min(ns - sampled_ns);
        if let Some(call) = call {
            let unsampled_ns = ns - sampled_ns - faults_ns;
            let call_ns = if sees_kernel { weight(&in_call) } else { unsampled_ns };
            let call_ns = call_ns.min(unsampled_ns);
            self.add(call, Entry { ns: call_ns, ..Entry::default() });
            ns -= call_ns;
        }
        // Samples fall by chance, so if they vouch for most of the time they vouch for all.
        let rest_ns = ns - sampled_ns - faults_ns;
        let (cpu_ns, faults_ns, unknown_ns) = match () {
            () if rest_ns > ns / 2 => (sampled_ns, faults_ns, rest_ns),
            () if faults_ns > sampled_ns => (sampled_ns, faults_ns + rest_ns, 0),
            () => (sampled_ns + rest_ns, faults_ns, 0),
        };
        let entry = |ns, samples| Entry { ns, stretches: stretches.clone(), samples };
        self.add(category, entry(cpu_ns, samples));
        let faults = if in_faults.is_empty() { faults } else { in_faults };
        self.add(Category { kind: CauseKind::PageFaults, ..category }, entry(faults_ns, faults));
        let unknown =
            Category { kind: CauseKind::Unknown, missing: Some(Missing::Samples), ..category };
        self.add(unknown, entry(unknown_ns, Vec::new()));
    }

    /// The blocking call that has cut `ns` of running into so many stretches, if one has. The kernel's
    /// work between its waits is part of the call, as in a loop of `write` and `fsync`.
    fn repeated_call(
        &self,
        running: Category<'a>,
        ns: u64,
        stretches: usize,
    ) -> Option<Category<'a>> {
        let calls = self
            .entries
            .iter()
            .filter(|(it, _)| it.kind == CauseKind::Io && it.span == running.span);
        let (&call, waits) = calls.max_by_key(|(_, entry)| entry.ns)?;
        (stretches >= MANY_WAITS && waits.ns >= ns / 8).then_some(call)
    }

    /// The recorder looks at a sample of the short waits. The rest are taken to be like most of those.
    fn place_short_waits(&mut self, unseen: Category<'a>) {
        let Entry { ns, stretches, .. } = &self.entries[&unseen];
        // A look is likelier to fall on the longer ones.
        let bound = (ns / stretches.len().max(1) as u64 * 8).min(SHORT_WAIT_NS);
        let is_short = |stretch: &&Stretch| matches!(stretch.doing, Doing::Waiting(id) if self.history.wait(id).time.ns() < bound);
        let of_same_span = self.entries.iter().filter(|(category, _)| category.span == unseen.span);
        let counts = of_same_span
            .map(|(&category, entry)| (entry.stretches.iter().filter(is_short).count(), category));
        let Some((1.., like)) = counts.max() else { return };
        let Some(Entry { ns, stretches, .. }) = self.entries.remove(&unseen) else { return };
        // One look may have fallen on the `open` before a thousand calls of `fsync`.
        let history = self.history;
        let commonest = like.function.and_then(|function| history.commonest_wait(function));
        match commonest
            .filter(|&id| like.kind == CauseKind::Io && history.wait(id).call != like.call)
        {
            Some(id) => {
                let example = Stretch { doing: Doing::Waiting(id), ..stretches[0] };
                let category =
                    Category { kind: example.kind(history), call: &history.wait(id).call, ..like };
                self.add(category, Entry { ns, stretches: vec![example], samples: Vec::new() });
            }
            None => self.add(like, Entry { ns, ..Entry::default() }),
        }
    }

    /// `usual` are the ledgers of ordinary spans of the same name. `depth` counts the causes to
    /// which this one is the culprit. `None` if there is no time to explain.
    pub fn cause(&self, usual: &[Self], depth: usize) -> Option<Cause> {
        let median = |of: &dyn Fn(&Self) -> u64| {
            let mut values = Vec::from_iter(usual.iter().map(of));
            values.sort_unstable();
            values.get(values.len().saturating_sub(1) / 2).copied().unwrap_or(0)
        };
        let excess = |(&category, entry): (&Category<'a>, &Entry)| {
            let usual = median(&|other| other.entries.get(&category).map_or(0, |it| it.ns));
            (entry.ns.saturating_sub(usual), category)
        };
        let excesses = Vec::from_iter(self.entries.iter().map(excess));
        let sum = |kind: Option<CauseKind>| {
            let of_kind = excesses.iter().filter(|(_, it)| kind.is_none_or(|kind| it.kind == kind));
            of_kind.map(|it| u128::from(it.0)).sum::<u128>()
        };
        let &(_, category) =
            excesses.iter().max_by_key(|(excess, it)| (sum(Some(it.kind)), excess))?;
        let entry = &self.entries[&category];
        let longest = entry.stretches.iter().max_by_key(|stretch| stretch.time.ns())?;
        let mut cause = Cause {
            kind: category.kind,
            ns: entry.ns,
            time: longest.time,
            thread: longest.thread,
            span: longest
                .span
                .and_then(|id| self.history.spans.get(&id))
                .map(|span| span.begin.clone()),
            stack: Rc::default(),
            detail: Detail { missing: category.missing, ..Detail::default() },
            culprit: None,
        };
        if sum(Some(category.kind)) * 100 < sum(None) * u128::from(LEAST_SHARE) {
            (cause.kind, cause.detail.missing) = (CauseKind::Unknown, Some(Missing::Majority));
            cause.ns = self.entries.values().fold(0, |sum, entry| sum.saturating_add(entry.ns));
        } else if matches!(longest.doing, Doing::Running) && category.missing.is_none() {
            cause.stack = self.hottest(category, usual);
            cause.detail.missing = entry.samples.is_empty().then_some(Missing::Samples);
        } else {
            // What it would have been running.
            let running = Category { kind: CauseKind::Cpu, ..category };
            if category.kind == CauseKind::Preempted && self.entries.contains_key(&running) {
                cause.stack = self.hottest(running, usual);
            }
            culprit::complete(self.history, &mut cause, longest, &entry.stretches, depth);
        }
        Some(cause)
    }

    fn hottest(&self, category: Category<'a>, usual: &[Self]) -> Rc<crate::stack::Stack> {
        let entries = usual.iter().filter_map(|other| other.entries.get(&category));
        // One of them may be slow too.
        let samples = &self.entries[&category].samples;
        let lighter = entries.filter(|entry| entry.samples.len() < samples.len());
        let usual_samples = Vec::from_iter(lighter.flat_map(|entry| entry.samples.iter().copied()));
        let (weights, count) =
            (hot::weigh(self.history, &usual_samples), usual.len().max(1) as u64);
        let total =
            usual_samples.iter().map(|it| it.period.min(u32::MAX.into())).sum::<u64>() / count;
        hot::hottest(
            self.history,
            samples,
            |function| weights.get(function).map_or(0, |it| it / count),
            total,
        )
    }
}
