//! A ring: sub-buffers of records between a head, which writers move, and a tail, which the
//! consumer moves. Positions count bytes since the ring began, and never wrap.
//!
//! ```text
//!        tail                        head
//!         v                           v
//! | . . . r r r pad | r r r r r pad | r r . . . . | . . . . . . . |
//! ```
//!
//! No record crosses a sub-buffer. A head on a boundary has not entered the next sub-buffer, and
//! only the step that enters one looks at the tail.
//!
//! A ring has one kind of writer. With [`Protocol::Rseq`] a record is copied and the head moved in
//! one restartable sequence, so all that lies behind the head is whole. With
//! [`Protocol::Portable`] a writer moves the head first, and commits afterwards.

mod marks;
mod portable;
mod read;

use std::sync::atomic::Ordering::Relaxed;

pub use self::marks::{Checksum, Marks};
pub use self::portable::{MARK_WORDS, Refused, Reservation};
pub use self::read::{Holes, Lapped, Piece};
use crate::limits;
use crate::sync::{AtomicU32, AtomicU64, Pair, Word};

/// An rseq ring's sub-buffer begins with the number of events before it.
pub const OPENING_WORDS: usize = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Rseq,
    Portable,
}

#[derive(Debug, Default)]
#[repr(C, align(64))]
pub struct WriterCursors {
    pub head: AtomicU64,
    /// Rseq: events written, stored in one instruction with the head. Portable: events overwritten.
    pub count: AtomicU64,
    /// The open reservation that last kept a writer from reusing a sub-buffer.
    obstacle: AtomicU64,
    /// Portable: records that were committed after their space had been reused. Each may have
    /// spoilt a few others.
    pub late: AtomicU64,
    /// One less than a power of two. A writer whose record would cross a multiple of that makes sure
    /// of more pages first. It is all ones once the ring's first sub-buffer has them all.
    pub pages_mask: AtomicU32,
}

#[derive(Debug, Default)]
#[repr(C, align(64))]
pub struct ConsumerCursors {
    tail: AtomicU64,
    /// A futex: 1 while a writer waits for the tail to move.
    pub waiting: AtomicU32,
    /// The state of this CPU's tallies. Only a trace's first lane uses it.
    pub tallies: AtomicU32,
    /// The consumer has allocated the ring's pages up to this position.
    pub allocated: AtomicU64,
    /// For one lap from this position, sub-buffers may lack their pages. The consumer raises it
    /// when it gives pages back to the kernel.
    pub released: AtomicU64,
}

#[derive(Debug, Default)]
#[repr(C)]
pub struct Cursors {
    pub writer: WriterCursors,
    pub consumer: ConsumerCursors,
}

/// Whether a full ring loses its newest events or its oldest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WhenFull {
    Refuse,
    Overwrite,
}

/// One side's view of a ring. Its geometry is private, so no shared value can stretch it.
#[derive(Clone, Copy, Debug)]
pub struct Ring<'a> {
    pub cursors: &'a Cursors,
    words: &'a [Word],
    subbuf_bytes: u64,
    pub protocol: Protocol,
    marks: Marks,
}

impl<'a> Ring<'a> {
    /// `words` is a power of two of sub-buffers, and `subbuf_bytes` is a power of two.
    #[inline]
    pub fn new(
        cursors: &'a Cursors,
        words: &'a [Word],
        subbuf_bytes: u32,
        protocol: Protocol,
        marks: Marks,
    ) -> Self {
        Self { cursors, words, subbuf_bytes: subbuf_bytes.into(), protocol, marks }
    }

    /// The same memory, as the ring of the trace whose lanes begin at `first_lane`.
    #[inline(always)]
    pub fn of_trace(self, first_lane: u32) -> Self {
        Self { marks: Marks::of_trace(first_lane), ..self }
    }

    #[inline]
    pub fn bytes(&self) -> u64 {
        self.words.len() as u64 * 8
    }

    #[inline]
    pub fn subbuf_bytes(&self) -> u64 {
        self.subbuf_bytes
    }

    /// A consumer that is [`DOZING`](crate::segment::DOZING) is woken when it is this far behind.
    #[inline]
    pub fn waking_backlog(&self) -> u64 {
        (self.bytes() / 4).min(2 << 20).max(self.subbuf_bytes)
    }

    /// With the head at `boundary`. A sub-buffer that is partly read counts whole, since writers
    /// cannot use it yet.
    #[inline]
    pub fn has_waking_backlog(&self, boundary: u64) -> bool {
        boundary.wrapping_sub(self.subbuf_start(self.tail())) >= self.waking_backlog()
    }

    /// The most words that a record may have.
    #[inline]
    pub fn max_record_words(&self) -> usize {
        (self.subbuf_bytes as usize / 8 - 1).min(limits::RECORD_BYTES / 8)
    }

    /// An rseq writer's store of the head is its commit, and on x86-64 every store is a release.
    #[inline]
    pub fn head(&self) -> u64 {
        match self.protocol {
            Protocol::Rseq => self.cursors.writer.head.load(Pair::Commit.acquire()),
            Protocol::Portable => self.cursors.writer.head.load(Relaxed),
        }
    }

    #[inline]
    pub fn tail(&self) -> u64 {
        self.cursors.consumer.tail.load(Pair::Free.acquire())
    }

    /// Gives the writers all the space before `position`.
    pub fn free(&self, position: u64) {
        self.cursors.consumer.tail.store(position, Pair::Free.release());
    }

    /// The bytes from `position` to the next boundary: none if it is on one.
    #[inline]
    pub fn room(&self, position: u64) -> u64 {
        position.wrapping_neg() & (self.subbuf_bytes - 1)
    }

    /// Where the sub-buffer that holds `position` begins.
    #[inline]
    pub fn subbuf_start(&self, position: u64) -> u64 {
        position & !(self.subbuf_bytes - 1)
    }

    /// Whether the consumer is done with the sub-buffer that will begin at `boundary`.
    #[inline]
    pub fn is_free(&self, boundary: u64) -> bool {
        boundary.wrapping_add(self.subbuf_bytes).wrapping_sub(self.tail()) <= self.bytes()
    }

    /// The words from `position` to the end of the ring's memory. There is at least one.
    #[inline]
    pub fn words_at(&self, position: u64) -> &'a [Word] {
        &self.words[(position / 8) as usize & (self.words.len() - 1)..]
    }
}
