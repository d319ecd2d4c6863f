//! This process's segment.
//!
//! All of it but `OwnSegment::create` may run in a signal handler or a forked child, so it allocates
//! nothing.

mod areas;
mod catalog;
mod file;
mod flags;
mod fork;
mod handoff;
mod orphan;
mod postmortem;
mod state_store;
mod sweep;
mod time_namespace;

use std::cell::UnsafeCell;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};
use std::time::Duration;

use ust_abi::area::Area;
use ust_abi::heap::Heap;
use ust_abi::limits;
use ust_abi::memory::Headroom;
use ust_abi::ring::Protocol;
use ust_abi::segment::{BASE_BYTES, Base, Version};
use ust_abi::spec::{Flag, Settings, Spec, State};

use self::areas::Areas;
pub use self::areas::View;
use self::catalog::Catalog;
use self::file::{File, Storage};
pub use self::flags::SiteFlag;
pub use self::fork::Forking;
use self::handoff::{Arrival, Destination};
pub use self::orphan::check_consumer;
pub use self::postmortem::{add_to_core, renew_anchor};
pub use self::state_store::state_store;
use self::time_namespace::TimeNamespace;
use super::lock::{Guard, Lock};
use super::os::{self, Descriptor, Mapping, NoInterruptions};

pub const POINTER_BITS: u8 = usize::BITS as u8;

/// The segment as its owner holds it: the file, and the parts of it that are mapped.
pub struct OwnSegment {
    storage: Storage,
    file: File,
    base: Mapping,
    catalog: Catalog,
    areas: Areas,
    protocol: Protocol,
    time_namespace: Option<TimeNamespace>,
    /// While a thread forks: the head of the state store, which the parent may move before the child
    /// has copied it.
    state_head_at_fork: Option<u64>,
}

/// A page that the kernel zeroes in a forked child (`MADV_WIPEONFORK`), which is how the child
/// learns that it is one.
#[cfg_attr(target_arch = "aarch64", repr(align(65536)))]
#[cfg_attr(not(target_arch = "aarch64"), repr(align(4096)))]
struct PerProcess {
    /// The segment is this process's, and not its parent's.
    owner: AtomicBool,
    lock: Lock,
}

struct Guarded(UnsafeCell<Option<OwnSegment>>);

// SAFETY: it is reached only through `Exclusive`, which holds the lock.
unsafe impl Sync for Guarded {}

static PER_PROCESS: PerProcess = PerProcess { owner: AtomicBool::new(false), lock: Lock::new() };
static SEGMENT: Guarded = Guarded(UnsafeCell::new(None));
/// Set while the lock is held. A child that finds it set was cloned in the middle of a change.
static CHANGING: AtomicBool = AtomicBool::new(false);
static BASE: AtomicPtr<Base> = AtomicPtr::new(ptr::null_mut());
static PID: AtomicU32 = AtomicU32::new(0);
static KEY: AtomicU64 = AtomicU64::new(0);

/// The lock on the [`OwnSegment`]. It is held only briefly, for a few system calls.
struct Exclusive {
    // Dropped in this order.
    changing: Changing,
    lock: Guard<'static>,
    no_interruptions: NoInterruptions,
    was_mid_change: bool,
}

impl Exclusive {
    fn acquire() -> Option<Self> {
        Self::acquire_within(Duration::from_secs(2))
    }

    fn acquire_within(patience: Duration) -> Option<Self> {
        let no_interruptions = NoInterruptions::new();
        let lock = PER_PROCESS.lock.acquire(patience)?;
        // Acquire, with the store in `Changing::drop`.
        let was_mid_change = CHANGING.swap(true, Acquire);
        Some(Self { changing: Changing, lock, no_interruptions, was_mid_change })
    }

    /// For a child whose copy of the lock the kernel has wiped.
    fn forget_lock(self) -> NoInterruptions {
        std::mem::forget((self.changing, self.lock));
        self.no_interruptions
    }

    fn segment(&mut self) -> &mut Option<OwnSegment> {
        // SAFETY: this value holds the lock, and is borrowed for as long as the result.
        unsafe { &mut *SEGMENT.0.get() }
    }
}

struct Changing;

impl Drop for Changing {
    fn drop(&mut self) {
        // Release, with the swap in `acquire`.
        CHANGING.store(false, Release);
    }
}

