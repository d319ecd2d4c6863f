//! A private copy of a segment's catalog.

use std::ops::Range;
use std::sync::OnceLock;

use ust_abi::catalog::{self, Site};
use ust_abi::limits;
use ust_abi::segment::Version;

/// A site is decoded when it is first needed.
type Decoded = OnceLock<Option<Box<Site>>>;

#[derive(Clone, Debug, Default)]
pub struct Catalog {
    pub(crate) bytes: Vec<u8>,
    entries: Vec<(Range<usize>, Decoded)>,
    pub(crate) pointer_bits: u8,
}

impl Catalog {
    /// Finds the entries among the bytes that were added.
    pub(crate) fn index(&mut self, version: Version) {
        let mut start = self.entries.last().map_or(0, |entry| entry.0.end);
        while self.entries.len() < limits::SITES
            && let Some(entry) = catalog::take_entry(&mut &self.bytes[start..])
        {
            let place = start..start + entry.len();
            if version == Version::V1 {
                catalog::mark_as_v1(&mut self.bytes[place.clone()]);
            }
            start = place.end;
            self.entries.push((place, OnceLock::new()));
        }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn count(&self) -> usize {
        self.entries.len()
    }

    /// `None` for an id beyond the last, and for an entry that makes no sense.
    pub fn site(&self, id: usize) -> Option<&Site> {
        let (place, site) = self.entries.get(id)?;
        site.get_or_init(|| {
            Site::decode(&self.bytes[place.clone()], self.pointer_bits).map(Box::new)
        })
        .as_deref()
    }

    /// As [`Catalog::site`], for a caller that needs it once. It is not kept.
    pub fn decode(&self, id: usize) -> Option<Site> {
        Site::decode(self.entry(id)?, self.pointer_bits)
    }

    pub fn entry(&self, id: usize) -> Option<&[u8]> {
        Some(&self.bytes[self.entries.get(id)?.0.clone()])
    }

    /// The bytes of each entry.
    pub fn entries(&self) -> impl Iterator<Item = (usize, &[u8])> + Clone {
        self.entries.iter().map(|(place, _)| &self.bytes[place.clone()]).enumerate()
    }

    /// Those that describe late fields.
    pub fn late_sites(&self) -> impl Iterator<Item = &Site> {
        let late = self.entries().filter(|(_, entry)| catalog::form(entry) == catalog::Form::Late);
        late.filter_map(|(id, _)| self.site(id))
    }

    pub fn sites(&self) -> impl Iterator<Item = (usize, &Site)> {
        (0..self.count()).filter_map(|id| Some((id, self.site(id)?)))
    }
}
