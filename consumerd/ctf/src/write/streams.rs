//! The visible files of a trace: writes packets to streams, publishes them and bounds their size.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use uuid::Uuid;

use super::description::Description;
use super::pool::{Chosen, Pool};
use super::retention::Retention;
use super::stream::{Sealed, Stream};
use crate::error::{Doing, Error};
use crate::journal::Entry;
use crate::layout::{ChunkName, RESERVE_LEN};

/// A chunk is sealed once it is this large, which keeps the files of a long trace few.
const CHUNK_LEN: u64 = 16 << 20;
/// A chunk is also sealed if its draft is this far behind, since copying would hold up the stream.
const MAX_LAG: u64 = 2 << 20;

/// Locks are taken in this order: `pool`, one stream, `retention`, `description`.
#[derive(Debug)]
pub struct Streams {
    dir: PathBuf,
    uuid: Uuid,
    max_size: Option<u64>,
    pool: Mutex<Pool>,
    retention: Mutex<Retention>,
    description: Mutex<Description>,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Streams {
    pub fn new(
        dir: &Path,
        uuid: Uuid,
        max_size: Option<u64>,
        pool: Pool,
        retention: Retention,
        description: Description,
    ) -> Self {
        Self {
            dir: dir.to_owned(),
            uuid,
            max_size,
            pool: Mutex::new(pool),
            retention: Mutex::new(retention),
            description: Mutex::new(description),
        }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn pool(&self) -> MutexGuard<'_, Pool> {
        lock(&self.pool)
    }

    pub fn description(&self) -> MutexGuard<'_, Description> {
        lock(&self.description)
    }

    pub fn chunk_len(&self) -> u64 {
        self.max_size.map_or(CHUNK_LEN, |max| CHUNK_LEN.min(max / 16))
    }

    /// Appends packets to a stream, all or none. `encode` sees the stream as they will find it. It
    /// returns their bytes, and how many more drops the first of them shows.
    pub fn append<'a>(
        &self,
        chosen: &Chosen,
        encode: impl FnOnce(&Stream) -> (&'a mut [u8], u64),
    ) -> Result<u64, Error> {
        let mut stream = lock(&chosen.stream);
        let is_full = stream.chunk_len() >= self.chunk_len() || stream.lag() >= MAX_LAG;
        let sealed = if is_full { self.seal(&mut stream) } else { Ok(()) };
        let (packets, new_drops) = encode(&stream);
        let appended =
            sealed.and_then(|()| stream.append(&self.dir, self.uuid, packets, new_drops));
        let status = stream.status();
        drop(stream);
        self.pool().update(chosen.index, status);
        appended.map(|()| new_drops)
    }

    /// Shows readers all that the streams have been given.
    pub fn publish(&self) -> Result<(), Error> {
        self.description().publish()?;
        let all = self.pool().all();
        for chosen in all {
            let mut stream = lock(&chosen.stream);
            if stream.has_unpublished() {
                // It may have been given events of a new class a moment ago.
                self.description().publish()?;
                stream.publish(&self.dir)?;
            }
        }
        Ok(())
    }

    /// Publishes each stream's chunk for the last time, which deletes the drafts.
    pub fn seal_all(&self) -> Result<(), Error> {
        self.seal_members(&mut self.pool())
    }

    /// Writes down how many chunks each stream has, so that readers notice a missing one.
    pub fn note_chunk_counts(&self) -> Result<(), Error> {
        let all = self.pool().all();
        for chosen in all {
            let ChunkName { stream: id, chunk: chunks } = lock(&chosen.stream).name();
            self.description().note(&Entry::Stream { id, chunks });
        }
        self.description().publish()
    }

    /// Deletes the oldest chunks until `incoming` more bytes fit, beside an overflow of this size.
    pub fn make_room(&self, incoming: u64, overflow_len: u64) -> Result<(), Error> {
        let Some(max_size) = self.max_size else { return Ok(()) };
        // A draft may have to catch up with its chunk, and other threads are writing too.
        let slack = 2 * self.chunk_len() + 2 * incoming + RESERVE_LEN as u64;
        let mut pool = self.pool();
        let mut has_sealed_all = false;
        loop {
            let (open, mut retention) = (pool.footprint(), lock(&self.retention));
            let used = retention.footprint() + open + overflow_len + self.description().footprint();
            if used + slack <= max_size {
                return Ok(());
            }
            if open > max_size / 2 || retention.is_empty() {
                if has_sealed_all {
                    return Ok(());
                }
                drop(retention);
                self.seal_members(&mut pool)?;
                has_sealed_all = true;
            } else if let Some(Sealed { path, .. }) = retention.evict() {
                self.description().note(&Entry::Evicted { events: retention.evicted_events() });
                fs::remove_file(&path).doing("remove", &path)?;
            }
        }
    }

    fn seal_members(&self, pool: &mut Pool) -> Result<(), Error> {
        for chosen in pool.all() {
            self.seal(&mut lock(&chosen.stream))?;
            pool.mark_sealed(chosen.index);
        }
        Ok(())
    }

    fn seal(&self, stream: &mut Stream) -> Result<(), Error> {
        self.description().publish()?;
        if let Some(chunk) = stream.seal(&self.dir)? {
            lock(&self.retention).add(chunk);
        }
        Ok(())
    }
}