/// Makes the segment, and says whether that worked.
pub fn create(shm_dir: Option<Vec<u8>>, protocol: Protocol) -> bool {
    let Some(segment) = OwnSegment::create(Storage::new(shm_dir), protocol) else { return false };
    let Some(mut exclusive) = Exclusive::acquire() else { return false };
    Mapping { start: NonNull::from(&PER_PROCESS).cast(), len: size_of::<PerProcess>() }
        .advise(libc::MADV_WIPEONFORK);
    PID.store(os::pid(), Relaxed);
    // Release, both, with the loads in `base_for_writing`.
    BASE.store(segment.base.start.as_ptr().cast(), Release);
    PER_PROCESS.owner.store(true, Release);
    *exclusive.segment() = Some(segment);
    true
}

/// The segment, if there is one. A child that no fork handler ran in makes its own on its first call.
#[inline(always)]
pub fn base_for_writing() -> Option<&'static Base> {
    // Acquire, both, with the stores in `create` and in `fork`.
    if !PER_PROCESS.owner.load(Acquire) {
        fork::notice()?;
    }
    // SAFETY: the pointer is null, or to a mapping that stays until the tracer is unloaded.
    unsafe { BASE.load(Acquire).as_ref() }
}

/// The [key](ust_abi::segment::Identity::key) of the segment.
pub fn key() -> u64 {
    KEY.load(Relaxed)
}

fn initialize(base: &Base, identity: &ust_abi::segment::Identity) {
    KEY.store(identity.key(), Relaxed);
    base.initialize(identity);
}

pub fn pid() -> u32 {
    PID.load(Relaxed)
}

/// `work` must not allocate: an allocator may hold a marker, which may come here.
pub fn exclusively<T>(work: impl FnOnce(&mut OwnSegment) -> T) -> Option<T> {
    base_for_writing()?;
    Exclusive::acquire()?.segment().as_mut().map(work)
}

/// Gives the new segment its first traces, and only then shows it to controllers, who therefore
/// never meet the program writing a slot. No site is registered yet.
pub fn open(traces: Vec<Spec>) -> Option<()> {
    let base = base_for_writing()?;
    let mut running = Vec::new();
    for (slot, mut spec) in traces.into_iter().take(limits::TRACES).enumerate() {
        let is_running = spec.settings.state() == State::Running;
        if is_running {
            let headroom = Headroom::of("/proc/thread-self".as_ref());
            if exclusively(|segment| segment.allot(&mut spec.settings, headroom))
                .flatten()
                .is_none()
            {
                Destination::new(&spec.settings, spec.inbox_path, Arrival::Started).report_unfit();
                continue;
            }
        }
        if base.publish_spec(slot, Some(&spec)).is_ok() && is_running {
            base.slots[slot].reset(os::wall_clock_s());
            running.push(slot);
        }
    }
    exclusively(|segment| {
        segment.time_namespace = TimeNamespace::current(None);
        initialize(base, &file::identity(segment));
        for &slot in &running {
            segment.offer(base, slot, Arrival::Started);
        }
    })
}

/// For the exit: removes the segment's file from `UST_SHM_DIR`, unless it has rings to recover,
/// and the empty files that children have left.
pub fn remove_unused_files() {
    if PER_PROCESS.owner.load(Relaxed) {
        exclusively(|segment| {
            let mut traces = (0..limits::TRACES).filter_map(|slot| segment.base().settings(slot));
            if traces.all(|settings| settings.area == 0) {
                segment.storage.remove_file();
            }
            segment.storage.sweep_at_exit();
        });
    }
}

/// # Safety
/// No code of this copy of the tracer runs again.
pub unsafe fn release() {
    let segment = Exclusive::acquire().and_then(|mut exclusive| exclusive.segment().take());
    BASE.store(ptr::null_mut(), Relaxed);
    if let Some(segment) = segment {
        segment.file.descriptor.close();
        // SAFETY: as the caller vouches.
        unsafe {
            segment.catalog.release();
            segment.areas.release();
            state_store::release();
            segment.base.unmap();
        }
    }
}

