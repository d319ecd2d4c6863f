//! Lays out the runs of packets that a set of traces holds, with each event in only one.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use uuid::Uuid;

use super::batch::Schema;
use super::run::Extent;
use super::times::Times;
use super::trace::{Chunk, Trace};
use crate::file::open_regular;
use crate::layout;
use crate::packet::Source;

#[derive(Debug, Default)]
pub(super) struct Plan {
    /// Each run is in time order.
    pub runs: Vec<Vec<Extent>>,
    /// By recording: events that were recorded, then lost to make room for newer ones.
    pub overwritten: BTreeMap<Uuid, u64>,
}

/// What several snapshots of a recording hold of one source.
#[derive(Default)]
struct Copies {
    stretches: Vec<Stretch>,
    /// The most events that a snapshot knows the source to have had.
    written: u64,
}

/// Consecutive events of a source in one snapshot: a packet, or all the excerpts that it was split
/// into. The events are numbered from the position at which the packet begins. Snapshots begin
/// their packets at the same positions, so an event has the same number in each.
struct Stretch {
    trace: usize,
    first: u64,
    end: u64,
    /// Each with its count of events.
    packets: Vec<(Extent, u32)>,
}

impl Plan {
    /// `schemas` has an entry for each trace.
    pub fn new(traces: &[Trace], schemas: &[Arc<Schema>]) -> Self {
        let mut snapshots = BTreeMap::<Uuid, usize>::new();
        for trace in traces.iter().filter(|trace| trace.journal.header.snapshot) {
            *snapshots.entry(trace.journal.header.recording).or_default() += 1;
        }
        let mut plan = Self::default();
        let mut copies = BTreeMap::new();
        for (trace, schema) in traces.iter().zip(schemas) {
            let header = &trace.journal.header;
            plan.count_overwritten(header.recording, trace.account.overwritten);
            if header.snapshot && snapshots[&header.recording] > 1 {
                plan.collect_copies(trace, schema, &mut copies);
            } else {
                plan.add_streams(trace, schema);
            }
        }
        for ((recording, _), source) in copies {
            plan.add_source(recording, source);
        }
        plan
    }

    fn count_overwritten(&mut self, recording: Uuid, events: u64) {
        let count = self.overwritten.entry(recording).or_default();
        *count = count.saturating_add(events);
    }

    /// For a trace whose events are in no other: each stream is a run.
    fn add_streams(&mut self, trace: &Trace, schema: &Arc<Schema>) {
        for stream in trace.chunks.chunk_by(|a, b| a.name.stream == b.name.stream) {
            self.runs.push(stream.iter().map(|chunk| whole_chunk(chunk, schema)).collect());
        }
        for (_, events) in trace.account.overwritten_by_source() {
            self.count_overwritten(trace.journal.header.recording, events);
        }
    }

    /// Sorts the packets of a snapshot by source.
    fn collect_copies(
        &mut self,
        trace: &Trace,
        schema: &Arc<Schema>,
        copies: &mut BTreeMap<(Uuid, Source), Copies>,
    ) {
        let recording = trace.journal.header.recording;
        let mut written = BTreeMap::from_iter(trace.account.overwritten_by_source());
        for chunk in &trace.chunks {
            let extent = |bytes| Extent { bytes, ..whole_chunk(chunk, schema) };
            let mut whole = 0;
            for (place, head) in open_regular(&chunk.path).iter().flat_map(layout::heads) {
                let (source, events) = (head.origin().source, head.event_count.get());
                let count = written.entry(source).or_default();
                *count = count.saturating_add(events.into());
                whole = place.end;
                if events > 0 {
                    let copies = copies.entry((recording, source)).or_default();
                    copies.add(extent(place), head.source_begin.get(), events);
                }
            }
            if whole < chunk.len {
                // Reading the rest reports what is wrong with it.
                self.runs.push(vec![extent(whole..chunk.len)]);
            }
        }
        for (source, count) in written {
            let copies = copies.entry((recording, source)).or_default();
            copies.written = copies.written.max(count);
        }
    }

    /// Adds a run that has each of a source's events once. The run is in the source's own order,
    /// since the times that two snapshots give to one event may differ a little.
    fn add_source(&mut self, recording: Uuid, mut copies: Copies) {
        // Of the stretches that begin together, the longest holds all the others.
        copies.stretches.sort_by_key(|stretch| (stretch.first, Reverse(stretch.end)));
        let (mut run, mut kept, mut next_new) = (Vec::new(), 0, 0_u64);
        for stretch in copies.stretches {
            let mut repeats = next_new.saturating_sub(stretch.first);
            for (extent, events) in stretch.packets {
                let skip = repeats.min(events.into()) as u32;
                repeats -= u64::from(skip);
                if skip < events {
                    kept += u64::from(events - skip);
                    run.push(Extent { skip, ..extent });
                }
            }
            next_new = next_new.max(stretch.end);
        }
        self.count_overwritten(recording, copies.written.saturating_sub(kept));
        self.runs.push(run);
    }
}

impl Copies {
    /// Adds a packet whose events are numbered from `first`.
    fn add(&mut self, packet: Extent, first: u64, events: u32) {
        let (trace, end) = (packet.schema.trace, first.saturating_add(events.into()));
        match self.stretches.last_mut() {
            Some(last) if last.trace == trace && last.end == first => {
                last.end = end;
                last.packets.push((packet, events));
            }
            _ => {
                self.stretches.push(Stretch { trace, first, end, packets: vec![(packet, events)] })
            }
        }
    }
}

fn whole_chunk(chunk: &Chunk, schema: &Arc<Schema>) -> Extent {
    Extent {
        schema: Arc::clone(schema),
        path: Arc::clone(&chunk.path),
        bytes: 0..chunk.len,
        skip: 0,
        times: Times::ALL,
    }
}
