//! The state store: the events of state markers, kept for the traces that start later.
//!
//! It is a portable ring whose tail never moves, so it keeps its oldest events. Each record has two
//! context values, which make up its [`Stamp`].

use std::sync::atomic::AtomicU64;

use crate::limits;
use crate::ring::{Cursors, Marks, Protocol, Ring};
use crate::sync::Word;

/// Where its ring is in the segment.
pub const START: u64 = 0x18_0000;
pub const BYTES: usize = limits::STATE_BYTES;
pub const STAMP_WORDS: usize = 2;

/// The store's part of the segment's front.
#[derive(Debug)]
#[repr(C)]
pub struct StoreHead {
    pub cursors: Cursors,
    /// The records before this position were copied from the parent process.
    pub inherited: AtomicU64,
    /// Hits for which the store had no room.
    pub refused: AtomicU64,
}

impl StoreHead {
    /// # Safety
    /// `start` is the page-aligned start of [`BYTES`] of writable memory that outlives `'a`.
    pub unsafe fn ring<'a>(&'a self, start: *mut u8) -> Ring<'a> {
        // SAFETY: the caller vouches for the memory, and any bytes are valid atomics.
        let words = unsafe { std::slice::from_raw_parts(start.cast::<Word>(), BYTES / 8) };
        // No trace has this number.
        let marks = Marks::of_trace(u32::MAX);
        Ring::new(&self.cursors, words, BYTES as u32 / 2, Protocol::Portable, marks)
    }
}

/// What a stored record says beyond its event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    /// `CLOCK_MONOTONIC`. The record's own time is in ticks, which a later trace cannot convert.
    pub ns: u64,
    /// A bit for each slot whose trace was offered the hit for its rings.
    pub slots: u32,
    /// Traces with a first lane above this have taken one of those slots since.
    pub newest_trace: u32,
}

impl Stamp {
    pub fn to_words(self) -> [u64; STAMP_WORDS] {
        [self.ns, u64::from(self.slots) << 32 | u64::from(self.newest_trace)]
    }

    pub fn from_words([ns, traces]: [u64; STAMP_WORDS]) -> Self {
        Self { ns, slots: (traces >> 32) as u32, newest_trace: traces as u32 }
    }

    /// Whether the trace in `slot`, whose lanes begin at `first_lane`, was offered the hit.
    pub fn was_offered_to(self, slot: usize, first_lane: u32) -> bool {
        self.slots >> slot & 1 == 1 && first_lane <= self.newest_trace
    }
}
