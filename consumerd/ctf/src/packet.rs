//! A packet: its head, and the encoding of its events.

use serde::{Deserialize, Serialize};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::class::ClassId;
use crate::event::Event;
use crate::text;

pub(crate) const MAGIC: u32 = 0xC1FC_1FC1;
pub(crate) const HEAD_LEN: usize = size_of::<Head>();
/// No packet is larger, which bounds what a damaged size can make a reader allocate.
pub(crate) const MAX_LEN: u64 = 64 << 20;
/// No event is larger: a record has at most 256 KiB, and escaping at most triples its text.
pub(crate) const MAX_EVENT_LEN: usize = 1 << 20;
/// An event that begins with this byte has a 32-bit id and a 64-bit time. With any other byte,
/// that byte is the id, and the low 32 bits of the time follow.
pub(crate) const EXTENDED: u8 = 255;
const NO_CPU: u32 = u32::MAX;

/// The CTF packet header and packet context.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(crate) struct Head {
    pub magic: U32,
    pub uuid: [u8; 16],
    pub stream_instance_id: U64,
    // To other readers this is the padding before a context that is aligned to 64 bytes.
    pub source: U64,
    pub source_begin: U64,
    pub source_end: U64,
    pub unused: U64,
    pub event_count: U32,
    // The context.
    pub timestamp_begin: U64,
    pub timestamp_end: U64,
    pub content_size: U64,
    pub packet_size: U64,
    pub packet_seq_num: U64,
    pub events_discarded: U64,
    pub cpu_id: U32,
    pub vpid: U32,
}

impl Head {
    /// The packet's length in bytes, or what is wrong with the head.
    pub fn checked_len(&self) -> Result<u64, &'static str> {
        let bits = self.packet_size.get();
        if self.magic != MAGIC {
            Err("no packet begins here")
        } else if bits != self.content_size.get()
            || !bits.is_multiple_of(8)
            || !(HEAD_LEN as u64..=MAX_LEN).contains(&(bits / 8))
        {
            Err("the packet's size is impossible")
        } else {
            Ok(bits / 8)
        }
    }

    pub fn origin(&self) -> Origin {
        Origin { source: Source(self.source.get()), pid: self.vpid.get(), cpu: self.cpu() }
    }

    #[inline]
    pub fn cpu(&self) -> Option<u32> {
        Some(self.cpu_id.get()).filter(|&cpu| cpu != NO_CPU)
    }
}

/// Names one ordered supply of events, such as a ring, for as long as a trace is recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Source(pub u64);

/// What has sources, and counts the hits that miss them: one trace in one segment, or the sampler.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Producer(u64);

/// The low bits of a source are its index, and the rest name its producer.
const INDEX_BITS: u32 = 20;

impl Source {
    pub fn producer(self) -> Producer {
        Producer(self.0 >> INDEX_BITS)
    }
}

impl Producer {
    pub const fn from_key(key: u64) -> Self {
        Self(key << INDEX_BITS >> INDEX_BITS)
    }

    pub const fn source(self, index: u64) -> Source {
        Source((self.0 << INDEX_BITS).wrapping_add(index))
    }
}

/// Where a packet's events come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    pub source: Source,
    pub pid: u32,
    pub cpu: Option<u32>,
}

/// Events of one origin, in time order.
///
/// After [`Packet::event`], the caller adds what the class declares, in this order: span id, parent
/// id, truncation mask and context values (each a [`Packet::word`]), then the fields.
#[derive(Debug)]
pub struct Packet {
    /// Longer than `len`, so that a number of any width is one store.
    bytes: Vec<u8>,
    len: usize,
    origin: Origin,
    events: u32,
    first_ts: u64,
    last_ts: u64,
    /// The part of the source that the packet covers, in the source's own units. Each event takes
    /// at least one unit.
    pub covers: std::ops::Range<u64>,
}

impl Clone for Packet {
    fn clone(&self) -> Self {
        Self { bytes: self.bytes[..self.len].to_vec(), covers: self.covers.clone(), ..*self }
    }
}

impl Packet {
    pub fn new(origin: Origin) -> Self {
        let bytes = vec![0; HEAD_LEN];
        Self { bytes, len: HEAD_LEN, origin, events: 0, first_ts: 0, last_ts: 0, covers: 0..0 }
    }

    /// Empties the packet and keeps its memory. No later event gets a time before `not_before`.
    pub fn reset(&mut self, origin: Origin, not_before: u64) {
        self.len = HEAD_LEN;
        self.origin = origin;
        self.events = 0;
        self.first_ts = not_before;
        self.last_ts = not_before;
    }

    /// The `N` bytes that follow the last one in use.
    #[inline(always)]
    fn room<const N: usize>(&mut self) -> &mut [u8; N] {
        if self.bytes.len() < self.len + N {
            self.grow(N);
        }
        self.bytes[self.len..].first_chunk_mut().expect("it has grown")
    }

    #[cold]
    fn grow(&mut self, more: usize) {
        self.bytes.resize(2 * (self.len + more), 0);
    }

