//! Writes a trace directory that can be read at every moment.
//!
//! `pool` chooses a packet's stream, and `overflow` takes the packets for which there is none.
//! `streams` publishes the streams and bounds their size, and `description` writes the journal and
//! the metadata.

mod ctf2;
mod description;
mod names;
mod overflow;
mod pool;
mod resume;
mod retention;
mod stream;
mod streams;
mod tsdl;

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use uuid::Uuid;

use self::description::Description;
use self::overflow::Overflow;
use self::pool::Pool;
pub use self::pool::Progress;
use self::retention::Retention;
use self::streams::{Streams, lock};
use crate::class::Classes;
use crate::error::{Doing, Error};
use crate::journal::{Entry, Header, Journal, Tally};
use crate::layout::{self, ChunkName, RESERVE, RESERVE_LEN, SIDE};
use crate::packet::{Origin, Packet, Source};
use crate::read::find_traces;

/// The overflow's excerpts are written about this many bytes at a time.
const BLOCK_LEN: u64 = 256 << 10;

#[derive(Clone, Copy, Debug, Default)]
pub struct WriterOptions {
    /// Delete the oldest chunks to keep the directory within this many bytes.
    pub max_size: Option<u64>,
}

/// A trace being written, by any number of threads. Each source is written by one at a time.
#[derive(Debug)]
pub struct Writer {
    header: Header,
    options: WriterOptions,
    classes: Arc<Classes>,
    /// The locked folder that [`layout::is_being_written`] looks for.
    _side: Option<fs::File>,
    /// Locked before anything in `streams`.
    overflow: Mutex<Overflow>,
    /// The overflow's size, for threads that must not wait for a merge. It orders no other memory.
    overflow_len: AtomicU64,
    streams: Streams,
}

/// Whether a merge of the overflow may be put off to save a stream.
#[derive(Clone, Copy, Debug)]
enum Urgency {
    MayWait,
    Now,
}

