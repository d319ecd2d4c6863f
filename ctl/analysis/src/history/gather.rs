//! The pass that keeps what happens within some windows of time, and lets the rest go by.

use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use ust_ctf::{Event, Value};
use ust_requests::{Kind, ProcessKey, SpanKey, Thread};

use super::activity::{Activity, Completed};
use super::states::{LastSwitch, Resumptions, SwitchCoverage};
use super::{History, Release, Sample, State, ThreadHistory, TimeRange, Track, Wait, WaitId};
use crate::limits::HISTORY_RECORDS;
use crate::scan::Scan;

/// What ends a wait may be stamped a little outside of it.
const MARGIN_NS: u64 = 5_000_000;
/// A span takes about as much memory as this many other records.
const SPAN_WEIGHT: usize = 4;

pub struct Gatherer {
    history: History,
    /// By recording.
    windows: HashMap<u32, Track<()>>,
    coverage: SwitchCoverage,
    activity: Activity,
    switches: HashMap<Thread, LastSwitch>,
    /// What waits and runs say of a thread. It is more than its switches say.
    described: HashMap<Thread, Track<State>>,
    /// Only in a trace whose waits were found by polling.
    resumptions: Option<HashMap<Thread, Resumptions>>,
    /// Where the trace does not say what threads did, only the spans with these begins matter, and
    /// those within them.
    only_within: Option<HashSet<(SpanKey, u64)>>,
    records: usize,
    now: u64,
}

impl Gatherer {
    /// For the times of these spans.
    pub fn new(scan: &Scan, spans: impl IntoIterator<Item = (SpanKey, TimeRange)>) -> Self {
        let catalog = scan.catalog();
        let mut times = HashMap::<u32, Vec<TimeRange>>::default();
        let mut begins = HashSet::default();
        for (key, time) in spans {
            times.entry(key.process.recording).or_default().push(time.widened(MARGIN_NS));
            begins.insert((key, time.start));
        }
        let can_have_culprits = catalog.has_switches() || catalog.has(Kind::Wait);
        let (threads, spans, ids, releases, waits, stacks, nothing) = Default::default();
        let (switches, described, preemptions) = Default::default();
        Self {
            windows: times
                .into_iter()
                .map(|(recording, times)| (recording, Track::union(times)))
                .collect(),
            coverage: SwitchCoverage::of(&catalog, scan.reader()),
            activity: Activity::default(),
            history: History {
                catalog: Rc::clone(&catalog),
                threads,
                spans,
                ids,
                releases,
                waits,
                stacks,
                overflowed_at: None,
                preemptions,
                nothing,
                commonest_waits: Default::default(),
            },
            switches,
            described,
            resumptions: catalog.has_proc_polling().then(HashMap::default),
            only_within: (!can_have_culprits).then_some(begins),
            records: 0,
            now: 0,
        }
    }

    pub fn add(&mut self, event: &Event) {
        let catalog = &self.history.catalog;
        let ((marker, kind), thread, ts) =
            (catalog.meaning(event), catalog.thread(event), event.ts);
        self.now = ts;
        if let Some(resumptions) = &mut self.resumptions
            && !matches!(kind, Kind::Wait | Kind::Run)
        {
            resumptions.entry(thread).or_default().add_event(ts);
        }
        if kind == Kind::Begin && self.is_irrelevant(thread, event) {
            return;
        }
        let completed = match kind {
            Kind::Begin => self.activity.begin(thread, marker, event),
            Kind::End => self.activity.end(thread, event),
            Kind::Enter => self.activity.enter(thread, number(event, "span"), ts),
            Kind::Exit => self.activity.exit(thread, number(event, "span"), ts),
            Kind::Wake => return self.activity.wake(thread, number(event, "span"), ts),
            Kind::SwitchIn | Kind::SwitchOut => return self.add_switch(thread, kind, event),
            Kind::Sample | Kind::Faults => return self.add_sample(thread, kind, event),
            Kind::Wait => return self.add_wait(thread, event),
            Kind::Run => return self.add_run(thread, event),
            Kind::Release => {
                let (address, len) = (number(event, "address"), number(event, "len"));
                return self.add_release(ts, Release { thread, address, len });
            }
            Kind::Late => return self.activity.late(thread, event),
            Kind::Instant => return,
        };
        self.add_completed(thread, completed);
    }

