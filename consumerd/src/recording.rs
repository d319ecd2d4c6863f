//! One trace, in any number of processes, on its way to one output.
//!
//! ```text
//! inbox -> follower (a thread for each segment) -> drain, or watch and snapshot
//!                                                   -> translate -> output
//! ```

mod drain;
mod follower;
mod inbox;
mod merge;
mod note;
mod output;
mod quota;
mod rings;
mod snapshot;
mod stall;
mod supply;
mod translate;
pub mod vouch;
mod watch;

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ust_abi::spec::State;
use ust_abi::test_point;
use uuid::Uuid;

use self::follower::Follower;
pub use self::inbox::{Arrival, Inbox};
pub use self::merge::Merger;
pub use self::note::{Note, default_root, fresh_folder, host};
pub use self::output::{Item, Output, next_snapshot_folder};
use self::rings::Rings;
pub use self::snapshot::snapshot;
use crate::target::{Catalog, Segment};
use crate::{lock, time};

/// How often what has been written is shown to readers.
const PUBLICATION: Duration = Duration::from_millis(400);
/// So many different catalogs are kept for [`Recording::with_catalogs`].
const CATALOGS: usize = 64;

pub struct Recording {
    pub uuid: Uuid,
    pub output: Output,
    state: Mutex<Followers>,
    /// Signalled when a follower ends.
    departure: Condvar,
}

#[derive(Default)]
struct Followers {
    /// By [`rings::segment_key`].
    active: HashMap<u64, Arc<Follower>>,
    ever: u64,
    /// The trace is being destroyed, so a segment that comes now is only emptied.
    is_ending: bool,
    catalogs: HashMap<u64, Catalog>,
    hasher: RandomState,
}

impl Recording {
    pub fn new(output: Output) -> Result<Arc<Self>> {
        let recording = Arc::new(Self {
            uuid: output.header().recording,
            output,
            state: Mutex::default(),
            departure: Condvar::new(),
        });
        let weak = Arc::downgrade(&recording);
        std::thread::Builder::new()
            .name("publish".into())
            .spawn(move || publish_while_alive(&weak))?;
        Ok(recording)
    }

    /// Follows this recording's trace in the segment. Says whether it is new here: it is not if it
    /// lacks the trace, or has a consumer.
    pub fn adopt(self: &Arc<Self>, segment: Segment) -> Result<bool> {
        let Some(trace) = segment.trace(self.uuid).filter(|trace| trace.spec.settings.area != 0)
        else {
            return Ok(false);
        };
        if !segment.claim(trace.slot) {
            return Ok(false);
        }
        let (key, pid) = (rings::segment_key(&segment), segment.pid);
        let follower = Arc::new(Follower::new(Rings::new(
            Arc::new(segment),
            trace.slot,
            &trace.spec.settings,
        )?));
        let is_ending = {
            let mut state = lock(&self.state);
            state.active.insert(key, Arc::clone(&follower));
            state.ever += 1;
            state.is_ending
        };
        if is_ending {
            self.stop(&follower);
        }
        let departure = Departure { recording: Arc::clone(self), key, follower: Some(follower) };
        let thread = std::thread::Builder::new()
            .name(format!("drain {pid}"))
            .spawn(move || departure.follow());
        thread.map(|_| true).with_context(|| format!("cannot start a thread for process {pid}"))
    }

    fn followers(&self) -> Vec<Arc<Follower>> {
        lock(&self.state).active.values().cloned().collect()
    }

    /// The processes that are being followed.
    pub fn pids(&self) -> Vec<u32> {
        lock(&self.state).active.values().map(|follower| follower.rings.segment.pid).collect()
    }

    /// How many segments have been followed.
    pub fn segments_ever(&self) -> u64 {
        lock(&self.state).ever
    }

    /// The catalogs of the segments that have ended, each kind once.
    pub fn with_catalogs<T>(
        &self,
        read: impl FnOnce(&mut dyn Iterator<Item = &Catalog>) -> T,
    ) -> T {
        read(&mut lock(&self.state).catalogs.values())
    }

    /// Every event before this time has been given to the output.
    pub fn watermark(&self) -> u64 {
        let now = time::now();
        lock(&self.state)
            .active
            .values()
            .map(|follower| follower.watermark.load(Relaxed))
            .fold(now, u64::min)
    }

    /// Returns when readers can see every event up to now, or after `patience`.
    pub fn flush(&self, patience: Duration) -> bool {
        let (now, deadline) = (time::now(), Instant::now() + patience);
        while self.watermark() < now && Instant::now() < deadline {
            for follower in self.followers() {
                follower.must_flush.store(true, Relaxed);
                follower.rings.wake_consumer();
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        self.output.publish();
        self.watermark() >= now
    }

    /// Waits until no process that `is_awaited` is being followed.
    pub fn wait_for(&self, is_awaited: impl Fn(u32) -> bool) {
        let mut state = lock(&self.state);
        loop {
            let awaited =
                state.active.values().filter(|follower| is_awaited(follower.rings.segment.pid));
            if awaited.map(|follower| follower.rings.wake_consumer()).count() == 0 {
                return;
            }
            state = self
                .departure
                .wait_timeout(state, Duration::from_millis(20))
                .unwrap_or_else(PoisonError::into_inner)
                .0;
        }
    }

    /// Turns the markers off everywhere, saves what is left, and destroys the trace.
    pub fn end(&self) {
        lock(&self.state).is_ending = true;
        self.followers().into_iter().for_each(|follower| self.stop(&follower));
        self.wait_for(|_| true);
        self.output.finish();
    }

    /// Saves what there is, and leaves the trace running for another consumer.
    pub fn leave(&self) {
        self.followers().iter().for_each(|follower| follower.must_leave.store(true, Relaxed));
        self.wait_for(|_| true);
        self.output.finish();
    }

    fn stop(&self, follower: &Follower) {
        if !self.output.check(follower.rings.segment.set_state(self.uuid, State::Stopped)) {
            follower.must_leave.store(true, Relaxed);
        }
    }
}

/// Takes a follower off the list however its thread ends.
struct Departure {
    recording: Arc<Recording>,
    key: u64,
    follower: Option<Arc<Follower>>,
}

impl Departure {
    fn follow(self) {
        let (Some(follower), recording) = (&self.follower, &self.recording) else { return };
        let segment = &follower.rings.segment;
        follower.run(&recording.output);
        let catalog = segment.catalog();
        let mut state = lock(&recording.state);
        if state.catalogs.len() < CATALOGS {
            let hash = state.hasher.hash_one(catalog.bytes());
            state.catalogs.entry(hash).or_insert(catalog);
        }
        let is_ending = state.is_ending;
        drop(state);
        if is_ending && segment.is_in_use() {
            recording.output.check(segment.destroy(recording.uuid));
        }
    }
}

impl Drop for Departure {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.recording
                .output
                .check(Err(anyhow::anyhow!("a process's drain failed, which is a fault in ust")));
        }
        // The segment goes first, and with it the consumer's lock.
        self.follower = None;
        lock(&self.recording.state).active.remove(&self.key);
        self.recording.departure.notify_all();
    }
}

fn publish_while_alive(recording: &Weak<Recording>) {
    loop {
        std::thread::sleep(PUBLICATION);
        let Some(recording) = recording.upgrade() else { return };
        test_point::reach("consumer-publishing");
        recording.output.publish();
    }
}
