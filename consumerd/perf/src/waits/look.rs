//! One look at a blocked thread: its system call, and its stack.

use std::fs::File;
use std::io;

use foldhash::HashMap;

use super::call::Call;
use super::memory::Memory;
use super::sockets::Sockets;
use crate::kernel::record::Sample;
use crate::kernel::{self, registers::Registers};
use crate::locations::{Locations, Stack};
use crate::process::Processes;
use crate::procfs::{self, Blockage, Schedstat};

const STACK_COPY: usize = 32 << 10;
/// Linux gives out no id as high as this.
const PID_LIMIT: u32 = 1 << 22;
/// What is remembered of threads is forgotten after this time.
const PERIOD_NS: u64 = 1_000_000_000;
const REMEMBERED_THREADS: usize = 128;
/// A stack costs about 50 microseconds. After so many looks in one period, the looker is overloaded.
const LOOKS_PER_PERIOD: u32 = 1000;

pub struct Look {
    /// The call was read between these two times.
    pub since: u64,
    pub ts: u64,
    /// Its name is empty if the thread had been woken already.
    pub call: Call,
    pub stack: Stack,
    schedstat: Option<Schedstat>,
}

impl Look {
    /// How long the thread had waited for a CPU when it got one at `end`. Each of these is a lower
    /// bound: since its deadline, since we saw it runnable, and by the scheduler's own count.
    pub fn ready_before(&self, end: u64, now: impl FnOnce() -> Option<Schedstat>) -> u64 {
        let seen_runnable = self.call.name.is_empty().then_some(self.ts);
        let by_time = self.call.deadline.or(seen_runnable).map_or(0, |ts| end.saturating_sub(ts));
        let by_count =
            self.schedstat.and_then(|then| Some((then, now()?))).map_or(0, |(then, now)| {
                // It may have waited for a CPU again since `end`.
                let later = if now.slices > then.slices + 1 {
                    kernel::now().saturating_sub(end)
                } else {
                    0
                };
                now.ready_ns.saturating_sub(then.ready_ns).saturating_sub(later)
            });
        by_time.max(by_count)
    }
}

pub enum LookResult {
    Blocked(Box<Look>),
    /// It runs, or has been woken and lacks a CPU.
    Runnable(Box<Look>),
    /// It was not worth a look yet, or it ran meanwhile.
    PassedOver,
}

/// Where a thread has been found waiting. The idle threads of a pool are in the same place each time.
struct UsualWait {
    /// The stack pointer, the program counter, and the call's first argument.
    place: [u64; 3],
    stack: Stack,
    /// The last two looks agreed.
    is_confirmed: bool,
}

struct RememberedThread {
    syscall: File,
    usual: Option<UsualWait>,
}

#[derive(Default)]
pub struct Looker {
    sockets: Sockets,
    copy: Vec<u8>,
    threads: HashMap<u32, RememberedThread>,
    period: u64,
    /// In this period, and in the last.
    looks: [u32; 2],
}

impl Looker {
    /// Whether there are so many waits that a thread in its usual place is given its usual stack.
    pub fn is_overloaded(&self) -> bool {
        self.looks.iter().any(|&count| count >= LOOKS_PER_PERIOD)
    }

    /// `began` is when the thread blocked. Unless `wants_idle`, one that may well be idle is passed over.
    pub fn look(
        &mut self,
        (pid, tid): (u32, u32),
        began: Option<u64>,
        wants_idle: bool,
        processes: &mut Processes,
        locations: &mut Locations,
    ) -> io::Result<LookResult> {
        let period = kernel::now() / PERIOD_NS;
        if std::mem::replace(&mut self.period, period) != period {
            self.threads.clear();
            self.looks = [0, self.looks[0]];
        }
        let mut thread = match self.threads.remove(&tid) {
            Some(thread) => thread,
            None => RememberedThread { syscall: Blockage::open(pid, tid)?, usual: None },
        };
        let result =
            self.look_at(&mut thread, (pid, tid), began, wants_idle, processes, locations)?;
        if self.threads.len() < REMEMBERED_THREADS {
            self.threads.insert(tid, thread);
        }
        Ok(result)
    }

    fn look_at(
        &mut self,
        thread: &mut RememberedThread,
        (pid, tid): (u32, u32),
        began: Option<u64>,
        wants_idle: bool,
        processes: &mut Processes,
        locations: &mut Locations,
    ) -> io::Result<LookResult> {
        let (since, blockage, ts) =
            (kernel::now(), Blockage::read(&thread.syscall)?, kernel::now());
        let Some(blockage) = blockage else {
            let (call, stack) = (Call::default(), Stack::new());
            let look = || Look { since, ts, call, stack, schedstat: Schedstat::of(pid, tid) };
            return Ok(if wants_idle {
                LookResult::Runnable(look().into())
            } else {
                LookResult::PassedOver
            });
        };
        let (Blockage { pc, sp, arguments, .. }, may_be_idle) =
            (blockage, Call::may_be_idle(&blockage));
        if pc == 0 {
            return Err(io::Error::other("it is a thread of the kernel"));
        }
        if !wants_idle && may_be_idle {
            return Ok(LookResult::PassedOver);
        }
        let is_overloaded = self.is_overloaded();
        let is_thread = |other| {
            // One that has only just started is not known yet, and most likely has a higher id.
            let is_new = || (pid..PID_LIMIT).contains(&other) && procfs::has_thread(pid, other);
            other != tid
                && (processes.thread_name(pid, other).is_some() || (!is_overloaded && is_new()))
        };
        let call = Call::decode(&blockage, tid, began, is_thread, &mut self.sockets);
        let place = [sp, pc, arguments[0]];
        let usual = thread.usual.as_ref().filter(|usual| usual.place == place);
        self.looks[0] += 1;
        if let Some(usual) =
            usual.filter(|usual| usual.is_confirmed && may_be_idle && is_overloaded)
        {
            let stack = usual.stack.clone();
            return Ok(LookResult::Blocked(
                Look { since, ts, call, stack, schedstat: None }.into(),
            ));
        }

        let schedstat = wants_idle.then(|| Schedstat::of(pid, tid)).flatten();
        self.copy.resize(STACK_COPY, 0);
        let copied = Memory::of(tid).read(sp, &mut self.copy);
        // Otherwise the stack may have changed under the copy.
        if Blockage::read(&thread.syscall)? != Some(blockage) {
            return Ok(LookResult::PassedOver);
        }
        let registers = Registers::of_blocked(blockage.is_wide(), pc, sp);
        let sample = Sample { ip: pc, registers, stack: &self.copy[..copied], ..Sample::default() };
        let stack = locations.stack(processes.running(pid), &sample);
        let is_confirmed = usual.is_some_and(|usual| usual.stack == stack);
        thread.usual = Some(UsualWait { place, stack: stack.clone(), is_confirmed });
        Ok(LookResult::Blocked(Look { since, ts, call, stack, schedstat }.into()))
    }
}
