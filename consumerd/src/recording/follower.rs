//! The job that serves one trace in one segment, until either ends.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use ust_abi::spec::Mode;
use ust_capture::{Drain, Fired, Orders, Poll, Rings, Scratch, Watch, clock, save_ring_by_ring};

use super::Recording;
use super::members::Member;
use crate::pool::{self, Job};
use crate::snapshot::SnapshotWriter;

/// How long an event may wait in a sub-buffer that is not full.
const FLUSH: Duration = Duration::from_millis(300);
/// The same, when a person is watching.
const LIVE_FLUSH: Duration = Duration::from_millis(20);
/// So many processes that have ended keep their rings until a full disk has room.
const MOST_HELD: usize = 64;

/// Each follower that is held by a full disk has a clone.
static HELD: LazyLock<Arc<()>> = LazyLock::new(Arc::default);

enum Stage {
    Draining(Box<Drain>),
    Watching(Box<Watch>),
    /// The closing snapshot waits for those of triggers, so that it is the last.
    Closing,
    Done,
}

pub struct Follower {
    recording: Arc<Recording>,
    member: Arc<Member>,
    stage: Stage,
    held: Option<Arc<()>>,
    /// Each job that is saving a trigger's snapshot has a clone.
    saving: Arc<()>,
    has_reported_lap: bool,
}

impl Follower {
    pub fn new(recording: Arc<Recording>, member: Arc<Member>) -> Self {
        let (rings, now) = (Arc::clone(&member.rings), Instant::now());
        let (settings, tables, output) = (*rings.settings(), &recording.tables, &recording.output);
        if settings.rings_were_shrunk != 0 && recording.report.is_first_mention("shrunk rings") {
            recording.report.say(format!(
                "process {} has little memory or address space to spare, so each CPU's ring is {} KiB",
                rings.segment.pid,
                settings.lanes[0].ring_bytes() >> 10
            ));
        }
        let stage = if settings.mode() == Mode::Overwrite {
            let triggers = Arc::clone(&recording.triggers);
            Stage::Watching(Box::new(Watch::new(rings, tables, triggers, now)))
        } else {
            let flush = if output.is_live() { LIVE_FLUSH } else { FLUSH };
            let written = |source| output.written(source);
            Stage::Draining(Box::new(Drain::new(rings, tables, flush, written, now)))
        };
        let (held, saving, has_reported_lap) = Default::default();
        Self { recording, member, stage, held, saving, has_reported_lap }
    }

    fn rings(&self) -> &Rings {
        &self.member.rings
    }

    /// Polls the present stage.
    fn step(&mut self, scratch: &mut Scratch, now: Instant) -> Poll {
        let Member { must_flush, must_leave, watermark, .. } = &*self.member;
        let flush = must_flush.load(Relaxed) && must_flush.swap(false, Relaxed);
        let orders = Orders { flush, leave: must_leave.load(Relaxed) };
        match &mut self.stage {
            Stage::Draining(drain) => {
                let poll = drain.poll(&*self.recording, scratch, orders, now);
                watermark.store(drain.watermark, Relaxed);
                let (is_held, lacked_memory) = (drain.is_held_by_sink, drain.lacked_memory());
                if is_held && self.held.is_none() {
                    self.held = (Arc::strong_count(&HELD) <= MOST_HELD).then(|| Arc::clone(&HELD));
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
                    self.recording.report.check(self.begin_saving(fired));
                }
                self.report_if_lapped(was_lapped);
                self.report_if_lacking(lacked_memory);
                poll
            }
            Stage::Closing if Arc::strong_count(&self.saving) > 1 => {
                Poll::at(now + Duration::from_millis(1))
            }
            Stage::Closing => {
                self.recording.report.check(self.save_closing_snapshot());
                Poll::Done
            }
            Stage::Done => Poll::Done,
        }
    }

