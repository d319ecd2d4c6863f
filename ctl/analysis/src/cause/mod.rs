//! Why a span took as long as it did.
//!
//! The span's time is cut into *stretches*, in each of which one thing held it up (`span` for the
//! cutting, `task` for the time in which it was suspended). A `ledger` adds like stretches up, and
//! takes away what the usual span has. What is left most of is the cause. If another thread or task
//! is behind that, its time is explained in the same way (`culprit`).

mod culprit;
mod hot;
mod ledger;
mod span;
mod stretch;
mod task;

use std::rc::Rc;

use ust_ctf::OwnedEvent;
use ust_requests::Thread;

pub(crate) use self::ledger::Ledger;
pub(crate) use self::span::{held_open_by, stretches_of_span};
pub use crate::history::TimeRange;
use crate::stack::Stack;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum CauseKind {
    Cpu,
    PageFaults,
    Io,
    Sleep,
    Lock,
    Preempted,
    WorkerBusy,
    Await,
    Remote,
    Unknown,
}

impl CauseKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::PageFaults => "page_faults",
            Self::Io => "io",
            Self::Sleep => "sleep",
            Self::Lock => "lock",
            Self::Preempted => "preempted",
            Self::WorkerBusy => "worker_busy",
            Self::Await => "await",
            Self::Remote => "remote",
            Self::Unknown => "unknown",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Cause {
    pub kind: CauseKind,
    /// All the time that went this way.
    pub ns: u64,
    /// The longest stretch of that.
    pub time: TimeRange,
    pub thread: Thread,
    /// The begin of the innermost span in which the time went.
    pub span: Option<OwnedEvent>,
    pub stack: Rc<Stack>,
    pub detail: Detail,
    /// What the other party was doing meanwhile.
    pub culprit: Option<Box<Cause>>,
}

impl Cause {
    /// Itself, its culprit, that one's culprit, and so on.
    pub fn chain(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |cause| cause.culprit.as_deref())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Detail {
    /// The system call.
    pub call: Option<String>,
    /// Its file or peer.
    pub object: Option<String>,
    pub primitive: Option<Primitive>,
    /// Nothing recorded who ended the wait. The culprit is the only thread that could have.
    pub is_culprit_inferred: bool,
    /// The begins of the spans that awaited alongside this one and ended with it, earliest first.
    /// It is among them.
    pub together: Vec<OwnedEvent>,
    /// What the trace lacks to say more.
    pub missing: Option<Missing>,
}

/// What a thread waits on with a futex.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Primitive {
    Mutex,
    RwLock,
    Condition,
    Channel,
    Semaphore,
    /// The end of another thread.
    Join,
    /// A task's waker, as of an async lock or channel.
    Waker,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Missing {
    /// Whether the thread was running.
    ThreadState,
    /// What it was blocked in.
    WaitStack,
    /// The same, for many waits that were each too short to be looked at.
    ShortWaits,
    /// Where it ran. It had a CPU, and too few samples fell in that time.
    Samples,
    /// When a span that does not nest like a call was at work.
    Polls,
    /// Whether a task had been woken, on a runtime that was never idle.
    Wake,
    /// Who ended a wait.
    Waker,
    /// Who made a condition true, when one thread kept signalling it regardless.
    Predicate,
    /// Whether a thread was idle, since its code has no names.
    Symbols,
    /// Who stopped the process.
    Stopper,
    /// No one thing took much of the time.
    Majority,
    /// Too much happened meanwhile for it all to be kept.
    Memory,
}
