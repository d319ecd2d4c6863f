//! Before the first hit of a real-time trace, takes all the memory that a hit may touch.

use std::ptr::NonNull;

use ust_abi::segment::{BASE_BYTES, Base, SlotFlag};

use super::os::Mapping;
use super::process::View;
use super::{nesting, request, scratch, thread};

/// Says whether the rings have their pages. Memory that cannot be locked is still faulted in, and
/// the consumer is told.
pub fn prepare(base: &Base, view: &View) -> bool {
    let mut is_all_locked = true;
    let mut take = |memory: Mapping| {
        // Locking alone leaves the pages of a shared file clean, and some CPUs fault to dirty one.
        let is_populated = memory.advise(libc::MADV_POPULATE_WRITE).is_some();
        let is_locked = memory.lock().is_some();
        is_all_locked &= is_locked;
        is_populated || is_locked
    };
    let has_rings = take(view.memory());
    let base = Mapping { start: NonNull::from(base).cast(), len: BASE_BYTES };
    let tables = [Some(base), thread::memory(), nesting::memory(), request::memory()];
    for memory in tables.into_iter().flatten().chain(scratch::stock()) {
        take(memory);
    }
    if !is_all_locked {
        view.slot.set(SlotFlag::Unlocked);
    }
    has_rings
}
