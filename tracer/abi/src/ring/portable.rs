//! The writer that needs only compare-and-swap.
//!
//! A record is preceded by its commit mark, which is written last: its own position, salted. A
//! mark from an earlier lap never matches, so the ring needs no clearing, and the records behind a
//! killed writer's hole can be found by looking for marks.

use std::sync::atomic::Ordering::Relaxed;

use super::{Ring, WhenFull};
use crate::record::{HEAD_WORDS, Header, Role};
use crate::sync::{Pair, Word};
use crate::test_point;

pub const MARK_WORDS: usize = 1;

/// Space that belongs to one writer until it commits.
#[derive(Debug)]
#[must_use]
pub struct Reservation<'a> {
    mark: &'a Word,
    committed_mark: u64,
    /// The record.
    pub words: &'a [Word],
    /// Read between loading the head and moving it, so the ring is in time order.
    pub time: u64,
    /// The boundary, if the record is the first of its sub-buffer.
    pub entered: Option<u64>,
}

impl Reservation<'_> {
    #[inline]
    pub fn commit(self) {
        test_point::reach("writer-filled");
        self.mark.atomic.store(self.committed_mark, Pair::Commit.release());
    }
}

/// What stands at a position.
pub(super) enum Found<'a> {
    Record(&'a [Word]),
    Padding,
    Hole,
}

impl<'a> Ring<'a> {
    /// Claims space for a record of at most [`Ring::max_record_words`], if there is any.
    #[inline]
    pub fn reserve(
        &self,
        words: usize,
        when_full: WhenFull,
        now: impl Fn() -> u64,
    ) -> Option<Reservation<'a>> {
        loop {
            let head = self.cursors.writer.head.load(Relaxed);
            if self.has_room(head, words) {
                match self.reserve_at(head, words, &now) {
                    None => continue,
                    reservation => return reservation,
                }
            }
            let (room, boundary) = (self.room(head), head.wrapping_add(self.room(head)));
            let Some(displaced) = self.vacate(boundary, when_full) else {
                // The answer was about a stale head if another writer has moved it since.
                if self.cursors.writer.head.load(Relaxed) == head {
                    return None;
                }
                continue;
            };
            if let Some(reservation) = self.claim(head, boundary, words, now()) {
                self.leave(head, room, displaced);
                return Some(Reservation { entered: Some(boundary), ..reservation });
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
        Some(Reservation { mark, committed_mark: start ^ self.salt, words, time, entered: None })
    }

    /// How many events entering at `boundary` would overwrite, if it is allowed.
    #[cold]
    fn vacate(&self, boundary: u64, when_full: WhenFull) -> Option<u64> {
        if when_full == WhenFull::Refuse {
            return self.is_free(boundary).then_some(0);
        }
        let Some(start) = boundary.checked_sub(self.bytes()) else { return Some(0) };
        // A writer that was preempted a lap ago must not wake to write over newer records.
        let obstacle = &self.cursors.writer.obstacle;
        let known = obstacle.load(Relaxed);
        if self.subbuf_start(known) == start && matches!(self.find(known), Found::Hole) {
            return None;
        }
        let end = start + self.subbuf_bytes;
        let (reached, events) = self.committed(start, end);
        if reached != end {
            obstacle.store(reached, Relaxed);
        }
        (reached == end).then_some(events)
    }

    /// Closes the sub-buffer that had no room.
    #[cold]
    fn leave(&self, head: u64, room: u64, displaced: u64) {
        if let (true, [mark, header, ..]) = (Self::fits_padding(room), self.words_at(head)) {
            header.set(Header::of_role(Role::Padding).0);
            mark.atomic.store(head ^ self.salt, Pair::Commit.release());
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
                Found::Record(words) => {
                    position = position.saturating_add((MARK_WORDS + words.len()) as u64 * 8);
                    events += 1;
                }
            }
        }
        (position, events)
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
        if mark.atomic.load(Pair::Commit.acquire()) != position ^ self.salt {
            return Found::Hole;
        }
        let record = &record[..room as usize / 8 - MARK_WORDS];
        let header = Header(record[0].get());
        match record.get(..header.words()) {
            Some(words) if header.role() != Role::Padding && words.len() >= HEAD_WORDS => {
                Found::Record(words)
            }
            _ => Found::Padding,
        }
    }
}
