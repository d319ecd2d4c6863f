//! The facts about the machine that go into a new trace's settings.

use std::fs;

use crate::limits;
use crate::spec::Clock;

/// The TSC if it is the kernel's clock source, and so agrees between CPUs. Otherwise the monotonic
/// clock.
pub fn best_clock() -> Clock {
    let source = fs::read("/sys/devices/system/clocksource/clocksource0/current_clocksource");
    let has_tsc = cfg!(any(target_arch = "x86", target_arch = "x86_64"));
    if has_tsc && source.is_ok_and(|name| name == b"tsc\n") { Clock::Tsc } else { Clock::Monotonic }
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
