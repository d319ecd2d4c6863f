//! Allocates a ring's pages ahead of its writers.
//!
//! A page of a segment is charged to the cgroup of the process that first touches it. What the
//! consumer allocates therefore does not count against the program's limit, and where the two share
//! a limit, the consumer can stop short of it.

use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ust_abi::memory::spare_memory;
use ust_abi::ring::Ring;

use super::output::Output;
use super::rings::Rings;

/// A ring that is in use has at least this many sub-buffers ready.
const LEAD_SUBBUFS: u64 = 16;

/// The bytes that this process has allocated, in all rings that it still follows.
static ALLOCATED: AtomicU64 = AtomicU64::new(0);

pub struct Supply<'a> {
    rings: &'a Rings,
    /// For each ring. The shared copy is only ever written.
    allocated: Vec<u64>,
    has_warned: bool,
}

impl<'a> Supply<'a> {
    pub fn new(rings: &'a Rings) -> Self {
        Self { rings, allocated: vec![0; rings.count()], has_warned: false }
    }

    /// Whether writers may come to depend on another [`Supply::pass`].
    pub fn is_awaited(&self) -> bool {
        let is_partial = |(index, &bytes): (usize, &u64)| bytes < self.rings.ring(index).bytes();
        self.rings.settings().is_rationed() && self.allocated.iter().enumerate().any(is_partial)
    }

    pub fn pass(&mut self, output: &Output) {
        for index in 0..self.allocated.len() {
            let (ring, allocated) = (self.rings.ring(index), self.allocated[index]);
            let Some(wanted) = wanted(&ring, allocated) else { continue };
            // If half of what is spare would not hold it all, a smaller step may still fit.
            let step = [wanted, allocated + ring.subbuf_bytes()]
                .into_iter()
                .find(|&end| self.allocate(&ring, allocated, end));
            match step {
                Some(end) => {
                    self.allocated[index] = end;
                    ring.cursors.consumer.allocated.store(end, Relaxed);
                    super::drain::wake_writers(&ring);
                }
                None => self.warn(output),
            }
        }
    }

    /// Rings take no more than half of what this process would have to spare without them.
    fn allocate(&self, ring: &Ring<'_>, start: u64, end: u64) -> bool {
        let bytes = end - start;
        let has_room = spare_memory(Path::new("/proc/self"))
            .is_none_or(|spare| spare >= ALLOCATED.load(Relaxed) + 2 * bytes);
        let offset = self.rings.offset_of(ring) + start;
        let is_done = has_room && self.rings.segment.allocate(offset, bytes).is_ok();
        if is_done {
            ALLOCATED.fetch_add(bytes, Relaxed);
        }
        is_done
    }

    fn warn(&mut self, output: &Output) {
        if self.rings.settings().is_rationed() && !std::mem::replace(&mut self.has_warned, true) {
            output.warn(format!(
                "there is no memory to spare for the rings of process {}, so it may drop events; \
                 try a smaller --buffer-size, or record from outside its cgroup",
                self.rings.segment.pid
            ));
        }
    }
}

impl Drop for Supply<'_> {
    fn drop(&mut self) {
        ALLOCATED.fetch_sub(self.allocated.iter().sum(), Relaxed);
    }
}

/// How far the ring's pages should exist, if that is further than they do. The steps double, and
/// the many rings that never fill half a sub-buffer get none.
fn wanted(ring: &Ring<'_>, allocated: u64) -> Option<u64> {
    let (head, lead) = (ring.head().min(ring.bytes()), LEAD_SUBBUFS * ring.subbuf_bytes());
    let is_in_use = head >= ring.subbuf_bytes() / 2;
    let is_running_out = allocated < ring.bytes() && allocated < head + head.max(lead) / 2;
    (is_in_use && is_running_out)
        .then(|| (2 * head).max(lead).next_power_of_two().min(ring.bytes()))
}
