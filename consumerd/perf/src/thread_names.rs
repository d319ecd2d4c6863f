//! Hears from the kernel of each new thread and each new name, so that a thread which has ended by
//! the time its events are read still has its name.

use std::collections::VecDeque;

use foldhash::HashMap;

use crate::kernel::record::{Record, Stamp};
use crate::kernel::{Scope, Subject};
use crate::procfs;
use crate::request::Target;
use crate::watch::Watch;

/// Beyond this many threads, the oldest is forgotten.
const MOST_THREADS: usize = 1 << 16;
/// A running process is watched only if that takes at most this many descriptors.
const MOST_DESCRIPTORS: usize = 512;

/// A process and a thread.
type Thread = (u32, u32);

pub struct ThreadNames {
    watch: Watch,
    names: HashMap<Thread, Box<str>>,
    oldest_first: VecDeque<Thread>,
}

impl ThreadNames {
    /// `None` if this user may have no perf events. Where whole CPUs may be watched they are, since
    /// that costs the target nothing.
    pub fn start(target: &Target) -> Option<Self> {
        let mut watch = Watch::new(&[Subject::Names]).ok()?;
        if watch.open(Subject::Names, Scope::Everyone).is_err() {
            match target {
                Target::Launched => watch.open(Subject::Names, Scope::Launched).ok()?,
                Target::Processes(pids) => {
                    let threads: usize = pids.iter().map(|&pid| procfs::threads(pid).len()).sum();
                    (1..=MOST_DESCRIPTORS).contains(&(threads * watch.feeds.len())).then_some(())?;
                    pids.iter()
                        .try_for_each(|&pid| watch.open_process(Subject::Names, pid))
                        .ok()?;
                }
                Target::All => return None,
            }
        }
        Some(Self { watch, names: HashMap::default(), oldest_first: VecDeque::new() })
    }

    /// Empties the kernel's rings. It should be called a few times a second.
    pub fn catch_up(&mut self) {
        let (mut records, mut record) = (Vec::new(), Vec::new());
        for feed in &mut self.watch.feeds {
            while feed.ring.pop(&mut record) {
                records.extend(Stamp::of(&record).map(|stamp| (stamp.ts, record.clone())));
            }
        }
        records.sort_by_key(|&(ts, _)| ts);
        for (_, record) in &records {
            match Record::parse(record, Subject::Names) {
                Some(Record::Name { pid, tid, name, .. }) => self.set((pid, tid), name.into()),
                Some(Record::Fork { pid, tid, parent_pid, parent_tid }) => {
                    match self.name_of_creator((parent_pid, parent_tid)) {
                        Some(name) => self.set((pid, tid), name),
                        None => _ = self.names.remove(&(pid, tid)),
                    }
                }
                // Any name may have changed.
                Some(Record::Lost(_)) => (self.names, self.oldest_first) = Default::default(),
                _ => {}
            }
        }
    }

    /// `None` unless it has begun, or been renamed, since the start.
    pub fn get(&mut self, pid: u32, tid: u32) -> Option<String> {
        self.catch_up();
        self.names.get(&(pid, tid)).map(|name| name.to_string())
    }

    fn name_of_creator(&mut self, thread @ (pid, tid): Thread) -> Option<Box<str>> {
        if !self.names.contains_key(&thread) {
            self.set(thread, procfs::thread_name(pid, tid)?.into());
        }
        self.names.get(&thread).cloned()
    }

    fn set(&mut self, thread: Thread, name: Box<str>) {
        if self.names.insert(thread, name).is_none() {
            self.oldest_first.push_back(thread);
        }
        if self.oldest_first.len() > MOST_THREADS {
            self.oldest_first.pop_front().map(|oldest| self.names.remove(&oldest));
        }
    }
}
