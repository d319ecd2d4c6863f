//! The program's private copy of its catalog, which the tools cannot change.
//!
//! Every program builds it before `main`, so it takes a few blocks of memory, and decodes nothing.

use std::collections::BTreeSet;
use std::ops::Range;

use ust_abi::limits;

#[derive(Default)]
pub struct Entries {
    bytes: Vec<u8>,
    /// By site id: where its entry ends.
    ends: Vec<u32>,
    /// The hash of each entry, and its id. A `HashMap` points into the middle of its block, which
    /// Valgrind reports as possibly lost.
    by_hash: BTreeSet<(u32, u32)>,
}

impl Entries {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    fn start_of(&self, id: usize) -> usize {
        id.checked_sub(1).map_or(0, |before| self.ends[before] as usize)
    }

    /// The entries of these sites, back to back.
    pub fn bytes_of(&self, ids: Range<usize>) -> &[u8] {
        &self.bytes[self.start_of(ids.start)..self.start_of(ids.end)]
    }

    pub fn get(&self, id: usize) -> &[u8] {
        self.bytes_of(id..id + 1)
    }

    pub fn with_ids(&self, ids: Range<usize>) -> impl Iterator<Item = (usize, &[u8])> + Clone {
        ids.map(|id| (id, self.get(id)))
    }

    pub fn reserve(&mut self, bytes: usize) {
        self.bytes.reserve(bytes);
    }

    /// The id of an entry, which is added if it is new and there is room. A library that is loaded
    /// again, like a site that the optimizer has copied, thus gets its old ids.
    pub fn intern(&mut self, entry: &[u8]) -> Option<usize> {
        let hash = hash(entry);
        let mut alike = self.by_hash.range((hash, 0)..=(hash, u32::MAX)).map(|it| it.1 as usize);
        if let Some(known) = alike.find(|&id| self.get(id) == entry) {
            return Some(known);
        }
        let id = self.len();
        if id == limits::SITES || self.bytes.len() + entry.len() > limits::CATALOG_BYTES {
            return None;
        }
        self.bytes.extend_from_slice(entry);
        self.ends.push(self.bytes.len() as u32);
        self.by_hash.insert((hash, id as u32));
        Some(id)
    }

    /// Forgets all but the first `count`.
    pub fn truncate(&mut self, count: usize) {
        self.bytes.truncate(self.start_of(count));
        self.ends.truncate(count);
        self.by_hash.retain(|&(_, id)| (id as usize) < count);
    }
}

/// An entry's length is a multiple of 4.
fn hash(entry: &[u8]) -> u32 {
    let mix = |hash: u32, word: &[u8; 4]| {
        (hash.rotate_left(13) ^ u32::from_ne_bytes(*word)).wrapping_mul(0x9E37_79B9)
    };
    entry.as_chunks().0.iter().fold(0, mix)
}
