//! The writers' private way from a lane's id to its rings.
//!
//! A trace's first hit opens its lanes, and closes those of traces that have been destroyed. The
//! kernel zeroes the whole table in a forked child, which sends the child's first hit down the same
//! cold path even when no `fork` handler ran.

use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize};

use ust_abi::gate::Gate;
use ust_abi::limits::{self, LANE_IDS};
use ust_abi::ring::{Protocol, Ring};
use ust_abi::segment::{Base, Slot};
use ust_abi::spec::{Clock, Flag, Mode, Settings};

use super::{pages, rseq};
use crate::live::os::Mapping;
use crate::live::process::{self, View};
use crate::live::realtime;

/// What the direct writer reads, in one cache line.
#[repr(C, align(64))]
pub struct Lane {
    /// Where a thread's `struct rseq` is, or 0 while restartable sequences may not use the lane.
    rseq_offset: AtomicUsize,
    /// How many CPUs have a ring. The second is 0 once instants must name the span around them.
    /// A sequence reads these itself, so zeroing them stops even a thread that was preempted.
    pub cpus: AtomicU32,
    pub cpus_for_orphans: AtomicU32,
    pub cursors: AtomicUsize,
    pub rings: AtomicUsize,
    pub ring_bytes: AtomicU32,
    pub subbuf_mask: AtomicU32,
    pub ring_mask: AtomicU32,
    /// The number of its trace's first lane, or 0 while it is closed.
    first_lane: AtomicU32,
    /// Null if the trace's area could not be mapped.
    view: AtomicPtr<View>,
    place_in_trace: AtomicU32,
}

impl Lane {
    #[inline(always)]
    pub fn first_lane(&self) -> u32 {
        // Acquire, with the store in `open`.
        self.first_lane.load(Acquire)
    }

    #[inline(always)]
    pub fn view(&self) -> Option<&'static View> {
        // SAFETY: a view never changes, and stays until the tracer is unloaded. Acquire, with the
        // store in `open`.
        unsafe { self.view.load(Acquire).as_ref() }
    }

    #[inline(always)]
    pub fn place_in_trace(&self) -> u32 {
        self.place_in_trace.load(Relaxed)
    }

    #[inline(always)]
    pub fn rseq_offset(&self) -> Option<usize> {
        // Acquire, with the store in `admit_sequences`.
        Some(self.rseq_offset.load(Acquire)).filter(|&offset| offset != 0)
    }

    fn open(&self, view: Option<&'static View>, first_lane: u32, place_in_trace: u32) {
        self.place_in_trace.store(place_in_trace, Relaxed);
        // Release, with the load in `view`.
        self.view.store(view.map_or(ptr::null(), ptr::from_ref).cast_mut(), Release);
        // Release, with the load in `first_lane`.
        self.first_lane.store(first_lane, Release);
    }

    /// `ring` is that of the first CPU.
    fn admit_sequences(&self, ring: &Ring<'_>, cpus: u32) {
        self.cursors.store(ptr::from_ref(ring.cursors).expose_provenance(), Relaxed);
        self.rings.store(ring.words_at(0).as_ptr().expose_provenance(), Relaxed);
        self.ring_bytes.store(ring.bytes() as u32, Relaxed);
        self.subbuf_mask.store(ring.subbuf_bytes() as u32 - 1, Relaxed);
        self.ring_mask.store(ring.bytes() as u32 - 8, Relaxed);
        // Release, all three, with a sequence's load of a count and the load in `rseq_offset`.
        self.cpus.store(cpus, Release);
        self.cpus_for_orphans.store(if parents_are_named() { 0 } else { cpus }, Release);
        self.rseq_offset.store(rseq::offset(), Release);
    }

    fn close(&self) {
        self.cpus.store(0, Relaxed);
        self.cpus_for_orphans.store(0, Relaxed);
        self.rseq_offset.store(0, Relaxed);
        self.first_lane.store(0, Relaxed);
    }
}

/// On pages of its own, whatever their size.
#[cfg_attr(target_arch = "aarch64", repr(C, align(65536)))]
#[cfg_attr(not(target_arch = "aarch64"), repr(C, align(4096)))]
struct Lanes([Lane; LANE_IDS]);

// SAFETY: zeros are valid atomics.
static LANES: Lanes = unsafe { std::mem::zeroed() };
/// By slot, the first lane of the trace whose lanes are open, or 0. Changed under the process's lock.
static OPEN_TRACES: [AtomicU32; limits::TRACES] = [const { AtomicU32::new(0) }; limits::TRACES];
static PARENTS_ARE_NAMED: AtomicBool = AtomicBool::new(false);

/// Asks for the table to be zeroed at each fork. Without that, only `fork` itself is noticed.
pub fn prepare() {
    let table = Mapping { start: NonNull::from(&LANES).cast(), len: size_of::<Lanes>() };
    table.advise(libc::MADV_WIPEONFORK);
}

/// Does by hand what [`prepare`] asks for.
pub fn forget_lanes() {
    OPEN_TRACES.iter().flat_map(open_lanes).for_each(Lane::close);
}

