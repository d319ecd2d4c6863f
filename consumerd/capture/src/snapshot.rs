//! Copies rings whose writers do not wait, and gives the copy to a sink.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ust_abi::ring::{Holes, Piece, Protocol};
use ust_abi::segment::SlotFlag;
use ust_ctf::account::Update;
use ust_ctf::{Packet, Sink};

use crate::ring_clock::RingClock;
use crate::rings::Rings;
use crate::state_events::{self, StateEvents, Wanted};
use crate::tallies::Tallies;
use crate::translate::{Tables, Translator};

/// A copy that was lapped before it got a single sub-buffer is tried this often.
const ATTEMPTS: usize = 8;

/// A copy of all the rings of one trace in one process.
pub struct Snapshot(Vec<RingCopy>);

#[derive(Default)]
struct RingCopy {
    /// Its sub-buffers, by their first position.
    pieces: BTreeMap<u64, Piece>,
    /// How many events a portable ring had overwritten when it was first copied.
    overwritten: Option<u64>,
}

impl Snapshot {
    pub fn of(rings: &Rings) -> Self {
        rings.set_flag(SlotFlag::Snapshotted);
        let mut snapshot = Self((0..rings.count()).map(|_| RingCopy::default()).collect());
        snapshot.extend(rings);
        snapshot
    }

    pub fn bytes(&self) -> u64 {
        let pieces = self.0.iter().flat_map(|ring| ring.pieces.values());
        pieces.map(|piece| piece.end - piece.start).sum()
    }

    /// Whether it has all of this stretch of a ring.
    pub(crate) fn holds(&self, rings: &Rings, index: usize, stretch: Range<u64>) -> bool {
        let (ring, mut position) = (rings.ring(index), stretch.start);
        while position < stretch.end {
            match self.0[index].pieces.get(&ring.subbuf_start(position)) {
                Some(piece) if piece.end > position => position = piece.end,
                _ => return false,
            }
        }
        true
    }

    /// Adds what the rings have been given since.
    pub(crate) fn extend(&mut self, rings: &Rings) {
        for (index, copy) in self.0.iter_mut().enumerate() {
            copy.extend(rings, index);
        }
    }
}

impl RingCopy {
    /// It goes from the newest sub-buffer to the oldest, so what the writers overwrite meanwhile is
    /// only ever the far end.
    fn extend(&mut self, rings: &Rings, index: usize) {
        let ring = rings.ring(index);
        let newest_known = self.pieces.last_key_value().map_or(0, |(&start, _)| start);
        for _ in 0..ATTEMPTS {
            let head = ring.head() & !7;
            let wanted_bytes = head.saturating_sub(ring.oldest(head).max(newest_known));
            let (wanted, mut copied) = (wanted_bytes.div_ceil(ring.subbuf_bytes()), 0);
            while copied < wanted {
                let start = ring.subbuf_start(head - 1) - copied * ring.subbuf_bytes();
                let words = &ring.words_at(start)[..ring.subbuf_bytes() as usize / 8];
                let end = head.min(start.saturating_add(rings.held_of(words) & !7));
                let mut piece = Piece::default();
                if ring.read_racing(start, end, Holes::Skip, &mut piece).is_err() {
                    break;
                }
                rings.count_read(index, &piece);
                if piece.end > start {
                    self.pieces.insert(start, piece);
                }
                copied += 1;
            }
            if copied > 0 || wanted == 0 {
                break;
            }
        }
        if ring.protocol == Protocol::Portable {
            self.overwritten.get_or_insert(ring.cursors.writer.count.load(Relaxed));
        }
    }
}

/// Gives rings to a sink, one in each step.
pub struct Saver {
    rings: Arc<Rings>,
    /// `None` if each ring is copied only in its step.
    copies: Option<Snapshot>,
    next_ring: usize,
    translator: Translator,
    tallies: Tallies,
    is_damaged: bool,
    /// The events that the sink has taken.
    pub events: u64,
}

impl Saver {
    pub fn of_snapshot(rings: Arc<Rings>, tables: &Tables, snapshot: Snapshot) -> Self {
        let mut saver = Self { copies: Some(snapshot), ..Self::of_stopped_rings(rings, tables) };
        // Each snapshot is a trace of its own.
        saver.translator.has_reported_wall_clock = Arc::default();
        saver
    }

    /// Rings that have stopped need not be copied at one moment, so only one copy is ever in memory.
    pub fn of_stopped_rings(rings: Arc<Rings>, tables: &Tables) -> Self {
        let mut translator = Translator::new(&rings, tables);
        translator.passed_over_state_events = Some(0);
        let (copies, next_ring, tallies, is_damaged, events) = Default::default();
        Self { rings, copies, next_ring, translator, tallies, is_damaged, events }
    }

    /// Takes all the steps, and gives the number of events.
    pub fn run(mut self, sink: &dyn Sink) -> u64 {
        while !self.step(sink) {}
        self.events
    }

