//! The values that `--context` adds to each event.

use ust_abi::spec::Context;

use crate::live::os;

/// The calling thread's value now.
pub fn read(context: Context) -> u64 {
    match context {
        Context::TaskClock => os::clock_ns(libc::CLOCK_THREAD_CPUTIME_ID),
        _ => 0,
    }
}
