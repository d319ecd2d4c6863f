//! Writes a trace directory that can be read at every moment.

mod ctf2;
mod ledger;
mod names;
mod resume;
mod stream;
mod tsdl;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::fs;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use self::ledger::Ledger;
use self::resume::Stock;
pub use self::stream::Progress;
use self::stream::{Sealed, Stream};
use crate::class::{Class, Classes};
use crate::error::{Doing, Error};
use crate::journal::{Entry, Header, Journal};
use crate::layout::{self, ChunkName, RESERVE, SIDE};
use crate::packet::{Origin, Packet, Source};

/// A chunk is sealed once it is this large, which keeps the files of a long trace few.
const CHUNK_LEN: u64 = 16 << 20;
/// It is also sealed rather than copied from, where that would hold up a busy stream.
const MOST_LAG: u64 = 2 << 20;
const RESERVE_LEN: usize = 32 << 10;

#[derive(Clone, Copy, Debug, Default)]
pub struct WriterOptions {
    /// Delete the oldest chunks to keep the directory within this many bytes.
    pub max_size: Option<u64>,
}

/// A trace being written, by any number of threads. Each source is written by one at a time.
#[derive(Debug)]
pub struct Writer {
    dir: PathBuf,
    header: Header,
    options: WriterOptions,
    classes: Arc<Classes>,
    /// Held for [`layout::is_being_written`].
    _side: Option<fs::File>,
    // Locks are taken in this order: `streams`, one stream, `ledger`.
    streams: Mutex<Streams>,
    ledger: Mutex<Ledger>,
}

type Shared = Arc<Mutex<Stream>>;

