//! From a hit to the rings. Nothing here locks or allocates.
//!
//! There are three ways, and each hands on to the next what it cannot do:
//!
//! 1. The direct way is one restartable sequence, for a hit that exactly one trace wants whole.
//! 2. `Writer::write_at_once` serves such a hit on the portable path, or counts its drop.
//! 3. [`deliver`] goes through the traces and their filters, and the probes. Only from there does a
//!    writer enter a sub-buffer, wait, cut a record or add context.

mod context;
mod lanes;
mod layout;
mod ring;
#[cfg(target_arch = "x86_64")]
mod rseq;
#[cfg(not(target_arch = "x86_64"))]
#[path = "no_rseq.rs"]
mod rseq;
mod select;

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::fence;

use ust_abi::gate::{Gate, Route};
use ust_abi::record::{Header, Role};
use ust_abi::segment::{Base, Slot};

pub use self::context::{Counters, release as release_counters};
use self::lanes::{Lookup, lookup};
pub use self::lanes::{forget_lanes, name_parents, prepare};
use self::layout::Record;
pub use self::layout::field_words;
use self::ring::Writer;
pub use self::rseq::{detect as detect_rseq, tid};
use super::thread::{self, Thread};
use super::{process, table};
use crate::argument::Argument;

/// An event before it has a time, a thread or a ring.
#[derive(Clone, Copy)]
struct Hit<'a> {
    site: Header,
    role: Role,
    span: u64,
    parent: u64,
    /// The marker's address, or 0 if it has none.
    ip: usize,
    arguments: &'a [Argument<'a>],
    field_words: usize,
}

impl<'a> Hit<'a> {
    #[inline(always)]
    fn instant(site: Header, ip: usize, arguments: &'a [Argument<'a>]) -> Self {
        let field_words = layout::field_words(arguments);
        Self { site, role: Role::Instant, span: 0, parent: 0, ip, arguments, field_words }
    }

    /// Gives an instant the span around it, if that is wanted.
    #[inline(always)]
    fn with_parent(mut self, is_wanted: bool) -> Self {
        if is_wanted && self.role == Role::Instant && thread::any() {
            self.parent = Thread::current(tid()).map_or(0, |here| here.innermost.load(Relaxed));
        }
        self
    }
}

/// The traces and probes that took a span's beginning.
#[derive(Clone, Copy, Debug)]
pub struct Audience {
    gate: Gate,
    /// A trace whose lanes begin here or later has taken a slot since.
    horizon: u32,
}

impl Audience {
    const NOBODY: Self = Self { gate: Gate(0), horizon: 0 };

    #[inline(always)]
    fn direct(gate: Gate) -> Self {
        Self { gate, horizon: gate.direct_lane() as u32 + 1 }
    }

    #[inline(always)]
    fn everyone(gate: Gate) -> Self {
        Self { gate, horizon: u32::MAX }
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.gate.0 == 0
    }
}

/// Records an instant whose fields are the first `N` words. Each way is a function of its own, so
/// that none pays for the registers and stack of the next.
#[inline(never)]
pub fn mark<const N: usize>(gate: Gate, site: Header, a: u64, b: u64, c: u64, d: u64, ip: usize) {
    #[inline(always)]
    fn scalars<const N: usize>(words: [u64; 4]) -> [Argument<'static>; N] {
        std::array::from_fn(|at| Argument::scalar(words[at]))
    }

    #[inline(never)]
    fn at_once<const N: usize>(
        gate: Gate,
        site: Header,
        a: u64,
        b: u64,
        c: u64,
        d: u64,
        ip: usize,
    ) {
        let arguments = scalars::<N>([a, b, c, d]);
        let record = Record::of(&Hit::instant(site, ip, &arguments));
        if !Writer::direct(gate).is_some_and(|writer| writer.write_at_once(&record)) {
            by_routes::<N>(gate, site, a, b, c, d, ip);
        }
    }

    #[inline(never)]
    fn by_routes<const N: usize>(
        gate: Gate,
        site: Header,
        a: u64,
        b: u64,
        c: u64,
        d: u64,
        ip: usize,
    ) {
        deliver(Audience::everyone(gate), Hit::instant(site, ip, &scalars::<N>([a, b, c, d])));
    }

    if rseq::write_words::<N, true>(lanes::direct(gate), site, [a, b, c, d, 0]) {
    } else if gate.direct_lane() == 0 || lanes::parents_are_named() {
        by_routes::<N>(gate, site, a, b, c, d, ip);
    } else {
        at_once::<N>(gate, site, a, b, c, d, ip);
    }
}

