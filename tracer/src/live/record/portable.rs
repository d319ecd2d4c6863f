//! The portable way: reserve by compare-and-swap, fill, and commit.

use std::sync::atomic::Ordering::Relaxed;

use ust_abi::limits;
use ust_abi::ring::{MARK_WORDS, Protocol, Refused, Reservation};
use ust_abi::spec::Mode;

use super::layout::Record;
use super::writer::Writer;
use super::{lanes, rseq};
use crate::live::thread::{Claim, Thread};

impl Writer {
    /// Deals with a short record that fits in the sub-buffer of a portable ring, or that a full ring
    /// drops. Says whether it was one of those.
    #[inline(always)]
    pub fn write_portably(self, record: &Record<'_>) -> bool {
        if record.words > limits::MIN_SUBBUF_BYTES as usize / 16 {
            return false;
        }
        let cpu = rseq::cpu() as usize;
        let ring = self.ring(cpu);
        let head = ring.head();
        let room = ring.room(head);
        let ready = room & u64::from(ring.cursors.writer.pages_mask.load(Relaxed));
        if (MARK_WORDS + record.words) as u64 * 8 <= ready {
            let now = move || self.now();
            let reserve = |announce: &dyn Fn(u64)| {
                announce(head);
                ring.reserve_at(head, record.words, now).ok_or(Refused::Full)
            };
            return ring.protocol == Protocol::Portable
                && self.fill(cpu, record, &[], reserve).is_ok();
        }
        let is_dropped = record.words as u64 * 8 > room
            && self.area().settings.mode() == Mode::Discard
            && !ring.is_free(head.wrapping_add(room))
            && ring.head() == head;
        if is_dropped {
            self.count_as_dropped(cpu, record.header.site());
        }
        is_dropped
    }

    /// Reserves in the ring at `index`, fills and commits. `reserve` announces the head of each
    /// attempt. Gives the boundary of the sub-buffer that the record entered, if it did.
    #[inline(always)]
    pub fn fill<'r>(
        self,
        index: usize,
        record: &Record<'_>,
        context: &[u64],
        reserve: impl FnOnce(&dyn Fn(u64)) -> Result<Reservation<'r>, Refused>,
    ) -> Result<Option<u64>, Refused> {
        let tid = rseq::tid();
        let writing = Thread::current(tid).map(|thread| {
            let (outer, left) = thread.writing.begin(record.frame);
            if let Some(claim) = left {
                void(claim);
            }
            (&thread.writing, outer)
        });
        let announce = |head| {
            if let Some((writing, outer)) = writing {
                let (lane, ring) = (self.first_lane + self.lane, index.min(u16::MAX.into()) as u16);
                writing.announce(outer, Claim { lane, ring, words: record.words as u16, head });
            }
        };
        let outcome = reserve(&announce).map(|reservation| {
            let (head, entered) =
                ([record.complete_header(tid), reservation.time], reservation.entered);
            let checksum = record.store(head, context, reservation.words);
            reservation.commit(checksum);
            entered
        });
        if let Some((writing, outer)) = writing {
            writing.end(outer);
        }
        outcome
    }
}

/// Voids the reservation of a write that this thread has left, if its trace is still there.
#[cold]
#[inline(never)]
fn void(claim: Claim) {
    let is_that_lane = |writer: &Writer| {
        writer.first_lane + writer.lane == claim.lane
            && writer.slot().first_lane.load(Relaxed) == writer.first_lane
    };
    if let Some(writer) = Writer::of(lanes::by_number(claim.lane, 0)).filter(is_that_lane) {
        writer.ring(claim.ring.into()).void(claim.head, claim.words.into());
    }
}
