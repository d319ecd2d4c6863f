//! Writes a trace directory that can be read at every moment.
//!
//! `pool` chooses a packet's stream, and `overflow` takes the packets for which there is none.
//! `streams` publishes them, after `journal_file` and `metadata` have described their events.
//! `account_file` stores the account. All of them claim room from `space` before they write.

mod account_file;
mod compressor;
mod ctf2;
mod drops;
mod folder;
mod journal_file;
mod metadata;
mod names;
mod open;
mod overflow;
mod pool;
mod quota;
mod repacker;
mod resume;
mod space;
mod stream;
mod streams;
mod tsdl;

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};

use self::account_file::AccountFile;
use self::folder::Folder;
use self::overflow::Overflow;
pub use self::repacker::Repacker;
use self::space::Space;
use self::streams::Streams;
use crate::account::{Account, Gap, UNKNOWN_MARKER, Update};
use crate::class::Classes;
use crate::error::Error;
use crate::journal::{Entry, Header};
use crate::packet::{Packet, Source};

/// The overflow's excerpts are written about this many bytes at a time.
const BLOCK_LEN: u64 = 256 << 10;

#[derive(Clone, Debug, Default)]
pub struct WriterOptions {
    /// Delete the oldest chunks to keep the trace's files within this many bytes.
    pub max_size: Option<u64>,
    /// The limit is on all the traces in this folder together.
    pub shared_folder: Option<PathBuf>,
}

/// A trace being written, by any number of threads. Each source is written by one at a time.
///
/// Whatever fails becomes a gap in the account.
#[derive(Debug)]
pub struct Writer {
    folder: Folder,
    header: Header,
    classes: Arc<Classes>,
    /// Locked first. Threads share it while they write, and hold it alone to make room or to close.
    turns: RwLock<()>,
    /// Locked before anything in `streams`.
    overflow: Mutex<Overflow>,
    streams: Streams,
    account_file: Mutex<AccountFile>,
    space: Arc<Space>,
    /// Locked last.
    account: Arc<Mutex<Account>>,
    /// The stored account is a closed one. It changes under the lock of `account_file`.
    is_closed: AtomicBool,
}

