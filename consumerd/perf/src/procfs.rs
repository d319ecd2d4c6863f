//! What `/proc` and `/sys` say of processes and their threads.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;
use std::{fs, io};

use crate::kernel::record::{Identity, Region};

pub fn paranoia() -> Option<i32> {
    fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").ok()?.trim().parse().ok()
}

/// Whether the CPU has several kinds of core, each with counters of its own. Each such set of
/// counters, a PMU, lists its cores in a file named `cpus`.
pub fn is_hybrid() -> bool {
    let pmus = fs::read_dir("/sys/bus/event_source/devices").into_iter().flatten().flatten();
    pmus.filter(|pmu| pmu.path().join("cpus").exists()).count() > 1
}

pub fn online_cpus() -> io::Result<Vec<u32>> {
    let list = fs::read_to_string("/sys/devices/system/cpu/online")?;
    parse_cpus(&list).ok_or_else(|| io::ErrorKind::InvalidData.into())
}

fn parse_cpus(list: &str) -> Option<Vec<u32>> {
    let mut cpus = Vec::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend(first.parse::<u32>().ok()?..=last.parse().ok()?);
    }
    Some(cpus)
}

fn numbered(dir: &str) -> Vec<u32> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

pub fn pids() -> Vec<u32> {
    numbered("/proc")
}

pub fn threads(pid: u32) -> Vec<u32> {
    numbered(&format!("/proc/{pid}/task"))
}

pub fn thread_name(pid: u32, tid: u32) -> Option<String> {
    let name = fs::read(format!("/proc/{pid}/task/{tid}/comm")).ok()?;
    Some(String::from_utf8_lossy(name.strip_suffix(b"\n")?).into_owned())
}

fn status<T: std::str::FromStr>(tid: u32, key: &str) -> Option<T> {
    let status = fs::read(format!("/proc/{tid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| line.strip_prefix(key))?.trim().parse().ok()
}

/// The process that has a thread `tid`.
pub fn process_of(tid: u32) -> Option<u32> {
    status(tid, "Tgid:")
}

/// The id that a process has in its own PID namespace.
pub fn inner_pid(pid: u32) -> Option<u32> {
    status::<String>(pid, "NSpid:")?.split_whitespace().last()?.parse().ok()
}

/// The user who owns the files that a process makes.
pub fn user(pid: u32) -> Option<u32> {
    status::<String>(pid, "Uid:")?.split_whitespace().last()?.parse().ok()
}

/// How long ago a process began, to a hundredth of a second.
pub fn age(pid: u32) -> Option<Duration> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    let ticks: u64 = after_name.split_whitespace().nth(19)?.parse().ok()?;
    let now = Duration::from(nix::time::ClockId::CLOCK_BOOTTIME.now().ok()?);
    Some(now.saturating_sub(Duration::from_millis(10 * ticks)))
}

pub fn has_thread(pid: u32, tid: u32) -> bool {
    fs::exists(format!("/proc/{pid}/task/{tid}")).is_ok_and(|exists| exists)
}

pub fn is_zombie(tid: u32) -> bool {
    status(tid, "State:").is_some_and(|state: String| state.starts_with('Z'))
}

/// By a signal or a debugger.
pub fn is_stopped(tid: u32) -> bool {
    status(tid, "State:").is_some_and(|state: String| state.starts_with(['T', 't']))
}

/// The scheduler's counts for a thread. Only running changes them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Schedstat {
    pub running_ns: u64,
    /// Spent waiting for a CPU.
    pub ready_ns: u64,
    /// How often it has been given one.
    pub slices: u64,
}

impl Schedstat {
    pub fn open(pid: u32, tid: u32) -> io::Result<File> {
        File::open(format!("/proc/{pid}/task/{tid}/schedstat"))
    }

    pub fn of(pid: u32, tid: u32) -> Option<Self> {
        Self::read(&Self::open(pid, tid).ok()?)
    }

    pub fn read(file: &File) -> Option<Self> {
        let mut buffer = [0; 64];
        let mut numbers = read_line(file, &mut buffer).ok()?.split(' ').map(str::parse);
        let mut next = || numbers.next()?.ok();
        Some(Self { running_ns: next()?, ready_ns: next()?, slices: next()? })
    }
}

