//! The recorder, which `ustctl record`, `tail`, `top` and the daemon share.
//!
//! ```text
//! inbox, or a scan --> Recording::join --> a follower for each process --> Recording, a Sink
//!                                          polled by the pool                |
//!                                                                  relay, for --where or a listener
//!                                                                            v
//!                                          report (counts, messages)       output (files, a reader)
//! ```
//!
//! Internal to the ust tools: this API is not stable.

pub mod config;
pub mod daemon;
pub mod door;
pub mod inbox;
pub mod output;
mod pool;
pub mod recording;
pub mod report;
pub mod snapshot;
pub mod vouch;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A thread that panics spoils no more than its own process's trace.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
