//! The memory of one trace: cursors, plans, filters, tallies and rings.
//!
//! Its layout follows from the trace's settings alone, so each side works it out for itself and
//! keeps it private. Pages that are never touched never exist.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::limits;
use crate::ring::{Cursors, Marks, Protocol, Ring};
use crate::segment::{ALIGN, Version};
use crate::spec::Settings;
use crate::sync::Pair;

const PROGRAM_WORDS: usize = 32 << 10;

#[derive(Debug)]
#[repr(C, align(128))]
struct Head {
    program_words: AtomicU32,
}

/// Why a hit is not in the ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Miss {
    Dropped = 0,
    Filtered = 1,
    Thinned = 2,
}

/// What `--every` and `--rate` remember of one site.
#[derive(Debug)]
#[repr(C)]
pub struct Thinning {
    pub hits: AtomicU64,
    /// The current second of the clock (bits 32-63), and how many hits were kept in it (bits 0-31).
    pub window: AtomicU64,
}

/// How a trace treats a site whose route is planned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    pub lane: usize,
    /// Where its filter begins, or 0.
    pub program: usize,
    /// The word before its filter has a bit for each field whose value must stay out of the rings.
    pub redacts: bool,
}

impl Plan {
    const REDACTS: usize = 1 << 31;
}

/// Why a trace cannot have an area.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    BadShape,
    TooLarge {
        bytes: u64,
        limit: u64,
    },
    /// The segment has no space, or no lane numbers, left.
    Exhausted,
    /// Even the smallest rings would take most of what `RLIMIT_AS` leaves.
    NoAddresses {
        bytes: u64,
        headroom: u64,
    },
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::BadShape => f.write_str("the size of the rings is impossible"),
            Self::TooLarge { bytes, limit } => {
                write!(
                    f,
                    "the rings of all CPUs come to {} MiB, and the most is {} MiB",
                    bytes >> 20,
                    limit >> 20
                )
            }
            Self::NoAddresses { bytes, headroom } => {
                write!(
                    f,
                    "the smallest take {} KiB of address space, and its limit (`ulimit -v`) leaves only {} KiB",
                    bytes >> 10,
                    headroom >> 10
                )
            }
            Self::Exhausted => {
                f.write_str("its segment has no room for them; try a smaller --buffer-size, or restart it, with a higher `ulimit -f` if that is set")
            }
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// The rings in a lane: one for each CPU, and the shared one.
    rings: usize,
    tallies_per_ring: usize,
    plans: usize,
    programs: usize,
    thinning: usize,
    tallies: usize,
    lanes: [usize; limits::LANES],
    bytes: usize,
}

impl Layout {
    pub fn new(settings: &Settings, pointer_bits: u8) -> Result<Self, Refusal> {
        let shapes = settings.shapes();
        if shapes.is_empty()
            || !shapes.iter().all(|shape| shape.is_valid())
            || !(1..=limits::CPUS).contains(&settings.cpus)
            || settings.tallied_sites as usize > limits::SITES
        {
            return Err(Refusal::BadShape);
        }
        let (rings, tallied) =
            (u64::from(settings.cpus) + 1, u64::from(settings.tallied_sites) + 1);
        let mut end = 0;
        let mut take = |bytes: u64| {
            let start = end;
            end += bytes.next_multiple_of(ALIGN);
            start as usize
        };
        take((size_of::<Head>() + shapes.len() * rings as usize * size_of::<Cursors>()) as u64);
        let (plans, programs) = (take(limits::SITES as u64 * 4), take(PROGRAM_WORDS as u64 * 8));
        let (thinning, tallies) = (take(tallied * 16), take(rings * tallied * 24));
        let lanes =
            std::array::from_fn(|at| take(shapes.get(at).map_or(0, |s| rings * s.ring_bytes())));
        let limit = limits::trace_bytes(pointer_bits.min(usize::BITS as u8));
        if end > limit {
            return Err(Refusal::TooLarge { bytes: end, limit });
        }
        let (rings, tallies_per_ring, bytes) = (rings as usize, tallied as usize, end as usize);
        Ok(Self { rings, tallies_per_ring, plans, programs, thinning, tallies, lanes, bytes })
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The rings of all lanes together.
    pub fn ring_bytes(&self) -> usize {
        self.bytes - self.lanes[0]
    }

    /// The front of the area, which holds the cursors.
    pub fn cursor_bytes(&self) -> usize {
        self.plans
    }
}

#[derive(Clone, Copy, Debug)]
struct LanePlace {
    /// Offsets in the area.
    cursors: usize,
    rings: usize,
    ring_bytes: usize,
    subbuf_bytes: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Area<'a> {
    start: *mut u8,
    layout: Layout,
    pub settings: Settings,
    /// How the CPUs' own rings are written. The shared ring always uses the portable protocol.
    protocol: Protocol,
    pub(crate) version: Version,
    marks: Marks,
    /// Entries past the trace's last lane repeat that lane, so a writer needs no bounds check.
    lanes: [LanePlace; limits::LANES],
    memory: PhantomData<&'a [AtomicU64]>,
}

// SAFETY: the memory is reached only as atomics.
unsafe impl Send for Area<'_> {}
// SAFETY: as above.
unsafe impl Sync for Area<'_> {}

impl<'a> Area<'a> {
    const UNTOUCHED: u32 = 0;
    const CHANGED: u32 = 1;
    const SEEN: u32 = 2;