    fn is_irrelevant(&mut self, thread: Thread, begin: &Event) -> bool {
        self.only_within.as_ref().is_some_and(|begins| {
            !begins.contains(&(SpanKey::of(thread, begin), begin.ts))
                && self.activity.parent(thread, begin).is_none()
        })
    }

    /// Whether to keep a record of this time, which then counts toward the limit.
    #[inline]
    fn keeps(&mut self, process: ProcessKey, time: TimeRange, weight: usize) -> bool {
        if !self.windows.get(&process.recording).is_some_and(|windows| windows.touches(time)) {
            return false;
        }
        self.records += weight;
        if self.records > HISTORY_RECORDS {
            self.history.overflowed_at.get_or_insert(self.now);
        }
        self.records <= HISTORY_RECORDS
    }

    fn thread(&mut self, thread: Thread) -> &mut ThreadHistory {
        self.history.threads.entry(thread).or_default()
    }

    fn add_completed(&mut self, thread: Thread, Completed { work, poll, spans }: Completed) {
        if let Some((time, span)) = work.filter(|it| self.keeps(thread.process, it.0, 2)) {
            self.thread(thread).spans.push(time, span);
        }
        if let Some((ts, poll)) = poll {
            if poll.suspended_at.is_some() {
                self.thread(thread).runs_tasks = true;
            }
            if self.keeps(thread.process, (ts..ts).into(), 1) {
                self.thread(thread).polls.push((ts, poll));
            }
        }
        for (key, id, span) in spans {
            if self.keeps(key.process, span.time, SPAN_WEIGHT) {
                self.history.ids.insert((key, span.time.start), id);
                self.history.spans.insert(id, span);
            }
        }
    }

    fn add_switch(&mut self, thread: Thread, kind: Kind, event: &Event) {
        let last = self.switches.entry(thread).or_default();
        let completed = last.advance(&self.coverage, thread.process.recording, kind, event);
        completed
            .into_iter()
            .flatten()
            .for_each(|(time, state)| self.add_state(thread, time, state));
    }

    fn add_state(&mut self, thread: Thread, time: TimeRange, state: State) {
        if matches!(state, State::Ready { .. }) && time.end <= self.now {
            self.history.preemptions.record(time.ns());
        }
        if self.keeps(thread.process, time, 1) {
            self.thread(thread).states.push(time, state);
        }
    }

    fn add_sample(&mut self, thread: Thread, kind: Kind, event: &Event) {
        self.add_switch(thread, kind, event);
        let is_of_time = event.class.name.ends_with("-clock");
        if (is_of_time || kind == Kind::Faults)
            && self.keeps(thread.process, (event.ts..event.ts).into(), 1)
        {
            let sample = Sample {
                stack: self.history.stacks.intern(event),
                period: number(event, "period"),
            };
            let history = self.thread(thread);
            (if is_of_time { &mut history.samples } else { &mut history.faults })
                .push((event.ts, sample));
        }
    }

