//! The job that serves one trace in one segment, until either ends.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ust_abi::segment::SlotFlag;
use ust_abi::spec::{Flag, Mode, State};
use ust_capture::{Drain, Orders, Poll, Rings, Saver, Scratch, Watch, clock};
use ust_ctf::Sink;
use ust_ctf::account::{Departure, GapKind, Update};

use super::Recording;
use super::members::Member;
use super::saving::Saving;
use crate::pool::Job;
use crate::report::Topic;

/// How long an event may wait in a sub-buffer that is not full.
const FLUSH: Duration = Duration::from_millis(300);
/// The same, when a person is watching.
const LIVE_FLUSH: Duration = Duration::from_millis(20);
/// The same, when the relay holds all other events meanwhile.
const RELAYED_FLUSH: Duration = Duration::from_millis(100);
/// So many processes that have ended keep their rings until a full disk has room.
const MOST_HELD: usize = 64;

enum Stage {
    Draining(Box<Drain>),
    Watching(Box<Watch>),
    /// The closing snapshot waits for those of triggers, so that it is the last.
    AwaitingSnapshots,
    Closing {
        saver: Box<Saver>,
        sum_of_heads: u64,
    },
    Done,
}

pub struct Follower {
    recording: Arc<Recording>,
    member: Arc<Member>,
    stage: Stage,
    /// One of the recording's places for a process that waits for the disk.
    held: Option<Arc<()>>,
    /// Each job that is saving a trigger's snapshot has a clone.
    saving: Arc<()>,
    has_reported_lap: bool,
    /// It was told to leave, and the process was alive before the rings were last read.
    leaves_living_process: bool,
}

impl Follower {
    pub fn new(recording: Arc<Recording>, member: Arc<Member>) -> Self {
        let (rings, now) = (Arc::clone(&member.rings), Instant::now());
        let (settings, tables, output) = (*rings.settings(), &recording.tables, &recording.output);
        if settings.has(Flag::RingsShrunk) && recording.report.is_first_mention(Topic::ShrunkRings)
        {
            recording.report.say(format!(
                "process {} has little memory or address space to spare, so each CPU's ring is {} KiB",
                rings.segment.pid,
                settings.lanes[0].ring_bytes() >> 10
            ));
        }
        if let Some(warning) = rings.segment.shm_dir_warning()
            && recording.report.is_first_mention(Topic::ShmDirUnused)
        {
            recording.report.say(warning);
        }
        let stage = if settings.mode() == Mode::Overwrite {
            let triggers = Arc::clone(&recording.triggers);
            Stage::Watching(Box::new(Watch::new(rings, tables, triggers, now)))
        } else {
            let flush = match recording.relay.get() {
                _ if output.is_live() => LIVE_FLUSH,
                Some(_) => RELAYED_FLUSH,
                None => FLUSH,
            };
            let written = |source| output.written(source);
            Stage::Draining(Box::new(Drain::new(rings, tables, flush, written, now)))
        };
        let (held, saving, has_reported_lap, leaves_living_process) = Default::default();
        Self { recording, member, stage, held, saving, has_reported_lap, leaves_living_process }
    }

    fn rings(&self) -> &Rings {
        &self.member.rings
    }

    /// Polls the present stage.
    fn step(&mut self, scratch: &mut Scratch, now: Instant) -> Poll {
        let Member { must_flush, must_leave, watermark, .. } = &*self.member;
        let flush = must_flush.load(Relaxed) && must_flush.swap(false, Relaxed);
        self.member.rings.slot().renew_lease(ust_control::wall_clock_s());
        self.report_if_not_realtime();
        let orders = Orders { flush, leave: must_leave.load(Relaxed) };
        if orders.leave && matches!(self.stage, Stage::Draining(_) | Stage::Watching(_)) {
            self.leaves_living_process = self.member.rings.segment.is_in_use();
        }
        match &mut self.stage {
            Stage::Draining(drain) => {
                let poll = drain.poll(&*self.recording, scratch, orders, now);
                watermark.store(drain.watermark, Relaxed);
                let (is_held, lacked_memory) = (drain.is_held_by_sink, drain.lacked_memory());
                if is_held && self.held.is_none() {
                    let places = &self.recording.held_by_disk;
                    self.held =
                        (Arc::strong_count(places) <= MOST_HELD).then(|| Arc::clone(places));
                    must_leave.fetch_or(self.held.is_none(), Relaxed);
                }
                self.report_if_lacking(lacked_memory);
                poll
            }
            Stage::Watching(watch) => {
                watermark.store(clock::now(), Relaxed);
                let poll = watch.poll(scratch, orders, now);
                let (fired, was_lapped, lacked_memory) =
                    (watch.complete.take(), watch.was_lapped, watch.lacked_memory());
                if let Some(fired) = fired {
                    let (rings, count) = (Arc::clone(&self.member.rings), Arc::clone(&self.saving));
                    Saving::begin(&self.recording, rings, fired, count);
                }
                self.report_if_lapped(was_lapped);
                self.report_if_lacking(lacked_memory);
                if matches!(poll, Poll::Done) {
                    self.stage = Stage::AwaitingSnapshots;
                    return Poll::at(now);
                }
                poll
            }
            Stage::AwaitingSnapshots if Arc::strong_count(&self.saving) > 1 => {
                Poll::at(now + Duration::from_millis(1))
            }
            Stage::AwaitingSnapshots => self.begin_closing(now),
            Stage::Closing { saver, sum_of_heads } => {
                if !saver.step(&*self.recording) {
                    return Poll::at(now);
                }
                // If the trace goes on, its stop needs a closing snapshot whatever the rings hold.
                let is_stopped = self.member.rings.state() == Some(State::Stopped);
                if self.recording.report.failure().is_none()
                    && (is_stopped || !self.member.rings.segment.is_in_use())
                {
                    self.member.rings.mark_saved(*sum_of_heads);
                }
                Poll::Done
            }
            Stage::Done => Poll::Done,
        }
    }

