//! What lets a tool read a flight recorder without its process: from a core, or from a dump.
//!
//! A core has the segment's parts at the addresses where the program had mapped them. A dump is a
//! file that the program writes itself:
//!
//! ```text
//! DUMP_MAGIC   chunk..   a chunk at END
//! chunk: u64 offset in the segment   u64 length   bytes
//! ```

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::double_buffer::DoubleBuffer;
use crate::limits;
use crate::spec::Anchor;

/// The segment's version, which the first chunk holds, is also the dump's.
pub const DUMP_MAGIC: [u8; 8] = *b"USTDUMP\n";
/// The offset of a chunk that holds a thread's id, as a `u32`, and then its name.
pub const THREAD: u64 = u64::MAX - 1;
/// The offset of the last chunk, which is empty. A dump without it has been cut.
pub const END: u64 = u64::MAX;

const HOST_WORDS: usize = 8;

/// Part of the segment's front. Only the program writes it, from the first hit of a flight recorder on.
#[derive(Debug)]
#[repr(C)]
pub struct Postmortem {
    /// The addresses of the catalog, the state store and each slot's area, or 0.
    pub catalog: AtomicU64,
    pub state_store: AtomicU64,
    pub areas: [AtomicU64; limits::TRACES],
    /// The anchor of that first hit. With the trace's own, it gives the TSC's rate before any jump.
    first_anchor: [AtomicU64; 2],
    latest_anchor: [[AtomicU64; 3]; 2],
    anchor_revision: AtomicU32,
    /// The machine's name, padded with zeros.
    host: [AtomicU64; HOST_WORDS],
}

impl Postmortem {
    pub fn set_first_anchor(&self, anchor: Anchor) {
        self.first_anchor[0].store(anchor.ticks, Relaxed);
        self.first_anchor[1].store(anchor.ns, Relaxed);
    }

    pub fn first_anchor(&self) -> Anchor {
        let [ticks, ns] = self.first_anchor.each_ref().map(|word| word.load(Relaxed));
        Anchor { ticks, ns }
    }

    /// The program may die between any two stores.
    fn latest(&self) -> DoubleBuffer<'_, 3> {
        DoubleBuffer { revision: &self.anchor_revision, buffers: &self.latest_anchor }
    }

    /// One caller at a time.
    pub fn set_latest_anchor(&self, anchor: Anchor) {
        self.latest().publish(self.latest().write(size_of::<Anchor>(), [anchor.ticks, anchor.ns]));
    }

    pub fn latest_anchor(&self) -> Option<Anchor> {
        self.latest().read(|words, _| match words {
            [ticks, ns] => Some(Anchor { ticks: ticks.load(Relaxed), ns: ns.load(Relaxed) }),
            _ => None,
        })?
    }

    pub fn set_host(&self, name: [u8; HOST_WORDS * 8]) {
        let words: [u64; HOST_WORDS] = zerocopy::transmute!(name);
        self.host.iter().zip(words).for_each(|(place, word)| place.store(word, Relaxed));
    }

    pub fn host(&self) -> String {
        let bytes = self.host.iter().flat_map(|word| word.load(Relaxed).to_ne_bytes());
        String::from_utf8_lossy(&Vec::from_iter(bytes.take_while(|&byte| byte != 0))).into_owned()
    }
}
