//! Encodes the sampler's events as packets, and accounts for those that are lost.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use ust_abi::pattern::REDACTED;
use ust_ctf::account::Update;
use ust_ctf::{Class, ClassId, Field, Origin, Packet, Producer, Scalar, Sink, Type};

use crate::event::Sampling;
use crate::kernel::{self, record::Stamp};
use crate::locations::Stack;
use crate::request::Plan;
use crate::waits::call::Call;

const PACKET_LEN: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Sample,
    Faults,
    SwitchIn,
    SwitchOut,
    Wait,
    Run,
}

const KINDS: [Kind; 6] =
    [Kind::Sample, Kind::Faults, Kind::SwitchIn, Kind::SwitchOut, Kind::Wait, Kind::Run];

impl Kind {
    /// `None` if the plan has no such events. `docs/trace-format.md` says what the fields mean.
    fn class(self, plan: &Plan) -> Option<Class> {
        let field = |name: &str, ty| Field { name: name.to_owned(), ty, optional: false };
        let scalar = |name, scalar| field(name, Type::Scalar(scalar));
        let time = |name| scalar(name, Scalar::Duration);
        let stack = || field("stack", Type::List(Scalar::U32));
        let sample = || vec![scalar("period", Scalar::U64), scalar("ip", Scalar::Pointer), stack()];
        let sampled = plan.sampling.map(Sampling::marker);
        let (name, fields) = match self {
            Self::Sample => (sampled.as_deref()?, sample()),
            Self::Faults if plan.faults => ("sched/faults", sample()),
            Self::SwitchIn if plan.switches => ("sched/switch_in", vec![]),
            Self::SwitchOut if plan.switches => {
                ("sched/switch_out", vec![scalar("preempted", Scalar::Bool)])
            }
            Self::Wait if plan.waits => {
                let fields = vec![
                    time("duration"),
                    time("ready"),
                    field("call", Type::Text),
                    field("object", Type::Text),
                    scalar("address", Scalar::Pointer),
                    scalar("holder", Scalar::U32),
                    scalar("waker_pid", Scalar::U32),
                    scalar("waker_tid", Scalar::U32),
                    scalar("timed_out", Scalar::Bool),
                    stack(),
                ];
                ("sched/wait", fields)
            }
            Self::Run if plan.waits && !plan.has_perf => {
                ("sched/run", vec![time("duration"), time("ready")])
            }
            _ => return None,
        };
        Some(Class { name: name.to_owned(), fields, ..Class::default() })
    }
}

/// A wait that has ended, or the part of one up to now.
pub struct Wait<'a> {
    pub end: Stamp,
    pub duration: u64,
    /// For this much, at its end, the thread had been woken and lacked only a CPU.
    pub ready: u64,
    /// A process and a thread.
    pub waker: Option<(u32, u32)>,
    pub timed_out: bool,
    pub call: &'a Call,
    pub stack: &'a Stack,
}

/// A time throughout which a thread was seen runnable.
pub struct Run {
    pub end: Stamp,
    pub duration: u64,
    /// For this much of it, the thread lacked a CPU.
    pub ready: u64,
}

/// Events, by [`Kind`].
type Counts = [u64; KINDS.len()];

/// The events of one process on one CPU. Its waits are on none.
struct Stream {
    packet: Packet,
    pending: Counts,
}

impl Stream {
    fn flush(&mut self, sink: &dyn Sink, lost: &mut Counts) {
        let (pending, events) =
            (std::mem::take(&mut self.pending), u64::from(self.packet.events()));
        if events == 0 {
            return;
        }
        self.packet.covers = self.packet.covers.end..self.packet.covers.end + events;
        if !sink.append(&mut self.packet) {
            lost.iter_mut().zip(pending).for_each(|(lost, pending)| *lost += pending);
        }
        self.packet.reset(self.packet.origin(), self.packet.last_ts());
    }
}

pub struct Output {
    sink: Arc<dyn Sink>,
    /// Each sampler of a trace is a producer of its own.
    producer: Producer,
    /// By [`Kind`], with the name under which lost ones are counted.
    classes: [Option<(ClassId, String)>; KINDS.len()],
    streams: HashMap<(u32, Option<u32>), Stream>,
    next_source: u64,
    /// Since the last flush.
    lost: Counts,
    redacts_objects: bool,
}

