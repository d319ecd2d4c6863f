//! Merges the rings in time order, so that each sample meets the mappings of its own moment.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::sync::mpsc::Receiver;

use foldhash::{HashMap, HashSet};
use ust_ctf::Sink;
use ust_ctf::account::{Gap, GapKind, Update};
use ust_ctf::journal::{self, Entry};

use crate::coverage::CoverageLog;
use crate::error::Error;
use crate::event::Sampling;
use crate::kernel::record::{Record, Sample, Stamp};
use crate::kernel::{self, Subject};
use crate::locations::{LocationIds, Locations};
use crate::output::{Kind, Output};
use crate::process::Processes;
use crate::request::Plan;
use crate::symbolizer::Symbolizer;
use crate::waits::{ProcPolling, Waits};
use crate::watch::Watch;

/// Empty once the sampler has finished.
pub type Shared = Arc<std::sync::Mutex<Option<Timeline>>>;

/// Past this many named addresses we forget which they were, and may name one twice.
const MAX_ADDRESSES: usize = 1 << 18;

/// How far one feed has been read.
#[derive(Default)]
struct FeedCursor {
    /// The next record, which has left the ring, and its stamp.
    record: Vec<u8>,
    next: Option<Stamp>,
    /// The time of the last record that was applied.
    applied: u64,
    lost: u64,
    /// For each thread, the perf event whose records we keep. A thread can have two, one inherited
    /// and one of its own, and would then be counted twice.
    chosen_events: HashMap<u32, u64>,
}

pub struct Timeline {
    pub watch: Watch,
    pub processes: Processes,
    sink: Arc<dyn Sink>,
    pub plan: Plan,
    pub coverage: CoverageLog,
    waits: Option<Waits>,
    /// Where there are no perf events.
    polling: Option<ProcPolling>,
    was_refused_a_look: bool,
    cursors: Vec<FeedCursor>,
    locations: Locations,
    output: Output,
    /// Every record up to this time has been applied.
    horizon: u64,
    throttled: u64,
    throttles_noted: Option<u64>,
    multiplexed_percent_noted: u64,
    lost_tasks: u64,
    named: HashSet<(u32, u64, u64)>,
}

impl Timeline {
    pub fn new(plan: Plan, sink: Arc<dyn Sink>, ids: LocationIds) -> Result<Self, Error> {
        let watch = Watch::new(&plan.subjects())?;
        let clock_slack_ns = if plan.has_perf { 0 } else { ProcPolling::SLACK_NS };
        Ok(Self {
            cursors: watch.feeds.iter().map(|_| FeedCursor::default()).collect(),
            watch,
            processes: Processes::new(Arc::clone(&sink)),
            locations: Locations::new(Symbolizer::start(Arc::clone(&sink))?, ids),
            output: Output::new(Arc::clone(&sink), &plan),
            coverage: CoverageLog::new(&plan),
            waits: plan.waits.then(|| Waits::new(clock_slack_ns)),
            polling: (!plan.has_perf).then(ProcPolling::default),
            was_refused_a_look: false,
            sink,
            plan,
            horizon: 0,
            throttled: 0,
            throttles_noted: None,
            multiplexed_percent_noted: 0,
            lost_tasks: 0,
            named: HashSet::default(),
        })
    }

    /// For a process whose perf events, if it is to have any, have just been opened.
    pub fn follow_threads(&mut self, pid: u32) {
        match (&mut self.polling, &mut self.waits) {
            (Some(polling), _) => polling.add(pid),
            (None, Some(waits)) => waits.may_be_blocked(pid, self.processes.threads(pid)),
            (None, None) => {}
        }
    }

    /// Looks at the threads that are blocked now. It follows [`Timeline::advance`].
    pub fn look_at_waits(&mut self) {
        let Some(waits) = &mut self.waits else { return };
        if let Some(polling) = &mut self.polling {
            polling.poll(&mut self.processes, waits, &mut self.output);
        }
        if let Some((pid, error)) = waits.look_around(&mut self.processes, &mut self.locations)
            && !std::mem::replace(&mut self.was_refused_a_look, true)
        {
            let lack = format!(
                "the waits of process {pid} have no stacks ({error}); that takes the right to ptrace \
                 it: launch it with ustctl, or use root or CAP_SYS_PTRACE"
            );
            self.warn(lack.clone());
            self.coverage.set_refusal(lack);
        }
    }

    /// Adds events for the waits that still go on.
    pub fn report_open_waits(&mut self) {
        let until = self.polling.as_mut().map_or(self.horizon, |it| it.report(&mut self.output));
        if let Some(waits) = &mut self.waits {
            waits.report_until(until, &mut self.output);
        }
    }

    /// Applies the records up to the present. Whatever led to one of them, such as the mapping of
    /// a sample's code, was in its ring before that record was stamped, and so before now.
    pub fn advance(&mut self) {
        self.advance_to(kernel::now());
    }

