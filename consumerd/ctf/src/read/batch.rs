//! The events of one stored packet, with all that any thread needs to decode them.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use super::damage::Damage;
use super::times::Times;
use crate::compression::{self, LENGTH_LEN};
use crate::event::{Event, Frame, Shape};
use crate::file::open_regular;
use crate::packet::{Head, MAX_EVENT_LEN, Origin};

const NOT_WHOLE: &str = "the rest of this packet is not whole events";

/// What all the packets of one trace are decoded with.
#[derive(Debug, Default)]
pub(crate) struct Schema {
    /// The [`Event::trace`] of the events.
    pub trace: usize,
    /// By class id. A class whose line in the journal is damaged is `None`.
    pub shapes: Vec<Option<Shape>>,
    /// The [`Event::class_index`] of class 0.
    pub first_class: usize,
    /// Added to a time stamp, this gives a time that can be compared with other traces' times.
    pub clock_shift: i64,
    pub is_compressed: bool,
}

/// One packet. Only its head and its first few events have been read, so a batch that is passed
/// over costs little.
#[derive(Debug)]
pub struct Batch {
    pub(super) schema: Arc<Schema>,
    pub(super) path: Arc<Path>,
    pub(super) head: Head,
    /// Where the events are in the file.
    pub(super) body: Range<u64>,
    /// The start of `body`.
    pub(super) bytes: Vec<u8>,
    /// How many events at the start are left out.
    pub(super) skip: u32,
    /// Events of other times are left out.
    pub(super) times: Times,
    /// How many bytes are read at a time.
    pub(super) read_len: usize,
}

impl Batch {
    /// The [`Event::trace`] of its events.
    pub fn trace(&self) -> usize {
        self.schema.trace
    }

    pub fn origin(&self) -> Origin {
        self.head.origin()
    }

    /// None of its events is earlier.
    pub fn first_ts(&self) -> u64 {
        self.head.timestamp_begin.get()
    }

    /// None of its events is later.
    pub fn last_ts(&self) -> u64 {
        self.head.timestamp_end.get()
    }

    pub fn event_count(&self) -> u32 {
        self.head.event_count.get().saturating_sub(self.skip)
    }

    /// Bytes on disk.
    pub fn size(&self) -> u64 {
        size_of::<Head>() as u64 + (self.body.end - self.body.start)
    }

    pub fn into_events(mut self) -> Events {
        let (skip, Times { since, until }) = (self.skip, self.times);
        let mut events = Events {
            frame: Frame::start(self.first_ts()),
            events_left: self.head.event_count.get(),
            since: 0,
            until: until.min(self.last_ts()),
            bytes: if self.schema.is_compressed {
                Vec::new()
            } else {
                std::mem::take(&mut self.bytes)
            },
            damage: None,
            batch: self,
        };
        for _ in 0..skip {
            if !events.advance() {
                break;
            }
        }
        Events { since, ..events }
    }

    /// Makes `bytes`, which are the start of `body`, `len` long, or as long as `body`.
    fn read_up_to(&self, bytes: &mut Vec<u8>, kept: usize, len: usize) -> io::Result<()> {
        bytes.resize(len.min((self.body.end - self.body.start) as usize), 0);
        open_regular(&self.path)?.read_exact_at(&mut bytes[kept..], self.body.start + kept as u64)
    }

    /// Drops what is `decoded` of `events`, and adds what follows. Returns whether anything does.
    fn read_plain(&mut self, events: &mut Vec<u8>, decoded: usize) -> io::Result<bool> {
        let kept = events.len() - decoded;
        self.body.start += decoded as u64;
        if self.body.end - self.body.start > kept as u64 && kept < MAX_EVENT_LEN {
            events.copy_within(decoded.., 0);
            // Doubling makes room for an event that is longer than one read.
            self.read_up_to(events, kept, self.read_len.max(2 * kept).min(MAX_EVENT_LEN))?;
            Ok(true)
        } else if kept > 0 {
            Err(io::Error::other(NOT_WHOLE))
        } else {
            Ok(false)
        }
    }

    /// Gives `events` those of the next block. Returns whether there is one.
    fn read_block(&mut self, events: &mut Vec<u8>) -> io::Result<bool> {
        if self.body.is_empty() {
            return Ok(false);
        }
        let damaged = || {
            io::Error::other("a compressed block is damaged, and with it the rest of its packet")
        };
        let mut bytes = std::mem::take(&mut self.bytes);
        let need = |bytes: &mut Vec<u8>, len: usize| match bytes.len() {
            kept if kept < len => self.read_up_to(bytes, kept, len + self.read_len / 16),
            _ => Ok(()),
        };
        need(&mut bytes, LENGTH_LEN)?;
        let len = compression::block_len(&bytes).ok_or_else(damaged)?;
        need(&mut bytes, len)?;
        bytes
            .get(..len)
            .and_then(|block| compression::decompress(block, events))
            .ok_or_else(damaged)?;
        bytes.drain(..len);
        (self.bytes, self.body.start) = (bytes, self.body.start + len as u64);
        Ok(true)
    }
}

