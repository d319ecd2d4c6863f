//! The events that say what all threads were doing: samples, switches, waits and polls. They belong to
//! no one request, and `slow` needs those of the whole time for which a kept request lasted.

use std::collections::{BTreeMap, VecDeque};

use ust_ctf::journal::Coverage;
use ust_ctf::{Event, Value};

use crate::assembler::Fate;
use crate::event_log::{ClassTable, EventLog};

/// What ends a wait may be stamped a little outside of it.
const MARGIN_NS: u64 = 10_000_000;
/// By then the sampler has delivered its events, and has said whether it lost any.
const DELAY_NS: u64 = 2_000_000_000;
const MEMORY: usize = 64 << 20;
/// A wait is recorded when it ends, so past windows are remembered. This is how many.
const WINDOWS: usize = 1 << 14;

#[derive(Default)]
pub struct Surroundings {
    classes: ClassTable,
    /// Oldest first, each with its latest time. The last one is being filled.
    chunks: VecDeque<(u64, EventLog)>,
    /// The ends of the times to keep, by their starts. They do not overlap.
    windows: BTreeMap<u64, u64>,
    /// Events up to this time may have been left out, and no later window can bring them back.
    released_until: u64,
    /// The coverage of the windows has been stated up to this time.
    stated_until: u64,
    /// As the sampler states it, by its start.
    coverage: BTreeMap<u64, Coverage>,
}

impl Surroundings {
    /// They may come in any order.
    pub fn add(&mut self, event: &Event) {
        const CHUNK_BYTES: usize = 256 << 10;
        if self.chunks.back().is_none_or(|(_, log)| log.bytes() >= CHUNK_BYTES) {
            self.chunks.push_back(Default::default());
        }
        if let Some((latest, log)) = self.chunks.back_mut() {
            *latest = event.ts.max(*latest);
            log.push(&mut self.classes, event, None);
        }
    }

    pub fn add_coverage(&mut self, coverage: Coverage) {
        self.coverage.insert(coverage.since, coverage);
    }

    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty() && self.coverage.is_empty()
    }

    pub fn keep(&mut self, (start, end): (u64, u64)) {
        let mut start = start.saturating_sub(MARGIN_NS).max(self.released_until);
        let mut end = end.saturating_add(MARGIN_NS);
        if start >= end {
            return;
        }
        while let Some((&since, &until)) =
            self.windows.range(..=end).next_back().filter(|it| *it.1 >= start)
        {
            (start, end) = (start.min(since), end.max(until));
            self.windows.remove(&since);
        }
        self.windows.insert(start, end);
    }

    /// Gives out the events that no request from the time `oldest` on can need, and more if memory is
    /// short. Returns the times that the trace has thereby come to cover.
    pub fn release(
        &mut self,
        oldest: u64,
        now: u64,
        mut visit: impl FnMut(&Event, Fate),
    ) -> Vec<Coverage> {
        let due = oldest.saturating_sub(MARGIN_NS).min(now.saturating_sub(DELAY_NS));
        let mut bytes: usize = self.chunks.iter().map(|(_, log)| log.bytes()).sum();
        while let Some((latest, log)) = self.chunks.pop_front_if(|it| it.0 <= due || bytes > MEMORY)
        {
            bytes -= log.bytes();
            self.released_until = self.released_until.max(latest);
            for (event, _) in log.events(&self.classes) {
                visit(&event, if self.is_wanted(&event) { Fate::Kept } else { Fate::LeftOut });
            }
        }
        // Otherwise a chunk that fills slowly would never be due.
        if self.chunks.back().is_some_and(|(_, log)| !log.is_empty()) {
            self.chunks.push_back(Default::default());
        }
        let covered = self.cover_until(due.max(self.released_until));
        while self.windows.len() > WINDOWS
            && let Some(oldest) =
                self.windows.first_entry().filter(|it| *it.get() < self.stated_until)
        {
            oldest.remove();
        }
        covered
    }

    fn is_wanted(&self, event: &Event) -> bool {
        let lasted = if let Some(Value::Duration(ns)) = event.value("duration") { ns } else { 0 };
        let window = self.windows.range(..=event.ts).next_back();
        window.is_some_and(|(_, &end)| end >= event.ts.saturating_sub(lasted))
    }

    /// The parts of the windows that the sampler covers, and that have not been stated yet.
    fn cover_until(&mut self, until: u64) -> Vec<Coverage> {
        let (since, mut covered) = (self.stated_until, Vec::new());
        self.stated_until = until.max(since);
        for (&start, &end) in self.windows.range(..until).rev().take_while(|it| *it.1 > since) {
            for whole in self.coverage.values() {
                let start = start.max(since).max(whole.since);
                let end = end.min(until).min(whole.until.unwrap_or(u64::MAX));
                covered.extend((start < end).then(|| Coverage {
                    since: start,
                    until: Some(end),
                    ..whole.clone()
                }));
            }
        }
        self.coverage.retain(|_, whole| whole.until.is_none_or(|end| end > until));
        covered
    }

    /// Gives out all the events. More may still be added.
    pub fn finish(&mut self, now: u64, visit: impl FnMut(&Event, Fate)) -> Vec<Coverage> {
        let covered = self.release(u64::MAX, u64::MAX, visit);
        self.stated_until = now;
        covered
    }
}
