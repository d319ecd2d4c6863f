//! The one way in which a process joins a recording, whoever found it.

use std::sync::Arc;

use anyhow::{Result, bail};
use ust_abi::segment::SlotFlag;
use ust_abi::spec::{Mode, Spec, State};
use ust_capture::Rings;
use ust_control::Segment;
use ust_ctf::Sink;
use ust_ctf::account::{Gap, GapKind, Update};

use super::Recording;
use super::follower::Follower;
use crate::inbox::Arrival;
use crate::pool;

/// What to do about the trace in a segment that joins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Join {
    /// Follow it if it is there.
    AsItIs,
    /// The same, having set it running.
    Start,
    /// Add it if it is not there. A segment gets this offer once, so a trace that someone has since
    /// stopped or destroyed there stays so.
    Install,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Joined {
    /// The process had the trace already.
    Followed,
    /// It did not, so its earlier events are not recorded.
    Installed,
    /// It has a consumer, or lacks the trace.
    PassedOver,
}

impl Recording {
    pub fn join(self: &Arc<Self>, segment: Segment, how: Join) -> Result<Joined> {
        let is_new = self.members.mark_as_seen(segment.key());
        if how == Join::Install && !is_new {
            return Ok(Joined::PassedOver);
        }
        let state = segment.trace(self.uuid).map(|trace| trace.spec.settings.state());
        let was_there = state.is_some();
        if !was_there && how != Join::Install {
            return Ok(Joined::PassedOver);
        }
        let will_run = how == Join::Start || state.is_none_or(|state| state == State::Running);
        match self.output.open_for(segment.key(), will_run) {
            Err(error) if how == Join::Start => return Err(error),
            opened => _ = self.check(opened),
        }
        // The edit also sets the gates afresh. They may be stale in a child that was forked while a
        // controller was setting its parent's, or where a controller was killed.
        if segment.is_in_use() {
            if will_run {
                self.sample(segment.pid);
            }
            match segment.edit(&self.spec.name, |spec| self.bring_in(&segment, spec, how)) {
                // Its markers are on regardless, so it must be followed.
                Err(error) if was_there && how != Join::Start => {
                    self.report.say(format!("in process {}: {error:#}", segment.pid))
                }
                edited => edited?,
            }
        }

        let trace = segment.trace(self.uuid).filter(|trace| trace.spec.settings.area != 0);
        let Some(trace) = trace.filter(|trace| segment.claim(trace.slot)) else {
            return Ok(Joined::PassedOver);
        };
        if segment.base().slots[trace.slot].has(SlotFlag::Concluded) {
            return Ok(Joined::PassedOver);
        }
        crate::vouch::keep_for_recovery(self.uuid, &segment);
        let rings = Rings::new(Arc::new(segment), trace.slot, &trace.spec.settings)?;
        self.enter_in_account(&rings);
        let member = self.members.add(rings);
        if self.members.is_ending() {
            self.stop(&member);
        }
        pool::spawn(Follower::new(Arc::clone(self), member))?;
        Ok(if was_there { Joined::Followed } else { Joined::Installed })
    }

    /// With what the segment says of the time before this consumer came.
    fn enter_in_account(&self, rings: &Rings) {
        let (slot, pid) = (rings.slot(), rings.segment.pid);
        if rings.state() == Some(State::Running) {
            rings.mark_unsaved();
        }
        let is_forked = slot.clear(SlotFlag::Forked);
        self.account(Update::Joined { producer: rings.producer(), pid, is_forked });
        // A trace that is written as it runs has an account on disk, which tells what a killed
        // consumer cost. A flight recorder's was in that consumer's memory.
        let was_consumer_killed = slot.set(SlotFlag::Followed);
        if was_consumer_killed && rings.settings().mode() == Mode::Overwrite {
            let reason = "a recorder was killed, so triggers and processes that ended before the next one came are missing";
            self.report_gap(Gap::new(GapKind::RecorderKilled, reason));
        }
        if was_consumer_killed && self.config.condition.is_some() {
            let reason = "a recorder was killed, so the requests that it was holding for --where are missing";
            self.report_gap(Gap::new(GapKind::RecorderKilled, reason));
        }
        rings.report_if_orphaned(self);
        // The next daemon must know of this process, even if it has ended by then. Of a forked one it
        // learns from the parent's count of children.
        if rings.settings().belongs_to_daemon() && !is_forked {
            self.check(self.output.store_account());
        }
    }

    /// `spec` is the segment's trace of this recording's name, if it has one.
    fn bring_in(&self, segment: &Segment, spec: &mut Option<Spec>, how: Join) -> Result<()> {
        let spec = match spec {
            Some(spec) => spec,
            None if how == Join::Install => spec.insert(self.spec.clone()),
            None => return Ok(()),
        };
        if spec.settings.uuid != self.uuid.into_bytes() {
            bail!(
                "process {} already has a trace {:?}; choose another --name",
                segment.pid,
                spec.name
            );
        }
        self.config.store(spec);
        if how == Join::Start {
            spec.settings.set_state(State::Running);
        }
        Ok(())
    }

    /// For what comes to an inbox that is this recording's alone.
    pub fn receive(self: &Arc<Self>, arrival: Arrival) {
        let join = |segment| self.join(segment, Join::AsItIs).map_err(|error| format!("{error:#}"));
        if let Err(why) = arrival.segment.and_then(join) {
            self.report_missed(arrival.pid, &why);
        }
    }

    pub fn report_missed(&self, pid: u32, why: &str) {
        let reason = format!("process {pid} is not recorded: {why}");
        self.report_gap(Gap::of_process(GapKind::ProcessMissed, pid, reason));
    }
}
