//! The watched processes: their threads, and what code they had where, and when.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use ust_ctf::Sink;
use ust_ctf::journal::{self, Entry};

use crate::image::{Image, Step, Store, hex};
use crate::kernel::record::Region;
use crate::unwind::Code;
use crate::{kernel, procfs};

/// A mapping that is gone is remembered for the markers that are still on their way to the trace.
const RETIRED_NS: u64 = 30_000_000_000;
const MAX_RETIRED: usize = 1 << 16;

#[derive(Clone)]
pub struct Mapping {
    start: u64,
    end: u64,
    offset: u64,
    pub since: u64,
    pub image: Arc<Image>,
}

impl Mapping {
    pub fn offset_of(&self, address: u64) -> u64 {
        self.offset.wrapping_add(address - self.start)
    }

    fn entry(&self, pid: u32) -> Entry {
        Entry::Mapping(journal::Mapping {
            pid,
            ts: self.since,
            start: self.start,
            end: self.end,
            offset: self.offset,
            path: self.image.path.to_string_lossy().into_owned(),
            build_id: self.image.build_id.as_deref().map(hex),
        })
    }
}

#[derive(Default)]
pub struct WatchedProcess {
    threads: HashMap<u32, String>,
    /// By address. None overlap.
    mappings: BTreeMap<u64, Mapping>,
    /// All the code that it generates.
    generated: Option<Arc<Image>>,
    /// When its state was read from `/proc`. That state includes what any older record says.
    proc_read_at: u64,
    /// The mappings that it got from its parent are not in the journal yet. Most children soon
    /// call `exec`, so they are written only once a sample needs them.
    has_unwritten_mappings: bool,
}

impl WatchedProcess {
    pub fn mapping(&self, address: u64) -> Option<&Mapping> {
        let (_, mapping) = self.mappings.range(..=address).next_back()?;
        (address < mapping.end).then_some(mapping)
    }

    /// Returns the mappings that the new one covers, wholly or in part.
    fn map(&mut self, new: Mapping) -> Vec<Mapping> {
        let before = self.mappings.range(..new.end).rev().map(|(_, old)| old);
        let covered: Vec<_> = before.take_while(|old| old.end > new.start).cloned().collect();
        for old in &covered {
            self.mappings.remove(&old.start);
            if old.start < new.start {
                self.mappings.insert(old.start, Mapping { end: new.start, ..old.clone() });
            }
            if old.end > new.end {
                let rest =
                    Mapping { start: new.end, offset: old.offset_of(new.end), ..old.clone() };
                self.mappings.insert(rest.start, rest);
            }
        }
        self.mappings.insert(new.start, new);
        covered
    }
}

impl Code for WatchedProcess {
    fn contains(&self, address: u64) -> bool {
        self.mapping(address).is_some()
    }

    fn step(&self, address: u64) -> Option<Arc<Step>> {
        let mapping = self.mapping(address)?;
        mapping.image.step(mapping.offset_of(address))
    }

    fn read(&self, address: u64, code: &mut [u8]) -> Option<()> {
        let mapping = self.mapping(address)?;
        mapping.image.read(mapping.offset_of(address), code)
    }
}

pub struct Processes {
    sink: Arc<dyn Sink>,
    store: Store,
    live: HashMap<u32, WatchedProcess>,
    /// Each with the time when it went, oldest first.
    retired: HashMap<u32, VecDeque<(Mapping, u64)>>,
    retirements: VecDeque<(u32, u64)>,
}

impl Processes {
    pub fn new(sink: Arc<dyn Sink>) -> Self {
        Self {
            sink,
            store: Store::default(),
            live: HashMap::new(),
            retired: HashMap::new(),
            retirements: VecDeque::new(),
        }
    }

    pub fn is_live(&self, pid: u32) -> bool {
        self.live.contains_key(&pid)
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.live.keys().copied()
    }

    pub fn threads(&self, pid: u32) -> impl Iterator<Item = u32> {
        self.live.get(&pid).into_iter().flat_map(|process| process.threads.keys().copied())
    }

    pub fn thread_name(&self, pid: u32, tid: u32) -> Option<&str> {
        Some(self.live.get(&pid)?.threads.get(&tid)?)
    }

    /// A process whose code is about to be named in the trace.
    pub fn running(&mut self, pid: u32) -> Option<&WatchedProcess> {
        let process = self.live.get_mut(&pid)?;
        if std::mem::take(&mut process.has_unwritten_mappings) {
            process.mappings.values().for_each(|mapping| self.sink.note(mapping.entry(pid)));
        }
        Some(process)
    }

    /// What `pid` had at `address` at the time `ts`, though it may have ended since.
    pub fn mapping_at(&self, pid: u32, address: u64, ts: u64) -> Option<&Mapping> {
        let present = self.live.get(&pid).and_then(|process| process.mapping(address));
        present.filter(|mapping| mapping.since <= ts).or_else(|| {
            let (mapping, _) = self.retired.get(&pid)?.iter().find(|(mapping, until)| {
                (mapping.since..=*until).contains(&ts)
                    && (mapping.start..mapping.end).contains(&address)
            })?;
            Some(mapping)
        })
    }

    /// Reads a process's threads and mappings from `/proc`, for when we have no records of them.
    /// The mappings are assumed to date from `since`.
    pub fn read_from_proc(&mut self, pid: u32, since: u64) {
        let now = kernel::now();
        self.end(pid, since);
        let threads = procfs::threads(pid);
        for &tid in &threads {
            if let Some(name) = procfs::thread_name(pid, tid) {
                self.name(pid, tid, name);
            }
        }
        // Nothing will report the end of a main thread that has ended already.
        if procfs::is_zombie(pid) {
            self.exit(pid, pid, now);
        }
        // The main thread may have ended, and then shows no memory.
        let mut views = threads.iter().map(|&tid| (tid, procfs::regions(tid)));
        if let Some((tid, regions)) = views.find(|(_, regions)| !regions.is_empty()) {
            for region in regions {
                let image = self.store.image(tid, &region, now);
                self.insert(pid, &region, image, since);
            }
        }
        self.live.entry(pid).and_modify(|process| process.proc_read_at = now);
    }

