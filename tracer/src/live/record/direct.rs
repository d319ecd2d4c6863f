//! The direct way: one restartable sequence, for a hit that exactly one trace wants whole. Markers
//! enter here, and what a sequence cannot write goes on to the portable or the general way.

use ust_abi::gate::Gate;
use ust_abi::record::{Header, Role};

use super::general::deliver;
use super::hit::{Audience, Hit};
use super::writer::Writer;
use super::{lanes, rseq};
use crate::argument::Argument;

/// Records an instant whose fields are the first `N` words. Each way is a function of its own, so
/// that none pays for the registers and stack of the next.
#[inline(never)]
pub fn mark<const N: usize>(gate: Gate, site: Header, a: u64, b: u64, c: u64, d: u64, ip: usize) {
    #[inline(always)]
    fn scalars<const N: usize>(words: [u64; 4]) -> [Argument<'static>; N] {
        std::array::from_fn(|at| Argument::scalar(words[at]))
    }

    #[inline(never)]
    fn portably<const N: usize>(
        gate: Gate,
        site: Header,
        a: u64,
        b: u64,
        c: u64,
        d: u64,
        ip: usize,
    ) {
        let arguments = scalars::<N>([a, b, c, d]);
        if lanes::parents_are_named() {
            return with_parent(gate, site, ip, &arguments, N);
        }
        let record = Hit::instant(site, ip, &arguments).record();
        if !Writer::direct(gate).is_some_and(|writer| writer.write_portably(&record)) {
            generally::<N>(gate, site, a, b, c, d, ip);
        }
    }

    #[inline(never)]
    fn generally<const N: usize>(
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
        return;
    }
    if gate.direct_lane() == 0 {
        generally::<N>(gate, site, a, b, c, d, ip);
    } else {
        portably::<N>(gate, site, a, b, c, d, ip);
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
    let hit = Hit { arguments, field_words, ..Hit::instant(site, ip, &[]) };
    if !rseq::write_record::<true>(lanes::direct(gate), &hit.record()) {
        with_parent(gate, site, ip, arguments, field_words);
    }
}

/// For an instant that a sequence has not taken as an orphan. One may still take it with its parent.
#[inline(never)]
fn with_parent(
    gate: Gate,
    site: Header,
    ip: usize,
    arguments: &[Argument<'_>],
    field_words: usize,
) {
    let hit = Hit { arguments, field_words, ..Hit::instant(site, ip, &[]) };
    let is_written = gate.direct_lane() != 0
        && lanes::parents_are_named()
        && rseq::write_record::<false>(lanes::direct(gate), &hit.with_parent(true).record());
    if !is_written {
        deliver(Audience::everyone(gate), hit);
    }
}

/// Records the beginning of any span, and says who took it.
#[inline(always)]
pub fn begin(
    gate: Gate,
    site: Header,
    ip: usize,
    [span, parent]: [u64; 2],
    arguments: &[Argument<'_>],
) -> Audience {
    #[inline(never)]
    fn generally(gate: Gate, hit: &Hit<'_>) -> Audience {
        deliver(Audience::everyone(gate), *hit)
    }

    let hit = Hit { role: Role::Begin, span, parent, ..Hit::instant(site, ip, arguments) };
    let lane = lanes::direct(gate);
    if rseq::write_record::<false>(lane, &hit.record()) {
        Audience::up_to(gate, lane.first_lane())
    } else {
        generally(gate, &hit)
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
    written.then(|| Audience::up_to(gate, lane.first_lane()))
}

/// The thread's id, if the direct way is open to the gate.
#[inline(always)]
pub fn direct_tid(gate: Gate) -> Option<u32> {
    rseq::tid_on(lanes::direct(gate))
}

#[inline(always)]
pub fn end(audience: Audience, site: Header, span: u64, ip: usize) {
    #[inline(never)]
    fn generally(audience: Audience, site: Header, span: u64, ip: usize) {
        deliver(audience, Hit { role: Role::End, span, ..Hit::instant(site, ip, &[]) });
    }

    let (lane, header) = (lanes::direct(audience.gate), site | Header::of_role(Role::End));
    // While the span was open, the lane's id may have gone to a later trace.
    let is_written = audience.includes(lane.first_lane())
        && rseq::write_words::<1, false>(lane, header, [span, 0, 0, 0, 0]);
    if !is_written {
        generally(audience, site, span, ip);
    }
}
