//! Tells when no thread of a process can still be in the middle of a marker that it was in earlier.
//!
//! A write takes nanoseconds and never sleeps, so only a thread that is preempted or stopped stays
//! in one. Once each thread has been seen asleep, or has run for a while, every earlier write has
//! been finished or left for good. The exception is a signal handler that interrupts a write and then
//! sleeps or works for long. So this may guard a trace's events, but never the program's memory.

use crate::procfs::{self, ThreadState};

/// Far longer than a write, even one that takes a page fault.
const ENOUGH_CPU_NS: u64 = 200_000;

pub struct Quiescence {
    pid: u32,
    /// The threads that have yet to move on, with the CPU time that each had at the start.
    awaited: Vec<(u32, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Reached,
    Pending,
    /// A thread is stopped, so there is no telling when.
    Stopped,
}

impl Quiescence {
    /// Of the writes that are under way now.
    pub fn from_now(pid: u32) -> Self {
        let is_frozen = procfs::is_frozen(pid);
        let awake = procfs::threads(pid).filter(|&tid| {
            is_frozen || procfs::thread_state(pid, tid) != ThreadState::AsleepOrGone
        });
        let with_time = |tid| (tid, procfs::thread_cpu_ns(pid, tid).unwrap_or(0));
        Self { pid, awaited: awake.map(with_time).collect() }
    }

    pub fn check(&mut self) -> Progress {
        if !self.awaited.is_empty() && procfs::is_frozen(self.pid) {
            return Progress::Stopped;
        }
        let (pid, mut is_stopped) = (self.pid, false);
        self.awaited.retain(|&(tid, before)| {
            let state = procfs::thread_state(pid, tid);
            let has_run =
                || procfs::thread_cpu_ns(pid, tid).is_some_and(|now| now > before + ENOUGH_CPU_NS);
            let has_moved_on = state == ThreadState::AsleepOrGone || has_run();
            is_stopped |= !has_moved_on && state == ThreadState::Stopped;
            !has_moved_on
        });
        match (self.awaited.is_empty(), is_stopped) {
            (true, _) => Progress::Reached,
            (false, true) => Progress::Stopped,
            (false, false) => Progress::Pending,
        }
    }
}