/// Whether a merge of the overflow may be put off to save a stream.
#[derive(Clone, Copy, Debug)]
enum Urgency {
    MayWait,
    Now,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Writer {
    pub fn dir(&self) -> &Path {
        self.folder.path()
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    pub fn classes(&self) -> &Arc<Classes> {
        &self.classes
    }

    /// Its changes are stored with the next publication of an open trace, or when it is closed.
    pub fn account(&self) -> MutexGuard<'_, Account> {
        lock(&self.account)
    }

    /// The position in `source` up to which the trace has its events.
    pub fn position(&self, source: Source) -> u64 {
        self.streams.pool().sources.get(&source).map_or(0, |state| state.position)
    }

    /// The other traces that have been deleted to make room for this one, since the last call.
    pub fn take_deleted(&self) -> Vec<PathBuf> {
        self.space.take_deleted()
    }

    /// Adds a line to the journal, with the next packet or publication.
    pub fn note(&self, entry: &Entry) {
        self.streams.journal().note(entry);
    }

    /// Writes a packet of at least one event, whole or not at all. Once this succeeds the packet
    /// outlives the writer, and [`Writer::publish`] shows it to readers.
    pub fn append(&self, packet: &mut Packet) -> Result<(), Error> {
        let source = packet.origin().source;
        self.write(|| {
            self.mark_as_open()?;
            self.streams.journal().flush()?;
            self.streams.seal_if_crowded()?;
            let chosen = self.streams.pool().for_packet(source, packet.first_ts());
            match chosen {
                Some(chosen) => self.streams.append(&chosen, packet.encode()),
                None => self.append_to_overflow(packet),
            }
        })?;
        let mut pool = self.streams.pool();
        let state = pool.sources.entry(source).or_default();
        state.position = state.position.max(packet.covers.end);
        state.last_ts = Some(packet.last_ts());
        Ok(())
    }

    /// Lets a later source continue the stream of this one.
    pub fn close(&self, source: Source) {
        self.streams.pool().release(source);
    }

    /// Says that a closed source will never go on.
    pub fn forget(&self, source: Source) {
        self.streams.pool().sources.remove(&source);
    }

    /// Shows readers everything written so far. Only in a trace that has very many streams may old
    /// events in the overflow wait for a later publication.
    pub fn publish(&self) -> Result<(), Error> {
        self.write(|| {
            if self.is_closed.load(Relaxed) {
                return Ok(());
            }
            // No step is left out because an earlier one has failed.
            let merged = self.merge_overflow(&mut lock(&self.overflow), Urgency::MayWait);
            let flushed = self.streams.journal().flush();
            let published = self.streams.publish();
            let rebalanced = self.space.rebalance();
            let stored = lock(&self.account_file).store_if_due();
            merged.and(flushed).and(published).and(rebalanced).and(stored)
        })
    }

    /// Makes a closed trace an open one. This must come before there can be more hits for it.
    pub fn reopen(&self) -> Result<(), Error> {
        if self.is_closed.load(Relaxed) { self.write(|| self.mark_as_open()) } else { Ok(()) }
    }

    /// Stores the account now, so that it outlives the writer as it is.
    pub fn store_account(&self) -> Result<(), Error> {
        self.write(|| self.mark_as_open().and_then(|()| lock(&self.account_file).store()))
    }

    /// Publishes everything, removes the working files and closes the account, which it does even if
    /// the rest fails. Events that the disk has no room to merge are counted as dropped.
    pub fn finish(&self) -> Result<(), Error> {
        let _alone = self.turns.write().unwrap_or_else(PoisonError::into_inner);
        self.noting_failure(self.folder.check())?;
        let mut stored = self.store_everything();
        if stored.is_err() {
            lock(&self.account_file).release_spare();
            // If this fails, so does the next attempt.
            _ = self.streams.make_evictable();
            stored = self.store_everything();
        }
        let stored = self.noting_failure(stored);
        let dropped = self.noting_failure(self.drop_overflow(&mut lock(&self.overflow)));
        let mut account_file = lock(&self.account_file);
        let closed = self.noting_failure(account_file.close(|| self.streams.contents()));
        // After a failure the stored account may be either kind, and reopening does no harm.
        self.is_closed.store(true, Relaxed);
        stored.and(dropped).and(closed).and(self.space.settle())
    }

    fn store_everything(&self) -> Result<(), Error> {
        let merged = self.merge_overflow(&mut lock(&self.overflow), Urgency::Now);
        let flushed = self.streams.journal().flush();
        let described = self.streams.publish_classes();
        merged.and(flushed).and(described).and(self.streams.seal_all())
    }

    /// Runs `work` beside other threads' work. If `--max-size` leaves it no room, it gets a second
    /// try alone, with every chunk ready to be evicted.
    fn write(&self, mut work: impl FnMut() -> Result<(), Error>) -> Result<(), Error> {
        let shared = self.turns.read().unwrap_or_else(PoisonError::into_inner);
        let mut outcome = self.folder.check().and_then(|()| work());
        drop(shared);
        if matches!(outcome, Err(Error::NoRoom(_))) {
            let _alone = self.turns.write().unwrap_or_else(PoisonError::into_inner);
            outcome = self.make_room().and_then(|()| work());
        }
        self.noting_failure(outcome)
    }

    fn make_room(&self) -> Result<(), Error> {
        self.streams.make_evictable()?;
        self.merge_overflow(&mut lock(&self.overflow), Urgency::Now)?;
        self.streams.make_evictable()
    }

    fn noting_failure(&self, outcome: Result<(), Error>) -> Result<(), Error> {
        outcome.inspect_err(|error| self.account().apply(Update::Gap(Gap::of_failure(error))))
    }

    fn mark_as_open(&self) -> Result<(), Error> {
        if self.is_closed.load(Relaxed) {
            let mut account_file = lock(&self.account_file);
            account_file.store()?;
            self.is_closed.store(false, Relaxed);
        }
        Ok(())
    }

    fn append_to_overflow(&self, packet: &mut Packet) -> Result<(), Error> {
        let mut overflow = lock(&self.overflow);
        // Eviction cannot reach the overflow, so it may take only a small part of the size.
        if overflow.is_full(self.space.share() / 8) {
            self.merge_overflow(&mut overflow, Urgency::Now)?;
        }
        overflow.append(packet)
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
            overflow.merge(&self.classes, last_ts, block_len, |excerpts| {
                self.streams.append(&chosen, excerpts)
            })?;
        }
        overflow.clear()
    }

    /// Deletes the overflow, and counts the events that were only there as dropped.
    fn drop_overflow(&self, overflow: &mut Overflow) -> Result<(), Error> {
        let Some(ts) = overflow.first_ts() else { return Ok(()) };
        let (mut by_marker, unreadable) = overflow.count_unmerged(&self.classes);
        by_marker.extend((unreadable > 0).then(|| (UNKNOWN_MARKER.to_owned(), unreadable)));
        for (marker, events) in by_marker {
            self.account().apply(Update::Lost { marker, events, ts });
        }
        overflow.clear()
    }
}
