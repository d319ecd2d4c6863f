//! Answers questions about traces, in passes whose memory does not grow with the events.
//!
//! Internal to the ust tools. It gives numbers and names; `ustctl` words and draws them.

#![forbid(unsafe_code)]

mod catalog;
pub mod cause;
pub mod diff;
mod distribution;
pub mod folded;
mod history;
pub mod limits;
pub mod nesting;
mod owned_event;
pub mod profile;
pub mod samples;
mod scan;
pub mod sched;
pub mod slow;
mod spans;
pub mod stack;
pub mod stats;
pub mod weighing;

pub use catalog::{Catalog, Kind, MarkerId, ProcessKey, Thread};
pub use distribution::Distribution;
pub use owned_event::OwnedEvent;
pub use scan::Scan;
pub use spans::{Open, SpanKey, Spans};
