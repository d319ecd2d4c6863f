//! What a stack weighs in a profile: its samples, or the time for which it was blocked.

use std::ops::RangeInclusive;

use foldhash::HashMap;
use ust_ctf::{Event, Value};
use ust_requests::{Kind, ProcessKey, Thread};

use crate::sched::State;

/// Stands in for the stacks of the waits that the recorder did not look at.
pub const UNSEEN: &str = "[short waits]";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Basis {
    #[default]
    Samples,
    /// Nanoseconds off the CPU, not counting the wait for one.
    BlockedTime,
}

impl Basis {
    /// `None` for an event that has no part in such a profile.
    pub fn weight(self, kind: Kind, event: &Event) -> Option<u64> {
        match (self, kind) {
            (Self::Samples, Kind::Sample) => Some(1),
            (Self::BlockedTime, Kind::Wait) => {
                Some(blocked(event)).map(|(since, until)| until - since)
            }
            _ => None,
        }
    }
}

/// When the thread of a wait blocked, and when it was woken.
fn blocked(wait: &Event) -> (u64, u64) {
    let before = |field| match wait.value(field) {
        Some(Value::Duration(ns)) => wait.ts.saturating_sub(ns),
        _ => wait.ts,
    };
    let since = before("duration");
    (since, before("ready").max(since))
}

/// A thread's latest time off the CPU, by its switches.
struct Absence {
    trace: usize,
    since: u64,
    until: Option<u64>,
    has_stack: bool,
}

/// Weighs the events of one pass.
pub struct Scale {
    basis: Basis,
    /// For each trace, the values of `ts` that count. With none, all do.
    windows: Vec<RangeInclusive<i128>>,
    absences: HashMap<Thread, Absence>,
    unseen: HashMap<ProcessKey, u64>,
}

impl Scale {
    pub fn new(basis: Basis, windows: Vec<RangeInclusive<i128>>) -> Self {
        Self { basis, windows, absences: HashMap::default(), unseen: HashMap::default() }
    }

    pub fn basis(&self) -> Basis {
        self.basis
    }

    pub fn is_in_window(&self, event: &Event) -> bool {
        self.windows.get(event.trace).is_none_or(|window| window.contains(&event.ts.into()))
    }

    fn ns_in_window(&self, trace: usize, (since, until): (u64, u64)) -> u64 {
        let window = self.windows.get(trace).cloned().unwrap_or(0..=i128::MAX);
        let (since, until) = (*window.start().max(&since.into()), *window.end().min(&until.into()));
        until.saturating_sub(since).max(0) as u64
    }

    /// Takes every event. Gives the weight of one whose stack counts.
    pub fn weigh(&mut self, kind: Kind, thread: Thread, event: &Event) -> Option<u64> {
        if self.basis == Basis::Samples {
            return self.basis.weight(kind, event).filter(|_| self.is_in_window(event));
        }
        if kind == Kind::Wait {
            let (since, until) = blocked(event);
            // It has the time of the switch that ends it, and may come just before or after that.
            self.absences
                .entry(thread)
                .and_modify(|it| it.has_stack |= it.until.is_none_or(|end| end > since));
            return Some(self.ns_in_window(event.trace, (since, until))).filter(|&ns| ns > 0);
        }
        match State::after(kind, event)? {
            State::Running => _ = self.absences.get_mut(&thread)?.until.get_or_insert(event.ts),
            State::Preempted => {}
            State::Blocked => {
                let next =
                    Absence { trace: event.trace, since: event.ts, until: None, has_stack: false };
                let last = self.absences.insert(thread, next)?;
                self.settle(thread, last);
            }
        }
        None
    }

    fn settle(&mut self, thread: Thread, absence: Absence) {
        if let Absence { trace, since, until: Some(until), has_stack: false } = absence {
            let ns = self.ns_in_window(trace, (since, until));
            let sum = self.unseen.entry(thread.process).or_default();
            *sum = sum.saturating_add(ns);
        }
    }

    /// For each process, the time blocked that has no stack.
    pub fn finish(mut self) -> impl Iterator<Item = (ProcessKey, u64)> {
        for (thread, absence) in std::mem::take(&mut self.absences) {
            self.settle(thread, absence);
        }
        self.unseen.into_iter().filter(|it| it.1 > 0)
    }
}
