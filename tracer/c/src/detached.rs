//! Spans with their own begin and end, for callbacks, coroutines and fibers.

use std::mem::MaybeUninit;
use std::slice;

use tracer::__private::{Entry, Link, entered, left};
use tracer::Span;

use crate::site::Site;

/// The parts of [`DetachedSpan::state`]: a bit, and above it a count of the enters that have had no exit.
const OPEN: u64 = 1;
const ONE_ENTER: u64 = 2;

/// `struct ust_span`. Zeros are one that records nothing.
#[repr(C, align(8))]
pub struct DetachedSpan {
    state: u64,
    /// It has a value while it is open.
    span: MaybeUninit<Span>,
    /// While it is not entered: this span, or a scoped one that is open within it. While it is
    /// entered: the span that it has displaced as its thread's innermost.
    link: Link,
    /// These two are for while it is entered. The first is the `pthread_t`.
    thread: usize,
    entry: Entry,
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
        let (span, link) = (MaybeUninit::new(span), link.unwrap_or(Link::NONE));
        Self { state, span, link, thread: 0, entry: Entry::default() }
    }

    fn open_span(&self) -> Option<&Span> {
        // SAFETY: it has a value while it is open.
        (self.state & OPEN != 0).then(|| unsafe { self.span.assume_init_ref() })
    }

    fn is_entered_here(&self) -> bool {
        self.state >= ONE_ENTER && self.thread == this_thread()
    }

    fn id(&self) -> Option<u64> {
        self.open_span().and_then(Span::id)
    }

    fn exit(&mut self, id: Option<u64>) {
        self.link = self.entry.exit(id, self.link);
        self.state &= OPEN;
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
        span.state += ONE_ENTER;
    } else if span.state < ONE_ENTER {
        span.id().into_iter().for_each(entered);
        (span.entry, span.link) = Entry::enter(span.link);
        (span.state, span.thread) = (span.state + ONE_ENTER, this_thread());
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn ust_span_exit(span: &mut DetachedSpan) {
    if span.is_entered_here() {
        span.state -= ONE_ENTER;
        if span.state < ONE_ENTER {
            span.exit(span.id());
            span.id().into_iter().for_each(left);
        }
    }
}

/// If this thread has entered the span, it exits it too.
#[unsafe(no_mangle)]
pub extern "C" fn ust_span_end(span: &mut DetachedSpan) {
    let id = span.id();
    if span.state & OPEN != 0 {
        span.state &= !OPEN;
        // SAFETY: it was open, and now is not.
        unsafe { span.span.assume_init_drop() };
    }
    if span.is_entered_here() {
        span.exit(id);
    }
}
