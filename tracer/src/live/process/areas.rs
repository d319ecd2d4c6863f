//! Maps traces' areas without a descriptor, which the program may have closed.
//!
//! The page after the last extent is kept mapped as a spare. Growing it with `mremap` reaches
//! further into the file, and the last page of the result is the next spare.
//!
//! A writer may be preempted for any time, so nothing that it can hold is ever unmapped or changed.
//! Instead controllers put later traces into the same extents, and a trace with the same options
//! as an earlier one gets the same [`View`].

use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use ust_abi::area::{Area, Layout};
use ust_abi::limits;
use ust_abi::ring::Protocol;
use ust_abi::segment::{ALIGN, Base, HEAP_START, Slot, Version};
use ust_abi::spec::Settings;

use super::POINTER_BITS;
use super::file::File;
use crate::live::os::{self, Descriptor, Mapping};

/// The most address space that passing over unused parts of the file takes at once.
const STRIDE: u64 = 16 << 20;

/// A part of the file that is mapped.
#[derive(Clone, Copy)]
struct Extent {
    offset: u64,
    mapping: Mapping,
    /// Its place in the segment's list.
    index: usize,
}

/// What a writer needs to know of a trace, where the tools cannot change it. It lives on a private
/// page of its own.
pub struct View {
    /// Its settings are [anonymous](Settings::anonymous).
    pub area: Area<'static>,
    pub slot: &'static Slot,
    extent: Extent,
    /// The extent was mapped for this view. Later views may share it.
    owns_extent: bool,
    older: *const View,
}

impl View {
    /// The memory of its area. Its extent may be longer.
    pub fn memory(&self) -> Mapping {
        let layout = Layout::new(&self.area.settings, POINTER_BITS);
        Mapping { len: layout.map_or(0, |layout| layout.bytes()), ..self.extent.mapping }
    }

    pub fn extent_memory(&self) -> Mapping {
        self.extent.mapping
    }

    /// Tells controllers which trace is the latest to be written to its extent.
    pub fn publish_use(&self, base: &Base, first_lane: u32) {
        if let Some(entry) = base.extents.get(self.extent.index) {
            entry.set_latest_trace(first_lane);
        }
    }
}

static NEWEST: AtomicPtr<View> = AtomicPtr::new(ptr::null_mut());

fn views() -> impl Iterator<Item = &'static View> {
    // SAFETY: each link is null, or to a view that never changes and stays until `release`.
    // Acquire, with the store in `add_view`.
    unsafe { std::iter::successors(NEWEST.load(Acquire).as_ref(), |view| view.older.as_ref()) }
}

fn extents() -> impl Iterator<Item = Extent> {
    views().filter(|view| view.owns_extent).map(|view| view.extent)
}

/// The traces that have areas, with their slots.
fn traces(base: &'static Base) -> impl Iterator<Item = (&'static Slot, Settings)> {
    (0..limits::TRACES).filter_map(|slot| Some((&base.slots[slot], base.settings(slot)?)))
}

pub struct Areas {
    spare: Mapping,
    spare_offset: u64,
    protocol: Protocol,
}

impl Areas {
    pub fn new(file: &File, protocol: Protocol) -> Option<Self> {
        let spare = Mapping::shared(file.descriptor.number, HEAP_START, os::page_bytes())?;
        Some(Self { spare, spare_offset: HEAP_START, protocol })
    }

    /// How long the file must be for all that is mapped.
    pub fn end(&self) -> u64 {
        self.spare_offset + self.spare.len as u64
    }

