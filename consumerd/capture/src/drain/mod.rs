//! Moves events from the rings of a discarding or blocking trace to a sink.

mod forecast;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ust_abi::ring::Holes;
use ust_abi::test_point;
use ust_ctf::account::{UNKNOWN_MARKER, Update};
use ust_ctf::{Decoder, Packet, Sink, Source};

use self::forecast::Forecast;
use crate::clock;
use crate::pages::Pages;
use crate::poll::{Orders, Pace, Poll, Ringing, Scratch};
use crate::ring_clock::RingClock;
use crate::rings::{self, Rings, Running};
use crate::stall::Stall;
use crate::state_events::{self, StateEvents, Wanted};
use crate::tallies::Tallies;
use crate::translate::{Tables, Translator};

/// How long a living writer is given to finish its last event, once the trace has stopped.
const GRACE: Duration = Duration::from_millis(100);
/// How soon to look again at a hole, and to offer a refused packet again.
const HOLE_RETRY: Duration = Duration::from_micros(500);
const SINK_RETRY: Duration = Duration::from_millis(20);

/// How far one ring has been drained. It is private, since the program could change the tail.
#[derive(Clone, Copy, Default)]
struct Cursor {
    position: u64,
    /// The holes before this position have been given up.
    given_up_before: u64,
    last_ts: u64,
    times: RingClock,
}

/// How much a pass takes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reach {
    /// Only whole sub-buffers, which make large packets.
    Complete,
    Everything,
    /// Also what lies behind holes. What the sink refuses is counted.
    Last,
}

/// What a pass left in the rings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Left {
    Nothing,
    /// A hole: a writer has yet to commit.
    Unfinished,
    /// What the sink refused.
    Unwritten,
}

/// What one poll works with.
struct Step<'a> {
    sink: &'a dyn Sink,
    scratch: &'a mut Scratch,
    now: Instant,
}

pub struct Drain {
    rings: Arc<Rings>,
    translator: Translator,
    cursors: Vec<Cursor>,
    /// By ring.
    stalls: BTreeMap<usize, Stall>,
    state_events: StateEvents,
    pages: Pages,
    tallies: Tallies,
    running: Running,
    flushes: Pace,
    forecast: Forecast,
    /// As of the last flush.
    sum_of_heads: u64,
    /// Set once the trace has stopped or its process has ended: when to stop waiting for writers.
    ends_at: Option<Instant>,
    has_reported_damage: bool,
    /// Every event before this time has been offered to the sink. It is 0 until the first poll.
    pub watermark: u64,
    /// The process has ended, and the sink refuses its last events.
    pub is_held_by_sink: bool,
}

impl Drain {
    /// An event waits for at most `flush` in a sub-buffer that is not full, or twice that in a process
    /// that has been idle. `written` says how much
    /// of a source the sink has from an earlier consumer.
    pub fn new(
        rings: Arc<Rings>,
        tables: &Tables,
        flush: Duration,
        written: impl Fn(Source) -> u64,
        now: Instant,
    ) -> Self {
        let cursor = |index| {
            // A consumer that was killed may have written a packet and not yet freed its space, or
            // have moved the tail back in order to release pages.
            let ring = rings.ring(index);
            let shared = [ring.tail(), ring.cursors.consumer.released.load(Relaxed)];
            let position = (shared.into_iter().filter(|&position| position <= ring.head()))
                .fold(written(rings.origin(index).source), u64::max);
            if position != ring.tail() {
                rings::free(&ring, position);
            }
            Cursor { position, ..Cursor::default() }
        };
        Self {
            translator: Translator::new(&rings, tables),
            cursors: (0..rings.count()).map(cursor).collect(),
            stalls: BTreeMap::new(),
            state_events: StateEvents::from(written(rings.state_origin().source)),
            pages: Pages::new(&rings, now),
            tallies: Tallies::default(),
            running: Running::default(),
            flushes: Pace::new(flush, now),
            forecast: Forecast::new(&rings, now),
            sum_of_heads: 0,
            ends_at: None,
            has_reported_damage: false,
            watermark: 0,
            is_held_by_sink: false,
            rings,
        }
    }

    /// Whether writers have been kept from rings for which there was no memory.
    pub fn lacked_memory(&self) -> bool {
        self.pages.was_refused
    }