/// Those of one entry of [`OPEN_TRACES`].
fn open_lanes(trace: &AtomicU32) -> impl Iterator<Item = &'static Lane> {
    let first_lane = trace.load(Relaxed);
    let most = if first_lane == 0 { 0 } else { limits::LANES as u32 };
    let lanes = (0..most).map(move |place| by_number(first_lane, place));
    lanes.filter(move |lane| lane.first_lane() == first_lane)
}

#[inline(always)]
pub fn direct(gate: Gate) -> &'static Lane {
    &LANES.0[gate.direct_lane()]
}

#[inline(always)]
pub fn by_number(first_lane: u32, place_in_trace: u32) -> &'static Lane {
    &LANES.0[first_lane.wrapping_add(place_in_trace) as usize % LANE_IDS]
}

pub enum Lookup {
    Mapped(&'static View),
    Unreachable,
    /// The trace has been destroyed.
    Gone,
}

/// Finds the trace in `slot`, whose lanes begin at `first_lane`.
#[inline(always)]
pub fn lookup(slot: &Slot, first_lane: u32) -> Lookup {
    let lane = by_number(first_lane, 0);
    if first_lane == 0 {
        Lookup::Gone
    } else if lane.first_lane() == first_lane {
        lane.view().map_or(Lookup::Unreachable, Lookup::Mapped)
    } else {
        first_hit(slot, first_lane)
    }
}

/// As [`lookup`], for a caller that has no hit to count.
pub fn open(slot: &Slot, first_lane: u32) -> Option<&'static View> {
    match lookup(slot, first_lane) {
        Lookup::Mapped(view) => Some(view),
        Lookup::Unreachable | Lookup::Gone => None,
    }
}

/// For a new process. A real-time trace cannot leave this work to its first hit.
pub fn open_realtime_traces() {
    open_early(|settings| settings.has(Flag::Realtime));
}

/// For a forked child, which may crash before its first hit with state events to show.
pub fn open_flight_recorders() {
    let store = process::base_for_writing().and_then(process::state_store);
    if store.is_some_and(|store| store.head() > 0) {
        open_early(|settings| settings.mode() == Mode::Overwrite);
    }
}

fn open_early(is_wanted: impl Fn(&Settings) -> bool) {
    let Some(base) = process::base_for_writing() else { return };
    for (index, slot) in base.slots.iter().enumerate() {
        if let Some(settings) = base.settings(index).filter(&is_wanted) {
            open(slot, settings.first_lane);
        }
    }
}

#[cold]
fn first_hit(slot: &Slot, first_lane: u32) -> Lookup {
    let opened = process::exclusively(|segment| {
        let lane = by_number(first_lane, 0);
        // Another thread may have come first.
        if lane.first_lane() != first_lane {
            let (base, sites) = (segment.base(), segment.sites());
            let view = segment.view(first_lane).filter(|view| {
                match view.area.settings.has(Flag::Realtime) {
                    true => realtime::prepare(base, view),
                    false => pages::prepare(&view.area, sites),
                }
            });
            if slot.first_lane.load(Relaxed) != first_lane {
                return Lookup::Gone;
            }
            let index = base.slots.iter().position(|other| ptr::eq(other, slot));
            if let Some((view, index)) = view.zip(index) {
                segment.prepare_for_core(view, index);
            }
            open_trace(base, slot, view, first_lane);
        }
        lane.view().map_or(Lookup::Unreachable, Lookup::Mapped)
    });
    opened.unwrap_or(Lookup::Unreachable)
}

fn open_trace(base: &Base, slot: &Slot, view: Option<&'static View>, first_lane: u32) {
    let places = 0..view.map_or(1, |view| view.area.settings.shapes().len() as u32);
    // If the ids have come round to lanes that were never closed, a sequence on another CPU may be
    // reading one now. It must not find half of each trace, so this trace gets no sequences.
    let may_be_in_use =
        places.clone().any(|place| by_number(first_lane, place).rseq_offset().is_some());

    // First, since a destroyed trace's lanes may lead to the same memory.
    for (open, other_slot) in OPEN_TRACES.iter().zip(&base.slots) {
        let is_ours = ptr::eq(other_slot, slot);
        if is_ours || open.load(Relaxed) != other_slot.first_lane.load(Relaxed) {
            open_lanes(open).for_each(Lane::close);
            open.swap(if is_ours { first_lane } else { 0 }, Relaxed);
        }
    }
    // The first lane last, since whoever finds it open may use the others.
    for place in places.rev() {
        let lane = by_number(first_lane, place);
        lane.open(view, first_lane, place);
        if let Some(View { area, .. }) = view {
            let ring = area.ring(place as usize, 0);
            let reads_tsc = area.settings.clock() == Clock::Tsc;
            if ring.protocol == Protocol::Rseq && reads_tsc && !may_be_in_use {
                lane.admit_sequences(&ring, area.settings.cpus);
            }
        }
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
            for lane in OPEN_TRACES.iter().flat_map(open_lanes) {
                lane.cpus_for_orphans.store(0, Relaxed);
            }
            PARENTS_ARE_NAMED.swap(true, Relaxed);
        });
        // Not stores, which Helgrind would report: see `checkers`.
        PARENTS_ARE_NAMED.swap(true, Relaxed);
    }

    if !parents_are_named() {
        close_direct_way();
    }
}
