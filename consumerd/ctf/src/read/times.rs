//! A range of time in one trace.

use crate::packet::Head;

/// Values of `ts`, with both ends. It is empty if `since` is the later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Times {
    pub since: u64,
    pub until: u64,
}

impl Times {
    pub const ALL: Self = Self { since: 0, until: u64::MAX };
    pub const NONE: Self = Self { since: 1, until: 0 };

    /// As much of this as a `ts` can be.
    pub fn clamped(since: i128, until: i128) -> Self {
        let clamp = |ts: i128| ts.clamp(0, u64::MAX.into()) as u64;
        if until < 0 || since > u64::MAX.into() {
            return Self::NONE;
        }
        Self { since: clamp(since), until: clamp(until) }
    }

    #[inline]
    pub fn contains(self, ts: u64) -> bool {
        (self.since..=self.until).contains(&ts)
    }

    pub(super) fn intersect(self, other: Self) -> Self {
        Self { since: self.since.max(other.since), until: self.until.min(other.until) }
    }

    /// `None` for a head that makes no sense.
    pub(super) fn of_packet(head: &Head) -> Option<Self> {
        let (since, until) = (head.timestamp_begin.get(), head.timestamp_end.get());
        (since <= until).then_some(Self { since, until })
    }

    pub(super) fn is_empty(self) -> bool {
        self.since > self.until
    }
}
