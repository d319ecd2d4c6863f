//! Facts about the machine: its clocks, CPUs and namespaces.

use std::fmt::Display;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;

use crate::limits;
use crate::spec::Clock;

/// The TSC if it is the kernel's clock source, and so agrees between CPUs. Otherwise the monotonic
/// clock.
pub fn best_clock() -> Clock {
    let source = fs::read("/sys/devices/system/clocksource/clocksource0/current_clocksource");
    let has_tsc = cfg!(any(target_arch = "x86", target_arch = "x86_64"));
    if has_tsc && source.is_ok_and(|name| name == b"tsc\n") { Clock::Tsc } else { Clock::Monotonic }
}

/// The inode of the time namespace that the machine boots in, whose offsets are 0.
pub const INITIAL_TIME_NAMESPACE: u64 = 0xEFFF_FFFA;

/// What the time namespace of a process adds to `CLOCK_MONOTONIC`. `process` is a pid, or `self`.
pub fn time_offset_ns(process: impl Display) -> Option<i64> {
    let inode = |name| Some(fs::metadata(format!("/proc/{process}/ns/{name}")).ok()?.ino());
    let namespace = inode("time")?;
    if namespace == INITIAL_TIME_NAMESPACE {
        return Some(0);
    }
    let offsets = fs::read(format!("/proc/{process}/timens_offsets")).ok()?;
    // The file describes the namespace that the process's children get, which may be another.
    parse_time_offset(&offsets).filter(|_| inode("time_for_children") == Some(namespace))
}

/// The same for this process, which must never enter another namespace.
pub fn own_time_offset_ns() -> i64 {
    static OFFSET: LazyLock<i64> = LazyLock::new(|| time_offset_ns("self").unwrap_or(0));
    *OFFSET
}

/// The offset of `CLOCK_MONOTONIC` in the text of `/proc/PID/timens_offsets`. Allocates nothing.
pub fn parse_time_offset(text: &[u8]) -> Option<i64> {
    let mut words = str::from_utf8(text).ok()?.split_ascii_whitespace();
    words.find(|&word| word == "monotonic")?;
    let mut number = || words.next()?.parse::<i64>().ok();
    number()?.checked_mul(1_000_000_000)?.checked_add(number()?)
}

/// One more than the highest id of a CPU that is online. CPUs that are only possible get no ring.
pub fn cpus() -> u32 {
    let online = fs::read_to_string("/sys/devices/system/cpu/online").unwrap_or_default();
    let highest = online.trim().rsplit([',', '-']).next().and_then(|id| id.parse::<u32>().ok());
    let usable = || std::thread::available_parallelism().map_or(1, |count| count.get() as u32);
    highest.map_or_else(usable, |id| id.saturating_add(1)).min(limits::CPUS)
}

/// `4096`, `256k`, `4M` or `4MiB`, in powers of 1024.
pub fn parse_size(text: &str) -> Option<u64> {
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let shift = match unit.to_ascii_lowercase().as_str() {
        "" | "b" => 0,
        "k" | "kb" | "kib" => 10,
        "m" | "mb" | "mib" => 20,
        "g" | "gb" | "gib" => 30,
        "t" | "tb" | "tib" => 40,
        _ => return None,
    };
    number.parse::<u64>().ok()?.checked_mul(1 << shift)
}

/// The inode of the PID namespace from which every process can be seen.
pub const INITIAL_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

/// The inode of this process's PID namespace.
pub fn own_pid_namespace() -> Option<u64> {
    Some(fs::metadata("/proc/self/ns/pid").ok()?.ino())
}
