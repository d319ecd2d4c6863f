//! What a trace knows beside its events: one JSON object per line, only ever appended.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::class::Class;
use crate::error::{Doing, Error};
use crate::layout::{ChunkName, JOURNAL};
use crate::packet::Source;

/// The version of the trace format that this build writes.
pub const FORMAT: u32 = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum CtfVersion {
    #[default]
    #[serde(rename = "1.8")]
    V1_8,
    #[serde(rename = "2")]
    V2,
}

/// The first line.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub format: u32,
    pub ctf: CtfVersion,
    pub uuid: Uuid,
    /// Shared by the snapshots of one recording.
    pub recording: Uuid,
    /// Other snapshots of the recording may hold some of the same events.
    pub snapshot: bool,
    pub name: String,
    pub host: String,
    /// Wall-clock time less `CLOCK_MONOTONIC`, in nanoseconds.
    pub epoch_offset_ns: i64,
    /// When recording began.
    pub start_ts: u64,
}

impl Header {
    pub fn wall_ns(&self, ts: u64) -> i64 {
        self.epoch_offset_ns.wrapping_add_unsigned(ts)
    }
}

/// Hits of a marker that are not in the streams.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    pub dropped: u64,
    pub filtered: u64,
    pub thinned: u64,
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.dropped = self.dropped.saturating_add(other.dropped);
        self.filtered = self.filtered.saturating_add(other.filtered);
        self.thinned = self.thinned.saturating_add(other.thinned);
    }
}

/// A place in a program's code, to which samples refer by number.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Location {
    /// The executable or library.
    pub image: String,
    /// Offset in the image's file.
    pub offset: u64,
    /// Innermost inlined function first. Empty if the place is unresolved.
    pub frames: Vec<SourceFrame>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SourceFrame {
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
}

/// Executable memory of a process, from the time `ts` on, or from before the trace if that is 0.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mapping {
    pub pid: u32,
    pub ts: u64,
    pub start: u64,
    pub end: u64,
    /// Of `start`, in the file.
    pub offset: u64,
    pub path: String,
    /// In hexadecimal.
    pub build_id: Option<String>,
}

/// How samples were taken, and what kept them from being taken evenly.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sampling {
    pub event: String,
    pub period: u64,
    /// How often the kernel paused sampling because it took too much time.
    pub throttled: u64,
    /// How long the sampled threads ran.
    pub enabled_ns: u64,
    /// For how much of that time the hardware counter was lent to other events.
    pub multiplexed_ns: u64,
}

/// One line. A later line about the same thing replaces an earlier one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Header(Header),
    Class {
        id: u32,
        class: Arc<Class>,
    },
    Process {
        pid: u32,
        name: String,
    },
    Thread {
        pid: u32,
        tid: u32,
        name: String,
    },
    /// Counts since `source` began.
    Tally {
        source: Source,
        marker: String,
        tally: Tally,
    },
    /// How many events of `source` were overwritten before the first one in this snapshot.
    Overwritten {
        source: Source,
        events: u64,
    },
    /// How many events were deleted to keep the trace within its size.
    Evicted {
        events: u64,
    },
    /// How many chunks a stream had when the trace was last closed.
    Stream {
        id: u64,
        chunks: u64,
    },
    Location {
        id: u32,
        location: Location,
    },
    Mapping(Mapping),
    /// From the time `since` on, `address` in an event of process `pid` means this location.
    Address {
        pid: u32,
        address: u64,
        since: u64,
        location: u32,
    },
    Sampling(Sampling),
    /// Something that makes the trace less than complete, for its readers to pass on.
    Warning(String),
}

/// The journal, with each replaced line gone.
#[derive(Clone, Debug)]
pub struct Journal {
    pub header: Header,
    pub classes: BTreeMap<u32, Arc<Class>>,
    pub processes: BTreeMap<u32, String>,
    /// By process and thread id.
    pub threads: BTreeMap<(u32, u32), String>,
    pub tallies: BTreeMap<(Source, String), Tally>,
    pub overwritten: BTreeMap<Source, u64>,
    pub evicted: u64,
    /// By stream.
    chunks: BTreeMap<u64, u64>,
    pub locations: BTreeMap<u32, Location>,
    pub mappings: Vec<Mapping>,
    /// By process, address and time. See [`Journal::location_at`].
    addresses: BTreeMap<(u32, u64, u64), u32>,
    pub sampling: Option<Sampling>,
    pub warnings: Vec<String>,
    /// The offsets of lines that make no sense.
    pub(crate) damaged: Vec<u64>,
}

impl Journal {
    pub fn load(dir: &Path) -> Result<Self, Error> {
        Self::load_where(dir, |_| true)
    }

    /// For a writer, which has the classes in memory already.
    pub(crate) fn load_without_classes(dir: &Path) -> Result<Self, Error> {
        Self::load_where(dir, |entry| !matches!(entry, Entry::Class { .. }))
    }

