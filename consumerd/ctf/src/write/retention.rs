//! The sealed chunks of a trace, of which `--max-size` deletes the oldest.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::stream::Sealed;

#[derive(Debug, Default)]
pub struct Retention {
    chunks: BinaryHeap<Reverse<Sealed>>,
    bytes: u64,
    evicted_events: u64,
}

impl Retention {
    /// For a trace that has lost `evicted_events` already.
    pub fn new(evicted_events: u64) -> Self {
        Self { evicted_events, ..Self::default() }
    }

    pub fn add(&mut self, chunk: Sealed) {
        self.bytes += chunk.bytes;
        self.chunks.push(Reverse(chunk));
    }

    /// Bytes on disk.
    pub fn footprint(&self) -> u64 {
        self.bytes
    }

    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    pub fn evicted_events(&self) -> u64 {
        self.evicted_events
    }

    /// Counts the chunk that ends first as evicted. The caller deletes its file.
    pub fn evict(&mut self) -> Option<Sealed> {
        let Reverse(oldest) = self.chunks.pop()?;
        self.bytes -= oldest.bytes;
        self.evicted_events += oldest.events;
        Some(oldest)
    }
}
