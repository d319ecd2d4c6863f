//! Converts TSC ticks to `CLOCK_MONOTONIC`, by interpolating between *anchors*: readings of both
//! clocks at one moment.

use std::collections::VecDeque;
use std::sync::Mutex;

use ust_abi::spec::Anchor;

use crate::{clock, lock};

/// Beyond this many lasting anchors, every other one in the older half is dropped.
const LASTING_ANCHORS: usize = 4096;
/// An anchor that was taken to convert an event is kept for this long.
const RECENT_NS: u64 = 2_000_000_000;
/// How far outside the anchors a real reading can be: CPUs' counters differ a little.
const SLACK_TICKS: u64 = 1 << 20;

/// Converts the ticks between two anchors.
#[derive(Clone, Copy, Debug, Default)]
pub struct Line {
    from: Anchor,
    ticks: u64,
    /// Nanoseconds a tick, in 2^-40.
    slope: u64,
}

impl Line {
    fn between(from: Anchor, to: Anchor) -> Self {
        let ticks = to.ticks - from.ticks;
        Self {
            from,
            ticks,
            slope: ((u128::from(to.ns - from.ns) << 40) / u128::from(ticks)) as u64,
        }
    }

    #[inline]
    fn convert(&self, ticks: u64) -> Option<u64> {
        let elapsed = ticks.wrapping_sub(self.from.ticks);
        (elapsed < self.ticks).then(|| {
            self.from.ns.wrapping_add(((u128::from(elapsed) * u128::from(self.slope)) >> 40) as u64)
        })
    }
}

/// One rising map from ticks to nanoseconds for a whole recording.
///
/// It only ever interpolates: a reading beyond the last anchor takes a new one. So it needs no
/// calibration, follows NTP, and keeps the order of events from different CPUs. Only the anchors of
/// [`Timeline::tick`] last, so the history does not depend on how many processes there are.
pub struct Timeline {
    anchors: Mutex<Anchors>,
    /// Reads both clocks. `None` if the ticks are from an earlier boot.
    read_clocks: Option<Box<dyn Fn() -> Anchor + Send + Sync>>,
}

/// In time order, with all of `old` before all of `recent`.
#[derive(Default)]
struct Anchors {
    old: Vec<Anchor>,
    /// Each says whether it is to last.
    recent: VecDeque<(Anchor, bool)>,
}

impl Anchors {
    fn get(&self, index: usize) -> Option<Anchor> {
        match index.checked_sub(self.old.len()) {
            None => Some(self.old[index]),
            Some(index) => Some(self.recent.get(index)?.0),
        }
    }

    fn last(&self) -> Option<Anchor> {
        self.recent.back().map(|&(anchor, _)| anchor).or(self.old.last().copied())
    }

    /// The anchors on each side of `ticks`.
    fn around(&self, ticks: u64) -> (Option<Anchor>, Option<Anchor>) {
        let after = self.old.partition_point(|anchor| anchor.ticks <= ticks)
            + self.recent.partition_point(|(anchor, _)| anchor.ticks <= ticks);
        (after.checked_sub(1).and_then(|before| self.get(before)), self.get(after))
    }

    fn push(&mut self, now: Anchor, is_lasting: bool) {
        if self.last().is_none_or(|last| last.ticks < now.ticks && last.ns <= now.ns) {
            self.recent.push_back((now, is_lasting));
        }
        let is_old = |(anchor, _): &mut (Anchor, bool)| anchor.ns + RECENT_NS < now.ns;
        while let Some((anchor, is_lasting)) = self.recent.pop_front_if(is_old) {
            self.old.extend(is_lasting.then_some(anchor));
        }
        if self.old.len() >= LASTING_ANCHORS {
            let mut keep = (0..).map(|index| index % 2 == 0 || index > LASTING_ANCHORS / 2);
            self.old.retain(|_| keep.next() == Some(true));
        }
    }
}

impl Timeline {
    /// `first` is from before the trace's first event.
    pub fn since(first: Anchor) -> Self {
        Self::with_clocks(first, clock::anchor)
    }

    fn with_clocks(first: Anchor, read: impl Fn() -> Anchor + Send + Sync + 'static) -> Self {
        let now = read();
        let is_earlier = first.ticks < now.ticks && first.ns < now.ns;
        let old = is_earlier.then_some(first).into_iter().chain([now]).collect();
        let anchors = Mutex::new(Anchors { old, ..Anchors::default() });
        Self { anchors, read_clocks: Some(Box::new(read)) }
    }

