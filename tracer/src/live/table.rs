//! The markers and probes of the process.
//!
//! Readers load the table and never block. A writer, who holds the [`Editor`], publishes a new one
//! that shares most of the old. Recording never comes here: a load costs more than a whole event,
//! and a thread's first may allocate. Nor does a C program, which has no way to read the table, so
//! the first table is published only when a reader asks for it.

use std::cell::UnsafeCell;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use ust_abi::catalog::{self, FLAG_UNLABELLED, Form, Site};
use ust_abi::pattern::{is_internal, selects};
use ust_abi::record::{Header, Role};
use ust_abi::segment::{Base, SITE_RETIRED};
use ust_abi::spec::State as TraceState;
use ust_abi::{arm, limits};

use super::checkers::{self, CheckersPaused};
use super::environment::Autoprobe;
use super::lock::{Guard, Lock};
use super::process::{self, POINTER_BITS, SiteFlag};
use super::state::State;
use crate::argument::Argument;
use crate::marker::MarkerInfo;
use crate::probe::{Callback, Event, Phase};

/// Sites are kept in chunks of this many, so that adding one copies a chunk and not the whole table.
const CHUNK: usize = 256;
/// How long a writer waits for another.
const LOCK_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
struct Entry {
    bytes: Arc<[u8]>,
    /// Decoded at first use, so that a program that nobody traces does not pay for it.
    site: OnceLock<Option<Arc<Site>>>,
}

impl Entry {
    fn site(&self) -> Option<&Arc<Site>> {
        self.site.get_or_init(|| Site::decode(&self.bytes, POINTER_BITS).map(Arc::new)).as_ref()
    }
}

#[derive(Clone)]
struct Connection {
    id: u64,
    pattern: Arc<str>,
    callback: Arc<Callback>,
}

#[derive(Clone, Default)]
struct Table {
    /// By site id.
    chunks: Vec<Arc<Vec<Entry>>>,
    probes: Vec<Connection>,
}

impl Table {
    fn entry(&self, id: usize) -> Option<&Entry> {
        self.chunks.get(id / CHUNK)?.get(id % CHUNK)
    }

    fn entries(&self, ids: Range<usize>) -> impl Iterator<Item = (usize, &[u8])> + Clone {
        ids.filter_map(|id| Some((id, &*self.entry(id)?.bytes)))
    }

    fn site(&self, id: usize) -> Option<&Arc<Site>> {
        self.entry(id)?.site()
    }

    fn sites(&self, ids: Range<usize>) -> impl Iterator<Item = (usize, &Arc<Site>)> {
        ids.filter_map(|id| Some((id, self.site(id)?)))
    }

    fn probes_of(&self, site: &Site) -> impl Iterator<Item = &Connection> {
        self.probes.iter().filter(|probe| selects(probe.pattern.as_bytes(), site.name.as_bytes()))
    }

    fn push(&mut self, bytes: Arc<[u8]>) {
        if self.chunks.last().is_none_or(|chunk| chunk.len() == CHUNK) {
            self.chunks.push(Arc::default());
        }
        if let Some(chunk) = self.chunks.last_mut() {
            Arc::make_mut(chunk).push(Entry { bytes, site: OnceLock::new() });
        }
    }
}

struct Module {
    section: usize,
    /// Each C file of a module registers it. At 0 it is gone, but it is freed only at the next
    /// load: this may be the exit, where the allocator must not be made to call the kernel.
    registrations: usize,
    sites: Vec<usize>,
}

/// A site's entry, behind a hash that settles most comparisons.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Key(u64, Arc<[u8]>);

impl Key {
    fn of(entry: &Arc<[u8]>) -> Self {
        Self(BuildHasherDefault::<DefaultHasher>::new().hash_one(entry), Arc::clone(entry))
    }
}

/// What only writers need.
#[derive(Default)]
struct Draft {
    latest: Arc<Table>,
    /// A library that is loaded again, like a site that the optimizer copied, gets its old ids.
    /// A `HashMap` points into the middle of its block, which Valgrind reports as possibly lost.
    ids: BTreeMap<Key, usize>,
    /// By site id: how many modules and run-time markers have it.
    users: Vec<u32>,
    catalog_bytes: usize,
    modules: Vec<Module>,
    autoprobe: Option<Autoprobe>,
    /// The patterns of `UST_STATE`.
    state_markers: Vec<String>,
    probes_ever: u64,
}

struct Guarded(UnsafeCell<Option<Draft>>);

