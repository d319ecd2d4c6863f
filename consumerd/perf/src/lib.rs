//! What the kernel knows of a program's threads, as events of a trace: samples and context switches
//! from `perf_event_open`, and waits from `/proc`.
//!
//! ```text
//!  watch            kernel::ring       timeline              output
//!  opens events --> a few per CPU ---> merges by time -----> packets -------> Sink
//!                                      process: mappings                       ^
//!  /proc ----------------------------> waits: blocked threads                  |
//!                                      unwind: stacks        symbolizer        |
//!                                      locations: ids -----> names, on its own thread
//! ```
//!
//! Internal to the ust tools: this API is not stable.

#![deny(unsafe_code)]

mod addresses;
mod attach;
mod coverage;
mod error;
mod event;
mod image;
mod kernel;
mod locations;
mod output;
mod process;
mod procfs;
mod request;
mod sampler;
mod symbolizer;
mod thread_names;
mod timeline;
mod unwind;
mod waits;
mod watch;

pub use addresses::Addresses;
pub use error::Error;
pub use event::{Event, EventError, Sampling};
pub use locations::LocationIds;
pub use procfs::is_hybrid;
pub use request::{Options, Target};
pub use sampler::Sampler;
pub use thread_names::ThreadNames;

fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
