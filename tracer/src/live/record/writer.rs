//! One lane of one trace, as every way of writing sees it.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use ust_abi::area::{Area, Miss};
use ust_abi::gate::Gate;
use ust_abi::ring::{Ring, WhenFull};
use ust_abi::segment::{LISTENING, Slot};
use ust_abi::spec::{Clock, Flag, Mode};
use ust_abi::test_point;

use super::lanes::{self, Lane};
use crate::live::process::{self, View};
use crate::live::{arch, os};

#[derive(Clone, Copy)]
pub struct Writer {
    pub view: &'static View,
    /// Tells the trace from others that have had the same view.
    pub first_lane: u32,
    /// Its place among the trace's lanes.
    pub lane: u32,
}

impl Writer {
    /// That of the gate's direct lane, if it has one that has been used before.
    #[inline(always)]
    pub fn direct(gate: Gate) -> Option<Self> {
        Self::of(lanes::direct(gate))
    }

    /// `None` unless the lane is open.
    #[inline(always)]
    pub fn of(lane: &Lane) -> Option<Self> {
        let first_lane = Some(lane.first_lane()).filter(|&first_lane| first_lane != 0)?;
        Some(Self { view: lane.view()?, first_lane, lane: lane.place_in_trace() })
    }

    #[inline(always)]
    pub fn area(self) -> &'static Area<'static> {
        &self.view.area
    }

    #[inline(always)]
    pub fn slot(self) -> &'static Slot {
        self.view.slot
    }

    #[inline(always)]
    pub fn ring(self, index: usize) -> Ring<'static> {
        self.area().ring(self.lane as usize, index).of_trace(self.first_lane)
    }

    #[inline(always)]
    pub fn now(self) -> u64 {
        let ticks = (self.area().settings.clock() == Clock::Tsc).then(arch::ticks).flatten();
        ticks.unwrap_or_else(|| os::clock_ns(libc::CLOCK_MONOTONIC))
    }

    #[inline(always)]
    pub fn when_full(self) -> WhenFull {
        match self.area().settings.mode() {
            Mode::Overwrite => WhenFull::Overwrite,
            Mode::Discard | Mode::Block => WhenFull::Refuse,
        }
    }

    /// The head has entered the sub-buffer at `boundary`, so the one before it is complete.
    #[cold]
    #[inline(never)]
    pub fn entered(self, ring: &Ring<'_>, boundary: u64) {
        test_point::reach("writer-entered");
        if boundary != 0 {
            self.ring_doorbell(ring.has_waking_backlog(boundary));
        }
        let settings = &self.area().settings;
        if (settings.mode(), settings.clock()) == (Mode::Overwrite, Clock::Tsc) {
            process::base_for_writing().into_iter().for_each(process::renew_anchor);
        }
        self.check_consumer();
    }

    /// A ring that stays full may have lost its consumer, so every so many drops look for it.
    #[inline(always)]
    pub fn count_as_dropped(self, ring: usize, site: usize) {
        const DROPS_PER_CHECK: u64 = 64;
        if self.area().count(ring, site, Miss::Dropped).is_multiple_of(DROPS_PER_CHECK) {
            self.check_consumer();
        }
    }

    /// A real-time trace must not ask the kernel.
    #[cold]
    fn check_consumer(self) {
        let settings = &self.area().settings;
        if settings.needs_consumer() && !settings.has(Flag::Realtime) {
            process::check_consumer(self.slot());
        }
    }

    /// A consumer that dozes is woken only if it `is_urgent`.
    pub fn ring_doorbell(self, is_urgent: bool) {
        // With the fence in the consumer's `Doorbell::set`: it sees the new head, or this sees it asleep.
        fence(SeqCst);
        let doorbell = &self.slot().doorbell;
        let is_wanted = |armed| armed == LISTENING || (armed != 0 && is_urgent);
        if is_wanted(doorbell.load(Relaxed)) && doorbell.swap(0, Relaxed) != 0 {
            os::futex_wake(doorbell);
        }
    }
}
