//! Writes any hit to a trace's rings, and deals with a ring that is full.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;
use std::time::Duration;

use ust_abi::area::{Area, Miss};
use ust_abi::limits;
use ust_abi::record::{HEAD_WORDS, Header, Role};
use ust_abi::ring::{OPENING_WORDS, Protocol, Ring, WhenFull};
use ust_abi::segment::Slot;
use ust_abi::spec::{Clock, Mode};
use ust_abi::test_point;

use super::{Hit, context, rseq};
use crate::argument::Argument;
use crate::live::os::{self, Mapping};
use crate::live::thread::Thread;
use crate::live::{arch, process};

/// A debugger's single steps abort every sequence. After this many, the shared ring takes the hit.
const RSEQ_ATTEMPTS: usize = 16;
const PREFIX_WORDS: usize = HEAD_WORDS + 2 + limits::CONTEXT;

struct Record<'a> {
    /// The words before the fields. The header lacks the length, and the time is yet to be read.
    prefix: &'a mut [u64],
    arguments: &'a [Argument<'a>],
    words: usize,
}

enum Attempt {
    Written,
    Full,
    /// The thread was preempted or moved, or has just entered a sub-buffer.
    Again,
}

#[inline(always)]
pub fn write(area: &Area<'_>, slot: &Slot, lane: usize, hit: &Hit<'_>) {
    let (mut prefix, mut len) = ([0; PREFIX_WORDS], HEAD_WORDS);
    let mut header = hit.header | Header::of_tid(rseq::tid());
    let mut push = |word, flag| {
        (prefix[len % PREFIX_WORDS], header) = (word, header | flag);
        len += 1;
    };
    if hit.header.role() != Role::Instant {
        push(hit.span, Header(0));
    }
    if hit.parent != 0 {
        push(hit.parent, Header::PARENT);
    }
    area.settings.context().for_each(|value| push(context::read(value, hit), Header::CONTEXT));
    prefix[0] = header.0;

    let record = Record::new(&mut prefix[..len], hit.arguments);
    let writer = Writer { area, slot, lane };
    match area.ring(lane, 0).max_record_words() {
        most if record.words > most => writer.write_cut(record, most),
        _ => writer.write(record),
    }
}

impl<'a> Record<'a> {
    #[inline(always)]
    fn new(prefix: &'a mut [u64], arguments: &'a [Argument<'a>]) -> Self {
        let tails: usize =
            arguments.iter().filter_map(Argument::tail).map(|tail| tail.len().div_ceil(8)).sum();
        Self { words: prefix.len() + arguments.len() + tails, prefix, arguments }
    }
}

struct Writer<'a> {
    area: &'a Area<'a>,
    slot: &'a Slot,
    lane: usize,
}

