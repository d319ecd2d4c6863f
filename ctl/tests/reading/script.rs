//! Writes a trace from a script of events.

use std::collections::BTreeMap;
use std::sync::Arc;

use tempfile::TempDir;
use ust_ctf::account::Update;
use ust_ctf::journal::{Entry, FORMAT, Header, Location, SourceFrame};
use ust_ctf::{Class, Field, Origin, Packet, Role, Scalar, Source, Type, Writer};
use uuid::Uuid;

pub const PID: u32 = 40;
/// 2023-11-14T22:13:20Z.
pub const EPOCH: i64 = 1_700_000_000_000_000_000;
pub const US: u64 = 1000;
pub const MS: u64 = 1000 * US;

/// A field's type and value.
#[derive(Clone, Copy)]
pub enum Arg<'a> {
    Bits(Scalar, u64),
    Text(&'a [u8]),
    List(Scalar, &'a [u8]),
    /// Of `Red = 1` and `Green = -2`.
    Colour(i64),
}

pub type Fields<'a> = &'a [(&'a str, Arg<'a>)];

pub fn number(value: u64) -> Arg<'static> {
    Arg::Bits(Scalar::U64, value)
}

pub fn flag(value: bool) -> Arg<'static> {
    Arg::Bits(Scalar::Bool, value.into())
}

/// One value of each type, at the edge of its range where it has one.
pub const EVERY_TYPE: Fields = &[
    ("u8", Arg::Bits(Scalar::U8, 255)),
    ("u16", Arg::Bits(Scalar::U16, 65535)),
    ("u32", Arg::Bits(Scalar::U32, u32::MAX as u64)),
    ("u64", Arg::Bits(Scalar::U64, u64::MAX)),
    ("i8", Arg::Bits(Scalar::I8, 0x80)),
    ("i16", Arg::Bits(Scalar::I16, 0x8000)),
    ("i32", Arg::Bits(Scalar::I32, 0x8000_0000)),
    ("i64", Arg::Bits(Scalar::I64, 1 << 63)),
    ("f32", Arg::Bits(Scalar::F32, 0.25f32.to_bits() as u64)),
    ("f64", Arg::Bits(Scalar::F64, (-1.5f64).to_bits())),
    ("yes", Arg::Bits(Scalar::Bool, 1)),
    ("at", Arg::Bits(Scalar::Pointer, 0xdead_beef)),
    ("took", Arg::Bits(Scalar::Duration, 1500)),
    ("text", Arg::Text("größe".as_bytes())),
    ("shorts", Arg::List(Scalar::I16, &[1, 0, 0xFF, 0xFF])),
    ("colour", Arg::Colour(-2)),
];

/// Each thread has a source of its own, so a script need only keep each thread in order.
pub struct Script {
    dir: TempDir,
    writer: Writer,
    packets: BTreeMap<u32, Packet>,
    /// The thread of the events that follow.
    pub tid: u32,
    /// Their time.
    pub ts: u64,
}

impl Script {
    pub fn new() -> Self {
        Self::with(|_| ())
    }

    pub fn with(adjust: impl FnOnce(&mut Header)) -> Self {
        let mut header = Header {
            format: FORMAT,
            uuid: Uuid::new_v4(),
            recording: Uuid::new_v4(),
            name: "auto".into(),
            host: "alpha".into(),
            epoch_offset_ns: EPOCH,
            ..Header::default()
        };
        adjust(&mut header);
        let dir = tempfile::tempdir().unwrap();
        let writer = Writer::create(dir.path(), header, Arc::default(), &Default::default());
        Self { dir, writer: writer.unwrap(), packets: BTreeMap::new(), tid: PID, ts: 0 }
    }

    pub fn at(&mut self, ts: u64) -> &mut Self {
        self.ts = ts;
        self
    }

    pub fn after(&mut self, ns: u64) -> &mut Self {
        self.at(self.ts + ns)
    }

    pub fn on(&mut self, tid: u32) -> &mut Self {
        self.tid = tid;
        self
    }