    fn advance_to(&mut self, horizon: u64) {
        let lost_tasks = self.lost_tasks;
        let feeds = 0..self.cursors.len();
        let mut queue: BinaryHeap<_> = feeds.filter_map(|index| self.peek(index)).collect();
        while let Some(Reverse((ts, index))) = queue.pop()
            && ts <= horizon
        {
            let bytes = std::mem::take(&mut self.cursors[index].record);
            let record = Record::parse(&bytes, self.watch.feeds[index].subject);
            if let (Some(stamp), Some(record)) = (self.cursors[index].next.take(), record) {
                self.apply(index, stamp, record);
                self.cursors[index].applied = ts;
            }
            self.cursors[index].record = bytes;
            queue.extend(self.peek(index));
        }
        if self.lost_tasks > lost_tasks {
            self.processes.read_all_from_proc(horizon);
        }
        self.horizon = horizon;
    }

    fn peek(&mut self, index: usize) -> Option<Reverse<(u64, usize)>> {
        let cursor = &mut self.cursors[index];
        while cursor.next.is_none() && self.watch.feeds[index].ring.pop(&mut cursor.record) {
            cursor.next = Stamp::of(&cursor.record);
        }
        Some(Reverse((cursor.next?.ts, index)))
    }

    fn apply(&mut self, index: usize, stamp: Stamp, record: Record<'_>) {
        let (cpu, ts) = (self.watch.feeds[index].cpu, stamp.ts);
        match record {
            Record::Sample(_)
                if self.plan.samples_whole_cpus && !self.processes.is_live(stamp.pid) => {}
            Record::Sample(_) | Record::SwitchIn | Record::SwitchOut { .. }
                if !self.is_from_chosen_event(index, stamp) => {}
            Record::Sample(sample) => self.sample(index, stamp, &sample),
            Record::SwitchIn => {
                self.output.switch_in(stamp, cpu);
                self.waits.iter_mut().for_each(|waits| waits.resume(stamp, &mut self.output));
            }
            Record::SwitchOut { preempted } => {
                self.output.switch_out(stamp, cpu, preempted);
                match &mut self.waits {
                    Some(waits) if preempted => waits.forget(stamp.tid),
                    Some(waits) => waits.block(stamp),
                    None => {}
                }
            }
            Record::Wakeup { tid, by_interrupt } => {
                let waker = (!by_interrupt && stamp.pid != 0).then_some((stamp.pid, stamp.tid));
                self.waits.iter_mut().for_each(|waits| waits.wake(tid, ts, waker));
            }
            Record::Map(_) if self.processes.knows(stamp.pid, ts) => {}
            Record::Name { pid, .. } | Record::Fork { pid, .. }
                if self.processes.knows(pid, ts) => {}
            Record::Map(region) => self.processes.map(stamp.pid, stamp.tid, &region, ts),
            Record::Name { pid, tid, name, exec } => {
                if exec {
                    self.processes.end(pid, ts);
                    // A thread that calls `exec` takes the main thread's id, and brings its events.
                    self.forget_chosen_events(tid);
                }
                self.processes.name(pid, tid, name);
            }
            Record::Fork { pid, tid, parent_pid, parent_tid } => {
                self.forget_chosen_events(tid);
                self.processes.fork((pid, tid), (parent_pid, parent_tid), ts);
            }
            Record::Exit { pid, tid } => {
                self.forget_chosen_events(tid);
                self.waits.iter_mut().for_each(|waits| waits.forget(tid));
                self.processes.exit(pid, tid, ts);
            }
            Record::Lost(count) => {
                self.cursors[index].lost += count;
                self.lose(index, count, ts);
            }
            Record::Missed(count) => self.lose(index, count, ts),
            Record::Throttled => self.throttled += 1,
        }
    }

    fn is_from_chosen_event(&mut self, index: usize, stamp: Stamp) -> bool {
        // The idle task, a task outside our PID namespace, and one that has been reaped.
        if matches!(stamp.pid, 0 | u32::MAX) {
            return false;
        }
        let cursor = &mut self.cursors[index];
        *cursor.chosen_events.entry(stamp.tid).or_insert(stamp.event) == stamp.event
    }

    fn forget_chosen_events(&mut self, tid: u32) {
        for cursor in &mut self.cursors {
            cursor.chosen_events.remove(&tid);
        }
    }

    fn sample(&mut self, index: usize, stamp: Stamp, sample: &Sample<'_>) {
        let feed = &self.watch.feeds[index];
        let (kind, sampling) = match feed.subject {
            Subject::Samples { sampling, .. } => (Kind::Sample, sampling),
            _ => (Kind::Faults, Sampling::FAULTS),
        };
        let stack = self.locations.stack(self.processes.running(stamp.pid), sample);
        self.output.sample(kind, sampling, stamp, feed.cpu, sample.ip, &stack);
    }

