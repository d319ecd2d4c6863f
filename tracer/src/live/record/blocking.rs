//! Block mode: a writer waits for the consumer to make room.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ust_abi::limits;
use ust_abi::ring::{Refused, Ring};
use ust_abi::spec::State;

use super::rseq;
use super::writer::Writer;
use crate::live::thread::Thread;
use crate::live::{os, process};

const NAP: Duration = Duration::from_millis(50);

/// What a writer does with its hit after [`Patience::wait`].
pub enum Next {
    TryAgain,
    Drop,
    /// The trace has been destroyed, and its area may be another trace's by now.
    Leave,
}

/// How long one hit goes on waiting: until `--block-timeout` has passed with no progress.
#[derive(Default)]
pub struct Patience(Option<Standstill>);

struct Standstill {
    ring: usize,
    tail: u64,
    deadline: u64,
}

impl Patience {
    /// Waits a while for room in the ring at `index`.
    #[cold]
    #[inline(never)]
    pub fn wait(&mut self, writer: Writer, ring: &Ring<'_>, index: usize, why: Refused) -> Next {
        let (slot, now) = (writer.slot(), os::clock_ns(libc::CLOCK_MONOTONIC));
        // The consumer cannot get past a reservation that this thread has yet to commit.
        let has_interrupted_a_write =
            || Thread::current(rseq::tid()).is_some_and(|here| here.writing.is_under_way(now));
        if slot.abandoned.load(Relaxed) != 0 || !is_running(writer) || has_interrupted_a_write() {
            return Next::Drop;
        }
        let tail = ring.tail();
        let deadline = match self.0.take() {
            Some(seen) if seen.ring != index || seen.tail == tail => seen.deadline,
            _ => now.saturating_add(writer.area().settings.block_timeout_ns),
        };
        self.0 = Some(Standstill { ring: index, tail, deadline });
        // A clock that cannot be read gives 0, and must not make the wait endless.
        if now >= deadline || now == 0 {
            slot.abandoned.store(1, Relaxed);
            return Next::Drop;
        }

        let consumer = &ring.cursors.consumer;
        consumer.waiting.store(1, Relaxed);
        // The fence in here also pairs with the one in the consumer's `wake_writers`.
        writer.ring_doorbell(true);
        let boundary = ring.head().wrapping_add(ring.room(ring.head()));
        let is_still_refused = match why {
            Refused::Full => !ring.is_free(boundary),
            Refused::NoMemory => consumer.allocated.load(Relaxed) <= boundary,
        };
        if is_still_refused {
            os::futex_wait(&consumer.waiting, 1, NAP.min(Duration::from_nanos(deadline - now)));
        }
        // A signal handler may have forked in the meantime.
        let has_segment = process::base_for_writing().is_some();
        if has_segment && slot.first_lane.load(Relaxed) == writer.first_lane {
            Next::TryAgain
        } else {
            Next::Leave
        }
    }
}

fn is_running(writer: Writer) -> bool {
    let Some(base) = process::base_for_writing() else { return false };
    let mut traces = (0..limits::TRACES).filter_map(|slot| base.settings(slot));
    traces.any(|trace| trace.first_lane == writer.first_lane && trace.state() == State::Running)
}
