//! Follows the rings of an overwriting trace, and saves a snapshot when a trigger fires.
//!
//! The program does no work for a trigger. The consumer reads behind the writers without holding
//! them back, and translates only the markers that some trigger names.

use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::Scope;

use ust_abi::ring::{Holes, Piece};
use ust_abi::test_point;
use ust_ctf::Packet;

use crate::merge::Merger;
use crate::output::Output;
use crate::rings::Rings;
use crate::snapshot::Capture;
use crate::translate::Translator;
use crate::filter::Trigger;
use crate::time;

/// A snapshot that is waiting for `--after` is cut short at this many times the rings' size.
const MOST_LAPS: u64 = 4;

struct Fired {
    capture: Capture,
    reason: String,
    due: u64,
}

pub struct Watch<'a> {
    rings: &'a Rings,
    output: &'a Output,
    triggers: Vec<Trigger>,
    pub translator: Translator,
    /// How far each ring has been read.
    positions: Vec<u64>,
    /// Before these positions, every event has been tested. A later one may be waiting to be merged.
    tested: Vec<u64>,
    merger: Merger,
    piece: Piece,
    packet: Packet,
    fired: Option<Fired>,
    was_lapped: bool,
}

impl<'a> Watch<'a> {
    pub fn new(rings: &'a Rings, output: &'a Output) -> Self {
        let triggers: Vec<Trigger> =
            output.note.triggers.iter().flat_map(|text| text.parse()).collect();
        let mut translator =
            Translator::new(&rings.segment, rings.settings(), &output.classes, &output.timeline);
        translator.only =
            Some(triggers.iter().map(|trigger| trigger.pattern().to_owned()).collect());
        let positions: Vec<u64> = (0..rings.count())
            .map(|index| rings.ring(index))
            .map(|ring| ring.oldest(ring.head() & !7))
            .collect();
        let (merger, piece, packet) =
            (Merger::default(), Piece::default(), Packet::new(rings.origin(0)));
        Self {
            rings,
            output,
            triggers,
            translator,
            tested: positions.clone(),
            positions,
            merger,
            piece,
            packet,
            fired: None,
            was_lapped: false,
        }
    }

    /// Whether the writers are to wake the consumer.
    pub fn is_armed(&self) -> bool {
        self.fired.is_some()
            || (!self.triggers.is_empty()
                && self.output.snapshots.load(Relaxed) < self.output.note.max_snapshots.into())
    }

    /// Snapshots are written by threads of `scope`, so that the next trigger is not missed.
    pub fn pass(&mut self, scope: &'a Scope<'a, '_>, is_last: bool) {
        if !self.is_armed() {
            return;
        }
        let heads: Vec<u64> =
            (0..self.rings.count()).map(|index| self.rings.ring(index).head()).collect();
        // Every ring is read after this moment, so nothing earlier is still to come.
        let now = time::now();
        (0..self.positions.len()).for_each(|index| self.follow(index, is_last));
        let (mut reason, triggers) = (None, &mut self.triggers);
        let Ok(()) =
            self.merger.release::<Infallible>(if is_last { u64::MAX } else { now }, |event| {
                for trigger in triggers.iter_mut() {
                    if trigger.fires(&event) {
                        reason.get_or_insert_with(|| trigger.to_string());
                    }
                }
                Ok(())
            });

        let limit = u64::from(self.output.note.max_snapshots);
        let take_number = || {
            self.output
                .snapshots
                .fetch_update(Relaxed, Relaxed, |taken| (taken < limit).then_some(taken + 1))
                .is_ok()
        };
        let has_fired = reason.is_some();
        if has_fired {
            test_point::reach("consumer-fired");
        }
        match (&mut self.fired, reason) {
            // An event that fires while a snapshot is open is in that snapshot.
            (Some(fired), _) => fired.capture.extend(self.rings),
            (None, Some(reason)) if take_number() => {
                let due = now.saturating_add(self.output.note.after.as_nanos() as u64);
                self.fired = Some(Fired { capture: Capture::of(self.rings), reason, due });
            }
            (None, _) => {}
        }
        if has_fired && self.capture_lacks_new_events() {
            self.report_lap();
        }
        for ((tested, &position), head) in self.tested.iter_mut().zip(&self.positions).zip(heads) {
            *tested = position.min(head);
        }
        let most_bytes = MOST_LAPS
            * (0..self.rings.count()).map(|index| self.rings.ring(index).bytes()).sum::<u64>();
        if let Some(fired) = self
            .fired
            .take_if(|fired| is_last || now >= fired.due || fired.capture.bytes() > most_bytes)
        {
            let (rings, output) = (self.rings, self.output);
            scope.spawn(move || output.check(save(rings, output, &fired)));
        }
    }

    /// Whether the event that has just fired may have been overwritten between the reading and the
    /// copy.
    fn capture_lacks_new_events(&self) -> bool {
        self.fired.as_ref().is_some_and(|Fired { capture, .. }| {
            (0..self.rings.count()).any(|index| {
                !capture.holds(self.rings, index, self.tested[index]..self.positions[index])
            })
        })
    }

    fn report_lap(&mut self) {
        if !std::mem::replace(&mut self.was_lapped, true) {
            let pid = self.rings.segment.pid;
            self.output.say(format!(
                "process {pid} overwrote events before the triggers could test or save them; \
                 try a larger --buffer-size"
            ));
        }
    }

    fn follow(&mut self, index: usize, is_last: bool) {
        let (ring, position) = (self.rings.ring(index), &mut self.positions[index]);
        let head = ring.head() & !7;
        *position = head.min(*position);
        while *position < head {
            // A reservation that stays open for a whole sub-buffer must not hide what follows it.
            let holes = if is_last || head - *position > 2 * ring.subbuf_bytes() {
                Holes::Skip
            } else {
                Holes::Stop
            };
            if ring.read_racing(*position, head, holes, &mut self.piece).is_err() {
                *position = ring.oldest(ring.head() & !7).max(head);
                return self.report_lap();
            }
            if self.piece.end == *position {
                return;
            }
            self.packet.reset(self.rings.origin(index), 0);
            // The snapshot reports what is corrupt.
            _ = self.translator.translate(&self.piece.words, &mut self.packet);
            self.merger.push(&self.output.classes, &self.packet);
            *position = self.piece.end;
        }
    }
}

fn save(rings: &Rings, output: &Output, fired: &Fired) -> anyhow::Result<()> {
    let writer = output.new_snapshot()?;
    let events = fired.capture.save(rings, &output.classes, &output.timeline, &writer)?;
    writer.finish()?;
    output.say(format!(
        "`{}` fired in process {}: saved {events} events in {:?}",
        fired.reason,
        rings.segment.pid,
        writer.dir()
    ));
    Ok(())
}
