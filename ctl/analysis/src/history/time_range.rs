//! Stretches of time, and lists of them in order.

use std::ops::Range;

/// In the nanoseconds of an event's `ts`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TimeRange {
    pub start: u64,
    pub end: u64,
}

impl From<Range<u64>> for TimeRange {
    fn from(Range { start, end }: Range<u64>) -> Self {
        Self { start, end }
    }
}

impl TimeRange {
    pub fn ns(self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    /// The part that lies within `other`. It may be empty.
    pub fn within(self, other: Self) -> Self {
        Self { start: self.start.max(other.start), end: self.end.min(other.end) }
    }

    pub fn widened(self, ns: u64) -> Self {
        Self { start: self.start.saturating_sub(ns), end: self.end.saturating_add(ns) }
    }

    /// The parts that none of `taken` covers. Those are in order.
    pub fn without(self, taken: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let (mut rest, mut start) = (Vec::new(), self.start);
        for taken in taken.into_iter().chain([Self::from(self.end..self.end)]) {
            rest.extend(
                Some(Self::from(start..taken.start.min(self.end))).filter(|it| it.ns() > 0),
            );
            start = start.max(taken.end);
        }
        rest
    }
}

/// Values for stretches of time that are in order, and do not overlap.
#[derive(Clone, Debug)]
pub struct Track<T>(Vec<(TimeRange, T)>);

impl<T> Default for Track<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Copy> Track<T> {
    /// What overlaps the last stretch is cut off.
    pub fn push(&mut self, mut time: TimeRange, value: T) {
        time.start = time.start.max(self.0.last().map_or(0, |last| last.0.end));
        if time.ns() > 0 {
            self.0.push((time, value));
        }
    }

    /// Takes the last stretch back, if it ends at `ts`.
    pub fn pop_ending_at(
        &mut self,
        ts: u64,
        is_wanted: impl Fn(T) -> bool,
    ) -> Option<(TimeRange, T)> {
        self.0.pop_if(|&mut (time, value)| time.end == ts && is_wanted(value))
    }

    /// Cut to `time`.
    pub fn within(
        &self,
        time: TimeRange,
    ) -> impl DoubleEndedIterator<Item = (TimeRange, T)> + Clone {
        let first = self.0.partition_point(|it| it.0.end <= time.start);
        let count = self.0[first..].partition_point(|it| it.0.start < time.end && time.ns() > 0);
        self.0[first..first + count].iter().map(move |&(own, value)| (own.within(time), value))
    }

    /// Cut to `time`, with `None` for the time between.
    pub fn covering(&self, time: TimeRange) -> Vec<(TimeRange, Option<T>)> {
        let gaps = time.without(self.within(time).map(|it| it.0));
        let known = self.within(time).map(|(time, value)| (time, Some(value)));
        let mut all = Vec::from_iter(known.chain(gaps.into_iter().map(|gap| (gap, None))));
        all.sort_by_key(|it| it.0);
        all
    }

    /// With the values of `below` where it has none.
    pub fn over(mut self, below: &Self) -> Self {
        let gaps = TimeRange::from(0..u64::MAX).without(self.0.iter().map(|it| it.0));
        self.0.extend(gaps.into_iter().flat_map(|gap| below.within(gap)));
        self.0.sort_by_key(|it| it.0);
        self
    }
}

impl Track<()> {
    /// Of times in any order, which may overlap.
    pub fn union(times: impl IntoIterator<Item = TimeRange>) -> Self {
        let (mut times, mut union) = (Vec::from_iter(times), Self::default());
        times.sort_unstable();
        for time in times {
            match union.0.last_mut() {
                Some((last, ())) if last.end >= time.start => last.end = last.end.max(time.end),
                _ => union.push(time, ()),
            }
        }
        union
    }

    #[inline]
    pub fn touches(&self, time: TimeRange) -> bool {
        let first = self.0.partition_point(|it| it.0.end < time.start);
        self.0.get(first).is_some_and(|it| it.0.start <= time.end)
    }

    /// The stretch that holds `ts`, whole.
    pub fn around(&self, ts: u64) -> Option<TimeRange> {
        let first = self.0.partition_point(|it| it.0.end < ts);
        self.0.get(first).map(|it| it.0).filter(|time| time.start <= ts)
    }
}

/// Values for moments, in order.
pub fn between<T>(moments: &[(u64, T)], time: TimeRange) -> &[(u64, T)] {
    let from_start = &moments[moments.partition_point(|it| it.0 < time.start)..];
    &from_start[..from_start.partition_point(|it| it.0 < time.end)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_track_shows_through_the_gaps_of_another() {
        let (mut top, mut below) = (Track::default(), Track::default());
        top.push((10..20).into(), 't');
        below.push((5..12).into(), 'a');
        below.push((11..30).into(), 'b');
        let shown = top.over(&below).covering((0..25).into());
        let shown =
            Vec::from_iter(shown.into_iter().map(|(time, value)| (time.start..time.end, value)));
        assert_eq!(
            shown,
            [(0..5, None), (5..10, Some('a')), (10..20, Some('t')), (20..25, Some('b'))]
        );
    }
}