#[derive(Debug)]
struct Streams {
    open: HashMap<Source, Shared>,
    /// Streams whose source has ended. A later source continues one, so a thousand short-lived
    /// processes do not make a thousand files, which is more than a reader may open.
    spare: Vec<Shared>,
    next_id: u64,
    /// Sources that were closed, or that an earlier writer had, and that may go on.
    closed: HashMap<Source, Progress>,
    sealed: BinaryHeap<Reverse<Sealed>>,
    sealed_bytes: u64,
    evicted: u64,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Writer {
    /// Fails, changing nothing, unless `dir` is an empty folder or absent.
    pub fn check_vacant(dir: &Path) -> Result<(), Error> {
        match fs::read_dir(dir).map(|mut entries| entries.next()) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            Err(error) => Err(error).doing("write to", dir),
            Ok(None) => Ok(()),
            Ok(Some(_)) if crate::find_traces(dir).is_ok() => Err(Error::Occupied(dir.to_owned())),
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
        let mut ledger = Ledger::create(dir, &[Entry::Header(header.clone())], 0)?;
        ledger.describe(&header, &classes)?;
        Ok(Self::new(dir, header, classes, options, ledger, Stock::default()))
    }

    /// Continues a trace, with all that its last writer wrote whole.
    pub fn resume(dir: &Path, options: WriterOptions) -> Result<Self, Error> {
        let journal = Journal::load(dir)?;
        let (header, evicted) = (journal.header.clone(), journal.evicted);
        let classes = Arc::new(Classes::default());
        for (&id, class) in &journal.classes {
            if classes.intern(Class::clone(class)).0 != id {
                return Err(Error::Headless(dir.join(layout::JOURNAL)));
            }
        }
        let known = journal.classes.len();
        let mut ledger = Ledger::create(dir, &journal.into_entries(), known)?;
        ledger.describe(&header, &classes)?;
        resume::salvage_drafts(dir)?;
        let writer = Self::new(dir, header, classes, options, ledger, resume::take_stock(dir)?);
        lock(&writer.streams).evicted = evicted;
        Ok(writer)
    }

    fn new(
        dir: &Path,
        header: Header,
        classes: Arc<Classes>,
        options: WriterOptions,
        ledger: Ledger,
        stock: Stock,
    ) -> Self {
        let reserve = layout::private_file().create(true).open(dir.join(RESERVE));
        // Without it, only the counts of a trace that ends on a full disk are at risk.
        _ = reserve.and_then(|mut file| file.write_all(&[0; RESERVE_LEN]));
        let streams = Streams {
            open: HashMap::new(),
            spare: Vec::new(),
            next_id: stock.next_stream,
            closed: stock.progress,
            sealed_bytes: stock.chunks.iter().map(|chunk| chunk.bytes).sum(),
            sealed: stock.chunks.into_iter().map(Reverse).collect(),
            evicted: 0,
        };
        let (streams, ledger) = (Mutex::new(streams), Mutex::new(ledger));
        let side = fs::File::open(dir.join(SIDE)).ok().filter(|side| side.try_lock().is_ok());
        Self { dir: dir.to_owned(), header, options, classes, _side: side, streams, ledger }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    pub fn classes(&self) -> &Arc<Classes> {
        &self.classes
    }

    /// How much of `source` the trace held when that was closed, or the trace resumed.
    pub fn progress(&self, source: Source) -> Progress {
        lock(&self.streams).closed.get(&source).copied().unwrap_or_default()
    }

    /// Adds a line to the journal, with the next packet or publication.
    pub fn note(&self, entry: &Entry) {
        lock(&self.ledger).note(entry);
    }

    /// Writes a packet of at least one event, whole or not at all. Once this succeeds the packet
    /// outlives the writer; readers see it after the next [`Writer::publish`].
    pub fn append(&self, packet: &mut Packet) -> Result<(), Error> {
        lock(&self.ledger).flush(&self.classes)?;
        self.make_room(packet.size() as u64)?;
        let shared = self.stream_for(packet.origin().source, packet.first_ts());
        let mut stream = lock(&shared);
        let is_done = stream.chunk_len() >= self.chunk_len() || stream.lag() >= MOST_LAG;
        let sealed = if is_done { self.seal(&mut stream)? } else { None };
        let appended = stream.append(&self.dir, self.header.uuid, packet);
        drop(stream);
        lock(&self.streams).keep(sealed);
        appended
    }

    /// Ends a source that has dropped `discarded` events in all, as of `ts`.
    pub fn close(&self, origin: Origin, discarded: u64, ts: u64) -> Result<(), Error> {
        let source = origin.source;
        if discarded > self.progress(source).discarded {
            let shared = self.stream_for(source, ts);
            let mut stream = lock(&shared);
            let mut empty = Packet::new(origin);
            empty.reset(origin, ts.max(stream.last_ts()));
            empty.discarded = discarded;
            while stream.progress.discarded < discarded {
                stream.append(&self.dir, self.header.uuid, &mut empty)?;
            }
        }
        let mut streams = lock(&self.streams);
        if let Some(stream) = streams.open.remove(&source) {
            let progress = lock(&stream).progress;
            streams.closed.insert(source, progress);
            streams.spare.push(stream);
        }
        Ok(())
    }

    /// Says that a closed source will never go on.
    pub fn forget(&self, source: Source) {
        lock(&self.streams).closed.remove(&source);
    }

    /// Shows readers everything written so far.
    pub fn publish(&self) -> Result<(), Error> {
        self.describe()?;
        let streams = lock(&self.streams).all();
        for stream in streams {
            let mut stream = lock(&stream);
            self.describe()?;
            stream.publish(&self.dir)?;
        }
        lock(&self.ledger).compact()
    }

    /// Gives up the space that was held for closing a trace on a full disk.
    pub fn release_reserve(&self) {
        // It may be gone already.
        _ = fs::remove_file(self.dir.join(RESERVE));
    }

    /// Publishes everything and removes the working files.
    pub fn finish(&self) -> Result<(), Error> {
        self.release_reserve();
        let mut streams = lock(&self.streams);
        self.seal_all(&mut streams)?;
        for stream in streams.all() {
            let ChunkName { stream: id, chunk: chunks } = lock(&stream).name();
            self.note(&Entry::Stream { id, chunks });
        }
        self.describe()
    }

    /// Metadata must be on disk before the first event that needs it is.
    fn describe(&self) -> Result<(), Error> {
        let mut ledger = lock(&self.ledger);
        ledger.flush(&self.classes)?;
        ledger.describe(&self.header, &self.classes)
    }

    fn seal(&self, stream: &mut Stream) -> Result<Option<Sealed>, Error> {
        self.describe()?;
        stream.seal(&self.dir)
    }

    fn seal_all(&self, streams: &mut Streams) -> Result<(), Error> {
        streams.all().iter().try_for_each(|stream| {
            streams.keep(self.seal(&mut lock(stream))?);
            Ok(())
        })
    }

    fn chunk_len(&self) -> u64 {
        self.options.max_size.map_or(CHUNK_LEN, |max| CHUNK_LEN.min(max / 16))
    }

    fn stream_for(&self, source: Source, first_ts: u64) -> Shared {
        let mut streams = lock(&self.streams);
        if let Some(stream) = streams.open.get(&source) {
            return Arc::clone(stream);
        }
        let fits = |stream: &Shared| {
            let stream = lock(stream);
            !stream.ended && stream.last_ts() <= first_ts
        };
        let stream = match streams.spare.iter().position(fits) {
            Some(index) => streams.spare.swap_remove(index),
            None => {
                streams.next_id += 1;
                Arc::new(Mutex::new(Stream::new(streams.next_id - 1)))
            }
        };
        lock(&stream).progress = streams.closed.get(&source).copied().unwrap_or_default();
        streams.open.insert(source, Arc::clone(&stream));
        stream
    }

    /// Deletes the oldest chunks until `incoming` more bytes fit.
    fn make_room(&self, incoming: u64) -> Result<(), Error> {
        let Some(max_size) = self.options.max_size else { return Ok(()) };
        let mut streams = lock(&self.streams);
        let mut all_sealed = false;
        loop {
            let open: u64 = streams.all().iter().map(|stream| lock(stream).footprint()).sum();
            // A draft may have to catch up with its chunk, and other threads are writing too.
            let slack = 2 * self.chunk_len() + 2 * incoming + RESERVE_LEN as u64;
            if streams.sealed_bytes + open + lock(&self.ledger).footprint() + slack <= max_size {
                return Ok(());
            }
            if open > max_size / 2 || streams.sealed.is_empty() {
                if std::mem::replace(&mut all_sealed, true) {
                    return Ok(());
                }
                self.seal_all(&mut streams)?;
            } else if let Some(Reverse(oldest)) = streams.sealed.pop() {
                streams.sealed_bytes -= oldest.bytes;
                streams.evicted += oldest.events;
                self.note(&Entry::Evicted { events: streams.evicted });
                fs::remove_file(&oldest.path).doing("remove", &oldest.path)?;
            }
        }
    }
}

impl Streams {
    fn all(&self) -> Vec<Shared> {
        self.open.values().chain(&self.spare).cloned().collect()
    }

    fn keep(&mut self, sealed: Option<Sealed>) {
        self.sealed_bytes += sealed.as_ref().map_or(0, |chunk| chunk.bytes);
        self.sealed.extend(sealed.map(Reverse));
    }
}
