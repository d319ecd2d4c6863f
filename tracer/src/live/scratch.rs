//! Buffers for long formatted fields, kept in a pool that needs no lock and no allocator.

use std::ops::{Deref, DerefMut};
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::os::Mapping;
use crate::formatted::SCRATCH_BYTES;

static POOL: [AtomicPtr<u8>; 64] = [const { AtomicPtr::new(ptr::null_mut()) }; 64];

pub struct Scratch(Mapping);

// SAFETY: it owns its buffer, as a `Box<[u8]>` does, and any thread may return it to the pool.
unsafe impl Send for Scratch {}
// SAFETY: a shared reference only reads the buffer.
unsafe impl Sync for Scratch {}

impl Scratch {
    /// Maps a new buffer only if more are in use than ever before.
    pub fn take() -> Option<Self> {
        pooled().or_else(|| Mapping::anonymous(SCRATCH_BYTES)).map(Self)
    }
}

fn pooled() -> Option<Mapping> {
    let mut filled = POOL.iter().filter(|place| !place.load(Relaxed).is_null());
    // Acquire, with the exchange in `drop`.
    let start = filled.find_map(|place| NonNull::new(place.swap(ptr::null_mut(), Acquire)))?;
    Some(Mapping { start, len: SCRATCH_BYTES })
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Release, with the swap in `pooled`.
        let put = |place: &AtomicPtr<u8>| {
            place.compare_exchange(ptr::null_mut(), self.0.start.as_ptr(), Release, Relaxed).is_ok()
        };
        if !POOL.iter().any(put) {
            // SAFETY: the buffer is this value's alone.
            unsafe { self.0.unmap() };
        }
    }
}

impl Deref for Scratch {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the mapping is initialized, and this value's alone.
        unsafe { std::slice::from_raw_parts(self.0.start.as_ptr(), self.0.len) }
    }
}

impl DerefMut for Scratch {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.0.start.as_ptr(), self.0.len) }
    }
}

/// Unmaps the buffers that are not in use.
pub fn release() {
    while let Some(buffer) = pooled() {
        // SAFETY: taking it from the pool made it ours alone.
        unsafe { buffer.unmap() };
    }
}
