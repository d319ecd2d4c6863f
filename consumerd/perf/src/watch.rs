//! Opens the events that watch a set of threads, and the rings that they write to.

use std::collections::HashSet;
use std::io;
use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::error::Error;
use crate::event::{Event, Sampling};
use crate::kernel::{Counter, Request, Ring, Scope, Subject};
use crate::procfs;

/// Bytes of sample rings to ask for, over all CPUs. The kernel locks them in memory.
const SAMPLE_MEMORY: usize = 64 << 20;
/// Holds the largest record.
const SMALLEST_RING: usize = 64 << 10;
/// How often a process's threads are listed, at most. Threads that start after that have inherited
/// their events from one that was listed.
const LISTINGS: usize = 8;

/// Fails, with the reason, unless we may sample ourselves in this way.
pub fn probe(sampling: Sampling, kernel: bool) -> Result<(), Error> {
    if sampling.event().is_kernel_only() && !kernel {
        return Err(Error::KernelOnly(sampling.event()));
    }
    let subject = Subject::Samples { sampling, kernel };
    let opened = Counter::open(Request { subject, scope: Scope::Launched, cpu: cpus()?[0] });
    opened.map(drop).map_err(|cause| Error::opening(cause, Some(sampling.event()), kernel))
}

pub fn may_open(subject: Subject, scope: Scope) -> bool {
    let open = |cpu| Counter::open(Request { subject, scope, cpu });
    cpus().is_ok_and(|cpus| open(cpus[0]).is_ok())
}

impl Event {
    /// Fails, with the reason, unless this user can count the event on this machine.
    pub fn probe(self) -> Result<(), Error> {
        probe(Sampling::from(self), false)
    }
}

fn cpus() -> Result<Vec<u32>, Error> {
    procfs::online_cpus().map_err(Error::io("read /sys/devices/system/cpu/online"))
}

/// The ring for one subject on one CPU.
#[derive(Debug)]
pub struct Feed {
    pub subject: Subject,
    pub cpu: u32,
    pub ring: Ring,
    /// What the events that have been closed could not write to the ring.
    pub lost: u64,
}

/// How long the sampled threads ran, and for how much of that they had the counter.
#[derive(Clone, Copy, Debug, Default)]
pub struct CounterTime {
    pub enabled_ns: u64,
    pub running_ns: u64,
}

impl CounterTime {
    pub fn multiplexed_ns(self) -> u64 {
        self.enabled_ns.saturating_sub(self.running_ns)
    }

    pub fn multiplexed_percent(self) -> u64 {
        self.multiplexed_ns() / self.enabled_ns.div_ceil(100).max(1)
    }
}

/// The events for one subject and scope, each with the index of its feed.
#[derive(Debug)]
struct Group {
    subject: Subject,
    scope: Scope,
    counters: Vec<(usize, Counter)>,
}

#[derive(Debug)]
pub struct Watch {
    pub feeds: Vec<Feed>,
    /// Of the events that have been closed.
    closed_time: CounterTime,
    groups: Vec<Group>,
}

impl Watch {
    /// Maps the largest rings that this user may lock.
    pub fn new(subjects: &[Subject]) -> Result<Self, Error> {
        let cpus = cpus()?;
        let mut len = (SAMPLE_MEMORY / cpus.len().next_power_of_two()).clamp(1 << 20, 8 << 20);
        loop {
            let places =
                subjects.iter().flat_map(|&subject| cpus.iter().map(move |&cpu| (subject, cpu)));
            match places.map(|(subject, cpu)| Feed::new(subject, cpu, len)).collect() {
                Err(Error::LockedMemory) if len > SMALLEST_RING => len /= 2,
                feeds => {
                    return Ok(Self {
                        feeds: feeds?,
                        closed_time: CounterTime::default(),
                        groups: Vec::new(),
                    });
                }
            }
        }
    }

    /// Watches `scope` on every CPU.
    pub fn open(&mut self, subject: Subject, scope: Scope) -> io::Result<()> {
        let mut counters = Vec::new();
        for (index, feed) in self.feeds.iter().enumerate().filter(|feed| feed.1.subject == subject)
        {
            let counter = Counter::open(Request { subject, scope, cpu: feed.cpu })?;
            counter.write_to(feed.ring.as_fd())?;
            counters.push((index, counter));
        }
        self.groups.push(Group { subject, scope, counters });
        Ok(())
    }

