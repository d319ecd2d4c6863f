//! The memory of the [state store](ust_abi::state_store). Only a program with a state marker maps it.

use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use ust_abi::ring::Ring;
use ust_abi::segment::Base;
use ust_abi::state_store::{BYTES, START};

use super::OwnSegment;
use super::file::File;
use super::postmortem::address_of;
use crate::live::os::{Descriptor, Mapping};

static MEMORY: AtomicPtr<u8> = AtomicPtr::new(ptr::null_mut());

fn memory() -> Option<Mapping> {
    // Acquire, with the store in `map_state_store`.
    Some(Mapping { start: NonNull::new(MEMORY.load(Acquire))?, len: BYTES })
}

pub fn state_store(base: &'static Base) -> Option<Ring<'static>> {
    // SAFETY: the mapping is the store's, and stays until the tracer is unloaded.
    memory().map(|memory| unsafe { base.state_store.ring(memory.start.as_ptr()) })
}

impl OwnSegment {
    /// If this fails, as when the program has closed the descriptor, the store refuses every hit.
    pub fn map_state_store(&mut self) -> Option<()> {
        if memory().is_none() {
            let file = self.descriptor()?;
            self.file.reserve(START, BYTES)?;
            let memory = Mapping::shared(file.number, START, BYTES)?;
            self.base().postmortem.state_store.store(address_of(memory), Relaxed);
            // Release, with the load in `memory`.
            MEMORY.store(memory.start.as_ptr(), Release);
        }
        Some(())
    }
}

/// Gives a forked child's new segment the records that its parent had before `head`.
pub(super) fn inherit(parent: &Base, head: u64, child: &Base, file: &File) -> Option<()> {
    let (from, to, head) = (&parent.state_store, &child.state_store, head.min(BYTES as u64));
    to.refused.store(from.refused.load(Relaxed), Relaxed);
    let Some(memory) = memory() else { return Some(()) };
    file.reserve(START, BYTES)?;
    file.descriptor.write(START, memory.start.as_ptr(), head as usize).ok()?;
    to.cursors.writer.head.store(head, Relaxed);
    to.inherited.store(head, Relaxed);
    child.postmortem.state_store.store(address_of(memory), Relaxed);
    Some(())
}

/// Puts a child's own file behind the store, or else memory that nobody reads.
pub(super) fn move_to(file: Option<Descriptor>) -> Option<()> {
    // SAFETY: the store stays mapped, and holds only atomics.
    memory().map_or(Some(()), |memory| unsafe { memory.replace(file, START) })
}

/// # Safety
/// No writer runs again.
pub(super) unsafe fn release() {
    if let Some(memory) = memory() {
        MEMORY.store(ptr::null_mut(), Relaxed);
        // SAFETY: as the caller vouches.
        unsafe { memory.unmap() };
    }
}
