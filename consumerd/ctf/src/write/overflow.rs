//! Packets that found no stream, and how they get into one.
//!
//! The packets of a stream may not overlap in time, and each has one process and CPU. So these wait
//! whole in a hidden file, where they outlive the writer. Then their events are merged by time, and
//! each series of events from one packet becomes a small packet of its own, an excerpt.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use super::space::{Claim, Space};
use crate::class::{ClassId, Classes};
use crate::error::{Doing, Error};
use crate::event::Shape;
use crate::layout::{self, OVERFLOW};
use crate::packet::{Head, Packet, Source};
use crate::read::{Extent, Merge, Run, Schema, Times};

/// The most packets that are merged at once. Each takes about 2 KiB of memory meanwhile.
const MAX_PACKETS: usize = 1 << 14;

#[derive(Debug)]
pub struct Overflow {
    path: Arc<Path>,
    /// Whether the file may exist. A failed write can leave it empty.
    has_file: bool,
    /// As long as the file.
    claim: Claim,
    packets: Vec<Waiting>,
    /// How many publications have passed these packets over.
    pub publications_waited: u64,
}

#[derive(Debug)]
struct Waiting {
    place: Range<u64>,
    head: Head,
    /// How many of its events are in a stream already, after a merge that did not finish.
    merged: u32,
    /// None of its other events is earlier.
    next_ts: u64,
}

impl Waiting {
    fn new(place: Range<u64>, head: Head) -> Self {
        Self { place, head, merged: 0, next_ts: head.timestamp_begin.get() }
    }

    fn unmerged(&self) -> u32 {
        self.head.event_count.get().saturating_sub(self.merged)
    }
}

impl Overflow {
    pub fn new(dir: &Path, space: &Arc<Space>) -> Self {
        Self {
            path: dir.join(OVERFLOW).into(),
            has_file: false,
            claim: space.claim_existing(0),
            packets: Vec::new(),
            publications_waited: 0,
        }
    }

    /// Takes over the whole packets that an earlier writer left.
    pub fn resume(dir: &Path, space: &Arc<Space>) -> Result<Self, Error> {
        let mut overflow = Self::new(dir, space);
        let file = match layout::private_file().open(&overflow.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(overflow),
            opened => opened.doing("open", &overflow.path)?,
        };
        overflow.has_file = true;
        overflow
            .packets
            .extend(layout::heads(&file).map(|(place, head)| Waiting::new(place, head)));
        let len = overflow.packets.last().map_or(0, |packet| packet.place.end);
        file.set_len(len).doing("trim", &overflow.path)?;
        overflow.claim = space.claim_existing(len);
        Ok(overflow)
    }

    /// After [`Overflow::resume`]: returns a function that must see the head of each packet in the
    /// streams. From their excerpts it learns how far the earlier writer got with a merge.
    pub fn excerpt_finder(&mut self) -> impl FnMut(&Head) {
        let key = |head: &Head| (head.origin().source, head.source_begin.get());
        let mut packets: BTreeMap<(Source, u64), &mut Waiting> =
            self.packets.iter_mut().map(|packet| (key(&packet.head), packet)).collect();
        move |excerpt| {
            let (source, begin) = key(excerpt);
            let mut earlier = packets.range_mut((source, 0)..=(source, begin));
            let Some(((_, packet_begin), packet)) = earlier.next_back() else { return };
            if let Ok(events_before) = u32::try_from(begin - packet_begin)
                && events_before < packet.head.event_count.get()
                && excerpt.event_count > 0
            {
                let merged = events_before.saturating_add(excerpt.event_count.get());
                packet.merged = packet.merged.max(merged);
            }
        }
    }

    pub fn heads(&self) -> impl Iterator<Item = &Head> {
        self.packets.iter().map(|packet| &packet.head)
    }

    /// Whether it must be merged before it takes another packet.
    pub fn is_full(&self, max_len: u64) -> bool {
        self.claim.bytes() >= max_len || self.packets.len() >= MAX_PACKETS
    }

    /// No event that waits is earlier. `None` if none waits.
    pub fn first_ts(&self) -> Option<u64> {
        let unmerged = self.packets.iter().filter(|packet| packet.unmerged() > 0);
        unmerged.map(|packet| packet.next_ts).min()
    }

    /// Stores a packet, whole or not at all.
    pub fn append(&mut self, packet: &mut Packet) -> Result<(), Error> {
        let file =
            layout::private_file().create(true).open(&self.path).doing("write", &self.path)?;
        self.has_file = true;
        let head = packet.head();
        let place = self.claim.bytes()..self.claim.bytes() + packet.size() as u64;
        self.claim.grow_to(place.end)?;
        if let Err(error) = file.write_all_at(packet.encode(), place.start) {
            // Shrinking needs no space. If it fails all the same, the next packet covers the
            // remains.
            _ = file.set_len(place.start);
            self.claim.shrink_to(place.start);
            return Err(error).doing("write", &self.path);
        }
        self.packets.push(Waiting::new(place, head));
        Ok(())
    }