impl OwnSegment {
    fn create(mut storage: Storage, protocol: Protocol) -> Option<Self> {
        let file = storage.create_file(0)?;
        let number = file.descriptor.number;
        let (base, catalog, areas) = (
            Mapping::shared(number, 0, BASE_BYTES),
            Catalog::new(&file),
            Areas::new(&file, protocol),
        );
        let (base, catalog, areas) = match (base, catalog, areas) {
            (Some(base), Some(catalog), Some(areas)) => (base, catalog, areas),
            (base, catalog, areas) => {
                file.descriptor.close();
                storage.remove_file();
                // SAFETY: nobody has seen these mappings.
                unsafe {
                    if let Some(base) = base {
                        base.unmap();
                    }
                    if let Some(catalog) = catalog {
                        catalog.release();
                    }
                    if let Some(areas) = areas {
                        areas.release();
                    }
                }
                return None;
            }
        };
        let (time_namespace, state_head_at_fork) = (None, None);
        Some(Self {
            storage,
            file,
            base,
            catalog,
            areas,
            protocol,
            time_namespace,
            state_head_at_fork,
        })
    }

    /// `None` if the program has closed it.
    pub fn descriptor(&self) -> Option<Descriptor> {
        Some(self.file.descriptor).filter(|descriptor| descriptor.is_ours())
    }

    pub fn base(&self) -> &'static Base {
        // SAFETY: it is the front of the segment, and stays until the tracer is unloaded.
        unsafe { Base::at(self.base.start.as_ptr()) }
    }

    /// The view of the trace whose lanes begin at `first_lane`, mapped now if need be. `None` if it
    /// cannot be mapped, or has been destroyed.
    pub fn view(&mut self, first_lane: u32) -> Option<&'static View> {
        let base = self.base();
        let view = self.areas.view(base, first_lane, self.file.bytes);
        self.areas.publish_to(base);
        view.inspect(|view| view.publish_use(base, first_lane))
    }

    pub fn area(&mut self, first_lane: u32) -> Option<&'static Area<'static>> {
        self.view(first_lane).map(|view| &view.area)
    }

    /// How many sites the catalog has.
    pub fn sites(&self) -> usize {
        self.catalog.sites
    }

    /// Publishes `entries`, after which the catalog has `sites` sites.
    pub fn add_to_catalog(&mut self, entries: &[u8], sites: usize) -> Option<()> {
        let appended = self.catalog.append(&self.file, entries, sites);
        let address = &self.base().postmortem.catalog;
        if address.load(Relaxed) != 0 {
            // It may have moved.
            address.store(postmortem::address_of(self.whole_catalog()), Relaxed);
        }
        appended.map(|()| self.base().publish_catalog(self.catalog.bytes()))
    }

    /// The catalog's bytes, in one piece. They may move once the lock is released.
    pub fn whole_catalog(&mut self) -> Mapping {
        self.catalog.whole()
    }

    /// Sizes and places the area of a trace that the program itself adds.
    pub fn allot(&mut self, settings: &mut Settings, headroom: Headroom) -> Option<()> {
        // More sites are to come, so there is no telling how many tallies they need. Tallies for
        // all that there can be cost only address space, unless a real-time trace locks them.
        let has_addresses = POINTER_BITS == 64 && headroom.addresses.is_none();
        let has_all = has_addresses && !settings.has(Flag::Realtime);
        let sites = if has_all { limits::SITES } else { self.sites() };
        let layout = headroom.fit(settings, sites, POINTER_BITS).ok()?;
        let heap = Heap {
            base: self.base(),
            version: Version::CURRENT,
            pointer_bits: POINTER_BITS,
            file_bytes: self.file.bytes,
        };
        heap.place(settings, layout, None).ok()?;
        self.file.reserve(settings.area, layout.bytes())
    }

    /// Hands the segment, whose front is `base`, to a trace's consumer. If there is none, the trace
    /// ends here, unless it is meant to wait for one.
    fn offer(&self, base: &Base, slot: usize, arrival: Arrival) {
        let Some(settings) = base.settings(slot).filter(|it| !it.has(Flag::Own)) else { return };
        let destination = Destination::new(&settings, base.inbox_path(slot), arrival);
        let inherited_catalog = self.catalog.inherited_descriptor();
        if !destination.send(slot, self.file.descriptor, inherited_catalog)
            && settings.needs_consumer()
        {
            // Publishing fails only for a spec that is too long, and this is none.
            _ = base.publish_spec(slot, None);
            (0..self.catalog.sites).for_each(|site| base.close_gate(site, slot));
        }
    }
}
