//! Divides traces into stretches of time with about as many events each, for several threads to read.
//! The division depends on the traces alone, so an answer does not vary with the machine.

use super::merge::Merge;
use super::run::{Extent, Run};
use super::times::Times;
use crate::file::open_regular;
use crate::layout;

/// A slice has at least this many events, and more if there are many runs.
const SLICE_EVENTS: u64 = 1 << 18;
/// Packets are put together in groups of this many events.
const GROUP_EVENTS: u64 = 1 << 13;
/// With smaller packets on average, to go through their heads takes too large a part of reading them.
const LEAST_PACKET_EVENTS: u64 = 16;

/// All the events of a stretch of time.
#[derive(Debug)]
pub struct Slice {
    runs: Vec<Vec<Extent>>,
    /// Of the groups that begin in it.
    pub bytes: u64,
}

impl Slice {
    pub fn events(self) -> Merge<Run> {
        Merge::new(Run::all(self.runs))
    }
}

/// Consecutive packets. Its times are on the scale that all traces share.
struct Group {
    extent: Extent,
    events: u64,
    first: i128,
    last: i128,
}

/// In time order. `None` if the packets are too small, or if any head is damaged.
pub(super) fn divide(runs: &[Run]) -> Option<Vec<Slice>> {
    let groups = runs.iter().map(|run| groups_of(run.extents())).collect::<Option<Vec<_>>>()?;
    let mut starts = Vec::from_iter(groups.iter().flatten().map(|it| (it.first, it.events)));
    starts.sort_unstable();
    // A slice decodes some of its neighbours' events too, up to a packet for each run.
    let least_events = SLICE_EVENTS.max(8 * GROUP_EVENTS * runs.len() as u64);
    let (mut cuts, mut events) = (vec![i128::from(i64::MIN)], 0);
    for (first, more) in starts {
        if events >= least_events && cuts.last() < Some(&first) {
            cuts.push(first);
            events = 0;
        }
        events += more;
    }

    let empty = |_| Slice { runs: vec![Vec::new(); runs.len()], bytes: 0 };
    let mut slices = Vec::from_iter(cuts.iter().map(empty));
    let slice_at = |time: i128| cuts.partition_point(|&cut| cut <= time) - 1;
    for (run, groups) in groups.iter().enumerate() {
        for Group { extent, first, last, .. } in groups {
            slices[slice_at(*first)].bytes += extent.bytes.end - extent.bytes.start;
            let shift = i128::from(extent.schema.clock_shift);
            for at in slice_at(*first)..=slice_at(*last) {
                let until = cuts.get(at + 1).map_or(u64::MAX.into(), |next| next - 1 - shift);
                let times = extent.times.intersect(Times::clamped(cuts[at] - shift, until));
                slices[at].runs[run].push(Extent { times, ..extent.clone() });
            }
        }
    }
    Some(slices)
}

fn groups_of(run: &[Extent]) -> Option<Vec<Group>> {
    let (mut groups, mut packets, mut all_events) = (Vec::<Group>::new(), 0, 0);
    for extent in run {
        let (file, shift) = (open_regular(&extent.path).ok()?, extent.schema.clock_shift);
        let mut end = extent.bytes.start;
        for (place, head) in layout::heads_within(&file, extent.bytes.clone()) {
            let (Times { since, until }, events) =
                (Times::of_packet(&head)?, head.event_count.get());
            let [first, last] = [since, until].map(|ts| i128::from(ts) + i128::from(shift));
            (packets, all_events, end) = (packets + 1, all_events + u64::from(events), place.end);
            if packets > GROUP_EVENTS && all_events < packets * LEAST_PACKET_EVENTS {
                return None;
            }
            match groups.last_mut() {
                Some(group) if group.events < GROUP_EVENTS && place.start > extent.bytes.start => {
                    (group.first, group.last) = (group.first.min(first), group.last.max(last));
                    group.extent.bytes.end = place.end;
                    group.events += u64::from(events);
                }
                _ => {
                    let extent = Extent { bytes: place, ..extent.clone() };
                    groups.push(Group { extent, events: events.into(), first, last });
                }
            }
        }
        if end < extent.bytes.end {
            return None;
        }
    }
    Some(groups)
}
