//! Spans: events with a beginning and an end.

use std::pin::Pin;
use std::task::{Context, Poll};

use crate::activity::{self, InPoll};
use crate::live::{self, HeldSpans, OpenSpan};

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
        let held = HeldSpans(self.0.as_mut().map(|open| {
            activity::left(open.id());
            open.detach()
        }));
        Instrumented { future, span: self, held }
    }

    /// Ceases to enclose what its thread does. Gives what
    /// [`__private::enter`](crate::__private::enter) takes, or 0.
    #[doc(hidden)]
    pub fn detach(&mut self) -> u64 {
        self.0.as_mut().map_or(0, OpenSpan::detach)
    }

    /// As a trace has it, or `None` if the span is not recorded.
    #[inline]
    fn id(&self) -> Option<u64> {
        self.0.as_ref().map(OpenSpan::id)
    }

    /// For the end of a block in C, where `longjmp` may have skipped the ends of inner blocks.
    #[doc(hidden)]
    #[inline(always)]
    pub fn unlink_inner_spans(&self) {
        if let Some(open) = &self.0 {
            open.unlink_inner_spans();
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
        #[pin]
        future: F,
        span: Span,
        // It must be dropped after the future.
        held: HeldSpans,
    }
}

impl<F: Future> Future for Instrumented<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let poll_within_spans =
            |context: &mut Context<'_>| live::within(this.held, || this.future.poll(context));
        // The span ends within its last poll.
        let _in_poll = this.span.id().map(InPoll::begin);
        let poll = match this.span.id() {
            Some(span) => activity::watch_wakes(span, context, poll_within_spans),
            None => poll_within_spans(context),
        };
        if poll.is_ready() {
            this.held.0 = None;
            *this.span = Span::none();
        }
        poll
    }
}
