//! The rings of one trace in one segment, under the names that a trace gives them.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use ust_abi::area::Area;
use ust_abi::ring::{Piece, Ring};
use ust_abi::segment::{Slot, SlotFlag};
use ust_abi::spec::{Anchor, Flag, Settings, State};
use ust_control::{MappedArea, Segment, futex_wake};
use ust_ctf::account::{Gap, GapKind, Update};
use ust_ctf::{Origin, Producer, Sink, Source};

use crate::clock_history::ClockHistory;
use crate::poll::{Doorbell, Ringing};
use crate::residency::Residency;

pub struct Rings {
    pub segment: Arc<Segment>,
    pub slot_index: usize,
    area: MappedArea,
    residency: Residency,
    pub(crate) clock_history: Mutex<ClockHistory>,
}

impl Rings {
    pub fn new(segment: Arc<Segment>, slot_index: usize, settings: &Settings) -> Result<Self> {
        let area = segment.area(settings)?;
        let residency = Residency::new(area.get().all_cursors().len());
        Ok(Self { segment, slot_index, area, residency, clock_history: Mutex::default() })
    }

    pub(crate) fn area(&self) -> &Area<'_> {
        self.area.get()
    }

    /// As they were when the rings were mapped.
    pub fn settings(&self) -> &Settings {
        &self.area().settings
    }

    pub fn slot(&self) -> &Slot {
        &self.segment.base().slots[self.slot_index]
    }

    /// Does nothing if the slot has gone to another trace.
    pub fn set_flag(&self, flag: SlotFlag) {
        if self.state().is_some() {
            self.slot().set(flag);
        }
    }

    pub fn wake_consumer(&self) {
        self.segment.wake_consumer(self.slot_index);
    }

    /// `None` once the trace has been destroyed, after which the rings are zeros or another trace's.
    pub fn state(&self) -> Option<State> {
        let now = self.segment.base().settings(self.slot_index)?;
        (now.first_lane == self.settings().first_lane).then(|| now.state())
    }

    /// Of all lanes. The first lane's come first.
    pub fn count(&self) -> usize {
        self.area().all_cursors().len()
    }

    pub(crate) fn ring(&self, index: usize) -> Ring<'_> {
        let per_lane = self.area().ring_count();
        self.area().ring(index / per_lane, index % per_lane)
    }

    /// Follows each read of a ring.
    pub(crate) fn count_read(&self, index: usize, piece: &Piece) {
        if self.residency.add(index, piece.end - piece.start, self.ring(index).bytes()) {
            self.unmap_pages();
        }
    }

    pub(crate) fn unmap_pages(&self) {
        self.area.unmap_pages();
        self.residency.clear();
    }

    /// Changes with each event, and is never 0.
    pub fn sum_of_heads(&self) -> u64 {
        (0..self.count()).fold(1, |sum, index| sum.saturating_add(self.ring(index).head()))
    }

    /// Whether a closing snapshot has all that the rings hold.
    pub fn are_saved(&self) -> bool {
        self.slot().saved.load(Relaxed) == self.sum_of_heads()
    }

    /// `sum_of_heads` is from before the snapshot began.
    pub fn mark_saved(&self, sum_of_heads: u64) {
        self.slot().saved.store(sum_of_heads, Relaxed);
    }

    /// A run needs a closing snapshot even if it adds no event, since it may add counts.
    pub fn mark_unsaved(&self) {
        self.slot().saved.store(0, Relaxed);
    }

    /// Leaves a clock anchor in a segment that may outlive this boot, for `recover`.
    pub(crate) fn store_anchor(&self, anchor: impl FnOnce() -> Anchor) {
        if self.segment.path.is_some() {
            let (anchor, [ticks, ns]) = (anchor(), &self.slot().last_anchor);
            ticks.store(anchor.ticks, Relaxed);
            ns.store(anchor.ns, Relaxed);
        }
    }

    pub fn origin(&self, index: usize) -> Origin {
        let cpu = (index % self.area().ring_count()) as u32;
        Origin {
            source: self.producer().source(1 + index as u64),
            pid: self.segment.pid,
            cpu: (cpu < self.settings().cpus).then_some(cpu),
        }
    }

    /// That of the events from the state store.
    pub(crate) fn state_origin(&self) -> Origin {
        Origin { source: self.producer().source(0), pid: self.segment.pid, cpu: None }
    }

    pub fn sources(&self) -> impl Iterator<Item = Source> {
        let origins = (0..self.count()).map(|index| self.origin(index));
        origins.chain([self.state_origin()]).map(|origin| origin.source)
    }

    /// How much of a part of the area is real. Only a dump or a core can lack any.
    pub(crate) fn held_of<T>(&self, part: &[T]) -> u64 {
        self.segment.held_of(self.area().offset_of(part), size_of_val(part) as u64)
    }

    pub fn producer(&self) -> Producer {
        Producer::from_key(self.segment.key())
    }

    pub fn report_if_orphaned(&self, sink: &dyn Sink) {
        if self.slot().has(SlotFlag::Orphaned) {
            let pid = self.segment.pid;
            let reason = format!("process {pid} found no recorder, and turned its markers off");
            self.report_gap(sink, GapKind::MarkersOff, reason);
        }
    }

    /// Tells the trace's readers of events that were lost in unusual ways.
    pub(crate) fn report_losses(&self, sink: &dyn Sink) {
        let pid = self.segment.pid;
        if self.slot().unreached.load(Relaxed) > 0 {
            sink.account(Update::Warning(format!(
                "process {pid} could not map the trace's rings, or get memory for them, so it dropped events; try a smaller --buffer-size"
            )));
        }
        self.report_if_orphaned(sink);
        let spec = self.segment.base().spec(self.slot_index).unwrap_or_default();
        for reason in self.segment.reasons_for_silence(|site| spec.wants(site)) {
            self.report_gap(sink, GapKind::MarkersOff, reason);
        }
        if self.area().all_cursors().iter().any(|cursors| cursors.writer.late.load(Relaxed) > 0) {
            let reason = format!(
                "a thread of process {pid} finished an event after its place in the ring had been reused, so a few events may be lost without being counted"
            );
            self.report_gap(sink, GapKind::RingsDamaged, reason);
        }
    }

    pub(crate) fn report_damage(&self, sink: &dyn Sink) {
        let pid = self.segment.pid;
        let reason =
            format!("something in process {pid} wrote over its rings, and events there are lost");
        self.report_gap(sink, GapKind::RingsDamaged, reason);
    }

    pub fn report_gap(&self, sink: &dyn Sink, kind: GapKind, reason: String) {
        sink.account(Update::Gap(Gap::of_process(kind, self.segment.pid, reason)));
    }
}