    /// Says whether that was the last step.
    pub fn step(&mut self, sink: &dyn Sink) -> bool {
        let index = self.next_ring;
        if index == 0 {
            if self.rings.segment.is_in_use() {
                self.rings.set_flag(SlotFlag::Snapshotted);
            }
            if let Some(tallies) =
                self.tallies.update(&self.rings, &mut self.translator.catalog, false)
            {
                sink.account(tallies);
            }
        }
        let mut copy = RingCopy::default();
        match &mut self.copies {
            Some(Snapshot(copies)) => copy = std::mem::take(&mut copies[index]),
            None => copy.extend(&self.rings, index),
        }
        self.save_ring(index, copy, sink);
        self.next_ring += 1;
        if self.next_ring < self.rings.count() {
            return false;
        }
        let mut state_events = StateEvents::default();
        state_events.pass(&self.rings, &mut self.translator, sink, (Wanted::All, Holes::Skip));
        self.events += state_events.events;
        sink.close(self.rings.state_origin().source);
        state_events::report_refused(&self.rings, sink);
        self.translator.report_to(sink);
        self.rings.report_losses(sink);
        if self.is_damaged && !self.rings.segment.is_cut() {
            self.rings.report_damage(sink);
        }
        self.rings.unmap_pages();
        true
    }

    fn save_ring(&mut self, index: usize, copy: RingCopy, sink: &dyn Sink) {
        let (RingCopy { pieces, mut overwritten }, origin) = (copy, self.rings.origin(index));
        let (mut packet, mut events) = (Packet::new(origin), 0);
        let mut times = RingClock::default();
        if !pieces.is_empty() {
            // Gives the source a count, to which any events that are evicted meanwhile are added.
            sink.account(Update::Overwritten { source: origin.source, events: 0 });
            times.prepare(&self.translator.clock, |visit| {
                pieces.values().for_each(|piece| visit(&piece.words));
            });
        }
        for piece in pieces.into_values() {
            // An rseq sub-buffer says how many events came before it. The newest one's count is used,
            // since a writer may be replacing that of the oldest.
            if let Some(before) = piece.events_before {
                overwritten = Some(before.saturating_sub(events));
            }
            packet.reset(origin, packet.last_ts());
            packet.covers = piece.start..piece.end;
            let translated = self.translator.translate(index, &piece, &mut times, &mut packet);
            self.is_damaged |= translated.is_err() || piece.is_damaged;
            events += u64::from(packet.events())
                + self.translator.passed_over_state_events.replace(0).unwrap_or(0);
            if packet.events() > 0 && sink.append(&mut packet) {
                self.events += u64::from(packet.events());
            }
        }
        // What a cut file lacks cannot be told from what was overwritten.
        if let Some(events) = overwritten.filter(|&it| it > 0 && !self.rings.segment.is_cut()) {
            sink.account(Update::Overwritten { source: origin.source, events });
        }
        sink.close(origin.source);
    }
}

#[cfg(test)]
mod tests {
    use ust_abi::spec::Mode;

    use super::*;
    use crate::testing::{Collected, Program};

    #[test]
    fn a_snapshot_has_the_newest_events_and_counts_the_rest() {
        let program = Program::new(Mode::Overwrite, 64 << 10);
        program.emit(0..10_000);
        let (at_once, by_ring) = (Collected::new(&program), Collected::new(&program));
        let saved = program.save(Snapshot::of(&program.rings), &at_once);
        let saver = Saver::of_stopped_rings(Arc::clone(&program.rings), &program.tables);
        assert_eq!(saver.run(&by_ring), saved);
        for sink in [at_once, by_ring] {
            assert!(saved > 1900);
            assert_eq!(sink.numbers(), Vec::from_iter(10_000 - saved..10_000));
            assert_eq!(sink.overwritten(), 10_000 - saved);
        }
    }

    #[test]
    fn a_head_at_the_end_of_its_range_invents_no_event() {
        for head in [u64::MAX, u64::MAX - 8, u64::MAX - 5000] {
            let program = Program::new(Mode::Overwrite, 64 << 10);
            program.emit(0..100);
            for index in 0..program.rings.count() {
                program.rings.ring(index).cursors.writer.head.store(head, Relaxed);
            }
            let sink = Collected::new(&program);
            program.save(Snapshot::of(&program.rings), &sink);
            assert!(sink.numbers().iter().all(|&number| number < 100));
        }
    }

    #[test]
    fn a_snapshot_that_is_extended_in_time_holds_more_than_the_ring() {
        let program = Program::new(Mode::Overwrite, 64 << 10);
        let mut snapshot = Snapshot::of(&program.rings);
        for start in (0..5000).step_by(500) {
            program.emit(start..start + 500);
            snapshot.extend(&program.rings);
        }
        let sink = Collected::new(&program);
        program.save(snapshot, &sink);
        assert_eq!((sink.numbers(), sink.overwritten()), (Vec::from_iter(0..5000), 0));
    }
}
