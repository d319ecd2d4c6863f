//! A stretch of time in which one thing went on.

use ust_requests::Thread;

use super::{CauseKind, Missing};
use crate::history::{History, SpanId, State, TimeRange, Wait, WaitId, Wake};
use crate::stack::Owner;

/// The recorder looks at every wait that is longer, unless it is short of rights or of a CPU.
pub const SHORT_WAIT_NS: u64 = 5_000_000;

#[derive(Clone, Copy, Debug)]
pub struct Stretch {
    pub time: TimeRange,
    pub thread: Thread,
    pub span: Option<SpanId>,
    pub doing: Doing,
}

#[derive(Clone, Copy, Debug)]
pub enum Doing {
    Running,
    Ready {
        cpu: Option<u32>,
    },
    Waiting(WaitId),
    /// Suspended, while the runtime was free.
    Awaiting,
    /// Suspended, while this thread of the runtime did other work.
    Queued(Thread),
    /// Suspended, until other work woke it.
    WokenBy(Wake),
    Unknown(Missing),
}

impl Stretch {
    /// Running may yet turn out to be page faults.
    pub fn kind(&self, history: &History) -> CauseKind {
        match self.doing {
            Doing::Running => CauseKind::Cpu,
            Doing::Ready { .. } => CauseKind::Preempted,
            Doing::Waiting(id) => kind_of_wait(history.wait(id)),
            Doing::Awaiting => CauseKind::Await,
            Doing::Queued(_) => CauseKind::WorkerBusy,
            Doing::WokenBy(_) => CauseKind::Lock,
            Doing::Unknown(_) => CauseKind::Unknown,
        }
    }

    /// Whether an async runtime has parked the thread, for lack of work.
    pub fn is_parked(&self, history: &History) -> bool {
        let Doing::Waiting(id) = self.doing else { return false };
        let wait = history.wait(id);
        (is_futex(wait) || is_driver(wait))
            && history.stack(wait.stack).caller() == Some(Owner::Runtime)
    }
}

fn kind_of_wait(wait: &Wait) -> CauseKind {
    match &*wait.call {
        _ if wait.timed_out && wait.waker.is_none() => CauseKind::Sleep,
        "pause" | "rt_sigsuspend" | "rt_sigtimedwait" => CauseKind::Sleep,
        "page_fault" => CauseKind::PageFaults,
        "semop" | "semtimedop" => CauseKind::Lock,
        _ if is_futex(wait) => CauseKind::Lock,
        _ => CauseKind::Io,
    }
}

pub fn is_futex(wait: &Wait) -> bool {
    wait.call.starts_with("futex")
}

/// Whether it is a call in which an event loop waits for all its descriptors.
pub fn is_driver(wait: &Wait) -> bool {
    wait.call.starts_with("epoll") || wait.call == "io_uring_enter"
}

/// What a thread did, cut where its state or its innermost span changes.
pub fn stretches_of_thread(history: &History, thread: Thread, time: TimeRange) -> Vec<Stretch> {
    let spans = history.thread(thread).spans.covering(time);
    spans
        .into_iter()
        .flat_map(|(time, span)| stretches_of_work(history, thread, span, time))
        .collect()
}

/// The same, for a time in which the innermost span is known.
pub fn stretches_of_work(
    history: &History,
    thread: Thread,
    span: Option<SpanId>,
    time: TimeRange,
) -> impl Iterator<Item = Stretch> {
    history.thread(thread).states.covering(time).into_iter().map(move |(time, state)| {
        let doing = match state {
            Some(State::Running { .. }) => Doing::Running,
            Some(State::Ready { cpu }) => Doing::Ready { cpu },
            Some(State::Blocked(Some(id))) => match &*history.wait(id).call {
                "stopped" => Doing::Unknown(Missing::Stopper),
                // The call that it resumes has left no trace.
                "restart_syscall" => Doing::Unknown(Missing::WaitStack),
                _ => Doing::Waiting(id),
            },
            Some(State::Blocked(None)) if time.ns() < SHORT_WAIT_NS => {
                Doing::Unknown(Missing::ShortWaits)
            }
            Some(State::Blocked(None)) => Doing::Unknown(Missing::WaitStack),
            None => Doing::Unknown(Missing::ThreadState),
        };
        Stretch { time, thread, span, doing }
    })
}
