//! The thread that puts a recording's events in time order, for `--where` and for a listener.
//!
//! With `--where` it stands between the followers and the output, which gets only what it keeps.
//! Otherwise the output has each packet already, and the relay a copy.

use std::sync::Weak;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ust_capture::{clock, count_refused};
use ust_ctf::journal::{Coverage, Entry};
use ust_ctf::{Event, Merger, Origin, Packet, Producer, Sink};
use ust_requests::{ClassTable, EventLog, Keeper};

use super::Recording;

/// When the relay is slow these fill up, then the rings do, and the program counts drops.
const PACKETS_IN_FLIGHT: usize = 16;
const TICK: Duration = Duration::from_millis(20);
/// Lets a process that is just joining, or a writer that is just finishing, keep its place.
const LIVE_LAG_NS: u64 = 30_000_000;
const LAG_NS: u64 = 200_000_000;
/// Beyond this, it no longer waits for a follower that has fallen behind.
const UNORDERED_BYTES: usize = 64 << 20;
/// The kept events are stored so often, or when they take so much memory.
const STORING: Duration = Duration::from_millis(300);
const UNSTORED_BYTES: usize = 8 << 20;
/// `--max-size` always has room for packets of this size.
const PACKET_BYTES: usize = 64 << 10;

/// Is told of a recording's events, on a thread that it may block.
pub trait Listener: Send {
    /// In time order; with `--where`, a request at a time.
    fn event(&mut self, event: &Event<'_>, recording: &Recording);

    /// Comes for the name of each process and thread, before its events.
    fn note(&mut self, _: &Entry) {}

    /// Comes after each batch of events, and many times a second even if there are none.
    fn tick(&mut self, recording: &Recording);

    /// Comes after the last event.
    fn finish(&mut self, _: &Recording) {}
}

enum Message {
    Packet(Packet),
    Entry(Entry),
    /// Give everything out, and then drop the sender.
    Finish(SyncSender<()>),
}

pub struct Relay {
    sender: SyncSender<Message>,
    /// It decides what the output gets.
    pub is_keeping: bool,
}

impl Relay {
    pub fn start(
        recording: Weak<Recording>,
        keeper: Option<Keeper>,
        listener: Option<Box<dyn Listener>>,
    ) -> Result<Self> {
        let (sender, messages) = mpsc::sync_channel(PACKETS_IN_FLIGHT);
        let is_keeping = keeper.is_some();
        let kept = Kept { listener, is_stored: is_keeping, ..Kept::default() };
        let worker = Worker {
            merger: Merger::default(),
            keeper,
            kept,
            stored_at: Instant::now(),
            recorded_until: 0,
            has_warned: false,
        };
        let thread = std::thread::Builder::new().name("relay".to_owned());
        thread.spawn(move || worker.run(&recording, &messages)).context("cannot start a thread")?;
        Ok(Self { sender, is_keeping })
    }

    /// Says whether the relay is still there.
    pub fn send(&self, packet: &Packet) -> bool {
        self.sender.send(Message::Packet(packet.clone())).is_ok()
    }

    pub fn note(&self, entry: Entry) {
        _ = self.sender.send(Message::Entry(entry));
    }