    /// The view of the trace whose lanes begin at `first_lane`.
    pub fn view(
        &mut self,
        base: &'static Base,
        first_lane: u32,
        file_bytes: u64,
    ) -> Option<&'static View> {
        let (slot, settings) = traces(base).find(|(_, trace)| trace.first_lane == first_lane)?;
        if settings.area >= self.spare_offset {
            self.map_up_to(base, settings.area, file_bytes);
        }
        let is_same =
            |view: &&View| ptr::eq(view.slot, slot) && view.area.settings == settings.anonymous();
        views().find(is_same).or_else(|| {
            let extent = extents().find(|extent| extent.offset == settings.area)?;
            self.add_view(slot, settings, |_, _| Some(extent))
        })
    }

    /// Maps the area at `last`. The spare only moves forwards, so the areas before it are mapped
    /// too.
    fn map_up_to(&mut self, base: &'static Base, last: u64, file_bytes: u64) {
        let mut from = self.spare_offset;
        while let Some((slot, settings)) = traces(base)
            .filter(|(_, trace)| (from..=last.min(file_bytes)).contains(&trace.area))
            .min_by_key(|(_, trace)| trace.area)
        {
            // One that fails is passed over, and its hits are counted as unreached.
            self.add_view(slot, settings, |areas, bytes| {
                areas.map_extent(settings.area, bytes, file_bytes)
            });
            from = self.spare_offset.max(settings.area + 1);
        }
    }

    /// Tells controllers what is mapped. `base` is this process's own, and not its parent's.
    pub fn publish_to(&self, base: &Base) {
        for extent in extents() {
            if let Some(entry) = base.extents.get(extent.index) {
                entry.publish(extent.offset, extent.mapping.len);
            }
        }
        base.heap_end.store(self.spare_offset, Relaxed);
    }

    /// `extent_for` is given the length of the area, once nothing else can fail.
    fn add_view(
        &mut self,
        slot: &'static Slot,
        settings: Settings,
        extent_for: impl FnOnce(&mut Self, usize) -> Option<Extent>,
    ) -> Option<&'static View> {
        let layout = Layout::new(&settings, POINTER_BITS).ok()?;
        let page = Mapping::anonymous(size_of::<View>())?;
        let extent = extent_for(self, layout.bytes());
        let Some(extent) = extent.filter(|extent| layout.bytes() <= extent.mapping.len) else {
            // SAFETY: nobody has seen this mapping.
            unsafe { page.unmap() };
            return None;
        };
        let owns_extent = extents().all(|known| known.offset != extent.offset);
        let (start, view) = (extent.mapping.start.as_ptr(), page.start.cast::<View>());
        // SAFETY: the extent is long enough for the area, and stays until `release`. So does the
        // page, which is fresh.
        let view = unsafe {
            let area =
                Area::at(start, layout, settings.anonymous(), self.protocol, Version::CURRENT);
            view.write(View { area, slot, extent, owns_extent, older: NEWEST.load(Relaxed) });
            view.as_ref()
        };
        // Release, with the load in `views`.
        NEWEST.store(ptr::from_ref(view).cast_mut(), Release);
        Some(view)
    }

    fn map_extent(&mut self, offset: u64, bytes: usize, file_bytes: u64) -> Option<Extent> {
        if !offset.is_multiple_of(ALIGN) || offset + bytes as u64 + ALIGN > file_bytes {
            return None;
        }
        while self.spare_offset < offset {
            let skipped = self.advance((offset - self.spare_offset).min(STRIDE) as usize)?;
            // SAFETY: nobody has seen this mapping.
            unsafe { skipped.unmap() };
        }
        let mapping = self.advance(bytes)?;
        // Dumping it would make every page exist. `postmortem` puts a flight recorder's pages back.
        mapping.advise(libc::MADV_DONTDUMP);
        Some(Extent { offset, mapping, index: extents().count() })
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
        // SAFETY: as the caller vouches. Each view is read before its page goes.
        unsafe {
            self.spare.unmap();
            while let Some(page) = NonNull::new(link.cast_mut()) {
                let view = page.read();
                if view.owns_extent {
                    view.extent.mapping.unmap();
                }
                Mapping { start: page.cast(), len: size_of::<View>() }.unmap();
                link = view.older;
            }
        }
    }
}

pub fn move_mapped_to(file: Option<Descriptor>) -> Option<()> {
    // One failure must not leave the rest on the parent's file.
    let mut all = Some(());
    for extent in extents() {
        // SAFETY: an extent stays mapped, and holds only atomics.
        let moved = unsafe { extent.mapping.replace(file, extent.offset) };
        extent.mapping.advise(libc::MADV_DONTDUMP);
        all = all.and(moved);
    }
    all
}
