//! Finds the packets of a stretch of time, by their heads alone.
//!
//! The packets of a stream are in time order, and so are its chunks. So a search needs no index, which
//! could be stale or lost.

use std::ops::Range;

use super::run::Extent;
use super::times::Times;
use crate::file::open_regular;
use crate::layout;

/// The part of a run that can have events of `times`, which has an entry for each trace. Where a head
/// is damaged, it takes more rather than less.
pub(super) fn narrow(run: &[Extent], times: &[Times]) -> Vec<Extent> {
    let Some(first) = run.first() else { return Vec::new() };
    let is_one_stream = run.iter().all(|extent| extent.schema.trace == first.schema.trace);
    let chosen = if is_one_stream { search(run, times[first.schema.trace]) } else { 0..run.len() };
    let narrowed = chosen.clone().filter_map(|at| {
        let times = run[at].times.intersect(times[run[at].schema.trace]);
        let extent = Extent { times, ..run[at].clone() };
        let is_inner = is_one_stream && chosen.start < at && at + 1 < chosen.end;
        let bytes = if is_inner { extent.bytes.clone() } else { trim(&extent) };
        (!bytes.is_empty() && !times.is_empty()).then_some(Extent { bytes, ..extent })
    });
    narrowed.collect()
}

/// Which of a stream's extents can have events of `times`.
fn search(stream: &[Extent], times: Times) -> Range<usize> {
    let first_packet = |extent: &Extent| {
        let file = open_regular(&extent.path).ok()?;
        let (_, head) = layout::heads_within(&file, extent.bytes.clone()).next()?;
        Times::of_packet(&head)
    };
    // Whatever the search does, it returns a place just after an extent that has passed its test.
    let begun_before =
        stream.partition_point(|it| first_packet(it).is_some_and(|it| it.until < times.since));
    let start = begun_before.saturating_sub(1);
    let is_in_time = |it: &Extent| first_packet(it).is_none_or(|it| it.since <= times.until);
    let end = start + stream[start..].partition_point(is_in_time);

    // A head that has decided where to start or end may be damaged, so its neighbour must agree.
    let in_order = |earlier: usize| match stream.get(earlier..earlier + 2) {
        Some([first, second]) => first_packet(first)
            .zip(first_packet(second))
            .is_none_or(|(first, second)| first.until <= second.since),
        _ => true,
    };
    let start = if start.checked_sub(1).is_none_or(in_order) { start } else { 0 };
    start..if in_order(end) { end } else { stream.len() }
}

/// The bytes of an extent, without the packets that are too early or too late. From where the
/// heads' times are out of order, nothing is left out.
fn trim(extent: &Extent) -> Range<u64> {
    let (Extent { times, .. }, mut bytes) = (extent, extent.bytes.clone());
    let Ok(file) = open_regular(&extent.path) else { return bytes };
    let (mut last_end, mut first_too_late) = (0, None);
    for (place, head) in layout::heads_within(&file, bytes.clone()) {
        let Some(packet) = Times::of_packet(&head).filter(|it| it.since >= last_end) else {
            return bytes;
        };
        last_end = packet.until;
        if first_too_late.is_some() {
            break;
        } else if packet.until < times.since {
            bytes.start = place.end;
        } else if packet.since > times.until {
            first_too_late = Some(place.start);
        } else if times.until == u64::MAX {
            break;
        }
    }
    bytes.start..first_too_late.unwrap_or(bytes.end)
}
