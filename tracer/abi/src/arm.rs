//! Sets gates from a trace's rules. A controller does it for all sites when the rules change, and
//! the program does it for its new sites; the `handshake` module orders the two.

use std::sync::atomic::Ordering::Relaxed;

use crate::area::{Area, Plan};
use crate::catalog::{self, Site};
use crate::filter::{Program, Schema};
use crate::gate::Route;
use crate::segment::{Base, SITE_AUTOPROBED};
use crate::spec::{Spec, State};

/// The trace's area had no room for another filter. The sites concerned record every hit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooManyFilters;

/// `entries` are the catalog's, by id. `area` is asked for only if a site needs a plan.
pub fn set_gates<'a, 's>(
    base: &Base,
    slot: usize,
    spec: Option<&Spec>,
    mut area: impl FnMut() -> Option<Area<'a>>,
    entries: impl Iterator<Item = (usize, &'s [u8])>,
    pointer_bits: u8,
) -> Result<(), TooManyFilters> {
    let running = spec.filter(|spec| spec.settings.state() == State::Running);
    let mut outcome = Ok(());
    for (id, entry) in entries {
        let flags = base.site_flags.get(id).map_or(0, |flags| flags.load(Relaxed));
        let enabled = |spec| {
            Some((spec, Spec::rule_for(spec, catalog::name(entry), flags & SITE_AUTOPROBED != 0)?))
        };
        let route = running.and_then(enabled).map_or(Route::Off, |(spec, rule)| {
            let Some(site) = Site::decode(entry, pointer_bits) else { return Route::Off };
            let lane = spec.lane_of(site.channel());
            // A site that lacks the filter's fields passes.
            let program =
                rule.filter.as_ref().and_then(|f| Program::bind(f, &Schema::of_site(&site)).ok());
            if program.is_none() && !spec.settings.needs_plan() && lane <= Route::LAST_LANE.into() {
                return Route::Lane(lane as u8);
            }
            if let Some(area) = area() {
                let start = program.map_or(Some(0), |program| area.intern_program(program.words()));
                outcome = outcome.and(start.map(drop).ok_or(TooManyFilters));
                area.set_plan(id, Plan { lane, program: start.unwrap_or(0) });
            }
            Route::Planned
        });
        base.update_gate(id, |gate| gate.with_route(slot, route));
    }
    outcome
}