    fn report_if_lacking(&self, lacked_memory: bool) {
        if lacked_memory && self.recording.report.is_first_mention(Topic::NoMemory) {
            self.recording.warn(format!(
                "there is no memory to spare for the rings of process {}, so it may drop events; \
                 try a smaller --buffer-size, or record from outside its cgroup",
                self.rings().segment.pid
            ));
        }
    }

    fn report_if_not_realtime(&self) {
        let rings = self.rings();
        let why = match rings.settings().has(Flag::Realtime) {
            true if !rings.segment.knows_realtime() => "it was built with ust 0.1.0",
            true if rings.slot().has(SlotFlag::Unlocked) => {
                "its rings are in memory and not locked there, since its `ulimit -l` is too low; make that unlimited"
            }
            _ => return,
        };
        if self.recording.report.is_first_mention(Topic::NotRealtime) {
            let pid = rings.segment.pid;
            self.recording.warn(format!("markers in process {pid} may take page faults: {why}"));
        }
    }

    fn report_if_lapped(&mut self, was_lapped: bool) {
        if was_lapped && !std::mem::replace(&mut self.has_reported_lap, true) {
            self.recording.warn(format!(
                "process {} overwrote events before the triggers could test or save them; \
                 try a larger --buffer-size",
                self.rings().segment.pid
            ));
        }
    }

    fn begin_closing(&mut self, now: Instant) -> Poll {
        let rings = Arc::clone(&self.member.rings);
        if rings.state().is_none() || rings.are_saved() {
            return Poll::Done;
        }
        if let Ok(snapshots) = self.recording.output.snapshots() {
            snapshots.add_to_closing(rings.segment.key(), rings.segment.is_in_use());
        }
        let sum_of_heads = rings.sum_of_heads();
        let saver = Box::new(Saver::of_stopped_rings(rings, &self.recording.tables));
        self.stage = Stage::Closing { saver, sum_of_heads };
        Poll::at(now)
    }

    /// Deals with the segment once its events are in the output.
    fn conclude(&self) {
        let (rings, recording) = (self.rings(), &self.recording);
        let (segment, is_in_use) = (&rings.segment, rings.segment.is_in_use());
        self.leave_account(is_in_use);
        // Its markers may be needed to explain an empty trace.
        recording.tables.catalogs.of(segment);
        if !is_in_use || rings.state().is_none() {
            rings.sources().for_each(|source| recording.output.forget(source));
        }
        if is_in_use && recording.members.is_ending() {
            recording.destroy_in(segment);
        }
        // What a file under `UST_SHM_DIR` was kept for is now in the trace.
        if let Some(path) = &segment.path
            && !is_in_use
            && recording.report.failure().is_none()
            && segment.destroy(recording.uuid).is_ok()
            && segment.traces().all(|trace| trace.spec.settings.area == 0)
        {
            _ = std::fs::remove_file(path);
        }
    }

    fn leave_account(&self, is_in_use: bool) {
        let (rings, recording) = (self.rings(), &*self.recording);
        let (producer, slot) = (rings.producer(), rings.slot());
        let Some(state) = rings.state() else {
            let pid = rings.segment.pid;
            let reason = format!(
                "the trace was destroyed in process {pid} before its last events were saved"
            );
            rings.report_gap(recording, GapKind::ProcessUnfinished, reason);
            return recording.account(Update::Left {
                producer,
                children: 0,
                how: Departure::Saved,
            });
        };
        let goes_on = state == State::Running && self.leaves_living_process;
        if !is_in_use && !goes_on {
            // Before `Snapshotted` is read. A snapshot does the reverse, so one of the two sees the other.
            slot.set(SlotFlag::Concluded);
        }
        let how = if goes_on {
            Departure::Running
        } else if is_in_use || slot.has(SlotFlag::Snapshotted) {
            Departure::Saved
        } else {
            Departure::Ended
        };
        let children = slot.children.swap(0, Relaxed).into();
        recording.account(Update::Left { producer, children, how });
        slot.clear(SlotFlag::Followed);
    }
}

impl Job for Follower {
    fn poll(&mut self, scratch: &mut Scratch, now: Instant) -> Poll {
        if let Poll::Wait(wait) = self.step(scratch, now) {
            return Poll::Wait(wait);
        }
        self.conclude();
        self.stage = Stage::Done;
        Poll::Done
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        if !matches!(self.stage, Stage::Done) {
            let reason = format!("process {} could not be drained", self.rings().segment.pid);
            self.rings().report_gap(&*self.recording, GapKind::ProcessUnfinished, reason);
        }
        self.recording.members.remove(&self.member);
    }
}
