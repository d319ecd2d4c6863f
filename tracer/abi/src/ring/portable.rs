//! The writer that needs only compare-and-swap.
//!
//! A writer reserves space by moving the head, fills it, and commits it by storing a [mark](super::Marks)
//! in front of the record. Until then the space is a *hole*.
//!
//! A writer that leaves by `siglongjmp`, or whose thread is cancelled, never commits. If the thread
//! writes again, it [voids](Ring::void) its reservation. Otherwise nobody can
//! tell it for certain from one that is only slow, so an old hole is given up: by the consumer, or
//! in a ring that overwrites by the writer that needs its space.

use std::sync::atomic::Ordering::Relaxed;

use super::{Checksum, Ring, WhenFull};
use crate::record::{HEAD_WORDS, Header, Role};
use crate::sync::{Pair, Word};
use crate::test_point;

/// A hole is overwritten once it is this old, in the units of the records' clock: about a second
/// of nanoseconds, or a third of that of a 3 GHz TSC.
const GIVE_UP_AFTER: u64 = 1 << 30;

pub const MARK_WORDS: usize = 1;

/// Space that belongs to one writer until it commits.
#[derive(Debug)]
#[must_use]
pub struct Reservation<'a> {
    ring: Ring<'a>,
    start: u64,
    mark: &'a Word,
    /// The record.
    pub words: &'a [Word],
    /// Read between loading the head and moving it, so the ring is in time order.
    pub time: u64,
    /// The boundary, if the record is the first of its sub-buffer.
    pub entered: Option<u64>,
}

impl Reservation<'_> {
    /// `checksum` is that of the words that were stored.
    #[inline]
    pub fn commit(self, checksum: Checksum) {
        test_point::reach("writer-filled");
        // The head comes round to a hole only if that has been given up.
        let writer = &self.ring.cursors.writer;
        if writer.head.load(Relaxed).wrapping_sub(self.start) > self.ring.bytes() {
            writer.late.fetch_add(1, Relaxed);
        }
        self.mark.atomic.store(self.ring.marks.at(self.start, checksum), Pair::Commit.release());
    }
}

/// Why a ring takes no record now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refused {
    Full,
    /// The next sub-buffer's pages cannot be had.
    NoMemory,
}

/// What stands at a position.
pub(super) enum Found<'a> {
    Record {
        mark: u64,
        words: &'a [Word],
    },
    Padding,
    /// A reservation of this many words that its writer has voided.
    Void(usize),
    Hole,
}

