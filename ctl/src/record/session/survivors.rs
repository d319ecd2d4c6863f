//! The descendants that outlive a recording's command or targets.

use std::collections::BTreeSet;
use std::time::Duration;

use ust_control::procfs::{self, ProcessId, ThreadState};

use super::Session;

/// A command's descendants are named once they have stayed the same for this long. A program that
/// daemonizes may be about to fork again.
const STILLNESS: Duration = Duration::from_millis(40);
const MOST_STILLNESS_WAITS: usize = 10;

impl Session {
    /// Below `-p`, a child whose parent has just ended is known only once it has come to the inbox.
    pub(super) fn has_descendants(&mut self) -> bool {
        if !self.survivors().is_empty() {
            return true;
        }
        self.inbox.iter().for_each(|(inbox, _)| inbox.reception().catch_up());
        !self.survivors().is_empty() || self.recording.has_living_member()
    }

    /// The living processes of the family, and any others that are being recorded.
    fn survivors(&mut self) -> BTreeSet<u32> {
        const MOST_LISTINGS: usize = 100;
        let mut living = BTreeSet::new();
        for _ in 0..MOST_LISTINGS {
            self.launcher.reap();
            let listed = self.family.pids();
            let all = listed.iter().copied().chain(self.recording.pids());
            living.extend(all.filter(|&pid| ProcessId::find(pid).is_some()));
            // One that ended while it was being listed may have left a child, which is ours by now.
            if !living.is_empty() || listed.is_empty() {
                break;
            }
        }
        living
    }

    pub(super) fn name_survivors(&mut self) {
        let mut survivors = self.survivors();
        for _ in 0..MOST_STILLNESS_WAITS {
            if survivors.is_empty() || self.launched.is_none() {
                break;
            }
            std::thread::sleep(STILLNESS);
            let is_busy = |&pid: &u32| procfs::thread_state(pid, pid) == ThreadState::Awake;
            let before = std::mem::replace(&mut survivors, self.survivors());
            if before == survivors && !survivors.iter().any(is_busy) {
                break;
            }
        }
        let target = if self.launched.is_some() { "the command" } else { "its parent" };
        // Several warnings for many processes, since each has a bounded length.
        for pids in Vec::from_iter(survivors.iter().map(u32::to_string)).chunks(40) {
            let (list, option) = (pids.join(", "), pids.join(","));
            self.recording.warn(match pids {
                [_] => format!("process {list} outlives {target}, and is recorded no further; `ustctl record -p {option}` goes on, and `record --follow` would have waited"),
                _ => format!("processes {list} outlive {target}, and are recorded no further; `ustctl record -p PID` goes on, and `record --follow` would have waited"),
            });
        }
    }
}
