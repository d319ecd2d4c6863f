//! Spans: events with a beginning and an end.

use std::pin::Pin;
use std::task::{Context, Poll};

use crate::live::{self, OpenSpan};

/// Ends when it is dropped, on whichever thread that happens.
///
/// Until then it is the parent of the spans that begin on its thread. A future that holds one
/// across an `.await` should run under [`Span::instrument`] or [`instrument`](crate::instrument),
/// or it is taken for the parent of other tasks' spans too.
#[derive(Debug)]
#[must_use = "a span ends when it is dropped: keep it with `let _span = ...`"]
pub struct Span(pub(crate) Option<OpenSpan>);

impl Span {
    /// A span that records nothing.
    #[inline(always)]
    pub const fn none() -> Self {
        Self(None)
    }

    /// Gives the span to a future. It encloses what happens while the future is polled, on any
    /// thread, and ends when the future finishes or is dropped.
    #[inline]
    pub fn instrument<F: Future>(mut self, future: F) -> Instrumented<F> {
        let innermost = self.0.as_mut().map(OpenSpan::detach);
        Instrumented { future: Some(future), span: self, innermost }
    }

    /// Ceases to enclose what its thread does. Gives what
    /// [`__private::enter`](crate::__private::enter) takes, or 0.
    #[doc(hidden)]
    pub fn detach(&mut self) -> u64 {
        self.0.as_mut().map_or(0, OpenSpan::detach)
    }

    /// For the end of a block in C, where `longjmp` may have skipped the ends of inner blocks.
    #[doc(hidden)]
    #[inline(always)]
    pub fn abandon_inner_spans(&self) {
        if let Some(open) = &self.0 {
            open.abandon_inner_spans();
        }
    }
}

impl Drop for Span {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(open) = &self.0 {
            open.end();
        }
    }
}

pin_project_lite::pin_project! {
    /// A future within a [`Span`].
    #[derive(Debug)]
    #[must_use = "a future does nothing until it is polled"]
    pub struct Instrumented<F> {
        // `None` only while it is being dropped.
        #[pin]
        future: Option<F>,
        span: Span,
        // The innermost span that was open in the future when it last gave way.
        innermost: Option<u64>,
    }

    impl<F> PinnedDrop for Instrumented<F> {
        // The spans of a future that is cancelled end in their turn, as if it were being polled.
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            if this.innermost.is_some() {
                live::within(this.innermost, || this.future.set(None));
            }
        }
    }
}

impl<F: Future> Future for Instrumented<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let Some(future) = this.future.as_pin_mut() else { return Poll::Pending };
        let poll = live::within(this.innermost, || future.poll(context));
        if poll.is_ready() {
            *this.innermost = None;
            *this.span = Span::none();
        }
        poll
    }
}
