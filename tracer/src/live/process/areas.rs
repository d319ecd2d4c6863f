//! Maps traces' areas without a descriptor, which the program may have closed.
//!
//! The page after the last mapped area is kept mapped as a spare. Growing it with `mremap` reaches
//! further into the file, and the last page of the result is the next spare. An area is never
//! unmapped or moved, since a writer may be preempted in it for any time.

use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use ust_abi::area::{Area, Layout};
use ust_abi::limits;
use ust_abi::ring::Protocol;
use ust_abi::segment::{ALIGN, Base, HEAP_START};
use ust_abi::spec::Settings;

use super::POINTER_BITS;
use super::file::File;
use crate::live::os::{self, Descriptor, Mapping};

/// The most address space that passing over dead traces takes at once.
const STRIDE: u64 = 64 << 20;

/// Lives on a private page of its own.
struct Mapped {
    area: Area<'static>,
    mapping: Mapping,
    older: *const Mapped,
}

static NEWEST: AtomicPtr<Mapped> = AtomicPtr::new(ptr::null_mut());

fn mapped() -> impl Iterator<Item = &'static Mapped> {
    // SAFETY: each link is null, or to a node that never changes and stays until `release`.
    // Acquire, with the store in `map`.
    unsafe { std::iter::successors(NEWEST.load(Acquire).as_ref(), |node| node.older.as_ref()) }
}

/// Visits every area that this process has mapped.
pub fn each_area(visit: impl FnMut(&'static Area<'static>)) {
    mapped().map(|node| &node.area).for_each(visit);
}

pub struct Areas {
    spare: Mapping,
    spare_offset: u64,
}

impl Areas {
    pub fn new(file: &File) -> Option<Self> {
        let spare = Mapping::shared(file.descriptor.number, HEAP_START, os::page_bytes())?;
        Some(Self { spare, spare_offset: HEAP_START })
    }

    /// How long the file must be for all that is mapped.
    pub fn end(&self) -> u64 {
        self.spare_offset + self.spare.len as u64
    }

    pub fn find(&self, first_lane: u32) -> Option<&'static Area<'static>> {
        mapped().map(|node| &node.area).find(|area| area.settings.first_lane == first_lane)
    }

    /// Maps the area of every trace that lies beyond the spare, in order.
    pub fn map_new(&mut self, base: &Base, file_bytes: u64, protocol: Protocol) {
        let mut from = self.spare_offset;
        while let Some(settings) = (0..limits::TRACES)
            .filter_map(|slot| base.settings(slot))
            .filter(|settings| (from..file_bytes).contains(&settings.area))
            .min_by_key(|settings| settings.area)
        {
            // One that fails is passed over, and its hits are counted as unreached.
            self.map(settings, file_bytes, protocol);
            from = self.spare_offset.max(settings.area + 1);
        }
    }

    fn map(&mut self, settings: Settings, file_bytes: u64, protocol: Protocol) -> Option<()> {
        let layout = Layout::new(&settings, POINTER_BITS).ok()?;
        if !settings.area.is_multiple_of(ALIGN)
            || settings.area + layout.bytes() as u64 + ALIGN > file_bytes
        {
            return None;
        }
        while self.spare_offset < settings.area {
            let skipped = self.advance((settings.area - self.spare_offset).min(STRIDE) as usize)?;
            // SAFETY: nobody has seen this mapping.
            unsafe { skipped.unmap() };
        }
        let page = Mapping::anonymous(size_of::<Mapped>())?;
        let Some(mapping) = self.advance(layout.bytes()) else {
            // SAFETY: nobody has seen this mapping.
            unsafe { page.unmap() };
            return None;
        };
        // Dumping it would make every untouched page exist.
        mapping.advise(libc::MADV_DONTDUMP);
        let node = page.start.cast::<Mapped>();
        // SAFETY: the mapping is the area's, and stays until `release`. The page is fresh.
        unsafe {
            let area = Area::at(mapping.start.as_ptr(), layout, settings, protocol);
            node.write(Mapped { area, mapping, older: NEWEST.load(Relaxed) });
        }
        // Release, with the load in `mapped`.
        NEWEST.store(node.as_ptr(), Release);
        Some(())
    }

    /// Maps the next `bytes` of the file.
    fn advance(&mut self, bytes: usize) -> Option<Mapping> {
        // SAFETY: nothing points into the spare.
        unsafe { self.spare.grow(bytes + self.spare.len)? };
        self.spare_offset += bytes as u64;
        Some(self.spare.take_front(bytes))
    }

    /// Puts a child's own file behind every address, or else memory that nobody reads. A writer
    /// that a forking signal handler interrupted then resumes in memory that is still there.
    pub fn move_to(&mut self, file: Option<Descriptor>) -> Option<()> {
        // SAFETY: nothing points into the spare.
        let spare = unsafe { self.spare.replace(file, self.spare_offset) };
        move_mapped_to(file).and(spare)
    }

    /// # Safety
    /// No writer runs again.
    pub unsafe fn release(self) {
        let mut link = NEWEST.swap(ptr::null_mut(), Relaxed).cast_const();
        // SAFETY: as the caller vouches. Each node is read before its page goes.
        unsafe {
            self.spare.unmap();
            while let Some(page) = ptr::NonNull::new(link.cast_mut()) {
                let node = page.read();
                node.mapping.unmap();
                Mapping { start: page.cast(), len: size_of::<Mapped>() }.unmap();
                link = node.older;
            }
        }
    }
}

pub fn move_mapped_to(file: Option<Descriptor>) -> Option<()> {
    // One failure must not leave the rest on the parent's file.
    let mut all = Some(());
    for node in mapped() {
        // SAFETY: an area stays mapped, and holds only atomics.
        let moved = unsafe { node.mapping.replace(file, node.area.settings.area) };
        node.mapping.advise(libc::MADV_DONTDUMP);
        all = all.and(moved);
    }
    all
}
