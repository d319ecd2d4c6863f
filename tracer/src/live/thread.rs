//! What the tracer remembers of each thread.
//!
//! The first use of a thread-local in a `dlopen`ed library calls `malloc`, so this is a table
//! keyed by the thread pointer instead. libc gives a dead thread's pointer to a new one, and the
//! new one takes over its entry.

use std::num::NonZeroU64;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};

use crossbeam_utils::CachePadded;

use super::arch;
use super::os::Mapping;

const ENTRIES: usize = 1 << 14;
const PROBES: usize = 64;

type Table = [CachePadded<Thread>; ENTRIES];

/// Mapped when it is first needed, so a program that is never traced does not pay for it.
static TABLE: AtomicPtr<Table> = AtomicPtr::new(ptr::null_mut());

/// Zeros are a free entry. No word leads to other memory but `counters`, so the rest are relaxed.
#[derive(Debug)]
pub struct Thread {
    pointer: AtomicUsize,
    tid: AtomicU32,
    /// Reservations that the thread, or the code that its signal handler interrupted, holds open.
    pub reservations: AtomicU32,
    /// The entry's index, a set bit, and above that a count of the spans that its threads have begun.
    last_span: AtomicU64,
    /// The open span that encloses whatever the thread does next, or 0.
    pub innermost: AtomicU64,
    /// A span that ended before one within it, and its parent.
    pub ended_early: [AtomicU64; 2],
    /// Its hardware counters, once `--context` has asked for one.
    pub counters: AtomicPtr<super::record::Counters>,
}

impl Thread {
    /// `None` if there is no room for another thread.
    #[inline(always)]
    pub fn current(tid: u32) -> Option<&'static Self> {
        Self::known(tid).or_else(|| Self::claim(tid))
    }

    /// This thread's entry, if it is in the first place to look.
    #[inline(always)]
    pub fn known(tid: u32) -> Option<&'static Self> {
        let entry = &table()?[first_place(arch::thread_pointer())];
        (entry.is_current() && entry.tid.load(Relaxed) == tid).then_some(entry)
    }

    /// Where a span began.
    #[inline(always)]
    pub fn home_of(span: u64) -> Option<&'static Self> {
        Some(&table().filter(|_| span & ENTRIES as u64 != 0)?[span as usize % ENTRIES])
    }

    #[inline(always)]
    pub fn is_current(&self) -> bool {
        self.pointer.load(Relaxed) == arch::thread_pointer()
    }

    #[cold]
    fn claim(tid: u32) -> Option<&'static Self> {
        let (pointer, first) = (arch::thread_pointer(), first_place(arch::thread_pointer()));
        let table = table().or_else(map_table)?;
        let index = (first..first + PROBES).map(|index| index % ENTRIES).find(|&index| {
            let owner = &table[index].pointer;
            let free = || owner.compare_exchange(0, pointer, Relaxed, Relaxed).is_ok();
            (owner.load(Relaxed) == 0 && free()) || owner.load(Relaxed) == pointer
        })?;
        let entry = &table[index];
        if entry.tid.load(Relaxed) != tid {
            entry.last_span.fetch_or((ENTRIES + index) as u64, Relaxed);
            entry.innermost.store(0, Relaxed);
            entry.reservations.store(0, Relaxed);
            entry.tid.store(tid, Relaxed);
        }
        Some(entry)
    }

    /// One that was never given before.
    #[inline(always)]
    pub fn next_span_id(thread: Option<&Self>) -> NonZeroU64 {
        static HOMELESS: AtomicU64 = AtomicU64::new(1);
        const STEP: u64 = 2 * ENTRIES as u64;
        let id = match thread {
            Some(thread) => arch::add_unshared(&thread.last_span, STEP),
            None => HOMELESS.fetch_add(STEP, Relaxed),
        };
        NonZeroU64::new(id).unwrap_or(NonZeroU64::MIN)
    }
}

#[inline(always)]
fn first_place(pointer: usize) -> usize {
    ((pointer as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - ENTRIES.ilog2())) as usize
}

/// Whether any thread has needed an entry yet.
#[inline(always)]
pub fn any() -> bool {
    table().is_some()
}

#[inline(always)]
fn table() -> Option<&'static Table> {
    // SAFETY: the pointer is null, or to zeroed memory that stays until the tracer is unloaded.
    // Acquire, with the exchange in `map_table`.
    unsafe { TABLE.load(Acquire).as_ref() }
}

fn map_table() -> Option<&'static Table> {
    let fresh = Mapping::anonymous(size_of::<Table>())?;
    // AcqRel, with the load in `table` and with a rival's exchange.
    if TABLE
        .compare_exchange(ptr::null_mut(), fresh.start.as_ptr().cast(), AcqRel, Acquire)
        .is_err()
    {
        // SAFETY: another thread won, so nobody has seen this mapping.
        unsafe { fresh.unmap() };
    }
    table()
}

/// # Safety
/// No code of this copy of the tracer runs again.
pub unsafe fn release() {
    if let Some(start) = NonNull::new(TABLE.swap(ptr::null_mut(), Relaxed)) {
        // SAFETY: as the caller vouches.
        unsafe { Mapping { start: start.cast(), len: size_of::<Table>() }.unmap() };
    }
}
