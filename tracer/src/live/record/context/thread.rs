//! Where each thread keeps its hardware counters.

use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32};

use super::counter::Counter;
use crate::live::os::{Mapping, NoInterruptions};
use crate::live::record::rseq::tid;
use crate::live::thread::Thread;

/// Every block, so that an unloaded tracer leaves no counter running.
static BLOCKS: AtomicPtr<Counters> = AtomicPtr::new(ptr::null_mut());

/// Zeros are a block with no owner and no counters, which is what a forked child finds: the
/// kernel does not copy the counters' pages for it, and they counted its parent.
#[derive(Debug)]
struct Counters {
    /// A block goes with its thread's entry to the next thread that takes that over.
    tid: AtomicU32,
    each: [Counter; 4],
    next: AtomicPtr<Counters>,
}

/// The calling thread's counters.
pub fn counters() -> Option<&'static [Counter]> {
    let tid = tid();
    let entry = &Thread::current(tid)?.counters;
    let block = match block(entry.load(Relaxed).cast()) {
        Some(block) if block.tid.load(Relaxed) == tid => block,
        _ => claim(entry, tid)?,
    };
    Some(&block.each)
}

fn block(pointer: *mut Counters) -> Option<&'static Counters> {
    // SAFETY: such a pointer is null, or to a block that stays until the tracer is unloaded.
    unsafe { pointer.as_ref() }
}

#[cold]
fn claim(entry: &AtomicPtr<()>, tid: u32) -> Option<&'static Counters> {
    let _no_interruptions = NoInterruptions::new();
    let block = block(entry.load(Relaxed).cast()).or_else(map_block)?;
    entry.store(ptr::from_ref(block).cast_mut().cast(), Relaxed);
    // A signal handler may have come here first.
    if block.tid.swap(tid, Relaxed) != tid {
        // SAFETY: the thread that used them has ended.
        block.each.iter().for_each(|counter| unsafe { counter.reset() });
    }
    Some(block)
}

fn map_block() -> Option<&'static Counters> {
    let memory = Mapping::anonymous(size_of::<Counters>())?;
    if memory.advise(libc::MADV_WIPEONFORK).is_none() {
        // SAFETY: nobody has seen it.
        unsafe { memory.unmap() };
        return None;
    }
    let pointer = memory.start.as_ptr().cast();
    let block = block(pointer)?;
    // Release, with the swap in `release`.
    _ = BLOCKS.fetch_update(Release, Relaxed, |head| {
        block.next.store(head, Relaxed);
        Some(pointer)
    });
    Some(block)
}

/// # Safety
/// No code of this copy of the tracer runs again.
pub unsafe fn release() {
    // Acquire, with the update in `map_block`.
    let mut next = BLOCKS.swap(ptr::null_mut(), Acquire);
    while let Some(block) = block(next) {
        next = block.next.load(Relaxed);
        // SAFETY: as the caller vouches.
        unsafe {
            block.each.iter().for_each(|counter| counter.reset());
            Mapping { start: NonNull::from(block).cast(), len: size_of::<Counters>() }.unmap();
        }
    }
}
