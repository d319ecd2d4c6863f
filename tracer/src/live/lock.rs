//! A lock for the cold paths. It allocates nothing, can be held across `fork`, and is never waited
//! for without end: its holder may be code that the waiter has interrupted.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use super::os;

const FREE: u32 = 0;
const HELD: u32 = 1;
const WANTED: u32 = 2;
const SLEEP: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Lock(AtomicU32);

pub struct Guard<'a>(&'a Lock);

impl Lock {
    pub const fn new() -> Self {
        Self(AtomicU32::new(FREE))
    }

    pub fn acquire(&self, timeout: Duration) -> Option<Guard<'_>> {
        // Acquire, here and below, with the release in `drop`.
        if self.0.compare_exchange(FREE, HELD, Acquire, Acquire).is_ok() {
            return Some(Guard(self));
        }
        // We give up only when both our sleeps and the clock say that the time is up, since seccomp
        // may deny either. A denied sleep returns at once, and a denied clock reads 0.
        let now = || Duration::from_nanos(os::clock_ns(libc::CLOCK_MONOTONIC));
        let (began, mut slept) = (now(), Duration::ZERO);
        let clock_has_time_left = || !began.is_zero() && (began..began + timeout).contains(&now());
        while slept < timeout || clock_has_time_left() {
            if self.0.swap(WANTED, Acquire) == FREE {
                return Some(Guard(self));
            }
            os::futex_wait(&self.0, WANTED, SLEEP);
            slept += SLEEP;
        }
        None
    }
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        // Release, with the exchanges in `acquire`.
        if self.0.0.swap(FREE, Release) == WANTED {
            os::futex_wake(&self.0.0);
        }
    }
}
