//! Spans with their own begin and end, for callbacks, coroutines and fibers.

use std::mem::MaybeUninit;
use std::slice;

use tracer::__private::{Link, enter, entered, left};
use tracer::Span;

use crate::site::Site;

/// The bits of [`DetachedSpan::state`].
const OPEN: u64 = 1;
const ENTERED: u64 = 2;

/// `struct ust_span`. Zeros are one that records nothing.
#[repr(C, align(8))]
pub struct DetachedSpan {
    state: u64,
    /// It has a value while it is open.
    span: MaybeUninit<Span>,
    /// What its thread's innermost span becomes at the next enter or exit. Outside, that is this span
    /// or a scoped one within it. While it is entered, it is the span that it has displaced.
    link: Link,
    /// These two are for while it is entered: the `pthread_t`, and the enters that have had no exit.
    thread: usize,
    depth: usize,
}

const _: () = assert!(size_of::<DetachedSpan>() <= 96);

fn this_thread() -> usize {
    // SAFETY: it takes no arguments.
    unsafe { libc::pthread_self() as usize }
}

impl DetachedSpan {
    pub fn new(mut span: Span) -> Self {
        let link = span.detach();
        let state = if link.is_some() { OPEN } else { 0 };
        Self {
            state,
            span: MaybeUninit::new(span),
            link: link.unwrap_or(Link::NONE),
            thread: 0,
            depth: 0,
        }
    }

    fn open_span(&self) -> Option<&Span> {
        // SAFETY: it has a value while it is open.
        (self.state & OPEN != 0).then(|| unsafe { self.span.assume_init_ref() })
    }

    fn is_entered_here(&self) -> bool {
        self.state & ENTERED != 0 && self.thread == this_thread()
    }

    fn exit(&mut self) {
        self.link = enter(self.link);
        self.state &= !ENTERED;
        self.open_span().and_then(Span::id).into_iter().for_each(left);
    }
}

/// # Safety
/// As for [`ust_mark`](crate::ust_mark).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ust_begin_detached_span(
    site: &'static Site,
    words: *const u64,
    count: usize,
    ip: usize,
    span: &mut MaybeUninit<DetachedSpan>,
) {
    // SAFETY: as the caller vouches.
    span.write(DetachedSpan::new(unsafe { site.begin(ip, slice::from_raw_parts(words, count)) }));
}

/// # Safety
/// As for [`ust_mark`](crate::ust_mark).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ust_add_fields(
    site: &'static Site,
    words: *const u64,
    count: usize,
    span: &DetachedSpan,
) {
    if let Some(span) = span.open_span() {
        // SAFETY: as the caller vouches.
        unsafe { site.add_fields(span.handle(), slice::from_raw_parts(words, count)) };
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn ust_span_enter(span: &mut DetachedSpan) {
    if span.is_entered_here() {
        span.depth += 1;
    } else if let Some(id) = span.open_span().filter(|_| span.state == OPEN).and_then(Span::id) {
        entered(id);
        span.link = enter(span.link);
        (span.state, span.thread, span.depth) = (OPEN | ENTERED, this_thread(), 1);
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn ust_span_exit(span: &mut DetachedSpan) {
    if span.is_entered_here() {
        span.depth -= 1;
        if span.depth == 0 {
            span.exit();
        }
    }
}

/// If this thread has entered the span, it exits it too.
#[unsafe(no_mangle)]
pub extern "C" fn ust_span_end(span: &mut DetachedSpan) {
    if span.state & OPEN != 0 {
        span.state &= !OPEN;
        // SAFETY: it was open, and now is not.
        unsafe { span.span.assume_init_drop() };
    }
    if span.is_entered_here() {
        span.exit();
    }
}
