//! Follows the rings of a flight recorder, and copies them when a trigger fires.
//!
//! The program does no work for a trigger. The consumer reads behind the writers without holding
//! them back, and translates only the markers that some trigger names.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ust_abi::ring::Holes;
use ust_abi::test_point;
use ust_ctf::Merger;
use ust_filter::Trigger;

use crate::clock;
use crate::pages::Pages;
use crate::poll::{Orders, Pace, Poll, Ringing, Scratch};
use crate::ring_clock::RingClock;
use crate::rings::{Rings, Running};
use crate::snapshot::Snapshot;
use crate::translate::{Tables, Translator};

/// A snapshot that is waiting for `--after` is cut short at this many times the rings' size.
const MOST_LAPS: u64 = 4;
/// How soon the end of the process is noticed.
const LIVENESS: Duration = Duration::from_millis(600);
/// How soon a trigger fires for an event in a sub-buffer that is not full.
const TRIGGER_DELAY: Duration = Duration::from_millis(100);

/// The triggers of a recording, which all its processes share.
#[derive(Debug, Default)]
pub struct Triggers {
    pub texts: Vec<String>,
    /// How much a snapshot holds after its trigger.
    pub after: Duration,
    pub most_snapshots: u64,
    pub snapshots: AtomicU64,
}

impl Triggers {
    fn has_snapshots_left(&self) -> bool {
        self.snapshots.load(Relaxed) < self.most_snapshots
    }

    fn take_snapshot(&self) -> bool {
        let one_more = |taken| (taken < self.most_snapshots).then_some(taken + 1);
        self.snapshots.fetch_update(Relaxed, Relaxed, one_more).is_ok()
    }
}

pub struct Fired {
    pub snapshot: Snapshot,
    /// The trigger's text.
    pub trigger: String,
    /// When the snapshot is complete.
    due: Instant,
}

pub struct Watch {
    rings: Arc<Rings>,
    tables: Tables,
    shared: Arc<Triggers>,
    /// This process's own, since a trigger remembers the spans that are open.
    triggers: Vec<Trigger>,
    translator: Translator,
    /// How far each ring has been read.
    positions: Vec<u64>,
    times: Vec<RingClock>,
    /// Before these positions, every event has been tested. A later one may be waiting to be merged.
    tested: Vec<u64>,
    merger: Merger,
    pages: Pages,
    running: Running,
    looks: Pace,
    /// A snapshot that is waiting for `--after`.
    open: Option<Fired>,
    /// A snapshot that is complete, for the caller to take and save.
    pub complete: Option<Fired>,
    /// Events were overwritten before the triggers could test or copy them.
    pub was_lapped: bool,
}

impl Watch {
    pub fn new(rings: Arc<Rings>, tables: &Tables, shared: Arc<Triggers>, now: Instant) -> Self {
        let triggers: Vec<Trigger> = shared.texts.iter().flat_map(|text| text.parse()).collect();
        let mut translator = Translator::new(&rings, tables);
        translator.threads.wants_names = false;
        translator.only = Some(triggers.iter().map(|it| it.pattern().to_owned()).collect());
        let oldest = |index| rings.ring(index).oldest(rings.ring(index).head() & !7);
        let positions: Vec<u64> = (0..rings.count()).map(oldest).collect();
        Self {
            tables: tables.clone(),
            looks: Pace::new(if triggers.is_empty() { LIVENESS } else { TRIGGER_DELAY }, now),
            shared,
            triggers,
            translator,
            times: vec![RingClock::default(); positions.len()],
            tested: positions.clone(),
            positions,
            merger: Merger::default(),
            pages: Pages::new(&rings, now),
            running: Running::default(),
            open: None,
            complete: None,
            was_lapped: false,
            rings,
        }
    }

    /// Whether writers have been kept from rings for which there was no memory.
    pub fn lacked_memory(&self) -> bool {
        self.pages.was_refused
    }

    /// It is done when the trace stops or the process ends. The rings are then left as they are.
    pub fn poll(&mut self, scratch: &mut Scratch, orders: Orders, now: Instant) -> Poll {
        let is_time_to_look = self.looks.take(now);
        if is_time_to_look {
            self.translator.clock.take_checkpoint();
        }
        let has_ended = is_time_to_look && !self.rings.segment.is_in_use();
        if orders.leave || has_ended || !self.running.check(&self.rings) {
            if self.rings.state().is_some() && !self.rings.are_saved() {
                self.pass(scratch, now, true);
            }
            return Poll::Done;
        }
        // Before the pass, so that no sub-buffer is completed unheard.
        let wants_subbufs = self.is_armed() || self.pages.are_awaited(&self.rings);
        let ringing = if wants_subbufs { Ringing::AtEachSubbuf } else { Ringing::Never };
        let doorbell = self.running.doorbell(&self.rings, ringing);
        self.pages.allocate_ahead(&self.rings, now);
        self.pass(scratch, now, false);
        let due = self.open.iter().map(|fired| fired.due).fold(self.looks.due, Instant::min);
        Poll::at_or_on(due, doorbell)
    }

    fn is_armed(&self) -> bool {
        self.open.is_some() || (!self.triggers.is_empty() && self.shared.has_snapshots_left())
    }