/// Where a thread is blocked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blockage {
    /// The number of its system call, if it is in one.
    pub call: Option<usize>,
    pub arguments: [u64; 6],
    pub sp: u64,
    pub pc: u64,
}

impl Blockage {
    pub fn open(pid: u32, tid: u32) -> io::Result<File> {
        File::open(format!("/proc/{pid}/task/{tid}/syscall"))
    }

    pub fn of(pid: u32, tid: u32) -> io::Result<Option<Self>> {
        Self::read(&Self::open(pid, tid)?)
    }

    /// `None` for a thread that is runnable. It takes the right to trace the thread, and stops nothing.
    pub fn read(file: &File) -> io::Result<Option<Self>> {
        Ok(Self::parse(read_line(file, &mut [0; 256])?))
    }

    fn parse(line: &str) -> Option<Self> {
        let (call, words) = line.split_once(' ')?;
        let hex = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
        let words = words.split(' ').map(hex).collect::<Option<Vec<_>>>()?;
        let (arguments, &[sp, pc]) = words.split_last_chunk()?;
        Some(Self {
            call: call.parse().ok(),
            arguments: arguments.try_into().unwrap_or_default(),
            sp,
            pc,
        })
    }

    /// Whether the program is a 64-bit one. Those have their stacks and libraries far above 4 GiB.
    pub fn is_wide(&self) -> bool {
        self.sp.max(self.pc) > u32::MAX.into()
    }
}

/// With one system call, since this is done thousands of times a second.
fn read_line<'a>(file: &File, buffer: &'a mut [u8]) -> io::Result<&'a str> {
    let len = file.read_at(buffer, 0)?;
    Ok(str::from_utf8(&buffer[..len]).unwrap_or_default().trim_end())
}

/// The children of each process.
pub fn children() -> HashMap<u32, Vec<u32>> {
    let mut children = HashMap::<_, Vec<_>>::new();
    for (parent, pid) in pids().into_iter().filter_map(|pid| Some((status(pid, "PPid:")?, pid))) {
        children.entry(parent).or_default().push(pid);
    }
    children
}

/// The executable memory of the process that has a thread `tid`. An ended thread has none.
pub fn regions(tid: u32) -> Vec<Region> {
    let maps = fs::read(format!("/proc/{tid}/maps")).unwrap_or_default();
    maps.split(|&byte| byte == b'\n').filter_map(parse_region).collect()
}

fn parse_region(line: &[u8]) -> Option<Region> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut word = || str::from_utf8(fields.next()?).ok();
    let (range, access, offset, _device, inode) = (word()?, word()?, word()?, word()?, word()?);
    let (start, end) = range.split_once('-').filter(|_| access.contains('x'))?;
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    Some(Region {
        start: hex(start)?,
        end: hex(end)?,
        offset: hex(offset)?,
        identity: Identity::Inode(inode.parse().ok()?),
        path: Region::path(fields.next().unwrap_or_default().trim_ascii_start()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_ids_may_be_sparse() {
        assert_eq!(parse_cpus("0-2,8,510-511\n"), Some(vec![0, 1, 2, 8, 510, 511]));
    }

    #[test]
    fn a_thread_is_blocked_in_a_call_or_outside_one_or_is_running() {
        let in_call = Blockage::parse("202 0x10 0x80 0x2 0x0 0x0 0x1 0x7ffc0 0x7f00").unwrap();
        assert_eq!((in_call.call, in_call.arguments[1], in_call.sp), (Some(202), 0x80, 0x7ffc0));
        let faulting = Blockage::parse("-1 0x7ffc0 0x7f00").unwrap();
        assert_eq!((faulting.call, faulting.pc), (None, 0x7f00));
        assert_eq!(Blockage::parse("running"), None);
    }

    #[test]
    fn a_deleted_file_keeps_its_name_with_its_spaces() {
        let region = parse_region(b"1000-3000 r-xp 00002000 fe:00 77     /my app/a b (deleted)");
        let (path, identity) = ("/my app/a b".into(), Identity::Inode(77));
        assert_eq!(
            region,
            Some(Region { start: 0x1000, end: 0x3000, offset: 0x2000, path, identity })
        );
        assert_eq!(parse_region(b"1000-3000 rw-p 00002000 fe:00 77     /data"), None);
    }
}