// SAFETY: it is reached only through an `Editor`, which holds the lock.
unsafe impl Sync for Guarded {}

static TABLE: OnceLock<ArcSwap<Table>> = OnceLock::new();
static DRAFT: Guarded = Guarded(UnsafeCell::new(None));
static LOCK: Lock = Lock::new();

/// Follows each use of [`TABLE`]. `ArcSwap` passes an ended thread's block on to a new thread,
/// whose destructor touches it later, where no [`CheckersPaused`] can cover it.
fn note_use() {
    checkers::declare_order(&TABLE);
}

pub struct Editor {
    // Dropped in this order.
    _lock: Guard<'static>,
    _paused: CheckersPaused,
}

impl Editor {
    fn acquire(patience: Duration) -> Option<Self> {
        let paused = CheckersPaused::begin();
        LOCK.acquire(patience).map(|lock| Self { _lock: lock, _paused: paused })
    }

    /// Its holder may be waiting for an allocator whose own `fork` handler has run already.
    pub fn for_fork() -> Option<Self> {
        Self::acquire(Duration::from_secs(1))
    }

    fn draft(&mut self) -> &mut Option<Draft> {
        // SAFETY: this value holds the lock, and is borrowed for as long as the result.
        unsafe { &mut *DRAFT.0.get() }
    }
}

