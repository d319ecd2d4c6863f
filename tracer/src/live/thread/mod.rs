//! What the tracer remembers of each thread.
//!
//! The first use of a thread-local in a `dlopen`ed library calls `malloc`, so this is a hash table
//! keyed by the thread pointer instead. Nothing tells the tracer that a thread has ended. A new
//! thread takes over the entry of one that had the same pointer or, where the table is crowded, of
//! one that the kernel no longer knows.

mod writing;

use std::num::NonZeroU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};

use crossbeam_utils::CachePadded;

use self::writing::Writing;
pub use self::writing::{Claim, stack_position};
use super::lazy::LazyZeroed;
use super::{arch, os};

const ENTRIES: usize = 1 << 14;
/// A thread's entry is within this many places of the one that its pointer hashes to.
const PLACES: usize = 64;
/// If this many first places are all taken, an ended thread's is preferred to a free one further on.
const CROWD: usize = 6;
const TID_BITS: u32 = 22;

// SAFETY: zeros are valid atomics.
static TABLE: LazyZeroed<[CachePadded<Thread>; ENTRIES]> = unsafe { LazyZeroed::new() };

/// Zeros are a free entry.
#[derive(Debug)]
pub struct Thread {
    /// The thread's pointer, as [`pointer_key`] gives it, above its id.
    owner: AtomicU64,
    /// The entry's index, a set bit, and above that a count of the spans that its threads have begun.
    last_span: AtomicU64,
    /// These five are `nesting`'s. The first two are a `Link`, and only this thread changes them.
    pub innermost: AtomicU64,
    pub request: AtomicU64,
    /// The thread is dropping a future that has not finished.
    pub is_cancelling: AtomicBool,
    /// The highest id of a span that began here and ended early.
    pub newest_ended_early: AtomicU64,
    /// The same, of those for which there was no room to note it.
    pub newest_forgotten: AtomicU64,
    /// A bit for each [`Entry`](super::span::Entry) that has had no exit. The latest is the highest.
    pub entries: AtomicU64,
    pub writing: Writing,
    /// Its hardware counters, once `--context` has asked for one.
    pub counters: AtomicPtr<()>,
}

impl Thread {
    /// `None` if there is no room for another thread.
    #[inline(always)]
    pub fn current(tid: u32) -> Option<&'static Self> {
        Self::known(tid).or_else(|| Self::find_or_claim(tid))
    }

    /// This thread's entry, if it is in the first place to look.
    #[inline(always)]
    pub fn known(tid: u32) -> Option<&'static Self> {
        let entry = &TABLE.get()?[first_place()];
        (entry.owner.load(Relaxed) == owner(tid)).then_some(entry)
    }

    /// The entry of the thread on which a span began.
    #[inline(always)]
    pub fn home_of(span: u64) -> Option<&'static Self> {
        Some(&TABLE.get().filter(|_| span & ENTRIES as u64 != 0)?[span as usize % ENTRIES])
    }

    #[inline(always)]
    pub fn is_current(&self) -> bool {
        self.owner.load(Relaxed) >> TID_BITS == pointer_key()
    }

    #[cold]
    fn find_or_claim(tid: u32) -> Option<&'static Self> {
        let (table, first) = (TABLE.get_or_map()?, first_place());
        let places = || (first..first + PLACES).map(|place| place % ENTRIES);
        let owner_of = |index: usize| table[index].owner.load(Relaxed);
        // An entry is never freed, so a search can stop at the first that is free.
        let taken = || places().take_while(|&index| owner_of(index) != 0);
        if let Some(index) = taken().find(|&index| owner_of(index) == owner(tid)) {
            return Some(&table[index]);
        }

        let claim_if = |index: usize, is_vacant: &dyn Fn(u64) -> bool| {
            let old = owner_of(index);
            is_vacant(old).then(|| table[index].take_over(index, old, tid)).flatten()
        };
        let had_our_pointer = |old: u64| old >> TID_BITS == pointer_key();
        let has_ended = |old: u64| os::has_thread_ended(old as u32 & ((1 << TID_BITS) - 1));
        let crowd = if taken().count() >= CROWD { CROWD } else { 0 };
        (taken().find_map(|index| claim_if(index, &had_our_pointer)))
            .or_else(|| places().take(crowd).find_map(|index| claim_if(index, &has_ended)))
            .or_else(|| places().find_map(|index| claim_if(index, &|old| old == 0)))
            .or_else(|| places().skip(crowd).find_map(|index| claim_if(index, &has_ended)))
    }

    /// Fails if another thread takes the entry first.
    fn take_over(&self, index: usize, old_owner: u64, tid: u32) -> Option<&Self> {
        self.last_span.fetch_or((ENTRIES + index) as u64, Relaxed);
        match self.owner.compare_exchange(old_owner, owner(tid), Relaxed, Relaxed) {
            Ok(_) => {
                self.innermost.store(0, Relaxed);
                self.entries.store(0, Relaxed);
                self.is_cancelling.store(false, Relaxed);
                self.writing.clear();
                Some(self)
            }
            // A signal handler of this thread may have been the one.
            Err(winner) => (winner == owner(tid)).then_some(self),
        }
    }

    /// One that was never given before.
    #[inline(always)]
    pub fn next_span_id(thread: Option<&Self>) -> NonZeroU64 {
        static FALLBACK_SPAN_IDS: AtomicU64 = AtomicU64::new(1);
        const STEP: u64 = 2 * ENTRIES as u64;
        let id = match thread {
            Some(thread) => arch::add_unshared(&thread.last_span, STEP),
            None => FALLBACK_SPAN_IDS.fetch_add(STEP, Relaxed),
        };
        NonZeroU64::new(id).unwrap_or(NonZeroU64::MIN)
    }
}

/// As much of this thread's pointer as fits beside its id. Its lowest bits are zero anyway.
#[inline(always)]
fn pointer_key() -> u64 {
    (arch::thread_pointer() as u64 >> 4) & (u64::MAX >> TID_BITS)
}

#[inline(always)]
fn owner(tid: u32) -> u64 {
    pointer_key() << TID_BITS | u64::from(tid)
}

/// Threads differ in it, and it is below `ENTRIES`.
#[inline(always)]
pub fn first_place() -> usize {
    let spread = (arch::thread_pointer() as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (spread >> (64 - ENTRIES.ilog2())) as usize
}

/// Whether any thread has needed an entry yet.
#[inline(always)]
pub fn any() -> bool {
    TABLE.get().is_some()
}

pub fn memory() -> Option<os::Mapping> {
    TABLE.memory()
}

/// # Safety
/// No code of this copy of the tracer runs again.
pub unsafe fn release() {
    // SAFETY: as the caller vouches.
    unsafe { TABLE.release() };
}
