//! What a program and a consumer tell each other about one trace, beside its spec and its rings.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

/// For so many seconds a new trace may wait for its consumer, with no questions asked.
pub const FIRST_LEASE_S: u64 = 60;
/// A consumer renews its lease by this much, several times a second.
pub const LEASE_S: u64 = 3;

/// The consumer wants to hear of each full sub-buffer.
pub const LISTENING: u32 = 1;
/// The consumer comes by itself, and wants to hear only of a
/// [backlog](crate::ring::Ring::waking_backlog). A program of version 1 takes it for [`LISTENING`].
pub const DOZING: u32 = 2;

#[derive(Debug)]
#[repr(C, align(64))]
pub struct Slot {
    /// Counts the specs published here. Its lowest bit tells which buffer holds the latest.
    pub(crate) revision: AtomicU32,
    /// A copy of the spec's `first_lane`, for writers. 0 while the trace has no area.
    pub first_lane: AtomicU32,
    /// A futex: 0, or [`LISTENING`] or [`DOZING`] while the consumer sleeps.
    pub doorbell: AtomicU32,
    /// Not 0 once a blocked writer has given up. Others then do not wait, until the consumer is back.
    pub abandoned: AtomicU32,
    /// Hits that were dropped because the program could not get memory for the trace's rings.
    pub unreached: AtomicU64,
    /// The consumer's latest ticks and nanoseconds, for `recover` after a reboot.
    pub last_anchor: [AtomicU64; 2],
    /// In overwrite mode: one more than the sum of the heads, when a consumer last saved the rings.
    pub saved: AtomicU64,
    /// Children that were forked while the trace ran. Each adds itself, after it has tried to reach
    /// the consumer. The consumer takes the count, and so knows how many should have come.
    pub children: AtomicU32,
    /// Each bit is a [`SlotFlag`].
    pub flags: AtomicU32,
    /// Until this second of the wall clock, the program does not ask whether the consumer is alive.
    pub lease: AtomicU64,
}

/// None of them orders other memory: the consumer's lock does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SlotFlag {
    /// The program inherited the trace by `fork`. The first consumer clears it.
    Forked = 1,
    /// A consumer sets it when it comes and clears it when it leaves, so it outlasts a killed one.
    Followed = 2,
    /// A snapshot has the segment's counts, and a later one may repeat them.
    Snapshotted = 4,
    /// The program has ended, and a consumer has accounted for all its hits.
    Concluded = 8,
    /// The program found no consumer, and closed the trace's gates.
    Orphaned = 16,
    /// The kernel has refused to lock the memory of a real-time trace.
    Unlocked = 32,
}

impl Slot {
    /// Clears what the slot's last trace left. `now_s` is the wall clock.
    pub fn reset(&self, now_s: u64) {
        for word in [&self.abandoned, &self.children, &self.flags] {
            word.store(0, Relaxed);
        }
        for word in self.last_anchor.iter().chain([&self.unreached, &self.saved]) {
            word.store(0, Relaxed);
        }
        self.lease.store(now_s + FIRST_LEASE_S, Relaxed);
    }

    pub fn has(&self, flag: SlotFlag) -> bool {
        self.flags.load(Relaxed) & flag as u32 != 0
    }

    /// Says whether it was set already.
    pub fn set(&self, flag: SlotFlag) -> bool {
        self.flags.fetch_or(flag as u32, Relaxed) & flag as u32 != 0
    }

    /// Says whether it was set.
    pub fn clear(&self, flag: SlotFlag) -> bool {
        self.flags.fetch_and(!(flag as u32), Relaxed) & flag as u32 != 0
    }

    /// A lease that is too far ahead has run out too: the clock has been set back.
    #[inline]
    pub fn has_lease(&self, now_s: u64) -> bool {
        self.lease.load(Relaxed).wrapping_sub(now_s) <= 2 * FIRST_LEASE_S
    }

    pub fn renew_lease(&self, now_s: u64) {
        // Writers read this cache line for each event, so it is stored to only when it changes.
        if self.lease.load(Relaxed) != now_s + LEASE_S {
            self.lease.store(now_s + LEASE_S, Relaxed);
        }
    }
}