/// Whether a trace is running, read from its spec only when that has changed.
#[derive(Default)]
pub(crate) struct Running {
    revision: Option<u32>,
    is_running: bool,
}

impl Running {
    pub fn check(&mut self, rings: &Rings) -> bool {
        let revision = rings.segment.base().revision(rings.slot_index);
        if self.revision.replace(revision) != Some(revision) {
            self.is_running = rings.state() == Some(State::Running);
        }
        self.is_running
    }

    /// A doorbell that also counts as rung if the spec has changed since [`Running::check`]. That of a
    /// real-time trace is never armed, since to ring it is a system call.
    pub fn doorbell(&self, rings: &Rings, ringing: Ringing) -> Doorbell {
        let set = |ringing| {
            Doorbell::set(&rings.segment, rings.slot_index, self.revision.unwrap_or(0), ringing)
        };
        if ringing != Ringing::Never && rings.settings().has(Flag::Realtime) {
            set(Ringing::Never).polled()
        } else {
            set(ringing)
        }
    }
}

/// Gives a ring's writers all the space before `position`, and wakes those that wait for it.
pub(crate) fn free(ring: &Ring<'_>, position: u64) {
    ring.free(position);
    wake_writers(ring);
}

pub(crate) fn wake_writers(ring: &Ring<'_>) {
    // With the fence in the writer's `ring_doorbell`: it sees the room, or this sees it waiting.
    fence(SeqCst);
    let waiting = &ring.cursors.consumer.waiting;
    if waiting.load(Relaxed) != 0 {
        waiting.store(0, Relaxed);
        futex_wake(waiting);
    }
}
