//! A hash table from a span's id to a few words, which any thread or signal handler may use at any
//! time. It never grows: where there is no room, an entry is lost.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use super::lazy::LazyZeroed;
use super::os::Mapping;

const BUCKETS: usize = 1 << 13;
/// In `Entry::span`: its place may be taken. Until then it can still be read.
const DONE: u64 = 1 << 63;
/// As `Entry::span`: the entry is being written.
const BUSY: u64 = DONE - 1;

struct Entry<const N: usize> {
    span: AtomicU64,
    words: [AtomicU64; N],
}

pub struct SpanMap<const N: usize>(LazyZeroed<[[Entry<N>; 16]; BUCKETS]>);

fn bucket_of(span: u64) -> usize {
    // Ids differ mostly in their middle bits, so one multiplication would spread them too evenly.
    let mix = |word: u64| (word ^ word >> 29).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (mix(mix(span)) >> (64 - BUCKETS.ilog2())) as usize
}

impl<const N: usize> SpanMap<N> {
    pub const fn new() -> Self {
        // SAFETY: zeros are valid atomics.
        Self(unsafe { LazyZeroed::new() })
    }

    /// Returns the span whose entry is lost for want of room, if there is one. That may be this span.
    pub fn add(&self, span: u64, words: [u64; N]) -> Option<u64> {
        let Some(buckets) = self.0.get_or_map() else { return Some(span) };
        let bucket = &buckets[bucket_of(span)];
        // Each span starts its search at another place, so that an entry which is done lasts a while.
        let first = (span >> 15) as usize % bucket.len();
        let mut entries = bucket[first..].iter().chain(&bucket[..first]);
        let is_vacant = |old: u64| old == 0 || old & DONE != 0;
        if entries.any(|entry| entry.replace_if(is_vacant, span, words).is_some()) {
            return None;
        }
        // Entries that will never be done, such as those of a thread that has ended, must not stay for ever.
        match bucket[first].replace_if(|old| old != BUSY, span, words) {
            Some(old) => (!is_vacant(old)).then_some(old),
            None => Some(span),
        }
    }

    /// The span's words, if it has an entry. With `is_done_with`, its place may be taken from now on.
    pub fn get(&self, span: u64, is_done_with: bool) -> Option<[u64; N]> {
        self.0.get()?[bucket_of(span)].iter().find_map(|entry| {
            // Acquire, with the last store in `replace_if`.
            let is_this_span = || entry.span.load(Acquire) & !DONE == span;
            let words =
                is_this_span().then(|| entry.words.each_ref().map(|it| it.load(Relaxed)))?;
            // With the fence in `replace_if`: if those were another span's words, its id shows below.
            fence(Acquire);
            if !is_this_span() {
                return None;
            }
            if is_done_with {
                // It fails only if the entry is done already, or gone.
                _ = entry.span.compare_exchange(span, span | DONE, Release, Relaxed);
            }
            Some(words)
        })
    }

    pub fn memory(&self) -> Option<Mapping> {
        self.0.memory()
    }

    /// # Safety
    /// No code of this copy of the tracer runs again.
    pub unsafe fn release(&self) {
        // SAFETY: as the caller vouches.
        unsafe { self.0.release() };
    }
}

impl<const N: usize> Entry<N> {
    /// Returns what was in `span` before.
    fn replace_if(&self, may_go: impl Fn(u64) -> bool, span: u64, words: [u64; N]) -> Option<u64> {
        let old = Some(self.span.load(Relaxed)).filter(|&old| may_go(old))?;
        // Acquire, with the release by which the old entry was written or marked as done.
        self.span.compare_exchange(old, BUSY, Acquire, Relaxed).ok()?;
        // With the fence in `SpanMap::get`.
        fence(Release);
        self.words.iter().zip(words).for_each(|(place, word)| place.store(word, Relaxed));
        // Release, with the load in `SpanMap::get`.
        self.span.store(span, Release);
        Some(old)
    }
}
