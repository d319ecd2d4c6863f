//! The fixed front of a segment, which every attached process maps.
//!
//! ```text
//! 0              Base: identity, counters, slots, extents, specs, site flags, gates
//! 0x180000       the state store
//! CATALOG_START  the catalog, only ever appended to, by the program
//! HEAP_START     the heap: an area for each trace
//! ```
//!
//! The file is sparse and is given its whole length at once, since a program that has closed its
//! descriptor cannot grow it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::double_buffer::DoubleBuffer;
use crate::gate::{Gate, Route};
use crate::handshake::Handshake;
use crate::inbox::SocketPath;
use crate::limits;
use crate::postmortem::Postmortem;
pub use crate::slot::{DOZING, LEASE_S, LISTENING, Slot, SlotFlag};
use crate::spec::{Settings, Spec};
use crate::state_store::{self, StoreHead};
use crate::sync::Pair;

pub const MAGIC: [u8; 8] = *b"USTSEGMT";
pub const BYTE_ORDER: u32 = 0x0102_0304;
pub const ABI_VERSION: u32 = Version::CURRENT as u32;
/// The name of a segment's memfd, and the extension of its file under `UST_SHM_DIR`.
pub const NAME: &std::ffi::CStr = c"ust-segment";
/// The name of the memfd that holds a large catalog for forked children.
pub const INHERITED_CATALOG_NAME: &std::ffi::CStr = c"ust-catalog";
/// Whatever is mapped begins on a multiple of this, the largest page size.
pub const ALIGN: u64 = 64 << 10;
pub const BASE_BYTES: usize = size_of::<Base>().next_multiple_of(ALIGN as usize);
/// All of [`Base`] that comes before the specs.
pub const FRONT_BYTES: usize = std::mem::offset_of!(Base, specs);
pub const CATALOG_START: u64 = 2 << 20;
pub const HEAP_START: u64 = CATALOG_START + limits::CATALOG_BYTES as u64;

/// The released versions of the ABI. `docs/abi.md` lists how they differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    V1 = 1,
    V2 = 2,
}

impl Version {
    pub const CURRENT: Self = Self::V2;

    pub fn from_number(number: u32) -> Option<Self> {
        [Self::V1, Self::V2].into_iter().find(|&version| version as u32 == number)
    }
}

/// The length of a segment, which also bounds the address space that traces can take from the
/// program.
pub const fn file_bytes(pointer_bits: u8) -> u64 {
    if pointer_bits == 32 { 1 << 30 } else { 1 << 42 }
}

/// The byte that the program holds an open file description's lock on. A mapping keeps the
/// description alive, so the lock goes when the program exits, execs or unloads the tracer.
pub const OWNER_LOCK: u64 = 0;

/// The byte that the consumer of a slot holds a lock on.
pub const fn consumer_lock(slot: usize) -> u64 {
    1 + slot as u64
}

/// Whether the target of a link in `/proc/PID/fd` is a memfd or a file that bears `name`.
pub fn is_named(target: &[u8], name: &std::ffi::CStr) -> bool {
    let stem = target.strip_suffix(b" (deleted)").unwrap_or(target).strip_suffix(name.to_bytes());
    stem.is_some_and(|stem| stem == b"/memfd:" || stem.ends_with(b"."))
}

/// The site's library has been unloaded.
pub const SITE_RETIRED: u8 = 1;
/// `UST_AUTOPROBE` chose the site.
pub const SITE_AUTOPROBED: u8 = 2;
/// The site's code does not run, whatever its gate says. If the site is a query, it stands for a
/// tracepoint that the tracer has refused, and its format says why.
pub const SITE_DORMANT: u8 = 4;

/// Written once. Its first 16 bytes mean the same in every version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C, align(8))]
pub struct Identity {
    pub magic: [u8; 8],
    pub byte_order: u32,
    pub abi_version: u32,
    /// The inode of the owner's PID namespace, or 0 if it has no `/proc`.
    pub pid_namespace: u64,
    /// `CLOCK_BOOTTIME` when the segment was made. A process that began later is not the owner.
    pub created_ns: u64,
    /// The first bytes of the catalog are in the file with this inode, if there are any.
    pub inherited_catalog_inode: u64,
    pub inherited_catalog_bytes: u32,
    /// In the owner's own namespace.
    pub pid: u32,
    /// After a raw `clone`, the parent's thread id, which libc wrongly gives for the child's thread.
    pub stale_tid: u32,
    pub pointer_bits: u8,
    pub uses_rseq: u8,
    pub reads_tsc: u8,
    /// If `UST_SHM_DIR` is set and the segment is a memfd all the same, the `errno` that says why.
    pub shm_dir_error: u8,
    /// What the owner's time namespace added to `CLOCK_MONOTONIC` when the segment was made, or
    /// [`UNKNOWN_TIME_OFFSET`]. Version 1 lacks it.
    pub time_offset_ns: i64,
    /// The executable's name, padded with zeros.
    pub name: [u8; 64],
}