    pub fn poll(
        &mut self,
        sink: &dyn Sink,
        scratch: &mut Scratch,
        orders: Orders,
        now: Instant,
    ) -> Poll {
        let step = &mut Step { sink, scratch, now };
        if self.watermark == 0 && self.ends_at.is_none() {
            // Later, the rings get what the store refuses, of the markers that the trace selects.
            state_events::report_refused(&self.rings, sink);
        }
        if self.ends_at.is_some() || orders.leave || !self.running.check(&self.rings) {
            return self.end(step, orders);
        }
        self.pages.allocate_ahead(&self.rings, now);
        let left = if self.flushes.take(now) || orders.flush || self.watermark == 0 {
            let sum_of_heads = self.rings.sum_of_heads();
            if std::mem::replace(&mut self.sum_of_heads, sum_of_heads) == sum_of_heads {
                self.flushes.rest(now);
            }
            // Both are read before the pass, so that it takes all that they speak for.
            let (is_in_use, time) = (self.rings.segment.is_in_use(), clock::now());
            self.translator.clock.take_checkpoint();
            let left = self.pass(step, Reach::Everything);
            self.renew_thread_names(sink, false);
            self.watermark = time;
            self.is_held_by_sink = !is_in_use && left == Left::Unwritten;
            if !is_in_use && !self.is_held_by_sink {
                return self.end(step, orders);
            }
            left
        } else {
            self.pass(step, Reach::Complete)
        };
        for (index, cursor) in self.cursors.iter().enumerate() {
            self.pages.release(&self.rings, index, cursor.position, now);
        }
        match left {
            Left::Unfinished => Poll::at(now + HOLE_RETRY),
            Left::Unwritten => Poll::at(now + SINK_RETRY),
            // The doorbell stays unarmed while there is work, which spares the writers a system call.
            Left::Nothing if self.has_whole_subbuf() => Poll::at(now),
            Left::Nothing => {
                let is_awaited = self.pages.are_awaited(&self.rings);
                let ringing = if is_awaited { Ringing::AtEachSubbuf } else { Ringing::AtBacklog };
                let doorbell = self.running.doorbell(&self.rings, ringing);
                let visit = self.forecast.next_visit(&self.rings, now);
                let due = visit.map_or(self.flushes.due, |visit| visit.min(self.flushes.due));
                Poll::at_or_on(if self.has_whole_subbuf() { now } else { due }, doorbell)
            }
        }
    }

    fn end(&mut self, step: &mut Step<'_>, orders: Orders) -> Poll {
        let deadline = *self.ends_at.get_or_insert(step.now + GRACE);
        if self.rings.state().is_some() {
            let left = self.pass(step, Reach::Everything);
            let is_in_use = self.rings.segment.is_in_use();
            if left == Left::Unfinished && is_in_use && step.now < deadline {
                return Poll::at(step.now + HOLE_RETRY);
            }
            // If the trace goes on, the next consumer takes the rest.
            if !orders.leave || !is_in_use {
                self.pass(step, Reach::Last);
            }
            if state_events::relies_on_store(&self.rings, &mut self.translator) {
                state_events::report_refused(&self.rings, step.sink);
            }
            self.renew_thread_names(step.sink, true);
            self.rings.report_losses(step.sink);
        }
        self.rings.sources().for_each(|source| step.sink.close(source));
        Poll::Done
    }

    fn renew_thread_names(&mut self, sink: &dyn Sink, of_all: bool) {
        if self.translator.threads.look_for_new_names(of_all) {
            self.translator.report_to(sink);
        }
    }

    fn has_whole_subbuf(&self) -> bool {
        self.cursors.iter().enumerate().any(|(index, cursor)| {
            let ring = self.rings.ring(index);
            ring.subbuf_start(ring.head()) > cursor.position
        })
    }

    fn pass(&mut self, step: &mut Step<'_>, reach: Reach) -> Left {
        if reach != Reach::Complete
            && let Some(tallies) =
                self.tallies.update(&self.rings, &mut self.translator.catalog, true)
        {
            step.sink.account(tallies);
        }
        let holes = if reach == Reach::Last { Holes::Skip } else { Holes::Stop };
        let choice = (Wanted::NotOffered, holes);
        self.state_events.pass(&self.rings, &mut self.translator, step.sink, choice);
        let mut left = Left::Nothing;
        for index in 0..self.cursors.len() {
            left = left.max(self.drain_ring(step, index, reach));
        }
        // Blocked writers that gave up on the consumer may wait for it again.
        let abandoned = &self.rings.slot().abandoned;
        if left == Left::Nothing && abandoned.load(Relaxed) != 0 {
            abandoned.store(0, Relaxed);
        }
        left
    }

