//! Finds out what blocked threads wait for, without stopping them.
//!
//! Switches say which threads are blocked, or else `proc_polling` does. A stack at every switch would
//! cost too much, so on each tick a few of those threads get a *look* through `/proc`. A wait that
//! has had one becomes an event when it ends.

pub mod call;
mod look;
mod memory;
mod proc_polling;
mod sockets;

use std::io;
use std::time::Duration;

use foldhash::HashMap;

use self::look::{Look, LookResult, Looker};
pub use self::proc_polling::ProcPolling;
use crate::kernel::{self, record::Stamp};
use crate::locations::Locations;
use crate::output::{Output, Wait};
use crate::process::Processes;
use crate::procfs::Schedstat;

pub const TICK: Duration = Duration::from_millis(2);
const TICK_NS: u64 = TICK.as_nanos() as u64;
/// Every wait of this length gets a look. Of the shorter ones, one on each tick does, since many
/// short waits add up too.
const LONG_NS: u64 = 1_000_000;
const OVERLOADED_LONG_NS: u64 = 3_000_000;
const LOOKS_PER_TICK: usize = 16;
/// So many of the latest short waits are tried, until one is still going on.
const SHORT_TRIES: usize = 3;
/// Idle threads make most short waits, so those in a futex or `epoll` get one chance in this many.
const SHORT_IDLE_ODDS: u64 = 8;

struct Blocked {
    pid: u32,
    /// `None` if it was before we came.
    began: Option<u64>,
    /// The time before this is in the trace already.
    reported_until: u64,
    look: Option<Box<Look>>,
    /// When it was woken, and by which process and thread.
    woken: Option<(u64, Option<(u32, u32)>)>,
}

#[derive(Default)]
pub struct Waits {
    /// By thread.
    blocked: HashMap<u32, Blocked>,
    /// Those that have had no look, each with the time since when it is known to be blocked.
    unseen: HashMap<u32, u64>,
    /// Looks that came after the wait that they were meant for. Each may have seen a later one.
    late: HashMap<u32, Box<Look>>,
    looker: Looker,
    ticks: u64,
    /// How early a wait may seem to end, and still have reached its deadline.
    clock_slack_ns: u64,
}

impl Waits {
    pub fn new(clock_slack_ns: u64) -> Self {
        Self { clock_slack_ns, ..Self::default() }
    }

    pub fn block(&mut self, Stamp { pid, tid, ts, .. }: Stamp) {
        let look = self.late.remove(&tid).filter(|look| ts <= look.since);
        if look.is_none() {
            self.unseen.insert(tid, ts);
        }
        self.blocked
            .insert(tid, Blocked { pid, began: Some(ts), reported_until: ts, look, woken: None });
    }

    /// For threads whose last switch we have not seen. A look tells which of them are blocked.
    pub fn may_be_blocked(&mut self, pid: u32, threads: impl Iterator<Item = u32>) {
        let now = kernel::now();
        for tid in threads {
            let blocked =
                Blocked { pid, began: None, reported_until: now, look: None, woken: None };
            self.blocked.insert(tid, blocked);
            self.unseen.insert(tid, now);
        }
    }

    pub fn wake(&mut self, tid: u32, ts: u64, waker: Option<(u32, u32)>) {
        if let Some(blocked) = self.blocked.get_mut(&tid) {
            blocked.woken.get_or_insert((ts, waker));
        }
    }

    pub fn forget(&mut self, tid: u32) {
        self.blocked.remove(&tid);
        self.late.remove(&tid);
        self.unseen.remove(&tid);
    }

    /// The thread has a CPU again.
    pub fn resume(&mut self, end: Stamp, output: &mut Output) {
        self.unseen.remove(&end.tid);
        let Some(blocked) = self.blocked.remove(&end.tid) else { return };
        let Some(mut look) = blocked.look else { return };
        if look.ts > end.ts {
            if !look.call.name.is_empty() {
                // It was reckoned from the beginning of this wait.
                look.call.deadline = None;
                self.late.insert(end.tid, look);
            }
            return;
        }
        let duration = end.ts.saturating_sub(blocked.reported_until);
        let ready = match blocked.woken {
            Some((ts, _)) => end.ts.saturating_sub(ts),
            None => look.ready_before(end.ts, || Schedstat::of(end.pid, end.tid)),
        };
        let is_past = |deadline| end.ts + self.clock_slack_ns >= deadline;
        output.wait(Wait {
            end,
            duration,
            ready: ready.min(duration),
            waker: blocked.woken.and_then(|(_, waker)| waker),
            timed_out: look.call.is_timer || look.call.deadline.is_some_and(is_past),
            call: &look.call,
            stack: &look.stack,
        });
    }

    /// Reports the waits that still go on, as far as they have come.
    pub fn report_until(&mut self, ts: u64, output: &mut Output) {
        for (&tid, blocked) in &mut self.blocked {
            let Some(look) = blocked.look.as_deref().filter(|look| look.ts <= ts) else { continue };
            let duration = ts.saturating_sub(std::mem::replace(&mut blocked.reported_until, ts));
            if duration > 0 {
                let (end, call, stack) = (Stamp::at(blocked.pid, tid, ts), &look.call, &look.stack);
                let (ready, timed_out) =
                    (if call.name.is_empty() { duration } else { 0 }, call.is_timer);
                output.wait(Wait { end, duration, ready, waker: None, timed_out, call, stack });
            }
        }
    }

    /// Gives the first process at which we may not look, if there is one.
    pub fn look_around(
        &mut self,
        processes: &mut Processes,
        locations: &mut Locations,
    ) -> Option<(u32, io::Error)> {
        self.ticks += 1;
        let now = kernel::now();
        let mut unseen = Vec::from_iter(self.unseen.iter().map(|(&tid, &since)| (since, tid)));
        unseen.sort_unstable();
        let long_ns = if self.looker.is_overloaded() { OVERLOADED_LONG_NS } else { LONG_NS };
        let (long, short) = unseen.split_at(unseen.partition_point(|it| it.0 + long_ns <= now));
        let wants_idle = self.ticks.is_multiple_of(SHORT_IDLE_ODDS);
        // These come first, since they will not last.
        let short = short.iter().rev().take(SHORT_TRIES).map(|it| (it.1, true));
        let long = long.iter().take(LOOKS_PER_TICK).map(|it| (it.1, false));
        let (mut refusal, mut has_seen_short) = (None, false);
        for (tid, is_short) in short.chain(long) {
            if is_short && has_seen_short {
                continue;
            }
            let Some(blocked) = self.blocked.get_mut(&tid) else { continue };
            let (pid, began) = (blocked.pid, blocked.began);
            match self.looker.look((pid, tid), began, wants_idle || !is_short, processes, locations)
            {
                Ok(LookResult::PassedOver) => continue,
                Ok(LookResult::Runnable(_)) if began.is_none() => {}
                Ok(LookResult::Blocked(look) | LookResult::Runnable(look)) => {
                    blocked.look = Some(look)
                }
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    refusal = Some((pid, error));
                }
                // It has ended.
                Err(_) => {}
            }
            self.unseen.remove(&tid);
            has_seen_short |= is_short;
        }
        refusal
    }
}
