//! Where packets go.

use crate::class::Classes;
use crate::journal::Entry;
use crate::packet::{Origin, Packet};

/// Takes the packets and journal entries of a trace, from any thread. It reports its own failures.
pub trait Sink: Send + Sync {
    /// Those that its packets are encoded with.
    fn classes(&self) -> &Classes;
    fn note(&self, entry: Entry);
    /// Says whether the packet was taken.
    fn append(&self, packet: &mut Packet) -> bool;
    /// Ends a source that has dropped `discarded` events in all.
    fn close(&self, origin: Origin, discarded: u64);
}