    /// Returns once all that was sent has been given out. More may still be sent.
    pub fn finish(&self) {
        let (done, wait) = mpsc::sync_channel(0);
        _ = self.sender.send(Message::Finish(done));
        _ = wait.recv();
    }
}

struct Worker {
    merger: Merger,
    keeper: Option<Keeper>,
    kept: Kept,
    stored_at: Instant,
    /// The trace was still running at this time, so a span with no end has lasted until then.
    recorded_until: u64,
    has_warned: bool,
}

/// Takes the events that come through.
#[derive(Default)]
struct Kept {
    listener: Option<Box<dyn Listener>>,
    is_stored: bool,
    unstored: EventLog,
    classes: ClassTable,
}

impl Worker {
    fn run(mut self, recording: &Weak<Recording>, messages: &Receiver<Message>) {
        loop {
            // It is read before the channel is emptied, so all that it speaks for is in hand.
            let watermark = recording.upgrade().map_or(0, |recording| recording.watermark());
            let (deadline, mut taken) = (Instant::now() + TICK, 0);
            while taken <= PACKETS_IN_FLIGHT || Instant::now() < deadline {
                let message =
                    messages.recv_timeout(deadline.saturating_duration_since(Instant::now()));
                match (message, recording.upgrade()) {
                    (Ok(message), Some(recording)) => self.receive(message, &recording),
                    (Err(RecvTimeoutError::Disconnected), _) => return,
                    _ => break,
                }
                taken += 1;
            }
            let Some(recording) = recording.upgrade() else { continue };
            let lag_ns = if recording.output.is_live() { LIVE_LAG_NS } else { LAG_NS };
            let has_room = self.merger.bytes() < UNORDERED_BYTES;
            if !has_room && !std::mem::replace(&mut self.has_warned, true) {
                recording.warn(
                    "the recorder fell too far behind some process to put all events in order, so requests may be split or misjudged".to_owned(),
                );
            }
            if recording.has_members() {
                self.recorded_until = self.recorded_until.max(watermark.saturating_sub(lag_ns));
            }
            let due = if has_room { watermark } else { clock::now() }.saturating_sub(lag_ns);
            self.release(due, &recording);
            if let Some(keeper) = &mut self.keeper {
                keeper.advance(due, &mut |event| self.kept.add(event, &recording));
            }
            self.kept.listener.iter_mut().for_each(|listener| listener.tick(&recording));
            if self.stored_at.elapsed() >= STORING {
                self.store(&recording);
            }
        }
    }

    fn receive(&mut self, message: Message, recording: &Recording) {
        match (message, &mut self.keeper) {
            (Message::Packet(packet), _) => self.merger.push(recording.classes(), packet),
            (Message::Entry(Entry::Coverage(whole)), Some(keeper)) => keeper.add_coverage(whole),
            (Message::Entry(entry), _) => {
                self.kept.listener.iter_mut().for_each(|it| it.note(&entry))
            }
            (Message::Finish(_done), _) => {
                self.release(u64::MAX, recording);
                if let Some(keeper) = &mut self.keeper {
                    keeper
                        .finish(self.recorded_until, &mut |event| self.kept.add(event, recording));
                }
                self.store(recording);
                if let Some(listener) = &mut self.kept.listener {
                    listener.tick(recording);
                    listener.finish(recording);
                }
            }
        }
    }

    fn release(&mut self, due: u64, recording: &Recording) {
        let mut keep = |event: &Event<'_>| self.kept.add(event, recording);
        match &mut self.keeper {
            Some(keeper) => self.merger.release(due, |event| keeper.add(event, &mut keep)),
            None => self.merger.release(due, keep),
        }
    }

    fn store(&mut self, recording: &Recording) {
        self.stored_at = Instant::now();
        let Some(keeper) = &mut self.keeper else { return };
        self.kept.store(recording);
        keeper.take_updates(clock::now()).into_iter().for_each(|update| recording.account(update));
        let note = |coverage: Coverage| {
            _ = recording.check(recording.output.note(&Entry::Coverage(coverage)))
        };
        keeper.take_coverage().into_iter().for_each(note);
    }
}

impl Kept {
    fn add(&mut self, event: &Event<'_>, recording: &Recording) {
        self.listener.iter_mut().for_each(|listener| listener.event(event, recording));
        if self.is_stored {
            self.unstored.push(&mut self.classes, event, None);
            if self.unstored.bytes() > UNSTORED_BYTES {
                self.store(recording);
            }
        }
    }

    /// Makes packets of the events. Requests overlap, so these may be older than earlier packets.
    fn store(&mut self, recording: &Recording) {
        let unstored = std::mem::take(&mut self.unstored);
        let mut events = Vec::from_iter(unstored.events(&self.classes).map(|(event, _)| event));
        events.sort_by_key(|event| (event.pid, event.cpu, event.ts));
        for events in events.chunk_by(|a, b| (a.pid, a.cpu) == (b.pid, b.cpu)) {
            let Event { pid, cpu, .. } = events[0];
            let source =
                Producer::from_key(pid.into()).source(cpu.map_or(0, |cpu| u64::from(cpu) + 1));
            let origin = Origin { source, pid, cpu };
            let mut packet = Packet::new(origin);
            for (at, event) in events.iter().enumerate() {
                packet.copy(event);
                if packet.size() >= PACKET_BYTES || at + 1 == events.len() {
                    packet.covers = 0..packet.events().into();
                    if !recording.store(&mut packet) {
                        count_refused(recording, &packet);
                    }
                    packet.reset(origin, 0);
                }
            }
            recording.output.close(source);
            recording.output.forget(source);
        }
    }
}
