//! Writes the hits of state markers to the [state store](ust_abi::state_store).

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use ust_abi::gate::Gate;
use ust_abi::limits;
use ust_abi::record::Header;
use ust_abi::ring::WhenFull;
use ust_abi::segment::Base;
use ust_abi::state_store::{STAMP_WORDS, Stamp};

use super::hit::Hit;
use super::{lanes, rseq};
use crate::live::{arch, os, process};

/// So that one marker which is hit without end leaves room for the others.
const MOST_BYTES_OF_A_SITE: u32 = limits::STATE_BYTES as u32 / 4;
const COUNTERS: usize = 1024;

/// The bytes that each site has taken. Sites whose ids differ by a multiple of this length share a
/// counter, and so a quota.
static TAKEN: [AtomicU32; COUNTERS] = [const { AtomicU32::new(0) }; COUNTERS];

/// Says whether there was room. The traces that `gate` names are about to be offered the hit.
#[cold]
#[inline(never)]
pub fn store(base: &'static Base, gate: Gate, hit: &Hit<'_>) -> bool {
    let is_stored = try_store(base, gate, hit).is_some();
    if !is_stored {
        base.state_store.refused.fetch_add(1, Relaxed);
    }
    is_stored
}

fn try_store(base: &'static Base, gate: Gate, hit: &Hit<'_>) -> Option<()> {
    let ring = process::state_store(base)?;
    let mut record = hit.with_parent(lanes::parents_are_named()).record();
    (record.header, record.words) = (record.header | Header::IN_STORE, record.words + STAMP_WORDS);
    let take = |taken: u32| {
        let bytes = u32::try_from(record.words * 8).ok()?;
        taken.checked_add(bytes).filter(|&total| total <= MOST_BYTES_OF_A_SITE)
    };
    TAKEN[hit.site.site() % COUNTERS].fetch_update(Relaxed, Relaxed, take).ok()?;

    let mut stamp = Stamp { ns: os::clock_ns(libc::CLOCK_MONOTONIC), ..Stamp::default() };
    for (slot, _) in gate.routes() {
        stamp.slots |= 1 << slot;
        stamp.newest_trace = stamp.newest_trace.max(base.slots[slot].first_lane.load(Relaxed));
    }
    let now = || arch::ticks().unwrap_or(stamp.ns);
    let place = ring.reserve(record.words, WhenFull::Refuse, |_| true, |_| {}, now).ok()?;
    let head = [record.complete_header(rseq::tid()), place.time];
    let checksum = record.store(head, &stamp.to_words(), place.words);
    place.commit(checksum);
    Some(())
}
