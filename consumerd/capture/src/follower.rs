//! The thread that serves one trace in one segment, until either ends. A process that is stopped,
//! slow or corrupt holds up no other.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, fence};
use std::time::{Duration, Instant};

use ust_abi::spec::{Mode, State};
use uuid::Uuid;

use crate::drain::{Drain, Left, Reach};
use crate::output::Output;
use crate::rings::Rings;
use crate::snapshot::Capture;
use crate::supply::Supply;
use crate::watch::Watch;
use crate::target::futex_wait;
use crate::time;

/// How long an event may wait in a sub-buffer that is not full.
const FLUSH: Duration = Duration::from_millis(300);
/// The same, when a person or a trigger is watching.
const WATCHED_FLUSH: Duration = Duration::from_millis(20);
/// How long a living writer is given to finish its last event.
const GRACE: Duration = Duration::from_millis(100);

pub struct Follower {
    pub rings: Rings,
    /// Finish, and leave the trace as it is.
    pub must_leave: AtomicBool,
    /// Take everything now.
    pub must_flush: AtomicBool,
    /// Every event before this time has been given to the output.
    pub watermark: AtomicU64,
}

impl Follower {
    pub fn new(rings: Rings) -> Self {
        Self {
            rings,
            must_leave: false.into(),
            must_flush: false.into(),
            watermark: time::now().into(),
        }
    }

    pub fn run(&self, output: &Output) {
        let settings = self.rings.settings();
        if settings.rings_were_shrunk != 0 && output.is_first_mention("shrunk rings") {
            output.say(format!(
                "process {} has little memory or address space to spare, so each CPU's ring is {} KiB",
                self.rings.segment.pid,
                settings.lanes[0].ring_bytes() >> 10
            ));
        }
        if self.rings.settings().mode() == Mode::Overwrite {
            self.watch(output)
        } else {
            self.drain(output)
        }
        let segment = &self.rings.segment;
        let refused = segment.base().refused_sites.load(Relaxed);
        if refused > 0 {
            output.warn(format!(
                "process {} has more markers than a catalog holds, and {refused} stay off",
                segment.pid
            ));
        }
        // What the file was kept for is now in the trace.
        if let (Some(path), false, None) = (&segment.path, segment.is_in_use(), output.failure())
            && segment.destroy(Uuid::from_bytes(self.rings.settings().uuid)).is_ok()
            && segment.traces().all(|trace| trace.spec.settings.area == 0)
        {
            _ = std::fs::remove_file(path);
        }
    }

    fn has_stopped(&self) -> bool {
        self.must_leave.load(Relaxed)
            || self.rings.current_settings().is_none_or(|now| now.state() != State::Running)
    }

    fn drain(&self, output: &Output) {
        let (mut drain, mut place) = (Drain::new(&self.rings, output), None);
        let mut pace = Pace::new(if output.is_live() { WATCHED_FLUSH } else { FLUSH });
        let mut supply = Supply::new(&self.rings);
        while !self.has_stopped() {
            supply.pass(output);
            let left = if pace.is_due() | self.must_flush.swap(false, Relaxed) {
                let (is_in_use, now) = (self.rings.segment.is_in_use(), self.renew_anchor(output));
                let left = drain.pass(Reach::Everything);
                self.watermark.store(now, Relaxed);
                // The events of a dead process wait here while the disk is full, unless many do.
                if !is_in_use && left == Left::Unwritten && place.is_none() {
                    place = output.place_to_wait();
                }
                if !is_in_use && (left != Left::Unwritten || place.is_none()) {
                    break;
                }
                left
            } else {
                drain.pass(Reach::Complete)
            };
            match left {
                Left::Nothing => self.doze(pace.remaining(), || drain.has_work()),
                Left::Unfinished => std::thread::sleep(Duration::from_micros(500)),
                Left::Unwritten => std::thread::sleep(WATCHED_FLUSH),
            }
        }
        // The rings of a destroyed trace are zeros.
        if self.rings.current_settings().is_some() {
            let deadline = Instant::now() + GRACE;
            while drain.pass(Reach::Everything) == Left::Unfinished
                && self.rings.segment.is_in_use()
                && Instant::now() < deadline
            {
                std::thread::sleep(Duration::from_millis(1));
            }
            if !self.must_leave.load(Relaxed) || !self.rings.segment.is_in_use() {
                drain.pass(Reach::Last);
            }
        }
        drain.close();
    }

    fn watch(&self, output: &Output) {
        std::thread::scope(|scope| {
            let mut watch = Watch::new(&self.rings, output);
            let (mut pace, mut supply) = (Pace::new(FLUSH), Supply::new(&self.rings));
            while !self.has_stopped()
                && (!pace.is_due() || (self.renew_anchor(output), self.rings.segment.is_in_use()).1)
            {
                self.watermark.store(time::now(), Relaxed);
                supply.pass(output);
                watch.pass(scope, false);
                if watch.is_armed() || supply.is_awaited() {
                    self.doze(pace.remaining().min(5 * WATCHED_FLUSH), || false);
                } else {
                    self.rings.slot().doorbell.store(0, Relaxed);
                    futex_wait(&self.rings.slot().doorbell, 0, pace.remaining());
                }
            }
            if self.rings.current_settings().is_some() && !self.rings.are_saved() {
                watch.pass(scope, true);
            }
        });
        // After the triggers' snapshots, so that this one is the last.
        if self.rings.current_settings().is_some() && !self.rings.are_saved() {
            let heads = self.rings.heads();
            // The copy is made in its turn, so that only one process's is in memory at a time.
            let save = || {
                let capture = Capture::of(&self.rings);
                capture.save(&self.rings, &output.classes, &output.timeline, output).map(drop)
            };
            if output.close_with(self.rings.origin(0).source, self.rings.segment.is_in_use(), save)
            {
                self.rings.slot().saved.store(heads, Relaxed);
            }
        }
    }

    /// Gives the time.
    fn renew_anchor(&self, output: &Output) -> u64 {
        let anchor = output.timeline.renew();
        let [ticks, ns] = &self.rings.slot().last_anchor;
        ticks.store(anchor.ticks, Relaxed);
        ns.store(anchor.ns, Relaxed);
        anchor.ns
    }

    /// Sleeps until a writer completes a sub-buffer, or a controller rings.
    fn doze(&self, timeout: Duration, has_work: impl Fn() -> bool) {
        let doorbell = &self.rings.slot().doorbell;
        doorbell.store(1, Relaxed);
        // With the fence in the writer's `ring_doorbell`.
        fence(SeqCst);
        if !has_work() && !self.has_stopped() && !self.must_flush.load(Relaxed) {
            futex_wait(doorbell, 1, timeout);
        }
        doorbell.store(0, Relaxed);
    }
}

/// Falls due often at first, so that a short-lived process is let go soon after it ends.
struct Pace {
    due: Instant,
    interval: Duration,
    longest: Duration,
}

impl Pace {
    fn new(longest: Duration) -> Self {
        Self { due: Instant::now(), interval: Duration::from_millis(1), longest }
    }

    fn is_due(&mut self) -> bool {
        let now = Instant::now();
        let is_due = now >= self.due;
        if is_due {
            self.interval = self.longest.min(2 * self.interval);
            self.due = now + self.interval;
        }
        is_due
    }

    fn remaining(&self) -> Duration {
        self.due.saturating_duration_since(Instant::now())
    }
}
