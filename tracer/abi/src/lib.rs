//! Every byte that a traced program shares with the tools, and the protocols over those bytes.
//! `docs/abi.md` draws the layout.
//!
//! Each side distrusts what the other can write: a shared value is loaded once, checked, and never
//! used to reach outside the mapping.
//!
//! Internal to ust: the bytes are stable, this API is not.

#[cfg(not(loom))]
pub mod area;
#[cfg(not(loom))]
pub mod arm;
pub mod catalog;
pub mod double_buffer;
pub mod filter;
pub mod format;
pub mod gate;
pub mod handshake;
#[cfg(not(loom))]
pub mod heap;
pub mod host;
pub mod inbox;
#[cfg(not(loom))]
pub mod leftover;
pub mod limits;
pub mod lttng;
#[cfg(not(loom))]
pub mod memory;
pub mod pattern;
#[cfg(not(loom))]
pub mod postmortem;
pub mod preload;
pub mod record;
pub mod ring;
#[cfg(not(loom))]
pub mod segment;
#[cfg(not(loom))]
mod slot;
pub mod spec;
#[cfg(not(loom))]
pub mod state_store;
pub mod sync;
pub mod test_point;
pub mod traceparent;
mod wire;