    fn pass(&mut self, scratch: &mut Scratch, now: Instant, is_last: bool) {
        if !self.is_armed() {
            return;
        }
        let count = self.rings.count();
        let heads: Vec<u64> = (0..count).map(|index| self.rings.ring(index).head()).collect();
        // Every ring is read after this moment, so no earlier event is still to come.
        let settled = if is_last { u64::MAX } else { clock::now() };
        for index in 0..count {
            self.read_ring(scratch, index, is_last);
        }
        let trigger = self.test_events_before(settled);
        let has_fired = trigger.is_some();
        if has_fired {
            test_point::reach("consumer-fired");
        }
        match (&mut self.open, trigger) {
            // An event that fires while a snapshot is open is in that snapshot.
            (Some(fired), _) => fired.snapshot.extend(&self.rings),
            (None, Some(trigger)) if self.shared.take_snapshot() => {
                let (snapshot, due) = (Snapshot::of(&self.rings), now + self.shared.after);
                self.open = Some(Fired { snapshot, trigger, due });
            }
            (None, _) => {}
        }
        self.was_lapped |= has_fired && self.snapshot_lacks_new_events();
        for ((tested, &position), head) in self.tested.iter_mut().zip(&self.positions).zip(heads) {
            *tested = position.min(head);
        }

        let ring_bytes: u64 = (0..count).map(|index| self.rings.ring(index).bytes()).sum();
        self.complete = self.open.take_if(|fired| {
            is_last || now >= fired.due || fired.snapshot.bytes() > MOST_LAPS * ring_bytes
        });
    }

    /// Gives the first trigger that fires.
    fn test_events_before(&mut self, ts: u64) -> Option<String> {
        let mut first = None;
        self.merger.release(ts, |event| {
            for trigger in &mut self.triggers {
                if trigger.fires(event) {
                    first.get_or_insert_with(|| trigger.to_string());
                }
            }
        });
        first
    }

    /// Whether the event that has just fired may have been overwritten between the reading and the
    /// copy.
    fn snapshot_lacks_new_events(&self) -> bool {
        self.open.as_ref().is_some_and(|Fired { snapshot, .. }| {
            (0..self.rings.count()).any(|index| {
                !snapshot.holds(&self.rings, index, self.tested[index]..self.positions[index])
            })
        })
    }

    fn read_ring(&mut self, Scratch { piece, packet }: &mut Scratch, index: usize, is_last: bool) {
        let (ring, position) = (self.rings.ring(index), &mut self.positions[index]);
        let head = ring.head() & !7;
        *position = head.min(*position);
        let times = &mut self.times[index];
        if *position < head {
            // Little is unread, so the checkpoints place it well enough without a look ahead.
            times.prepare(&self.translator.clock, |_| {});
        }
        while *position < head {
            // A hole that stays open for a whole sub-buffer must not hide what follows it.
            let is_far_behind = head - *position > 2 * ring.subbuf_bytes();
            let holes = if is_last || is_far_behind { Holes::Skip } else { Holes::Stop };
            if ring.read_racing(*position, head, holes, piece).is_err() {
                *position = ring.oldest(ring.head() & !7).max(head);
                self.was_lapped = true;
                return;
            }
            if piece.end == *position {
                return;
            }
            self.rings.count_read(index, piece);
            packet.reset(self.rings.origin(index), 0);
            // The snapshot reports what is damaged.
            _ = self.translator.translate(index, piece, times, packet);
            self.merger.push(&self.tables.classes, packet.clone());
            *position = piece.end;
        }
    }
}

#[cfg(test)]
mod tests {
    use ust_abi::spec::Mode;

    use super::*;
    use crate::testing::{Collected, Program};

    const AFTER: Duration = Duration::from_secs(5);

    fn watch(program: &Program, now: Instant) -> Watch {
        let texts = vec!["test/number if n % 1000 == 500".to_owned()];
        let triggers = Triggers { texts, after: AFTER, most_snapshots: 1, ..Triggers::default() };
        Watch::new(Arc::clone(&program.rings), &program.tables, Arc::new(triggers), now)
    }

    #[test]
    fn a_snapshot_is_complete_after_its_time_and_the_limit_stops_the_next() {
        let (program, start) = (Program::new(Mode::Overwrite, 64 << 10), Instant::now());
        let (mut watch, mut scratch) = (watch(&program, start), Scratch::default());
        let mut emit_and_poll = |numbers, elapsed| {
            program.emit(numbers);
            watch.poll(&mut scratch, Orders::default(), start + elapsed);
            watch.complete.take()
        };
        assert!(emit_and_poll(0..600, Duration::ZERO).is_none());
        assert!(emit_and_poll(600..700, AFTER / 2).is_none());
        let fired = emit_and_poll(700..800, AFTER).unwrap();
        assert!(emit_and_poll(800..1600, 2 * AFTER).is_none());
        assert!(emit_and_poll(1600..1700, 4 * AFTER).is_none());

        let sink = Collected::new(&program);
        program.save(fired.snapshot, &sink);
        assert_eq!(sink.numbers(), Vec::from_iter(0..800));
        assert!(!watch.was_lapped);
    }

    #[test]
    fn events_that_are_overwritten_before_they_are_tested_are_reported() {
        let (program, now) = (Program::new(Mode::Overwrite, 64 << 10), Instant::now());
        let mut watch = watch(&program, now);
        program.emit(0..5000);
        watch.poll(&mut Scratch::default(), Orders::default(), now);
        assert!(watch.was_lapped);
    }
}
