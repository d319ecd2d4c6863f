//! Records which thread wakes the waiters of a lock, a condition or a channel. `ustctl record
//! --explain` preloads it where the kernel will not say.
//!
//! Rust, C++ and most libraries wake through libc's `syscall`, and only if someone may be waiting.
//! libc's own locks do not, so their functions are here too. A pthread mutex needs none, since it
//! names its holder. Each wake is recorded before it is made, because the woken thread may take
//! the waker's CPU.

#![allow(clippy::missing_safety_doc, reason = "each has the contract of libc's function")]

mod next;
mod repeats;

use std::ffi::{c_int, c_long};

use ust::trace_mark;

#[used]
#[unsafe(link_section = ".init_array.00095")]
static BEFORE_THE_TRACER: extern "C" fn() = {
    extern "C" fn run() {
        // The program's `vfork` children run these hooks too.
        ust::__private::avoid_rseq();
        next::look_up_all();
    }
    run
};

/// The waiters that are woken wait on a word within `len` bytes from `address`.
fn record(address: usize, len: usize) {
    trace_mark!(ust_explain, release, address = address as *const u8, len = len as u8);
}

/// libc's takes any number of arguments. On our targets, reading more than were passed is harmless.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn syscall(
    number: c_long,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> c_long {
    // Only futexes that are private to the process. The tracer's own are shared, so it never
    // records itself.
    let operation = (b as c_int) ^ libc::FUTEX_PRIVATE_FLAG;
    if number == libc::SYS_futex && matches!(operation, libc::FUTEX_WAKE | libc::FUTEX_WAKE_BITSET)
    {
        record(a, size_of::<u32>());
    }
    // SAFETY: the caller keeps the same contract.
    unsafe { next::syscall(number, [a, b, c, d, e, f]) }
}

/// Functions that wake the waiters of their argument, if it has any.
macro_rules! waking {
    ($($name:ident($type:ty);)+) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(object: *mut $type) -> c_int {
            if ust::enabled!(ust_explain, release) && !repeats::is_repeat(object.addr()) {
                record(object.addr(), size_of::<$type>());
            }
            // SAFETY: the caller keeps the same contract.
            unsafe { next::$name.call(object.cast()) }
        }
    )+};
}

waking! {
    pthread_cond_signal(libc::pthread_cond_t);
    pthread_cond_broadcast(libc::pthread_cond_t);
    pthread_rwlock_unlock(libc::pthread_rwlock_t);
    sem_post(libc::sem_t);
}
