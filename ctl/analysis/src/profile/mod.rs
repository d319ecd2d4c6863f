//! Where the time went, by function: from samples or waits, and from instrumented calls.

mod calls;
mod functions;

use std::sync::Arc;

use foldhash::HashMap;
use ust_ctf::journal::{Journal, Sampling};
use ust_requests::Kind;

use self::calls::CallStacks;
pub use self::calls::{Calls, FUNCTION_ENTRY, FUNCTION_EXIT};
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
        let mut call_stacks = CallStacks::default();
        let mut stack = Vec::new();
        scan.pass(|event| {
            let (kind, thread) = (catalog.meaning(event).1, catalog.thread(event));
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
            } else if kind == Kind::Instant && basis == Basis::Samples && scale.is_in_window(event)
            {
                call_stacks.add(thread, event, |address| {
                    let location =
                        places.journals[event.trace].location_at(event.pid, address, event.ts);
                    places.frames(&mut profile.functions, event.trace, location).last().copied()
                });
            }
        });
        profile.unseen_ns = scale.finish().map(|it| it.1).fold(0, u64::saturating_add);
        profile.calls = call_stacks.finish();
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
