//! From a hit to the rings. Nothing here allocates, and only a trace's first hit takes a lock.
//!
//! There are three ways, and each hands on to the next what it cannot do:
//!
//! 1. `direct`: one restartable sequence, for a hit that exactly one trace wants whole.
//! 2. `portable`: the same hit where there are no sequences, or where a full ring drops it.
//! 3. `general`: through the traces and their filters, and the probes. Only from there does a
//!    writer enter a sub-buffer, wait, cut a record or add context.

mod blocking;
mod context;
mod direct;
mod general;
mod hit;
mod lanes;
mod layout;
mod pages;
mod portable;
mod rseq;
mod select;
mod state;
mod writer;

pub use self::context::release as release_counters;
pub use self::direct::{begin, begin_directly, direct_tid, end, instant, mark};
pub use self::general::late;
pub use self::hit::Audience;
pub use self::lanes::{
    forget_lanes, name_parents, open, open_flight_recorders, open_realtime_traces, prepare,
};
pub use self::layout::field_words;
pub use self::rseq::{detect as detect_rseq, tid};