    fn report_if_lacking(&self, lacked_memory: bool) {
        if lacked_memory && self.recording.report.is_first_mention("no memory") {
            self.recording.warn(format!(
                "there is no memory to spare for the rings of process {}, so it may drop events; \
                 try a smaller --buffer-size, or record from outside its cgroup",
                self.rings().segment.pid
            ));
        }
    }

    fn report_if_lapped(&mut self, was_lapped: bool) {
        if was_lapped && !std::mem::replace(&mut self.has_reported_lap, true) {
            self.recording.report.say(format!(
                "process {} overwrote events before the triggers could test or save them; \
                 try a larger --buffer-size",
                self.rings().segment.pid
            ));
        }
    }

    /// Another job writes the snapshot, so that the next trigger is not missed meanwhile.
    fn begin_saving(&self, fired: Fired) -> Result<()> {
        pool::spawn(Saving {
            sink: SnapshotWriter::new(self.recording.output.snapshots()?.begin()?),
            fired: Some(fired),
            recording: Arc::clone(&self.recording),
            rings: Arc::clone(&self.member.rings),
            _saving: Arc::clone(&self.saving),
        })
    }

    fn save_closing_snapshot(&self) -> Result<()> {
        let (rings, recording) = (self.rings(), &*self.recording);
        if rings.state().is_none() || rings.are_saved() {
            return Ok(());
        }
        recording
            .output
            .snapshots()?
            .make_way_for(rings.segment.key(), rings.segment.is_in_use())?;
        let sum_of_heads = rings.sum_of_heads();
        save_ring_by_ring(rings, &recording.tables, recording);
        if recording.report.failure().is_none() {
            rings.mark_saved(sum_of_heads);
        }
        Ok(())
    }

    /// Deals with the segment once its events are in the output.
    fn conclude(&self) {
        let (rings, recording) = (self.rings(), &self.recording);
        let (segment, is_in_use) = (&rings.segment, rings.segment.is_in_use());
        let refused = segment.base().refused_sites.load(Relaxed);
        if refused > 0 {
            recording.warn(format!(
                "process {} has more markers than a catalog holds, and {refused} stay off",
                segment.pid
            ));
        }
        // Its markers may be needed to explain an empty trace.
        recording.tables.catalogs.of(segment);
        if !is_in_use || rings.state().is_none() {
            (0..rings.count())
                .for_each(|index| recording.output.forget(rings.origin(index).source));
            recording.report.forget(rings.tally_source());
        }
        if is_in_use && recording.members.is_ending() {
            recording.report.check(segment.destroy(recording.uuid));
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
}

impl Job for Follower {
    fn poll(&mut self, scratch: &mut Scratch, now: Instant) -> Poll {
        if let Poll::Wait(wait) = self.step(scratch, now) {
            return Poll::Wait(wait);
        }
        if matches!(self.stage, Stage::Watching(_)) {
            self.stage = Stage::Closing;
            return Poll::at(now);
        }
        self.conclude();
        self.stage = Stage::Done;
        Poll::Done
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        if !matches!(self.stage, Stage::Done) {
            let fault = anyhow!("process {} could not be drained", self.rings().segment.pid);
            self.recording.report.check(Err(fault));
        }
        self.recording.members.remove(&self.member);
    }
}

/// The job that writes a trigger's snapshot.
struct Saving {
    fired: Option<Fired>,
    sink: SnapshotWriter,
    recording: Arc<Recording>,
    rings: Arc<Rings>,
    _saving: Arc<()>,
}

impl Job for Saving {
    fn poll(&mut self, _: &mut Scratch, _: Instant) -> Poll {
        let Some(Fired { snapshot, trigger, .. }) = self.fired.take() else { return Poll::Done };
        let events = snapshot.save(&self.rings, &self.recording.tables, &self.sink);
        if self.recording.report.check(self.sink.finish()) {
            self.recording.report.say(format!(
                "`{trigger}` fired in process {}: saved {events} events in {:?}",
                self.rings.segment.pid,
                self.sink.dir()
            ));
        }
        Poll::Done
    }
}