    fn load_where(dir: &Path, is_wanted: impl Fn(&Entry) -> bool) -> Result<Self, Error> {
        let path = dir.join(JOURNAL);
        let mut file = BufReader::new(File::open(&path).doing("read", &path)?);
        let mut line = Vec::new();
        let mut offset = file.read_until(b'\n', &mut line).doing("read", &path)? as u64;
        let mut journal = Self::new(parse_header(&line, &path)?);
        loop {
            line.clear();
            file.read_until(b'\n', &mut line).doing("read", &path)?;
            // A line without its end is still being written.
            if !line.ends_with(b"\n") {
                return Ok(journal);
            }
            match serde_json::from_slice(&line) {
                Ok(entry) if is_wanted(&entry) => journal.apply(entry),
                Ok(_) => {}
                Err(_) => journal.damaged.push(offset),
            }
            offset += line.len() as u64;
        }
    }

    /// The id of the location that `address` meant to process `pid` at the time `ts`.
    pub fn location_at(&self, pid: u32, address: u64, ts: u64) -> Option<u32> {
        let latest = self.addresses.range((pid, address, 0)..=(pid, address, ts)).next_back();
        latest.map(|(_, &location)| location)
    }

    fn new(header: Header) -> Self {
        Self {
            header,
            classes: BTreeMap::new(),
            processes: BTreeMap::new(),
            threads: BTreeMap::new(),
            tallies: BTreeMap::new(),
            overwritten: BTreeMap::new(),
            evicted: 0,
            chunks: BTreeMap::new(),
            locations: BTreeMap::new(),
            mappings: Vec::new(),
            addresses: BTreeMap::new(),
            sampling: None,
            warnings: Vec::new(),
            damaged: Vec::new(),
        }
    }

    fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::Header(_) => {}
            Entry::Class { id, mut class } => {
                // Parsing leaves spare room, which adds up over many classes.
                Arc::make_mut(&mut class).fields.shrink_to_fit();
                self.classes.insert(id, class);
            }
            Entry::Process { pid, name } => _ = self.processes.insert(pid, name),
            Entry::Thread { pid, tid, name } => _ = self.threads.insert((pid, tid), name),
            Entry::Tally { source, marker, tally } => {
                self.tallies.insert((source, marker), tally);
            }
            Entry::Overwritten { source, events } => _ = self.overwritten.insert(source, events),
            Entry::Evicted { events } => self.evicted = events,
            Entry::Stream { id, chunks } => _ = self.chunks.insert(id, chunks),
            Entry::Location { id, location } => _ = self.locations.insert(id, location),
            Entry::Mapping(mapping) => self.mappings.push(mapping),
            Entry::Address { pid, address, since, location } => {
                self.addresses.insert((pid, address, since), location);
            }
            Entry::Sampling(sampling) => self.sampling = Some(sampling),
            Entry::Warning(text) => self.warnings.push(text),
        }
    }

    /// For each stream, the chunk that would have come next when the trace was last closed.
    pub(crate) fn chunk_counts(&self) -> impl Iterator<Item = ChunkName> {
        self.chunks.iter().map(|(&stream, &chunk)| ChunkName { stream, chunk })
    }

    /// The fewest lines that say the same, without the header and the classes.
    pub(crate) fn into_entries(self) -> impl Iterator<Item = Entry> {
        let process = |(pid, name)| Entry::Process { pid, name };
        let thread = |((pid, tid), name)| Entry::Thread { pid, tid, name };
        let tally = |((source, marker), tally)| Entry::Tally { source, marker, tally };
        let overwritten = |(source, events)| Entry::Overwritten { source, events };
        let location = |(id, location)| Entry::Location { id, location };
        let stream = |(id, chunks)| Entry::Stream { id, chunks };
        let address =
            |((pid, address, since), location)| Entry::Address { pid, address, since, location };
        std::iter::once(Entry::Evicted { events: self.evicted })
            .chain(self.processes.into_iter().map(process))
            .chain(self.threads.into_iter().map(thread))
            .chain(self.tallies.into_iter().map(tally))
            .chain(self.overwritten.into_iter().map(overwritten))
            .chain(self.locations.into_iter().map(location))
            .chain(self.chunks.into_iter().map(stream))
            .chain(self.mappings.into_iter().map(Entry::Mapping))
            .chain(self.addresses.into_iter().map(address))
            .chain(self.sampling.map(Entry::Sampling))
            .chain(self.warnings.into_iter().map(Entry::Warning))
    }
}

fn parse_header(line: &[u8], path: &Path) -> Result<Header, Error> {
    let headless = || Error::Headless(path.to_owned());
    let mut line: serde_json::Value = serde_json::from_slice(line).map_err(|_| headless())?;
    let header = line.get_mut("header").ok_or_else(headless)?.take();
    // The version is read alone, since a newer header may differ in anything else.
    match header["format"].as_u64().and_then(|found| u32::try_from(found).ok()) {
        Some(found) if found > FORMAT => {
            Err(Error::Newer { path: path.to_owned(), found, known: FORMAT })
        }
        _ => serde_json::from_value(header).map_err(|_| headless()),
    }
}
