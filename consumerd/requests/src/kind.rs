//! Tells the program's events from the kernel's and the tracer's own.

use ust_ctf::{Class, Role};

/// What an event means.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Instant,
    Begin,
    End,
    /// Fields that are added to a span.
    Late,
    Sample,
    SwitchOut,
    SwitchIn,
    /// A wait that has ended, with its stack.
    Wait,
    /// A time in which polling found a thread runnable.
    Run,
    /// A sample of page faults, beside those of time.
    Faults,
    /// A span is at work on the thread from now on, as for one poll of its future.
    Enter,
    Exit,
    /// The thread wakes a span's future.
    Wake,
    /// The thread wakes the waiters of a lock, a condition or a channel.
    Release,
}

impl Kind {
    pub fn of(class: &Class) -> Self {
        let has = |name| class.fields.iter().any(|field| field.name == name);
        match (class.role, &*class.name) {
            (Role::Begin, _) => Self::Begin,
            (Role::End, _) => Self::End,
            (Role::Late, _) => Self::Late,
            (_, "sched/switch_out") if has("preempted") => Self::SwitchOut,
            (_, "sched/switch_in") => Self::SwitchIn,
            (_, "sched/wait") if has("stack") => Self::Wait,
            (_, "sched/run") if has("ready") => Self::Run,
            (_, "sched/faults") if has("stack") => Self::Faults,
            (_, "ust_explain/enter") => Self::Enter,
            (_, "ust_explain/exit") => Self::Exit,
            (_, "ust_explain/wake") => Self::Wake,
            (_, "ust_explain/release") => Self::Release,
            (_, name) if name.starts_with("perf/") && has("stack") => Self::Sample,
            _ => Self::Instant,
        }
    }

    /// Whether it is of one of the program's markers, and not the kernel's or the tracer's own.
    pub fn is_from_program(self) -> bool {
        matches!(self, Self::Instant | Self::Begin | Self::End | Self::Late)
    }
}
