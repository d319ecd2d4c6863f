//! Bounds the ring pages that count towards this process's resident size.
//!
//! A page that has been read stays mapped, which makes the next lap faster. Once all the rings that
//! this process reads pass a bound, each reader unmaps its own as it goes.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

const MOST_BYTES: u64 = 64 << 20;

static TOTAL: AtomicU64 = AtomicU64::new(0);

/// How many bytes of each ring have been read since its pages were last unmapped.
pub struct Residency(Box<[AtomicU64]>);

impl Residency {
    pub fn new(rings: usize) -> Self {
        Self((0..rings).map(|_| AtomicU64::new(0)).collect())
    }

    /// Counts a read of a ring that has `ring_bytes`. Says whether it is time to unmap.
    pub fn add(&self, ring: usize, bytes: u64, ring_bytes: u64) -> bool {
        let grown = |old: u64| ring_bytes.min(old + bytes);
        let old = self.0[ring].update(Relaxed, Relaxed, grown);
        let new_bytes = grown(old) - old;
        new_bytes > 0 && TOTAL.fetch_add(new_bytes, Relaxed) + new_bytes > MOST_BYTES
    }

    pub fn clear(&self) {
        TOTAL.fetch_sub(self.0.iter().map(|bytes| bytes.swap(0, Relaxed)).sum(), Relaxed);
    }
}

impl Drop for Residency {
    fn drop(&mut self) {
        self.clear();
    }
}
