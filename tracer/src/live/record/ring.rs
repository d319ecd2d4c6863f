//! Writes any hit to a trace's rings, and deals with a ring that is full.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;
use std::time::Duration;

use ust_abi::area::{Area, Miss};
use ust_abi::gate::Gate;
use ust_abi::limits;
use ust_abi::record::{HEAD_WORDS, Header};
use ust_abi::ring::{OPENING_WORDS, Protocol, Reservation, Ring, WhenFull};
use ust_abi::segment::Slot;
use ust_abi::spec::{Clock, Mode, Settings, State};
use ust_abi::test_point;

use super::layout::{self, Record};
use super::{Hit, context, lanes, rseq};
use crate::argument::Argument;
use crate::live::os::{self, Mapping};
use crate::live::thread::Thread;
use crate::live::{arch, process};

/// A debugger's single steps abort every sequence. After this many, the shared ring takes the hit.
const RSEQ_ATTEMPTS: usize = 16;
const PREFIX_WORDS: usize = HEAD_WORDS + 2 + limits::CONTEXT;

enum Attempt {
    Written,
    Full,
    /// The thread was preempted or moved, or has just entered a sub-buffer.
    Again,
}

/// A blocked writer gives up at `deadline`, unless it sees a ring's tail move.
struct Patience {
    ring: usize,
    tail: u64,
    deadline: u64,
}

/// One lane of one trace.
#[derive(Clone, Copy)]
pub struct Writer<'a> {
    pub area: &'a Area<'a>,
    pub slot: &'a Slot,
    pub lane: usize,
}

impl Writer<'static> {
    /// That of the gate's direct lane, if it has one that has been used before.
    #[inline(always)]
    pub fn direct(gate: Gate) -> Option<Self> {
        let (area, slot) = lanes::direct(gate).trace()?;
        Some(Self { area, slot, lane: gate.direct_lane() - area.settings.first_lane as usize })
    }
}