    /// Watches each thread of a process. One that starts meanwhile may both inherit events and be
    /// given its own; the timeline keeps the records of just one.
    pub fn open_process(&mut self, subject: Subject, pid: u32) -> Result<(), Error> {
        let (mut listed, before) = (HashSet::new(), self.groups.len());
        for _ in 0..LISTINGS {
            let mut threads = procfs::threads(pid);
            threads.retain(|&tid| listed.insert(tid));
            if threads.is_empty() {
                break;
            }
            for tid in threads {
                let Err(cause) = self.open(subject, Scope::Thread(tid)) else { continue };
                match cause.raw_os_error() {
                    Some(libc::ESRCH) => {}
                    Some(libc::EACCES | libc::EPERM) => return Err(Error::NotYours(pid)),
                    _ => return Err(Error::opening(cause, None, false)),
                }
            }
        }
        if self.groups.len() > before { Ok(()) } else { Err(Error::NoProcess(pid)) }
    }

    /// Closes the events whose threads, and all threads that inherited them, have all ended.
    pub fn close_ended(&mut self) {
        for group in std::mem::take(&mut self.groups) {
            if group.has_ended() { self.close(group) } else { self.groups.push(group) }
        }
    }

    pub fn close_all(&mut self) {
        // The events that report mappings are closed last, so that no sample lacks its mapping.
        self.groups.sort_by_key(|group| group.subject == Subject::Tasks);
        for group in std::mem::take(&mut self.groups) {
            self.close(group);
        }
    }

    fn close(&mut self, group: Group) {
        group.counters.iter().for_each(|(_, counter)| counter.disable());
        self.closed_time = group.add_time(self.closed_time);
        for (feed, counter) in group.counters {
            self.feeds[feed].lost += counter.read().lost;
        }
    }

    /// Of all samples so far.
    pub fn counter_time(&self) -> CounterTime {
        self.groups.iter().fold(self.closed_time, |total, group| group.add_time(total))
    }
}

impl Group {
    fn add_time(&self, mut total: CounterTime) -> CounterTime {
        if !matches!(self.subject, Subject::Samples { .. }) {
            return total;
        }
        let mut enabled_ns = 0;
        for (_, counter) in &self.counters {
            let reading = counter.read();
            total.running_ns += reading.running_ns;
            // A thread's event for one CPU is enabled while the thread runs on any.
            enabled_ns = match self.scope {
                Scope::Everyone => enabled_ns + reading.enabled_ns,
                _ => enabled_ns.max(reading.enabled_ns),
            };
        }
        total.enabled_ns += enabled_ns;
        total
    }

    fn has_ended(&self) -> bool {
        // The first was opened first, so every thread that inherited any of them has it.
        self.counters.first().is_none_or(|(_, counter)| {
            let mut fds = [PollFd::new(counter.as_fd(), PollFlags::empty())];
            poll(&mut fds, PollTimeout::ZERO) == Ok(1)
        })
    }
}

impl Feed {
    fn new(subject: Subject, cpu: u32, sample_len: usize) -> Result<Self, Error> {
        let (len, watermark) = match subject {
            Subject::Samples { .. } | Subject::Faults => (sample_len, sample_len / 8),
            Subject::Switches | Subject::Wakeups(_) => (sample_len / 4, sample_len / 16),
            // A mapped file is best opened at once, while its process lives.
            Subject::Tasks => (sample_len / 8, 1),
            Subject::Names => (sample_len / 16, sample_len / 32),
        };
        let scope = Scope::RingOwner { watermark: watermark as u32 };
        let owner = Counter::open(Request { subject, scope, cpu })
            .map_err(|cause| Error::opening(cause, None, false))?;
        let ring = Ring::map(owner, len).map_err(|cause| match cause.raw_os_error() {
            Some(libc::EPERM | libc::ENOMEM) => Error::LockedMemory,
            _ => Error::Io { action: "map a perf ring", cause },
        })?;
        Ok(Self { subject, cpu, ring, lost: 0 })
    }
}
