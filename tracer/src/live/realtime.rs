//! Before the first hit of a real-time trace, takes all the memory that a hit may touch.

use std::ptr::NonNull;

use ust_abi::segment::{BASE_BYTES, Base, SlotFlag};

use super::os::{self, Mapping};
use super::process::View;
use super::{nesting, request, scratch, thread};

/// Says whether the rings have their pages. Memory that cannot be locked is still faulted in, and
/// the consumer is told.
pub fn prepare(base: &Base, view: &View) -> bool {
    let base = Mapping { start: NonNull::from(base).cast(), len: BASE_BYTES };
    let tables = [Some(base), thread::memory(), nesting::memory(), request::memory()];
    let others = || tables.into_iter().flatten().chain(scratch::stock());
    let bytes: usize = others().chain([view.memory()]).map(|memory| memory.len).sum();
    // The program may need its allowance itself.
    let may_lock = os::locking_limit().is_some_and(|limit| bytes as u64 <= limit / 2);
    let mut is_all_locked = true;
    let mut take = |memory: Mapping| {
        // Locking alone leaves the pages of a shared file clean, and some CPUs fault to dirty one.
        let is_populated = memory.advise(libc::MADV_POPULATE_WRITE).is_some();
        let is_locked = may_lock && memory.lock().is_some();
        is_all_locked &= is_locked;
        is_populated || is_locked
    };
    let has_rings = take(view.memory());
    for memory in others() {
        take(memory);
    }
    if !is_all_locked {
        view.slot.set(SlotFlag::Unlocked);
    }
    has_rings
}
