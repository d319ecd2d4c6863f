//! Answers questions about traces, in passes whose memory does not grow with the events.
//!
//! Internal to the ust tools. It gives numbers and names; `ustctl` words and draws them.

#![forbid(unsafe_code)]

mod calls;
mod catalog;
pub mod cause;
pub mod diff;
mod distribution;
pub mod folded;
pub mod groups;
mod history;
pub mod limits;
mod look_back;
pub mod nesting;
pub mod pairing;
pub mod profile;
mod redaction;
pub mod samples;
mod scan;
pub mod sched;
mod selection;
pub mod slow;
mod source;
pub mod stack;
pub mod stats;
pub mod weighing;

pub use calls::{CallPart, CallsAs};
pub use catalog::{Catalog, MarkerId};
pub use distribution::Distribution;
pub use redaction::can_redact;
pub use scan::{Found, Reach, Scan};
pub use ust_ctf::OwnedEvent;
pub use ust_requests::{Kind, Open, ProcessKey, SpanKey, Spans, Thread};
