//! The outside of a traced program: finds its segments, changes its traces, and drains its rings.
//!
//! - [`target`]: one process, its segments and their traces.
//! - [`recording`]: one trace across many processes, from rings to files or to a live reader.
//! - [`daemon`]: keeps recordings going for commands that do not stay.
//! - [`filter`]: the expression language.
//!
//! Internal to the ust tools: this API is not stable.

pub mod daemon;
pub mod filter;
pub mod nearest;
pub mod procfs;
pub mod recording;
pub mod target;
pub mod time;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A thread that panics spoils no more than its own process's trace.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
