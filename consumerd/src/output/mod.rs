//! Where a recording's events go, and what it has to say about that.

use std::collections::HashSet;
use std::fs::DirBuilder;
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::{Context, Result};
use ust_abi::spec::{Mode, Spec};
use ust_ctf::journal::{Entry, FORMAT, Header, Journal};
use ust_ctf::{Classes, Origin, Packet, Progress, Source, Writer, WriterOptions};
use uuid::Uuid;

use super::note::{self, Note};
use super::quota::Quota;
use crate::time::Timeline;
use crate::{lock, time};

/// What a live reader is sent.
#[derive(Debug)]
pub enum Item {
    Packet(Packet),
    Note(Entry),
}

enum Sink {
    Trace(Box<Writer>),
    /// Overwrite mode: a folder of snapshots, which holds nothing until one is taken.
    Snapshots {
        dir: PathBuf,
        last: Mutex<Option<Arc<Writer>>>,
        /// The living processes whose rings are in `last`.
        saved: Mutex<HashSet<Source>>,
    },
    Live(SyncSender<Item>),
}

pub struct Output {
    sink: Sink,
    header: Header,
    pub note: Note,
    quota: Option<Quota>,
    pub classes: Arc<Classes>,
    pub timeline: Arc<Timeline>,
    pub events: AtomicU64,
    pub dropped: AtomicU64,
    /// Saved by triggers.
    pub snapshots: AtomicU64,
    /// Processes that have the tracer, and could not be recorded.
    pub missed: AtomicU64,
    is_failing: AtomicBool,
    /// The first thing that went wrong.
    failure: Mutex<Option<String>>,
    messages: Mutex<Vec<String>>,
    mentioned: Mutex<HashSet<&'static str>>,
    observer: OnceLock<Observer>,
    waiting: Arc<()>,
}

type Observer = Box<dyn Fn(&Packet) + Send + Sync>;

/// Messages beyond this many wait for nobody, and are let go.
const MESSAGES: usize = 100;
/// So many dead processes keep their rings until a full disk has room.
const WAITING: usize = 64;

impl Output {
    /// Begins the folder that the spec's note names, or continues what another consumer began there.
    pub fn to_disk(spec: &Spec) -> Result<Self> {
        let (note, header) = (Note::of(spec), header(spec));
        let dir = note.output().context("the trace has no folder")?;
        let options = WriterOptions { max_size: note.max_size };
        let sink = if spec.settings.mode() == Mode::Overwrite {
            if !note.begun {
                Writer::check_vacant(dir)?;
            }
            create_folder(dir, true).with_context(|| format!("cannot create {dir:?}"))?;
            Sink::Snapshots { dir: dir.to_owned(), last: Mutex::default(), saved: Mutex::default() }
        } else if Journal::load(dir).is_ok_and(|old| old.header.recording == header.recording) {
            Sink::Trace(Writer::resume(dir, options)?.into())
        } else {
            Sink::Trace(Writer::create(dir, header, Arc::default(), options)?.into())
        };
        Ok(Self::new(spec, sink))
    }

    pub fn to_reader(spec: &Spec, sender: SyncSender<Item>) -> Self {
        Self::new(spec, Sink::Live(sender))
    }