    /// Adds bytes that are encoded already.
    #[inline]
    pub fn put(&mut self, bytes: &[u8]) {
        if self.bytes.len() < self.len + bytes.len() {
            self.grow(bytes.len());
        }
        self.bytes[self.len..][..bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len();
    }

    /// Begins an event. A time before the last event's is raised to it.
    #[inline(always)]
    pub fn event(&mut self, class: ClassId, ts: u64, tid: u32) {
        let ts = ts.max(self.last_ts);
        if self.events == 0 {
            self.first_ts = ts;
            self.last_ts = ts;
        }
        if class.0 < u32::from(EXTENDED) && ts - self.last_ts <= u64::from(u32::MAX) {
            let time_and_tid = u64::from(ts as u32) | u64::from(tid) << 32;
            let [id, rest @ ..] = self.room::<9>();
            *id = class.0 as u8;
            *rest = time_and_tid.to_le_bytes();
            self.len += 9;
        } else {
            self.scalar(u64::from(EXTENDED) | u64::from(class.0) << 8, 5);
            self.word(ts);
            self.scalar(tid.into(), 4);
        }
        self.events += 1;
        self.last_ts = ts;
    }

    /// Adds an event whose size nothing has bounded, unless it turns out too large.
    pub fn try_event(
        &mut self,
        class: ClassId,
        ts: u64,
        tid: u32,
        fill: impl FnOnce(&mut Self),
    ) -> bool {
        let before = (self.len, self.events, self.last_ts);
        self.event(class, ts, tid);
        fill(self);
        let fits = self.len - before.0 <= MAX_EVENT_LEN;
        if !fits {
            (self.len, self.events, self.last_ts) = before;
        }
        fits
    }

    /// Adds an event of another packet of the same recording.
    pub fn copy(&mut self, event: &Event<'_>) {
        self.event(ClassId(event.class_index as u32), event.ts, event.tid);
        self.put(event.body);
    }

    #[inline(always)]
    pub fn word(&mut self, word: u64) {
        self.scalar(word, 8);
    }

    /// Adds the low `width` bytes of `bits`.
    #[inline(always)]
    pub fn scalar(&mut self, bits: u64, width: usize) {
        *self.room() = bits.to_le_bytes();
        self.len += width;
    }

    /// As [`Packet::scalar`] for each word, whose width is at most 8.
    #[inline(always)]
    pub fn scalars(&mut self, words: &[u64], widths: &[u8]) {
        if self.bytes.len() < self.len + size_of_val(words) {
            self.grow(size_of_val(words));
        }
        let (bytes, mut len) = (&mut self.bytes[..], self.len);
        for (word, &width) in words.iter().zip(widths) {
            bytes[len..len + 8].copy_from_slice(&word.to_le_bytes());
            len += usize::from(width);
        }
        self.len = len;
    }

    pub fn text(&mut self, bytes: &[u8]) {
        self.put(&text::encode(bytes));
        self.scalar(0, 1);
    }

    /// Adds a list whose little-endian elements, `width` bytes each, make up `bytes`.
    pub fn list(&mut self, bytes: &[u8], width: usize) {
        let count = bytes.len() / width;
        self.scalar(count as u64, 4);
        self.put(&bytes[..count * width]);
    }

    pub fn texts<'a>(&mut self, texts: impl Iterator<Item = &'a [u8]> + Clone) {
        self.scalar(texts.clone().count() as u64, 4);
        texts.for_each(|text| self.text(text));
    }

    pub fn origin(&self) -> Origin {
        self.origin
    }

    pub fn events(&self) -> u32 {
        self.events
    }

    /// Bytes on disk.
    pub fn size(&self) -> usize {
        self.len
    }

    pub fn first_ts(&self) -> u64 {
        self.first_ts
    }

    pub fn last_ts(&self) -> u64 {
        self.last_ts
    }

    pub(crate) fn body(&self) -> &[u8] {
        &self.bytes[HEAD_LEN..self.len]
    }

    /// The head, less what only the stream knows.
    pub(crate) fn head(&self) -> Head {
        let bits = U64::new(self.len as u64 * 8);
        Head {
            magic: MAGIC.into(),
            source: self.origin.source.0.into(),
            source_begin: self.covers.start.into(),
            source_end: self.covers.end.into(),
            event_count: self.events.into(),
            timestamp_begin: self.first_ts.into(),
            timestamp_end: self.last_ts.into(),
            content_size: bits,
            packet_size: bits,
            cpu_id: self.origin.cpu.unwrap_or(NO_CPU).into(),
            vpid: self.origin.pid.into(),
            ..Head::new_zeroed()
        }
    }

    /// The whole packet, with its [`Packet::head`].
    pub(crate) fn encode(&mut self) -> &mut [u8] {
        let head = self.head();
        self.bytes[..HEAD_LEN].copy_from_slice(head.as_bytes());
        &mut self.bytes[..self.len]
    }
}
