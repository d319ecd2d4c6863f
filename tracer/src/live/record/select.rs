//! Whether a trace keeps a hit: its filter, then `--every`, then `--rate`. And which of its values.

use std::sync::atomic::Ordering::Relaxed;

use ust_abi::area::{Area, Miss};
use ust_abi::filter::{self, Inputs, Variable};
use ust_abi::gate::Route;
use ust_abi::record::Role;

use super::hit::Hit;
use super::rseq;
use crate::argument::Argument;
use crate::live::{os, process};

/// The lane that takes the hit. A hit that none takes is counted.
#[inline(always)]
pub fn lane(area: &Area<'_>, route: Route, hit: &Hit<'_>) -> Option<usize> {
    if let Route::Lane(lane) = route {
        return Some(lane.into());
    }
    let (site, plan) = (hit.site.site(), area.plan(hit.site.site()));
    let code = area.program(plan.program);
    let miss = if matches!(hit.role, Role::End | Role::Late) {
        return Some(plan.lane);
    } else if plan.program != 0
        && !filter::run(move |at| Some(code.get(at)?.load(Relaxed)), &Fields(hit.arguments))
    {
        Miss::Filtered
    } else if (area.settings.every > 1 || area.settings.rate > 0) && is_thinned(area, site) {
        Miss::Thinned
    } else {
        return Some(plan.lane);
    };
    area.count(rseq::cpu() as usize, site, miss);
    None
}

/// A bit for each field that `--redact` names.
#[inline(always)]
pub fn redacted_fields(area: &Area<'_>, route: Route, hit: &Hit<'_>) -> u64 {
    let plan =
        (route == Route::Planned).then(|| area.plan(hit.fields_site)).filter(|it| it.redacts);
    let mask = plan.and_then(|plan| area.program(plan.program.wrapping_sub(1)).first());
    mask.map_or(0, |mask| mask.load(Relaxed))
}

#[inline(never)]
fn is_thinned(area: &Area<'_>, site: usize) -> bool {
    let (every, rate, memory) = (area.settings.every, area.settings.rate, area.thinning(site));
    if every > 1 && !memory.hits.fetch_add(1, Relaxed).is_multiple_of(every) {
        return true;
    }
    if rate == 0 {
        return false;
    }
    let now = || u64::from((os::clock_ns(libc::CLOCK_MONOTONIC_COARSE) / 1_000_000_000) as u32);
    let second = now();
    let admit = |window: u64| match window >> 32 {
        // A thread that was paused after it read the clock does not turn the window back. A clock that
        // has gone back, as in another time namespace, does.
        current if current == second || (current > second && now() >= current) => {
            (u64::from(window as u32) < rate).then(|| window.wrapping_add(1))
        }
        _ => Some(second << 32 | 1),
    };
    memory.window.fetch_update(Relaxed, Relaxed, admit).is_err()
}

/// A hit's fields.
#[derive(Clone, Copy)]
struct Fields<'a>(&'a [Argument<'a>]);

impl Inputs for Fields<'_> {
    #[inline]
    fn word(&self, field: usize) -> u64 {
        self.0.get(field).map_or(0, Argument::word)
    }

    fn text(&self, field: usize) -> &[u8] {
        self.0.get(field).and_then(Argument::tail).unwrap_or_default()
    }

    fn variable(&self, variable: Variable) -> u32 {
        match variable {
            Variable::Tid => rseq::tid(),
            Variable::Pid => process::pid(),
            Variable::Cpu => rseq::cpu(),
        }
    }
}
