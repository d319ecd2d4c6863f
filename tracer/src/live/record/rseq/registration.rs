//! The `struct rseq` that glibc registers for each thread on x86-64, and the thread's id beside it.

use std::arch::asm;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crate::live::os;
use crate::live::record::lanes::Lane;

/// Where glibc keeps a thread's id, from the thread pointer. [`detect`] checks it.
pub(super) const TID_AT: usize = 0x2D0;

/// From the thread pointer to the `struct rseq`, or 0 if sequences cannot be used.
static OFFSET: AtomicUsize = AtomicUsize::new(0);

/// Each thread's id is at [`TID_AT`].
static KNOWS_TID: AtomicBool = AtomicBool::new(false);

/// Learns whether glibc has registered this thread, and keeps its id where expected.
pub fn detect() -> bool {
    let (offset, size): (*const isize, *const u32);
    // SAFETY: the symbols are weak, so each address is null where libc has no such variable.
    let registered = unsafe {
        asm!(
            ".weak __rseq_offset, __rseq_size",
            "mov {}, [rip + __rseq_offset@GOTPCREL]",
            "mov {}, [rip + __rseq_size@GOTPCREL]",
            out(reg) offset,
            out(reg) size,
            options(nostack, readonly, preserves_flags),
        );
        offset.as_ref().filter(|_| size.as_ref().is_some_and(|&size| size > 0))
    };
    // SAFETY: only glibc has those symbols, and its thread descriptor is longer than `TID_AT`.
    let knows_tid = !offset.is_null() && unsafe { read_thread_word(TID_AT) } == os::tid();
    KNOWS_TID.store(knows_tid, Relaxed);
    let usable = registered.filter(|_| knows_tid);
    OFFSET.store(usable.map_or(0, |&offset| offset as usize), Relaxed);
    usable.is_some()
}

#[inline(always)]
pub fn offset() -> usize {
    OFFSET.load(Relaxed)
}

/// # Safety
/// The thread's own memory reaches `offset` from the thread pointer.
#[inline(always)]
unsafe fn read_thread_word(offset: usize) -> u32 {
    let word;
    // SAFETY: as the caller vouches.
    unsafe {
        asm!("mov {:e}, fs:[{}]", lateout(reg) word, in(reg) offset, options(nostack, readonly, preserves_flags))
    };
    word
}

#[inline(always)]
pub fn tid() -> u32 {
    // SAFETY: `detect` has checked the place.
    if KNOWS_TID.load(Relaxed) { unsafe { read_thread_word(TID_AT) } } else { os::tid() }
}

/// Above every CPU's id in a thread that is not registered.
#[inline(always)]
pub fn cpu() -> u32 {
    // SAFETY: `cpu_id` is the second word of the `struct rseq`.
    if offset() == 0 { os::cpu() } else { unsafe { read_thread_word(offset().wrapping_add(4)) } }
}

/// The thread's id, without a call, if sequences may use the lane.
#[inline(always)]
pub fn tid_on(lane: &Lane) -> Option<u32> {
    // SAFETY: a lane has an offset only once `detect` has checked the place.
    lane.rseq_offset().map(|_| unsafe { read_thread_word(TID_AT) })
}
