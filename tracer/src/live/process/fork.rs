//! Gives a forked child a segment of its own, at the addresses of its parent's, with its parent's
//! running traces and empty rings. So no site and no pointer needs to change.

use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Relaxed, Release};

use ust_abi::area::{Area, Layout};
use ust_abi::gate::{Gate, Route};
use ust_abi::limits;
use ust_abi::ring::Protocol;
use ust_abi::segment::{BASE_BYTES, Base, SlotFlag, Version};
use ust_abi::spec::{Flag, Settings, State};

use super::file::{self, File};
use super::handoff::{Arrival, Destination};
use super::time_namespace::TimeNamespace;
use super::{BASE, CHANGING, Exclusive, OwnSegment, PER_PROCESS, PID, POINTER_BITS};
use super::{areas, flags, state_store};
use crate::live::os::{self, Mapping};

/// Held across `fork`, so that the child finds the segment between changes.
pub struct Forking(Exclusive);

impl Forking {
    pub fn begin() -> Option<Self> {
        super::base_for_writing()?;
        let mut exclusive = Exclusive::acquire()?;
        let segment = exclusive.segment().as_mut()?;
        segment.storage.sweep_before_fork();
        segment.catalog.prepare_for_children(&segment.file);
        segment.state_head_at_fork = Some(segment.state_head());
        // Another library's handler may hit a marker in the child before ours runs. Release, with
        // the swap in `Exclusive::acquire`.
        CHANGING.store(false, Release);
        Some(Self(exclusive))
    }

    pub fn finish_in_parent(mut self) {
        if let Some(segment) = self.0.segment() {
            segment.state_head_at_fork = None;
        }
    }

    pub fn finish_in_child(forking: Option<Self>) {
        let is_wiped = !PER_PROCESS.owner.load(Relaxed) || PID.load(Relaxed) == os::pid();
        match forking {
            Some(Self(mut exclusive)) if !is_wiped => adopt(&mut exclusive),
            // The kernel has freed the lock, and a marker in another handler may have taken it, or
            // given the child its segment already.
            Some(Self(exclusive)) => {
                let _no_interruptions = exclusive.forget_lock();
                notice();
            }
            None => {
                PER_PROCESS.owner.fetch_and(is_wiped, Relaxed);
                notice();
            }
        }
    }
}

/// The cold path of a child that ran no `fork` handler, and of a process without a segment.
#[cold]
pub(super) fn notice() -> Option<()> {
    NonNull::new(BASE.load(Relaxed))?;
    let mut exclusive = Exclusive::acquire()?;
    if !PER_PROCESS.owner.load(Relaxed) {
        adopt(&mut exclusive);
    }
    Some(())
}

fn adopt(exclusive: &mut Exclusive) {
    PID.store(os::pid(), Relaxed);
    let was_mid_change = exclusive.was_mid_change;
    let segment = exclusive.segment();
    if was_mid_change || segment.as_mut().and_then(OwnSegment::adopt).is_none() {
        // The parent's rings must not be written to. With zeros for gates, no marker is on.
        if let Some(start) = NonNull::new(BASE.swap(ptr::null_mut(), Relaxed)) {
            // SAFETY: the base is mapped until it is replaced below.
            tell_parent(unsafe { start.as_ref() }, |_| true);
            // SAFETY: the base is mapped, and holds only atomics.
            unsafe { Mapping { start: start.cast(), len: BASE_BYTES }.replace(None, 0) };
        }
        areas::move_mapped_to(None);
        state_store::move_to(None);
        if let Some(segment) = segment.take() {
            segment.file.descriptor.close();
            if !was_mid_change {
                let OwnSegment { catalog, mut areas, .. } = segment;
                areas.move_to(None);
                // SAFETY: no change was under way.
                unsafe { catalog.release() };
            }
            // Freeing is not safe in every child.
            std::mem::forget(segment.storage);
        }
    }
    // Release, with the load in `base_for_writing`.
    PER_PROCESS.owner.store(true, Release);
}

/// Adds this child to the count of each running trace that `has_slot`. The parent's consumer cannot
/// miss that: the parent's segment counts as in use for as long as the child has it mapped.
fn tell_parent(parent: &Base, has_slot: impl Fn(usize) -> bool) {
    let is_running = |slot| parent.settings(slot).is_some_and(|it| it.state() == State::Running);
    for slot in (0..limits::TRACES).filter(|&slot| has_slot(slot) && is_running(slot)) {
        parent.slots[slot].children.fetch_add(1, Relaxed);
    }
}

impl OwnSegment {
    fn state_head(&self) -> u64 {
        self.base().state_store.cursors.writer.head.load(Relaxed)
    }

