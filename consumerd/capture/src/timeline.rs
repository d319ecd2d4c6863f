//! Converts TSC ticks to `CLOCK_MONOTONIC`, by interpolating between *anchors*: readings of both
//! clocks at one moment.
//!
//! A suspension or a migration may reset the TSC, move it, or change its rate. An anchor that does not
//! agree with the one before it therefore begins a new *era*. The jump is somewhere in the gap
//! between the two, so both eras are extrapolated across that gap.
//!
//! ```text
//! ticks |           o..            o   anchor
//!       |       o                  ..  extrapolation
//!       |   o               o
//!       |            ..o
//!       +------------------------ time
//!           era 0   gap   era 1
//! ```
//!
//! A reading can have a time in several eras. [`RingClock`](crate::ring_clock::RingClock) chooses.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Mutex;

use ust_abi::spec::{Anchor, Settings};

use crate::clock::{self, Rate, Start};
use crate::lock;

/// Beyond this many lasting anchors in an era, every other one in the older half is dropped.
const LASTING_ANCHORS: usize = 4096;
/// Beyond this many eras, the oldest is dropped.
const ERAS: usize = 64;
/// An anchor that was taken to convert an event is kept for this long.
const RECENT_NS: u64 = 2_000_000_000;
/// How far out of order two sound readings can be: CPUs' counters differ a little.
pub(crate) const SLACK_NS: u64 = 500_000;
/// The end of time, about 36 years after the boot. Readers add the wall clock's offset to a time,
/// and the sum must fit in 63 bits.
const FOREVER_NS: u64 = 1 << 60;

/// Converts one stretch of readings. The default converts none.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Line {
    from: Anchor,
    ticks: u64,
    rate: Rate,
}

impl Line {
    fn between(from: Anchor, to: Anchor) -> Option<Self> {
        Some(Self { from, rate: Rate::between(from, to)?, ticks: to.ticks - from.ticks })
    }

    /// The line through `anchor` that covers `times`, which begin no later than the anchor.
    pub fn through(anchor: Anchor, rate: Rate, times: Range<u64>) -> Self {
        let ticks = anchor.ticks.wrapping_sub(rate.ticks(anchor.ns - times.start));
        let from = Anchor { ticks, ns: times.start };
        Self { from, rate, ticks: rate.ticks(times.end.saturating_sub(times.start)) }
    }

    #[inline]
    pub fn convert(&self, ticks: u64) -> Option<u64> {
        let elapsed = ticks.wrapping_sub(self.from.ticks);
        (elapsed < self.ticks).then(|| self.from.ns + self.rate.ns(elapsed))
    }
}

/// The time that a reading has if it is from one particular era.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Candidate {
    pub ns: u64,
    pub later_eras: usize,
    /// What gave the time, unless it was extrapolated.
    pub line: Option<Line>,
}

/// What is known of a process's clock at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Present {
    /// No record that exists by now is later.
    pub ns: u64,
    pub rate: Rate,
    /// How often the clock has been seen to jump.
    pub jumps: usize,
    /// The latest jump came before this time.
    pub steady_since: u64,
}

/// The machine's clocks, or a test's.
pub(crate) trait Clocks: Send + Sync {
    fn anchor(&self) -> Anchor;
    fn measure(&self) -> (Anchor, Rate);
}

struct Machine;

impl Clocks for Machine {
    fn anchor(&self) -> Anchor {
        clock::anchor()
    }

    fn measure(&self) -> (Anchor, Rate) {
        clock::measure()
    }
}

/// Anchors between which the TSC ran steadily. They are in time order, with all of `old` before all
/// of `recent`.
struct Era {
    /// Never empty.
    old: Vec<Anchor>,
    /// Each says whether it is to last.
    recent: VecDeque<(Anchor, bool)>,
    rate: Rate,
}

impl Era {
    fn new((first, rate): (Anchor, Rate)) -> Self {
        Self { old: vec![first], recent: VecDeque::new(), rate }
    }

