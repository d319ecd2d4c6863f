//! Looks in `/proc` for the family's processes that have not joined the trace.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use nix::time::ClockId;
use ust_abi::spec::State;
use ust_consumerd::recording::{Join, Joined};
use ust_control::{procfs, segments_of};
use ust_ctf::account::{Gap, GapKind};

use super::Session;

/// While a recording starts, a process that lacks the trace may fork others that lack it.
const MOST_FIRST_SCANS: usize = 8;
pub const LEAST_PAUSE: Duration = Duration::from_millis(200);
/// A scan of `/proc` is followed by a pause this many times as long, of two seconds at most.
const SCAN_REST: u32 = 1000;
/// Among hundreds of processes a scan every two seconds would be the recorder's main cost. So the pause
/// is never less than this many times the scan, up to the limit below.
const LEAST_SCAN_REST: u32 = 400;
const LONGEST_SCAN_REST: Duration = Duration::from_secs(10);

impl Session {
    pub(super) fn scan_until_settled(&mut self) {
        for _ in 0..MOST_FIRST_SCANS {
            if self.scan(false) == 0 {
                break;
            }
        }
    }

    /// Finds the processes that could not join by themselves: those that were there before us,
    /// have exec'd without our environment, or cannot reach our socket. Says how many there were.
    pub(super) fn scan(&mut self, is_late: bool) -> usize {
        let (began, followed) = (cpu_time(), HashSet::<u32>::from_iter(self.recording.pids()));
        let (family, mut installed) = (self.family.pids(), 0);
        if self.follows_descendants {
            self.family.keep(family.iter().copied());
        }
        if let Some(launched) = self.launched.as_mut().filter(|it| !it.has_noticed_lttng) {
            let unseen = family.iter().copied().filter(|pid| !followed.contains(pid));
            if let Some(notice) = launched.drop_in.notice_among(unseen) {
                launched.has_noticed_lttng = true;
                self.recording.warn(notice);
            }
        }
        for segment in
            family.into_iter().filter(|pid| !followed.contains(pid)).flat_map(segments_of)
        {
            let pid = segment.pid;
            let is_left_out = is_late
                && segment.trace(self.recording.uuid).is_none()
                && self.is_stopped_above(pid);
            let how = if is_left_out { Join::AsItIs } else { Join::Install };
            match self.recording.join(segment, how) {
                Ok(Joined::Installed) if is_late => {
                    let reason = format!(
                        "process {pid} could not join the trace by itself, so its events until it was found are not recorded"
                    );
                    self.recording.report_gap(Gap::of_process(GapKind::ProcessLate, pid, reason));
                }
                Ok(Joined::Installed) => installed += 1,
                Ok(_) => {}
                Err(error) => self.recording.report_missed(pid, &format!("{error:#}")),
            }
        }
        let took = cpu_time().saturating_sub(began);
        let rest =
            (took * SCAN_REST).clamp(LEAST_PAUSE, 10 * LEAST_PAUSE).max(took * LEAST_SCAN_REST);
        self.next_scan = Instant::now() + rest.min(LONGEST_SCAN_REST);
        installed
    }

    /// Whether someone has stopped the trace in the nearest ancestor that has it.
    fn is_stopped_above(&self, pid: u32) -> bool {
        let mut above = procfs::ancestors(pid).into_iter().flat_map(segments_of);
        let nearest = above.find_map(|segment| segment.trace(self.recording.uuid));
        nearest.is_some_and(|trace| trace.spec.settings.state() == State::Stopped)
    }
}

/// That of this thread.
fn cpu_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().map_or(Duration::ZERO, Duration::from)
}
