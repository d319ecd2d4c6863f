//! What `/proc` says of processes.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use nix::unistd::{SysconfVar, sysconf};

pub fn path(pid: u32, name: &str) -> PathBuf {
    format!("/proc/{pid}/{name}").into()
}

/// A path that opens a file of ours anew.
pub fn own_descriptor(file: &fs::File) -> PathBuf {
    format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file)).into()
}

fn numbered_entries(dir: impl AsRef<std::path::Path>) -> impl Iterator<Item = u32> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub fn all_pids() -> impl Iterator<Item = u32> {
    numbered_entries("/proc")
}

pub fn threads(pid: u32) -> impl Iterator<Item = u32> {
    numbered_entries(path(pid, "task"))
}

fn text(pid: u32, name: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path(pid, name)).ok()?).into_owned())
}

/// Whether the thread has begun to exit, after which it lets go of its process's memory and files.
fn is_exiting(pid: u32, tid: u32) -> bool {
    const PF_EXITING: u32 = 4;
    let stat = text(pid, &format!("task/{tid}/stat")).unwrap_or_default();
    let flags = stat.rsplit_once(") ").and_then(|(_, rest)| rest.split(' ').nth(6)?.parse().ok());
    flags.is_none_or(|flags: u32| flags & PF_EXITING != 0)
}

/// Calls `look` with an id whose folder in `/proc` shows the process's descriptors, memory, namespaces
/// and user. That is the pid, unless the main thread has exited, which leaves its folder empty or out
/// of date. Then it is another thread's id, and if that thread exits meanwhile, `look` is called again.
pub fn through_live_thread<T>(pid: u32, mut look: impl FnMut(u32) -> T) -> T {
    const MOST_TRIES: usize = 100;
    let mut tid = pid;
    for _ in 1..MOST_TRIES {
        let seen = look(tid);
        if !is_exiting(pid, tid) {
            return seen;
        }
        // The oldest comes first, and is the most likely to stay.
        let Some(next) = threads(pid).find(|&tid| !is_exiting(pid, tid)) else { return seen };
        tid = next;
    }
    look(tid)
}

/// A file that is about the whole process.
fn live_text(pid: u32, name: &str) -> Option<String> {
    through_live_thread(pid, |tid| text(tid, name))
}

pub fn thread_name(pid: u32, tid: u32) -> Option<String> {
    Some(text(pid, &format!("task/{tid}/comm"))?.strip_suffix('\n')?.to_owned())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThreadState {
    /// Running, ready to run, or in a wait that a signal does not end, such as a page fault.
    Awake,
    Stopped,
    AsleepOrGone,
}

pub fn thread_state(pid: u32, tid: u32) -> ThreadState {
    let stat = text(pid, &format!("task/{tid}/stat")).unwrap_or_default();
    match stat.rsplit_once(") ").and_then(|(_, rest)| rest.chars().next()) {
        None | Some('S' | 'Z' | 'X') => ThreadState::AsleepOrGone,
        Some('T' | 't') => ThreadState::Stopped,
        Some(_) => ThreadState::Awake,
    }
}

/// Whether the process's cgroup (version 2) is frozen, as by `docker pause`. Its threads then look
/// asleep, wherever they were.
pub fn is_frozen(pid: u32) -> bool {
    let membership = live_text(pid, "cgroup").unwrap_or_default();
    let Some(group) = membership.lines().find_map(|line| line.strip_prefix("0::")) else {
        return false;
    };
    ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].iter().any(|mount| {
        fs::read_to_string(format!("{mount}{group}/cgroup.events"))
            .is_ok_and(|events| events.contains("frozen 1"))
    })
}

/// The time for which a thread has run.
pub fn thread_cpu_ns(pid: u32, tid: u32) -> Option<u64> {
    text(pid, &format!("task/{tid}/schedstat"))?.split(' ').next()?.parse().ok()
}

pub fn command_line(pid: u32) -> Vec<String> {
    live_text(pid, "cmdline")
        .unwrap_or_default()
        .split_terminator('\0')
        .map(str::to_owned)
        .collect()
}

