//! Buffers for fields that must be made or gathered, kept in a pool that needs no lock and no
//! allocator. Each thread tries a place of its own first, so that threads seldom share a cache line.

use std::ops::{Deref, DerefMut};
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;

use super::os::Mapping;
use super::thread;
use crate::formatted::SCRATCH_BYTES;

const PLACES: usize = 64;
/// In a place whose buffer is in use. One that has never had a buffer holds null.
const TAKEN: *mut u8 = ptr::dangling_mut();

static POOL: [CachePadded<AtomicPtr<u8>>; PLACES] =
    [const { CachePadded::new(AtomicPtr::new(ptr::null_mut())) }; PLACES];

/// Aligned to a page.
pub struct Scratch(Mapping);

// SAFETY: it owns its buffer, as a `Box<[u8]>` does, and any thread may return it to the pool.
unsafe impl Send for Scratch {}
// SAFETY: a shared reference only reads the buffer.
unsafe impl Sync for Scratch {}

impl Scratch {
    /// Maps a new buffer only for a place's first use, or if more are in use than ever before.
    #[inline]
    pub fn take() -> Option<Self> {
        #[cold]
        fn elsewhere() -> Option<Mapping> {
            let fresh = || Mapping::anonymous(SCRATCH_BYTES);
            let pooled = || POOL.iter().find_map(|place| take_from(place));
            if own_place().load(Relaxed).is_null() {
                fresh().or_else(pooled)
            } else {
                pooled().or_else(fresh)
            }
        }
        take_from(own_place()).or_else(elsewhere).map(Self)
    }
}

#[inline]
fn own_place() -> &'static AtomicPtr<u8> {
    &POOL[thread::first_place() % PLACES]
}

#[inline]
fn buffer_at(start: *mut u8) -> Option<Mapping> {
    Some(Mapping { start: NonNull::new(start).filter(|_| start != TAKEN)?, len: SCRATCH_BYTES })
}

#[inline]
fn take_from(place: &AtomicPtr<u8>) -> Option<Mapping> {
    buffer_at(place.load(Relaxed))?;
    // Acquire, with the exchange in `put_in`.
    buffer_at(place.swap(TAKEN, Acquire))
}

#[inline]
fn put_in(place: &AtomicPtr<u8>, buffer: Mapping) -> bool {
    let old = place.load(Relaxed);
    // Release, with the swap in `take_from`.
    buffer_at(old).is_none()
        && place.compare_exchange(old, buffer.start.as_ptr(), Release, Relaxed).is_ok()
}

impl Drop for Scratch {
    #[inline]
    fn drop(&mut self) {
        if !put_in(own_place(), self.0) && !POOL.iter().any(|place| put_in(place, self.0)) {
            // SAFETY: the buffer is this value's alone.
            unsafe { self.0.unmap() };
        }
    }
}

impl Deref for Scratch {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the mapping is initialized, and this value's alone.
        unsafe { std::slice::from_raw_parts(self.0.start.as_ptr(), self.0.len) }
    }
}

impl DerefMut for Scratch {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.0.start.as_ptr(), self.0.len) }
    }
}

/// Gives each place a buffer, and yields where those are.
pub fn stock() -> impl Iterator<Item = Mapping> {
    POOL.iter().filter_map(|place| {
        let buffer = take_from(place).or_else(|| Mapping::anonymous(SCRATCH_BYTES))?;
        if !put_in(place, buffer) {
            drop(Scratch(buffer));
        }
        buffer_at(place.load(Relaxed))
    })
}

/// Unmaps the buffers that are not in use.
pub fn release() {
    for buffer in POOL.iter().filter_map(|place| take_from(place)) {
        // SAFETY: taking it from the pool made it ours alone.
        unsafe { buffer.unmap() };
    }
}