    /// For ticks from an earlier boot. Time is taken to run from `first` on as it did between the
    /// two anchors of `rate`.
    pub fn of_past_boot(first: Anchor, rate: [Anchor; 2]) -> Self {
        const FAR_TICKS: u64 = 1 << 56;
        let [from, to] = rate;
        let far_ns = u128::from(FAR_TICKS) * u128::from(to.ns - from.ns)
            / u128::from(to.ticks - from.ticks).max(1);
        let far = Anchor {
            ticks: first.ticks.saturating_add(FAR_TICKS),
            ns: first.ns.saturating_add(far_ns as u64),
        };
        let anchors = Mutex::new(Anchors { old: vec![first, far], ..Anchors::default() });
        Self { anchors, read_clocks: None }
    }

    /// Takes an anchor that lasts. A recording does so a few times a second.
    pub fn tick(&self) {
        if let Some(read) = &self.read_clocks {
            let mut anchors = lock(&self.anchors);
            anchors.push(read(), true);
        }
    }

    pub fn latest(&self) -> Anchor {
        lock(&self.anchors).last().unwrap_or_default()
    }

    /// `None` for ticks that no event of the recording can have. `line` remembers the last answer.
    #[inline]
    pub(crate) fn convert(&self, ticks: u64, line: &mut Line) -> Option<u64> {
        line.convert(ticks).or_else(|| self.convert_afresh(ticks, line))
    }

    #[cold]
    fn convert_afresh(&self, ticks: u64, line: &mut Line) -> Option<u64> {
        let mut anchors = lock(&self.anchors);
        if let Some(read) = &self.read_clocks
            && anchors.last()?.ticks <= ticks
        {
            anchors.push(read(), false);
        }
        match anchors.around(ticks) {
            (Some(from), Some(to)) => {
                *line = Line::between(from, to);
                line.convert(ticks)
            }
            (from, to) => {
                let edge = from.or(to)?;
                (edge.ticks.abs_diff(ticks) < SLACK_TICKS).then_some(edge.ns)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::AtomicU64;
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;

    const SECOND: u64 = 1_000_000_000;

    /// Two ticks a nanosecond, against a clock that NTP makes 500 ppm fast in every other 8 seconds.
    fn at(ticks: u64) -> Anchor {
        let (periods, rest) = (ticks / 2 / (16 * SECOND), ticks / 2 % (16 * SECOND));
        Anchor { ticks, ns: ticks / 2 + (periods * 8 * SECOND + rest.min(8 * SECOND)) / 2000 }
    }

    fn simulated() -> (Timeline, Arc<AtomicU64>) {
        let ticks = Arc::new(AtomicU64::new(2 * SECOND));
        let read = Arc::clone(&ticks);
        (Timeline::with_clocks(at(SECOND), move || at(read.load(Relaxed))), ticks)
    }

    #[test]
    fn ten_minutes_of_history_survive_a_thousand_conversions_a_second() {
        let (timeline, ticks) = simulated();
        for ms in 1001..600_000 {
            ticks.store(2_000_000 * ms, Relaxed);
            if ms % 400 == 0 {
                timeline.tick();
            }
            timeline.convert(2_000_000 * ms - 1, &mut Line::default()).unwrap();
        }
        for ticks in (2..600).map(|second| 2 * SECOND * second + 123_456_789) {
            let ns = timeline.convert(ticks, &mut Line::default()).unwrap();
            assert!(ns.abs_diff(at(ticks).ns) < 10, "{ns} at {:?}", at(ticks));
        }
    }

    #[test]
    fn a_day_of_ticks_takes_bounded_memory_and_keeps_the_beginning() {
        let (timeline, ticks) = simulated();
        for step in 3..216_000 {
            ticks.store(800_000_000 * step, Relaxed);
            timeline.tick();
        }
        assert!(lock(&timeline.anchors).old.len() < LASTING_ANCHORS);
        assert_eq!(timeline.convert(SECOND, &mut Line::default()), Some(at(SECOND).ns));
    }

    #[test]
    fn ticks_from_before_the_trace_or_from_the_future_have_no_time() {
        let (timeline, _) = simulated();
        let convert = |ticks| timeline.convert(ticks, &mut Line::default());
        assert_eq!([0, 3 * SECOND].map(convert), [None, None]);
        // Another CPU's counter may be a little ahead.
        assert_eq!(convert(2 * SECOND + 100), Some(at(2 * SECOND).ns));
    }

    #[test]
    fn an_earlier_boot_runs_on_at_its_last_known_rate() {
        let anchors = [Anchor { ticks: 1000, ns: 50 }, Anchor { ticks: 5000, ns: 1050 }];
        let timeline = Timeline::of_past_boot(anchors[0], anchors);
        assert_eq!(timeline.convert(401_000, &mut Line::default()), Some(100_050));
    }
}