    /// For records that did not fit a feed's ring, between its last one and `ts`.
    fn lose(&mut self, index: usize, count: u64, ts: u64) {
        match self.watch.feeds[index].subject {
            _ if count == 0 => {}
            Subject::Samples { .. } => self.output.lose(Kind::Sample, count),
            Subject::Faults => self.output.lose(Kind::Faults, count),
            Subject::Tasks | Subject::Names => self.lost_tasks += count,
            // Their waits are recorded with no waker.
            Subject::Wakeups(_) => {}
            Subject::Switches => {
                self.output.lose(Kind::SwitchOut, count);
                self.coverage.add_hole(self.cursors[index].applied..ts);
                for pid in Vec::from_iter(self.processes.pids()) {
                    self.follow_threads(pid);
                }
            }
        }
    }

    /// Notes in the journal what code `pid` had at `address` at the time `ts`. Gives the time since
    /// which that holds.
    pub fn name_address(&mut self, pid: u32, address: u64, ts: u64) -> u64 {
        if ts > self.horizon {
            self.advance();
        }
        let is_known = self.named.contains(&(pid, address, 0));
        if !self.plan.has_perf && !is_known && self.processes.mapping_at(pid, address, ts).is_none()
        {
            self.processes.add_from_proc(pid);
        }
        let mapping = self.processes.mapping_at(pid, address, ts);
        let since = mapping.map_or(0, |mapping| mapping.since);
        if self.named.len() >= MAX_ADDRESSES {
            self.named.clear();
        }
        if self.named.insert((pid, address, since)) {
            let location = self.locations.in_process(mapping, address);
            self.sink.note(Entry::Address { pid, address, since, location });
        }
        since
    }

    pub fn warn(&self, text: String) {
        self.sink.account(Update::Warning(text));
    }

    /// For processes that should be sampled, and are not.
    pub fn report_missed(&self, reason: String) {
        self.sink.account(Update::Gap(Gap::new(GapKind::ProcessMissed, reason)));
    }

    pub fn flush(&mut self) {
        self.output.flush(self.horizon, |pid| self.processes.is_live(pid));
        self.coverage.flush(&*self.sink, None);
        if self.throttles_noted.replace(self.throttled) != Some(self.throttled) {
            self.note_sampling();
        }
    }

    /// Gives the sink all events up to now, and gives that time. The channel closes when the sink
    /// has their names too.
    pub fn catch_up(&mut self) -> (u64, Receiver<()>) {
        self.advance();
        self.report_open_waits();
        self.flush();
        (self.horizon, self.locations.symbolizer.receipt())
    }

    /// Lets go of what belonged to processes that have ended.
    pub fn trim(&mut self) {
        self.watch.close_ended();
        self.processes.trim(self.horizon);
    }

    /// Keeps the share of multiplexed time current, for `top` and for a trace that is never closed.
    pub fn check_multiplexing(&mut self) {
        if self.plan.sampling.is_some_and(|sampling| sampling.event().is_hardware()) {
            let percent = self.watch.counter_time().multiplexed_percent();
            if std::mem::replace(&mut self.multiplexed_percent_noted, percent) != percent {
                self.note_sampling();
            }
        }
    }

    fn note_sampling(&self) -> Option<journal::Sampling> {
        let (sampling, time) = (self.plan.sampling?, self.watch.counter_time());
        // Only hardware counters are multiplexed. For a software event, the difference between the
        // two times is only how long it took to open.
        let shared = sampling.event().is_hardware();
        let sampling = journal::Sampling {
            event: sampling.event().to_string(),
            period: sampling.period(),
            throttled: self.throttled,
            enabled_ns: time.enabled_ns,
            multiplexed_ns: if shared { time.multiplexed_ns() } else { 0 },
        };
        self.sink.note(Entry::Sampling(sampling.clone()));
        Some(sampling)
    }

    /// Says how the samples were taken, if any were.
    pub fn finish(mut self) -> Option<journal::Sampling> {
        let until = kernel::now();
        self.watch.close_all();
        self.advance_to(until);
        self.report_open_waits();
        self.waits = None;
        self.advance();
        // The kernel reports a loss with the next record that fits, and there may have been none.
        for index in 0..self.cursors.len() {
            let unreported = self.watch.feeds[index].lost.saturating_sub(self.cursors[index].lost);
            self.lose(index, unreported, until);
        }
        self.coverage.flush(&*self.sink, Some(until));
        self.output.flush(self.horizon, |_| false);
        if self.lost_tasks > 0 {
            self.warn(format!(
                "the kernel dropped {} notices of mappings and threads, so some code may lack its name",
                self.lost_tasks
            ));
        }
        let sampling = self.note_sampling();
        self.locations.symbolizer.finish();
        sampling
    }
}
