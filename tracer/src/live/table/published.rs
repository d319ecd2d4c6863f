//! The table as the program's own code reads it, to list markers and to call probes.
//!
//! Readers load it and never block. A writer publishes a new one that shares most of the old.
//! Recording never comes here: a load costs more than a whole event, and a thread's first may
//! allocate. So the first table is built only when a reader asks for it, which most programs never do.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use ust_abi::catalog::Site;
use ust_abi::pattern::{is_internal, selects};
use ust_abi::record::{Header, Role};
use ust_abi::segment::{Base, SITE_RETIRED};

use super::entries::Entries;
use crate::argument::Argument;
use crate::live::checkers::{self, CheckersPaused};
use crate::live::process::POINTER_BITS;
use crate::marker::MarkerInfo;
use crate::probe::{Callback, Event, Phase};

/// Sites are kept in chunks of this many, so that adding one copies a chunk and not the whole table.
const CHUNK: usize = 256;

static TABLE: OnceLock<ArcSwap<Table>> = OnceLock::new();

#[derive(Clone)]
pub struct Connection {
    pub id: u64,
    pub pattern: Arc<str>,
    pub callback: Arc<Callback>,
}

#[derive(Clone, Default)]
pub struct Table {
    /// By site id.
    chunks: Vec<Arc<Vec<Option<Arc<Site>>>>>,
    sites: usize,
    pub probes: Vec<Connection>,
}

impl Table {
    fn site(&self, id: usize) -> Option<&Arc<Site>> {
        self.chunks.get(id / CHUNK)?.get(id % CHUNK)?.as_ref()
    }

    fn probes_of(&self, site: &Site) -> impl Iterator<Item = &Connection> {
        self.probes.iter().filter(|probe| selects(probe.pattern.as_bytes(), site.name.as_bytes()))
    }

    pub fn is_probed(&self, id: usize) -> bool {
        self.site(id).is_some_and(|site| self.probes_of(site).next().is_some())
    }

    /// Adds the sites that it lacks.
    pub fn catch_up(&mut self, entries: &Entries) {
        for (id, entry) in entries.with_ids(self.sites..entries.len()) {
            if id % CHUNK == 0 {
                self.chunks.push(Arc::default());
            }
            let site = Site::decode(entry, POINTER_BITS).map(Arc::new);
            Arc::make_mut(&mut self.chunks[id / CHUNK]).push(site);
        }
        self.sites = entries.len();
    }

    /// From the first call on, `ArcSwap` keeps a block for each thread that uses it, which it never
    /// frees, and a thread-local, whose destructor keeps a library from being unloaded.
    pub fn publish(self: &Arc<Self>) {
        match TABLE.get() {
            Some(published) => {
                published.store(Arc::clone(self));
                note_use();
            }
            None => _ = TABLE.set(ArcSwap::new(Arc::clone(self))),
        }
    }
}

/// Follows each use of [`TABLE`]. `ArcSwap` passes an ended thread's block on to a new thread,
/// whose destructor touches it later, where no [`CheckersPaused`] can cover it.
fn note_use() {
    checkers::declare_order(&TABLE);
}

/// `None` until a table has been published.
pub fn list(base: &Base) -> Option<Vec<MarkerInfo>> {
    let table = TABLE.get()?.load();
    note_use();
    let info = |id: usize| {
        let site = table.site(id).filter(|site| {
            site.form.is_listed()
                && !is_internal(site.name.as_bytes())
                && base.site_flags[id].load(Relaxed) & SITE_RETIRED == 0
        })?;
        Some(MarkerInfo { site: Arc::clone(site), enabled: base.gates[id].load(Relaxed) != 0 })
    };
    Some((0..table.sites).filter_map(info).collect())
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
