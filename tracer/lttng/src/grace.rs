//! Waits until no thread can be in a probe that has been disconnected, so that its library may go.
//!
//! A tracepoint calls its probes within a *read-side section*. Each thread has a counter: its low half
//! is the depth of the sections that it is in, and its high half is the generation at which it entered
//! the outermost. Programs that were built with `_LGPL_SOURCE` update it inline, and the others
//! through `entries.c`. Neither uses a fence, so the waiter has the kernel run one on every CPU.

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicUsize, fence};
use std::time::{Duration, Instant};

/// One generation, above the depth.
const GENERATION: usize = 1 << (usize::BITS / 2);
/// Threads beyond this many share a counter, which says nothing of them.
const COUNTERS: usize = 4096;
/// A thread that has left a section by `longjmp` or cancellation seems to stay in it for ever. One
/// that waits in block mode is done before this.
const TIMEOUT: Duration = Duration::from_secs(10);

/// `struct lttng_ust_urcu_gp`: what a counter becomes when its thread enters the outermost section.
#[repr(C, align(128))]
pub struct Outermost(AtomicUsize);

#[unsafe(export_name = "lttng_ust_urcu_gp")]
pub static OUTERMOST: Outermost = Outermost(AtomicUsize::new(1));

/// Tells inline sections that they need no fence.
#[unsafe(export_name = "lttng_ust_urcu_has_sys_membarrier")]
pub static HAS_MEMBARRIER: std::ffi::c_int = 1;

#[repr(align(64))]
struct Counter {
    count: AtomicUsize,
    /// Its `pthread_t`. Nothing says when a thread ends, but libc soon gives its id to another.
    thread: AtomicUsize,
}

static ALL: [Counter; COUNTERS + 1] =
    [const { Counter { count: AtomicUsize::new(0), thread: AtomicUsize::new(0) } }; COUNTERS + 1];
static CLAIMED: AtomicUsize = AtomicUsize::new(0);

fn claimed() -> &'static [Counter] {
    &ALL[..CLAIMED.load(Relaxed).min(COUNTERS)]
}

fn this_thread() -> usize {
    // SAFETY: it takes no arguments.
    unsafe { libc::pthread_self() as usize }
}

fn of_other_threads() -> impl Iterator<Item = &'static AtomicUsize> {
    claimed().iter().filter(|it| it.thread.load(Relaxed) != this_thread()).map(|it| &it.count)
}

/// For a thread's first section.
#[unsafe(no_mangle)]
extern "C" fn ust_lttng_claim_counter() -> &'static AtomicUsize {
    let inherited = claimed().iter().find(|it| it.thread.load(Relaxed) == this_thread());
    let counter = inherited.unwrap_or_else(|| &ALL[CLAIMED.fetch_add(1, Relaxed).min(COUNTERS)]);
    counter.thread.store(this_thread(), Relaxed);
    counter.count.store(0, Relaxed);
    // With the fence in `wait`: it sees this counter, or this thread sees the disconnection.
    fence(SeqCst);
    &counter.count
}

pub fn start() {
    extern "C" fn forget_other_threads() {
        of_other_threads().for_each(|count| count.store(0, Relaxed));
    }
    // SAFETY: the library is never unloaded.
    unsafe { libc::pthread_atfork(None, None, Some(forget_other_threads)) };
}

/// Says whether every section that began before the call has ended. The loader runs one caller at a time.
pub fn wait() -> bool {
    // With the fence in `ust_lttng_claim_counter`.
    fence(SeqCst);
    if of_other_threads().next().is_none() {
        return true;
    }
    fence_all_threads();
    let generation =
        OUTERMOST.0.fetch_add(GENERATION, Relaxed).wrapping_add(GENERATION) / GENERATION;
    let began = Instant::now();
    for count in of_other_threads() {
        let is_in_old_section = |count| count % GENERATION != 0 && count / GENERATION != generation;
        // Acquire, with the store in `ust_lttng_read_unlock`.
        while is_in_old_section(count.load(Acquire)) {
            if began.elapsed() > TIMEOUT {
                return false;
            }
            std::thread::sleep(Duration::from_micros(100));
        }
    }
    // An inline section ends with a plain store.
    fence_all_threads();
    CLAIMED.load(Relaxed) <= COUNTERS
}

fn fence_all_threads() {
    // SAFETY: it takes no pointers.
    let ask =
        |command: libc::c_int| unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) } == 0;
    if !(ask(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)
        && ask(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED))
    {
        // By then each CPU has had a timer's interrupt.
        std::thread::sleep(Duration::from_millis(20));
    }
}