    /// # Safety
    /// `layout` was made from `settings`, and `start` is the page-aligned start of
    /// [`Layout::bytes`] of writable memory that outlives `'a`.
    pub unsafe fn at(
        start: *mut u8,
        layout: Layout,
        settings: Settings,
        protocol: Protocol,
        version: Version,
    ) -> Self {
        let marks = match version {
            Version::V1 => Marks::unchecked(u128::from_le_bytes(settings.uuid) as u64),
            Version::V2 => Marks::of_trace(settings.first_lane),
        };
        let lanes = std::array::from_fn(|lane| {
            let lane = lane.min(settings.shapes().len() - 1);
            LanePlace {
                cursors: size_of::<Head>() + lane * layout.rings * size_of::<Cursors>(),
                rings: layout.lanes[lane],
                ring_bytes: settings.lanes[lane].ring_bytes() as usize,
                subbuf_bytes: settings.lanes[lane].subbuf_bytes,
            }
        });
        Self { start, layout, settings, protocol, version, marks, lanes, memory: PhantomData }
    }

    /// # Safety
    /// The layout has `count` of `T`, which holds only atomics, at `offset`.
    #[inline]
    unsafe fn slice<T>(&self, offset: usize, count: usize) -> &'a [T] {
        // SAFETY: the layout lies within the memory and aligns each part. Any bytes are valid
        // atomics.
        unsafe { std::slice::from_raw_parts(self.start.add(offset).cast(), count) }
    }

