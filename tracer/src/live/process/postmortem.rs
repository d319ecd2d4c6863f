//! Keeps a flight recorder readable from a core dump.
//!
//! Areas stay out of cores, since dumping one would make every untouched page exist. A flight
//! recorder's cursors and tallies are put back in, and each of its sub-buffers when it is first
//! entered.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use ust_abi::segment::Base;
use ust_abi::spec::{Flag, Mode};

use super::{OwnSegment, View};
use crate::live::arch;
use crate::live::os::{self, Mapping};

/// The tallies of so many sites that have yet to be loaded go into a core too.
const LATER_SITES: usize = 1024;

/// A thread is storing an anchor.
static IS_ANCHORING: AtomicBool = AtomicBool::new(false);

impl OwnSegment {
    /// For a trace's first hit, before any writer is in its area.
    pub fn prepare_for_core(&mut self, view: &View, slot: usize) {
        let (area, postmortem) = (&view.area, &self.base().postmortem);
        if postmortem.catalog.load(Relaxed) != 0 {
            // An earlier flight recorder may have had this memory.
            view.extent_memory().advise(libc::MADV_DONTDUMP);
        }
        if area.settings.mode() != Mode::Overwrite {
            return;
        }
        postmortem.catalog.store(address_of(self.whole_catalog()), Relaxed);
        postmortem.areas[slot].store(address_of(view.memory()), Relaxed);
        postmortem.set_host(os::host_name());
        postmortem.set_first_anchor(arch::anchor());
        // In a forked child, the thread that had set it is gone.
        if postmortem.latest_anchor().is_none() {
            IS_ANCHORING.swap(false, Relaxed);
        }
        add_to_core(area.all_cursors());
        for ring in 0..area.ring_count() {
            add_to_core(area.tallies_of_first(ring, self.sites() + LATER_SITES));
        }
        if area.settings.has(Flag::Realtime) {
            // Its pages all exist, and its writers make no system call.
            view.memory().advise(libc::MADV_DODUMP);
        }
    }
}

pub(super) fn address_of(memory: Mapping) -> u64 {
    memory.start.as_ptr().expose_provenance() as u64
}

pub fn add_to_core<T>(part: &[T]) {
    Mapping::of_pages(part).advise(libc::MADV_DODUMP);
}

/// Leaves a recent anchor in the segment, unless another thread is doing so just now.
pub fn renew_anchor(base: &Base) {
    // Acquire, with the release below.
    if !IS_ANCHORING.swap(true, Acquire) {
        base.postmortem.set_latest_anchor(arch::anchor());
        // Release, with the swap above.
        IS_ANCHORING.swap(false, Release);
    }
}
