//! The clocks, and the conversion of ticks to `CLOCK_MONOTONIC`.

use std::sync::Mutex;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use ust_abi::spec::Anchor;

use crate::lock;

/// Beyond this many anchors, the older half is thinned.
const ANCHORS: usize = 4096;
/// How far outside the anchors a real reading can be: CPUs' counters differ a little.
const SLACK_TICKS: u64 = 1 << 20;

fn read(clock: ClockId) -> u64 {
    clock_gettime(clock).map_or(0, |now| Duration::from(now).as_nanos() as u64)
}

/// `CLOCK_MONOTONIC`, in nanoseconds.
pub fn now() -> u64 {
    read(ClockId::CLOCK_MONOTONIC)
}

pub fn since_boot() -> u64 {
    read(ClockId::CLOCK_BOOTTIME)
}

/// Wall-clock time less `CLOCK_MONOTONIC`.
pub fn epoch_offset() -> i64 {
    read(ClockId::CLOCK_REALTIME).wrapping_sub(now()) as i64
}

fn ticks() -> u64 {
    cfg_select! {
        any(target_arch = "x86", target_arch = "x86_64") => {
            let (low, high): (u32, u32);
            // SAFETY: it only writes the two registers.
            unsafe { std::arch::asm!("lfence", "rdtsc", out("eax") low, out("edx") high, options(nostack)) };
            u64::from(high) << 32 | u64::from(low)
        }
        _ => { now() }
    }
}

/// Both clocks now: the tightest of a few tries, since any may be interrupted.
pub fn anchor() -> Anchor {
    let attempt = |_| {
        let (before, ns, after) = (ticks(), now(), ticks());
        (after.wrapping_sub(before), Anchor { ticks: before.midpoint(after), ns })
    };
    (0..3).map(attempt).min_by_key(|attempt| attempt.0).map(|attempt| attempt.1).unwrap_or_default()
}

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
/// calibration, follows NTP, and keeps the order of events from different CPUs.
#[derive(Debug)]
pub struct Timeline {
    anchors: Mutex<Vec<Anchor>>,
    /// The ticks are from this boot.
    is_live: bool,
}

impl Timeline {
    pub fn since(first: Anchor) -> Self {
        let now = anchor();
        let earlier = first.ticks < now.ticks && first.ns < now.ns;
        Self {
            anchors: Mutex::new(earlier.then_some(first).into_iter().chain([now]).collect()),
            is_live: true,
        }
    }

    /// For ticks from an earlier boot, of which only these anchors are left. Time after them is
    /// taken to run as it did between them or, failing that, as it does now.
    pub fn of_past_boot(first: Anchor, last: Anchor) -> Self {
        let (from, to) = if first.ticks < last.ticks && first.ns < last.ns {
            (first, last)
        } else {
            (anchor(), (std::thread::sleep(Duration::from_millis(50)), anchor()).1)
        };
        const FAR_TICKS: u64 = 1 << 56;
        let far_ns = u128::from(FAR_TICKS) * u128::from(to.ns - from.ns)
            / u128::from(to.ticks - from.ticks).max(1);
        let far = Anchor {
            ticks: first.ticks.saturating_add(FAR_TICKS),
            ns: first.ns.saturating_add(far_ns as u64),
        };
        Self { anchors: Mutex::new(vec![first, far]), is_live: false }
    }

    /// Takes an anchor.
    pub fn renew(&self) -> Anchor {
        let mut anchors = lock(&self.anchors);
        let now = anchor();
        if self.is_live
            && anchors.last().is_none_or(|last| last.ticks < now.ticks && last.ns <= now.ns)
        {
            if anchors.len() == ANCHORS {
                let mut keep = (0..).map(|index| index % 2 == 0 || index > ANCHORS / 2);
                anchors.retain(|_| keep.next() == Some(true));
            }
            anchors.push(now);
        }
        now
    }

    /// `None` for ticks that no event of the recording can have. `line` remembers the last answer.
    #[inline]
    pub fn convert(&self, ticks: u64, line: &mut Line) -> Option<u64> {
        line.convert(ticks).or_else(|| self.convert_afresh(ticks, line))
    }

    #[cold]
    fn convert_afresh(&self, ticks: u64, line: &mut Line) -> Option<u64> {
        if lock(&self.anchors).last()?.ticks <= ticks {
            self.renew();
        }
        let anchors = lock(&self.anchors);
        let after = anchors.partition_point(|anchor| anchor.ticks <= ticks);
        match (after.checked_sub(1).map(|before| anchors[before]), anchors.get(after).copied()) {
            (Some(from), Some(to)) => {
                *line = Line::between(from, to);
                line.convert(ticks)
            }
            (from, to) => from
                .or(to)
                .filter(|edge| edge.ticks.abs_diff(ticks) < SLACK_TICKS)
                .map(|edge| edge.ns),
        }
    }
}
