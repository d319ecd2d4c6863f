//! Follows threads by reading `/proc` on each tick, where perf events are forbidden.
//!
//! A thread whose scheduler counts have not changed since it was seen blocked is still in the same
//! wait. So a wait is known to within a tick at either end.

use std::fs::File;

use foldhash::HashMap;

use super::{TICK_NS, Waits};
use crate::kernel;
use crate::kernel::record::{Region, Stamp};
use crate::output::{Output, Run};
use crate::process::Processes;
use crate::procfs::{self, Blockage, Schedstat};

/// Polling gets one part in this many of a CPU, so many threads are polled less often.
const TIME_SHARE: u64 = 20;
/// How many polls pass before new threads are looked for, and before new libraries are.
const POLLS_PER_THREAD_LIST: u64 = 4;
const POLLS_PER_MAPS: u64 = 128;
/// A thread that has just started may be about to name itself.
const POLLS_UNTIL_NAMED: u64 = 8;

#[derive(Clone, Copy)]
enum State {
    Unknown,
    Blocked,
    Runnable { since: u64, then: Schedstat },
}

struct PolledThread {
    schedstat: File,
    counts: Schedstat,
    state: State,
    polls: u64,
}

#[derive(Default)]
struct PolledProcess {
    regions: Vec<Region>,
    threads: HashMap<u32, PolledThread>,
    polls: u64,
}

#[derive(Default)]
pub struct ProcPolling {
    processes: HashMap<u32, PolledProcess>,
    last: u64,
    next: u64,
}

impl ProcPolling {
    /// How much later than its true beginning a wait may be found.
    pub const SLACK_NS: u64 = 2 * TICK_NS;

    /// For a process that is new, or may have run `exec`.
    pub fn add(&mut self, pid: u32) {
        self.processes.entry(pid).or_default().polls = 0;
    }

    pub fn poll(&mut self, processes: &mut Processes, waits: &mut Waits, output: &mut Output) {
        let now = kernel::now();
        if now < self.next {
            return;
        }
        // If we come late, nothing is known of most of the time between.
        let (last, changed_at) = (self.last, now.min(self.last + Self::SLACK_NS));
        let mut cost = 0;
        self.processes.retain(|&pid, process| {
            process.take_stock(pid, now, processes);
            let began = kernel::now();
            process.threads.retain(|&tid, thread| {
                let at = |ts| Stamp::at(pid, tid, ts);
                let is_alive =
                    thread.poll([last, changed_at, now].map(at), waits, output).is_some();
                if !is_alive {
                    thread.end_state(at(last), at(changed_at), waits, output);
                    processes.exit(pid, tid, now);
                }
                is_alive
            });
            cost += kernel::now() - began;
            !process.threads.is_empty()
        });
        (self.last, self.next) = (now, now + cost * TIME_SHARE);
    }

    /// Reports what has been seen of the threads that are runnable. Gives the time of the last poll.
    pub fn report(&mut self, output: &mut Output) -> u64 {
        for (&pid, process) in &mut self.processes {
            for (&tid, thread) in &mut process.threads {
                if let State::Runnable { since, then } = thread.state {
                    thread.report_run(since, then, Stamp::at(pid, tid, self.last), output);
                    thread.state = State::Runnable { since: self.last, then: thread.counts };
                }
            }
        }
        self.last
    }
}

impl PolledProcess {
    fn take_stock(&mut self, pid: u32, now: u64, processes: &mut Processes) {
        // A program that has just started is still loading its libraries.
        if self.polls.is_multiple_of(POLLS_PER_MAPS) || self.polls.is_power_of_two() {
            let regions = procfs::regions(self.threads.keys().next().copied().unwrap_or(pid));
            if regions != self.regions || !processes.is_live(pid) {
                processes.read_from_proc(pid, if self.regions.is_empty() { 0 } else { now });
                self.regions = regions;
            }
        }
        if self.polls.is_multiple_of(POLLS_PER_THREAD_LIST) {
            for tid in procfs::threads(pid) {
                if !self.threads.contains_key(&tid)
                    && let Ok(schedstat) = Schedstat::open(pid, tid)
                {
                    let (counts, state) = (Schedstat::default(), State::Unknown);
                    self.threads.insert(tid, PolledThread { schedstat, counts, state, polls: 0 });
                }
            }
        }
        for (&tid, thread) in &self.threads {
            if [0, POLLS_UNTIL_NAMED].contains(&thread.polls)
                && let Some(name) = procfs::thread_name(pid, tid)
                && processes.thread_name(pid, tid) != Some(&name)
            {
                processes.name(pid, tid, name);
            }
        }
        self.polls += 1;
    }
}

impl PolledThread {
    /// Takes the times of the last poll, of any change since, and of this poll. `None` if the thread
    /// has ended.
    fn poll(
        &mut self,
        [last, changed_at, now]: [Stamp; 3],
        waits: &mut Waits,
        output: &mut Output,
    ) -> Option<()> {
        self.polls += 1;
        let counts = Schedstat::read(&self.schedstat)?;
        if matches!(self.state, State::Blocked) && counts == self.counts {
            return Some(());
        }
        // If we may not read this, the look that follows says so.
        let is_runnable = matches!(Blockage::of(now.pid, now.tid), Ok(None));
        if !(is_runnable && matches!(self.state, State::Runnable { .. })) {
            self.end_state(last, changed_at, waits, output);
            self.state = match is_runnable {
                true => State::Runnable { since: now.ts, then: counts },
                false => State::Blocked,
            };
        }
        if !is_runnable {
            waits.block(now);
        }
        self.counts = counts;
        Some(())
    }

    fn end_state(&self, last: Stamp, changed_at: Stamp, waits: &mut Waits, output: &mut Output) {
        match self.state {
            State::Unknown => {}
            State::Blocked => waits.resume(changed_at, output),
            State::Runnable { since, then } => self.report_run(since, then, last, output),
        }
    }

    fn report_run(&self, since: u64, then: Schedstat, end: Stamp, output: &mut Output) {
        let duration = end.ts.saturating_sub(since);
        let ready = self.counts.ready_ns.saturating_sub(then.ready_ns).min(duration);
        let running = self.counts.running_ns.saturating_sub(then.running_ns);
        // Otherwise it was blocked between the polls.
        if duration > 0 && running + ready >= duration / 4 * 3 {
            output.run(Run { end, duration, ready });
        }
    }
}