    fn get(&self, index: usize) -> Option<Anchor> {
        match index.checked_sub(self.old.len()) {
            None => Some(self.old[index]),
            Some(index) => Some(self.recent.get(index)?.0),
        }
    }

    fn first(&self) -> Anchor {
        self.old[0]
    }

    fn last(&self) -> Anchor {
        self.recent.back().map_or(self.old[self.old.len() - 1], |&(anchor, _)| anchor)
    }

    /// The line between the anchors on each side of `ticks`.
    fn around(&self, ticks: u64) -> Option<Line> {
        let after = self.old.partition_point(|anchor| anchor.ticks <= ticks)
            + self.recent.partition_point(|(anchor, _)| anchor.ticks <= ticks);
        Line::between(self.get(after.checked_sub(1)?)?, self.get(after)?)
    }

    /// Adds an anchor, unless the TSC has jumped since the last. Says whether the era goes on.
    fn extend(&mut self, now: Anchor, is_lasting: bool) -> bool {
        /// Over this long, the anchors give a better rate than the era's first measurement.
        const BASELINE_NS: u64 = 100_000_000;
        let last = self.last();
        // The last anchor may be from a moment ago, and from a CPU whose counter is a little ahead.
        if self.rate.drift(last, Anchor { ticks: now.ticks.max(last.ticks), ..now }).is_none()
            || self.rate.ns(last.ticks.saturating_sub(now.ticks)) > SLACK_NS
        {
            return false;
        }
        if last.ticks < now.ticks && last.ns < now.ns {
            self.recent.push_back((now, is_lasting));
        }
        if now.ns - self.first().ns > BASELINE_NS {
            self.rate = Rate::between(self.first(), now).unwrap_or(self.rate);
        }
        let is_old = |(anchor, _): &mut (Anchor, bool)| anchor.ns + RECENT_NS < now.ns;
        while let Some((anchor, is_lasting)) = self.recent.pop_front_if(is_old) {
            self.old.extend(is_lasting.then_some(anchor));
        }
        if self.old.len() >= LASTING_ANCHORS {
            let mut keep = (0..).map(|index| index % 2 == 0 || index > LASTING_ANCHORS / 2);
            self.old.retain(|_| keep.next() == Some(true));
        }
        true
    }

    /// Keeps only the anchors that last, and the last.
    fn close(&mut self) {
        let last = self.recent.pop_back().map(|(anchor, _)| anchor);
        let lasting = std::mem::take(&mut self.recent).into_iter().filter(|anchor| anchor.1);
        self.old.extend(lasting.map(|(anchor, _)| anchor).chain(last));
    }

    /// `reach` is the era with the gaps on both its sides.
    fn candidate(&self, ticks: u64, reach: Range<u64>, later_eras: usize) -> Option<Candidate> {
        if let Some(line) = self.around(ticks) {
            return Some(Candidate { ns: line.convert(ticks)?, later_eras, line: Some(line) });
        }
        let edge = if ticks < self.first().ticks { self.first() } else { self.last() };
        let times = reach.start.saturating_sub(SLACK_NS)..reach.end + SLACK_NS;
        let ns = Line::through(edge, self.rate, times).convert(ticks)?;
        // Just beside an anchor, the time is as good as measured.
        let line = (ns.abs_diff(edge.ns) <= SLACK_NS).then(Line::default);
        Some(Candidate { ns, later_eras, line })
    }
}

struct Eras {
    /// Oldest first.
    past: VecDeque<Era>,
    current: Era,
    jumps: usize,
}

impl Eras {
    fn begin_next(&mut self, first: (Anchor, Rate)) {
        self.current.close();
        self.past.push_back(std::mem::replace(&mut self.current, Era::new(first)));
        if self.past.len() == ERAS {
            self.past.pop_front();
        }
        self.jumps += 1;
    }
}

/// One map from ticks to nanoseconds for a whole recording.
///
/// Away from jumps it only ever interpolates, since an anchor is taken after records are written and
/// before they are converted. So it follows NTP, and keeps the order of events from different CPUs.
/// Only the anchors of [`Timeline::tick`] last, so the history does not depend on how many processes
/// there are.
pub struct Timeline {
    pub start: Start,
    /// No event of the trace is earlier.
    pub(crate) earliest_ns: u64,
    eras: Mutex<Eras>,
    /// `None` if the records are from an earlier boot.
    clocks: Option<Box<dyn Clocks>>,
}