    fn adopt(&mut self) -> Option<()> {
        // First, so that a child with no descriptor to spare can still have a segment.
        self.file.descriptor.close();
        let parent_bytes = self.file.bytes;
        self.file = self.storage.create_file(self.catalog.bytes())?;
        let staging = Mapping::shared(self.file.descriptor.number, 0, BASE_BYTES)?;
        // SAFETY: it is the front of the new file, and outlives `child`.
        let child = unsafe { Base::at(staging.start.as_ptr()) };
        let filled = self.fill(child, parent_bytes);
        if let Some(was_running) = filled {
            (0..limits::TRACES).for_each(|slot| self.offer(child, slot, Arrival::Forked));
            // After the offers, so that a child which is counted has had its chance to arrive.
            tell_parent(self.base(), |slot| was_running[slot]);
        }
        // SAFETY: `child` is not used again.
        unsafe { staging.unmap() };
        filled?;

        // SAFETY: the base is mapped, and holds only atomics.
        unsafe { self.base.replace(Some(self.file.descriptor), 0)? };
        self.areas.move_to(Some(self.file.descriptor))?;
        state_store::move_to(Some(self.file.descriptor))
    }

    /// Copies from the parent's segment, which is still mapped, and says which slots had a running
    /// trace. A controller may be changing it, so the consumer sets the child's gates again.
    fn fill(&mut self, child: &Base, parent_bytes: u64) -> Option<[bool; limits::TRACES]> {
        let (parent, mut was_running) = (self.base(), [false; limits::TRACES]);
        let traces: [bool; limits::TRACES] = std::array::from_fn(|slot| {
            let is_running = |settings: &Settings| settings.state() == State::Running;
            let inherited = parent
                .settings(slot)
                .filter(is_running)
                .and_then(|_| child.inherit_spec(parent, slot));
            was_running[slot] = inherited.as_ref().is_some_and(is_running);
            let kept = inherited
                .filter(is_running)
                .and_then(|settings| self.inherit_area(&settings, slot, parent_bytes));
            if let (Some(settings), None) = (inherited, kept) {
                if was_running[slot] && !settings.has(Flag::Own) {
                    Destination::new(&settings, child.inbox_path(slot), Arrival::Forked)
                        .report_unfit();
                }
                // Removing a spec cannot fail.
                _ = child.publish_spec(slot, None);
            }
            if kept.is_some() {
                child.slots[slot].reset(os::wall_clock_s());
                child.slots[slot].set(SlotFlag::Forked);
            }
            kept.is_some()
        });
        // Areas that are mapped must exist in the child's file, which a new limit may have shortened.
        if self.areas.end() > self.file.bytes {
            return None;
        }
        self.areas.publish_to(child);
        child.next_lane.store(parent.next_lane.load(Relaxed), Relaxed);
        // Without a trace the parent's gates are not read, which spares a page fault.
        let sites = if traces.contains(&true) { self.catalog.sites } else { 0 };
        for site in 0..sites {
            // Zeros are not stored, so that their pages need not exist.
            let gate = Gate(parent.gates[site].load(Relaxed)).with_probe(false).with_state(false);
            if gate.0 != 0 {
                let left_out = (0..limits::TRACES).filter(|&slot| !traces[slot]);
                let gate = left_out.fold(gate, |gate, slot| gate.with_route(slot, Route::Off));
                child.update_gate(site, |_| gate);
            }
        }
        flags::publish_all(child, self.catalog.sites);
        let state_head = self.state_head_at_fork.take().unwrap_or_else(|| self.state_head());
        state_store::inherit(parent, state_head, child, &self.file)?;

        self.time_namespace = TimeNamespace::current(self.time_namespace);
        let mut identity = file::identity(self);
        (identity.inherited_catalog_inode, identity.inherited_catalog_bytes) =
            self.catalog.move_to(&self.file)?;
        let believed = os::tid();
        // After `fork` the only thread's id is the pid. After a raw `clone` libc does not know that.
        identity.stale_tid = if believed == identity.pid { 0 } else { believed };
        child.publish_catalog(self.catalog.bytes());
        super::initialize(child, &identity);
        Some(was_running)
    }

    fn inherit_area(&mut self, settings: &Settings, slot: usize, parent_bytes: u64) -> Option<()> {
        let (parent, sites, layout) =
            (self.base(), self.catalog.sites, Layout::new(settings, POINTER_BITS).ok()?);
        if settings.area.checked_add(layout.bytes() as u64)? >= self.file.bytes {
            return None;
        }
        self.file.reserve(settings.area, layout.bytes())?;
        let mut gates = parent.gates[..sites].iter().map(|gate| Gate(gate.load(Relaxed)));
        if !gates.any(|gate| gate.routes().any(|route| route == (slot, Route::Planned))) {
            return Some(());
        }
        let view = self.areas.view(parent, settings.first_lane, parent_bytes)?;
        copy_plans(&view.area, &self.file, settings, layout, sites)
    }
}

fn copy_plans(
    from: &Area<'_>,
    file: &File,
    settings: &Settings,
    layout: Layout,
    sites: usize,
) -> Option<()> {
    let mapping = Mapping::shared(file.descriptor.number, settings.area, layout.bytes())?;
    // SAFETY: the mapping is the area's, and the view of it is gone before it is.
    unsafe {
        Area::at(mapping.start.as_ptr(), layout, *settings, Protocol::Portable, Version::CURRENT)
            .inherit_plans(from, sites);
        mapping.unmap();
    }
    Some(())
}
