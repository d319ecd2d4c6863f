//! The memory behind a process's rings: allocated ahead of busy writers, and given back by idle ones.
//!
//! A page of a segment is charged to the cgroup of the process that first touches it. What the
//! consumer allocates therefore does not count against the program's limit, and where the two share
//! a limit, the consumer can stop short of it.

use std::ops::Range;
use std::path::Path;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, fence};
use std::time::{Duration, Instant};

use ust_abi::memory::memory_headroom;
use ust_abi::ring::Ring;
use ust_abi::spec::Flag;

use crate::rings::{self, Rings};

/// A ring that comes into use has this many sub-buffers made ready, and more under rationing, where
/// writers cannot go beyond them.
const LEAD_SUBBUFS: u64 = 4;
const RATIONED_LEAD_SUBBUFS: u64 = 16;
/// An idle ring keeps the sub-buffer that holds its head, and the next.
const KEPT_SUBBUFS: u64 = 2;
/// A ring is idle once its head has stayed in one sub-buffer for this long.
const IDLE: Duration = Duration::from_secs(2);
/// How long to wait after a refusal before asking for memory again.
const PAUSE: Duration = Duration::from_millis(100);
/// Pages are given back in steps of this size, and writers may follow each.
const STEP_BYTES: u64 = 1 << 20;

/// The bytes that this process has allocated, in all the rings that it still follows.
static ALLOCATED: AtomicU64 = AtomicU64::new(0);

pub struct Pages {
    rings: Vec<RingPages>,
    asks_again_at: Instant,
    /// Writers have depended on pages that could not be had.
    pub was_refused: bool,
}

/// `released` and `allocated` are private copies of the shared cursors, which the program could change.
struct RingPages {
    released: u64,
    allocated: u64,
    /// This ring's part of [`ALLOCATED`].
    charged: u64,
    head_at_release: u64,
    /// The sub-buffer that held the head at the last look, and since when it has.
    subbuf: (u64, Instant),
}

impl Pages {
    pub fn new(rings: &Rings, now: Instant) -> Self {
        let of_ring = |index| {
            let ring = rings.ring(index);
            let released = ring.cursors.consumer.released.load(Relaxed).min(ring.head());
            let released = ring.subbuf_start(released);
            let subbuf = (ring.subbuf_start(ring.head()), now);
            RingPages {
                released,
                allocated: released,
                charged: 0,
                head_at_release: released,
                subbuf,
            }
        };
        let rings = (0..rings.count()).map(of_ring).collect();
        Self { rings, asks_again_at: now, was_refused: false }
    }

    /// Whether writers may come to depend on another [`Pages::allocate_ahead`].
    pub fn are_awaited(&self, rings: &Rings) -> bool {
        let is_partial = |(index, pages): (usize, &RingPages)| {
            pages.allocated - pages.released < rings.ring(index).bytes()
        };
        rings.settings().is_rationed() && self.rings.iter().enumerate().any(is_partial)
    }

    pub fn allocate_ahead(&mut self, rings: &Rings, now: Instant) {
        if rings.settings().has(Flag::Realtime) {
            return;
        }
        let is_rationed = rings.settings().is_rationed();
        let lead_subbufs = if is_rationed { RATIONED_LEAD_SUBBUFS } else { LEAD_SUBBUFS };
        for (index, pages) in self.rings.iter_mut().enumerate() {
            let ring = rings.ring(index);
            let Some(wanted) = pages.wanted(&ring, lead_subbufs) else { continue };
            let least = pages.allocated.saturating_add(ring.subbuf_bytes());
            if now >= self.asks_again_at
                && !pages.allocate(rings, &ring, wanted)
                && !pages.allocate(rings, &ring, least)
            {
                self.asks_again_at = now + PAUSE;
                self.was_refused |= is_rationed;
            }
        }
    }

    /// Gives back the pages of a ring that has been drained up to `drained`, if it is idle, or if its
    /// writers are waiting for pages that cannot be had. In the second case the program's allowance
    /// of sub-buffers begins again at the head, so the ring goes on.
    pub fn release(&mut self, rings: &Rings, index: usize, drained: u64, now: Instant) {
        let (ring, pages) = (rings.ring(index), &mut self.rings[index]);
        let (head, subbuf) = (ring.head(), ring.subbuf_start(ring.head()));
        if pages.subbuf.0 != subbuf {
            pages.subbuf = (subbuf, now);
        }
        let kept_end = subbuf.saturating_add(KEPT_SUBBUFS * ring.subbuf_bytes());
        let is_idle = now - pages.subbuf.1 >= IDLE;
        let is_starved = self.was_refused && now < self.asks_again_at && pages.allocated < kept_end;
        let has_spare_pages = subbuf > pages.released || pages.allocated > kept_end;
        // A segment under `UST_SHM_DIR` keeps all its pages, since its disk may fill up.
        let keeps_pages = rings.segment.path.is_some() || rings.settings().has(Flag::Realtime);
        let may_release = (subbuf..=head).contains(&drained) && !keeps_pages;
        if (is_idle || is_starved) && has_spare_pages && may_release {
            pages.release(rings, &ring, subbuf..kept_end, drained);
            pages.head_at_release = head;
            rings.unmap_pages();
        }
    }
}

