//! The portable way: reserve by compare-and-swap, fill, and commit.

use ust_abi::area::Miss;
use ust_abi::limits;
use ust_abi::ring::{Protocol, Refused, Reservation};
use ust_abi::spec::Mode;

use super::layout::Record;
use super::rseq;
use super::writer::Writer;
use crate::live::thread::Thread;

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
        if record.words as u64 * 8 <= room {
            let now = move || self.now();
            let reserve = || ring.reserve_at(head, record.words, now).ok_or(Refused::Full);
            return ring.protocol == Protocol::Portable && self.fill(record, &[], reserve).is_ok();
        }
        let is_dropped = self.area().settings.mode() == Mode::Discard
            && !ring.is_free(head.wrapping_add(room))
            && ring.head() == head;
        if is_dropped {
            self.area().count(cpu, record.header.site(), Miss::Dropped);
        }
        is_dropped
    }

    /// Reserves, fills and commits. Gives the boundary of the sub-buffer that it entered, if any.
    #[inline(always)]
    pub fn fill<'r>(
        self,
        record: &Record<'_>,
        context: &[u64],
        reserve: impl FnOnce() -> Result<Reservation<'r>, Refused>,
    ) -> Result<Option<u64>, Refused> {
        let tid = rseq::tid();
        // Only a writer that may wait needs to know what it has interrupted.
        let may_wait = self.area().settings.mode() == Mode::Block;
        let thread = if may_wait { Thread::current(tid) } else { None };
        let write = || {
            let reservation = reserve()?;
            let (head, entered) =
                ([record.complete_header(tid), reservation.time], reservation.entered);
            let checksum = record.store(head, context, reservation.words);
            reservation.commit(checksum);
            Ok(entered)
        };
        let outer = thread.map(|thread| (thread, thread.writing.begin()));
        let outcome = write();
        if let Some((thread, outer)) = outer {
            thread.writing.end(outer);
        }
        outcome
    }
}