impl Output {
    pub fn new(sink: Arc<dyn Sink>, plan: &Plan) -> Self {
        let classes = KINDS.map(|kind| {
            let class = kind.class(plan)?;
            // The kernel does not say which way a lost switch went.
            let is_switch = matches!(kind, Kind::SwitchIn | Kind::SwitchOut);
            let name = if is_switch { "sched/switch".to_owned() } else { class.name.clone() };
            Some((sink.classes().intern(class), name))
        });
        let (streams, next_source, lost) = Default::default();
        Self {
            sink,
            producer: Producer::from_key(kernel::now()),
            classes,
            streams,
            next_source,
            lost,
            redacts_objects: plan.redacts_objects,
        }
    }

    /// Begins an event.
    fn event(&mut self, kind: Kind, stamp: Stamp, cpu: Option<u32>) -> Option<&mut Packet> {
        let class = self.classes[kind as usize].as_ref()?.0;
        let stream = self.streams.entry((stamp.pid, cpu)).or_insert_with(|| {
            self.next_source += 1;
            let origin =
                Origin { source: self.producer.source(self.next_source), pid: stamp.pid, cpu };
            Stream { packet: Packet::new(origin), pending: Counts::default() }
        });
        if stream.packet.size() >= PACKET_LEN {
            stream.flush(&*self.sink, &mut self.lost);
        }
        stream.packet.event(class, stamp.ts, stamp.tid);
        stream.pending[kind as usize] += 1;
        Some(&mut stream.packet)
    }

    pub fn sample(
        &mut self,
        kind: Kind,
        sampling: Sampling,
        stamp: Stamp,
        cpu: u32,
        ip: u64,
        stack: &Stack,
    ) {
        let Some(packet) = self.event(kind, stamp, Some(cpu)) else { return };
        packet.word(sampling.period());
        packet.word(ip);
        packet.list(stack.as_flattened(), 4);
    }

    pub fn switch_in(&mut self, stamp: Stamp, cpu: u32) {
        self.event(Kind::SwitchIn, stamp, Some(cpu));
    }

    pub fn switch_out(&mut self, stamp: Stamp, cpu: u32, preempted: bool) {
        if let Some(packet) = self.event(Kind::SwitchOut, stamp, Some(cpu)) {
            packet.scalar(preempted.into(), 1);
        }
    }

    pub fn wait(&mut self, Wait { end, duration, ready, waker, timed_out, call, stack }: Wait<'_>) {
        // A futex has no name: its object only says whether other processes can wake it.
        let is_named = !call.object.is_empty() && call.name != "futex";
        let is_redacted = self.redacts_objects && is_named;
        let Some(packet) = self.event(Kind::Wait, end, None) else { return };
        packet.word(duration);
        packet.word(ready);
        packet.text(call.name.as_bytes());
        packet.text(if is_redacted { REDACTED.as_bytes() } else { &call.object });
        packet.word(call.address);
        let (waker_pid, waker_tid) = waker.unwrap_or_default();
        for id in [call.holder.unwrap_or(0), waker_pid, waker_tid] {
            packet.scalar(id.into(), 4);
        }
        packet.scalar(timed_out.into(), 1);
        packet.list(stack.as_flattened(), 4);
    }

    pub fn run(&mut self, Run { end, duration, ready }: Run) {
        let Some(packet) = self.event(Kind::Run, end, None) else { return };
        packet.word(duration);
        packet.word(ready);
    }

    pub fn lose(&mut self, kind: Kind, count: u64) {
        self.lost[kind as usize] += count;
    }

    /// Hands over all that is pending, and ends the streams of the processes that are not live.
    pub fn flush(&mut self, now: u64, is_live: impl Fn(u32) -> bool) {
        self.streams.retain(|&(pid, _), stream| {
            stream.flush(&*self.sink, &mut self.lost);
            let live = is_live(pid);
            if !live {
                self.sink.close(stream.packet.origin().source);
            }
            live
        });
        let mut by_marker = BTreeMap::<&str, u64>::new();
        for (class, lost) in self.classes.iter().zip(std::mem::take(&mut self.lost)) {
            if let Some((_, name)) = class.as_ref().filter(|_| lost > 0) {
                *by_marker.entry(name).or_default() += lost;
            }
        }
        for (marker, events) in by_marker {
            self.sink.account(Update::Lost { marker: marker.to_owned(), events, ts: now });
        }
    }
}
