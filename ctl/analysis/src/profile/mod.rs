//! Where the time went, by function: from samples or waits, and from instrumented calls. And who
//! allocated.

mod allocations;
mod calls;
mod functions;

use std::sync::Arc;

use foldhash::HashMap;
use ust_ctf::journal::{Journal, Sampling};
use ust_requests::Kind;

pub use self::allocations::Allocations;
use self::allocations::Heaps;
use self::calls::CallStacks;
pub use self::calls::Calls;
pub use self::functions::{Charge, Function, FunctionId, Functions, Weights};
use crate::scan::Scan;
use crate::stack::stack_of;
use crate::weighing::{Basis, Scale};

#[derive(Debug, Default)]
pub struct Profile {
    pub functions: Functions,
    pub weights: Weights,
    /// Most time first.
    pub calls: Vec<(FunctionId, Calls)>,
    /// Most bytes first.
    pub allocations: Vec<(FunctionId, Allocations)>,
    pub lost: u64,
    /// Time blocked that is not among the weights, since it has no stack.
    pub unseen_ns: u64,
    /// How each recording was sampled.
    pub samplings: Vec<Sampling>,
}

impl Profile {
    pub fn of(scan: &mut Scan, mut scale: Scale, charge: Charge) -> Self {
        let (catalog, basis) = (scan.catalog(), scale.basis());
        let mut profile = Self::default();
        let mut places = Places { journals: catalog.journals(), known: HashMap::default() };
        let (mut call_stacks, mut heaps) = (CallStacks::default(), Heaps::new(scan));
        // By class, and by location.
        let (mut called, mut allocating) = (HashMap::default(), HashMap::default());
        let (mut stack, is_off_cpu) = (Vec::new(), basis != Basis::Samples);
        let journals = catalog.journals();
        let location = |trace: usize, id: Option<u32>| journals[trace].locations.get(&id?);
        scan.pass(|event| {
            let ((marker, kind), thread) = (catalog.meaning(event), catalog.thread(event));
            if let Some(weight) = scale.weigh(kind, thread, event) {
                stack.clear();
                for location in stack_of(event) {
                    stack.extend(places.frames(
                        &mut profile.functions,
                        event.trace,
                        Some(location),
                    ));
                }
                profile.weights.add(&profile.functions, &stack, weight, charge);
            } else if let Some((part, (trace, id))) = catalog.call(event).filter(|_| !is_off_cpu) {
                let function = *called.entry(event.class_index).or_insert_with(|| {
                    let known = location(trace, id)
                        .filter(|it| !it.frames.is_empty() || it.range.is_some());
                    let outermost = known.and_then(|it| profile.functions.at(Some(it)).pop());
                    outermost.unwrap_or_else(|| profile.functions.at_address(&event.class.name))
                });
                if scale.is_in_window(event) {
                    call_stacks.add(thread, event, part, function);
                }
            } else if kind == Kind::Instant && heaps.is_of_heap(marker) && !is_off_cpu {
                heaps.add(thread.process, event, |caller| {
                    let id = journals[event.trace].location_at(event.pid, caller, event.ts);
                    let find = || profile.functions.allocating_at(location(event.trace, id));
                    scale
                        .is_in_window(event)
                        .then(|| *allocating.entry((event.trace, id)).or_insert_with(find))
                });
            }
        });
        profile.unseen_ns = scale.finish().map(|it| it.1).fold(0, u64::saturating_add);
        (profile.calls, profile.allocations) = (call_stacks.finish(), heaps.finish());
        let tallies = scan.reader().totals().by_marker;
        let source = if basis == Basis::Samples { "perf/" } else { "sched/wait" };
        let sampled = tallies.iter().filter(|(marker, _)| marker.starts_with(source));
        profile.lost = sampled.map(|(_, tally)| tally.dropped).fold(0, u64::saturating_add);
        // A recording's last snapshot has its latest counts.
        let journals = catalog.journals().iter().enumerate();
        let samplings =
            journals.filter_map(|(at, it)| Some((catalog.recording(at), it.sampling.clone()?)));
        profile.samplings =
            std::collections::BTreeMap::from_iter(samplings).into_values().collect();
        profile
    }
}

/// The functions at each location of each trace.
struct Places<'a> {
    journals: &'a [Arc<Journal>],
    known: HashMap<(usize, Option<u32>), Vec<FunctionId>>,
}

impl Places<'_> {
    fn frames(
        &mut self,
        functions: &mut Functions,
        trace: usize,
        id: Option<u32>,
    ) -> &[FunctionId] {
        let location = || self.journals[trace].locations.get(&id?);
        self.known.entry((trace, id)).or_insert_with(|| functions.at(location()))
    }
}
