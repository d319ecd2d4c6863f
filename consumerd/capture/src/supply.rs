//! Allocates a ring's pages ahead of its writers.
//!
//! A page of a segment is charged to the cgroup of the process that first touches it. What the
//! consumer allocates therefore does not count against the program's limit, and where the two share
//! a limit, the consumer can stop short of it.

use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ust_abi::memory::spare_memory;
use ust_abi::ring::Ring;

use crate::output::Output;
use crate::rings::Rings;
use crate::lock;

/// A ring that is in use has at least this many sub-buffers ready.
const LEAD_SUBBUFS: u64 = 16;
const PAUSE: Duration = Duration::from_millis(100);

/// The bytes that this process has allocated, in all rings that it still follows.
static ALLOCATED: Mutex<u64> = Mutex::new(0);

pub struct Supply<'a> {
    rings: &'a Rings,
    /// For each ring. The shared copy is only ever written.
    allocated: Vec<u64>,
    /// After a refusal, when to ask again.
    resumes_at: Instant,
}

impl<'a> Supply<'a> {
    pub fn new(rings: &'a Rings) -> Self {
        Self { rings, allocated: vec![0; rings.count()], resumes_at: Instant::now() }
    }

    /// Whether writers may come to depend on another [`Supply::pass`].
    pub fn is_awaited(&self) -> bool {
        let is_partial = |(index, &bytes): (usize, &u64)| bytes < self.rings.ring(index).bytes();
        self.rings.settings().is_rationed() && self.allocated.iter().enumerate().any(is_partial)
    }

    pub fn pass(&mut self, output: &Output) {
        if Instant::now() < self.resumes_at {
            return;
        }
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
                    crate::drain::wake_writers(&ring);
                }
                None => {
                    self.resumes_at = Instant::now() + PAUSE;
                    self.warn(output);
                }
            }
        }
    }

    /// Rings take no more than half of what this process would have to spare without them.
    fn allocate(&self, ring: &Ring<'_>, start: u64, end: u64) -> bool {
        let (bytes, mut total) = (end - start, lock(&ALLOCATED));
        let has_room =
            spare_memory(Path::new("/proc/self")).is_none_or(|spare| spare >= *total + 2 * bytes);
        let offset = self.rings.offset_of(ring) + start;
        let is_done = has_room && self.rings.segment.allocate(offset, bytes).is_ok();
        if is_done {
            *total += bytes;
        }
        is_done
    }

    fn warn(&self, output: &Output) {
        if self.rings.settings().is_rationed() && output.is_first_mention("no memory") {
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
        *lock(&ALLOCATED) -= self.allocated.iter().sum::<u64>();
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
