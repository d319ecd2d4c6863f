//! From a hit to the rings. Nothing here locks or allocates.
//!
//! A hit that has only numbers, and exactly one trace that wants all of them, takes the direct way:
//! one restartable sequence. Any other, and any for which that fails, goes through [`hit`].

mod context;
mod lanes;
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

pub use self::context::{Counters, release as release_counters};
use self::lanes::{Lookup, lookup};
pub use self::lanes::{forget_lanes, name_parents, prepare};
pub use self::rseq::{detect as detect_rseq, tid};
use super::thread::{self, Thread};
use super::{process, table};
use crate::argument::Argument;

/// An event before it has a time, a thread or a ring.
pub struct Hit<'a> {
    /// Its site and its role.
    pub header: Header,
    pub span: u64,
    pub parent: u64,
    /// The marker's address, or 0 if it has none.
    pub ip: usize,
    pub arguments: &'a [Argument<'a>],
}

impl<'a> Hit<'a> {
    #[inline(always)]
    pub fn instant(header: Header, ip: usize, arguments: &'a [Argument<'a>]) -> Self {
        Self { header, span: 0, parent: 0, ip, arguments }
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
    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.gate.0 == 0
    }
}

/// Records an instant whose fields are the first `N` words.
#[inline(never)]
pub fn mark<const N: usize>(gate: Gate, header: Header, a: u64, b: u64, c: u64, d: u64, ip: usize) {
    if !rseq::write_direct::<N>(lanes::direct(gate), Role::Instant, header, [a, b, c, d, 0]) {
        mark_indirectly::<N>(gate, header, a, b, c, d, ip);
    }
}

#[inline(never)]
fn mark_indirectly<const N: usize>(
    gate: Gate,
    header: Header,
    a: u64,
    b: u64,
    c: u64,
    d: u64,
    ip: usize,
) {
    let words = [a, b, c, d];
    let arguments: [_; N] = std::array::from_fn(|at| Argument::scalar(words[at]));
    instant(gate, Hit::instant(header, ip, &arguments));
}

#[inline(always)]
pub fn instant(gate: Gate, mut event: Hit<'_>) {
    if (lanes::parents_are_named() || gate.has_probe()) && thread::any() {
        event.parent = Thread::current(tid()).map_or(0, |here| here.innermost.load(Relaxed));
    }
    hit(gate, &event);
}

/// Records the beginning of a span with at most three words for fields.
#[inline(always)]
pub fn begin<const N: usize>(
    gate: Gate,
    site: Header,
    span: u64,
    parent: u64,
    ip: usize,
    fields: [u64; N],
) -> Audience {
    let (lane, header) = (lanes::direct(gate), site | Header::PARENT);
    let field = |at: usize| fields.get(at).copied().unwrap_or(0);
    let words = [span, parent, field(0), field(1), field(2)];
    let written = match N {
        0 => rseq::write_direct::<2>(lane, Role::Begin, header, words),
        1 => rseq::write_direct::<3>(lane, Role::Begin, header, words),
        2 => rseq::write_direct::<4>(lane, Role::Begin, header, words),
        _ => rseq::write_direct::<5>(lane, Role::Begin, header, words),
    };
    if written {
        return Audience { gate, horizon: gate.direct_lane() as u32 + 1 };
    }
    let header = site | Header::of_role(Role::Begin);
    hit(gate, &Hit { header, span, parent, ip, arguments: &fields.map(Argument::scalar) })
}

#[inline(always)]
pub fn end(audience: Audience, site: Header, span: u64, ip: usize) {
    if !rseq::write_direct::<1>(lanes::direct(audience.gate), Role::End, site, [span, 0, 0, 0, 0]) {
        deliver(
            audience,
            &Hit { header: site | Header::of_role(Role::End), span, parent: 0, ip, arguments: &[] },
        );
    }
}

/// Gives a hit to all who want it, and says who took it.
#[inline(always)]
pub fn hit(gate: Gate, hit: &Hit<'_>) -> Audience {
    deliver(Audience { gate, horizon: u32::MAX }, hit)
}

#[inline(never)]
fn deliver(Audience { gate, horizon }: Audience, hit: &Hit<'_>) -> Audience {
    // With the release in `Base::update_gate` and in `State::attach`.
    fence(Acquire);
    let mut took = Audience { gate, horizon: 0 };
    let Some(base) = process::base_for_writing() else { return Audience { gate: Gate(0), ..took } };
    for (slot, route) in gate.routes() {
        let shared = &base.slots[slot];
        let first_lane = shared.first_lane.load(Relaxed);
        let kept = match if first_lane < horizon { lookup(first_lane) } else { Lookup::Gone } {
            Lookup::Mapped(area) => select::lane(area, route, hit)
                .map(|lane| ring::write(area, shared, lane, hit))
                .is_some(),
            Lookup::Unreachable => {
                shared.unreached.fetch_add(1, Relaxed);
                true
            }
            Lookup::Gone => false,
        };
        if kept {
            took.horizon = took.horizon.max(first_lane + 1);
        } else {
            took.gate = took.gate.with_route(slot, Route::Off);
        }
    }
    if gate.has_probe() {
        table::call_probes(hit.header, [hit.span, hit.parent], hit.arguments);
    }
    took
}
