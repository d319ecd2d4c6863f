//! Whether a thread holds a reservation open. In block mode, a signal handler that has interrupted
//! one must not wait for the consumer, which cannot get past it.
//!
//! A write that is left by `siglongjmp` never says that it has ended. So it counts as ended once
//! the thread writes again from about the same depth of its stack, or once it has made hits drop for a while.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize, compiler_fence};

/// Two frames that are nearer than this are on one stack.
const SAME_STACK_BYTES: usize = 4096;
const LONGEST_NS: u64 = 100_000_000;

/// Only its thread, and that thread's signal handlers, use it.
#[derive(Debug)]
pub struct Writing {
    /// An address in the frame of the write that is under way, or 0.
    frame: AtomicUsize,
    /// When a hit first found that it could not wait because of that write, or 0.
    first_refusal: AtomicU64,
}

/// The frame of the write that this one may have interrupted, or 0.
#[derive(Clone, Copy)]
pub struct Outer(usize);

impl Writing {
    #[inline(always)]
    pub fn begin(&self) -> Outer {
        let local = 0_u8;
        let (frame, previous) = ((&raw const local).addr(), self.frame.load(Relaxed));
        self.frame.store(frame, Relaxed);
        // With `is_under_way` in a signal handler.
        compiler_fence(SeqCst);
        // Stacks grow down.
        let was_left = frame.wrapping_sub(previous) < SAME_STACK_BYTES;
        Outer(if was_left { 0 } else { previous })
    }

    #[inline(always)]
    pub fn end(&self, Outer(outer): Outer) {
        // With `is_under_way` in a signal handler.
        compiler_fence(SeqCst);
        if outer == 0 { self.clear() } else { self.frame.store(outer, Relaxed) }
    }

    #[inline(always)]
    pub(super) fn clear(&self) {
        self.frame.store(0, Relaxed);
        self.first_refusal.store(0, Relaxed);
    }

    /// For a hit that would like to wait.
    pub fn is_under_way(&self, now_ns: u64) -> bool {
        if self.frame.load(Relaxed) == 0 {
            return false;
        }
        match self.first_refusal.load(Relaxed) {
            0 => self.first_refusal.store(now_ns, Relaxed),
            first if now_ns.saturating_sub(first) > LONGEST_NS => self.clear(),
            _ => {}
        }
        self.frame.load(Relaxed) != 0
    }
}
