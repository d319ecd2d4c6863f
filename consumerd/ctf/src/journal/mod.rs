//! What a trace knows of its events: their classes, and the names of processes, threads and code.
//! It is one JSON object on each line, and only grows.

mod format_1;
mod load;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub(crate) use self::load::{Lines, Loaded, load};
use crate::class::Class;

/// The version of the trace format that this build writes.
pub const FORMAT: u32 = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum CtfVersion {
    #[default]
    #[serde(rename = "1.8")]
    V1_8,
    #[serde(rename = "2")]
    V2,
}

/// The first line.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub format: u32,
    pub ctf: CtfVersion,
    pub uuid: Uuid,
    /// Shared by the snapshots of one recording.
    pub recording: Uuid,
    /// Other snapshots of the recording may hold some of the same events.
    pub snapshot: bool,
    /// The snapshot has the rings as they were when their processes ended or the recording stopped.
    #[serde(default)]
    pub closing: bool,
    pub name: String,
    pub host: String,
    /// Wall-clock time less `CLOCK_MONOTONIC`, in nanoseconds.
    pub epoch_offset_ns: i64,
    /// When recording began.
    pub start_ts: u64,
    /// The options that decide which events it holds, as they were when it began. `None` in format 1.
    #[serde(default)]
    pub options: Option<Vec<String>>,
    /// Its packets hold compressed blocks. It has no CTF metadata, since it is not CTF.
    #[serde(default)]
    pub compressed: bool,
    /// An export has cut it out of a recording, and has not counted what it left out.
    #[serde(default)]
    pub cut: bool,
}

impl Header {
    pub fn wall_ns(&self, ts: u64) -> i64 {
        self.epoch_offset_ns.wrapping_add_unsigned(ts)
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
    /// For a place that is unresolved: the addresses, as linked, of the function around it, or of its
    /// page where not even that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub range: Option<(u64, u64)>,
}

impl Location {
    pub fn image_name(&self) -> &str {
        self.image.rsplit('/').next().unwrap_or_default()
    }

    /// Such as `[libz.so.1+0x3a10..0x3f00]`, for a place that has a range in place of a name.
    pub fn range_name(&self) -> Option<String> {
        let (start, end) = self.range?;
        Some(format!("[{}+{start:#x}..{end:#x}]", self.image_name()))
    }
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

/// For what time the trace has all that a sampler saw of the threads, and what it could see.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Coverage {
    pub since: u64,
    /// `None` until the sampler has finished.
    pub until: Option<u64>,
    pub switches: bool,
    pub waits: bool,
    /// Samples were taken in the kernel too.
    pub kernel: bool,
    /// Why the waits of some process have no stacks, and the way to get them.
    pub refusal: Option<String>,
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
    Coverage(Coverage),
}

impl Entry {
    /// The process that it is about.
    pub(crate) fn process(&self) -> Option<u32> {
        match self {
            Self::Process { pid, .. } | Self::Thread { pid, .. } | Self::Address { pid, .. } => {
                Some(*pid)
            }
            Self::Mapping(mapping) => Some(mapping.pid),
            Self::Header(_)
            | Self::Class { .. }
            | Self::Location { .. }
            | Self::Sampling(_)
            | Self::Coverage(_) => None,
        }
    }
}

/// The journal, with each replaced line gone.
#[derive(Clone, Debug)]
pub struct Journal {
    pub header: Header,
    pub classes: BTreeMap<u32, Arc<Class>>,
    pub processes: BTreeMap<u32, String>,
    /// By process and thread id.
    pub threads: BTreeMap<(u32, u32), String>,
    pub locations: BTreeMap<u32, Location>,
    pub mappings: Vec<Mapping>,
    /// By process, address and time. See [`Journal::location_at`].
    addresses: BTreeMap<(u32, u64, u64), u32>,
    pub sampling: Option<Sampling>,
    /// By [`Coverage::since`]. A trace that was stopped and started again has several.
    pub coverage: BTreeMap<u64, Coverage>,
    /// The offsets of lines that make no sense.
    pub(crate) damaged: Vec<u64>,
}

impl Journal {
    /// The id of the location that `address` meant to process `pid` at the time `ts`.
    pub fn location_at(&self, pid: u32, address: u64, ts: u64) -> Option<u32> {
        let latest = self.addresses.range((pid, address, 0)..=(pid, address, ts)).next_back();
        latest.map(|(_, &location)| location)
    }

    /// What it says of the processes that are `wanted`, and of none in particular. The header and the
    /// classes are left out.
    pub fn names(&self, wanted: impl Fn(u32) -> bool) -> impl Iterator<Item = Entry> {
        let processes = self.processes.clone().into_iter();
        let threads = self.threads.clone().into_iter();
        let locations = self.locations.clone().into_iter();
        let address =
            |(&(pid, address, since), &location)| Entry::Address { pid, address, since, location };
        (processes.map(|(pid, name)| Entry::Process { pid, name }))
            .chain(threads.map(|((pid, tid), name)| Entry::Thread { pid, tid, name }))
            .chain(locations.map(|(id, location)| Entry::Location { id, location }))
            .chain(self.mappings.iter().cloned().map(Entry::Mapping))
            .chain(self.addresses.iter().map(address))
            .chain(self.sampling.clone().map(Entry::Sampling))
            .chain(self.coverage.values().cloned().map(Entry::Coverage))
            .filter(move |entry| entry.process().is_none_or(&wanted))
    }

    pub(crate) fn new(header: Header) -> Self {
        Self {
            header,
            classes: BTreeMap::new(),
            processes: BTreeMap::new(),
            threads: BTreeMap::new(),
            locations: BTreeMap::new(),
            mappings: Vec::new(),
            addresses: BTreeMap::new(),
            sampling: None,
            coverage: BTreeMap::new(),
            damaged: Vec::new(),
        }
    }

    /// Says whether the journal may take more memory for it. A name that replaces another often does not.
    fn apply(&mut self, entry: Entry) -> bool {
        match entry {
            Entry::Header(_) => false,
            Entry::Class { id, mut class } => {
                // Parsing leaves spare room, which adds up over many classes.
                Arc::make_mut(&mut class).fields.shrink_to_fit();
                self.classes.insert(id, class);
                true
            }
            Entry::Process { pid, name } => {
                let len = name.len();
                self.processes.insert(pid, name).is_none_or(|old| old.len() < len)
            }
            Entry::Thread { pid, tid, name } => {
                let len = name.len();
                self.threads.insert((pid, tid), name).is_none_or(|old| old.len() < len)
            }
            Entry::Location { id, location } => {
                self.locations.insert(id, location);
                true
            }
            Entry::Mapping(mapping) => {
                self.mappings.push(mapping);
                true
            }
            Entry::Address { pid, address, since, location } => {
                self.addresses.insert((pid, address, since), location).is_none()
            }
            Entry::Sampling(sampling) => self.sampling.replace(sampling).is_none(),
            Entry::Coverage(coverage) => {
                self.coverage.insert(coverage.since, coverage);
                true
            }
        }
    }
}