impl Writer {
    /// Fails, changing nothing, unless `dir` is an empty folder or absent.
    pub fn check_vacant(dir: &Path) -> Result<(), Error> {
        match fs::read_dir(dir).map(|mut entries| entries.next()) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            Err(error) => Err(error).doing("write to", dir),
            Ok(None) => Ok(()),
            Ok(Some(_)) if find_traces(dir).is_ok() => Err(Error::Occupied(dir.to_owned())),
            Ok(Some(_)) => Err(Error::NotEmpty(dir.to_owned())),
        }
    }

    /// Begins a trace of packets that are encoded with `classes`.
    pub fn create(
        dir: &Path,
        header: Header,
        classes: Arc<Classes>,
        options: WriterOptions,
    ) -> Result<Self, Error> {
        Self::check_vacant(dir)?;
        layout::create_private_dir(dir)?;
        // Of two writers that race for the folder, only one creates this.
        match fs::create_dir(dir.join(SIDE)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                return Err(Error::Occupied(dir.to_owned()));
            }
            created => created.doing("write to", dir)?,
        }
        let description =
            Description::create(dir, header.clone(), Arc::clone(&classes), std::iter::empty())?;
        let (pool, retention) = (Pool::default(), Retention::default());
        let streams =
            Streams::new(dir, header.uuid, options.max_size, pool, retention, description);
        Ok(Self::new(header, classes, options, streams, Overflow::new(dir)))
    }

    /// Continues a trace, with all that its last writer wrote whole.
    pub fn resume(dir: &Path, options: WriterOptions) -> Result<Self, Error> {
        let mut journal = Journal::load(dir)?;
        let classes = Arc::new(Classes::default());
        for (id, class) in std::mem::take(&mut journal.classes) {
            if classes.intern(Arc::unwrap_or_clone(class)).0 != id {
                return Err(Error::Headless(dir.join(layout::JOURNAL)));
            }
        }
        let header = journal.header.clone();
        let mut retention = Retention::new(journal.evicted);
        let closed: Vec<ChunkName> = journal.chunk_counts().collect();
        let description =
            Description::create(dir, header.clone(), Arc::clone(&classes), journal.into_entries())?;
        resume::salvage_drafts(dir)?;
        let mut overflow = Overflow::resume(dir)?;
        let pool = resume::scan(dir, closed, &mut overflow, &mut retention)?;
        let streams =
            Streams::new(dir, header.uuid, options.max_size, pool, retention, description);
        Ok(Self::new(header, classes, options, streams, overflow))
    }

    fn new(
        header: Header,
        classes: Arc<Classes>,
        options: WriterOptions,
        streams: Streams,
        overflow: Overflow,
    ) -> Self {
        let dir = streams.dir();
        let reserve = layout::private_file().create(true).open(dir.join(RESERVE));
        // Without it, only the counts of a trace that ends on a full disk are at risk.
        _ = reserve.and_then(|mut file| file.write_all(&[0; RESERVE_LEN]));
        Self {
            header,
            options,
            classes,
            _side: fs::File::open(dir.join(SIDE)).ok().filter(|side| side.try_lock().is_ok()),
            overflow_len: AtomicU64::new(overflow.footprint()),
            overflow: Mutex::new(overflow),
            streams,
        }
    }

    pub fn dir(&self) -> &Path {
        self.streams.dir()
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    pub fn classes(&self) -> &Arc<Classes> {
        &self.classes
    }

    /// How much of `source` the trace holds.
    pub fn progress(&self, source: Source) -> Progress {
        self.streams.pool().sources.get(&source).map(|state| state.progress).unwrap_or_default()
    }

    /// Adds a line to the journal, with the next packet or publication.
    pub fn note(&self, entry: &Entry) {
        self.streams.description().note(entry);
    }

    /// Writes a packet of at least one event, whole or not at all. Once this succeeds the packet
    /// outlives the writer, and [`Writer::publish`] shows it to readers.
    pub fn append(&self, packet: &mut Packet) -> Result<(), Error> {
        self.streams.description().flush()?;
        self.streams.make_room(packet.size() as u64, self.overflow_len.load(Relaxed))?;
        let origin = packet.origin();
        let (discarded, shown) = (packet.discarded, self.progress(origin.source).discarded);
        let (position, last_ts) = (packet.covers.end, packet.last_ts());
        let chosen = self.streams.pool().for_packet(origin.source, packet.first_ts());
        let new_drops = match &chosen {
            Some(chosen) => self.streams.append(chosen, |stream| {
                let new_drops = stream.drops_to_show(discarded.saturating_sub(shown));
                (packet.encode(shown + new_drops), new_drops)
            })?,
            None => {
                self.append_to_overflow(packet, shown)?;
                0
            }
        };
        let mut pool = self.streams.pool();
        let state = pool.sources.entry(origin.source).or_default();
        state.progress.position = state.progress.position.max(position);
        state.progress.discarded += new_drops;
        state.last_ts = Some(last_ts);
        drop(pool);
        if chosen.is_none() {
            // The packet is stored. If its drops cannot be shown now, they will be with the next.
            _ = self.show_drops(origin, discarded, last_ts, None);
        }
        Ok(())
    }

    /// Ends a source that has dropped `discarded` events in all, as of `ts`.
    pub fn close(&self, origin: Origin, discarded: u64, ts: u64) -> Result<(), Error> {
        self.show_drops(origin, discarded, ts, Some(origin.source))?;
        self.streams.pool().release(origin.source);
        Ok(())
    }

    /// Says that a closed source will never go on.
    pub fn forget(&self, source: Source) {
        self.streams.pool().sources.remove(&source);
    }

    /// Shows readers everything written so far. Only in a trace that has very many streams may old
    /// events in the overflow wait for a later publication.
    pub fn publish(&self) -> Result<(), Error> {
        let merged = self.merge_overflow(&mut lock(&self.overflow), Urgency::MayWait);
        self.streams.publish()?;
        merged?;
        self.streams.description().compact()
    }

    /// Gives up the space that was held for closing a trace on a full disk.
    pub fn release_reserve(&self) {
        // It may be gone already.
        _ = fs::remove_file(self.dir().join(RESERVE));
    }

    /// Publishes everything and removes the working files. If the disk has no room to merge the
    /// overflow, this fails, and the trace counts the events that were left there as dropped.
    pub fn finish(&self) -> Result<(), Error> {
        self.release_reserve();
        let mut overflow = lock(&self.overflow);
        let merged = self.merge_overflow(&mut overflow, Urgency::Now).or_else(|_| {
            // Deleting the drafts may make room.
            self.streams.seal_all()?;
            self.merge_overflow(&mut overflow, Urgency::Now)
        });
        if merged.is_err() {
            self.drop_overflow(&mut overflow)?;
        }
        self.streams.seal_all()?;
        self.streams.note_chunk_counts()?;
        merged
    }

    /// Writes empty packets until the streams show `discarded` drops of the source.
    fn show_drops(
        &self,
        origin: Origin,
        discarded: u64,
        ts: u64,
        closing: Option<Source>,
    ) -> Result<(), Error> {
        let shown = self.progress(origin.source).discarded;
        if discarded <= shown {
            return Ok(());
        }
        let chosen = self.streams.pool().for_drops(closing);
        let mut empty = Packet::new(origin);
        let mut new_drops = 0;
        // A new stream needs two packets, since its first shows no drops.
        while new_drops == 0 {
            let empty = &mut empty;
            new_drops = self.streams.append(&chosen, move |stream| {
                let after_last = stream.status().last_ts.map_or(0, |last| last.saturating_add(1));
                empty.reset(origin, ts.max(after_last));
                let new_drops = stream.drops_to_show(discarded - shown);
                (empty.encode(shown + new_drops), new_drops)
            })?;
        }
        self.streams.pool().sources.entry(origin.source).or_default().progress.discarded =
            discarded;
        Ok(())
    }

    fn append_to_overflow(&self, packet: &mut Packet, shown_drops: u64) -> Result<(), Error> {
        let mut overflow = lock(&self.overflow);
        // Eviction cannot reach the overflow, so it may take only a small part of the size.
        if overflow.is_full(self.options.max_size.map_or(u64::MAX, |max| max / 8)) {
            self.merge_overflow(&mut overflow, Urgency::Now)?;
        }
        overflow.append(packet, shown_drops)?;
        self.overflow_len.store(overflow.footprint(), Relaxed);
        Ok(())
    }

    /// Moves the overflow's events to the draft of a stream.
    fn merge_overflow(&self, overflow: &mut Overflow, urgency: Urgency) -> Result<(), Error> {
        if let Some(first_ts) = overflow.first_ts() {
            let waited = match urgency {
                Urgency::MayWait => overflow.publications_waited,
                Urgency::Now => u64::MAX,
            };
            let Some(chosen) = self.streams.pool().for_merge(first_ts, waited) else {
                overflow.publications_waited += 1;
                return Ok(());
            };
            let last_ts = lock(&chosen.stream).status().last_ts;
            let block_len = BLOCK_LEN.min(self.streams.chunk_len()) as usize;
            let overflow_len = overflow.footprint();
            overflow.merge(&self.classes, last_ts, block_len, |excerpts| {
                self.streams.make_room(excerpts.len() as u64, overflow_len)?;
                self.streams.append(&chosen, |_| (excerpts, 0))?;
                Ok(())
            })?;
        }
        overflow.clear()?;
        self.overflow_len.store(0, Relaxed);
        Ok(())
    }

    /// Deletes the overflow, and counts the events that were only there as dropped.
    fn drop_overflow(&self, overflow: &mut Overflow) -> Result<(), Error> {
        let (by_marker, unreadable) = overflow.count_unmerged(&self.classes);
        overflow.clear()?;
        self.overflow_len.store(0, Relaxed);
        // Under a source of their own, these counts replace no others.
        let source = Source(Uuid::new_v4().as_u64_pair().1);
        let total = by_marker.values().sum::<u64>() + unreadable;
        for (marker, dropped) in by_marker {
            self.note(&Entry::Tally {
                source,
                marker,
                tally: Tally { dropped, ..Tally::default() },
            });
        }
        if unreadable > 0 {
            let path = self.dir().join(layout::OVERFLOW);
            self.note(&Entry::Warning(format!("{unreadable} events in {path:?} were lost")));
        }
        self.streams.description().flush()?;
        self.show_drops(Origin { source, pid: 0, cpu: None }, total, self.header.start_ts, None)
    }
}
