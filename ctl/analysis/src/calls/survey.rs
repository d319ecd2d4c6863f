//! A first pass, which finds out for each call whether it has an exit in the trace, or was still open
//! at the trace's end.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use ust_ctf::{Event, Value};
use ust_requests::Thread;

use super::CallPart;

/// A thread with more open calls has lost their exits, and all are given up.
const MOST_OPEN: usize = 1 << 17;

/// What one of the three markers says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Entry,
    Exit,
    /// Both at once, under `--min-duration`.
    Whole,
}

/// What tells a call from the others of its thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub address: u64,
    /// Release 0.1.0 recorded none. 0 is for a call that the program could not follow.
    pub number: Option<u64>,
    /// Only an entry has one, and not in release 0.1.0.
    depth: Option<u64>,
}

impl Identity {
    pub fn of(event: &Event) -> Option<Self> {
        let (mut address, mut number, mut depth) = (None, None, None);
        for (field, value) in event.values() {
            match (&*field.name, value) {
                ("addr", Value::Pointer(it)) => address = Some(it),
                ("call", Value::Unsigned(it)) => number = Some(it),
                ("depth", Value::Unsigned(it)) => depth = Some(it),
                _ => {}
            }
        }
        Some(Self { address: address?, number, depth })
    }

    fn is_same_call(self, other: Self) -> bool {
        (self.address, self.number) == (other.address, other.number)
    }
}

/// Each thread's entries that await their exits, with whatever a pass keeps for them.
pub struct OpenCalls<T>(HashMap<Thread, Vec<(Identity, T)>>);

impl<T> Default for OpenCalls<T> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<T> OpenCalls<T> {
    pub fn enter(&mut self, thread: Thread, call: Identity, data: T) {
        if call.number == Some(0) {
            return;
        }
        let stack = self.0.entry(thread).or_default();
        // A new thread may have got the id of one that ended within calls.
        while stack
            .pop_if(|(open, _)| call.number.is_some() && open.number >= call.number)
            .is_some()
        {}
        if stack.len() == MOST_OPEN {
            stack.clear();
        }
        stack.push((call, data));
    }

    /// The calls above the one that ends have lost their exits, or were left by `longjmp`.
    pub fn exit(&mut self, thread: Thread, call: Identity) -> Option<T> {
        let stack = self.0.get_mut(&thread)?;
        let at = match call.number {
            Some(_) => stack.binary_search_by_key(&call.number, |(open, _)| open.number).ok(),
            None => stack.iter().rposition(|(open, _)| open.is_same_call(call)),
        };
        let data =
            stack.drain(at.filter(|&at| stack[at].0.is_same_call(call))?..).next().map(|it| it.1);
        if stack.is_empty() {
            self.0.remove(&thread);
        }
        data
    }
}

/// The beginning of a call that was recorded only at its end.
#[derive(Clone, Copy, Debug)]
pub struct Beginning {
    /// Among the scan's [`Step::Whole`] events.
    pub ordinal: u64,
    pub ts: u64,
    pub trace: usize,
    pub thread: Thread,
    /// As [`super::Calls`] numbers them.
    pub function: usize,
}

#[derive(Default)]
pub struct Survey {
    /// A bit for each entry, in order, that has its exit.
    ended: Vec<u64>,
    /// The entries of the calls that were still open at the end.
    unfinished: HashSet<u64>,
    /// For each thread, the depth and the ordinal of each entry that is not known to be over.
    running: HashMap<Thread, Vec<(u64, u64)>>,
    entries: u64,
    open: OpenCalls<u64>,
    /// For each thread, in the order in which they began. Of two that began together, the outer
    /// comes first.
    pub beginnings: BTreeMap<Thread, Vec<Beginning>>,
    wholes: u64,
    /// For each thread, the numbers and beginnings of the calls that no later one has enclosed yet.
    outermost: HashMap<Thread, Vec<(u64, u64)>>,
}

impl Survey {
    pub fn entry(&mut self, thread: Thread, call: Identity) {
        self.open.enter(thread, call, self.entries);
        if let Some(depth) = call.depth.filter(|_| call.number != Some(0)) {
            let running = self.running.entry(thread).or_default();
            while running.pop_if(|other| other.0 >= depth).is_some() {}
            running.push((depth, self.entries));
        }
        self.entries += 1;
        self.ended.resize(self.entries.div_ceil(64) as usize, 0);
    }

    pub fn exit(&mut self, thread: Thread, call: Identity) {
        if let Some(entry) = self.open.exit(thread, call) {
            self.ended[(entry / 64) as usize] |= 1 << (entry % 64);
            if let Some(running) = self.running.get_mut(&thread) {
                while running.pop_if(|other| other.1 >= entry).is_some() {}
                if running.is_empty() {
                    self.running.remove(&thread);
                }
            }
        }
    }

    /// What the entry with this ordinal stands for.
    pub fn part_of(&self, entry: u64) -> CallPart {
        match self.ended.get((entry / 64) as usize).map(|word| word >> (entry % 64) & 1) {
            Some(1) => CallPart::Begin,
            _ if self.unfinished.contains(&entry) => CallPart::Unfinished,
            _ => CallPart::LoneEntry,
        }
    }

    pub fn whole(&mut self, thread: Thread, call: Identity, event: &Event, function: usize) {
        let Some(Value::Duration(ns)) = event.value("duration") else { return };
        // The event's time is a little later than the end of its duration, or much later if the
        // thread was preempted. That must not put a call's beginning after those of its callees.
        let (mut ts, number) = (event.ts.saturating_sub(ns), call.number.unwrap_or(0));
        let outermost = self.outermost.entry(thread).or_default();
        while let Some((_, began)) = outermost.pop_if(|&mut (callee, _)| callee > number) {
            ts = ts.min(began);
        }
        outermost.push((number, ts));
        let beginning =
            Beginning { ordinal: self.wholes, ts, trace: event.trace, thread, function };
        self.beginnings.entry(thread).or_default().push(beginning);
        self.wholes += 1;
    }

    pub fn finish(&mut self) {
        self.unfinished = self.running.drain().flat_map(|it| it.1).map(|it| it.1).collect();
        (self.open, self.outermost) = Default::default();
        for beginnings in self.beginnings.values_mut() {
            beginnings.sort_by_key(|it| (it.ts, std::cmp::Reverse(it.ordinal)));
        }
    }
}
