//! The threads of one process that have had events: their ids as we see them, and their names.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use ust_control::{Segment, procfs};
use ust_ctf::journal::Entry;

/// So many threads are remembered. After that they are looked up again.
const MOST_THREADS: usize = 1 << 16;
/// One look for new names reads `/proc` for at most this many threads. The rest wait for the next.
const READS_PER_LOOK: usize = 256;

/// Gives the name of a process's thread, though that may have ended.
pub type NameSource = Box<dyn Fn(u32, u32) -> Option<String> + Send + Sync>;

struct Thread {
    tid: u32,
    name: Option<String>,
    /// It has had an event since its name was last looked at.
    is_active: bool,
}

pub(crate) struct Threads {
    segment: Arc<Segment>,
    source: Arc<OnceLock<NameSource>>,
    /// By their ids in the program.
    known: HashMap<u32, Thread>,
    /// The latest event's thread: its id in the program, and the one that we see.
    pub last: Option<(u32, u32)>,
    pub wants_names: bool,
    /// The names that the sink has yet to be given.
    pub entries: Vec<Entry>,
}

impl Threads {
    pub fn new(segment: &Arc<Segment>, source: &Arc<OnceLock<NameSource>>) -> Self {
        Self {
            segment: Arc::clone(segment),
            source: Arc::clone(source),
            known: HashMap::new(),
            last: None,
            wants_names: true,
            entries: vec![Entry::Process { pid: segment.pid, name: segment.program() }],
        }
    }

    /// The id that we see, for the thread of an event.
    pub fn tid(&mut self, inner: u32) -> u32 {
        if let Some((_, tid)) = self.last.filter(|last| last.0 == inner) {
            return tid;
        }
        let tid = match self.known.get_mut(&inner) {
            Some(thread) => {
                thread.is_active = true;
                thread.tid
            }
            None => self.meet(inner),
        };
        self.last = Some((inner, tid));
        tid
    }

    /// A thread of another PID namespace that has exited already keeps the id that it had there.
    #[cold]
    fn meet(&mut self, inner: u32) -> u32 {
        let (identity, pid) = (&self.segment.identity, self.segment.pid);
        let tid = if inner == identity.pid || inner == identity.stale_tid {
            pid
        } else if pid == identity.pid {
            inner
        } else {
            procfs::threads(pid)
                .find(|&tid| procfs::inner_tid(pid, tid) == Some(inner))
                .unwrap_or(inner)
        };
        if self.known.len() == MOST_THREADS {
            self.known.clear();
        }
        self.known.insert(inner, Thread { tid, name: None, is_active: true });
        self.look_at(inner, &mut 1);
        tid
    }

    /// Looks for new names: of the threads that have had events since the last look, or else of `all`.
    /// Says whether it found any.
    pub fn look_for_new_names(&mut self, all: bool) -> bool {
        let entries = self.entries.len();
        let due = self.known.iter().filter(|(_, thread)| all || thread.is_active);
        let mut reads_left = READS_PER_LOOK;
        for inner in Vec::from_iter(due.map(|(&inner, _)| inner)) {
            let has_looked = self.look_at(inner, &mut reads_left);
            self.known.entry(inner).and_modify(|thread| thread.is_active &= !has_looked);
        }
        self.last = None;
        self.entries.len() > entries
    }

    /// Says whether it got to look.
    fn look_at(&mut self, inner: u32, reads_left: &mut usize) -> bool {
        let Some(thread) = self.known.get_mut(&inner).filter(|_| self.wants_names) else {
            return true;
        };
        let (pid, tid) = (self.segment.pid, thread.tid);
        let mut name = self.source.get().and_then(|source| source(pid, tid));
        if name.is_none() {
            let Some(fewer) = reads_left.checked_sub(1) else { return false };
            *reads_left = fewer;
            // A process that has ended may have left its pid to another.
            name = procfs::thread_name(pid, tid).filter(|_| self.segment.is_in_use());
        }
        if let Some(name) = name.filter(|name| thread.name.as_ref() != Some(name)) {
            thread.name = Some(name.clone());
            self.entries.push(Entry::Thread { pid, tid, name });
        }
        true
    }
}