    /// Gives `write` the excerpts in time order, about `block_len` bytes at a time, for a stream that
    /// ends at `last_ts`. After a failure, another call goes on with what `write` has not accepted.
    pub fn merge(
        &mut self,
        classes: &Classes,
        last_ts: Option<u64>,
        block_len: usize,
        mut write: impl FnMut(&mut [u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut events = self.unmerged_events(classes);
        let mut block = Block::new(&self.packets, last_ts);
        // The excerpt that is being built, and the index of the packet that it comes from.
        let mut open: Option<(usize, Packet)> = None;
        let outcome = loop {
            let next = events.next_with_run();
            let next_index = next.as_ref().map(|(index, _)| *index);
            if let Some((index, excerpt)) = open.take_if(|(index, _)| Some(*index) != next_index) {
                block.add(index, &self.packets[index].head, excerpt);
                if block.bytes.len() >= block_len || next.is_none() {
                    if let Err(error) = write(&mut block.bytes) {
                        break Err(error);
                    }
                    block.commit(&mut self.packets);
                }
            }
            let Some((index, event)) = next else { break Ok(()) };
            let (_, excerpt) =
                open.get_or_insert_with(|| (index, block.new_excerpt(&self.packets[index].head)));
            excerpt.event(ClassId(event.class_index as u32), event.ts, event.tid);
            excerpt.put(event.body);
        };
        if let Some(damage) = events.damage().first() {
            return Err(io::Error::other(damage.what.clone())).doing("read", &self.path);
        }
        for packet in self.packets.iter_mut().filter(|packet| packet.merged > 0) {
            packet.next_ts = packet.next_ts.max(block.committed_ts);
        }
        outcome?;
        if self.first_ts().is_some() {
            return Err(io::Error::from(ErrorKind::NotFound)).doing("read", &self.path);
        }
        Ok(())
    }

    /// Counts the events that are in no stream: by marker, and those that cannot even be read.
    pub fn count_unmerged(&self, classes: &Classes) -> (BTreeMap<String, u64>, u64) {
        let mut unreadable: u64 = self.packets.iter().map(|it| u64::from(it.unmerged())).sum();
        let mut by_marker = BTreeMap::new();
        let mut events = self.unmerged_events(classes);
        while let Some(event) = events.next_event() {
            *by_marker.entry(event.class.name.clone()).or_default() += 1;
            unreadable = unreadable.saturating_sub(1);
        }
        (by_marker, unreadable)
    }

    /// Deletes the packets.
    pub fn clear(&mut self) -> Result<(), Error> {
        if self.has_file {
            layout::remove_if_there(&self.path)?;
        }
        self.has_file = false;
        self.packets = Vec::new();
        self.claim.shrink_to(0);
        self.publications_waited = 0;
        Ok(())
    }

    /// Each packet is a run, with the packet's own index.
    fn unmerged_events(&self, classes: &Classes) -> Merge<Run> {
        let shapes = classes.since(0).into_iter().map(|class| Some(Shape::new(class))).collect();
        let schema = Arc::new(Schema { shapes, ..Schema::default() });
        let run = |packet: &Waiting| match packet.unmerged() {
            0 => Vec::new(),
            _ => vec![Extent {
                schema: Arc::clone(&schema),
                path: Arc::clone(&self.path),
                bytes: packet.place.clone(),
                skip: packet.merged,
                times: Times::ALL,
            }],
        };
        Merge::new(Run::all(self.packets.iter().map(run).collect()))
    }
}

/// Excerpts that are written together.
struct Block {
    bytes: Vec<u8>,
    /// The indices of the packets that the excerpts in `bytes` come from.
    packets: Vec<usize>,
    /// For each packet, how many of its events have gone into excerpts.
    taken: Vec<u32>,
    /// The earliest time at which the next excerpt may begin.
    not_before: u64,
    /// When the last excerpt ends, and when the last one that was written does.
    last_ts: u64,
    committed_ts: u64,
}

impl Block {
    fn new(packets: &[Waiting], last_ts: Option<u64>) -> Self {
        Self {
            bytes: Vec::new(),
            packets: Vec::new(),
            taken: packets.iter().map(|packet| packet.merged).collect(),
            not_before: last_ts.map_or(0, |ts| ts.saturating_add(1)),
            last_ts: 0,
            committed_ts: 0,
        }
    }

    fn new_excerpt(&self, head: &Head) -> Packet {
        let mut excerpt = Packet::new(head.origin());
        excerpt.reset(head.origin(), self.not_before);
        excerpt
    }

    /// Adds an excerpt of the packet that has this index and head.
    fn add(&mut self, index: usize, head: &Head, mut excerpt: Packet) {
        // An event's own position in its source is not known. Each event takes at least one unit,
        // so counting events from the packet's start gives numbers that no other packet has.
        let position = |events: u32| head.source_begin.get().saturating_add(events.into());
        let start = position(self.taken[index]);
        self.taken[index] += excerpt.events();
        let is_last = self.taken[index] == head.event_count.get();
        let end = if is_last { head.source_end.get() } else { position(self.taken[index]) };
        excerpt.covers = start..end;
        // babeltrace2 swaps two packets of a stream that begin at the same time, and then fails. So
        // an excerpt that would begin together with this one is made to begin a nanosecond later.
        self.not_before = excerpt.last_ts().max(excerpt.first_ts().saturating_add(1));
        self.last_ts = excerpt.last_ts();
        self.bytes.extend_from_slice(excerpt.encode());
        self.packets.push(index);
    }

    /// Notes in `packets` that the excerpts were written, and empties the block.
    fn commit(&mut self, packets: &mut [Waiting]) {
        for index in self.packets.drain(..) {
            packets[index].merged = self.taken[index];
        }
        self.bytes.clear();
        self.committed_ts = self.last_ts;
    }
}
