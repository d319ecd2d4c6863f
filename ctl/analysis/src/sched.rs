//! Splits a thread's time by what the scheduler did with it.

use ust_ctf::{Event, Value};
use ust_requests::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Running,
    /// Ready to run, while another thread has the CPU.
    Preempted,
    /// Waiting for something else. Switches do not tell of wake-ups, so this may include the wait
    /// for a CPU that follows one.
    Blocked,
}

impl State {
    /// The state that an event puts its thread in, if it is a switch.
    pub fn after(kind: Kind, event: &Event) -> Option<Self> {
        match kind {
            Kind::SwitchIn => Some(Self::Running),
            Kind::SwitchOut => Some(match event.value("preempted") {
                Some(Value::Bool(true)) => Self::Preempted,
                _ => Self::Blocked,
            }),
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Preempted => "preempted",
            Self::Blocked => "blocked",
        }
    }
}

/// Nanoseconds in each state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Split([u64; 3]);

impl Split {
    pub fn ns(&self, state: State) -> u64 {
        self.0[state as usize]
    }

    pub fn total_ns(&self) -> u64 {
        self.0.into_iter().fold(0, u64::saturating_add)
    }

    pub(crate) fn add(&mut self, state: State, ns: u64) {
        self.0[state as usize] = self.ns(state).saturating_add(ns);
    }
}

impl std::ops::AddAssign for Split {
    fn add_assign(&mut self, other: Self) {
        for state in [State::Running, State::Preempted, State::Blocked] {
            self.add(state, other.ns(state));
        }
    }
}

/// Follows one thread, from a moment when it ran.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stopwatch {
    state: State,
    since: u64,
    pub split: Split,
}

impl Stopwatch {
    pub fn start(ts: u64) -> Self {
        Self { state: State::Running, since: ts, split: Split::default() }
    }

    /// Takes a switch, or any event that the thread made while it ran.
    pub fn advance(&mut self, kind: Kind, event: &Event) {
        self.split.add(self.state, event.ts.saturating_sub(self.since));
        self.since = self.since.max(event.ts);
        // A thread that emits anything is running, even if its switch was lost.
        self.state = State::after(kind, event).unwrap_or(State::Running);
    }
}