    /// An event of any class. `words` are its span id, parent id, mask and context.
    pub fn event(&mut self, mut class: Class, words: &[u64], fields: Fields) -> &mut Self {
        let ty = |arg| match arg {
            Arg::Bits(scalar, _) => Type::Scalar(scalar),
            Arg::Text(_) => Type::Text,
            Arg::List(scalar, _) => Type::List(scalar),
            Arg::Colour(_) => Type::Enum(vec![("Red".into(), 1..=1), ("Green".into(), -2..=-2)]),
        };
        class.fields = fields
            .iter()
            .map(|&(name, arg)| Field { name: name.into(), ty: ty(arg), optional: false })
            .collect();
        if self.packets.get(&self.tid).is_some_and(|packet| packet.size() > 16 << 10) {
            self.flush();
        }
        let origin = Origin { source: Source(self.tid.into()), pid: PID, cpu: Some(0) };
        let packet = self.packets.entry(self.tid).or_insert_with(|| Packet::new(origin));
        packet.event(self.writer.classes().intern(class), self.ts, self.tid);
        words.iter().for_each(|&word| packet.word(word));
        for (_, arg) in fields {
            match *arg {
                Arg::Bits(scalar, bits) => packet.scalar(bits, scalar.width()),
                Arg::Text(bytes) => packet.text(bytes),
                Arg::List(scalar, bytes) => packet.list(bytes, scalar.width()),
                Arg::Colour(value) => packet.word(value as u64),
            }
        }
        self
    }

    /// Ends the present thread's packet.
    pub fn flush(&mut self) {
        self.writer.append(&mut self.packets.remove(&self.tid).unwrap()).unwrap();
    }

    pub fn mark(&mut self, name: &str, fields: Fields) -> &mut Self {
        self.event(class(name), &[], fields)
    }

    /// `ids` are the span's id, then its parent's if it has one.
    pub fn begin(&mut self, name: &str, ids: &[u64], fields: Fields) -> &mut Self {
        let class = Class { role: Role::Begin, has_parent: ids.len() > 1, ..class(name) };
        self.event(class, ids, fields)
    }

    pub fn end(&mut self, name: &str, id: u64) -> &mut Self {
        self.event(Class { role: Role::End, ..class(name) }, &[id], &[])
    }

    /// The thread is off the CPU for `ns`.
    pub fn switch(&mut self, preempted: bool, ns: u64) -> &mut Self {
        self.mark("sched/switch_out", &[("preempted", flag(preempted))]);
        self.after(ns).mark("sched/switch_in", &[])
    }

    /// Names the locations 0, 1, ... Each has its functions, innermost inlined one first.
    pub fn locations(&mut self, locations: &[&[&str]]) -> &mut Self {
        for (id, functions) in (0..).zip(locations) {
            let frame = |&name: &&str| SourceFrame { function: name.into(), ..Default::default() };
            let frames = functions.iter().map(frame).collect();
            let location =
                Location { image: "/bin/app".into(), offset: id.into(), frames, range: None };
            self.note(Entry::Location { id, location });
        }
        self
    }

    /// `stack` is locations, leaf first.
    pub fn sample(&mut self, stack: &[u32]) -> &mut Self {
        let bytes: Vec<_> = stack.iter().flat_map(|id| id.to_le_bytes()).collect();
        let (ip, stack) = (Arg::Bits(Scalar::Pointer, 1), Arg::List(Scalar::U32, &bytes));
        self.mark("perf/cpu-clock", &[("period", number(MS)), ("ip", ip), ("stack", stack)])
    }

    /// Names the process and the present thread.
    pub fn names(&mut self, process: &str, thread: &str) -> &mut Self {
        self.note(Entry::Process { pid: PID, name: process.into() });
        self.note(Entry::Thread { pid: PID, tid: self.tid, name: thread.into() })
    }

    pub fn note(&mut self, entry: Entry) -> &mut Self {
        self.writer.note(&entry);
        self
    }

    pub fn account(&mut self, update: Update) -> &mut Self {
        self.writer.account().apply(update);
        self
    }

    pub fn dropped(&mut self, marker: &str, events: u64) -> &mut Self {
        self.account(Update::Lost { marker: marker.into(), events, ts: self.ts })
    }

    pub fn finish(mut self) -> TempDir {
        self.packets.values_mut().for_each(|packet| self.writer.append(packet).unwrap());
        self.writer.finish().unwrap();
        self.dir
    }
}

pub fn class(name: &str) -> Class {
    Class { name: name.into(), ..Class::default() }
}

/// A number below `limit` that looks random, and is the same on every run.
pub fn scatter(seed: u64, limit: u64) -> u64 {
    let mixed = (seed + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    ((mixed ^ mixed >> 29).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) % limit
}
