//! A traced process, as a controller sees it: find its segments, and change their traces.
//!
//! Internal to the ust tools: this API is not stable.

mod areas;
mod attach;
mod catalog;
mod holders;
mod kernel;
mod mapping;
pub mod procfs;
mod quiescence;
mod remains;
mod segment;
mod shm_dir;
mod traces;

pub use self::attach::{attach, segments_of};
pub use self::catalog::Catalog;
pub use self::holders::{absent_from_processes, is_in_shm_dir};
pub use self::kernel::{MOST_FUTEXES, futex_wait, futex_wait_any, futex_wake};
pub use self::quiescence::{Progress, Quiescence};
pub use self::remains::{Remains, RemainsKind, open_remains};
pub use self::segment::{MappedArea, MappedStore, Segment};
pub use self::shm_dir::sweep_shm_dir;
pub use self::traces::Trace;

/// Seconds since the epoch, in which a slot's lease is given.
pub fn wall_clock_s() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