impl Timeline {
    /// For a trace of this boot.
    pub fn of(settings: &Settings) -> Self {
        let mut timeline = Self::with_clocks(Start::of(settings), Machine);
        // The start may have been moved by mistake, if someone has set the wall clock.
        timeline.earliest_ns = timeline.earliest_ns.min(settings.anchor.ns);
        timeline
    }

    pub(crate) fn with_clocks(start: Start, clocks: impl Clocks + 'static) -> Self {
        let (now, rate) = clocks.measure();
        let is_start_possible = start.anchor.ns < now.ns;
        let first = if is_start_possible { start.anchor } else { now };
        let mut timeline = Self::new(start, Era::new((first, rate)), Some(Box::new(clocks)));
        if !is_start_possible {
            timeline.earliest_ns = 0;
        }
        timeline.tick();
        timeline
    }

    /// For a trace of an earlier boot, or of another machine. `later` are the anchors that were left
    /// in its segment, in time order. Zeros are passed over.
    pub fn of_past_boot(settings: &Settings, later: &[Anchor]) -> Self {
        /// Over less, the anchors' own error would look like a jump.
        const BASELINE_NS: u64 = 100_000;
        let first = Anchor { ns: settings.anchor.ns.min(FOREVER_NS), ..settings.anchor };
        let later = later.iter().filter(|it| (first.ns..FOREVER_NS).contains(&it.ns));
        let mut far_enough = later.clone().filter(|it| it.ns - first.ns >= BASELINE_NS);
        // Without a second anchor, the TSC is taken to have run as it does now.
        let rate = (far_enough.find_map(|&anchor| Rate::between(first, anchor)))
            .unwrap_or_else(|| clock::measure().1);
        let start = Start { anchor: first, epoch_offset_ns: settings.epoch_offset_ns };
        let timeline = Self::new(start, Era::new((first, rate)), None);
        for &anchor in later {
            let eras = &mut *lock(&timeline.eras);
            if anchor.ns > eras.current.last().ns && !eras.current.extend(anchor, true) {
                eras.begin_next((anchor, rate));
            }
        }
        timeline
    }

    fn new(start: Start, current: Era, clocks: Option<Box<dyn Clocks>>) -> Self {
        let eras = Mutex::new(Eras { past: VecDeque::new(), current, jumps: 0 });
        Self { start, earliest_ns: start.anchor.ns, eras, clocks }
    }

    pub(crate) fn is_of_this_boot(&self) -> bool {
        self.clocks.is_some()
    }

    /// Takes an anchor that lasts. A recording does so a few times a second.
    pub fn tick(&self) {
        self.take_anchor(true);
    }

    /// Takes an anchor, after which the records that exist by now can be converted.
    pub(crate) fn present(&self) -> Present {
        self.take_anchor(false)
    }

    fn take_anchor(&self, is_lasting: bool) -> Present {
        let eras = &mut *lock(&self.eras);
        if let Some(clocks) = &self.clocks
            && !eras.current.extend(clocks.anchor(), is_lasting)
        {
            eras.begin_next(clocks.measure());
        }
        let Eras { current, jumps, .. } = eras;
        let (ns, rate, steady_since) = (self.end_of(current), current.rate, current.first().ns);
        Present { ns, rate, jumps: *jumps, steady_since }
    }

    pub(crate) fn now(&self) -> u64 {
        self.clocks.as_ref().map_or(FOREVER_NS, |clocks| clocks.anchor().ns)
    }

    fn end_of(&self, current: &Era) -> u64 {
        if self.is_of_this_boot() { current.last().ns } else { FOREVER_NS }
    }

    pub(crate) fn latest(&self) -> Anchor {
        lock(&self.eras).current.last()
    }

