//! The tracks of the timeline, each described when it is first used.

use std::io;

use foldhash::HashMap;
use ust_analysis::{Catalog, MarkerId, ProcessKey, Thread};

use super::proto::{ProcessDescriptor, ThreadDescriptor, TracePacket, TrackDescriptor};
use super::sequence::Sequence;

/// Linux gives no process or thread an id this large.
const PID_LIMIT: u32 = 1 << 22;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Track<'a> {
    Process(ProcessKey),
    /// Instants, and the spans that nest like calls.
    Thread(Thread),
    /// One of the lines that the other spans of a name share.
    Row(ProcessKey, MarkerId, usize),
    /// A marker whose only field is a number.
    Gauge(ProcessKey, MarkerId),
    /// A context value.
    Counter(Thread, &'a str),
    Scheduling(Thread),
    Waits(Thread),
    Polls(Thread),
    /// What the thread did while it held others up.
    Culprit(Thread),
}

pub struct Tracks<'a> {
    catalog: &'a Catalog,
    uuids: HashMap<Track<'a>, u64>,
}

impl<'a> Tracks<'a> {
    pub fn new(catalog: &'a Catalog) -> Self {
        Self { catalog, uuids: HashMap::default() }
    }

    /// Perfetto knows one space of ids, so each further recording gets a range of its own.
    pub fn id(process: ProcessKey, id: u32) -> u32 {
        (process.recording % (i32::MAX as u32 / PID_LIMIT) * PID_LIMIT).wrapping_add(id)
    }

    pub fn uuid(&mut self, track: Track<'a>, sequence: &mut Sequence) -> io::Result<u64> {
        if let Some(&uuid) = self.uuids.get(&track) {
            return Ok(uuid);
        }
        let (parent, mut descriptor) = self.describe(track);
        descriptor.parent_uuid = parent.map(|parent| self.uuid(parent, sequence)).transpose()?;
        let uuid = sequence.fresh_id();
        descriptor.uuid = uuid;
        sequence.send(TracePacket {
            track_descriptor: Some(descriptor.into()),
            ..Default::default()
        })?;
        self.uuids.insert(track, uuid);
        Ok(uuid)
    }

    fn describe(&self, track: Track<'a>) -> (Option<Track<'a>>, TrackDescriptor) {
        let catalog = self.catalog;
        let named = |name: &str| TrackDescriptor { name: Some(name.into()), ..Default::default() };
        let counter = |name| TrackDescriptor { counter: Some(()), ..named(name) };
        match track {
            Track::Process(process) => {
                let mut process_name = catalog.process_name(process).map(str::to_owned);
                if catalog.has_many_hosts() || process.recording > 0 {
                    let (name, host) =
                        (process_name.unwrap_or_default(), &catalog.header(process).host);
                    process_name = Some(format!("{name} ({} on {host})", process.pid));
                }
                let pid = Self::id(process, process.pid) as i32;
                let process = Some(ProcessDescriptor { pid, process_name });
                (None, TrackDescriptor { process, ..Default::default() })
            }
            Track::Thread(thread @ Thread { process, tid }) => {
                let [pid, tid] = [process.pid, tid].map(|id| Self::id(process, id) as i32);
                let thread_name = catalog.thread_name(thread).map(str::to_owned);
                let thread = Some(ThreadDescriptor { pid, tid, thread_name });
                (Some(Track::Process(process)), TrackDescriptor { thread, ..Default::default() })
            }
            Track::Row(process, marker, _) => {
                (Some(Track::Process(process)), named(catalog.name(marker)))
            }
            Track::Gauge(process, marker) => {
                (Some(Track::Process(process)), counter(catalog.name(marker)))
            }
            Track::Counter(thread, name) => (Some(Track::Thread(thread)), counter(name)),
            Track::Scheduling(thread) => (Some(Track::Thread(thread)), named("scheduling")),
            Track::Waits(thread) => (Some(Track::Thread(thread)), named("waits")),
            Track::Polls(thread) => (Some(Track::Thread(thread)), named("polls")),
            Track::Culprit(thread) => (Some(Track::Thread(thread)), named("holding others up")),
        }
    }
}
