//! The stream of packets. Each name, frame and stack is sent once, and a number thereafter.

use std::io::{self, Write};
use std::ops::Range;

use foldhash::HashMap;
use ust_analysis::stack;
use ust_analysis::stack::stack_of;
use ust_ctf::Event;
use ust_ctf::journal::Journal;

use super::proto::{self, Callstack, Frame, InternedData, InternedString, Mapping, TracePacket};

/// Past this many stacks, or this many frames in them, all are forgotten. Each is sent again when
/// next seen.
const MAX_STACKS: usize = 1 << 16;
const MAX_STACK_FRAMES: usize = 1 << 22;

/// Perfetto's tables of strings.
#[derive(Clone, Copy, Debug)]
pub enum Strings {
    Events,
    Annotations,
    Functions,
    Paths,
}

pub struct Sequence<'a> {
    out: &'a mut dyn Write,
    bytes: Vec<u8>,
    is_started: bool,
    /// The strings, frames and stacks that the next packet must define.
    to_intern: Option<Box<InternedData>>,
    last_id: u64,
    strings: [HashMap<String, u64>; 4],
    mappings: HashMap<String, u64>,
    /// By trace and location: a frame for each function there, outermost first.
    frames: HashMap<(usize, u32), Range<u64>>,
    stacks: HashMap<Vec<u64>, u64>,
    /// The sum of the lengths of `stacks`.
    stack_frames: usize,
}

impl<'a> Sequence<'a> {
    pub fn new(out: &'a mut dyn Write) -> Self {
        let (bytes, strings, mappings, frames, stacks) = Default::default();
        Self {
            out,
            bytes,
            is_started: false,
            to_intern: None,
            last_id: 0,
            strings,
            mappings,
            frames,
            stacks,
            stack_frames: 0,
        }
    }

    pub fn send(&mut self, mut packet: TracePacket) -> io::Result<()> {
        packet.trusted_packet_sequence_id = 1;
        packet.sequence_flags = if self.is_started {
            proto::SEQ_NEEDS_INCREMENTAL_STATE
        } else {
            proto::SEQ_INCREMENTAL_STATE_CLEARED
        };
        self.is_started = true;
        packet.interned_data = self.to_intern.take();
        self.bytes.clear();
        prost::encoding::message::encode(proto::PACKET_TAG, &packet, &mut self.bytes);
        self.out.write_all(&self.bytes)
    }

    /// A number that nothing else in the file has.
    pub fn fresh_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn string(&mut self, table: Strings, text: &str) -> u64 {
        if let Some(&iid) = self.strings[table as usize].get(text) {
            return iid;
        }
        let iid = self.fresh_id();
        self.strings[table as usize].insert(text.to_owned(), iid);
        let to_intern = self.to_intern.get_or_insert_default();
        let list = match table {
            Strings::Events => &mut to_intern.event_names,
            Strings::Annotations => &mut to_intern.debug_annotation_names,
            Strings::Functions => &mut to_intern.function_names,
            Strings::Paths => &mut to_intern.mapping_paths,
        };
        list.push(InternedString { iid, text: text.to_owned() });
        iid
    }

    pub fn stack(&mut self, sample: &Event, journal: &Journal) -> u64 {
        let locations = Vec::from_iter(stack_of(sample)).into_iter().rev();
        let frame_ids: Vec<_> =
            locations.flat_map(|id| self.frames(sample.trace, id, journal)).collect();
        if let Some(&iid) = self.stacks.get(&frame_ids) {
            return iid;
        }
        if self.stacks.len() >= MAX_STACKS || self.stack_frames >= MAX_STACK_FRAMES {
            self.stacks.clear();
            self.stack_frames = 0;
        }
        self.stack_frames += frame_ids.len();
        let iid = self.fresh_id();
        self.stacks.insert(frame_ids.clone(), iid);
        self.to_intern.get_or_insert_default().callstacks.push(Callstack { iid, frame_ids });
        iid
    }

    fn frames(&mut self, trace: usize, location: u32, journal: &Journal) -> Range<u64> {
        if let Some(frames) = self.frames.get(&(trace, location)) {
            return frames.clone();
        }
        let known = journal.locations.get(&location);
        let mapping_id = self.mapping(known.map_or("", |known| &known.image));
        let rel_pc = known.map_or(0, |known| known.offset);
        let functions = stack::functions(journal, Some(location));
        let names: Vec<_> =
            functions.iter().rev().map(|it| self.string(Strings::Functions, it)).collect();
        let first = self.last_id + 1;
        for function_name_id in names {
            let frame = Frame { iid: self.fresh_id(), function_name_id, mapping_id, rel_pc };
            self.to_intern.get_or_insert_default().frames.push(frame);
        }
        self.frames.insert((trace, location), first..self.last_id + 1);
        first..self.last_id + 1
    }

    fn mapping(&mut self, image: &str) -> u64 {
        if let Some(&iid) = self.mappings.get(image) {
            return iid;
        }
        let components = image.split('/').filter(|component| !component.is_empty());
        let path_string_ids = components.map(|it| self.string(Strings::Paths, it)).collect();
        let iid = self.fresh_id();
        self.mappings.insert(image.to_owned(), iid);
        self.to_intern.get_or_insert_default().mappings.push(Mapping { iid, path_string_ids });
        iid
    }
}
