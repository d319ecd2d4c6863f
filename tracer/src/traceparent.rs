//! Hands a request on to another process.

use std::fmt;

use crate::live;

/// The value of the W3C header `traceparent`, for a call that the current span makes.
///
/// ```
/// # let (incoming, mut headers) = ("", Vec::new());
/// let _request = ust::trace_span!(http, request, traceparent = incoming);
/// if let Some(value) = ust::traceparent() {
///     headers.push(("traceparent", value.to_string()));
/// }
/// ```
///
/// It is `None` unless this thread is within a span that is being recorded, of ust's or of
/// `tracing`'s.
pub fn traceparent() -> Option<Traceparent> {
    live::traceparent().map(Traceparent)
}

/// A request's trace id and a span's id. It displays as a header's value, in 55 characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Traceparent(ust_abi::traceparent::Traceparent);

impl fmt::Display for Traceparent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