/// The path of one of LTTng-UST's own libraries, if the process has loaded any.
pub fn lttng_library(pid: u32) -> Option<String> {
    let maps = live_text(pid, "maps")?;
    let is_lttng = |path: &&str| {
        ["/liblttng-ust.so", "/liblttng-ust-tracepoint.so"].iter().any(|it| path.contains(it))
    };
    maps.lines().filter_map(|line| Some(&line[line.find('/')?..])).find(is_lttng).map(str::to_owned)
}

fn last_number_of(status: &str, key: &str) -> Option<u32> {
    status.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().last()?.parse().ok()
}

/// A thread's id in its own PID namespace.
pub fn inner_tid(pid: u32, tid: u32) -> Option<u32> {
    last_number_of(&text(pid, &format!("task/{tid}/status"))?, "NSpid:").or(Some(tid))
}

/// The process that a thread belongs to.
pub fn process_of(tid: u32) -> Option<u32> {
    last_number_of(&text(tid, "status")?, "Tgid:")
}

/// The process's parent, then that one's parent, and so on.
pub fn ancestors(pid: u32) -> Vec<u32> {
    // Pids may be reused while they are being read, which could make a circle.
    const DEEPEST: usize = 4096;
    let parent = |&pid: &u32| last_number_of(&text(pid, "status")?, "PPid:").filter(|&it| it != 0);
    std::iter::successors(parent(&pid), parent).take(DEEPEST).collect()
}

/// The real, effective, saved and file-system user ids.
pub fn users(pid: u32) -> Vec<u32> {
    let status = live_text(pid, "status").unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix("Uid:")).unwrap_or_default();
    line.split_whitespace().filter_map(|uid| uid.parse().ok()).collect()
}

pub fn pid_namespace(pid: u32) -> Option<u64> {
    Some(through_live_thread(pid, |tid| fs::metadata(path(tid, "ns/pid"))).ok()?.ino())
}

/// Whether the process reads the clocks as this one does.
pub fn shares_our_clocks(pid: u32) -> bool {
    let namespace = through_live_thread(pid, |tid| fs::read_link(path(tid, "ns/time")));
    namespace.ok() == fs::read_link("/proc/self/ns/time").ok()
}

/// One process, told apart from any that later gets its pid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProcessId {
    pub pid: u32,
    /// `CLOCK_BOOTTIME`, rounded down to a clock tick.
    pub started_ns: u64,
}

impl ProcessId {
    /// `None` if it has exited, whether or not its parent has noticed.
    pub fn find(pid: u32) -> Option<Self> {
        let stat = text(pid, "stat")?;
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        // A main thread that has exited alone is a zombie too.
        let is_dead = matches!(*fields.first()?, "Z" | "X") && *fields.get(17)? == "1";
        let per_second = sysconf(SysconfVar::CLK_TCK).ok()?? as u64;
        let started_ns = fields.get(19)?.parse::<u64>().ok()? * (1_000_000_000 / per_second);
        (!is_dead).then_some(Self { pid, started_ns })
    }

    pub fn age_ns(self) -> u64 {
        let since_boot =
            clock_gettime(ClockId::CLOCK_BOOTTIME).map_or(Duration::ZERO, Duration::from);
        (since_boot.as_nanos() as u64).saturating_sub(self.started_ns)
    }

    pub fn is_alive(self) -> bool {
        Self::find(self.pid) == Some(self)
    }
}

/// `roots`, and every process below them.
pub fn family(roots: impl IntoIterator<Item = u32>) -> Vec<u32> {
    let mut family: Vec<u32> = roots.into_iter().collect();
    let mut known: std::collections::HashSet<u32> = family.iter().copied().collect();
    let mut next = 0;
    while let Some(&pid) = family.get(next) {
        for tid in threads(pid) {
            let children = text(pid, &format!("task/{tid}/children")).unwrap_or_default();
            let children = children.split_whitespace().filter_map(|child| child.parse().ok());
            family.extend(children.filter(|&child| known.insert(child)));
        }
        next += 1;
    }
    family
}