/// Decodes a batch. It holds a part of the packet at a time, and no file descriptor.
#[derive(Debug)]
pub struct Events {
    /// Each time more is read, its `body` loses what has been decoded. In a compressed trace, its
    /// `bytes` are the start of the blocks that are left.
    batch: Batch,
    /// The start of a plain `body`, or the events of a block.
    bytes: Vec<u8>,
    /// The current event, within `bytes`.
    frame: Frame,
    /// The times of the events to give. No event may be later than its packet's end.
    since: u64,
    until: u64,
    /// How many more the packet's head says that it has.
    events_left: u32,
    damage: Option<Damage>,
}

impl Events {
    #[inline]
    pub fn next_event(&mut self) -> Option<Event<'_>> {
        if self.advance() { self.current() } else { None }
    }

    /// After the last event: what kept the rest of the packet from being read, if anything did.
    pub fn take_damage(&mut self) -> Option<Damage> {
        self.damage.take()
    }

    /// Moves to the next event, and returns whether there is one.
    #[inline(always)]
    pub(super) fn advance(&mut self) -> bool {
        loop {
            if let Some(frame) = self.frame.next(&self.bytes, &self.batch.schema.shapes) {
                // Zeros decode as events, so without this a wiped page or a hole would add some.
                if self.events_left == 0 || frame.ts > self.until {
                    self.stop_before(frame.ts);
                    return false;
                }
                self.events_left -= 1;
                self.frame = frame;
                if self.frame.ts >= self.since {
                    return true;
                }
            } else if !self.read_more() {
                return false;
            }
        }
    }

    /// Gives `visit` the current event, and those that follow it in memory up to the shared time `last`.
    /// Returns whether it has moved on to a later event. If not, [`Events::advance`] comes next.
    ///
    /// A loop of its own keeps its place in registers, which is twice as fast as one of `advance`.
    #[inline(always)]
    pub(super) fn visit_until<E>(
        &mut self,
        last: i64,
        visit: &mut impl FnMut(Event<'_>) -> Result<(), E>,
    ) -> Result<bool, E> {
        let (Schema { shapes, clock_shift, .. }, bytes) = (&*self.batch.schema, &self.bytes[..]);
        let (shapes, clock_shift, until) = (&shapes[..], *clock_shift, self.until);
        let Some(first) = self.current() else { return Ok(false) };
        let first_class = first.class_index - self.frame.class;
        let (mut event, mut frame, mut left) = (first, self.frame.clone(), self.events_left);
        let has_moved_on = loop {
            visit(event)?;
            let Some((next, shape)) = frame.next_with_shape(bytes, shapes) else { break false };
            if left == 0 || next.ts > until {
                break false;
            }
            (frame, left) = (next, left - 1);
            if clock_shift.wrapping_add_unsigned(frame.ts) > last {
                break true;
            }
            event = Event {
                ts: frame.ts,
                tid: frame.tid,
                class: &shape.class,
                class_index: first_class + frame.class,
                size: frame.size,
                body: &bytes[frame.body.clone()],
                ..first
            };
        };
        (self.frame, self.events_left) = (frame, left);
        Ok(has_moved_on)
    }

    /// The current event's time on the scale that all traces share. Before the first event, it is
    /// the time at which the packet begins.
    #[inline(always)]
    pub(super) fn shared_time(&self) -> i64 {
        self.batch.schema.clock_shift.wrapping_add_unsigned(self.frame.ts)
    }

    #[inline(always)]
    pub(super) fn current(&self) -> Option<Event<'_>> {
        let Self { batch: Batch { schema, head, .. }, bytes, .. } = self;
        Some(Event {
            ts: self.frame.ts,
            pid: head.vpid.get(),
            tid: self.frame.tid,
            cpu: head.cpu(),
            trace: schema.trace,
            class: &schema.shapes[self.frame.class].as_ref()?.class,
            class_index: schema.first_class + self.frame.class,
            size: self.frame.size,
            body: &bytes[self.frame.body.clone()],
        })
    }

    #[cold]
    fn stop_before(&mut self, next_ts: u64) {
        if self.events_left == 0 || next_ts > self.batch.last_ts() {
            let decoded = if self.batch.schema.is_compressed { 0 } else { self.frame.body.end };
            let what = "the rest of this packet does not agree with its head";
            let offset = self.batch.body.start + decoded as u64;
            self.damage = Some(Damage::new(&self.batch.path, offset, what));
        }
        self.leave_packet();
    }

    fn leave_packet(&mut self) {
        self.batch.body.start = self.batch.body.end;
        (self.bytes, self.batch.bytes) = Default::default();
        self.frame = Frame::start(self.frame.ts);
    }

    /// Replaces the decoded events with the next ones of the packet. Returns whether it got any.
    #[cold]
    fn read_more(&mut self) -> bool {
        let decoded = self.frame.body.end;
        self.frame = Frame::start(self.frame.ts);
        let outcome = match self.batch.schema.is_compressed {
            true if decoded < self.bytes.len() => Err(io::Error::other(NOT_WHOLE)),
            true => self.batch.read_block(&mut self.bytes),
            false => self.batch.read_plain(&mut self.bytes, decoded),
        };
        match outcome {
            Ok(true) => return true,
            Ok(false) => {}
            // A trace of bounded size loses its oldest files while it is being read.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => {
                self.damage = Some(Damage::new(&self.batch.path, self.batch.body.start, error));
            }
        }
        self.leave_packet();
        false
    }
}
