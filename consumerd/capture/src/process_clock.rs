//! What a consumer has seen of the clock that one process stamps its records with.
//!
//! That is the TSC, which the [`Timeline`] follows, or the process's own `CLOCK_MONOTONIC`. The
//! latter differs from ours by the offset of a time namespace. If the process enters another
//! namespace, its clock jumps, and a new era begins as it does for the TSC.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use ust_abi::host;
use ust_abi::spec::{Anchor, Clock};
use ust_control::procfs;

use crate::clock::{self, Rate};
use crate::clock_history::{Checkpoint, ClockHistory};
use crate::lock;
use crate::rings::Rings;
use crate::timeline::{Candidate, Line, Present, SLACK_NS, Timeline};

/// Beyond this many checkpoints, the oldest is dropped.
const CHECKPOINTS: usize = 32;
/// No more of a process's time namespaces are told apart.
const NAMESPACES: usize = 64;

#[derive(Clone)]
pub(crate) struct ProcessClock {
    rings: Arc<Rings>,
    pub timeline: Arc<Timeline>,
    has_ticks: bool,
}

impl ProcessClock {
    pub fn new(rings: &Arc<Rings>, timeline: &Arc<Timeline>) -> Self {
        let has_ticks =
            rings.settings().clock() == Clock::Tsc && rings.segment.identity.reads_tsc != 0;
        Self { rings: Arc::clone(rings), timeline: Arc::clone(timeline), has_ticks }
    }

    fn history(&self) -> &Mutex<ClockHistory> {
        &self.rings.clock_history
    }

    /// Looks for a jump. After this, the records that exist by now can be converted.
    pub fn present(&self) -> Present {
        if self.has_ticks {
            return self.timeline.present();
        }
        let ClockHistory { offsets, steady_since, .. } = &mut *lock(self.history());
        if !self.timeline.is_of_this_boot() {
            // The trace keeps the clock of whoever began it, who may have shared the program's
            // namespace or not.
            let own = self.rings.segment.identity.time_offset_ns().filter(|&offset| offset != 0);
            *offsets = Vec::from_iter([0].into_iter().chain(own));
            return Present { ns: self.timeline.present().ns, ..Present::default() };
        }
        let segment = &self.rings.segment;
        let at_creation = segment.identity.time_offset_ns().filter(|_| offsets.is_empty());
        // A process that has ended may have left its pid to another.
        let now = procfs::through_live_thread(segment.pid, host::time_offset_ns)
            .filter(|_| segment.is_in_use());
        for offset in
            at_creation.into_iter().chain(now).map(|it| it.wrapping_sub(host::own_time_offset_ns()))
        {
            if offsets.last() != Some(&offset) && offsets.len() < NAMESPACES {
                offsets.push(offset);
                *steady_since = clock::now();
            }
        }
        if offsets.is_empty() {
            offsets.push(0);
        }
        let (jumps, steady_since) = (offsets.len() - 1, *steady_since);
        Present { ns: clock::now(), rate: Rate::default(), jumps, steady_since }
    }

    /// Adds the time that `reading` has in each era that can have had it, oldest era first.
    pub fn add_candidates(&self, reading: u64, now: u64, candidates: &mut Vec<Candidate>) {
        if self.has_ticks {
            return self.timeline.add_candidates(reading, candidates);
        }
        let ns = self.timeline.earliest_ns.saturating_sub(SLACK_NS);
        for (later_eras, &offset) in lock(self.history()).offsets.iter().rev().enumerate().rev() {
            let from = Anchor { ticks: ns.wrapping_add_signed(offset), ns };
            let line = Line::through(from, Rate::default(), ns..now + SLACK_NS);
            let candidate = |ns| Candidate { ns, later_eras, line: Some(line) };
            candidates.extend(line.convert(reading).map(candidate));
        }
    }

    /// The time of a moment at which the process read both its clocks. Within the trace it comes from
    /// the ticks, so that it is in order with the times of the rings.
    pub fn time_of(&self, moment: Anchor) -> u64 {
        let offset = self.rings.segment.identity.time_offset_ns();
        let offset = offset.filter(|_| self.timeline.is_of_this_boot());
        let shift = offset.map_or(0, |offset| host::own_time_offset_ns().wrapping_sub(offset));
        let (now, mut candidates) = (self.present().ns, Vec::new());
        let ns = moment.ns.saturating_add_signed(shift).min(now);
        if self.has_ticks {
            self.timeline.add_candidates(moment.ticks, &mut candidates);
        }
        candidates.iter().map(|it| it.ns).find(|it| it.abs_diff(ns) <= SLACK_NS).unwrap_or(ns)
    }

    /// About when the process made its segment, if that was during the trace.
    pub fn began_ns(&self, now: u64) -> u64 {
        let created = clock::from_boottime(self.rings.segment.identity.created_ns);
        let is_known = self.timeline.is_of_this_boot() && created <= now;
        self.timeline.start.anchor.ns.max(if is_known { created } else { 0 })
    }

    /// Notes where the rings' heads are. A consumer does so a few times a second.
    pub fn take_checkpoint(&self) {
        let (Present { ns, jumps, .. }, rings) = (self.present(), &self.rings);
        let heads = (0..rings.count()).map(|index| rings.ring(index).head()).collect();
        let during = ns..self.timeline.now();
        rings.store_anchor(|| self.timeline.latest());

        let checkpoints = &mut lock(self.history()).checkpoints;
        checkpoints.push_back(Checkpoint { during, jumps, heads });
        if let [.., before, _, after, _] = checkpoints.make_contiguous()
            && before.jumps == after.jumps
        {
            checkpoints.remove(checkpoints.len() - 3);
        } else if checkpoints.len() > CHECKPOINTS {
            checkpoints.pop_front();
        }
    }

    /// Between which times the record at `position` of a ring was written, and the position up to
    /// which that holds for the records after it.
    pub fn window(&self, ring: usize, position: u64) -> (Range<u64>, u64) {
        let checkpoints = &lock(self.history()).checkpoints;
        let after = checkpoints.partition_point(|checkpoint| checkpoint.heads[ring] <= position);
        let start = after.checked_sub(1).map_or(0, |before| checkpoints[before].during.start);
        let end = checkpoints.get(after).map(|it| (it.during.end, it.heads[ring]));
        let (end, until) = end.unwrap_or((u64::MAX, u64::MAX));
        (start..end, until)
    }
}
