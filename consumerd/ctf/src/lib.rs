//! Writes and reads trace directories. `docs/trace-format.md` describes the bytes.
//!
//! Internal to the ust tools: the files are stable, this API is not.

#![forbid(unsafe_code)]

pub mod account;
mod class;
mod compression;
mod error;
mod event;
mod file;
pub mod journal;
mod layout;
mod merger;
mod outcome;
mod owned_event;
mod packet;
mod read;
mod sink;
mod text;
mod write;

pub use class::{Class, ClassId, Classes, Field, Label, Role, Scalar, Type};
pub use error::Error;
pub use event::{Decoder, Event, List, Texts, Value, Values};
pub use file::open_regular;
pub use layout::{RESTARTED, is_being_written, is_trace, remove_trace};
pub use merger::Merger;
pub use outcome::Outcome;
pub use owned_event::{LateFields, OwnedEvent};
pub use packet::{Origin, Packet, Producer, Source};
pub use read::{
    Batch, Damage, DamageLog, Events, Merge, Reader, Run, Slice, Summary, Times, Totals, Trace,
    find_foreign_traces, find_traces, is_closed,
};
pub use sink::Sink;
pub use text::Text;
pub use write::{Repacker, Writer, WriterOptions};
