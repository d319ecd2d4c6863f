//! Moves events from the rings of a discarding or blocking trace to its output.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use ust_abi::ring::{Holes, Piece, Ring};
use ust_abi::test_point;
use ust_ctf::journal::{Entry, Tally};
use ust_ctf::{Decoder, Packet, Source};
use uuid::Uuid;

use crate::output::Output;
use crate::rings::{Rings, Tallies, UNKNOWN_MARKER};
use crate::stall::Stall;
use crate::translate::Translator;
use crate::target::futex_wake;

/// How far one ring has been drained. The shared tail is only ever written.
#[derive(Clone, Copy, Default)]
struct Cursor {
    position: u64,
    /// Behind `position` while a reservation that was skipped may still be written to.
    freed: u64,
    /// The holes before this position have been given up.
    abandoned_before: u64,
    last_ts: u64,
    /// Events that were in the ring and are not in the trace.
    lost: u64,
}

/// How much a pass takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Only whole sub-buffers, which make large packets.
    Complete,
    Everything,
    /// Also what lies behind open reservations. What cannot be written is counted.
    Last,
}

/// What a pass left in the rings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Left {
    Nothing,
    /// A writer has yet to commit.
    Unfinished,
    /// The output refused it.
    Unwritten,
}

pub struct Drain<'a> {
    rings: &'a Rings,
    output: &'a Output,
    pub translator: Translator,
    cursors: Vec<Cursor>,
    /// By ring.
    stalls: BTreeMap<usize, Stall>,
    piece: Piece,
    packet: Packet,
    tallies: Tallies,
    lost: BTreeMap<String, u64>,
    has_warned: bool,
}

impl<'a> Drain<'a> {
    pub fn new(rings: &'a Rings, output: &'a Output) -> Self {
        let cursor = |index| {
            // A consumer that was killed may have written a packet and not yet freed its space.
            let (freed, written) =
                (rings.ring(index).tail(), output.progress(rings.origin(index).source).position);
            Cursor { position: freed.max(written), freed, ..Cursor::default() }
        };
        Self {
            rings,
            output,
            translator: Translator::new(
                &rings.segment,
                rings.settings(),
                &output.classes,
                &output.timeline,
            ),
            cursors: (0..rings.count()).map(cursor).collect(),
            stalls: BTreeMap::new(),
            piece: Piece::default(),
            packet: Packet::new(rings.origin(0)),
            tallies: Tallies::default(),
            lost: BTreeMap::new(),
            has_warned: false,
        }
    }

    /// Whether some ring has a complete sub-buffer to take.
    pub fn has_work(&self) -> bool {
        self.cursors.iter().enumerate().any(|(index, cursor)| {
            let ring = self.rings.ring(index);
            ring.subbuf_start(ring.head()) > cursor.position
        })
    }

    pub fn pass(&mut self, reach: Reach) -> Left {
        if reach != Reach::Complete {
            let before = self.tallies.total_dropped();
            let lines = self.tallies.update(self.rings, &mut self.translator.catalog, true);
            lines.into_iter().for_each(|line| self.output.note(line));
            self.output
                .dropped
                .fetch_add(self.tallies.total_dropped().wrapping_sub(before), Relaxed);
        }
        let left = (0..self.cursors.len())
            .map(|index| self.drain_ring(index, reach))
            .max()
            .unwrap_or(Left::Nothing);
        let abandoned = &self.rings.slot().abandoned;
        if left == Left::Nothing && abandoned.load(Relaxed) != 0 {
            abandoned.store(0, Relaxed);
        }
        left
    }

    fn drain_ring(&mut self, index: usize, reach: Reach) -> Left {
        let (ring, mut cursor) = (self.rings.ring(index), self.cursors[index]);
        let head = ring.head();
        if head.wrapping_sub(cursor.position) > ring.bytes()
            || !(head | cursor.position).is_multiple_of(8)
        {
            if cursor.position != head {
                self.corrupt(&mut cursor);
            }
            (cursor.position, cursor.freed) = (head, head);
            free(&ring, head);
        }
        let end = if reach == Reach::Complete { ring.subbuf_start(head) } else { head };
        let mut left = Left::Nothing;
        while cursor.position < end && left == Left::Nothing {
            left = self.drain_piece(index, &mut cursor, end, reach);
        }
        if left == Left::Unfinished {
            self.wait_for_hole(index, &mut cursor, head);
        }
        if cursor.freed < cursor.position {
            cursor.freed = match ring.protocol {
                ust_abi::ring::Protocol::Portable => ring
                    .committed(cursor.freed.max(ring.oldest(head)), cursor.position)
                    .0
                    .min(cursor.position),
                ust_abi::ring::Protocol::Rseq => cursor.position,
            };
            free(&ring, cursor.freed);
        }
        self.cursors[index] = cursor;
        left
    }

