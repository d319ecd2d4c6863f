//! Copies rings whose writers do not wait, and saves the copy as a trace.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, ensure};
use ust_abi::ring::{Holes, Piece, Protocol};
use ust_abi::spec::{Anchor, Mode, Spec};
use ust_ctf::journal::Entry;
use ust_ctf::{Classes, Origin, Packet, Writer, WriterOptions};

use crate::output::{self, Output};
use crate::rings::{Rings, Tallies};
use crate::translate::Translator;
use crate::target::{Segment, Trace};
use crate::time::{self, Timeline};

/// A copy that was lapped before it got a single sub-buffer is tried this often.
const ATTEMPTS: usize = 8;

/// Sub-buffers of each ring, by position.
#[derive(Default)]
pub struct Capture {
    rings: BTreeMap<usize, BTreeMap<u64, Piece>>,
    /// Of portable rings, when they were first copied.
    overwritten: BTreeMap<usize, u64>,
}

/// Where a capture can be saved.
pub trait Store {
    fn packet(&self, packet: &mut Packet) -> Result<()>;
    fn entry(&self, entry: Entry);
    fn end(&self, origin: Origin, discarded: u64) -> Result<()>;
}

impl Store for Writer {
    fn packet(&self, packet: &mut Packet) -> Result<()> {
        Ok(self.append(packet)?)
    }

    fn entry(&self, entry: Entry) {
        self.note(&entry);
    }

    fn end(&self, origin: Origin, discarded: u64) -> Result<()> {
        Ok(self.close(origin, discarded, time::now())?)
    }
}

/// An output reports its own failures.
impl Store for Output {
    fn packet(&self, packet: &mut Packet) -> Result<()> {
        self.append(packet);
        Ok(())
    }

    fn entry(&self, entry: Entry) {
        self.note(entry);
    }

    fn end(&self, origin: Origin, discarded: u64) -> Result<()> {
        self.dropped.fetch_add(discarded, Relaxed);
        self.close(origin, discarded);
        Ok(())
    }
}

impl Capture {
    pub fn of(rings: &Rings) -> Self {
        let mut capture = Self::default();
        capture.extend(rings);
        capture
    }

    pub fn bytes(&self) -> u64 {
        self.rings.values().flat_map(BTreeMap::values).map(|piece| piece.end - piece.start).sum()
    }

    /// Whether it has all of this stretch of a ring.
    pub fn holds(&self, rings: &Rings, index: usize, stretch: Range<u64>) -> bool {
        let (ring, mut position) = (rings.ring(index), stretch.start);
        while position < stretch.end {
            let start = ring.subbuf_start(position);
            match self.rings.get(&index).and_then(|pieces| pieces.get(&start)) {
                Some(piece) if piece.end > position => position = piece.end,
                _ => return false,
            }
        }
        true
    }

    /// Adds what the rings hold now. It goes from the newest sub-buffer to the oldest, so what the
    /// writers overwrite meanwhile is only ever the far end.
    pub fn extend(&mut self, rings: &Rings) {
        for index in 0..rings.count() {
            let (ring, pieces) = (rings.ring(index), self.rings.entry(index).or_default());
            let known = pieces.last_key_value().map_or(0, |(&start, _)| start);
            for _ in 0..ATTEMPTS {
                let head = ring.head() & !7;
                let count = (head.saturating_sub(ring.oldest(head).max(known)))
                    .div_ceil(ring.subbuf_bytes());
                let starts =
                    (0..count).map(|back| ring.subbuf_start(head - 1) - back * ring.subbuf_bytes());
                let copies = starts.map_while(|start| {
                    let mut piece = Piece::default();
                    ring.read_racing(start, head, Holes::Skip, &mut piece)
                        .ok()
                        .map(|()| (start, piece))
                });
                if copies.map(|(start, piece)| pieces.insert(start, piece)).count() > 0
                    || count == 0
                {
                    break;
                }
            }
            if ring.protocol == Protocol::Portable {
                self.overwritten.entry(index).or_insert(ring.cursors.writer.count.load(Relaxed));
            }
        }
    }

