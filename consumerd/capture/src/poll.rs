//! What a poll step is given, and how it says when it wants the next.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, fence};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use ust_abi::ring::Piece;
use ust_abi::segment::{DOZING, LISTENING};
use ust_control::Segment;
use ust_ctf::{Origin, Packet, Source};

/// Buffers that belong to whoever polls, so that their number does not grow with the processes.
pub struct Scratch {
    pub(crate) piece: Piece,
    pub(crate) packet: Packet,
}

impl Default for Scratch {
    fn default() -> Self {
        let nowhere = Origin { source: Source(0), pid: 0, cpu: None };
        Self { piece: Piece::default(), packet: Packet::new(nowhere) }
    }
}

/// What the recorder wants of this step.
#[derive(Clone, Copy, Debug, Default)]
pub struct Orders {
    /// Take everything now, and not only whole sub-buffers.
    pub flush: bool,
    /// Finish, although the trace is still running.
    pub leave: bool,
}

pub enum Poll {
    Wait(Wait),
    Done,
}

/// Poll again at `until`, or sooner if the doorbell rings. An earlier poll does no harm.
pub struct Wait {
    pub until: Instant,
    pub doorbell: Option<Doorbell>,
}

impl Poll {
    pub fn at(until: Instant) -> Self {
        Self::Wait(Wait { until, doorbell: None })
    }

    pub(crate) fn at_or_on(until: Instant, doorbell: Doorbell) -> Self {
        const POLL_INTERVAL: Duration = Duration::from_millis(2);
        let next_poll = doorbell.is_polled.then(|| next_multiple(POLL_INTERVAL, Instant::now()));
        let until = next_poll.map_or(until, |next| next.min(until));
        Self::Wait(Wait { until, doorbell: Some(doorbell) })
    }
}

/// When writers are to ring the doorbell.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum Ringing {
    Never = 0,
    /// When they complete a sub-buffer.
    AtEachSubbuf = LISTENING,
    /// When a ring has its [`waking_backlog`](ust_abi::ring::Ring::waking_backlog).
    AtBacklog = DOZING,
}

/// A futex in the segment. A controller wakes it when it changes the trace, and so do writers.
#[derive(Clone)]
pub struct Doorbell {
    segment: Arc<Segment>,
    slot: usize,
    ringing: Ringing,
    is_polled: bool,
    revision: u32,
}

impl Doorbell {
    /// `revision` is that of the spec which the caller has acted on. After arming, the caller looks
    /// for work once more, since a writer may have just missed it.
    pub(crate) fn set(
        segment: &Arc<Segment>,
        slot: usize,
        revision: u32,
        ringing: Ringing,
    ) -> Self {
        let doorbell =
            Self { segment: Arc::clone(segment), slot, ringing, is_polled: false, revision };
        if doorbell.word().load(Relaxed) != doorbell.silent_value() {
            doorbell.word().store(doorbell.silent_value(), Relaxed);
        }
        // With the fence in the writer's `ring_doorbell`.
        fence(SeqCst);
        doorbell
    }

    /// The consumer looks often, in place of the writers' ringing.
    pub(crate) fn polled(self) -> Self {
        Self { is_polled: true, ..self }
    }

    pub fn word(&self) -> &AtomicU32 {
        &self.segment.base().slots[self.slot].doorbell
    }

    /// What [`Doorbell::word`] holds until it is rung.
    pub fn silent_value(&self) -> u32 {
        self.ringing as u32
    }

    pub fn has_rung(&self) -> bool {
        self.word().load(Relaxed) != self.silent_value()
            || self.segment.base().revision(self.slot) != self.revision
    }
}

/// When the next full look at a process is due. That is often at first, so that a short-lived
/// process is let go soon after it ends.
pub(crate) struct Pace {
    pub due: Instant,
    interval: Duration,
    longest: Duration,
}

impl Pace {
    pub fn new(longest: Duration, now: Instant) -> Self {
        Self { due: now, interval: Duration::from_millis(1), longest }
    }

    /// Says whether a look is due, and if so plans the next.
    pub fn take(&mut self, now: Instant) -> bool {
        if now < self.due {
            return false;
        }
        self.interval = self.longest.min(2 * self.interval);
        self.due = next_multiple(self.interval, now);
        true
    }

    /// Follows a look that found nothing new: the next may take twice as long.
    pub fn rest(&mut self, now: Instant) {
        self.due = next_multiple(2 * self.interval, now);
    }
}

/// The next moment on a grid that all jobs share, so that one wake-up serves all that are idle.
pub fn next_multiple(interval: Duration, now: Instant) -> Instant {
    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
    let past_grid = now.saturating_duration_since(*EPOCH).as_nanos() % interval.as_nanos();
    now + interval - Duration::from_nanos(past_grid as u64)
}