    /// Adds the mappings that a process has gained, where no perf event tells of them.
    pub fn add_from_proc(&mut self, pid: u32) {
        for region in procfs::regions(pid) {
            if self.mapping_at(pid, region.start, kernel::now()).is_none() {
                let image = self.store.image(pid, &region, kernel::now());
                self.insert(pid, &region, image, 0);
            }
        }
    }

    /// For when records were lost: any process may have changed without our knowing.
    pub fn read_all_from_proc(&mut self, since: u64) {
        for pid in Vec::from_iter(self.pids()) {
            self.read_from_proc(pid, since);
        }
    }

    /// Whether `/proc` has already told us what a record of this time says.
    pub fn knows(&self, pid: u32, ts: u64) -> bool {
        self.live.get(&pid).is_some_and(|process| ts < process.proc_read_at)
    }

    pub fn map(&mut self, pid: u32, tid: u32, region: &Region, ts: u64) {
        let image = self.store.image(tid, region, ts);
        self.insert(pid, region, image, ts);
    }

    fn insert(&mut self, pid: u32, region: &Region, image: Arc<Image>, since: u64) {
        let Region { start, end, offset, .. } = *region;
        let process = self.live.entry(pid).or_default();
        let (image, offset) = if region.is_anonymous() && !image.has_offsets() {
            let generated = || Arc::new(Image::generated(pid, since));
            (Arc::clone(process.generated.get_or_insert_with(generated)), start)
        } else {
            (image, offset)
        };
        // A JIT compiler switches its pages between writable and executable, and each switch is
        // reported as a new mapping. Those are ignored.
        let same = |old: &Mapping| old.end >= end && Arc::ptr_eq(&old.image, &image);
        if image.is_generated() && process.mapping(start).is_some_and(same) {
            return;
        }
        let mapping = Mapping { start, end, offset, since, image };
        self.sink.note(mapping.entry(pid));
        let covered = process.map(mapping);
        self.retire(pid, covered, since);
    }

    pub fn name(&mut self, pid: u32, tid: u32, name: String) {
        if pid == tid {
            self.sink.note(Entry::Process { pid, name: name.clone() });
        }
        self.sink.note(Entry::Thread { pid, tid, name: name.clone() });
        self.live.entry(pid).or_default().threads.insert(tid, name);
    }

    pub fn fork(&mut self, (pid, tid): (u32, u32), (parent_pid, parent_tid): (u32, u32), ts: u64) {
        let parent = self.live.get(&parent_pid);
        let name = parent.and_then(|parent| parent.threads.get(&parent_tid)).cloned();
        if pid != parent_pid {
            let mut mappings = parent.map(|parent| parent.mappings.clone()).unwrap_or_default();
            mappings.values_mut().for_each(|mapping| mapping.since = ts);
            self.end(pid, ts);
            self.live.insert(
                pid,
                WatchedProcess {
                    mappings,
                    has_unwritten_mappings: true,
                    ..WatchedProcess::default()
                },
            );
        }
        self.name(pid, tid, name.or_else(|| procfs::thread_name(pid, tid)).unwrap_or_default());
    }

    pub fn exit(&mut self, pid: u32, tid: u32, ts: u64) {
        let Some(process) = self.live.get_mut(&pid) else { return };
        process.threads.remove(&tid);
        if process.threads.is_empty() {
            self.end(pid, ts);
        }
    }

    /// The program has ended, by `exit` or by `exec`.
    pub fn end(&mut self, pid: u32, ts: u64) {
        if let Some(process) = self.live.remove(&pid) {
            self.retire(pid, process.mappings.into_values(), ts);
        }
    }

    fn retire(&mut self, pid: u32, mappings: impl IntoIterator<Item = Mapping>, ts: u64) {
        for mapping in mappings {
            self.retired.entry(pid).or_default().push_back((mapping, ts));
            self.retirements.push_back((pid, ts));
        }
    }

    /// Forgets old mappings, and the files that only they kept open.
    pub fn trim(&mut self, now: u64) {
        while let Some(&(pid, ts)) = self.retirements.front()
            && (ts + RETIRED_NS < now || self.retirements.len() > MAX_RETIRED)
        {
            self.retirements.pop_front();
            let retired = self.retired.entry(pid).or_default();
            retired.pop_front();
            if retired.is_empty() {
                self.retired.remove(&pid);
            }
        }
        self.store.trim();
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn a_mapping_in_the_middle_of_another_leaves_both_ends_at_their_offsets() {
        let mapping = |name: &str, start, end, offset| {
            let image = Arc::new(Image::unknown(Path::new(name), None));
            Mapping { start, end, offset, since: 0, image }
        };
        let mut process = WatchedProcess::default();
        process.map(mapping("old", 0x1000, 0x5000, 0x100));
        assert_eq!(process.map(mapping("new", 0x2000, 0x3000, 0)).len(), 1);
        let at = |address| {
            let mapping = process.mapping(address)?;
            Some((mapping.image.path.to_str()?, mapping.offset_of(address)))
        };
        assert_eq!(at(0x1FFF), Some(("old", 0x10FF)));
        assert_eq!(at(0x2000), Some(("new", 0)));
        assert_eq!(at(0x3000), Some(("old", 0x2100)));
        assert_eq!((at(0xFFF), at(0x5000)), (None, None));
    }
}
