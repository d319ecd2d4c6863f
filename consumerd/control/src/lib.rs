//! A traced process, as a controller sees it.

mod areas;
mod attach;
mod catalog;
mod control;
mod kernel;
mod quiescence;
mod segment;

pub use self::attach::{attach, segments_of};
pub use self::catalog::Catalog;
pub use self::control::Trace;
pub use self::kernel::{futex_wait, futex_wake};
pub use self::quiescence::{Progress, Quiescence};
pub use self::segment::{MappedArea, Segment};
