//! Where each trace's area lies in the segment, and which lane numbers it gets.
//!
//! The program never unmaps any part of the heap, so no writer can fault, however long it was
//! preempted. Instead it lists the *extents* that it has mapped, and a controller puts the next
//! area into one that no trace is using.
//!
//! ```text
//! HEAP_START                                     heap_end
//!     v                                             v
//!     | extent: free      | extent: a trace's area  | an area, not mapped yet | unused ...
//! ```
//!
//! A version 1 program lists no extents, and each of its areas and lanes is used once.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use crate::area::{Layout, Refusal};
use crate::limits;
use crate::segment::{ALIGN, Base, ExtentEntry, HEAP_START, Version};
use crate::spec::Settings;
use crate::sync::Pair;

/// A stretch of the heap that the program has mapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub offset: u64,
    pub bytes: u64,
    /// Larger for an extent that was written to more recently.
    pub latest_trace: u32,
}

impl Extent {
    fn load(entry: &ExtentEntry) -> Option<Self> {
        let units = Some(entry.units.load(Pair::Publish.acquire())).filter(|&units| units != 0)?;
        Some(Self {
            offset: entry.offset.load(Relaxed),
            bytes: u64::from(units) * ALIGN,
            latest_trace: entry.latest_trace.load(Relaxed),
        })
    }
}

/// The heap as someone who makes areas sees it. There is one such caller at a time.
#[derive(Clone, Copy, Debug)]
pub struct Heap<'a> {
    pub base: &'a Base,
    pub version: Version,
    pub pointer_bits: u8,
    pub file_bytes: u64,
}

impl Heap<'_> {
    /// The settings of the traces that have areas.
    fn traces(self) -> impl Iterator<Item = Settings> {
        let all = (0..limits::TRACES).filter_map(move |slot| self.base.settings(slot));
        all.filter(|settings| settings.area != 0)
    }

    fn areas(self) -> impl Iterator<Item = Range<u64>> {
        self.traces().filter_map(move |settings| {
            let bytes = Layout::new(&settings, self.pointer_bits).ok()?.bytes() as u64;
            Some(settings.area..settings.area.checked_add(bytes)?)
        })
    }

    fn is_free(self, offset: u64, bytes: u64) -> bool {
        // The program also keeps the page after its last extent mapped.
        let is_inside = offset >= HEAP_START
            && offset.is_multiple_of(ALIGN)
            && offset.saturating_add(bytes).saturating_add(ALIGN) <= self.file_bytes;
        is_inside && self.areas().all(|area| area.end <= offset || offset + bytes <= area.start)
    }

    /// The extents that hold no trace's area.
    pub fn free_extents(self) -> impl Iterator<Item = Extent> {
        let listed = self.base.extents.iter().map_while(Extent::load);
        listed.filter(move |extent| self.is_free(extent.offset, extent.bytes))
    }

    /// Gives a trace its lanes, and its area: in `reused`, which must have been zeroed, or else in
    /// space that the program has not mapped yet.
    pub fn place(
        self,
        settings: &mut Settings,
        layout: Layout,
        reused: Option<Extent>,
    ) -> Result<(), Refusal> {
        let bytes = layout.bytes() as u64;
        let area = reused.map(|extent| extent.offset).or_else(|| self.unmapped_space(bytes));
        let area = area.ok_or(Refusal::Exhausted)?;
        let lanes = self.unused_lanes(settings.lane_count.into()).ok_or(Refusal::Exhausted)?;
        if self.version == Version::V1 {
            self.base.heap_end.store(area + bytes, Relaxed);
        }
        self.base.next_lane.store(lanes.end, Relaxed);
        (settings.area, settings.first_lane) = (area, lanes.start);
        Ok(())
    }

    /// The lowest place past `heap_end` with room.
    fn unmapped_space(self, bytes: u64) -> Option<u64> {
        let heap_end = self.base.heap_end.load(Relaxed).max(HEAP_START);
        let heap_end = heap_end.checked_next_multiple_of(ALIGN)?;
        let places = self.areas().map(|area| area.end).filter(|&end| end > heap_end);
        places.chain([heap_end]).filter(|&place| self.is_free(place, bytes)).min()
    }

    /// Lane numbers only rise, so they order the traces of a process. A gate has room only for a
    /// lane's id, which is its number modulo [`limits::LANE_IDS`]. The ids of one trace are
    /// consecutive, are not 0, and are not those of any other trace that exists now.
    fn unused_lanes(self, count: u32) -> Option<Range<u32>> {
        const IDS: u32 = limits::LANE_IDS as u32;
        let is_unused = |first: &u32| {
            let (start, end) = (first % IDS, first % IDS + count);
            let overlaps = |other: Settings| {
                let other_start = other.first_lane % IDS;
                other_start < end && start < other_start + u32::from(other.lane_count)
            };
            start != 0 && end <= IDS && !self.traces().any(overlaps)
        };
        let next = self.base.next_lane.load(Relaxed);
        let limit = match self.version {
            Version::V1 => IDS,
            Version::V2 => u32::MAX - IDS,
        };
        let first = (next..limit).take(limits::LANE_IDS).find(is_unused)?;
        Some(first..first + count)
    }
}
