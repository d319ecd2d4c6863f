//! The streams of a trace: writes packets to them, publishes them and seals their chunks.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use uuid::Uuid;

use super::compressor::Compressor;
use super::journal_file::JournalFile;
use super::lock;
use super::metadata::Metadata;
use super::pool::{Chosen, Pool};
use super::space::Space;
use super::stream::Stream;
use crate::account::Contents;
use crate::class::Classes;
use crate::error::{Doing, Error};
use crate::journal::Header;

/// A chunk is sealed once it is this large, which keeps the files of a long trace few.
const CHUNK_LEN: u64 = 16 << 20;
/// A chunk is also sealed if its draft is this far behind, since copying would hold up the stream.
const MAX_LAG: u64 = 2 << 20;

/// Locks are taken in this order: `pool`, one stream, `journal` or `metadata`, the space.
#[derive(Debug)]
pub struct Streams {
    dir: PathBuf,
    uuid: Uuid,
    space: Arc<Space>,
    pool: Mutex<Pool>,
    journal: Mutex<JournalFile>,
    metadata: Mutex<Metadata>,
    compressor: Option<Compressor>,
}

impl Streams {
    pub fn new(
        dir: &Path,
        header: &Header,
        classes: &Arc<Classes>,
        space: Arc<Space>,
        pool: Pool,
        journal: JournalFile,
        metadata: Metadata,
    ) -> Self {
        let (pool, journal, metadata) = (pool.into(), journal.into(), metadata.into());
        let compressor = header.compressed.then(|| Compressor::new(classes));
        Self { dir: dir.to_owned(), uuid: header.uuid, space, pool, journal, metadata, compressor }
    }

    pub fn pool(&self) -> MutexGuard<'_, Pool> {
        lock(&self.pool)
    }

    pub fn journal(&self) -> MutexGuard<'_, JournalFile> {
        lock(&self.journal)
    }

    pub fn chunk_len(&self) -> u64 {
        CHUNK_LEN.min(self.space.share() / 16)
    }

    /// Appends encoded packets to a stream, all or none. Their classes must be in the journal.
    pub fn append(&self, chosen: &Chosen, packets: &mut [u8]) -> Result<(), Error> {
        let compressed = self.compressor.as_ref().map(|it| it.compress(packets)).transpose();
        let mut stream = lock(&chosen.stream);
        let appended =
            compressed.doing("compress events for", &self.dir).and_then(|mut compressed| {
                if stream.chunk_len() >= self.chunk_len() || stream.lag() >= MAX_LAG {
                    self.seal(&mut stream)?;
                }
                stream.append(&self.dir, self.uuid, compressed.as_deref_mut().unwrap_or(packets))
            });
        let status = stream.status();
        drop(stream);
        self.pool().update(chosen.index, status);
        appended
    }

    /// Makes the metadata describe every class in the journal.
    pub fn publish_classes(&self) -> Result<(), Error> {
        let class_count = self.journal().class_count();
        lock(&self.metadata).publish(class_count)
    }

    /// Shows readers all that the streams have been given.
    pub fn publish(&self) -> Result<(), Error> {
        let all = self.pool().all();
        // A stream that fails does not hold back the others.
        let publish = |chosen: Chosen| self.publish_stream(&mut lock(&chosen.stream));
        all.into_iter().map(publish).fold(Ok(()), Result::and)
    }

    fn publish_stream(&self, stream: &mut Stream) -> Result<(), Error> {
        if stream.has_unpublished() {
            self.publish_classes()?;
            stream.publish(&self.dir)?;
        }
        Ok(())
    }

    /// Only a sealed chunk can be evicted, so the open ones may take no more than a part of the room.
    pub fn seal_if_crowded(&self) -> Result<(), Error> {
        let is_crowded = || self.pool().footprint() > self.space.share() / 3;
        if self.space.is_bounded() && is_crowded() { self.seal_all() } else { Ok(()) }
    }

    /// Publishes each stream's chunk for the last time, which deletes the drafts.
    pub fn seal_all(&self) -> Result<(), Error> {
        self.for_each_open_chunk(|stream| self.seal(stream))
    }

    /// Makes all the room that the streams take available. A chunk is evicted at once if there is no
    /// room for the metadata that sealing it needs.
    pub fn make_evictable(&self) -> Result<(), Error> {
        self.for_each_open_chunk(|stream| match self.seal(stream) {
            Err(Error::NoRoom(_)) => stream.evict_unpublished(&self.dir),
            sealed => sealed,
        })
    }

    fn for_each_open_chunk(
        &self,
        close: impl Fn(&mut Stream) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (mut pool, mut outcome) = (self.pool(), Ok(()));
        for chosen in pool.all() {
            let mut stream = lock(&chosen.stream);
            outcome = outcome.and(close(&mut stream));
            pool.set_footprint(chosen.index, stream.status().footprint);
        }
        outcome
    }

    fn seal(&self, stream: &mut Stream) -> Result<(), Error> {
        self.publish_stream(stream)?;
        stream.seal(&self.dir);
        Ok(())
    }

    /// What readers should find in the folder.
    pub fn contents(&self) -> Contents {
        let (mut chunks, mut bytes) = (BTreeMap::new(), self.space.sealed_bytes());
        let all = self.pool().all();
        for chosen in all {
            let stream = lock(&chosen.stream);
            chunks.insert(stream.name().stream, stream.name().chunk);
            bytes += stream.visible_len();
        }
        bytes += self.journal().len();
        bytes += lock(&self.metadata).len();
        Contents { chunks, bytes: Some(bytes) }
    }
}
