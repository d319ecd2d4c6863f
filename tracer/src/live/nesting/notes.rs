//! The notes of spans that have ended early: a hash table from a span's id to its parent, which any
//! thread or signal handler may use at any time.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use crate::live::lazy::LazyZeroed;

const BUCKETS: usize = 1 << 13;
/// In `Note::span`: the note has been read, so its place may be taken. Until then it can be read
/// again.
const DONE: u64 = 1 << 63;
/// As `Note::span`: the note is being written.
const BUSY: u64 = DONE - 1;

struct Note {
    span: AtomicU64,
    parent: AtomicU64,
}

type Bucket = [Note; 16];

// SAFETY: zeros are valid atomics.
static NOTES: LazyZeroed<[Bucket; BUCKETS]> = unsafe { LazyZeroed::new() };

fn bucket_of(span: u64) -> usize {
    // Ids differ mostly in their middle bits, so one multiplication would spread them too evenly.
    let mix = |word: u64| (word ^ word >> 29).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (mix(mix(span)) >> (64 - BUCKETS.ilog2())) as usize
}

/// Gives the span whose note is lost for want of room, if there is one. That may be this span.
pub fn add(span: u64, parent: u64) -> Option<u64> {
    let Some(buckets) = NOTES.get_or_map() else { return Some(span) };
    let bucket = &buckets[bucket_of(span)];
    let is_vacant = |old: u64| old == 0 || old & DONE != 0;
    if bucket.iter().any(|note| note.replace_if(is_vacant, span, parent).is_some()) {
        return None;
    }
    // Notes that nobody will read, such as those of a thread that has ended, must not stay for ever.
    let victim = &bucket[(span >> 15) as usize % bucket.len()];
    match victim.replace_if(|old| old != BUSY, span, parent) {
        Some(old) => (!is_vacant(old)).then_some(old),
        None => Some(span),
    }
}

/// What the span's note says, if it has one.
pub fn parent_of(span: u64, is_done_with: bool) -> Option<u64> {
    NOTES.get()?[bucket_of(span)].iter().find_map(|note| {
        // Acquire, with the last store in `replace_if`.
        let is_this_span = || note.span.load(Acquire) & !DONE == span;
        let parent = is_this_span().then(|| note.parent.load(Relaxed))?;
        // With the fence in `replace_if`: if that was another note's parent, its span shows below.
        fence(Acquire);
        if !is_this_span() {
            return None;
        }
        if is_done_with {
            // It fails only if the note is done already, or gone.
            _ = note.span.compare_exchange(span, span | DONE, Release, Relaxed);
        }
        Some(parent)
    })
}

impl Note {
    /// Gives what was in `span` before.
    fn replace_if(&self, may_go: impl Fn(u64) -> bool, span: u64, parent: u64) -> Option<u64> {
        let old = Some(self.span.load(Relaxed)).filter(|&old| may_go(old))?;
        // Acquire, with the release by which the old note was written or marked as done.
        self.span.compare_exchange(old, BUSY, Acquire, Relaxed).ok()?;
        // With the fence in `parent_of`.
        fence(Release);
        self.parent.store(parent, Relaxed);
        // Release, with the load in `parent_of`.
        self.span.store(span, Release);
        Some(old)
    }
}

/// # Safety
/// No code of this copy of the tracer runs again.
pub unsafe fn release() {
    // SAFETY: as the caller vouches.
    unsafe { NOTES.release() };
}