impl<'a> Ring<'a> {
    /// Claims space for a record of at most [`Ring::max_record_words`]. `has_pages` is asked about
    /// each sub-buffer, by its first position, before the head enters it. `announce` is given the
    /// head from which each attempt is made.
    #[inline]
    pub fn reserve(
        &self,
        words: usize,
        when_full: WhenFull,
        has_pages: impl Fn(u64) -> bool,
        announce: impl Fn(u64),
        now: impl Fn() -> u64,
    ) -> Result<Reservation<'a>, Refused> {
        loop {
            let head = self.cursors.writer.head.load(Relaxed);
            announce(head);
            if self.has_room(head, words) {
                match self.reserve_at(head, words, &now) {
                    None => continue,
                    Some(reservation) => return Ok(reservation),
                }
            }
            let (room, boundary) = (self.room(head), head.wrapping_add(self.room(head)));
            let vacated = self.vacate(boundary, when_full, &now).ok_or(Refused::Full);
            let displaced = match vacated {
                Ok(_) if !has_pages(boundary) => return Err(Refused::NoMemory),
                Ok(displaced) => displaced,
                // The answer was about a stale head, which another writer has moved since.
                Err(_) if self.cursors.writer.head.load(Relaxed) != head => continue,
                Err(refused) => return Err(refused),
            };
            if let Some(reservation) = self.claim(head, boundary, words, now()) {
                self.leave(head, room, displaced);
                return Ok(Reservation { entered: Some(boundary), ..reservation });
            }
        }
    }

    /// Claims the space at `head`, unless that has moved or its sub-buffer lacks the room.
    #[inline(always)]
    pub fn reserve_at(
        &self,
        head: u64,
        words: usize,
        now: impl Fn() -> u64,
    ) -> Option<Reservation<'a>> {
        if self.has_room(head, words) { self.claim(head, head, words, now()) } else { None }
    }

    #[inline(always)]
    fn has_room(&self, head: u64, words: usize) -> bool {
        (MARK_WORDS + words) as u64 * 8 <= self.room(head)
    }

    #[inline(always)]
    fn claim(&self, head: u64, start: u64, words: usize, time: u64) -> Option<Reservation<'a>> {
        let end = start.wrapping_add((MARK_WORDS + words) as u64 * 8);
        self.cursors.writer.head.compare_exchange(head, end, Pair::Reserve.both(), Relaxed).ok()?;
        Pair::Lap.release_fence();
        test_point::reach("writer-reserved");
        let (mark, words) = self.words_at(start).get(..MARK_WORDS + words)?.split_first()?;
        Some(Reservation { ring: *self, start, mark, words, time, entered: None })
    }

    /// For a writer that announced `head` for a record of `words`, and then left the write: lets readers and other
    /// writers pass it at once. The claim may have failed, or been committed, and then nothing changes.
    /// If another writer holds the position just now, its event may be counted as dropped.
    #[cold]
    pub fn void(&self, head: u64, words: usize) {
        let room = self.room(head);
        let start = if self.has_room(head, words) { head } else { head.wrapping_add(room) };
        let mark = &self.words_at(start)[0].atomic;
        let (old, reserved) = (mark.load(Relaxed), self.head().wrapping_sub(start));
        let is_in_this_lap = ((MARK_WORDS + words) as u64 * 8..=self.bytes()).contains(&reserved);
        if !is_in_this_lap || self.marks.is_for(old, start) {
            return;
        }
        // It fails if the position has been committed meanwhile.
        let void = self.marks.void_at(start, words);
        let is_voided = mark.compare_exchange(old, void, Pair::Commit.release(), Relaxed).is_ok();
        // The write may also have been left before it closed the previous sub-buffer.
        let is_unclosed = start != head && reserved + room <= self.bytes();
        if is_voided && is_unclosed && matches!(self.find(head), Found::Hole) {
            self.leave(head, room, 0);
        }
    }

    /// How many events entering at `boundary` would overwrite, if it is allowed.
    #[cold]
    fn vacate(&self, boundary: u64, when_full: WhenFull, now: impl Fn() -> u64) -> Option<u64> {
        if when_full == WhenFull::Refuse {
            return self.is_free(boundary).then_some(0);
        }
        let Some(start) = boundary.checked_sub(self.bytes()) else { return Some(0) };
        // A writer that was preempted a lap ago must not wake to write over newer records.
        let obstacle = &self.cursors.writer.obstacle;
        let known = obstacle.load(Relaxed);
        if self.subbuf_start(known) == start && matches!(self.find(known), Found::Hole) {
            self.end_of_old_hole(known, &now)?;
        }
        let end = start + self.subbuf_bytes;
        let (mut position, mut events) = self.committed(start, end);
        while position < end {
            obstacle.store(position, Relaxed);
            let (reached, more) = self.committed(self.end_of_old_hole(position, &now)?, end);
            (position, events) = (reached, events + 1 + more);
        }
        Some(events)
    }

    /// Where the record after a hole begins, if the hole is old enough to be given up. The ring is
    /// in time order, so the hole is at least as old as that record.
    #[cold]
    fn end_of_old_hole(&self, hole: u64, now: impl Fn() -> u64) -> Option<u64> {
        let limit = self.next_boundary(hole).saturating_add(self.subbuf_bytes);
        let (position, time) =
            (hole..limit).step_by(8).skip(1).find_map(|position| match self.find(position) {
                Found::Record { words, .. } => Some((position, words[1].atomic.load(Relaxed))),
                Found::Padding | Found::Void(_) | Found::Hole => None,
            })?;
        // The clock is read after the record was found, so it is behind only if it has jumped back.
        (now().abs_diff(time) > GIVE_UP_AFTER).then_some(position)
    }

    /// Closes the sub-buffer that had no room.
    #[cold]
    fn leave(&self, head: u64, room: u64, displaced: u64) {
        if let (true, [mark, header, ..]) = (Self::fits_padding(room), self.words_at(head)) {
            header.set(Header::of_role(Role::Padding).0);
            mark.atomic.store(self.marks.at(head, Checksum::default()), Pair::Commit.release());
        }
        if displaced > 0 {
            self.cursors.writer.count.fetch_add(displaced, Relaxed);
        }
    }

    fn fits_padding(room: u64) -> bool {
        room > MARK_WORDS as u64 * 8
    }

    /// How far the commits from `position` towards `end` are unbroken, and how many are events.
    pub fn committed(&self, mut position: u64, end: u64) -> (u64, u64) {
        let mut events = 0;
        while position < end {
            match self.find(position) {
                Found::Hole => break,
                Found::Padding => position = self.next_boundary(position),
                Found::Void(words) => {
                    position = position.saturating_add((MARK_WORDS + words) as u64 * 8);
                    events += 1;
                }
                Found::Record { words, .. } => {
                    let count = 1 + self.more_of_one_length(position, words.len(), end);
                    position =
                        position.saturating_add(count * (MARK_WORDS + words.len()) as u64 * 8);
                    events += count;
                }
            }
        }
        (position, events)
    }

    /// How many committed records of `words` follow the one at `position`, in its sub-buffer and before
    /// `end`. No step waits for a load, as it must where it learns its length from a header.
    #[inline]
    fn more_of_one_length(&self, position: u64, words: usize, end: u64) -> u64 {
        let (step, end) = (MARK_WORDS + words, end.min(self.next_boundary(position)));
        let records = self.words_at(position)[..(end - position) as usize / 8].chunks_exact(step);
        let is_alike = |&(record, nth): &(&[Word], u64)| {
            let mark = record[0].atomic.load(Pair::Commit.acquire());
            self.marks.is_for(mark, position + nth * step as u64 * 8) && {
                let header = Header(record[MARK_WORDS].get());
                header.words() == words && header.role() != Role::Padding
            }
        };
        records.zip(0..).skip(1).take_while(is_alike).count() as u64
    }

    pub(super) fn next_boundary(&self, position: u64) -> u64 {
        self.subbuf_start(position).saturating_add(self.subbuf_bytes)
    }

    #[inline]
    pub(super) fn find(&self, position: u64) -> Found<'a> {
        let room = self.next_boundary(position) - position;
        let (true, [mark, record @ ..]) = (Self::fits_padding(room), self.words_at(position))
        else {
            return Found::Padding;
        };
        let mark = mark.atomic.load(Pair::Commit.acquire());
        if !self.marks.is_for(mark, position) {
            let fits = |&words: &usize| (MARK_WORDS + words) as u64 * 8 <= room;
            return self
                .marks
                .void_words(mark, position)
                .filter(fits)
                .map_or(Found::Hole, Found::Void);
        }
        let record = &record[..room as usize / 8 - MARK_WORDS];
        let header = Header(record[0].get());
        match record.get(..header.words()) {
            Some(words) if header.role() != Role::Padding && words.len() >= HEAD_WORDS => {
                Found::Record { mark, words }
            }
            _ => Found::Padding,
        }
    }
}
