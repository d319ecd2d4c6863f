//! Tells a trace when a span is at work on a thread, and who wakes it. `--explain` turns these
//! markers on.
//!
//! A span is at work on its thread from its beginning, until it is left. An async span is entered
//! for each poll, and left after it.

// These lints pass over the macros in other crates, and not in the crate that defines them.
#![allow(named_asm_labels, unused_imports)]

mod waker;

pub use self::waker::watch_wakes;
use crate::{enabled, trace_mark};

#[inline(never)]
pub fn entered(span: u64) {
    trace_mark!(ust_explain, enter, span);
}

#[inline(never)]
pub fn left(span: u64) {
    trace_mark!(ust_explain, exit, span);
}

#[inline(never)]
fn woken(span: u64) {
    trace_mark!(ust_explain, wake, span);
}

#[inline(never)]
fn are_wakes_wanted() -> bool {
    enabled!(ust_explain, wake)
}

/// One poll of a span's future. It ends when this is dropped, so also by a panic.
pub struct InPoll(u64);

impl InPoll {
    #[inline]
    pub fn begin(span: u64) -> Self {
        entered(span);
        Self(span)
    }
}

impl Drop for InPoll {
    #[inline]
    fn drop(&mut self) {
        left(self.0);
    }
}
