//! From the rings of one trace in one process to CTF packets.
//!
//! ```text
//! drain   copies what is new in the rings, and frees it ----+
//! watch   reads behind a flight recorder, for its triggers   +--> translate --> a Sink
//! snapshot  copies all that a flight recorder holds --------+
//! ```
//!
//! Nothing here starts a thread or opens a trace's files, and only a measurement of the TSC's rate
//! sleeps. A [`Drain`] or a [`Watch`] does a bounded step each time it is polled, and says when it
//! wants the next.
//!
//! Internal to the ust tools: this API is not stable.

#![deny(unsafe_code)]

mod catalogs;
pub mod clock;
mod clock_history;
mod drain;
mod fields;
mod layouts;
mod pages;
mod poll;
mod process_clock;
mod residency;
mod ring_clock;
mod rings;
mod snapshot;
mod stall;
mod state_events;
mod tallies;
#[cfg(test)]
mod testing;
mod threads;
mod timeline;
mod translate;
mod watch;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use self::catalogs::Catalogs;
pub use self::drain::{Drain, count_refused};
pub use self::poll::{Doorbell, Orders, Poll, Scratch, Wait, next_multiple};
pub use self::rings::Rings;
pub use self::snapshot::{Saver, Snapshot};
pub use self::timeline::Timeline;
pub use self::translate::Tables;
pub use self::watch::{Fired, Triggers, Watch};

/// A thread that panics spoils no more than its own process's trace.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