    fn head(&self) -> &'a Head {
        // SAFETY: the layout begins with the head.
        unsafe { &self.slice(0, 1)[0] }
    }

    /// A lane's rings: one for each CPU, then the one that they share.
    #[inline]
    pub fn ring_count(&self) -> usize {
        self.layout.rings
    }

    /// An index past the last gives the last lane, or the shared ring.
    #[inline(always)]
    pub fn ring(&self, lane: usize, index: usize) -> Ring<'a> {
        let (place, shared) = (&self.lanes[lane % limits::LANES], self.layout.rings - 1);
        let (protocol, index) =
            if index < shared { (self.protocol, index) } else { (Protocol::Portable, shared) };
        // SAFETY: the lane has `rings` cursors and rings of that size, and `index` is below that.
        let (cursors, words) = unsafe {
            (
                self.slice(place.cursors + index * size_of::<Cursors>(), 1),
                self.slice(place.rings + index * place.ring_bytes, place.ring_bytes / 8),
            )
        };
        Ring::new(&cursors[0], words, place.subbuf_bytes, protocol, self.marks)
    }

    /// The cursors of every ring.
    pub fn all_cursors(&self) -> &'a [Cursors] {
        // SAFETY: as laid out.
        unsafe { self.slice(size_of::<Head>(), self.settings.shapes().len() * self.layout.rings) }
    }

    /// Where a part of this area is in the segment.
    pub fn offset_of<T>(&self, part: &[T]) -> u64 {
        self.settings.area + (part.as_ptr().addr() - self.start.addr()) as u64
    }

    /// The state of a CPU's tallies.
    #[inline(always)]
    fn tally_state(&self, ring: usize) -> &'a AtomicU32 {
        &self.ring(0, ring).cursors.consumer.tallies
    }

    #[inline]
    fn plans(&self) -> &'a [AtomicU32] {
        // SAFETY: as laid out.
        unsafe { self.slice(self.layout.plans, limits::SITES) }
    }

    #[inline]
    fn programs(&self) -> &'a [AtomicU64] {
        // SAFETY: as laid out.
        unsafe { self.slice(self.layout.programs, PROGRAM_WORDS) }
    }

    #[inline]
    pub fn plan(&self, site: usize) -> Plan {
        let plan = self.plans()[site % limits::SITES].load(Pair::Publish.acquire()) as usize;
        let program = plan % Plan::REDACTS / limits::LANES;
        Plan { lane: plan % limits::LANES, program, redacts: plan >= Plan::REDACTS }
    }

    pub fn set_plan(&self, site: usize, plan: Plan) {
        let redacts = if plan.redacts { Plan::REDACTS } else { 0 };
        let word = (redacts + plan.program * limits::LANES + plan.lane) as u32;
        self.plans()[site % limits::SITES].store(word, Pair::Publish.release());
    }

    /// The filter program that begins at `start`, and whatever follows it.
    #[inline]
    pub fn program(&self, start: usize) -> &'a [AtomicU64] {
        &self.programs()[start.min(PROGRAM_WORDS)..]
    }

    /// Finds or adds a program, and gives its start. `None` if there is no room.
    pub fn intern_program(&self, program: &[u64]) -> Option<usize> {
        let (all, used) = (&self.programs()[1..], &self.head().program_words);
        let known = &all[..all.len().min(used.load(Relaxed) as usize)];
        let same =
            |place: &[AtomicU64]| place.iter().zip(program).all(|(a, &b)| a.load(Relaxed) == b);
        if let Some(start) = known.windows(program.len()).position(same) {
            return Some(start + 1);
        }
        let grow = |used: u32| {
            used.checked_add(program.len() as u32).filter(|&end| end as usize <= all.len())
        };
        let start = used.fetch_update(Relaxed, Relaxed, grow).ok()? as usize;
        all[start..].iter().zip(program).for_each(|(place, &word)| place.store(word, Relaxed));
        Some(start + 1)
    }

    /// Takes over a parent's plans for the first `sites` sites, and their programs.
    pub fn inherit_plans(&self, parent: &Area<'_>, sites: usize) {
        for (to, from) in self.plans().iter().zip(parent.plans()).take(sites) {
            to.store(from.load(Pair::Publish.acquire()), Relaxed);
        }
        let used = parent.head().program_words.load(Relaxed);
        for (to, from) in self.programs().iter().zip(parent.programs()).skip(1).take(used as usize)
        {
            to.store(from.load(Relaxed), Relaxed);
        }
        self.head().program_words.store(used, Relaxed);
    }

    #[inline]
    pub fn thinning(&self, site: usize) -> &'a Thinning {
        // SAFETY: as laid out.
        let all = unsafe { self.slice(self.layout.thinning, self.layout.tallies_per_ring) };
        &all[site.min(self.layout.tallies_per_ring - 1)]
    }

    /// One CPU's tallies, by site and then by [`Miss`]. The last is shared by the remaining sites.
    #[inline]
    pub fn tallies(&self, ring: usize) -> &'a [[AtomicU64; 3]] {
        let (ring, count) = (ring.min(self.layout.rings - 1), self.layout.tallies_per_ring);
        // SAFETY: the layout has `rings` such rows.
        unsafe { self.slice(self.layout.tallies + ring * count * 24, count) }
    }

    /// Those of one CPU's tallies that the first `sites` sites use.
    pub fn tallies_of_first(&self, ring: usize, sites: usize) -> &'a [[AtomicU64; 3]] {
        &self.tallies(ring)[..sites.min(self.layout.tallies_per_ring)]
    }

    /// Counts a hit that is not recorded. Gives the site's earlier count in this ring.
    #[inline(always)]
    pub fn count(&self, ring: usize, site: usize, miss: Miss) -> u64 {
        let tallies = self.tallies(ring);
        // SeqCst, with the swap in `take_tally_change`: either it sees this count, or this sees it.
        let before = tallies[site.min(tallies.len() - 1)][miss as usize].fetch_add(1, SeqCst);
        let state = self.tally_state(ring);
        if state.load(SeqCst) != Self::CHANGED {
            state.store(Self::CHANGED, SeqCst);
        }
        before
    }

    /// Ask this first: reading the tallies of a CPU that has none would allocate their pages.
    pub fn has_tallies(&self, ring: usize) -> bool {
        self.tally_state(ring).load(Relaxed) != Self::UNTOUCHED
    }

    /// Whether a CPU's tallies have changed since the last call.
    pub fn take_tally_change(&self, ring: usize) -> bool {
        // SeqCst, with `count`.
        self.has_tallies(ring) && self.tally_state(ring).swap(Self::SEEN, SeqCst) != Self::SEEN
    }
}

const _: () =
    assert!(size_of::<Head>() == 128 && size_of::<Cursors>() == 128 && size_of::<Thinning>() == 16);
