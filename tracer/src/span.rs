//! Spans: events with a beginning and an end.

use std::pin::Pin;
use std::task::{Context, Poll};

use ust_abi::record::Ending;

use crate::activity::{self, InPoll};
use crate::link::Link;
use crate::live::{self, HeldSpans, OpenSpan, Recipient};

/// Ends when it is dropped, on whichever thread that happens. If a panic drops it, its outcome says so.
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
    /// thread, and ends when the future finishes. If the future is dropped before that, the span's
    /// outcome is `cancelled`.
    #[inline]
    pub fn instrument<F: Future>(mut self, future: F) -> Instrumented<F> {
        let held = HeldSpans::new(self.0.as_mut().map(|open| {
            activity::left(open.id());
            open.detach()
        }));
        self.set_ending(Ending::Cancelled);
        Instrumented { future, span: self, held }
    }

    /// For [`record!`](crate::record) where the span itself is out of reach, as within the future
    /// that it is given to.
    #[inline(always)]
    pub fn handle(&self) -> SpanHandle {
        SpanHandle(self.0.as_ref().map(OpenSpan::recipient))
    }

    /// How it will have ended, if it is dropped before the next call.
    #[inline(always)]
    fn set_ending(&mut self, ending: Ending) {
        if let Some(open) = &mut self.0 {
            open.set_ending(ending);
        }
    }

    /// Ceases to enclose what its thread does. Gives what
    /// [`__private::enter`](crate::__private::enter) takes, if the span is recorded.
    #[doc(hidden)]
    #[inline]
    pub fn detach(&mut self) -> Option<Link> {
        self.0.as_mut().map(OpenSpan::detach)
    }

    /// As a trace has it, or `None` if the span is not recorded.
    #[doc(hidden)]
    #[inline]
    pub fn id(&self) -> Option<u64> {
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

/// Names a [`Span`] for [`record!`](crate::record), and does not keep it open.
///
/// ```
/// # async fn serve() {
/// let span = ust::trace_span!(http, request);
/// let request = span.handle();
/// span.instrument(async move { ust::record!(request, status = 200) }).await;
/// # }
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct SpanHandle(pub(crate) Option<Recipient>);

impl SpanHandle {
    /// Lets the macro take a handle as it takes a span.
    #[doc(hidden)]
    #[inline(always)]
    pub fn handle(&self) -> Self {
        *self
    }

    #[doc(hidden)]
    #[inline(always)]
    pub fn is_recorded(&self) -> bool {
        self.0.is_some()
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

    impl<F> PinnedDrop for Instrumented<F> {
        fn drop(this: Pin<&mut Self>) {
            this.project().held.begin_cancelling();
        }
    }
}

impl<F: Future> Future for Instrumented<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        // A panic may be caught, and the future dropped after it.
        this.span.set_ending(Ending::Panicked);
        let poll_within_spans =
            |context: &mut Context<'_>| live::within(this.held, || this.future.poll(context));
        // The span ends within its last poll.
        let _in_poll = this.span.id().map(InPoll::begin);
        let poll = match this.span.id() {
            Some(span) => activity::watch_wakes(span, context, poll_within_spans),
            None => poll_within_spans(context),
        };
        this.span.set_ending(if poll.is_ready() { Ending::Plain } else { Ending::Cancelled });
        if poll.is_ready() {
            this.held.forget();
            *this.span = Span::none();
        }
        poll
    }
}
