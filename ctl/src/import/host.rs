//! Writes the events of one host as a trace of ours.

use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use ust_ctf::account::{Gap, GapKind, Tallies, Tally, UNKNOWN_MARKER, Update};
use ust_ctf::journal::{Entry, FORMAT, Header};
use ust_ctf::{Repacker, Writer};
use uuid::Uuid;

use super::babeltrace::Event;
use super::event::{Flat, Layouts, Place};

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
    repacker: Repacker,
    layouts: Layouts,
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
            uuid,
            recording: uuid,
            name: environment.name.clone().unwrap_or_else(|| "imported".to_owned()),
            host: environment.host.clone(),
            epoch_offset_ns: start_ns.min(0),
            start_ts: start_ns.max(0) as u64,
            ..Header::default()
        };
        let writer = Writer::create(dir, header, Default::default(), &Default::default())?;
        Ok(Self {
            repacker: Repacker::new(writer),
            layouts: Layouts::default(),
            thread_names: HashMap::default(),
            named_processes: HashSet::default(),
            last_ts: start_ns.max(0) as u64,
            lost_events: 0,
            lacks_ids: false,
        })
    }

    fn ts(&self, ns: i64) -> u64 {
        ns.saturating_sub(self.repacker.writer.header().epoch_offset_ns).max(0) as u64
    }

    fn warn(&self, text: &str) {
        self.repacker.writer.account().apply(Update::Warning(text.to_owned()));
    }

    pub fn report_gap(&self, kind: GapKind, reason: impl Into<String>) {
        self.repacker.writer.account().apply(Update::Gap(Gap::new(kind, reason)));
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

        let (id, class) = self.layouts.class(event, &flat, self.repacker.writer.classes());
        let header = (*id, self.last_ts, tid);
        if !self.repacker.add((pid, cpu), header, |packet| flat.write(class, packet))? {
            let (marker, ts) = (class.name.clone(), self.last_ts);
            self.warn(&format!("events of {marker} that are larger than 1 MiB count as dropped"));
            self.repacker.writer.account().apply(Update::Lost { marker, events: 1, ts });
        }
        Ok(())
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
            self.repacker.writer.note(&Entry::Process { pid, name: name.clone() });
        }
        if tid != 0 && thread_name.is_some() {
            self.repacker.writer.note(&Entry::Thread { pid, tid, name });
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
        self.repacker.writer.account().apply(Update::Tallies {
            producer: Repacker::COUNTER,
            tallies,
            during,
        });
    }

    pub fn finish(self) -> Result<()> {
        Ok(self.repacker.finish()?)
    }
}
