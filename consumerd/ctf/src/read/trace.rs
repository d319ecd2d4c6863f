//! Finds trace directories and lays out the runs of packets that they hold.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use uuid::Uuid;

use crate::error::{Doing, Error};
use crate::event::Shape;
use crate::journal::Journal;
use crate::layout::{self, ChunkName};
use crate::packet::Source;

/// The traces in and below `dir`, in order of name.
pub fn find_traces(dir: &Path) -> Result<Vec<PathBuf>, Error> {
    fs::read_dir(dir).doing("read", dir)?;
    let (mut found, mut pending) = (Vec::new(), vec![dir.to_owned()]);
    while let Some(dir) = pending.pop() {
        let entries = fs::read_dir(&dir).into_iter().flatten().flatten();
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|ty| ty.is_dir()));
        let shown = folders.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
        pending.extend(shown.map(|entry| entry.path()));
        if layout::is_trace(&dir) {
            found.push(dir);
        }
    }
    found.sort();
    match found.is_empty() {
        true if dir.join(layout::METADATA).is_file() => Err(Error::NoJournal(dir.to_owned())),
        true => Err(Error::NoTrace(dir.to_owned())),
        false => Ok(found),
    }
}

/// One trace directory, as it was when it was opened.
#[derive(Debug)]
pub struct Trace {
    pub dir: PathBuf,
    pub journal: Journal,
    pub(super) shapes: Vec<Option<Shape>>,
    /// The [`Event::class_index`](crate::Event::class_index) of its class 0.
    pub(super) first_class: usize,
    /// Added to a time stamp, this gives the order among several traces.
    pub(super) shift: i64,
    chunks: Vec<(ChunkName, Arc<Path>, u64)>,
}

impl Trace {
    pub(super) fn open(dir: PathBuf) -> Result<Self, Error> {
        // Sizes first: then the journal knows the class of every event within them.
        let chunks = ChunkName::list(&dir, "")?.into_iter().filter_map(|(name, path)| {
            let len = fs::metadata(&path).ok().filter(fs::Metadata::is_file)?.len();
            Some((name, Arc::from(path), len))
        });
        let chunks = chunks.collect();
        let journal = Journal::load(&dir)?;
        // Each damaged line may have been a class.
        let ids = 0..(journal.classes.len() + journal.damaged.len()) as u32;
        let shapes = ids.map(|id| journal.classes.get(&id).cloned().map(Shape::new)).collect();
        Ok(Self { dir, journal, shapes, first_class: 0, shift: 0, chunks })
    }

    /// The first file of each gap in a stream.
    pub(super) fn missing_chunks(&self) -> Vec<PathBuf> {
        let mut names: BTreeSet<_> = self.chunks.iter().map(|chunk| chunk.0).collect();
        names.extend(
            self.journal.chunks.iter().map(|(&stream, &chunk)| ChunkName { stream, chunk }),
        );
        // `--max-size` deletes the first chunks of a stream, and says so a moment later.
        let keeps_first = self.journal.evicted == 0 && !layout::is_being_written(&self.dir);
        let (mut missing, mut expected) = (Vec::new(), None::<ChunkName>);
        for name in names {
            let first = keeps_first.then_some(ChunkName { chunk: 0, ..name });
            let next = expected.filter(|next| next.stream == name.stream).or(first);
            missing.extend(next.filter(|&next| next < name).map(|next| next.visible(&self.dir)));
            expected = Some(ChunkName { chunk: name.chunk.saturating_add(1), ..name });
        }
        // It may have been published since the folder was listed.
        missing.retain(|path| !path.exists());
        missing
    }
}

/// Consecutive packets in one file.
#[derive(Clone, Debug)]
pub(super) struct Extent {
    pub trace: usize,
    pub path: Arc<Path>,
    pub bytes: Range<u64>,
}

/// What there is to read.
#[derive(Debug, Default)]
pub(super) struct Plan {
    /// Each run is in time order.
    pub runs: Vec<Vec<Extent>>,
    /// Events that were recorded, then lost to make room for newer ones.
    pub overwritten: u64,
}

/// One source across the snapshots of a recording.
#[derive(Default)]
struct Overlap {
    /// The fullest packet that begins at each position, and its number of events.
    packets: BTreeMap<u64, (u32, Extent)>,
    /// The most events that a snapshot knows the source to have had.
    written: u64,
}

impl Plan {
    pub fn new(traces: &[Trace]) -> Self {
        let mut plan = Self::default();
        let mut overlaps = BTreeMap::new();
        for (index, trace) in traces.iter().enumerate() {
            plan.overwritten = plan.overwritten.saturating_add(trace.journal.evicted);
            if trace.journal.header.snapshot {
                plan.add_snapshot(index, trace, &mut overlaps);
                continue;
            }
            for stream in trace.chunks.chunk_by(|a, b| a.0.stream == b.0.stream) {
                let extent = |(_, path, len): &(_, Arc<Path>, u64)| Extent {
                    trace: index,
                    path: Arc::clone(path),
                    bytes: 0..*len,
                };
                plan.runs.push(stream.iter().map(extent).collect());
            }
        }
        for overlap in overlaps.into_values() {
            let (counts, run): (Vec<u32>, _) = overlap.packets.into_values().unzip();
            let kept = counts.into_iter().map(u64::from).sum();
            plan.overwritten =
                plan.overwritten.saturating_add(overlap.written.saturating_sub(kept));
            plan.runs.push(run);
        }
        plan
    }

    /// Snapshots cut a source into packets at the same positions, so of the packets that begin at
    /// one position, the fullest holds all the others.
    fn add_snapshot(
        &mut self,
        index: usize,
        trace: &Trace,
        overlaps: &mut BTreeMap<(Uuid, Source), Overlap>,
    ) {
        let recording = trace.journal.header.recording;
        let mut written = trace.journal.overwritten.clone();
        for (_, path, len) in &trace.chunks {
            let extent = |bytes| Extent { trace: index, path: Arc::clone(path), bytes };
            let mut whole = 0;
            for (place, head) in File::open(path).iter().flat_map(layout::heads) {
                let (source, events) = (Source(head.source.get()), head.event_count.get());
                let count = written.entry(source).or_default();
                *count = count.saturating_add(events.into());
                whole = place.end;
                let packets = &mut overlaps.entry((recording, source)).or_default().packets;
                let best = packets.get(&head.source_begin.get()).map_or(0, |packet| packet.0);
                if events > best {
                    packets.insert(head.source_begin.get(), (events, extent(place)));
                }
            }
            if whole < *len {
                // Reading the rest reports what is wrong with it.
                self.runs.push(vec![extent(whole..*len)]);
            }
        }
        for (source, count) in written {
            let overlap = overlaps.entry((recording, source)).or_default();
            overlap.written = overlap.written.max(count);
        }
    }
}