/// The owner has no `/proc` to read its time namespace from.
pub const UNKNOWN_TIME_OFFSET: i64 = i64::MIN;

impl Identity {
    /// Differs between segments, and is the same for the program and every consumer. A span's id in
    /// a trace is its id in the program, exclusive-or this.
    pub fn key(&self) -> u64 {
        let mix =
            |key: u64, word: u64| (key ^ word).wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(29);
        [self.created_ns, self.pid_namespace, self.pid.into()].into_iter().fold(0, mix)
    }

    pub fn time_offset_ns(&self) -> Option<i64> {
        Some(self.time_offset_ns).filter(|&ns| self.abi_version > 1 && ns != UNKNOWN_TIME_OFFSET)
    }
}

/// One entry in the list of the heap's extents that the program has mapped. Only the program
/// writes it.
#[derive(Debug)]
#[repr(C)]
pub struct ExtentEntry {
    pub(crate) offset: AtomicU64,
    /// The length in units of [`ALIGN`], or 0 past the end of the list.
    pub(crate) units: AtomicU32,
    /// The first lane of the latest trace that the program has written to here.
    pub(crate) latest_trace: AtomicU32,
}

impl ExtentEntry {
    pub fn publish(&self, offset: u64, bytes: usize) {
        self.offset.store(offset, Relaxed);
        self.units.store((bytes as u64 / ALIGN) as u32, Pair::Publish.release());
    }

    pub fn set_latest_trace(&self, first_lane: u32) {
        self.latest_trace.store(first_lane, Relaxed);
    }
}

const SETTINGS_WORDS: usize = size_of::<Settings>() / 8;

const SPEC_WORDS: usize = limits::SPEC_BYTES / 8;

/// A spec's length in bytes, which is 0 for a free slot, and then the spec.
type SpecBuffer = [AtomicU64; SPEC_WORDS];

#[derive(Debug)]
#[repr(C)]
pub struct Base {
    identity: [AtomicU64; size_of::<Identity>() / 8],
    /// The program cannot map anything more below this. It raises it as it maps; in version 1,
    /// whoever makes an area does.
    pub heap_end: AtomicU64,
    /// The number of the next lane.
    pub next_lane: AtomicU32,
    catalog_bytes: AtomicU32,
    pub handshake: Handshake,
    /// Sites that did not fit in the catalog, and stay off.
    pub refused_sites: AtomicU32,
    pub slots: [Slot; limits::TRACES],
    pub extents: [ExtentEntry; limits::EXTENTS],
    /// These two are zeros in version 1.
    pub state_store: StoreHead,
    pub postmortem: Postmortem,
    reserved: [AtomicU64; 135],
    specs: [[SpecBuffer; 2]; limits::TRACES],
    pub site_flags: [AtomicU8; limits::SITES],
    pub gates: [AtomicU32; limits::SITES],
}

const _: () = {
    use std::mem::offset_of;
    assert!(size_of::<Identity>() == 128 && size_of::<Settings>() == 184);
    assert!(offset_of!(Base, heap_end) == 128 && offset_of!(Base, slots) == 192);
    assert!(offset_of!(Base, specs) == 0x1000 && offset_of!(Base, site_flags) == 0x6_1000);
    assert!(offset_of!(Base, state_store) == 0xA40 && offset_of!(Base, postmortem) == 0xB00);
    assert!(offset_of!(Base, gates) == 0x8_1000 && BASE_BYTES as u64 <= state_store::START);
    assert!(state_store::START + state_store::BYTES as u64 <= CATALOG_START);
};

/// A spec that is longer than [`limits::SPEC_BYTES`] allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SpecTooLong;

impl Base {
    /// # Safety
    /// `start` is the page-aligned start of [`BASE_BYTES`] of writable memory that outlives `'a`.
    pub unsafe fn at<'a>(start: *mut u8) -> &'a Self {
        // SAFETY: the caller vouches for the memory. `Base` holds only atomics, so any bytes are
        // valid and others may change them.
        unsafe { &*start.cast() }
    }

    /// Makes zeroed memory a segment. The magic goes last.
    pub fn initialize(&self, identity: &Identity) {
        let words: [u64; 16] = zerocopy::transmute!(*identity);
        self.identity
            .iter()
            .zip(words)
            .skip(1)
            .for_each(|(place, word)| place.store(word, Relaxed));
        self.identity[0].store(words[0], Pair::Publish.release());
    }

    pub fn catalog_bytes(&self) -> usize {
        (self.catalog_bytes.load(Pair::Publish.acquire()) as usize).min(limits::CATALOG_BYTES)
    }

    pub fn publish_catalog(&self, bytes: usize) {
        self.catalog_bytes.store(bytes as u32, Pair::Publish.release());
    }