    fn add_wait(&mut self, thread: Thread, event: &Event) {
        let (start, woken) = (before(event, "duration"), before(event, "ready"));
        if !self.keeps(thread.process, (start..event.ts).into(), SPAN_WEIGHT) {
            return;
        }
        let resumptions = self.resumptions.as_ref().and_then(|it| it.get(&thread));
        let end = resumptions.and_then(|it| it.end_within((start..event.ts).into()));
        let (woken, end) = end.map_or((woken, event.ts), |end| (woken.min(end), end));
        let other = |pid, field| {
            let tid = Some(number(event, field) as u32).filter(|&tid| tid != 0)?;
            Some(Thread { process: ProcessKey { pid, ..thread.process }, tid })
        };
        let mut wait = Wait {
            time: (start..woken).into(),
            call: text(event, "call"),
            object: text(event, "object"),
            address: number(event, "address"),
            holder: other(event.pid, "holder"),
            waker: other(number(event, "waker_pid") as u32, "waker_tid"),
            timed_out: event.value("timed_out") == Some(Value::Bool(true)),
            stack: self.history.stacks.intern(event),
        };
        if let Some(waker) = wait.waker.filter(|_| wait.address != 0) {
            let release = Release { thread: waker, address: wait.address, len: 1 };
            self.history.releases.entry(thread.process).or_default().push((woken, release));
        }
        // One that had been woken before the look has no call.
        let id = (!wait.call.is_empty()).then_some(WaitId(self.history.waits.len() as u32));
        let described = self.described.entry(thread).or_default();
        // A wait that goes on is recorded in parts, of which the last says how it ended.
        let is_earlier_part = |state| matches!(state, State::Blocked(Some(id)) if self.history.wait(id).stack == wait.stack);
        if let Some((earlier, _)) = described.pop_ending_at(start, is_earlier_part) {
            wait.time.start = earlier.start;
        }
        described.push(wait.time, State::Blocked(id));
        described.push((woken..end).into(), State::Ready { cpu: None });
        self.history.waits.push(wait);
    }

    /// It does not say when the thread lacked a CPU, so that is put first.
    fn add_run(&mut self, thread: Thread, event: &Event) {
        let start = before(event, "duration");
        if self.keeps(thread.process, (start..event.ts).into(), 2) {
            let ready_until = start.saturating_add(number(event, "ready"));
            self.history.preemptions.record(number(event, "ready"));
            let described = self.described.entry(thread).or_default();
            described.push((start..ready_until).into(), State::Ready { cpu: None });
            described.push((ready_until..event.ts).into(), State::Running { cpu: None });
        }
    }

    fn add_release(&mut self, ts: u64, release: Release) {
        let process = release.thread.process;
        if self.keeps(process, (ts..ts).into(), 1) {
            self.history.releases.entry(process).or_default().push((ts, release));
        }
    }

    pub fn finish(mut self) -> History {
        for (thread, completed) in std::mem::take(&mut self.activity).finish(self.now) {
            self.add_completed(thread, completed);
        }
        for (thread, last) in std::mem::take(&mut self.switches) {
            if let Some((time, state)) = self.coverage.end_of(thread.process.recording, &last) {
                self.add_state(thread, time, state);
            }
        }
        let mut history = self.history;
        for (thread, described) in self.described {
            let states = &mut history.threads.entry(thread).or_default().states;
            *states = described.over(states);
        }
        history.releases.values_mut().for_each(|releases| releases.sort_by_key(|it| it.0));
        for (&thread, ThreadHistory { spans, polls, .. }) in &mut history.threads {
            polls.sort_by_key(|it| it.0);
            for (time, id) in spans.within((0..u64::MAX).into()) {
                history.spans.entry(id).and_modify(|span| span.work.push((time, thread)));
            }
        }
        let mut families =
            Vec::from_iter(history.spans.iter().filter_map(|(&id, it)| Some((it.parent?, id))));
        families.sort_unstable();
        for (parent, child) in families {
            history.spans.entry(parent).and_modify(|parent| parent.children.push(child));
        }
        history
    }
}

fn number(event: &Event, field: &str) -> u64 {
    match event.value(field) {
        Some(Value::Unsigned(number) | Value::Duration(number) | Value::Pointer(number)) => number,
        _ => 0,
    }
}

/// The event's time, less the duration in `field`.
fn before(event: &Event, field: &str) -> u64 {
    event.ts.saturating_sub(number(event, field))
}

fn text(event: &Event, field: &str) -> String {
    match event.value(field) {
        Some(Value::Text(text)) => text.lossy().into_owned(),
        _ => String::new(),
    }
}
