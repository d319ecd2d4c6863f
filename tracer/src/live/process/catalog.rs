//! The program's end of the catalog.
//!
//! A forked child needs its parent's catalog, and copying 5 MiB takes milliseconds. So before the
//! first fork a large one is copied, once, into a sealed file: the inherited catalog, which children inherit.

use ust_abi::limits;
use ust_abi::segment::{ALIGN, CATALOG_START, INHERITED_CATALOG_NAME};

use super::file::File;
use crate::live::os::{self, Descriptor, Mapping};

/// Less than this is copied at each fork.
const INHERIT_FROM_BYTES: usize = 256 << 10;

#[derive(Clone, Copy)]
struct InheritedCatalog {
    descriptor: Descriptor,
    /// Keeps the bytes within reach if the program closes the descriptor.
    mapping: Mapping,
}

pub struct Catalog {
    /// No writer uses it, so it may move.
    mapping: Mapping,
    bytes: usize,
    pub sites: usize,
    inherited_catalog: Option<InheritedCatalog>,
    /// How many of the first bytes the segment leaves to the inherited catalog.
    inherited: usize,
    /// Those bytes have been copied into the segment all the same.
    is_whole: bool,
}

impl Catalog {
    pub fn new(file: &File) -> Option<Self> {
        let mapping = Mapping::shared(file.descriptor.number, CATALOG_START, ALIGN as usize)?;
        let (inherited_catalog, inherited, is_whole) = (None, 0, true);
        Some(Self { mapping, bytes: 0, sites: 0, inherited_catalog, inherited, is_whole })
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn append(&mut self, file: &File, entries: &[u8], sites: usize) -> Option<()> {
        let end = Some(self.bytes + entries.len()).filter(|&end| end <= limits::CATALOG_BYTES)?;
        if end > self.mapping.len {
            // SAFETY: nothing else points into the mapping.
            unsafe { self.mapping.grow(end.next_power_of_two())? };
        }
        if file.is_named {
            // On a full disk this fails where a store would raise `SIGBUS`.
            let mut pages = Mapping { len: end, ..self.mapping };
            pages.take_front(self.bytes - self.bytes % os::page_bytes());
            // Before Linux 5.14 there is no such advice, even for no pages.
            let is_known =
                || Mapping { len: 0, ..pages }.advise(libc::MADV_POPULATE_WRITE).is_some();
            if pages.advise(libc::MADV_POPULATE_WRITE).is_none() && is_known() {
                return None;
            }
        }
        // SAFETY: the mapping reaches `end`, and nobody reads that far until it is published.
        unsafe {
            self.mapping.start.add(self.bytes).as_ptr().copy_from(entries.as_ptr(), entries.len())
        };
        (self.bytes, self.sites) = (end, sites);
        Some(())
    }

    /// All its bytes in one piece, for a dump or a core, which has no second file.
    pub fn whole(&mut self) -> Mapping {
        if let Some(InheritedCatalog { mapping, .. }) = self.inherited_catalog
            && !std::mem::replace(&mut self.is_whole, true)
        {
            // SAFETY: both mappings have that many bytes, and no reader looks at them in the segment.
            unsafe { self.mapping.start.copy_from_nonoverlapping(mapping.start, self.inherited) };
        }
        Mapping { len: self.bytes, ..self.mapping }
    }

    /// The inherited catalog, if this segment cannot be read without it.
    pub fn inherited_descriptor(&self) -> Option<Descriptor> {
        self.inherited_catalog
            .filter(|_| self.inherited > 0)
            .map(|inherited_catalog| inherited_catalog.descriptor)
    }

    pub fn prepare_for_children(&mut self, file: &File) {
        // A named file must be whole by itself, for `recover`.
        if self.inherited_catalog.is_some() || self.bytes < INHERIT_FROM_BYTES || file.is_named {
            return;
        }
        let allowed = os::file_size_limit().is_some_and(|limit| limit > self.bytes as u64);
        let Some(descriptor) = allowed.then(|| Descriptor::memfd(INHERITED_CATALOG_NAME)).flatten()
        else {
            return;
        };
        self.inherited_catalog =
            (descriptor.write(0, self.mapping.start.as_ptr(), self.bytes).ok())
                .and_then(|()| {
                    descriptor.seal(libc::F_SEAL_SHRINK | libc::F_SEAL_GROW | libc::F_SEAL_WRITE)
                })
                .and_then(|()| Mapping::read_only(descriptor.number, self.bytes))
                .map(|mapping| InheritedCatalog { descriptor, mapping });
        if self.inherited_catalog.is_none() {
            descriptor.close();
        }
    }

    /// Moves to a child's own file. Gives the inherited catalog's inode and length, if it is relied on.
    pub fn move_to(&mut self, file: &File) -> Option<(u64, u32)> {
        let usable = self
            .inherited_catalog
            .filter(|inherited_catalog| !file.is_named && inherited_catalog.descriptor.is_ours());
        let inherited_bytes =
            self.inherited_catalog.map_or(0, |inherited_catalog| inherited_catalog.mapping.len);
        if let (Some(inherited_catalog), None) = (self.inherited_catalog, usable) {
            file.descriptor
                .write(CATALOG_START, inherited_catalog.mapping.start.as_ptr(), inherited_bytes)
                .ok()?;
        }
        let rest = self.mapping.start.as_ptr().wrapping_add(inherited_bytes);
        file.descriptor
            .write(CATALOG_START + inherited_bytes as u64, rest, self.bytes - inherited_bytes)
            .ok()?;
        // SAFETY: the mapping is ours, and nothing points into it.
        unsafe { self.mapping.replace(Some(file.descriptor), CATALOG_START)? };
        self.inherited = usable.map_or(0, |_| inherited_bytes);
        self.is_whole = self.inherited == 0;
        Some((
            usable.map_or(0, |inherited_catalog| inherited_catalog.descriptor.inode),
            self.inherited as u32,
        ))
    }

    pub fn close_descriptor(&self) {
        if let Some(inherited_catalog) = self.inherited_catalog {
            inherited_catalog.descriptor.close();
        }
    }

    /// # Safety
    /// The mappings are as this value describes them.
    pub unsafe fn release(self) {
        // SAFETY: nothing points into either.
        unsafe {
            self.mapping.unmap();
            if let Some(inherited_catalog) = self.inherited_catalog {
                inherited_catalog.descriptor.close();
                inherited_catalog.mapping.unmap();
            }
        }
    }
}