    fn drain_ring(&mut self, step: &mut Step<'_>, index: usize, reach: Reach) -> Left {
        let (ring, position) = (self.rings.ring(index), self.cursors[index].position);
        let head = ring.head();
        if head == position {
            return Left::Nothing;
        }
        if head.wrapping_sub(position) > ring.bytes() || !(head | position).is_multiple_of(8) {
            rings::free(&ring, head);
            self.cursors[index].position = head;
            self.count_damage(step.sink);
            return Left::Nothing;
        }
        let end = if reach == Reach::Complete { ring.subbuf_start(head) } else { head };
        if position < end {
            self.cursors[index].times.prepare(&self.translator.clock, |visit| {
                let piece = &mut step.scratch.piece;
                piece.end = position;
                while piece.end < head {
                    ring.read(piece.end, head, Holes::Skip, piece);
                    self.rings.count_read(index, piece);
                    visit(&piece.words);
                }
            });
        }
        let mut left = Left::Nothing;
        while self.cursors[index].position < end && left == Left::Nothing {
            left = self.drain_piece(step, index, end, reach);
        }
        if left == Left::Unfinished {
            self.wait_for_hole(index, head, step.now);
        }
        left
    }

    fn wait_for_hole(&mut self, index: usize, head: u64, now: Instant) {
        let (cursor, ring) = (&mut self.cursors[index], self.rings.ring(index));
        let stall = self.stalls.entry(index).or_insert_with(|| Stall::new(head, now));
        if stall.head <= cursor.position {
            *stall = Stall::new(head, now);
        } else if stall.is_over(self.rings.segment.pid, &ring, cursor.position, now) {
            cursor.given_up_before = stall.head;
        }
    }

    /// Copies a piece out of a ring, gives it to the sink as a packet, and only then frees it.
    fn drain_piece(&mut self, step: &mut Step<'_>, index: usize, end: u64, reach: Reach) -> Left {
        let (Scratch { piece, packet }, cursor) = (&mut *step.scratch, self.cursors[index]);
        let are_given_up = cursor.position < cursor.given_up_before;
        let (end, holes) = match reach {
            _ if are_given_up => (end.min(cursor.given_up_before), Holes::Skip),
            Reach::Last => (end, Holes::Skip),
            Reach::Complete | Reach::Everything => (end, Holes::Stop),
        };
        self.rings.ring(index).read(cursor.position, end, holes, piece);
        if piece.end == cursor.position {
            return Left::Unfinished;
        }
        self.rings.count_read(index, piece);
        test_point::reach("consumer-read");

        packet.reset(self.rings.origin(index), cursor.last_ts);
        let mut times = cursor.times;
        let translated = self.translator.translate(index, piece, &mut times, packet);
        self.translator.report_to(step.sink);
        packet.covers = cursor.position..piece.end;
        if packet.events() > 0 && !step.sink.append(packet) {
            if reach != Reach::Last {
                return Left::Unwritten;
            }
            count_refused(step.sink, packet);
        }
        test_point::reach("consumer-written");

        if translated.is_err() || piece.is_damaged {
            self.count_damage(step.sink);
        }
        let unfinished = piece.voids + if are_given_up { piece.holes } else { 0 };
        if unfinished > 0 {
            count_lost(step.sink, UNKNOWN_MARKER, unfinished, clock::now());
        }
        rings::free(&self.rings.ring(index), piece.end);
        test_point::reach("consumer-freed");
        let cursor = &mut self.cursors[index];
        (cursor.position, cursor.last_ts, cursor.times) = (piece.end, packet.last_ts(), times);
        Left::Nothing
    }

    /// How many events were there cannot be known, so each damaged stretch counts as one.
    fn count_damage(&mut self, sink: &dyn Sink) {
        count_lost(sink, UNKNOWN_MARKER, 1, clock::now());
        if !std::mem::replace(&mut self.has_reported_damage, true) {
            self.rings.report_damage(sink);
        }
    }
}

fn count_lost(sink: &dyn Sink, marker: &str, events: u64, ts: u64) {
    sink.account(Update::Lost { marker: marker.to_owned(), events, ts });
}

/// Counts the events of a packet that the sink could not take as dropped.
pub fn count_refused(sink: &dyn Sink, packet: &Packet) {
    let (mut decoder, mut by_marker) = (Decoder::default(), BTreeMap::<_, u64>::new());
    for event in decoder.events(sink.classes(), packet) {
        *by_marker.entry(event.class.name.as_str()).or_default() += 1;
    }
    for (marker, events) in by_marker {
        count_lost(sink, marker, events, packet.last_ts());
    }
}

#[cfg(test)]
mod tests;