    fn wait_for_hole(&mut self, index: usize, cursor: &mut Cursor, head: u64) {
        let stall = self.stalls.entry(index).or_insert_with(|| Stall::new(head));
        if stall.head <= cursor.position {
            *stall = Stall::new(head);
        } else if stall.is_over(self.rings.segment.pid, &self.rings.ring(index), cursor.position) {
            cursor.abandoned_before = stall.head;
        }
    }

    fn drain_piece(&mut self, index: usize, cursor: &mut Cursor, end: u64, reach: Reach) -> Left {
        let (ring, are_abandoned) =
            (self.rings.ring(index), cursor.position < cursor.abandoned_before);
        let (end, holes) = match reach {
            _ if are_abandoned => (end.min(cursor.abandoned_before), Holes::Skip),
            Reach::Last => (end, Holes::Skip),
            Reach::Complete | Reach::Everything => (end, Holes::Stop),
        };
        ring.read(cursor.position, end, holes, &mut self.piece);
        if self.piece.end == cursor.position {
            return Left::Unfinished;
        }
        test_point::reach("consumer-read");
        self.packet.reset(self.rings.origin(index), cursor.last_ts);
        let translated = self.translator.translate(&self.piece.words, &mut self.packet);
        self.translator.news.drain(..).for_each(|entry| self.output.note(entry));
        self.packet.covers = cursor.position..self.piece.end;
        self.packet.discarded = self.tallies.dropped(self.rings, index).saturating_add(cursor.lost);
        if self.packet.events() > 0 && !self.output.append(&mut self.packet) {
            if reach != Reach::Last {
                return Left::Unwritten;
            }
            for event in Decoder::default().events(&self.output.classes, &self.packet) {
                *self.lost.entry(event.class.name.clone()).or_default() += 1;
            }
            cursor.lost += u64::from(self.packet.events());
        }
        test_point::reach("consumer-written");
        if translated.is_err() || self.piece.is_damaged {
            self.corrupt(cursor);
        }
        if are_abandoned && self.piece.holes > 0 {
            self.count_unknown(cursor, self.piece.holes);
        }
        if cursor.freed == cursor.position {
            cursor.freed = self.piece.hole.filter(|_| !are_abandoned).unwrap_or(self.piece.end);
            free(&ring, cursor.freed);
        }
        test_point::reach("consumer-freed");
        (cursor.position, cursor.last_ts) = (self.piece.end, self.packet.last_ts());
        Left::Nothing
    }

    /// Counts events that are lost, and whose markers are not known.
    fn count_unknown(&mut self, cursor: &mut Cursor, events: u64) {
        cursor.lost += events;
        *self.lost.entry(UNKNOWN_MARKER.to_owned()).or_default() += events;
    }

    /// How many events were there cannot be known, so each stretch counts as one.
    fn corrupt(&mut self, cursor: &mut Cursor) {
        self.count_unknown(cursor, 1);
        if !std::mem::replace(&mut self.has_warned, true) {
            self.output.warn(format!(
                "something in process {} wrote over its rings, and events there are lost",
                self.rings.segment.pid
            ));
        }
    }

    pub fn close(&mut self) {
        // These counts are this consumer's own, so they must not replace another's.
        let source = Source(Uuid::new_v4().as_u64_pair().1);
        for (marker, dropped) in std::mem::take(&mut self.lost) {
            self.output.dropped.fetch_add(dropped, Relaxed);
            self.output.note(Entry::Tally {
                source,
                marker,
                tally: Tally { dropped, ..Tally::default() },
            });
        }
        let may_go_on = self.rings.segment.is_in_use() && self.rings.current_settings().is_some();
        for (index, cursor) in self.cursors.iter().enumerate() {
            let origin = self.rings.origin(index);
            self.output
                .close(origin, self.tallies.dropped(self.rings, index).saturating_add(cursor.lost));
            if !may_go_on {
                self.output.forget(origin.source);
            }
        }
        if self.rings.current_settings().is_some() {
            self.rings.warnings().into_iter().for_each(|warning| self.output.warn(warning));
        }
    }
}

fn free(ring: &Ring<'_>, position: u64) {
    ring.free(position);
    wake_writers(ring);
}

/// For a consumer that has just given a ring's writers more room.
pub fn wake_writers(ring: &Ring<'_>) {
    // With the fence in the writer's `ring_doorbell`: it sees the room, or this sees it waiting.
    fence(SeqCst);
    let waiting = &ring.cursors.consumer.waiting;
    if waiting.load(Relaxed) != 0 {
        waiting.store(0, Relaxed);
        futex_wake(waiting);
    }
}