impl Writer<'_> {
    /// Cuts the longest strings and slices, all to one length, until the record fits.
    #[cold]
    #[inline(never)]
    fn write_cut(&self, record: Record<'_>, most_words: usize) {
        let room = most_words - record.prefix.len() - record.arguments.len();
        let tails = || {
            record.arguments.iter().filter_map(Argument::tail).map(|tail| tail.len().div_ceil(8))
        };
        let (mut fits, mut too_long) = (0, room + 1);
        while too_long - fits > 1 {
            let each = fits.midpoint(too_long);
            *if tails().map(|words| words.min(each)).sum::<usize>() <= room {
                &mut fits
            } else {
                &mut too_long
            } = each;
        }
        let mut cut = [Argument::scalar(0); limits::FIELDS];
        cut.iter_mut().zip(record.arguments).for_each(|(cut, whole)| *cut = whole.cut(fits * 8));
        self.write(Record::new(record.prefix, &cut[..record.arguments.len().min(limits::FIELDS)]));
    }

    #[inline(always)]
    fn write(&self, mut record: Record<'_>) {
        record.prefix[0] |= Header::of_words(record.words).0;
        let (mode, shared) = (self.area.settings.mode(), self.area.ring_count() - 1);
        let (mut aborts, mut patience) = (0, None);
        loop {
            let index =
                if aborts < RSEQ_ATTEMPTS { shared.min(rseq::cpu() as usize) } else { shared };
            let ring = self.area.ring(self.lane, index);
            let attempt = match ring.protocol {
                Protocol::Rseq => self.by_rseq(&ring, index as u32, &mut record),
                Protocol::Portable => self.by_reservation(&ring, &mut record),
            };
            match (attempt, mode) {
                (Attempt::Written, _) => return,
                (Attempt::Again, _) => aborts += 1,
                (Attempt::Full, Mode::Block) if self.wait(&ring, &mut patience) => aborts = 0,
                // A preempted writer holds the oldest sub-buffer, and the newest events matter most.
                (Attempt::Full, Mode::Overwrite) if index != shared => aborts = RSEQ_ATTEMPTS,
                (Attempt::Full, _) => {
                    return self.area.count(index, Header(record.prefix[0]).site(), Miss::Dropped);
                }
            }
        }
    }

    #[inline(always)]
    fn now(&self) -> u64 {
        let ticks = (self.area.settings.clock() == Clock::Tsc).then(arch::ticks).flatten();
        ticks.unwrap_or_else(|| os::clock_ns(libc::CLOCK_MONOTONIC))
    }

    #[inline(always)]
    fn when_full(&self) -> WhenFull {
        if self.area.settings.mode() == Mode::Overwrite {
            WhenFull::Overwrite
        } else {
            WhenFull::Refuse
        }
    }

    #[inline(always)]
    fn by_rseq(&self, ring: &Ring<'_>, cpu: u32, record: &mut Record<'_>) -> Attempt {
        let head = ring.head();
        let (room, bytes) = (ring.room(head), record.words as u64 * 8);
        if bytes <= room {
            record.prefix[1] = self.now();
            // SAFETY: the record ends within the sub-buffer, and so within the ring.
            let written = unsafe {
                rseq::write(
                    ring,
                    cpu,
                    head..head.wrapping_add(bytes),
                    record.prefix,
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
        if rseq::enter(ring, cpu, head, boundary, boundary.wrapping_add(OPENING_WORDS as u64 * 8)) {
            self.entered(ring, boundary);
        }
        Attempt::Again
    }

    #[inline(always)]
    fn by_reservation(&self, ring: &Ring<'_>, record: &mut Record<'_>) -> Attempt {
        // Only a writer that may wait needs to know what it has interrupted.
        let thread = (self.area.settings.mode() == Mode::Block)
            .then(|| Thread::current(rseq::tid()))
            .flatten();
        let hold = |change: i32| {
            if let Some(Thread { reservations, .. }) = thread {
                reservations.store(reservations.load(Relaxed).wrapping_add_signed(change), Relaxed);
            }
            std::sync::atomic::compiler_fence(SeqCst);
        };
        hold(1);
        let Some(reservation) = ring.reserve(record.words, self.when_full(), || self.now()) else {
            hold(-1);
            return Attempt::Full;
        };
        record.prefix[1] = reservation.time;
        let mut places = reservation.words.iter();
        let mut put = |word: u64| places.next().map_or((), |place| place.set(word));
        record.prefix.iter().for_each(|&word| put(word));
        for argument in record.arguments {
            put(argument.word());
            let (whole, rest) = argument.tail().unwrap_or_default().as_chunks();
            whole.iter().for_each(|&bytes| put(u64::from_le_bytes(bytes)));
            if !rest.is_empty() {
                put(rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)));
            }
        }
        let entered = reservation.entered;
        reservation.commit();
        hold(-1);
        if let Some(boundary) = entered {
            self.entered(ring, boundary);
        }
        Attempt::Written
    }

    /// The cold path: the sub-buffer before `boundary` is complete.
    #[cold]
    #[inline(never)]
    fn entered(&self, ring: &Ring<'_>, boundary: u64) {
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

    /// Waits a while for room, and says whether to try again. `patience` is the tail that was last
    /// seen, and when to give up unless it moves.
    #[cold]
    #[inline(never)]
    fn wait(&self, ring: &Ring<'_>, patience: &mut Option<(u64, u64)>) -> bool {
        const NAP: Duration = Duration::from_millis(50);
        let interrupted_a_write =
            || Thread::current(rseq::tid()).is_some_and(|here| here.reservations.load(Relaxed) > 0);
        let destroyed = self.slot.first_lane.load(Relaxed) != self.area.settings.first_lane;
        if self.slot.abandoned.load(Relaxed) != 0 || destroyed || interrupted_a_write() {
            return false;
        }
        let (now, tail) = (os::clock_ns(libc::CLOCK_MONOTONIC), ring.tail());
        let deadline = match *patience {
            Some((seen, deadline)) if seen == tail => deadline,
            _ => patience.insert((tail, now.saturating_add(self.area.settings.block_timeout_ns))).1,
        };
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
