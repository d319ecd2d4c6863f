//! Copies records out of a ring, into one form for both kinds of writer.

use std::sync::atomic::Ordering::Relaxed;

use super::portable::{Found, MARK_WORDS};
use super::{Checksum, OPENING_WORDS, Protocol, Ring};
use crate::sync::{Pair, Word};

/// What to do at a reservation that has not been committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holes {
    /// Its writer may yet finish.
    Stop,
    Skip,
}

/// Records from one sub-buffer.
#[derive(Clone, Debug, Default)]
pub struct Piece {
    /// Back to back and unchecked. A padding header ends them.
    pub words: Vec<u64>,
    pub start: u64,
    pub end: u64,
    /// How many holes were skipped. Those with no record between them count as one.
    pub holes: u64,
    /// How many reservations their writers had voided.
    pub voids: u64,
    /// A committed record was left out, since something has written over it.
    pub is_damaged: bool,
    /// How many events the ring had before these, where an rseq sub-buffer begins.
    pub events_before: Option<u64>,
    /// How many words stood before each record in the ring, and were not copied.
    pub mark_words: usize,
}

impl Piece {
    /// The position of the first record, unless a hole precedes it.
    pub fn records_start(&self) -> u64 {
        self.start + if self.events_before.is_some() { 8 * OPENING_WORDS as u64 } else { 0 }
    }
}

/// A writer has entered the sub-buffer again, so the copy may be torn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lapped;

impl Ring<'_> {
    /// Fills `piece` from `start`, as far as `head` or the end of that sub-buffer.
    pub fn read(&self, start: u64, head: u64, holes: Holes, piece: &mut Piece) {
        let end = head.min(self.next_boundary(start)).max(start);
        piece.words.clear();
        (piece.start, piece.end, piece.events_before) = (start, end, None);
        (piece.holes, piece.voids, piece.is_damaged) = (0, 0, false);
        piece.mark_words = if self.protocol == Protocol::Portable { MARK_WORDS } else { 0 };
        match self.protocol {
            Protocol::Rseq => {
                let mut words = &self.words_at(start)[..(end - start) as usize / 8];
                if self.room(start) == 0 {
                    piece.events_before = words.split_off(..OPENING_WORDS).map(|w| w[0].get());
                }
                piece.words.extend(words.iter().map(Word::get));
            }
            Protocol::Portable => self.read_commits(holes, piece),
        }
    }

    fn read_commits(&self, holes: Holes, piece: &mut Piece) {
        let (mut position, mut is_searching) = (piece.start, false);
        while position < piece.end {
            match self.find(position) {
                Found::Record { mark, words } => {
                    let copied_before = piece.words.len();
                    piece.words.extend(words.iter().map(Word::get));
                    if mark == self.marks.at(position, Checksum::of(&piece.words[copied_before..]))
                    {
                        position = position.saturating_add((MARK_WORDS + words.len()) as u64 * 8);
                        is_searching = false;
                        continue;
                    }
                    piece.words.truncate(copied_before);
                    piece.is_damaged = true;
                }
                Found::Void(words) => {
                    position = position.saturating_add((MARK_WORDS + words) as u64 * 8);
                    piece.voids += 1;
                    is_searching = false;
                    continue;
                }
                Found::Padding => break,
                Found::Hole if is_searching => {}
                Found::Hole if holes == Holes::Stop => piece.end = position,
                Found::Hole => piece.holes += 1,
            }
            // The length is not known, so the next mark is searched for.
            is_searching = true;
            position += 8;
        }
    }

    /// As [`Ring::read`], from a ring whose writers do not wait for the reader.
    pub fn read_racing(
        &self,
        start: u64,
        head: u64,
        holes: Holes,
        piece: &mut Piece,
    ) -> Result<(), Lapped> {
        self.read(start, head, holes, piece);
        if self.has_lapped(start) { Err(Lapped) } else { Ok(()) }
    }

    /// Whether what has just been copied from `start` on may be torn.
    pub fn has_lapped(&self, start: u64) -> bool {
        Pair::Lap.acquire_fence();
        start < self.oldest(self.cursors.writer.head.load(Relaxed))
    }

    /// Where the oldest sub-buffer that has not been entered again begins.
    pub fn oldest(&self, head: u64) -> u64 {
        head.saturating_add(self.room(head)).saturating_sub(self.bytes())
    }
}