    /// Gives the number of events saved.
    pub fn save(
        &self,
        rings: &Rings,
        classes: &Arc<Classes>,
        timeline: &Arc<Timeline>,
        store: &impl Store,
    ) -> Result<u64> {
        let (mut translator, mut tallies) = (
            Translator::new(&rings.segment, rings.settings(), classes, timeline),
            Tallies::default(),
        );
        tallies
            .update(rings, &mut translator.catalog, false)
            .into_iter()
            .for_each(|line| store.entry(line));
        let (mut saved, mut is_corrupt) = (0, false);
        for (&index, pieces) in &self.rings {
            let (origin, mut events) = (rings.origin(index), 0);
            let (mut packet, mut overwritten) =
                (Packet::new(origin), self.overwritten.get(&index).copied());
            for piece in pieces.values() {
                // A writer may be writing the count of the oldest, but never that of the newest.
                overwritten =
                    piece.events_before.map(|before| before.saturating_sub(events)).or(overwritten);
                packet.reset(origin, packet.last_ts());
                packet.covers = piece.start..piece.end;
                is_corrupt |= translator.translate(&piece.words, &mut packet).is_err();
                is_corrupt |= piece.is_damaged;
                if packet.events() > 0 {
                    store.packet(&mut packet)?;
                }
                events += u64::from(packet.events());
            }
            if let Some(events) = overwritten.filter(|&events| events > 0) {
                store.entry(Entry::Overwritten { source: origin.source, events });
            }
            store.end(origin, tallies.dropped(rings, index))?;
            saved += events;
        }
        translator.news.into_iter().for_each(|entry| store.entry(entry));
        rings.warnings().into_iter().for_each(|warning| store.entry(Entry::Warning(warning)));
        if is_corrupt {
            let pid = rings.segment.pid;
            store.entry(Entry::Warning(format!(
                "something in process {pid} wrote over its rings, and events there are lost"
            )));
        }
        Ok(saved)
    }
}

/// Saves what the rings of one trace hold, in all these segments, as a new trace in `dir`. Gives
/// the number of events. The programs may be running, stopped or dead.
pub fn snapshot(parts: Vec<(Segment, Trace)>, dir: &Path) -> Result<u64> {
    let Some((segment, Trace { slot, spec })) = parts.first() else { return Ok(0) };
    let (header, timeline) =
        (output::snapshot_header(&output::header(spec)), Arc::new(timeline(segment, *slot, spec)));
    let mut captures = Vec::new();
    for (segment, Trace { slot, spec }) in parts {
        let rings = Rings::new(Arc::new(segment), slot, &spec.settings)?;
        let capture = Capture::of(&rings);
        ensure!(
            rings.current_settings().is_some(),
            "the trace was destroyed while it was being copied"
        );
        captures.push((rings, capture));
    }
    let writer = Writer::create(dir, header, Arc::default(), WriterOptions::default())?;
    let mut events = 0;
    for (rings, capture) in captures {
        events += capture.save(&rings, writer.classes(), &timeline, &writer)?;
        if rings.settings().mode() != Mode::Overwrite {
            writer.note(&Entry::Warning(
                "a consumer may have saved some of these events in the trace's own folder too"
                    .to_owned(),
            ));
        }
    }
    writer.finish()?;
    Ok(events)
}

fn timeline(segment: &Segment, slot: usize, spec: &Spec) -> Timeline {
    // A reboot moves the wall clock's offset by at least the time that the machine had been up.
    const SAME_BOOT_NS: u64 = 10_000_000_000;
    if segment.is_in_use()
        || spec.settings.epoch_offset_ns.abs_diff(time::epoch_offset()) < SAME_BOOT_NS
    {
        return Timeline::since(spec.settings.anchor);
    }
    let [ticks, ns] =
        segment.base().slots[slot].last_anchor.each_ref().map(|word| word.load(Relaxed));
    Timeline::of_past_boot(spec.settings.anchor, Anchor { ticks, ns })
}
