//! Adds up the accounts of a set of traces.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use uuid::Uuid;

use super::trace::Trace;
use crate::account::{
    Account, Gap, GapKind, Periods, ProducerState, Requests, Tallies, Tally, Update,
};
use crate::journal::Header;
use crate::layout::RESTARTED;
use crate::packet::Producer;

/// What the traces say of the events that they do not hold.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub by_marker: Tallies,
    pub all: Tally,
    pub overwritten: u64,
    /// Of the traces that were recorded with `--where`. Its period is on the wall clock.
    pub requests: Option<Requests>,
    /// Empty if every hit is in the traces, or counted here.
    pub gaps: Vec<Gap>,
    pub warnings: Vec<String>,
    /// Those of the last trace.
    drop_periods: Periods,
}

/// What the snapshots of a recording say of one producer.
#[derive(Default)]
struct Latest<'a> {
    tallies: BTreeMap<&'a str, Tally>,
    /// Its process, if the last recorder left the trace running there.
    unfinished: Option<u32>,
}

impl Totals {
    /// Whether no hit of these markers is known to be missing, but for those that were overwritten.
    pub fn has_all_of(&self, markers: &[&str]) -> bool {
        let names = markers.iter().chain([&crate::account::UNKNOWN_MARKER]);
        let mut tallies = names.filter_map(|&name| self.by_marker.get(name));
        self.gaps.is_empty() && tallies.all(|tally| *tally == Tally::default())
    }

    /// The snapshots of a recording must be in the order in which they were begun.
    pub(super) fn of(traces: &[&Trace], overwritten: u64) -> Self {
        let mut totals = Self { overwritten, ..Self::default() };
        let mut producers = BTreeMap::<(Uuid, Producer), Latest<'_>>::new();
        for trace in traces {
            let account = &trace.account;
            account.tallies.iter().for_each(|(marker, &tally)| totals.add(marker, tally));
            for (&producer, own) in &account.producers {
                let latest =
                    producers.entry((trace.journal.header.recording, producer)).or_default();
                // Counts only grow, so the largest is the latest.
                for (marker, tally) in &own.tallies {
                    let known = latest.tallies.entry(marker).or_default();
                    known.dropped = known.dropped.max(tally.dropped);
                    known.filtered = known.filtered.max(tally.filtered);
                    known.thinned = known.thinned.max(tally.thinned);
                }
                if let Some(state) = own.state.filter(|_| account.closed.is_some()) {
                    latest.unfinished = (state == ProducerState::Running).then_some(own.pid);
                }
            }
            if let Some(requests) = &account.requests {
                let wall_ns = |ts| trace.journal.header.wall_ns(ts).max(0) as u64;
                let period = requests.period.as_ref().map(|it| wall_ns(it.start)..wall_ns(it.end));
                totals
                    .requests
                    .get_or_insert_default()
                    .add(&Requests { period, ..requests.clone() });
            }
            totals.drop_periods.clone_from(&account.drop_periods);
            totals.gaps.extend(trace.gaps());
            totals.warnings.extend_from_slice(account.warnings());
        }
        for latest in producers.into_values() {
            latest.tallies.into_iter().for_each(|(marker, tally)| totals.add(marker, tally));
            totals.gaps.extend(latest.unfinished.map(Gap::unfinished_process));
        }
        totals.gaps.extend(unclosed_flight_recorders(traces));
        totals.gaps.extend(snapshots_that_do_not_add_up(traces));
        remove_repeats(&mut totals.gaps);
        remove_repeats(&mut totals.warnings);
        totals
    }

    /// For a new trace that takes over from these, and has this header.
    pub fn into_account(self, header: &Header) -> Account {
        let mut account = Account::default();
        (account.tallies, account.overwritten) = (self.by_marker, self.overwritten);
        account.drop_periods = self.drop_periods;
        account.requests = self.requests.map(|requests| {
            let ts = |wall_ns: u64| wall_ns.wrapping_sub(header.epoch_offset_ns as u64);
            Requests { period: requests.period.map(|it| ts(it.start)..ts(it.end)), ..requests }
        });
        let gaps = self.gaps.into_iter().map(Update::Gap);
        gaps.chain(self.warnings.into_iter().map(Update::Warning)).for_each(|it| account.apply(it));
        account
    }

    fn add(&mut self, marker: &str, tally: Tally) {
        *self.by_marker.entry(marker.to_owned()).or_default() += tally;
        self.all += tally;
    }
}

/// A snapshot by itself is whole as of its moment. A flight recorder's folder stands for all of the
/// recording, so it needs the closing snapshot.
fn unclosed_flight_recorders(traces: &[&Trace]) -> impl Iterator<Item = Gap> {
    let closing = traces.iter().filter(|trace| trace.journal.header.closing);
    let closed: HashSet<Uuid> = closing.map(|trace| trace.journal.header.recording).collect();
    traces.iter().filter_map(move |trace| {
        let header = &trace.journal.header;
        // Format 1 does not say which snapshot is the closing one.
        let is_part = trace.was_found_below && header.snapshot && header.format > 1;
        let folder = trace.dir.parent().unwrap_or(Path::new(""));
        let reason = format!(
            "the flight recorder of {folder:?} is running, was killed or has lost its closing snapshot, so what came after its last snapshot is not counted"
        );
        let is_open = || !closed.contains(&header.recording) || folder.join(RESTARTED).exists();
        (is_part && is_open()).then(|| Gap::new(GapKind::Unclosed, reason))
    })
}

fn snapshots_that_do_not_add_up(traces: &[&Trace]) -> impl Iterator<Item = Gap> {
    let present: HashSet<Uuid> = traces.iter().map(|trace| trace.journal.header.uuid).collect();
    traces.iter().filter_map(move |trace| {
        let (dir, account, header) = (&trace.dir, &trace.account, &trace.journal.header);
        let is_sibling = |other: &&Trace| {
            other.journal.header.recording == header.recording && other.dir != *dir
        };
        let reason = if trace.was_found_below && account.predecessor.is_some_and(|it| !present.contains(&it)) {
            format!("the snapshot of an earlier stop than {dir:?} was deleted, and with it the counts of processes that had ended")
        } else if account.is_abridged && header.snapshot && traces.iter().any(is_sibling) {
            format!("the counts in {dir:?} were abridged for lack of room, so those that other snapshots repeat are added twice")
        } else if !header.snapshot && traces.iter().any(|it| it.journal.header.snapshot && is_sibling(it)) {
            format!("{dir:?} is read together with what was recovered from its rings, so some hits are there twice")
        } else {
            return None;
        };
        Some(Gap::new(GapKind::SnapshotsIncomplete, reason))
    })
}

fn remove_repeats<T: Clone + Eq + std::hash::Hash>(list: &mut Vec<T>) {
    let mut seen = HashSet::new();
    list.retain(|item| seen.insert(item.clone()));
}