impl Writer<'_> {
    /// Records the hit, or counts it as dropped.
    #[inline(never)]
    pub fn write(self, hit: &Hit<'_>) {
        let hit = hit.with_parent(lanes::parents_are_named());
        let record = Record::of(&hit);
        let is_done = self.area.settings.context().next().is_none()
            && (rseq::write_record::<false>(lanes::of(self.area, self.lane), &record)
                || self.write_at_once(&record));
        if !is_done {
            self.write_patiently(&hit);
        }
    }

    /// Deals with a short record that fits in the sub-buffer of a portable ring, or that a full ring
    /// drops.
    #[inline(always)]
    pub fn write_at_once(self, record: &Record<'_>) -> bool {
        if record.words > limits::MIN_SUBBUF_BYTES as usize / 16 {
            return false;
        }
        let cpu = rseq::cpu() as usize;
        let ring = self.area.ring(self.lane, cpu);
        let head = ring.head();
        let room = ring.room(head);
        if record.words as u64 * 8 <= room {
            let reserve = || ring.reserve_at(head, record.words, move || self.now());
            return ring.protocol == Protocol::Portable
                && self.fill(record, &[], reserve).is_some();
        }
        let is_dropped = self.area.settings.mode() == Mode::Discard
            && !ring.is_free(head.wrapping_add(room))
            && ring.head() == head;
        if is_dropped {
            self.area.count(cpu, record.header.site(), Miss::Dropped);
        }
        is_dropped
    }

    #[inline(never)]
    fn write_patiently(self, hit: &Hit<'_>) {
        let (mut record, mut context) = (Record::of(hit), [0; limits::CONTEXT]);
        let values = context.iter_mut().zip(self.area.settings.context());
        let count = values.map(|(place, value)| *place = context::read(value, hit)).count();
        if count > 0 {
            (record.header, record.words) = (record.header | Header::CONTEXT, record.words + count);
        }
        match self.area.ring(self.lane, 0).max_record_words() {
            most if record.words > most => self.write_cut(record, &context[..count], most),
            _ => self.insist(&record, &context[..count]),
        }
    }

    /// Cuts the longest strings and slices, all to one length, until the record fits.
    #[cold]
    #[inline(never)]
    fn write_cut(self, record: Record<'_>, context: &[u64], most_words: usize) {
        let prefix_words = HEAD_WORDS + record.id_count + context.len();
        let limit = layout::tail_limit(record.arguments, most_words - prefix_words);
        let mut cut = [Argument::scalar(0); limits::FIELDS];
        let count = cut
            .iter_mut()
            .zip(record.arguments)
            .map(|(cut, whole)| *cut = whole.cut(limit))
            .count();
        let (arguments, words) = (&cut[..count], prefix_words + layout::field_words(&cut[..count]));
        self.insist(&Record { arguments, words, ..record }, context);
    }

    /// Tries until the record is written or counted.
    #[inline(never)]
    fn insist(self, record: &Record<'_>, context: &[u64]) {
        let (mode, shared) = (self.area.settings.mode(), self.area.ring_count() - 1);
        let (mut aborts, mut patience) = (0, None);
        loop {
            let index =
                if aborts < RSEQ_ATTEMPTS { shared.min(rseq::cpu() as usize) } else { shared };
            let ring = self.area.ring(self.lane, index);
            let attempt = match ring.protocol {
                Protocol::Rseq => self.by_rseq(&ring, index as u32, record, context),
                Protocol::Portable => self.by_reservation(&ring, index, record, context),
            };
            match (attempt, mode) {
                (Attempt::Written, _) => return,
                (Attempt::Again, _) => aborts += 1,
                (Attempt::Full, Mode::Block) if self.wait(&ring, index, &mut patience) => {
                    aborts = 0
                }
                // A preempted writer holds the oldest sub-buffer, and the newest events matter most.
                (Attempt::Full, Mode::Overwrite) if index != shared => aborts = RSEQ_ATTEMPTS,
                (Attempt::Full, _) => {
                    return self.area.count(index, record.header.site(), Miss::Dropped);
                }
            }
        }
    }

    #[inline(always)]
    fn now(self) -> u64 {
        let ticks = (self.area.settings.clock() == Clock::Tsc).then(arch::ticks).flatten();
        ticks.unwrap_or_else(|| os::clock_ns(libc::CLOCK_MONOTONIC))
    }

    #[inline(always)]
    fn when_full(self) -> WhenFull {
        if self.area.settings.mode() == Mode::Overwrite {
            WhenFull::Overwrite
        } else {
            WhenFull::Refuse
        }
    }

    #[inline(always)]
    fn by_rseq(self, ring: &Ring<'_>, cpu: u32, record: &Record<'_>, context: &[u64]) -> Attempt {
        let head = ring.head();
        let (room, bytes) = (ring.room(head), record.words as u64 * 8);
        if bytes <= room {
            let mut prefix = [0; PREFIX_WORDS];
            let head_words = [record.complete_header(rseq::tid()), self.now()];
            let words =
                head_words.iter().chain(record.ids.iter().take(record.id_count)).chain(context);
            let len = prefix.iter_mut().zip(words).map(|(place, &word)| *place = word).count();
            // SAFETY: the record ends within the sub-buffer, and so within the ring.
            let written = unsafe {
                rseq::write(
                    ring,
                    cpu,
                    head..head.wrapping_add(bytes),
                    &prefix[..len],
                    record.arguments,
                )
            };
            return if written { Attempt::Written } else { Attempt::Again };
        }
        let boundary = head.wrapping_add(room);
        if self.when_full() == WhenFull::Refuse && !ring.is_free(boundary) {
            return if ring.head() == head { Attempt::Full } else { Attempt::Again };
        }
        test_point::reach("writer-entering");
        let opened = boundary.wrapping_add(OPENING_WORDS as u64 * 8);
        // SAFETY: `insist` comes here only with an rseq ring.
        if unsafe { rseq::enter(ring, cpu, head, boundary, opened) } {
            self.entered_on(cpu as usize, boundary);
        }
        Attempt::Again
    }

    fn by_reservation(
        self,
        ring: &Ring<'_>,
        cpu: usize,
        record: &Record<'_>,
        context: &[u64],
    ) -> Attempt {
        let reserve = || ring.reserve(record.words, self.when_full(), || self.now());
        let Some(entered) = self.fill(record, context, reserve) else { return Attempt::Full };
        entered.into_iter().for_each(|boundary| self.entered_on(cpu, boundary));
        Attempt::Written
    }

    /// Reserves, fills and commits. Gives the boundary of the sub-buffer that it entered, if any.
    #[inline(always)]
    fn fill<'r>(
        self,
        record: &Record<'_>,
        context: &[u64],
        reserve: impl FnOnce() -> Option<Reservation<'r>>,
    ) -> Option<Option<u64>> {
        let tid = rseq::tid();
        // Only a writer that may wait needs to know what it has interrupted.
        let thread =
            if self.area.settings.mode() == Mode::Block { Thread::current(tid) } else { None };
        // The fences are with a signal handler of this thread, which reads the count in `wait`.
        let hold = |change: i32| {
            std::sync::atomic::compiler_fence(SeqCst);
            if let Some(Thread { reservations, .. }) = thread {
                reservations.store(reservations.load(Relaxed).wrapping_add_signed(change), Relaxed);
            }
            std::sync::atomic::compiler_fence(SeqCst);
        };
        hold(1);
        let Some(reservation) = reserve() else {
            hold(-1);
            return None;
        };
        record.store([record.complete_header(tid), reservation.time], context, reservation.words);
        let entered = reservation.entered;
        reservation.commit();
        hold(-1);
        Some(entered)
    }

    /// The cold path: the sub-buffer before `boundary` is complete.
    #[cold]
    #[inline(never)]
    fn entered_on(self, cpu: usize, boundary: u64) {
        let ring = self.area.ring(self.lane, cpu);
        test_point::reach("writer-entered");
        if boundary == 0 {
            return;
        }
        self.ring_doorbell();
        // One call is far cheaper than a fault for each page. A ring that never leaves its first
        // sub-buffer is spared even that.
        if boundary < ring.bytes() {
            let start = NonNull::from(ring.words_at(boundary)).cast();
            Mapping { start, len: ring.subbuf_bytes() as usize }.advise(libc::MADV_POPULATE_READ);
        }
    }

    fn ring_doorbell(&self) {
        // With the fence in the consumer's `doze`: it sees the new head, or this sees it asleep.
        fence(SeqCst);
        if self.slot.doorbell.load(Relaxed) != 0 && self.slot.doorbell.swap(0, Relaxed) != 0 {
            os::futex_wake(&self.slot.doorbell);
        }
    }

    fn is_running(&self) -> bool {
        let is_ours = |now: Settings| {
            now.first_lane == self.area.settings.first_lane && now.state() == State::Running
        };
        process::base_for_writing().is_some_and(|base| {
            (0..limits::TRACES).filter_map(|slot| base.settings(slot)).any(is_ours)
        })
    }

    /// Waits a while for room, and says whether to try again.
    #[cold]
    #[inline(never)]
    fn wait(&self, ring: &Ring<'_>, index: usize, patience: &mut Option<Patience>) -> bool {
        const NAP: Duration = Duration::from_millis(50);
        let interrupted_a_write =
            || Thread::current(rseq::tid()).is_some_and(|here| here.reservations.load(Relaxed) > 0);
        if self.slot.abandoned.load(Relaxed) != 0 || !self.is_running() || interrupted_a_write() {
            return false;
        }
        let (now, tail) = (os::clock_ns(libc::CLOCK_MONOTONIC), ring.tail());
        let unmoved = patience.take().filter(|seen| seen.ring != index || seen.tail == tail);
        let deadline = unmoved
            .map_or(now.saturating_add(self.area.settings.block_timeout_ns), |seen| seen.deadline);
        *patience = Some(Patience { ring: index, tail, deadline });
        // A clock that cannot be read gives 0, and must not make the wait endless.
        if now >= deadline || now == 0 {
            self.slot.abandoned.store(1, Relaxed);
            return false;
        }
        let waiting = &ring.cursors.consumer.waiting;
        waiting.store(1, Relaxed);
        // The fence in here also pairs with the one after the consumer frees space.
        self.ring_doorbell();
        if !ring.is_free(ring.head().wrapping_add(ring.room(ring.head()))) {
            os::futex_wait(waiting, 1, NAP.min(Duration::from_nanos(deadline - now)));
        }
        // A signal handler may have forked in the meantime.
        process::base_for_writing().is_some()
    }
}
