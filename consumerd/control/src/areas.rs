//! Gives a trace its area in a segment, and takes it back.

use std::io;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use ust_abi::area::Layout;
use ust_abi::heap::{Extent, Heap};
use ust_abi::limits;
use ust_abi::memory::Headroom;
use ust_abi::segment::HEAP_START;
use ust_abi::spec::{Flag, Settings};

use crate::kernel;
use crate::procfs;
use crate::quiescence::{Progress, Quiescence};
use crate::segment::Segment;

/// How long a new trace waits for the writers of earlier ones to leave.
const PATIENCE: Duration = Duration::from_secs(1);

impl Segment {
    fn heap(&self) -> Heap<'_> {
        Heap {
            base: self.base(),
            version: self.version,
            pointer_bits: self.identity.pointer_bits,
            file_bytes: self.file_bytes,
        }
    }

    /// Sizes and places the area of the trace that is about to take `slot`.
    pub(crate) fn allot(&self, slot: usize, settings: &mut Settings) -> Result<()> {
        let (base, sites) = (self.base(), self.catalog().count());
        // A controller that was killed may have left gates that lead to the slot's last trace.
        (0..sites).for_each(|site| base.close_gate(site, slot));

        let refused = |refusal| anyhow!("{refusal}");
        let layout =
            self.headroom().fit(settings, sites, self.identity.pointer_bits).map_err(refused)?;
        let reused = self.extent_to_reuse(layout);
        let reused = reused.filter(|extent| self.deallocate(extent.offset, extent.bytes).is_ok());
        self.heap().place(settings, layout, reused).map_err(refused)?;
        if self.path.is_some() {
            // On a full disk this fails where the program's store would raise `SIGBUS`.
            let reserved = self.allocate(settings.area, layout.bytes() as u64);
            reserved.inspect_err(|_| self.free(settings)).context("UST_SHM_DIR has no room")?;
        }
        if settings.has(Flag::Realtime) {
            // It spares the program's first hit most of its work. If it fails, that hit tries again.
            _ = self.allocate(settings.area, layout.bytes() as u64);
        }
        base.slots[slot].reset(crate::wall_clock_s());
        Ok(())
    }

    fn headroom(&self) -> Headroom {
        let headroom =
            procfs::through_live_thread(self.pid, |tid| Headroom::of(&procfs::path(tid, "")));
        // The program's own figure counts these as used, and this trace is likely to get one.
        let reusable = self.heap().free_extents().map(|extent| extent.bytes).max().unwrap_or(0);
        Headroom { addresses: headroom.addresses.map(|bytes| bytes + reusable), ..headroom }
    }

    /// A writer of the extent's last trace may have been preempted, and would spoil events of the
    /// next. If it cannot be waited for, the program maps a second extent, and after that the one
    /// that has been free for longest is used: the program matters more than a few events.
    fn extent_to_reuse(&self, layout: Layout) -> Option<Extent> {
        let fitting: Vec<_> =
            self.heap().free_extents().filter(|it| it.bytes >= layout.bytes() as u64).collect();
        let smallest = *fitting.iter().min_by_key(|extent| extent.bytes)?;
        if self.wait_for_earlier_traces() {
            return Some(smallest);
        }
        fitting
            .iter()
            .copied()
            .min_by_key(|extent| extent.latest_trace)
            .filter(|_| fitting.len() > 1)
    }

    /// Says whether the writers and consumers of all destroyed traces are done with their areas.
    fn wait_for_earlier_traces(&self) -> bool {
        let (mut writers, began) = (Quiescence::from_now(self.pid), Instant::now());
        let has_lingering_consumer = |slot| {
            self.base().settings(slot).is_none_or(|trace| trace.area == 0)
                && self.has_consumer(slot)
        };
        while began.elapsed() < PATIENCE {
            match writers.check() {
                Progress::Stopped => return false,
                Progress::Reached if !(0..limits::TRACES).any(has_lingering_consumer) => {
                    return true;
                }
                _ => std::thread::sleep(Duration::from_micros(500)),
            }
        }
        false
    }

    /// Gives a destroyed trace's pages back to the kernel.
    pub(crate) fn free(&self, settings: &Settings) {
        let Ok(layout) = Layout::new(settings, self.identity.pointer_bits) else { return };
        if settings.area < HEAP_START {
            return;
        }
        // If this fails, the memory goes with the process.
        _ = self.deallocate(settings.area, layout.bytes() as u64);
        if self.path.is_some() {
            // The end of an open span still looks at the cursors, which on a full disk would raise
            // `SIGBUS`.
            _ = self.allocate(settings.area, layout.cursor_bytes() as u64);
        }
    }

    /// Makes pages of the segment exist. They are charged to this process's cgroup.
    pub fn allocate(&self, offset: u64, bytes: u64) -> io::Result<()> {
        kernel::allocate(&self.file, libc::FALLOC_FL_KEEP_SIZE, offset, bytes)
    }

    /// Frees pages, which then read as zeros.
    pub fn deallocate(&self, offset: u64, bytes: u64) -> io::Result<()> {
        let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
        kernel::allocate(&self.file, mode, offset, bytes)
    }
}
