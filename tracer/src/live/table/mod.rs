//! The markers, modules and probes of the process. Whoever changes them holds the [`Editor`].

mod entries;
mod published;

use std::borrow::Cow;
use std::cell::UnsafeCell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ust_abi::catalog::{self, FLAG_UNLABELLED, Form, Site};
use ust_abi::pattern::{is_internal, selects};
use ust_abi::segment::Base;
use ust_abi::spec::State as TraceState;
use ust_abi::{arm, limits};

use self::entries::Entries;
pub use self::published::call_probes;
use self::published::{Connection, Table};
use super::checkers::CheckersPaused;
use super::environment::Autoprobe;
use super::lock::{Guard, Lock};
use super::process::{self, POINTER_BITS, SiteFlag};
use super::state::State;
use crate::marker::MarkerInfo;
use crate::probe::Callback;

/// How long a writer waits for another.
const LOCK_TIMEOUT: Duration = Duration::from_secs(30);

struct Module {
    section: usize,
    /// Each C file of a module registers it. At 0 it is gone, but it is freed only at the next
    /// load: this may be the exit, where the allocator must not be made to call the kernel.
    registrations: usize,
    sites: Vec<usize>,
}

/// What only writers need.
#[derive(Default)]
struct Draft {
    entries: Entries,
    /// The latest table that was published, once a reader has asked for one.
    published: Option<Arc<Table>>,
    /// By site id: how many modules and run-time markers have it.
    users: Vec<u32>,
    modules: Vec<Module>,
    autoprobe: Option<Autoprobe>,
    /// The patterns of `UST_STATE`.
    state_markers: Vec<String>,
    probes_ever: u64,
}

struct Guarded(UnsafeCell<Option<Draft>>);

// SAFETY: it is reached only through an `Editor`, which holds the lock.
unsafe impl Sync for Guarded {}

static DRAFT: Guarded = Guarded(UnsafeCell::new(None));
static LOCK: Lock = Lock::new();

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
        sites: impl Iterator<Item = (&'a State, Cow<'a, [u8]>)>,
    ) -> Vec<usize> {
        let first = self.entries.len();
        let placed = Vec::from_iter(
            sites.map(|(state, entry)| (state, self.entries.intern(&entry).map(|id| id as u32))),
        );
        let count = self.entries.len();
        if count > first {
            let new = self.entries.bytes_of(first..count);
            match process::exclusively(|segment| segment.add_to_catalog(new, count)).flatten() {
                Some(()) => {
                    self.users.resize(count, 0);
                    if self.published.is_some() {
                        self.publish(|_| {});
                    }
                    self.arm(base, first..count);
                }
                None => self.entries.truncate(first),
            }
        }

        let mut ids = Vec::with_capacity(placed.len());
        for (state, id) in placed {
            let Some(id) = id.map(|id| id as usize).filter(|&id| id < self.users.len()) else {
                base.refused_sites.fetch_add(1, Relaxed);
                continue;
            };
            self.users[id] += 1;
            if id < first {
                SiteFlag::Retired.set(base, id, false);
            }
            state.attach(id, catalog::traceparent_field(self.entries.get(id)), &base.gates[id]);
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

    /// Gives back the old table, so that no callback is dropped under the lock.
    fn publish(&mut self, change: impl FnOnce(&mut Vec<Connection>)) -> Option<Arc<Table>> {
        let mut table = self.published.as_deref().cloned().unwrap_or_default();
        table.catch_up(&self.entries);
        change(&mut table.probes);
        let table = Arc::new(table);
        table.publish();
        self.published.replace(table)
    }

    /// Sets the gates of new sites.
    fn arm(&self, base: &'static Base, ids: Range<usize>) {
        let entries = self.entries.with_ids(ids.clone());
        if let Some(autoprobe) = &self.autoprobe {
            let is_chosen = |name: &[u8]| {
                !is_internal(name) && autoprobe.chooses(&String::from_utf8_lossy(name))
            };
            for (id, _) in entries.clone().filter(|it| is_chosen(catalog::name(it.1))) {
                SiteFlag::Autoprobed.set(base, id, true);
            }
        }
        self.arm_probes(base, ids.clone());
        for (id, _) in entries.filter(|it| self.is_state(it.1)) {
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
                        self.entries.with_ids(ids.clone()),
                        POINTER_BITS,
                    );
                }
            }
        });
    }

    fn arm_probes(&self, base: &Base, ids: Range<usize>) {
        if let Some(table) = &self.published {
            ids.for_each(|id| SiteFlag::Probed.set(base, id, table.is_probed(id)));
        }
    }

    /// Returns what [`Draft::publish`] does.
    fn change_probes(
        &mut self,
        base: &Base,
        change: impl FnOnce(&mut Vec<Connection>),
    ) -> Option<Arc<Table>> {
        // The table is published before the gates are set, so whoever sees a gate finds the probe.
        let old = self.publish(change);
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
            (state, labelled(state, entry).map_or(Cow::Borrowed(entry), Cow::Owned))
        });
        draft.entries.reserve(section.len());
        let sites = draft.add(base, sites);
        draft.modules.push(Module { section: address, registrations: 1, sites });
    });
}

/// The entry with its enums' labels and its structs' members, if it lacks any.
fn labelled(state: &State, entry: &[u8]) -> Option<Vec<u8>> {
    let describe = state.describe.filter(|_| catalog::flags(entry) & FLAG_UNLABELLED != 0)?;
    let mut site = Site::decode(entry, POINTER_BITS)?;
    let mut written = std::mem::take(&mut site.fields).into_iter();
    describe(&mut |ty| {
        if let Some(field) = written.next() {
            ty.describe(&field.name, &mut site.fields);
        }
    });
    Some(site.encode())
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
    let Some(base) = process::base_for_writing() else { return Vec::new() };
    let list_first_table = || {
        edit(|draft, _| draft.publish(|_| {}));
        published::list(base)
    };
    published::list(base).or_else(list_first_table).unwrap_or_default()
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

/// Frees the table at exit, unless it has had readers, who may still be at work. Sites go on
/// recording, but no more are added.
pub fn close() {
    if let Some(mut editor) = Editor::acquire(Duration::from_secs(1)) {
        editor.draft().take_if(|draft| draft.published.is_none());
    }
}

/// Frees the table of a library that is being unloaded.
///
/// # Safety
/// No code of this copy of the tracer runs again.
pub unsafe fn release() {
    let draft =
        Editor::acquire(Duration::from_secs(1)).and_then(|mut editor| editor.draft().take());
    if let Some(table) = draft.and_then(|draft| draft.published) {
        // SAFETY: the `ArcSwap` holds one count of the table, and is never used again. Dropping
        // it properly would give this thread a destructor in code that is about to go.
        unsafe { Arc::decrement_strong_count(Arc::as_ptr(&table)) };
    }
}
