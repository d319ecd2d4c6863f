//! The kernel's side of `perf_event_open`: descriptors, rings and the records in them.

#[allow(unsafe_code)]
mod counter;
pub mod record;
pub mod registers;
#[allow(unsafe_code)]
mod ring;
mod wakeups;

pub use counter::{Counter, Request, Scope, Subject};
pub use ring::Ring;
pub use wakeups::Wakeups;

/// `CLOCK_MONOTONIC`, the clock of every record, in nanoseconds.
pub fn now() -> u64 {
    let time = nix::time::ClockId::CLOCK_MONOTONIC.now().expect("Linux has a monotonic clock");
    std::time::Duration::from(time).as_nanos() as u64
}
