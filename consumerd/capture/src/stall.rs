//! Decides when the holes in a portable ring are given up.
//!
//! A thread that leaves a marker by `siglongjmp`, or is cancelled in one, never commits its
//! reservation. One that is preempted or stopped there does, and is waited for.

use std::time::{Duration, Instant};

use ust_abi::ring::Ring;
use ust_control::{Progress, Quiescence};

/// A signal handler that has interrupted a write has this long to return.
const HANDLER_PATIENCE: Duration = Duration::from_millis(100);
/// After this long, a ring that is filling up does not wait for threads that never move on.
const LONGEST: Duration = Duration::from_secs(3);

/// A ring whose reader has met a hole.
pub struct Stall {
    /// All reservations before this position were made before the stall began.
    pub head: u64,
    since: Instant,
    quiescence: Option<Quiescence>,
}

impl Stall {
    pub fn new(head: u64, now: Instant) -> Self {
        Self { head, since: now, quiescence: None }
    }

    /// Whether every hole before [`Stall::head`] may be given up. `hole` is the first.
    pub fn is_over(&mut self, pid: u32, ring: &Ring<'_>, hole: u64, now: Instant) -> bool {
        if now - self.since < HANDLER_PATIENCE {
            return false;
        }
        let is_filling_up = ring.head().wrapping_sub(hole) > ring.bytes() / 2;
        match self.quiescence.get_or_insert_with(|| Quiescence::from_now(pid)).check() {
            Progress::Reached => true,
            Progress::Pending => is_filling_up && now - self.since > LONGEST,
            Progress::Stopped => {
                // Time for which the process was stopped does not count.
                self.since = now;
                false
            }
        }
    }
}
