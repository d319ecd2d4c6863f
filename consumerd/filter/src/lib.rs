//! The filter language, as the tools see it: its syntax, its errors, and its use on stored events.
//! The `ust-abi` crate compiles and runs it, for the program and for the tools alike.
//!
//! Internal to the ust tools: this API is not stable.

#![forbid(unsafe_code)]

mod check;
mod condition;
mod judge;
pub mod nearest;
mod parse;
mod trigger;

pub use self::check::{Marker, Reach, check};
pub use self::condition::{Condition, Facts, Values};
pub use self::judge::{Judge, Verdict};
pub use self::parse::{FilterError, parse};
pub use self::trigger::Trigger;