    /// Changes a gate, keeping its direct lane in step.
    pub fn update_gate(&self, site: usize, change: impl Fn(Gate) -> Gate) {
        let first_lane = |slot: usize| self.slots[slot].first_lane.load(Relaxed);
        let changed = |old| Some(change(Gate(old)).settled(first_lane).0).filter(|&new| new != old);
        if let Some(gate) = self.gates.get(site) {
            // An error means that the gate is right as it is.
            _ = gate.fetch_update(Pair::Publish.both(), Pair::Publish.acquire(), changed);
        }
    }

    pub fn close_gate(&self, site: usize, slot: usize) {
        self.update_gate(site, |gate| gate.with_route(slot, Route::Off));
    }

    /// Changes whenever the slot's spec does.
    pub fn revision(&self, slot: usize) -> u32 {
        self.spec_buffers(slot).revision()
    }

    fn spec_buffers(&self, slot: usize) -> DoubleBuffer<'_, SPEC_WORDS> {
        DoubleBuffer { revision: &self.slots[slot].revision, buffers: &self.specs[slot] }
    }

    /// Calls `copy` with the words of the slot's spec and its length in bytes, and again if a
    /// controller replaced the spec meanwhile. `None` for a free slot.
    fn with_spec<T>(
        &self,
        slot: usize,
        mut copy: impl FnMut(&[AtomicU64], usize) -> T,
    ) -> Option<T> {
        let holds_a_spec = |len| len >= size_of::<Settings>();
        self.spec_buffers(slot).read(|words, len| holds_a_spec(len).then(|| copy(words, len)))?
    }

    /// What is in use of the slot's two spec buffers.
    pub fn spec_words(&self, slot: usize) -> [&[AtomicU64]; 2] {
        self.specs[slot].each_ref().map(|buffer| {
            let words = buffer[0].load(Relaxed).div_ceil(8).min(SPEC_WORDS as u64 - 1);
            &buffer[..=words as usize]
        })
    }

    /// Where a part of this is in the segment.
    pub fn offset_of<T>(&self, part: &[T]) -> u64 {
        (part.as_ptr().addr() - std::ptr::from_ref(self).addr()) as u64
    }

    pub fn settings(&self, slot: usize) -> Option<Settings> {
        self.with_spec(slot, |words, _| load_settings(words))
    }

    /// The spec's `inbox_path`. Allocates nothing.
    pub fn inbox_path(&self, slot: usize) -> Option<SocketPath> {
        let read = |words: &[AtomicU64], len: usize| {
            let byte = |at: usize| words[at / 8].load(Relaxed).to_ne_bytes()[at % 8];
            let start = len.checked_sub(load_settings(words).inbox_path_len.into())?;
            SocketPath::new((start..len).map(byte))
        };
        self.with_spec(slot, read)?
    }

    pub fn spec(&self, slot: usize) -> Option<Spec> {
        let mut words = Vec::new();
        let len = self.with_spec(slot, |shared, len| {
            words = shared.iter().map(|word| word.load(Relaxed)).collect();
            len
        })?;
        Spec::decode(&words.as_bytes()[..len])
    }

    /// Replaces a slot's spec with one store. One caller at a time.
    pub fn publish_spec(&self, slot: usize, spec: Option<&Spec>) -> Result<(), SpecTooLong> {
        let bytes = spec.map(Spec::encode).unwrap_or_default();
        let buffers = self.spec_buffers(slot);
        if bytes.len() > buffers.capacity() {
            return Err(SpecTooLong);
        }
        let words = bytes.chunks(8).map(|bytes| {
            let mut word = [0; 8];
            word[..bytes.len()].copy_from_slice(bytes);
            u64::from_ne_bytes(word)
        });
        let revision = buffers.write(bytes.len(), words);
        crate::test_point::reach("spec-written");
        self.finish_spec(slot, revision, spec.map_or(0, |spec| spec.settings.first_lane));
        Ok(())
    }

    /// Gives this new segment a copy of a parent's spec. Allocates nothing.
    pub fn inherit_spec(&self, parent: &Self, slot: usize) -> Option<Settings> {
        let (revision, settings) = parent.with_spec(slot, |shared, len| {
            let words = shared.iter().map(|word| word.load(Relaxed));
            (self.spec_buffers(slot).write(len, words), load_settings(shared))
        })?;
        self.finish_spec(slot, revision, settings.first_lane);
        Some(settings)
    }

    fn finish_spec(&self, slot: usize, revision: u32, first_lane: u32) {
        self.spec_buffers(slot).publish(revision);
        self.slots[slot].first_lane.store(first_lane, Pair::Publish.release());
    }
}

fn load_settings(spec: &[AtomicU64]) -> Settings {
    let words: [u64; SETTINGS_WORDS] = std::array::from_fn(|at| spec[at].load(Relaxed));
    zerocopy::transmute!(words)
}
