//! Reads the clocks.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use ust_abi::spec::Anchor;

fn read(clock: ClockId) -> u64 {
    clock_gettime(clock).map_or(0, |now| Duration::from(now).as_nanos() as u64)
}

/// `CLOCK_MONOTONIC`, in nanoseconds.
pub fn now() -> u64 {
    read(ClockId::CLOCK_MONOTONIC)
}

/// Wall-clock time less `CLOCK_MONOTONIC`.
pub fn epoch_offset() -> i64 {
    read(ClockId::CLOCK_REALTIME).wrapping_sub(now()) as i64
}

#[allow(unsafe_code, reason = "Rust has no safe way to read the TSC")]
fn ticks() -> u64 {
    cfg_select! {
        any(target_arch = "x86", target_arch = "x86_64") => {
            let (low, high): (u32, u32);
            // SAFETY: it only writes the two registers.
            unsafe { std::arch::asm!("lfence", "rdtsc", out("eax") low, out("edx") high, options(nostack)) };
            u64::from(high) << 32 | u64::from(low)
        }
        _ => { now() }
    }
}

/// Both clocks now: the tightest of a few tries, since any may be interrupted.
pub fn anchor() -> Anchor {
    let attempt = |_| {
        let (before, ns, after) = (ticks(), now(), ticks());
        (after.wrapping_sub(before), Anchor { ticks: before.midpoint(after), ns })
    };
    (0..3).map(attempt).min_by_key(|attempt| attempt.0).map(|attempt| attempt.1).unwrap_or_default()
}