    fn new(spec: &Spec, sink: Sink) -> Self {
        Self {
            classes: if let Sink::Trace(writer) = &sink {
                Arc::clone(writer.classes())
            } else {
                Arc::default()
            },
            sink,
            header: header(spec),
            note: Note::of(spec),
            quota: Quota::of(&Note::of(spec)),
            timeline: Arc::new(Timeline::since(spec.settings.anchor)),
            events: AtomicU64::new(0),
            dropped: AtomicU64::new(0),
            snapshots: AtomicU64::new(0),
            missed: AtomicU64::new(0),
            is_failing: AtomicBool::new(false),
            failure: Mutex::default(),
            messages: Mutex::default(),
            mentioned: Mutex::default(),
            observer: OnceLock::new(),
            waiting: Arc::default(),
        }
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    pub fn dir(&self) -> Option<&Path> {
        self.note.output()
    }

    pub fn keeps_snapshots(&self) -> bool {
        matches!(self.sink, Sink::Snapshots { .. })
    }

    pub fn is_live(&self) -> bool {
        matches!(self.sink, Sink::Live(_))
    }

    pub fn progress(&self, source: Source) -> Progress {
        if let Sink::Trace(writer) = &self.sink {
            writer.progress(source)
        } else {
            Progress::default()
        }
    }

    /// Runs `deed` on the trace, which in overwrite mode is the recording's closing snapshot.
    fn write(&self, deed: impl FnOnce(&Writer) -> Result<(), ust_ctf::Error>) -> Result<()> {
        match &self.sink {
            Sink::Trace(writer) => Ok(deed(writer)?),
            Sink::Snapshots { last, .. } => {
                let writer = match &mut *lock(last) {
                    Some(writer) => Arc::clone(writer),
                    none => Arc::clone(none.insert(Arc::new(self.new_snapshot()?))),
                };
                Ok(deed(&writer)?)
            }
            Sink::Live(_) => Ok(()),
        }
    }

    /// Runs `save`, which adds a process's rings to the closing snapshot, and says whether that
    /// worked. If they are there already, from an earlier stop, a new snapshot begins.
    pub fn close_with(
        &self,
        source: Source,
        is_living: bool,
        save: impl FnOnce() -> Result<()>,
    ) -> bool {
        let Sink::Snapshots { last, saved, .. } = &self.sink else { return false };
        let mut saved = lock(saved);
        if saved.contains(&source) {
            self.finish();
            *lock(last) = None;
            saved.clear();
        }
        saved.extend(is_living.then_some(source));
        self.check(save()) && self.failure().is_none()
    }

    /// A token for a follower that waits for the disk, unless too many are out.
    pub fn place_to_wait(&self) -> Option<Arc<()>> {
        (Arc::strong_count(&self.waiting) <= WAITING).then(|| Arc::clone(&self.waiting))
    }

    /// Says that a closed source will never go on.
    pub fn forget(&self, source: Source) {
        if let Sink::Trace(writer) = &self.sink {
            writer.forget(source);
        }
    }

    /// Shows `observer` each packet from now on. There is room for one.
    pub fn observe(&self, observer: impl Fn(&Packet) + Send + Sync + 'static) {
        self.observer.get_or_init(|| Box::new(observer));
    }

    /// Says whether the packet was taken. If it was not, that has been reported.
    pub fn append(&self, packet: &mut Packet) -> bool {
        self.observer.get().into_iter().for_each(|observer| observer(packet));
        if let Sink::Live(sender) = &self.sink {
            // A reader that has gone is about to end the recording.
            _ = sender.send(Item::Packet(packet.clone()));
        }
        let taken = self.check(self.write(|writer| {
            self.quota.iter().for_each(|quota| quota.admit(packet.size() as u64));
            writer.append(packet)
        }));
        if taken {
            self.events.fetch_add(packet.events().into(), Relaxed);
            if self.is_failing.swap(false, Relaxed) {
                self.say("writing again".to_owned());
            }
        }
        taken
    }

    pub fn note(&self, entry: Entry) {
        if let Sink::Live(sender) = &self.sink {
            _ = sender.send(Item::Note(entry));
        } else {
            self.check(self.write(|writer| {
                writer.note(&entry);
                Ok(())
            }));
        }
    }

    /// Ends a source that has dropped `discarded` events in all.
    pub fn close(&self, origin: Origin, discarded: u64) {
        self.check(self.write(|writer| {
            writer.close(origin, discarded, time::now()).or_else(|_| {
                writer.release_reserve();
                writer.close(origin, discarded, time::now())
            })
        }));
    }

    /// Runs `deed` on the trace, if anything has been written.
    fn if_begun(&self, deed: impl FnOnce(&Writer) -> Result<(), ust_ctf::Error>) {
        if !matches!(&self.sink, Sink::Snapshots { last, .. } if lock(last).is_none()) {
            self.check(self.write(deed));
        }
    }

    pub fn publish(&self) {
        self.if_begun(Writer::publish);
        self.quota.iter().for_each(Quota::enforce);
    }

    pub fn finish(&self) {
        self.if_begun(Writer::finish);
        self.quota.iter().for_each(Quota::enforce);
    }

    pub fn new_snapshot(&self) -> Result<Writer> {
        let Sink::Snapshots { dir, .. } = &self.sink else {
            anyhow::bail!("the trace is not in overwrite mode")
        };
        let options = WriterOptions { max_size: self.note.max_size };
        Ok(Writer::create(
            &next_snapshot_folder(dir)?,
            snapshot_header(&self.header),
            Arc::clone(&self.classes),
            options,
        )?)
    }

    /// Remembers a failure, and tells of the first in a row.
    pub fn check(&self, outcome: Result<()>) -> bool {
        let Err(error) = outcome else { return true };
        if !self.is_failing.swap(true, Relaxed) {
            self.say(format!(
                "{error:#}; what does not fit in the rings meanwhile is counted as dropped"
            ));
        }
        lock(&self.failure).get_or_insert(format!("{error:#}"));
        false
    }

    pub fn failure(&self) -> Option<String> {
        lock(&self.failure).clone()
    }

    /// Tells the user now, and the trace's readers later.
    pub fn warn(&self, warning: String) {
        self.say(warning.clone());
        self.if_begun(|writer| {
            writer.note(&Entry::Warning(warning));
            Ok(())
        });
    }

    /// For a message that would otherwise be repeated for each of many processes.
    pub fn is_first_mention(&self, topic: &'static str) -> bool {
        lock(&self.mentioned).insert(topic)
    }

    pub fn say(&self, message: String) {
        let mut messages = lock(&self.messages);
        if messages.len() < MESSAGES {
            messages.push(message);
        }
    }

    pub fn take_messages(&self) -> Vec<String> {
        for dir in self.quota.iter().flat_map(|quota| std::mem::take(&mut *lock(&quota.deleted))) {
            self.say(format!("deleted {dir:?} to stay within --max-size"));
        }
        std::mem::take(&mut lock(&self.messages))
    }
}

pub(super) fn header(spec: &Spec) -> Header {
    let uuid = Uuid::from_bytes(spec.settings.uuid);
    Header {
        format: FORMAT,
        ctf: Note::of(spec).ctf,
        uuid,
        recording: uuid,
        snapshot: false,
        name: spec.name.clone(),
        host: note::host(),
        epoch_offset_ns: spec.settings.epoch_offset_ns,
        start_ts: spec.settings.anchor.ns,
    }
}

pub(super) fn snapshot_header(recording: &Header) -> Header {
    Header { uuid: Uuid::new_v4(), snapshot: true, ..recording.clone() }
}

fn create_folder(dir: &Path, with_parents: bool) -> std::io::Result<()> {
    DirBuilder::new().recursive(with_parents).mode(0o700).create(dir)
}

/// Makes `snapshot-N` in `dir`, with a number above all that are there.
pub fn next_snapshot_folder(dir: &Path) -> Result<PathBuf> {
    let number = |entry: std::fs::DirEntry| {
        entry.file_name().to_str()?.strip_prefix("snapshot-")?.parse::<u32>().ok()
    };
    loop {
        let highest =
            std::fs::read_dir(dir).into_iter().flatten().flatten().filter_map(number).max();
        let folder = dir.join(format!("snapshot-{:04}", u64::from(highest.unwrap_or(0)) + 1));
        match create_folder(dir, true).and_then(|()| create_folder(&folder, false)) {
            Err(error)
                if error.kind() == ErrorKind::AlreadyExists
                    && folder.is_dir()
                    && highest != Some(u32::MAX) => {}
            created => {
                return created
                    .map(|()| folder.clone())
                    .with_context(|| format!("cannot create {folder:?}"));
            }
        }
    }
}
