//! Who allocated, and whose blocks were never freed.

use std::cmp::Reverse;

use foldhash::HashMap;
use ust_abi::pattern::glob;
use ust_abi::preload::{ALLOCATING_MARKERS, FREE, REALLOC};
use ust_ctf::{Event, Value};
use ust_requests::ProcessKey;

use super::functions::FunctionId;
use crate::scan::Scan;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Allocations {
    /// Calls that gave a block.
    pub count: u64,
    pub bytes: u64,
    /// Of its blocks that were not freed by the end of the trace. `None` if frees may be missing.
    pub live_bytes: Option<u64>,
}

impl Allocations {
    pub fn plus(self, other: Self) -> Self {
        Self {
            count: self.count + other.count,
            bytes: self.bytes.saturating_add(other.bytes),
            live_bytes: self.live_bytes.zip(other.live_bytes).map(|(a, b)| a.saturating_add(b)),
        }
    }
}

#[derive(Clone, Copy, Debug)]
struct Block {
    /// `None` for one that was allocated before `--since`, or after `--until`.
    owner: Option<FunctionId>,
    bytes: u64,
}

type Address = (ProcessKey, u64);

pub struct Heaps {
    /// By [`crate::MarkerId::index`].
    is_of_heap: Vec<bool>,
    has_every_free: bool,
    by_function: HashMap<FunctionId, Allocations>,
    live: HashMap<Address, Block>,
    /// Blocks whose address has been given out again. `realloc` is recorded when it has returned,
    /// and another thread may get its old block first.
    displaced: HashMap<Address, Vec<Block>>,
}

impl Heaps {
    pub fn new(scan: &Scan) -> Self {
        let catalog = scan.catalog();
        let is_of_heap = |name| name == FREE || ALLOCATING_MARKERS.contains(&name);
        let is_of_heap = Vec::from_iter(catalog.markers().map(|(_, name)| is_of_heap(name)));
        let (by_function, live, displaced) = Default::default();
        Self { is_of_heap, has_every_free: has_every_free(scan), by_function, live, displaced }
    }

    pub fn is_of_heap(&self, marker: crate::MarkerId) -> bool {
        self.is_of_heap[marker.index()]
    }

    /// `owner` gives the function at a caller's address, unless the event is not to be counted.
    pub fn add(
        &mut self,
        process: ProcessKey,
        event: &Event,
        owner: impl FnOnce(u64) -> Option<FunctionId>,
    ) {
        let (mut ptr, mut old, mut caller, mut bytes) = (0, 0, 0, 1_u64);
        for (field, value) in event.values() {
            match (&*field.name, value) {
                ("ptr", Value::Pointer(address)) => ptr = address,
                ("in_ptr", Value::Pointer(address)) => old = address,
                ("caller", Value::Pointer(address)) => caller = address,
                ("size" | "nmemb", Value::Unsigned(factor)) => bytes = bytes.saturating_mul(factor),
                _ => {}
            }
        }
        if event.class.name == FREE {
            self.live.remove(&(process, ptr));
            return;
        }
        // A `realloc` that fails leaves its block, and one to no bytes frees it.
        if old != 0 && (ptr != 0 || bytes == 0) {
            let displaced = self.displaced.get_mut(&(process, old)).and_then(Vec::pop);
            displaced.or_else(|| self.live.remove(&(process, old)));
        }
        if ptr == 0 {
            return;
        }
        let owner = owner(caller);
        if let Some(owner) = owner {
            let sum = self.by_function.entry(owner).or_default();
            (sum.count, sum.bytes) = (sum.count + 1, sum.bytes.saturating_add(bytes));
        }
        if self.has_every_free
            && let Some(earlier) = self.live.insert((process, ptr), Block { owner, bytes })
        {
            self.displaced.entry((process, ptr)).or_default().push(earlier);
        }
    }

    /// Most bytes first.
    pub fn finish(mut self) -> Vec<(FunctionId, Allocations)> {
        for sum in self.by_function.values_mut() {
            sum.live_bytes = self.has_every_free.then_some(0);
        }
        for Block { owner, bytes } in
            self.live.into_values().chain(self.displaced.into_values().flatten())
        {
            let live = owner.and_then(|it| self.by_function.get_mut(&it)?.live_bytes.as_mut());
            live.into_iter().for_each(|live| *live = live.saturating_add(bytes));
        }
        let mut all = Vec::from_iter(self.by_function);
        all.sort_unstable_by_key(|&(id, sum)| (Reverse((sum.bytes, sum.count)), id));
        all
    }
}

/// Whether the scan shows every call that gave a block back.
fn has_every_free(scan: &Scan) -> bool {
    let (catalog, totals, freeing) = (scan.catalog(), scan.reader().totals(), [FREE, REALLOC]);
    let is_selected = |(id, name)| !freeing.contains(&name) || scan.is_selected(id);
    let mut options = catalog.journals().iter().filter_map(|it| it.header.options.as_deref());
    // One CPU's ring may have lost a free whose allocation is still in another's.
    totals.overwritten == 0
        && totals.has_all_of(&freeing)
        && !scan.selects_part()
        && !catalog.journals().iter().any(|it| it.header.cut)
        && catalog.markers().all(is_selected)
        && options.all(|options| freeing.iter().all(|marker| was_recorded(options, marker)))
}

/// By the `-e` and `-x` among a recording's options.
fn was_recorded(options: &[String], marker: &str) -> bool {
    let mut rules = options.iter().filter_map(|it| it.split_once(' '));
    let takes_all = rules.clone().all(|(flag, _)| flag != "-e");
    let last =
        rules.rfind(|it| matches!(it.0, "-e" | "-x") && glob(it.1.as_bytes(), marker.as_bytes()));
    last.map_or(takes_all, |(flag, _)| flag == "-e")
}