/// Records any instant.
#[inline(never)]
pub fn instant(
    gate: Gate,
    site: Header,
    ip: usize,
    arguments: &[Argument<'_>],
    field_words: usize,
) {
    #[inline(never)]
    fn by_routes(
        gate: Gate,
        site: Header,
        ip: usize,
        arguments: &[Argument<'_>],
        field_words: usize,
    ) {
        deliver(
            Audience::everyone(gate),
            Hit { arguments, field_words, ..Hit::instant(site, ip, &[]) },
        );
    }

    let hit = Hit { arguments, field_words, ..Hit::instant(site, ip, &[]) };
    if !rseq::write_record::<true>(lanes::direct(gate), &Record::of(&hit)) {
        by_routes(gate, site, ip, arguments, field_words);
    }
}

/// Records the beginning of a span with at most three words for fields, if the direct way can.
#[inline(always)]
pub fn begin_directly<const N: usize>(
    gate: Gate,
    site: Header,
    [span, parent]: [u64; 2],
    fields: [u64; N],
) -> Option<Audience> {
    let (lane, header) =
        (lanes::direct(gate), site | Header::of_role(Role::Begin) | Header::PARENT);
    let field = |at: usize| fields.get(at).copied().unwrap_or(0);
    let words = [span, parent, field(0), field(1), field(2)];
    let written = match N {
        0 => rseq::write_words::<2, false>(lane, header, words),
        1 => rseq::write_words::<3, false>(lane, header, words),
        2 => rseq::write_words::<4, false>(lane, header, words),
        _ => rseq::write_words::<5, false>(lane, header, words),
    };
    written.then(|| Audience::direct(gate))
}

/// The thread's id, if the direct way is open to the gate.
#[inline(always)]
pub fn direct_tid(gate: Gate) -> Option<u32> {
    rseq::tid_on(lanes::direct(gate))
}

/// Records the beginning of any span, and says who took it.
#[inline(never)]
pub fn begin(
    gate: Gate,
    site: Header,
    ip: usize,
    [span, parent]: [u64; 2],
    arguments: &[Argument<'_>],
) -> Audience {
    deliver(
        Audience::everyone(gate),
        Hit { role: Role::Begin, span, parent, ..Hit::instant(site, ip, arguments) },
    )
}

#[inline(always)]
pub fn end(audience: Audience, site: Header, span: u64, ip: usize) {
    #[inline(never)]
    fn by_routes(audience: Audience, site: Header, span: u64, ip: usize) {
        deliver(audience, Hit { role: Role::End, span, ..Hit::instant(site, ip, &[]) });
    }

    let header = site | Header::of_role(Role::End);
    if !rseq::write_words::<1, false>(lanes::direct(audience.gate), header, [span, 0, 0, 0, 0]) {
        by_routes(audience, site, span, ip);
    }
}

/// Gives a hit to all who want it, and says who took it.
#[inline(always)]
fn deliver(audience: Audience, hit: Hit<'_>) -> Audience {
    // With the release in `Base::update_gate`.
    fence(Acquire);

    let Some(base) = process::base_for_writing() else { return Audience::NOBODY };
    match audience.gate.sole_route() {
        Some((slot, route)) => offer(&base.slots[slot], route, audience.horizon, &hit)
            .map_or(Audience::NOBODY, |horizon| Audience { horizon, ..audience }),
        None => deliver_to_each(base, audience, hit),
    }
}

#[inline(never)]
fn deliver_to_each(
    base: &'static Base,
    Audience { gate, horizon }: Audience,
    hit: Hit<'_>,
) -> Audience {
    let mut took = Audience { gate, horizon: 0 };
    for (slot, route) in gate.routes() {
        match offer(&base.slots[slot], route, horizon, &hit) {
            Some(horizon) => took.horizon = took.horizon.max(horizon),
            None => took.gate = took.gate.with_route(slot, Route::Off),
        }
    }
    if gate.has_probe() {
        let hit = hit.with_parent(true);
        table::call_probes(Record::of(&hit).header, [hit.span, hit.parent], hit.arguments);
    }
    took
}

/// Gives a hit to the trace in one slot. If that takes it, gives a horizon that includes the trace.
#[inline(always)]
fn offer(slot: &'static Slot, route: Route, horizon: u32, hit: &Hit<'_>) -> Option<u32> {
    let first_lane = Some(slot.first_lane.load(Relaxed)).filter(|&first| first < horizon)?;
    match lookup(slot, first_lane) {
        Lookup::Mapped(area) => {
            Writer { area, slot, lane: select::lane(area, route, hit)? }.write(&{ *hit })
        }
        Lookup::Unreachable => _ = slot.unreached.fetch_add(1, Relaxed),
        Lookup::Gone => return None,
    }
    Some(first_lane + 1)
}
