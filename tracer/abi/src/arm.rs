//! Sets gates from a trace's rules. A controller does it for all sites when the rules change, and
//! the program does it for its new sites; the `handshake` module orders the two.

use std::sync::atomic::Ordering::Relaxed;

use crate::area::{Area, Plan};
use crate::catalog::{self, Form, Site};
use crate::filter::{Expr, Program, Schema};
use crate::gate::Route;
use crate::segment::{Base, SITE_AUTOPROBED, Version};
use crate::spec::{Spec, State};

/// The trace's area had no room for another filter. The sites concerned record every hit, or
/// none if they have a value to redact.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooManyFilters;

/// `entries` are the catalog's, by id. `area` is asked for only if a site needs a plan.
pub fn set_gates<'a, 's>(
    base: &Base,
    slot: usize,
    spec: Option<&Spec>,
    mut area: impl FnMut() -> Option<Area<'a>>,
    entries: impl Iterator<Item = (usize, &'s [u8])> + Clone,
    pointer_bits: u8,
) -> Result<(), TooManyFilters> {
    let running = spec.filter(|spec| spec.settings.state() == State::Running);
    let mut outcome = Ok(());
    // A span may be given late fields as soon as it is on, so their plans come first.
    let redacts = running.is_some_and(|spec| !spec.redacted.is_empty());
    let late =
        entries.clone().take_while(|_| redacts).filter(|it| catalog::form(it.1) == Form::Late);
    for (id, entry) in late.chain(entries) {
        let flags = base.site_flags.get(id).map_or(0, |flags| flags.load(Relaxed));
        let mut route_in = |spec: &Spec| {
            // Late fields go where their span went. They need only to know what is redacted.
            let is_late = catalog::form(entry) == Form::Late;
            let filter = match is_late {
                true => (!spec.redacted.is_empty()).then_some(None)?,
                false => {
                    let rule = spec.rule_for(catalog::name(entry), flags & SITE_AUTOPROBED != 0);
                    rule?.filter.as_ref()
                }
            };
            let site = Site::decode(entry, pointer_bits)?;
            if !is_late && !spec.admits_level_of(&site) {
                return None;
            }
            let (route, planned) = route(spec, &site, filter, id, &mut area);
            outcome = outcome.and(planned);
            (!is_late).then_some(route)
        };
        let route = running.and_then(&mut route_in).unwrap_or(Route::Off);
        base.update_gate(id, |gate| gate.with_route(slot, route));
    }
    outcome
}

/// For a site that is enabled. Stores its plan, if it needs one.
fn route<'a>(
    spec: &Spec,
    site: &Site,
    filter: Option<&Expr>,
    id: usize,
    area: impl FnOnce() -> Option<Area<'a>>,
) -> (Route, Result<(), TooManyFilters>) {
    let (lane, redacted) = (spec.lane_of(site.channel()), spec.redacted_fields(site));
    // A site that lacks the filter's fields passes.
    let program = filter.and_then(|filter| Program::bind(filter, &Schema::of_site(site)).ok());
    // Any span may be given a late field that is redacted.
    let may_redact = redacted != 0 || (site.form != Form::Instant && !spec.redacted.is_empty());
    let needs_plan = program.is_some() || may_redact || spec.settings.needs_plan();
    if !needs_plan && lane <= Route::LAST_LANE.into() {
        return (Route::Lane(lane as u8), Ok(()));
    }
    let Some(area) = area() else { return (Route::Planned, Ok(())) };
    // A program of version 1 cannot redact. The consumer does it for every program.
    let redacts = redacted != 0 && area.version != Version::V1;
    let start = if redacts {
        let words = [&[redacted], program.unwrap_or_else(Program::always).words()].concat();
        area.intern_program(&words).map(|mask| mask + 1)
    } else {
        program.map_or(Some(0), |program| area.intern_program(program.words()))
    };
    if redacts && start.is_none() {
        return (Route::Off, Err(TooManyFilters));
    }
    area.set_plan(id, Plan { lane, program: start.unwrap_or(0), redacts });
    (Route::Planned, start.map(drop).ok_or(TooManyFilters))
}
