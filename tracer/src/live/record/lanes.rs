//! The writers' private way from a lane's id to its rings.
//!
//! An id is never reused, so an entry never goes stale. The kernel zeroes the whole table in a
//! forked child, which sends the child's first event down the cold path even when no `fork`
//! handler ran.

use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize};

use ust_abi::area::Area;
use ust_abi::gate::Gate;
use ust_abi::limits::LANE_IDS;
use ust_abi::ring::Protocol;
use ust_abi::segment::Slot;
use ust_abi::spec::Clock;

use crate::live::os::Mapping;
use crate::live::process;

/// What the direct writer reads, in one cache line.
#[repr(C, align(64))]
pub struct Lane {
    /// Where a thread's `struct rseq` is, or 0 while restartable sequences may not use the lane.
    rseq_offset: AtomicUsize,
    /// How many CPUs have a ring. The second is 0 once instants must name the span around them.
    pub cpus: AtomicU32,
    pub cpus_for_orphans: AtomicU32,
    pub cursors: AtomicUsize,
    pub rings: AtomicUsize,
    pub ring_bytes: AtomicUsize,
    pub subbuf_mask: AtomicU32,
    pub ring_mask: AtomicU32,
    /// Null, the trace's area, or in its first lane `UNREACHABLE`.
    area: AtomicPtr<Area<'static>>,
    slot: AtomicPtr<Slot>,
}

impl Lane {
    #[inline(always)]
    pub fn trace(&self) -> Option<(&'static Area<'static>, &'static Slot)> {
        // Acquire, with the store in `open`.
        let area = Some(self.area.load(Acquire)).filter(|area| area.addr() > UNREACHABLE.addr())?;
        // SAFETY: `open` has stored both, and they stay until the tracer is unloaded.
        Some(unsafe { (&*area, &*self.slot.load(Relaxed)) })
    }

    #[inline(always)]
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    pub fn rseq_offset(&self) -> Option<usize> {
        // Acquire, with the store in `open`.
        Some(self.rseq_offset.load(Acquire)).filter(|&offset| offset != 0)
    }
}

const UNREACHABLE: *mut Area<'static> = ptr::without_provenance_mut(1);

/// On pages of its own, whatever their size.
#[cfg_attr(target_arch = "aarch64", repr(C, align(65536)))]
#[cfg_attr(not(target_arch = "aarch64"), repr(C, align(4096)))]
struct Lanes([Lane; LANE_IDS]);

// SAFETY: zeros are valid atomics.
static LANES: Lanes = unsafe { std::mem::zeroed() };
static PARENTS_ARE_NAMED: AtomicBool = AtomicBool::new(false);

/// Asks for the table to be zeroed at each fork. Without that, only `fork` itself is noticed.
pub fn prepare() {
    let table = Mapping { start: NonNull::from(&LANES).cast(), len: size_of::<Lanes>() };
    table.advise(libc::MADV_WIPEONFORK);
}

/// Does by hand what [`prepare`] asks for. Reading first spares the pages that are zero.
pub fn forget_lanes() {
    process::each_area(|area| {
        for lane in lanes_of(area) {
            if !lane.area.load(Relaxed).is_null() {
                lane.rseq_offset.store(0, Relaxed);
                lane.area.store(ptr::null_mut(), Relaxed);
            }
        }
    });
}

fn lanes_of(area: &Area<'_>) -> impl Iterator<Item = &'static Lane> {
    LANES.0.iter().skip(area.settings.first_lane as usize).take(area.settings.shapes().len())
}

#[inline(always)]
pub fn direct(gate: Gate) -> &'static Lane {
    &LANES.0[gate.direct_lane()]
}

#[inline(always)]
pub fn of(area: &Area<'_>, index: usize) -> &'static Lane {
    &LANES.0[(area.settings.first_lane as usize + index) % LANE_IDS]
}

pub enum Lookup {
    Mapped(&'static Area<'static>),
    Unreachable,
    /// The trace has been destroyed.
    Gone,
}

#[inline(always)]
pub fn lookup(slot: &'static Slot, first_lane: u32) -> Lookup {
    let Some(lane) = LANES.0.get(first_lane as usize).filter(|_| first_lane != 0) else {
        return Lookup::Gone;
    };
    // Acquire, with the store in `open`.
    match lane.area.load(Acquire) {
        UNREACHABLE => Lookup::Unreachable,
        area if area.is_null() => resolve(lane, slot, first_lane),
        // SAFETY: any other pointer is to an area that stays until the tracer is unloaded.
        area => Lookup::Mapped(unsafe { &*area }),
    }
}

#[cold]
fn resolve(lane: &Lane, slot: &'static Slot, first_lane: u32) -> Lookup {
    let found = process::exclusively(|process| match process.area(first_lane) {
        Some(area) => {
            open(area, slot);
            Lookup::Mapped(area)
        }
        None => {
            lane.area.store(UNREACHABLE, Relaxed);
            Lookup::Unreachable
        }
    });
    found.unwrap_or(Lookup::Unreachable)
}

fn open(area: &'static Area<'static>, slot: &'static Slot) {
    for (index, lane) in lanes_of(area).enumerate() {
        let ring = area.ring(index, 0);
        if ring.protocol == Protocol::Rseq && area.settings.clock() == Clock::Tsc {
            lane.cursors.store(ptr::from_ref(ring.cursors).expose_provenance(), Relaxed);
            lane.rings.store(ring.words_at(0).as_ptr().expose_provenance(), Relaxed);
            lane.ring_bytes.store(ring.bytes() as usize, Relaxed);
            lane.subbuf_mask.store(ring.subbuf_bytes() as u32 - 1, Relaxed);
            lane.ring_mask.store(ring.bytes() as u32 - 8, Relaxed);
            lane.cpus.store(area.settings.cpus, Relaxed);
            lane.cpus_for_orphans
                .store(if parents_are_named() { 0 } else { area.settings.cpus }, Relaxed);
            // Release, with the load in `rseq_offset`.
            lane.rseq_offset.store(super::rseq::offset(), Release);
        }
        lane.slot.store(ptr::from_ref(slot).cast_mut(), Relaxed);
        // Release, with the loads in `lookup` and `Lane::trace`.
        lane.area.store(ptr::from_ref(area).cast_mut(), Release);
    }
}

#[inline(always)]
pub fn parents_are_named() -> bool {
    PARENTS_ARE_NAMED.load(Relaxed)
}

/// From now on, an instant records the span that encloses it.
#[inline(always)]
pub fn name_parents() {
    #[cold]
    fn close_direct_way() {
        // Under the lock, so that no lane is opened in between.
        process::exclusively(|_| {
            process::each_area(|area| {
                lanes_of(area).for_each(|lane| lane.cpus_for_orphans.store(0, Relaxed))
            });
            PARENTS_ARE_NAMED.swap(true, Relaxed);
        });
        // Not stores, which Helgrind would report: see `checkers`.
        PARENTS_ARE_NAMED.swap(true, Relaxed);
    }

    if !parents_are_named() {
        close_direct_way();
    }
}
