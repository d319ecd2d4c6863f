//! How a spec is replaced while others read it, with no lock and no waiting.
//!
//! There are two buffers and a revision, whose lowest bit says which buffer is the current one. The
//! writer fills the other buffer and then raises the revision, so a writer that is killed leaves
//! nothing half-written. A reader copies the current buffer and then loads the revision again. If
//! that has changed, the writer may have begun to reuse the buffer, so the reader starts over.

use std::sync::atomic::Ordering::Relaxed;

use crate::sync::{AtomicU32, AtomicU64, Pair};

/// Bounds a reader's work when the revision never stops changing.
const ATTEMPTS: usize = 64;

/// A view of the shared words. It has one writer at a time, and any number of readers.
#[derive(Clone, Copy, Debug)]
pub struct DoubleBuffer<'a, const WORDS: usize> {
    /// 0 until the first value is published.
    pub revision: &'a AtomicU32,
    /// Each holds a value's length in bytes, and then the value.
    pub buffers: &'a [[AtomicU64; WORDS]; 2],
}

impl<'a, const WORDS: usize> DoubleBuffer<'a, WORDS> {
    /// The bytes of the longest value.
    pub const fn capacity(self) -> usize {
        (WORDS - 1) * 8
    }

    pub fn revision(self) -> u32 {
        self.revision.load(Pair::Publish.acquire())
    }

    /// The length word and the value's words, in the buffer that `revision` uses.
    fn buffer(self, revision: u32) -> (&'a AtomicU64, &'a [AtomicU64]) {
        let buffer = &self.buffers[revision as usize & 1];
        (&buffer[0], &buffer[1..])
    }

    /// Calls `copy` with the current value's words and its length in bytes, and returns its result
    /// from a call that no writer disturbed. `None` if nothing was ever published, or if every call
    /// was disturbed.
    pub fn read<T>(self, mut copy: impl FnMut(&[AtomicU64], usize) -> T) -> Option<T> {
        for _ in 0..ATTEMPTS {
            let revision = self.revision();
            if revision == 0 {
                // Reading buffers that were never used would make the kernel allocate their pages.
                return None;
            }
            let (len, words) = self.buffer(revision);
            let len = len.load(Relaxed).min(self.capacity() as u64) as usize;
            let value = copy(&words[..len.div_ceil(8)], len);
            Pair::Lap.acquire_fence();
            if self.revision() == revision {
                return Some(value);
            }
        }
        None
    }

    /// Fills the buffer that is not the current one with a value of `len` bytes. Returns the
    /// revision for [`Self::publish`].
    pub fn write(self, len: usize, value: impl IntoIterator<Item = u64>) -> u32 {
        // After the odd `u32::MAX` comes an even revision, but not 0, which means "never used".
        let revision = self.revision().checked_add(1).unwrap_or(2);
        let (len_word, words) = self.buffer(revision);
        Pair::Lap.release_fence();
        len_word.store(len as u64, Relaxed);
        for (place, word) in words.iter().zip(value) {
            place.store(word, Relaxed);
        }
        revision
    }

    /// Makes the value from [`Self::write`] the current one.
    pub fn publish(self, revision: u32) {
        self.revision.store(revision, Pair::Publish.release());
    }
}
