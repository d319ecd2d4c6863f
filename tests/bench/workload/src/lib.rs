//! The one timing loop that every tracer is put through, and how the benchmark talks to it.
//!
//! An emitter takes a [`Job`] as its arguments. It prints an empty line when it is ready, and waits
//! for one. Then it emits, prints a [`Report`], and stays until its input is closed. So the
//! benchmark can act on a live process both before and after the events.

mod forks;
mod job;
mod pace;

use std::ops::Range;

pub use crate::forks::fork_on_request;
pub use crate::job::{FAILING_EVERY, Job, Payload, Report};
pub use crate::pace::{compare, cpus, perform};

/// Emits an event for each number. The loop is the emitter's, so the marker is inlined in it.
pub type Emit = fn(Range<u64>);

/// The string of [`Payload::Text`].
pub const TEXT: &str = "thirty-two bytes of payload text";
const _: () = assert!(TEXT.len() == 32);

/// Every tracer's buffer on each CPU, in the rows that time one event.
pub const RING_BYTES: u64 = 4 << 20;
