//! What every thread did while some chosen spans were open. It is gathered in one pass, and then
//! `cause` asks about it freely.

mod activity;
mod gather;
mod states;
mod time_range;

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use foldhash::HashMap;
use ust_ctf::OwnedEvent;
use ust_requests::{ProcessKey, SpanKey, Thread};

pub use self::gather::Gatherer;
pub use self::time_range::{TimeRange, Track, between};
use crate::catalog::{Catalog, MarkerId};
use crate::distribution::Distribution;
use crate::stack::{Stack, StackId, Stacks};

/// Counts the spans of a pass as they begin. Unlike a key, it never repeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SpanId(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WaitId(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Running {
        cpu: Option<u32>,
    },
    /// It lacks only a CPU: the one that it had, or got next.
    Ready {
        cpu: Option<u32>,
    },
    /// With `None`, the recorder did not look at it.
    Blocked(Option<WaitId>),
}

#[derive(Debug)]
pub struct Wait {
    /// Until it was woken.
    pub time: TimeRange,
    pub call: String,
    pub object: String,
    pub address: u64,
    /// The thread whose id stood beside the futex. It means something only in a lock of glibc's.
    pub holder: Option<Thread>,
    pub waker: Option<Thread>,
    pub timed_out: bool,
    pub stack: StackId,
}

#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub stack: StackId,
    /// The nanoseconds, or the faults, that it stands for.
    pub period: u64,
}

/// A thread wakes those who wait on a word within `len` bytes from `address`.
#[derive(Clone, Copy, Debug)]
pub struct Release {
    pub thread: Thread,
    pub address: u64,
    pub len: u64,
}

/// A thread turns to another task.
#[derive(Clone, Copy, Debug)]
pub struct Poll {
    /// `None` for a task that is new.
    pub suspended_at: Option<u64>,
    pub wake: Option<Wake>,
}

#[derive(Clone, Copy, Debug)]
pub struct Wake {
    pub ts: u64,
    pub thread: Thread,
    /// The one that was at work there.
    pub span: Option<SpanId>,
}

#[derive(Debug, Default)]
pub struct ThreadHistory {
    pub states: Track<State>,
    /// The innermost span that was at work.
    pub spans: Track<SpanId>,
    pub samples: Vec<(u64, Sample)>,
    pub faults: Vec<(u64, Sample)>,
    pub polls: Vec<(u64, Poll)>,
    /// It has gone back to a suspended span, at any time in the trace.
    pub runs_tasks: bool,
}

#[derive(Debug)]
pub struct Span {
    pub begin: OwnedEvent,
    pub marker: MarkerId,
    /// Where it began, and where it ended.
    pub threads: [Thread; 2],
    /// It ends at `u64::MAX` if the trace has no end for it.
    pub time: TimeRange,
    pub parent: Option<SpanId>,
    pub children: Vec<SpanId>,
    /// When it was the innermost one at work, and where.
    pub work: Vec<(TimeRange, Thread)>,
    /// When it was last left, if it was never entered again.
    pub left_at: Option<u64>,
    /// When it was first entered.
    pub entered_at: Option<u64>,
    /// Its parent was not at work on that thread then, as with a task that was spawned.
    pub was_entered_alone: bool,
    /// It did not nest like a call, and the trace does not say when it was at work.
    pub is_untracked: bool,
}

pub struct History {
    pub catalog: Rc<Catalog>,
    pub threads: HashMap<Thread, ThreadHistory>,
    pub spans: HashMap<SpanId, Span>,
    /// By the key and the time of their begins.
    pub ids: HashMap<(SpanKey, u64), SpanId>,
    pub releases: HashMap<ProcessKey, Vec<(u64, Release)>>,
    waits: Vec<Wait>,
    stacks: Stacks,
    /// From this time on nothing was kept, because there was too much.
    pub overflowed_at: Option<u64>,
    /// The lengths of all waits for a CPU, within the windows or not.
    pub preemptions: Distribution,
    nothing: ThreadHistory,
    commonest_waits: OnceCell<HashMap<String, WaitId>>,
}

impl History {
    pub fn thread(&self, thread: Thread) -> &ThreadHistory {
        self.threads.get(&thread).unwrap_or(&self.nothing)
    }

    /// In the order of their ids.
    pub fn threads_where(&self, is_wanted: impl Fn(Thread) -> bool) -> Vec<Thread> {
        let mut threads = Vec::from_iter(self.threads.keys().copied().filter(|&it| is_wanted(it)));
        threads.sort_unstable();
        threads
    }

    pub fn wait(&self, id: WaitId) -> &Wait {
        &self.waits[id.0 as usize]
    }

    /// A wait in the call in which this function of the program was found blocked most often.
    pub fn commonest_wait(&self, function: &str) -> Option<WaitId> {
        let by_function = self.commonest_waits.get_or_init(|| {
            let mut counts = BTreeMap::<_, (usize, WaitId)>::new();
            for (wait, id) in self.waits.iter().zip(0..) {
                if let Some(frame) = self.stack(wait.stack).own_frames().next() {
                    counts.entry((&frame.function, &wait.call)).or_insert((0, WaitId(id))).0 += 1;
                }
            }
            let mut counts = Vec::from_iter(counts);
            // Of a function's entries, the last one stays.
            counts.sort_by_key(|(_, (count, _))| *count);
            counts.into_iter().map(|((function, _), (_, id))| (function.clone(), id)).collect()
        });
        by_function.get(function).copied()
    }

    pub fn stack(&self, id: StackId) -> &Rc<Stack> {
        self.stacks.get(&self.catalog, id)
    }
}
