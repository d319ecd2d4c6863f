//! Merges the rings in time order, so that each sample meets the mappings of its own moment.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};
use std::sync::Arc;

use ust_ctf::journal::{self, Entry};

use crate::error::Error;
use crate::kernel::record::{Record, Sample, Stamp};
use crate::kernel::{self, Subject};
use crate::namer::Namer;
use crate::output::{Counts, Output};
use crate::places::Places;
use crate::process::Processes;
use crate::request::Options;
use crate::unwind::unwind;
use crate::watch::Watch;
use ust_ctf::Sink;

/// Empty once the sampler has finished.
pub type Shared = Arc<std::sync::Mutex<Option<Timeline>>>;

/// Past this many named addresses we forget which they were, and may name one twice.
const MAX_ADDRESSES: usize = 1 << 18;

/// How far one feed has been read.
#[derive(Default)]
struct Lane {
    /// The next record, which has left the ring, and its stamp.
    record: Vec<u8>,
    next: Option<Stamp>,
    last_pid: u32,
    lost: u64,
    /// For each thread, the one event that we listen to.
    speakers: HashMap<u32, u64>,
}

pub struct Timeline {
    pub watch: Watch,
    pub processes: Processes,
    sink: Arc<dyn Sink>,
    options: Options,
    lanes: Vec<Lane>,
    places: Places,
    output: Output,
    /// Every record up to this time has been applied.
    horizon: u64,
    throttled: u64,
    throttles_noted: Option<u64>,
    lost_tasks: u64,
    named: HashSet<(u32, u64, u64)>,
    addresses: Vec<u64>,
    stack: Vec<[u8; 4]>,
}

impl Timeline {
    pub fn new(options: Options, sink: Arc<dyn Sink>) -> Result<Self, Error> {
        let watch = Watch::new(&options.subjects())?;
        Ok(Self {
            lanes: watch.feeds.iter().map(|_| Lane::default()).collect(),
            watch,
            processes: Processes::new(Arc::clone(&sink)),
            places: Places::new(Namer::start(Arc::clone(&sink))?),
            output: Output::new(Arc::clone(&sink), options.sampling, options.sched),
            sink,
            options,
            horizon: 0,
            throttled: 0,
            throttles_noted: None,
            lost_tasks: 0,
            named: HashSet::new(),
            addresses: Vec::new(),
            stack: Vec::new(),
        })
    }

    /// Applies the records up to the present. Whatever led to one of them, such as the mapping of
    /// a sample's code, was in its ring before that record was stamped, and so before now.
    pub fn advance(&mut self) {
        self.advance_to(kernel::now());
    }

    fn advance_to(&mut self, horizon: u64) {
        let lost_tasks = self.lost_tasks;
        let lanes = 0..self.lanes.len();
        let mut queue: BinaryHeap<_> = lanes.filter_map(|lane| self.peek(lane)).collect();
        while let Some(Reverse((_, lane))) = queue.pop().filter(|next| next.0.0 <= horizon) {
            let bytes = std::mem::take(&mut self.lanes[lane].record);
            if let (Some(stamp), Some(record)) =
                (self.lanes[lane].next.take(), Record::parse(&bytes))
            {
                self.apply(lane, stamp, record);
            }
            self.lanes[lane].record = bytes;
            queue.extend(self.peek(lane));
        }
        if self.lost_tasks > lost_tasks {
            self.processes.adopt_again(horizon);
        }
        self.horizon = horizon;
    }

    fn peek(&mut self, index: usize) -> Option<Reverse<(u64, usize)>> {
        let lane = &mut self.lanes[index];
        while lane.next.is_none() && self.watch.feeds[index].ring.pop(&mut lane.record) {
            lane.next = Stamp::of(&lane.record);
        }
        Some(Reverse((lane.next?.ts, index)))
    }

    fn apply(&mut self, lane: usize, stamp: Stamp, record: Record<'_>) {
        let (cpu, ts) = (self.watch.feeds[lane].cpu, stamp.ts);
        match record {
            Record::Sample(_) | Record::SwitchIn | Record::SwitchOut { .. }
                if !self.listens(lane, stamp) => {}
            Record::Sample(sample) => self.sample(stamp, cpu, &sample),
            Record::SwitchIn => self.output.switch(stamp, cpu, None),
            Record::SwitchOut { preempted } => self.output.switch(stamp, cpu, Some(preempted)),
            Record::Map(_) if self.processes.knows(stamp.pid, ts) => {}
            Record::Name { pid, .. } | Record::Fork { pid, .. }
                if self.processes.knows(pid, ts) => {}
            Record::Map(region) => self.processes.map(stamp.pid, stamp.tid, &region, ts),
            Record::Name { pid, tid, name, exec } => {
                if exec {
                    self.processes.end(pid, ts);
                    // A thread that calls `exec` takes the main thread's id, and brings its events.
                    self.forget_speakers(tid);
                }
                self.processes.name(pid, tid, name);
            }
            Record::Fork { pid, tid, parent_pid, parent_tid } => {
                self.forget_speakers(tid);
                self.processes.fork((pid, tid), (parent_pid, parent_tid), ts);
            }
            Record::Exit { pid, tid } => {
                self.forget_speakers(tid);
                self.processes.exit(pid, tid, ts);
            }
            Record::Lost(count) => {
                self.lanes[lane].lost += count;
                self.lose(lane, count);
            }
            Record::Missed(count) => self.lose(lane, count),
            Record::Throttled => self.throttled += 1,
        }
    }

