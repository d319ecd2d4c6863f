//! Numbered events, so that loss, repetition and disorder can be checked exactly.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ust::trace_mark;

/// Each thread's next number, which carries over from step to step.
pub static NEXT: [AtomicU64; 64] = [const { AtomicU64::new(0) }; 64];

pub fn tick(thread: u64) {
    let seq = NEXT[thread as usize].load(Relaxed);
    trace_mark!(test, tick, thread, seq, check = !(seq ^ thread));
    NEXT[thread as usize].store(seq + 1, Relaxed);
}

/// The calling thread is thread 0.
pub fn emit(threads: u64, each: u64) {
    let run = |thread| (0..each).for_each(|_| tick(thread));
    std::thread::scope(|scope| {
        (1..threads).for_each(|thread| drop(scope.spawn(move || run(thread))));
        run(0);
    });
}
