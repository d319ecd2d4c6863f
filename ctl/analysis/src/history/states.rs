//! Turns switches into what a thread was doing between them.
//!
//! That is sound only where the trace has every switch, which its journal says. Outside of that
//! time a thread has no state at all, so a missing switch never reads as running.

use foldhash::HashMap;
use ust_ctf::{Event, Reader};
use ust_requests::Kind;

use super::{State, TimeRange, Track};
use crate::catalog::Catalog;
use crate::sched;

/// For each recording, the times in which it has every switch.
pub struct SwitchCoverage {
    by_recording: HashMap<u32, Covered>,
    /// Otherwise the last switches may be missing, while later markers are there.
    is_closed: bool,
}

struct Covered {
    times: Track<()>,
    /// `--max-size` has deleted some of the oldest switches, and nothing says up to when.
    has_lost_its_start: bool,
}

impl SwitchCoverage {
    pub fn of(catalog: &Catalog, reader: &Reader) -> Self {
        let totals = reader.totals();
        let mut by_recording = HashMap::<u32, (Vec<TimeRange>, bool)>::default();
        for (index, trace) in reader.traces().iter().enumerate() {
            let (times, has_lost_its_start) =
                by_recording.entry(catalog.recording(index)).or_default();
            let (header, stated) = (&trace.journal.header, &trace.journal.coverage);
            *has_lost_its_start |= trace.has_lost_its_start();
            for (&since, coverage) in stated.iter().filter(|it| it.1.switches) {
                // A sampler that was killed has no end. It was gone before the next one came.
                let next = stated.range(since..).nth(1).map(|it| it.0);
                times.push(
                    (since..coverage.until.or(next.map(|it| it - 1)).unwrap_or(u64::MAX)).into(),
                );
            }
            // Format 1 says nothing, and put no switches in the snapshots of triggers.
            let has_all = catalog.has_switches() && !totals.by_marker.contains_key("sched/switch");
            if stated.is_empty()
                && has_all
                && !header.cut
                && (!header.snapshot || trace.journal.sampling.is_some())
            {
                times.push((0..u64::MAX).into());
            }
        }
        let covered = |(recording, (times, has_lost_its_start))| {
            (recording, Covered { times: Track::union(times), has_lost_its_start })
        };
        let by_recording = by_recording.into_iter().map(covered).collect();
        Self { by_recording, is_closed: totals.gaps.is_empty() }
    }

    fn around(&self, recording: u32, ts: u64) -> Option<TimeRange> {
        self.by_recording.get(&recording)?.times.around(ts)
    }

    /// The stretch that follows a thread's last switch, if no other comes within the coverage.
    pub fn end_of(&self, recording: u32, last: &LastSwitch) -> Option<(TimeRange, State)> {
        let (since, state) = last.switch?;
        let until = Some(self.around(recording, since)?.end).filter(|&end| end < u64::MAX);
        let until = until.unwrap_or(if self.is_closed { u64::MAX } else { last.seen_at });
        Some(((since..until).into(), state))
    }
}

#[derive(Default)]
pub struct LastSwitch {
    /// Its time, and the state that it put the thread in.
    switch: Option<(u64, State)>,
    /// The time of the thread's last sample or switch.
    seen_at: u64,
}

impl LastSwitch {
    /// Takes a switch or a sample. Gives the stretches that it completes.
    pub fn advance(
        &mut self,
        coverage: &SwitchCoverage,
        recording: u32,
        kind: Kind,
        event: &Event,
    ) -> [Option<(TimeRange, State)>; 2] {
        let (ts, cpu) = (event.ts, event.cpu);
        let Some(covered) = coverage.around(recording, ts) else { return [None; 2] };
        let mut completed = [None; 2];
        if self.switch.is_none_or(|(since, _)| since < covered.start) {
            completed[0] = coverage.end_of(recording, self);
            // It has not switched since the coverage began, so it has been running all along.
            let is_whole = !coverage.by_recording[&recording].has_lost_its_start;
            let since = if is_whole { covered.start } else { ts };
            self.switch = (kind != Kind::SwitchIn).then_some((since, State::Running { cpu }));
        }
        self.seen_at = ts;
        let next = match sched::State::after(kind, event) {
            None => return completed,
            Some(sched::State::Running) => State::Running { cpu },
            Some(sched::State::Preempted) => State::Ready { cpu },
            Some(sched::State::Blocked) => State::Blocked(None),
        };
        let is_running = |state| matches!(state, State::Running { .. });
        // Two switches in the same direction have lost one between them.
        let last = self
            .switch
            .replace((ts, next))
            .filter(|&(_, last)| is_running(last) != is_running(next));
        completed[1] = last.map(|(since, state)| ((since..ts).into(), state));
        completed
    }
}

/// The latest markers that a thread hit after a silence. Polling finds the end of a wait a few
/// milliseconds late, and a marker shows that it was over by then.
#[derive(Default)]
pub struct Resumptions {
    last_event: u64,
    /// The latest is last.
    ends: [u64; 8],
}

impl Resumptions {
    const LEAST_NS: u64 = 1_000_000;

    pub fn add_event(&mut self, ts: u64) {
        if ts.saturating_sub(std::mem::replace(&mut self.last_event, ts)) >= Self::LEAST_NS {
            self.ends.rotate_left(1);
            self.ends[self.ends.len() - 1] = ts;
        }
    }

    pub fn end_within(&self, time: TimeRange) -> Option<u64> {
        self.ends.into_iter().find(|&ts| time.start < ts && ts < time.end)
    }
}
