//! Follows spans and requests through events that come in time order, live or from a trace.
//!
//! ```text
//! events --> Tracker ----------> Assembler ------> Keeper
//!            which request, and   whole requests    those that match, and the kernel's
//!            does it match                          events of their time
//! ```
//!
//! Internal to the ust tools: this API is not stable.

#![forbid(unsafe_code)]

mod assembler;
mod event_log;
mod keeper;
mod kind;
mod spans;
mod surroundings;
mod thread;
mod tracker;
mod type_check;

pub use self::assembler::{Assembler, Fate, LINGER_NS, MEMORY, Request};
pub use self::event_log::{ClassTable, EventLog};
pub use self::keeper::Keeper;
pub use self::kind::Kind;
pub use self::spans::{OPEN_SPANS, Open, SpanKey, Spans};
pub use self::thread::{ProcessKey, Thread};
pub use self::tracker::{Ended, Grouping, RequestKey, Tracked, Tracker, Unlinked, caller_of};
