//! The program's end of the catalog.
//!
//! A forked child needs its parent's catalog, and copying 5 MiB takes milliseconds. So before the
//! first fork a large one is copied, once, into a sealed file: the heirloom, which children inherit.

use ust_abi::limits;
use ust_abi::segment::{ALIGN, CATALOG_START, HEIRLOOM_NAME};

use super::file::File;
use crate::live::os::{self, Descriptor, Mapping};

/// Less than this is copied at each fork.
const HEIRLOOM_FROM: usize = 256 << 10;

#[derive(Clone, Copy)]
struct Heirloom {
    descriptor: Descriptor,
    /// Keeps the bytes within reach if the program closes the descriptor.
    mapping: Mapping,
}

pub struct Catalog {
    /// No writer uses it, so it may move.
    mapping: Mapping,
    bytes: usize,
    pub sites: usize,
    heirloom: Option<Heirloom>,
    /// How many of the first bytes the segment leaves to the heirloom.
    inherited: usize,
}

impl Catalog {
    pub fn new(file: &File) -> Option<Self> {
        let mapping = Mapping::shared(file.descriptor.number, CATALOG_START, ALIGN as usize)?;
        Some(Self { mapping, bytes: 0, sites: 0, heirloom: None, inherited: 0 })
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

    /// The heirloom, if this segment cannot be read without it.
    pub fn heirloom_descriptor(&self) -> Option<Descriptor> {
        self.heirloom.filter(|_| self.inherited > 0).map(|heirloom| heirloom.descriptor)
    }

    pub fn prepare_heirloom(&mut self, file: &File) {
        // A named file must be whole by itself, for `recover`.
        if self.heirloom.is_some() || self.bytes < HEIRLOOM_FROM || file.is_named {
            return;
        }
        let allowed = os::file_size_limit().is_some_and(|limit| limit > self.bytes as u64);
        let Some(descriptor) = allowed.then(|| Descriptor::memfd(HEIRLOOM_NAME)).flatten() else {
            return;
        };
        self.heirloom = (descriptor.write(0, self.mapping.start.as_ptr(), self.bytes))
            .and_then(|()| {
                descriptor.seal(libc::F_SEAL_SHRINK | libc::F_SEAL_GROW | libc::F_SEAL_WRITE)
            })
            .and_then(|()| Mapping::read_only(descriptor.number, self.bytes))
            .map(|mapping| Heirloom { descriptor, mapping });
        if self.heirloom.is_none() {
            descriptor.close();
        }
    }

    /// Moves to a child's own file. Gives the heirloom's inode and length, if it is relied on.
    pub fn move_to(&mut self, file: &File) -> Option<(u64, u32)> {
        let usable =
            self.heirloom.filter(|heirloom| !file.is_named && heirloom.descriptor.is_ours());
        let in_heirloom = self.heirloom.map_or(0, |heirloom| heirloom.mapping.len);
        if let (Some(heirloom), None) = (self.heirloom, usable) {
            file.descriptor.write(CATALOG_START, heirloom.mapping.start.as_ptr(), in_heirloom)?;
        }
        let rest = self.mapping.start.as_ptr().wrapping_add(in_heirloom);
        file.descriptor.write(
            CATALOG_START + in_heirloom as u64,
            rest,
            self.bytes - in_heirloom,
        )?;
        // SAFETY: the mapping is ours, and nothing points into it.
        unsafe { self.mapping.replace(Some(file.descriptor), CATALOG_START)? };
        self.inherited = usable.map_or(0, |_| in_heirloom);
        Some((usable.map_or(0, |heirloom| heirloom.descriptor.inode), self.inherited as u32))
    }

    pub fn close_descriptor(&self) {
        if let Some(heirloom) = self.heirloom {
            heirloom.descriptor.close();
        }
    }

    /// # Safety
    /// The mappings are as this value describes them.
    pub unsafe fn release(self) {
        // SAFETY: nothing points into either.
        unsafe {
            self.mapping.unmap();
            if let Some(heirloom) = self.heirloom {
                heirloom.descriptor.close();
                heirloom.mapping.unmap();
            }
        }
    }
}
