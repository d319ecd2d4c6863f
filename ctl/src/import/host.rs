//! Writes the events of one host as a trace of ours.

use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use ust_ctf::account::{Gap, GapKind, Tallies, Tally, UNKNOWN_MARKER, Update};
use ust_ctf::journal::{Entry, FORMAT, Header};
use ust_ctf::{Origin, Packet, Producer, Writer};
use uuid::Uuid;

use super::babeltrace::Event;
use super::event::{Flat, Layouts, Place};

/// The packets are written when they hold this many bytes together.
const HELD_BYTES: usize = 4 << 20;
/// The account knows the foreign tracer as this producer. Each packet is of a later one.
const TRACER: Producer = Producer::from_key(0);

/// What a foreign trace's metadata says of all its events.
#[derive(Clone, Default)]
pub struct Environment {
    pub host: String,
    pub name: Option<String>,
    /// With LTTng's buffers for each process.
    pub pid: Option<u32>,
    pub program: Option<String>,
}

pub struct HostTrace {
    writer: Writer,
    layouts: Layouts,
    /// By process and CPU.
    packets: HashMap<(u32, Option<u32>), Packet>,
    held_bytes: usize,
    packets_begun: u64,
    /// As they were last noted, by process and thread.
    thread_names: HashMap<(u32, u32), Vec<u8>>,
    named_processes: HashSet<u32>,
    last_ts: u64,
    lost_events: u64,
    lacks_ids: bool,
}

impl HostTrace {
    /// No event is earlier than `start_ns`.
    pub fn create(dir: &Path, environment: &Environment, start_ns: i64) -> Result<Self> {
        let uuid = Uuid::new_v4();
        let header = Header {
            format: FORMAT,
            ctf: Default::default(),
            uuid,
            recording: uuid,
            snapshot: false,
            closing: false,
            name: environment.name.clone().unwrap_or_else(|| "imported".to_owned()),
            host: environment.host.clone(),
            epoch_offset_ns: start_ns.min(0),
            start_ts: start_ns.max(0) as u64,
            options: None,
        };
        Ok(Self {
            writer: Writer::create(dir, header, Default::default(), &Default::default())?,
            layouts: Layouts::default(),
            packets: HashMap::default(),
            held_bytes: 0,
            packets_begun: 0,
            thread_names: HashMap::default(),
            named_processes: HashSet::default(),
            last_ts: start_ns.max(0) as u64,
            lost_events: 0,
            lacks_ids: false,
        })
    }

    fn ts(&self, ns: i64) -> u64 {
        ns.saturating_sub(self.writer.header().epoch_offset_ns).max(0) as u64
    }

    fn warn(&self, text: &str) {
        self.writer.account().apply(Update::Warning(text.to_owned()));
    }

    pub fn report_gap(&self, kind: GapKind, reason: impl Into<String>) {
        self.writer.account().apply(Update::Gap(Gap::new(kind, reason)));
    }

    pub fn add(&mut self, event: &Event<'_>, environment: &Environment) -> Result<()> {
        self.last_ts = event.ns.map_or(self.last_ts + 1, |ns| self.ts(ns));
        if event.ns.is_none() {
            self.warn("the imported trace has events without a time, which were put 1 ns apart");
        }
        let flat = Flat::new(event);
        let Place { pid, tid, cpu, thread_name } = flat.place;
        let (pid, tid) = (pid.or(environment.pid).unwrap_or(0), tid.unwrap_or(0));
        if pid == 0 && tid == 0 && !std::mem::replace(&mut self.lacks_ids, true) {
            self.warn("the imported trace does not say which process and thread made some events; LTTng does after `lttng add-context -u -t vpid -t vtid`");
        }
        self.name(pid, tid, thread_name, environment);

        let (id, class) = self.layouts.class(event, &flat, self.writer.classes());
        let packet = self.packets.entry((pid, cpu)).or_insert_with(|| {
            self.packets_begun += 1;
            Packet::new(Origin {
                source: Producer::from_key(self.packets_begun).source(0),
                pid,
                cpu,
            })
        });
        let before = packet.size();
        if !packet.try_event(*id, self.last_ts, tid, |packet| flat.write(class, packet)) {
            let (marker, ts) = (class.name.clone(), self.last_ts);
            self.warn(&format!("events of {marker} that are larger than 1 MiB count as dropped"));
            self.writer.account().apply(Update::Lost { marker, events: 1, ts });
            return Ok(());
        }
        self.held_bytes += packet.size() - before;
        if self.held_bytes >= HELD_BYTES { self.flush() } else { Ok(()) }
    }

    fn name(&mut self, pid: u32, tid: u32, thread_name: Option<&[u8]>, environment: &Environment) {
        let Some(name) = thread_name.or(environment.program.as_deref().map(str::as_bytes)) else {
            return;
        };
        // Without an id, the name would be given to the events of other programs.
        if pid.max(tid) == 0
            || self.thread_names.get(&(pid, tid)).is_some_and(|known| known == name)
        {
            return;
        }
        self.thread_names.insert((pid, tid), name.to_owned());
        let name = String::from_utf8_lossy(name).into_owned();
        if pid != 0 && (self.named_processes.insert(pid) || pid == tid) {
            self.writer.note(&Entry::Process { pid, name: name.clone() });
        }
        if tid != 0 && thread_name.is_some() {
            self.writer.note(&Entry::Thread { pid, tid, name });
        }
    }

    pub fn lose_events(&mut self, count: Option<u64>, during: Option<Range<i64>>) {
        let Some(count) = count else {
            return self.report_gap(
                GapKind::LostBeforeImport,
                "its tracer may have lost events, and did not count them",
            );
        };
        self.lost_events = self.lost_events.saturating_add(count);
        let tallies =
            Tallies::from([(UNKNOWN_MARKER.to_owned(), Tally::of_dropped(self.lost_events))]);
        let during =
            during.map_or(self.last_ts..self.last_ts, |it| self.ts(it.start)..self.ts(it.end));
        self.writer.account().apply(Update::Tallies { producer: TRACER, tallies, during });
    }

    fn flush(&mut self) -> Result<()> {
        let mut packets =
            Vec::from_iter(self.packets.drain().map(|it| it.1).filter(|it| it.events() > 0));
        packets.sort_by_key(Packet::first_ts);
        for mut packet in packets {
            packet.covers = 0..packet.events().into();
            self.writer.append(&mut packet)?;
            self.writer.close(packet.origin().source);
            self.writer.forget(packet.origin().source);
        }
        self.held_bytes = 0;
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        self.flush()?;
        Ok(self.writer.finish()?)
    }
}
