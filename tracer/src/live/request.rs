//! The trace id of the request that a thread is working on.
//!
//! Each [`Link`] names the outermost span of its request. A request that began in this process has
//! a trace id that follows from that span's id, so it needs no memory. One that was continued has
//! the id that it came with, which is kept here while that span is open.

use std::num::{NonZeroU64, NonZeroU128};

use ust_abi::traceparent::{TraceId, Traceparent};

use super::os::Mapping;
use super::span_map::SpanMap;
use super::thread::{self, Thread};
use super::{nesting, process, record};
use crate::link::Link;

/// The two halves of the trace id, and the flags.
static CONTINUED: SpanMap<3> = SpanMap::new();

/// For a span that has a `traceparent` field. Returns the [`Link::request`] of all within it.
pub fn begin(span: u64, header: &[u8]) -> u64 {
    let Some(Traceparent { trace_id, flags, .. }) = Traceparent::parse(header) else { return span };
    let id = trace_id.0.get();
    CONTINUED.add(span, [(id >> 64) as u64, id as u64, flags.into()]);
    span | Link::CONTINUED
}

/// Work that outlives the span still finds its trace id, until another request needs the place.
pub fn end(span: u64) {
    CONTINUED.get(span, true);
}

/// `None` too if the trace id is forgotten: no header is better than a wrong one.
pub fn traceparent() -> Option<Traceparent> {
    // This gives a child of a raw `clone` its own key.
    process::base_for_writing().filter(|_| thread::any())?;
    let link = nesting::innermost(Thread::current(record::tid())?);
    let (span, root) = (NonZeroU64::new(link.span())?, link.request & !Link::CONTINUED);
    let (trace_id, flags) = if link.request == root {
        (TraceId::of_root(root ^ process::key()), Traceparent::SAMPLED)
    } else {
        let [high, low, flags] = CONTINUED.get(root, false)?;
        (TraceId(NonZeroU128::new(u128::from(high) << 64 | u128::from(low))?), flags as u8)
    };
    Some(Traceparent { trace_id, caller: NonZeroU64::new(span.get() ^ process::key())?, flags })
}

pub fn memory() -> Option<Mapping> {
    CONTINUED.memory()
}

/// # Safety
/// No code of this copy of the tracer runs again.
pub unsafe fn release() {
    // SAFETY: as the caller vouches.
    unsafe { CONTINUED.release() };
}