/// Does nothing before [`start`], or after [`close`].
fn edit<T>(change: impl FnOnce(&mut Draft, &'static Base) -> T) -> Option<T> {
    let base = process::base_for_writing()?;
    Some(change(Editor::acquire(LOCK_TIMEOUT)?.draft().as_mut()?, base))
}

pub fn start(autoprobe: Option<Autoprobe>, state_markers: Vec<String>) {
    if let Some(mut editor) = Editor::acquire(LOCK_TIMEOUT) {
        *editor.draft() = Some(Draft { autoprobe, state_markers, ..Draft::default() });
    }
}

/// Lets `change` publish specs, and then sets every gate from them.
pub fn change_traces<T>(change: impl FnOnce(&'static Base) -> T) -> Option<T> {
    edit(|draft, base| {
        let result = change(base);
        draft.arm_traces(base, 0..draft.users.len());
        result
    })
}

impl Draft {
    /// Gives each state its gate, and returns the ids of the sites for which there was room.
    fn add<'a>(
        &mut self,
        base: &'static Base,
        sites: impl Iterator<Item = (&'a State, Arc<[u8]>)>,
    ) -> Vec<usize> {
        let (mut table, first, mut entries) =
            (Table::clone(&self.latest), self.users.len(), Vec::new());
        let mut placed: Vec<(&State, Option<usize>, Option<usize>)> = Vec::new();
        for (state, bytes) in sites {
            let next = self.ids.len();
            let fits = next < limits::SITES
                && self.catalog_bytes + entries.len() + bytes.len() <= limits::CATALOG_BYTES;
            let id = if fits {
                Some(*self.ids.entry(Key::of(&bytes)).or_insert(next))
            } else {
                self.ids.get(&Key::of(&bytes)).copied()
            };
            placed.push((state, id, catalog::traceparent_field(&bytes)));
            if id == Some(next) {
                entries.extend_from_slice(&bytes);
                table.push(bytes);
            }
        }
        let count = self.ids.len();
        if count > first
            && process::exclusively(|segment| segment.add_to_catalog(&entries, count))
                .flatten()
                .is_some()
        {
            self.catalog_bytes += entries.len();
            self.users.resize(count, 0);
            self.publish(table);
            self.arm(base, first..count);
        } else if count > first {
            self.ids.retain(|_, id| *id < first);
        }

        let mut ids = Vec::with_capacity(placed.len());
        for (state, id, traceparent) in placed {
            let Some(id) = id.filter(|&id| id < self.users.len()) else {
                base.refused_sites.fetch_add(1, Relaxed);
                continue;
            };
            self.users[id] += 1;
            if id < first {
                SiteFlag::Retired.set(base, id, false);
            }
            state.attach(id, traceparent, &base.gates[id]);
            ids.push(id);
        }
        ids
    }

    fn remove(&mut self, base: &Base, id: usize) {
        self.users[id] -= 1;
        if self.users[id] == 0 {
            SiteFlag::Retired.set(base, id, true);
        }
    }

    fn publish(&mut self, table: Table) {
        self.latest = Arc::new(table);
        if let Some(published) = TABLE.get() {
            published.store(Arc::clone(&self.latest));
            note_use();
        }
    }

    /// From here on, `ArcSwap` keeps a block for each thread that uses it, which it never frees,
    /// and a thread-local, whose destructor keeps a library from being unloaded.
    fn open_to_readers(&self) -> &'static ArcSwap<Table> {
        TABLE.get_or_init(|| ArcSwap::new(Arc::clone(&self.latest)))
    }

    /// Sets the gates of new sites.
    fn arm(&self, base: &'static Base, ids: Range<usize>) {
        if let Some(autoprobe) = &self.autoprobe {
            let is_chosen = |name: &str| autoprobe.chooses(name) && !is_internal(name.as_bytes());
            for (id, _) in self.latest.sites(ids.clone()).filter(|(_, site)| is_chosen(&site.name))
            {
                SiteFlag::Autoprobed.set(base, id, true);
            }
        }
        if !self.latest.probes.is_empty() {
            self.arm_probes(base, ids.clone());
        }
        for (id, _) in self.latest.entries(ids.clone()).filter(|it| self.is_state(it.1)) {
            process::exclusively(|segment| segment.map_state_store());
            SiteFlag::State.set(base, id, true);
        }
        self.arm_traces(base, ids);
    }

    /// A query is on with its marker, since it may guard the marker's preparation.
    fn is_state(&self, entry: &[u8]) -> bool {
        let names_it = |pattern: &String| selects(pattern.as_bytes(), catalog::name(entry));
        let can_be_named = matches!(catalog::form(entry), Form::Instant | Form::Query);
        catalog::is_state(entry) || (can_be_named && self.state_markers.iter().any(names_it))
    }

    fn arm_traces(&self, base: &'static Base, ids: Range<usize>) {
        let mut touched = [false; limits::TRACES];
        base.handshake.after_new_sites(|| {
            for (slot, touched) in touched.iter_mut().enumerate() {
                let spec =
                    base.spec(slot).filter(|spec| spec.settings.state() == TraceState::Running);
                *touched |= spec.is_some();
                if *touched {
                    let (first_lane, mut area) =
                        (spec.as_ref().map_or(0, |spec| spec.settings.first_lane), None);
                    let map = || {
                        process::exclusively(|segment| segment.area(first_lane).copied()).flatten()
                    };
                    // With no room for its filter, a site records every hit.
                    _ = arm::set_gates(
                        base,
                        slot,
                        spec.as_ref(),
                        || *area.get_or_insert_with(map),
                        self.latest.entries(ids.clone()),
                        POINTER_BITS,
                    );
                }
            }
        });
    }

    fn arm_probes(&self, base: &Base, ids: Range<usize>) {
        for (id, site) in self.latest.sites(ids) {
            let wanted = self.latest.probes_of(site).next().is_some();
            SiteFlag::Probed.set(base, id, wanted);
        }
    }

    /// Gives back the old table, so that no callback is dropped under the lock.
    fn change_probes(
        &mut self,
        base: &Base,
        change: impl FnOnce(&mut Vec<Connection>),
    ) -> Arc<Table> {
        self.open_to_readers();
        let old = Arc::clone(&self.latest);
        let mut table = Table::clone(&old);
        change(&mut table.probes);
        // The table is published before the gates are set, so whoever sees a gate finds the probe.
        self.publish(table);
        self.arm_probes(base, 0..self.users.len());
        old
    }
}

/// # Safety
/// `section` is a module's `ust_sites`.
pub unsafe fn add_module(section: &[u8]) {
    let address = section.as_ptr().expose_provenance();
    edit(|draft, base| {
        draft.modules.retain(|module| module.registrations > 0);
        if let Some(module) = draft.modules.iter_mut().find(|module| module.section == address) {
            module.registrations += 1;
            return;
        }
        let sites = catalog::section_entries(section).map(|(distance, entry)| {
            // SAFETY: each entry of the section leads to its site's state.
            let state = unsafe {
                &*std::ptr::with_exposed_provenance::<State>(address.wrapping_add_signed(distance))
            };
            (state, labelled(state, entry).unwrap_or_else(|| entry.into()))
        });
        let sites = draft.add(base, sites);
        draft.modules.push(Module { section: address, registrations: 1, sites });
    });
}

/// The entry with its enums' labels and its structs' members, if it lacks any.
fn labelled(state: &State, entry: &[u8]) -> Option<Arc<[u8]>> {
    let describe = state.describe.filter(|_| catalog::flags(entry) & FLAG_UNLABELLED != 0)?;
    let mut site = Site::decode(entry, POINTER_BITS)?;
    let mut written = std::mem::take(&mut site.fields).into_iter();
    describe(&mut |ty| {
        if let Some(field) = written.next() {
            ty.describe(&field.name, &mut site.fields);
        }
    });
    Some(site.encode().into())
}

pub fn remove_module(section: usize) {
    edit(|draft, base| {
        let is_loaded = |module: &Module| module.section == section && module.registrations > 0;
        let at = draft.modules.iter().position(is_loaded)?;
        draft.modules[at].registrations -= 1;
        if draft.modules[at].registrations == 0 {
            for nth in 0..draft.modules[at].sites.len() {
                draft.remove(base, draft.modules[at].sites[nth]);
            }
        }
        Some(())
    });
}

/// Returns whether the catalog had room for the site.
pub fn add_site(state: &State, entry: &[u8]) -> bool {
    edit(|draft, base| !draft.add(base, [(state, entry.into())].into_iter()).is_empty())
        == Some(true)
}

pub fn remove_site(id: usize) {
    edit(|draft, base| draft.remove(base, id));
}

pub fn set_dormant(id: usize, is_dormant: bool) {
    edit(|_, base| SiteFlag::Dormant.set(base, id, is_dormant));
}

pub fn markers() -> Vec<MarkerInfo> {
    let _paused = CheckersPaused::begin();
    let table = TABLE.get().or_else(|| edit(|draft, _| draft.open_to_readers()));
    let (Some(table), Some(base)) = (table, process::base_for_writing()) else {
        return Vec::new();
    };
    let table = table.load();
    note_use();
    let listed = |&(id, site): &(usize, &Arc<Site>)| {
        site.form.is_listed()
            && !is_internal(site.name.as_bytes())
            && base.site_flags[id].load(Relaxed) & SITE_RETIRED == 0
    };
    let info = |(id, site): (usize, &Arc<Site>)| MarkerInfo {
        site: Arc::clone(site),
        enabled: base.gates[id].load(Relaxed) != 0,
    };
    table.sites(0..table.chunks.len() * CHUNK).filter(listed).map(info).collect()
}

pub fn connect(pattern: String, callback: Arc<Callback>) -> u64 {
    let connected = edit(|draft, base| {
        draft.probes_ever += 1;
        let connection = Connection { id: draft.probes_ever, pattern: pattern.into(), callback };
        (connection.id, draft.change_probes(base, |probes| probes.push(connection)))
    });
    connected.map_or(0, |(id, _old)| id)
}

pub fn disconnect(id: u64) {
    edit(|draft, base| draft.change_probes(base, |probes| probes.retain(|probe| probe.id != id)));
}

#[inline(never)]
pub fn call_probes(
    header: Header,
    [span_id, parent_id]: [u64; 2],
    fields_site: usize,
    arguments: &[Argument<'_>],
) {
    let _paused = CheckersPaused::begin();
    let Some(table) = TABLE.get().map(ArcSwap::load) else { return };
    note_use();
    let Some(site) = table.site(header.site()) else { return };
    let Some(Site { fields, .. }) = table.site(fields_site).map(|site| &**site) else { return };
    let phase = match header.role() {
        Role::Begin => Phase::Begin,
        Role::End => Phase::End,
        Role::Late => Phase::Record,
        Role::Instant | Role::Padding => Phase::Instant,
    };
    let event = Event { site, fields, phase, span_id, parent_id, arguments };
    table.probes_of(site).for_each(|probe| (probe.callback)(&event));
}

/// Frees the table at exit, unless it has had readers, who may still be at work. Sites go on
/// recording, but no more are added.
pub fn close() {
    if let Some(mut editor) = Editor::acquire(Duration::from_secs(1)) {
        editor.draft().take_if(|_| TABLE.get().is_none());
    }
}

/// Frees the table of a library that is being unloaded.
///
/// # Safety
/// No code of this copy of the tracer runs again.
pub unsafe fn release() {
    let draft =
        Editor::acquire(Duration::from_secs(1)).and_then(|mut editor| editor.draft().take());
    if let (Some(draft), Some(_)) = (draft, TABLE.get()) {
        // SAFETY: `TABLE` holds one count of the latest table, and is never used again. Dropping
        // it properly would give this thread a destructor in code that is about to go.
        unsafe { Arc::decrement_strong_count(Arc::as_ptr(&draft.latest)) };
    }
}