impl RingPages {
    /// How far the ring's pages should exist, if that is further than they do. The steps double, and
    /// the many rings that never fill half a sub-buffer get none.
    fn wanted(&self, ring: &Ring<'_>, lead_subbufs: u64) -> Option<u64> {
        let head = ring.head();
        let (used, ready) =
            (head.saturating_sub(self.released).min(ring.bytes()), self.allocated - self.released);
        let lead = used.max(lead_subbufs * ring.subbuf_bytes());
        let is_in_use = head.saturating_sub(self.head_at_release) >= ring.subbuf_bytes() / 2;
        let is_running_out = ready < ring.bytes() && ready < used + lead / 2;
        let bytes = (used + lead).next_multiple_of(ring.subbuf_bytes()).min(ring.bytes());
        (is_in_use && is_running_out).then(|| self.released.saturating_add(bytes))
    }

    /// Rings take no more than half of the headroom that this process would have without them.
    fn allocate(&mut self, rings: &Rings, ring: &Ring<'_>, end: u64) -> bool {
        // It is counted first, so that workers who ask at one moment see each other's requests.
        let bytes = end - self.allocated;
        let total = ALLOCATED.fetch_add(bytes, Relaxed) + bytes;
        let has_room = memory_headroom(Path::new("/proc/self"))
            .is_none_or(|headroom| headroom >= total + bytes);
        let allocate = |(offset, bytes)| rings.segment.allocate(offset, bytes).is_ok();
        if !has_room || !in_file(rings, ring, self.allocated..end).all(allocate) {
            ALLOCATED.fetch_sub(bytes, Relaxed);
            return false;
        }
        (self.allocated, self.charged) = (end, self.charged + bytes);
        ring.cursors.consumer.allocated.store(end, Relaxed);
        rings::wake_writers(ring);
        true
    }

    /// Gives back all pages but those of `kept`, which begins with the head's sub-buffer.
    ///
    /// No writer may be in a page as it goes. So the tail is first moved back, which makes the ring
    /// look full beyond `kept`. A writer may already have read the old tail, but that lets it enter
    /// just one sub-buffer, the one after the head's, and that is kept.
    fn release(&mut self, rings: &Rings, ring: &Ring<'_>, kept: Range<u64>, drained: u64) {
        let consumer = &ring.cursors.consumer;
        let open_up_to = |end: u64| ring.free(end.wrapping_sub(ring.bytes()));
        consumer.released.store(kept.start, Relaxed);
        consumer.allocated.store(kept.end, Relaxed);
        open_up_to(kept.end);
        // With the fence in `ring_doorbell`, by which a writer follows each entry of a sub-buffer:
        // this sees that entry, or the next one sees the tail.
        fence(SeqCst);
        if ring.subbuf_start(ring.head()) == kept.start {
            let lap_end = kept.start.saturating_add(ring.bytes());
            for start in (kept.end..lap_end).step_by(STEP_BYTES as usize) {
                let end = lap_end.min(start.saturating_add(STEP_BYTES));
                for (offset, bytes) in in_file(rings, ring, start..end) {
                    // Pages that stay do no harm.
                    _ = rings.segment.deallocate(offset, bytes);
                }
                open_up_to(end);
            }
        }
        rings::free(ring, drained);
        (self.released, self.allocated) = (kept.start, kept.end);
        ALLOCATED.fetch_sub(std::mem::take(&mut self.charged), Relaxed);
    }
}

impl Drop for RingPages {
    fn drop(&mut self) {
        ALLOCATED.fetch_sub(self.charged, Relaxed);
    }
}

/// The offsets and lengths in the segment of at most one lap of a ring: two, if it wraps.
fn in_file(
    rings: &Rings,
    ring: &Ring<'_>,
    positions: Range<u64>,
) -> impl Iterator<Item = (u64, u64)> {
    let (origin, start) =
        (rings.area().offset_of(ring.words_at(0)), positions.start % ring.bytes());
    let bytes = positions.end - positions.start;
    let before_wrap = bytes.min(ring.bytes() - start);
    let parts = [(origin + start, before_wrap), (origin, bytes - before_wrap)];
    parts.into_iter().filter(|&(_, bytes)| bytes > 0)
}