    fn listens(&mut self, lane: usize, stamp: Stamp) -> bool {
        // The idle task, a task outside our PID namespace, and one that has been reaped.
        if matches!(stamp.pid, 0 | u32::MAX) {
            return false;
        }
        let lane = &mut self.lanes[lane];
        lane.last_pid = stamp.pid;
        *lane.speakers.entry(stamp.tid).or_insert(stamp.event) == stamp.event
    }

    fn forget_speakers(&mut self, tid: u32) {
        self.lanes.iter_mut().for_each(|lane| _ = lane.speakers.remove(&tid));
    }

    fn sample(&mut self, stamp: Stamp, cpu: u32, sample: &Sample<'_>) {
        self.stack.clear();
        self.addresses.clear();
        for (depth, address) in sample.kernel_chain.iter().enumerate() {
            let call = address.wrapping_sub((depth > 0).into());
            self.stack.push(self.places.in_kernel(call).to_le_bytes());
        }
        let process = self.processes.running(stamp.pid);
        if let Some(process) = process {
            unwind(sample, process, &mut self.addresses);
        }
        if self.stack.is_empty() && self.addresses.is_empty() {
            self.addresses.push(sample.ip);
        }
        for &address in &self.addresses {
            let mapping = process.and_then(|process| process.mapping(address));
            self.stack.push(self.places.in_process(mapping, address).to_le_bytes());
        }
        self.output.sample(stamp, cpu, sample.ip, &self.stack);
    }

    fn lose(&mut self, lane: usize, count: u64) {
        let feed = &self.watch.feeds[lane];
        let lost = match feed.subject {
            _ if count == 0 => return,
            Subject::Samples { .. } => Counts { samples: count, switches: 0 },
            Subject::Switches => Counts { samples: 0, switches: count },
            Subject::Tasks => return self.lost_tasks += count,
        };
        self.output.lose(self.lanes[lane].last_pid, feed.cpu, lost);
    }

    /// Notes in the journal what code `pid` had at `address` at the time `ts`.
    pub fn name_address(&mut self, pid: u32, address: u64, ts: u64) {
        if ts > self.horizon {
            self.advance();
        }
        let mapping = self.processes.mapping_at(pid, address, ts);
        let since = mapping.map_or(0, |mapping| mapping.since);
        if self.named.len() >= MAX_ADDRESSES {
            self.named.clear();
        }
        if self.named.insert((pid, address, since)) {
            let location = self.places.in_process(mapping, address);
            self.sink.note(Entry::Address { pid, address, since, location });
        }
    }

    pub fn warn(&self, text: String) {
        self.sink.note(Entry::Warning(text));
    }

    pub fn flush(&mut self) {
        self.output.flush(|pid| self.processes.is_live(pid));
        if self.throttles_noted.replace(self.throttled) != Some(self.throttled) {
            self.note_sampling();
        }
    }

    /// Lets go of what belonged to processes that have ended.
    pub fn trim(&mut self) {
        self.watch.close_ended();
        self.processes.trim(self.horizon);
    }

    fn note_sampling(&self) -> Option<journal::Sampling> {
        let (sampling, coverage) = (self.options.sampling?, self.watch.coverage);
        // Only hardware counters take turns. For the others, a gap is the time it took to open them.
        let shared = sampling.event().is_hardware();
        let unscheduled = coverage.enabled_ns.saturating_sub(coverage.running_ns);
        let sampling = journal::Sampling {
            event: sampling.event().to_string(),
            period: sampling.period(),
            throttled: self.throttled,
            enabled_ns: coverage.enabled_ns,
            multiplexed_ns: if shared { unscheduled } else { 0 },
        };
        self.sink.note(Entry::Sampling(sampling.clone()));
        Some(sampling)
    }

    /// Says how the samples were taken, if any were.
    pub fn finish(mut self) -> Option<journal::Sampling> {
        self.watch.close_all();
        self.advance();
        // The kernel reports a loss with the next record that fits, and there may have been none.
        for lane in 0..self.lanes.len() {
            self.lose(lane, self.watch.feeds[lane].lost.saturating_sub(self.lanes[lane].lost));
        }
        self.output.flush(|_| false);
        if self.lost_tasks > 0 {
            self.warn(format!(
                "the kernel dropped {} notices of mappings and threads, so some code may lack its name",
                self.lost_tasks
            ));
        }
        let sampling = self.note_sampling();
        self.places.finish();
        sampling
    }
}
