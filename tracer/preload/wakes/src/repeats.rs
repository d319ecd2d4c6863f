//! Keeps a condition or a lock that is used millions of times a second from flooding the trace.
//!
//! libc does not say whether anyone waits, so every call would be recorded. Only the waits of a
//! millisecond or more are explained, and for those one call in a fraction of that time is enough.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// A period is 131 microseconds.
const PERIOD_BITS: u32 = 17;

/// For a hash of an object's address: the last such address, mixed with the number of its period.
static LATEST: [AtomicU64; 256] = [const { AtomicU64::new(0) }; 256];

/// Whether `object` has been asked about in this period.
pub fn is_repeat(object: usize) -> bool {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live local.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &raw mut now) };
    let period = (now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64) >> PERIOD_BITS;
    let hash = (object as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let (latest, key) = (&LATEST[(hash >> 56) as usize], hash ^ period);
    // Relaxed: it guards no other memory, and a race costs one more event.
    latest.load(Relaxed) == key || latest.swap(key, Relaxed) == key
}
