//! The tracer where it is compiled in.
//!
//! - `site`: what a marker's code calls.
//! - `record`: from a hit to the rings. It never locks or allocates.
//! - `span`, `nesting` and `thread`: spans, and which one encloses which.
//! - `request`: the trace id of the request that a span is in.
//! - `table`: the markers, modules and probes of the process.
//! - `process`: the segment, from start-up through forks to unloading.
//! - `flight`: the program's own flight recorder, and its dumps.
//! - `realtime`: the memory that is locked for `--realtime`.
//! - `checkers`: what keeps Valgrind and the sanitizers quiet about all that.
//! - `os` and `arch`: the system calls and the assembly beneath them all.

mod arch;
mod checkers;
mod environment;
mod flight;
mod lazy;
mod life;
mod loader;
mod lock;
mod nesting;
mod os;
mod process;
mod realtime;
mod record;
mod request;
mod scratch;
mod site;
mod span;
mod span_map;
mod state;
mod table;
mod template;
mod thread;

pub use self::flight::{dump, start as start_flight_recorder};
pub use self::request::traceparent;
pub use self::scratch::Scratch;
pub use self::site::RuntimeSite;
pub use self::span::{HeldSpans, OpenSpan, Recipient, within};
pub use self::table::{connect, disconnect, markers};

pub mod exported {
    pub use super::checkers::{CheckersPaused, watch_sanitizer_heap};
    pub use super::flight::dump;
    pub use super::life::{
        avoid_rseq, is_recorded_from_launch, register_module, start, unregister_module,
    };
    pub use super::loader::{is_exiting, prepare_to_tell_exit};
    pub use super::lock::{Guard, Lock};
    pub use super::os::{KeepErrno, Mapping, NoInterruptions, clock_ns};
    pub use super::scratch::Scratch;
    pub use super::site::{RuntimeSite, Site, begin_at, mark_at, record_at};
    pub use super::span::{Entry, enter};
    pub use super::state::State;
    pub use super::template::*;
}