    /// Adds the time that `ticks` has in each era that can have had it, oldest era first.
    pub(crate) fn add_candidates(&self, ticks: u64, candidates: &mut Vec<Candidate>) {
        let Eras { past, current, .. } = &*lock(&self.eras);
        let mut begin = self.earliest_ns;
        for (index, era) in past.iter().chain([current]).enumerate() {
            let later_eras = past.len() - index;
            let end = match later_eras {
                0 => self.end_of(current),
                _ => past.get(index + 1).unwrap_or(current).first().ns,
            };
            candidates.extend(era.candidate(ticks, begin..end, later_eras));
            begin = era.last().ns;
        }
    }

    /// How far the wall clock has moved against the trace's clock, if that is a second or more.
    pub(crate) fn wall_clock_move_ns(&self) -> Option<i64> {
        let moved_ns = clock::epoch_offset().saturating_sub(self.start.epoch_offset_ns);
        (self.is_of_this_boot() && moved_ns.unsigned_abs() >= 1_000_000_000).then_some(moved_ns)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{SECOND, Simulated};

    fn times(timeline: &Timeline, ticks: u64) -> Vec<u64> {
        let mut candidates = Vec::new();
        timeline.add_candidates(ticks, &mut candidates);
        candidates.iter().map(|candidate| candidate.ns).collect()
    }

    #[test]
    fn ten_minutes_of_history_survive_ntp_and_a_thousand_conversions_a_second() {
        let (clocks, timeline) = Simulated::start();
        let mut moments = Vec::new();
        for ms in 0..600_000 {
            // In every other 8 seconds, NTP makes the clock 500 ppm fast.
            clocks.advance(2_000_000, 1_000_000 + ms / 8000 % 2 * 500);
            if ms % 400 == 399 {
                timeline.tick();
            }
            timeline.present();
            moments.extend((ms % 1000 == 123).then(|| clocks.anchor()));
        }
        for Anchor { ticks, ns } in moments {
            assert!(matches!(times(&timeline, ticks)[..], [time] if time.abs_diff(ns) < 10));
        }
        assert_eq!(timeline.present().jumps, 0);
    }

    #[test]
    fn a_day_of_ticks_takes_bounded_memory_and_keeps_the_beginning() {
        let (clocks, timeline) = Simulated::start();
        for _ in 0..216_000 {
            clocks.run(400_000_000);
            timeline.tick();
        }
        assert!(lock(&timeline.eras).current.old.len() < LASTING_ANCHORS);
        let Anchor { ticks, ns } = timeline.start.anchor;
        assert_eq!(times(&timeline, ticks), [ns]);
    }

    #[test]
    fn a_counter_that_never_runs_steadily_takes_bounded_memory() {
        let (clocks, timeline) = Simulated::start();
        for _ in 0..1000 {
            clocks.advance(0, SECOND);
            timeline.tick();
        }
        assert_eq!(timeline.present().jumps, 1000);
        assert!(lock(&timeline.eras).past.len() < ERAS);
    }

    #[test]
    fn ticks_from_before_the_trace_or_from_the_future_have_no_time() {
        let (clocks, timeline) = Simulated::start();
        let Anchor { ticks, ns } = clocks.anchor();
        assert!(times(&timeline, 0).is_empty() && times(&timeline, ticks + SECOND).is_empty());
        // Another CPU's counter may be a little ahead.
        assert_eq!(times(&timeline, ticks + 100), [ns + 50]);
    }

    #[test]
    fn an_earlier_boot_runs_on_at_its_last_known_rate() {
        let mut settings = Settings::default();
        settings.anchor = Anchor { ticks: 1000, ns: 50 };
        let (second, after_jump) =
            (Anchor { ticks: 801_000, ns: 200_050 }, Anchor { ticks: 50 * SECOND, ns: SECOND });
        let timeline = Timeline::of_past_boot(&settings, &[second]);
        assert_eq!(times(&timeline, 4_001_000), [1_000_050]);
        let timeline = Timeline::of_past_boot(&settings, &[second, after_jump]);
        assert_eq!(times(&timeline, 50 * SECOND - 4000), [SECOND - 1000]);
    }
}
