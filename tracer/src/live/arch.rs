//! Single instructions that Rust has no name for.

use std::arch::asm;
use std::sync::atomic::AtomicU64;

use ust_abi::spec::Anchor;

use super::os;

pub const HAS_TSC: bool = cfg!(any(target_arch = "x86", target_arch = "x86_64"));

/// The TSC, where there is one.
#[inline(always)]
pub fn ticks() -> Option<u64> {
    #[cfg(target_arch = "aarch64")]
    return None;
    #[cfg(not(target_arch = "aarch64"))]
    {
        let (low, high): (u32, u32);
        // SAFETY: it only writes the two registers. It is not `nomem`, so the compiler keeps
        // it between the load of a ring's head and the store.
        unsafe {
            asm!("rdtsc", out("eax") low, out("edx") high, options(nostack, preserves_flags))
        };
        Some(u64::from(high) << 32 | u64::from(low))
    }
}

/// Both clocks now, from the tightest of a few tries, since any may be interrupted.
pub fn anchor() -> Anchor {
    let attempt = |_| {
        let (before, ns) = (ticks().unwrap_or(0), os::clock_ns(libc::CLOCK_MONOTONIC));
        let after = ticks().unwrap_or(0);
        (Anchor { ticks: before.midpoint(after), ns }, after.wrapping_sub(before))
    };
    (0..3).map(attempt).min_by_key(|&(_, distance)| distance).unwrap_or_default().0
}

/// An address that no other living thread has.
#[inline(always)]
pub fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: each ABI keeps the thread pointer there.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov {}, fs:[0]", out(reg) pointer, options(nostack, preserves_flags, readonly, pure));
        #[cfg(target_arch = "x86")]
        asm!("mov {}, gs:[0]", out(reg) pointer, options(nostack, preserves_flags, readonly));
        #[cfg(target_arch = "aarch64")]
        asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, preserves_flags, nomem));
    }
    pointer
}

/// Adds to a counter that only this thread and its signal handlers use, and gives its old value.
#[inline(always)]
pub fn add_unshared(counter: &AtomicU64, step: u64) -> u64 {
    #[cfg(not(target_arch = "x86_64"))]
    return counter.fetch_add(step, std::sync::atomic::Ordering::Relaxed);
    #[cfg(target_arch = "x86_64")]
    {
        let old;
        // SAFETY: the counter is valid, and no signal can split one instruction.
        unsafe {
            asm!("xadd [{}], {}", in(reg) counter.as_ptr(), inout(reg) step => old, options(nostack))
        };
        old
    }
}
