//! `/tmp/perf-PID.map`, in which a JIT compiler names its code: `START SIZE NAME` on each line, with
//! both numbers in hexadecimal. A later line replaces those that it overlaps.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use crate::{kernel, procfs};

/// No more of a map is read.
const MOST_BYTES: u64 = 256 << 20;
/// How long before its first generated code a process that has ended is taken to have begun.
const UNKNOWN_AGE: Duration = Duration::from_secs(5);

pub struct PerfMap {
    /// The process's own `/tmp`, which stays within reach after its end.
    folder: Option<File>,
    /// In the process's own namespace.
    pid: u32,
    owner: Option<u32>,
    /// A file that was last written before this is an earlier process's.
    began: SystemTime,
    file: Option<File>,
    /// Where the last whole line ends.
    read_bytes: u64,
    /// By start, with their ends. None overlap.
    functions: BTreeMap<u64, (u64, Box<str>)>,
}

impl PerfMap {
    /// The process had generated code by the time `ts`.
    pub fn of(pid: u32, ts: u64) -> Self {
        let folder = File::open(format!("/proc/{pid}/root/tmp")).or_else(|_| File::open("/tmp"));
        let age = || Duration::from_nanos(kernel::now().saturating_sub(ts)) + UNKNOWN_AGE;
        let age = procfs::age(pid).unwrap_or_else(age) + Duration::from_millis(50);
        Self {
            folder: folder.ok(),
            pid: procfs::inner_pid(pid).unwrap_or(pid),
            owner: procfs::user(pid),
            began: SystemTime::now().checked_sub(age).unwrap_or(SystemTime::UNIX_EPOCH),
            file: None,
            read_bytes: 0,
            functions: BTreeMap::new(),
        }
    }

    /// Any user may put a file of this name there.
    fn open(&self) -> Option<File> {
        let folder = self.folder.as_ref()?.as_raw_fd();
        let path = format!("/proc/self/fd/{folder}/perf-{}.map", self.pid);
        let file = ust_ctf::open_regular(path.as_ref()).ok()?;
        let owners = [self.owner, Some(0), Some(rustix::process::geteuid().as_raw())];
        let is_its_own = |file: Metadata| {
            owners.contains(&Some(file.uid())) && file.modified().is_ok_and(|at| at >= self.began)
        };
        file.metadata().is_ok_and(is_its_own).then_some(file)
    }

    /// Takes in the lines that have been added. `replaced` is given the addresses of each function
    /// that one of them ousts.
    pub fn read_on(&mut self, mut replaced: impl FnMut(Range<u64>)) {
        let Some(mut file) = self.file.take().or_else(|| self.open()) else { return };
        if file.seek(SeekFrom::Start(self.read_bytes)).is_ok() {
            let rest = (&file).take(MOST_BYTES.saturating_sub(self.read_bytes));
            let (mut lines, mut line) = (BufReader::new(rest), Vec::new());
            while lines.read_until(b'\n', &mut line).is_ok() && line.ends_with(b"\n") {
                self.read_bytes += line.len() as u64;
                if let Some((code, name)) = parse(&String::from_utf8_lossy(&line)) {
                    while let Some((&start, &(end, _))) = self
                        .functions
                        .range(..code.end)
                        .next_back()
                        .filter(|it| it.1.0 > code.start)
                    {
                        self.functions.remove(&start);
                        replaced(start..end);
                    }
                    self.functions.insert(code.start, (code.end, name.into()));
                }
                line.clear();
            }
        }
        self.file = Some(file);
    }

    pub fn name_at(&self, address: u64) -> Option<&str> {
        let (_, (end, name)) = self.functions.range(..=address).next_back()?;
        (address < *end).then_some(name)
    }
}

fn parse(line: &str) -> Option<(Range<u64>, &str)> {
    let number = |word: &str| u64::from_str_radix(word.trim_start_matches("0x"), 16).ok();
    let (start, rest) = line.split_once(' ')?;
    let (size, name) = rest.trim_start().split_once(' ')?;
    let code = number(start)?..number(start)?.checked_add(number(size)?)?;
    (!code.is_empty() && !name.trim().is_empty()).then(|| (code, name.trim()))
}
