//! Where a recording's packets and its account are put: a trace, a folder of snapshots, or a live
//! reader.

mod folders;
mod snapshots;

use std::path::{Path, PathBuf};
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail};
use ust_abi::spec::{Mode, Spec};
use ust_capture::clock;
use ust_ctf::account::{Account, Gap, GapKind, Update};
use ust_ctf::journal::{Entry, FORMAT, Header};
use ust_ctf::{Classes, Packet, Reader, Source, Writer, WriterOptions};
use uuid::Uuid;

pub use self::folders::{default_root, fresh_folder, next_snapshot_folder};
use self::snapshots::Snapshots;
pub(crate) use self::snapshots::snapshot_header;
use crate::config::OutputConfig;
use crate::lock;

/// Two consumers whose wall clocks' offsets differ by less than this have the same clocks.
const SAME_CLOCKS_NS: u64 = 1_000_000_000;

/// What a live reader is sent.
#[derive(Debug)]
pub enum Item {
    Packet(Packet),
    Update(Update),
}

enum Destination {
    Trace(Arc<Writer>),
    Snapshots(Box<Snapshots>),
    /// With no sender, the recording's listener is the only reader.
    Reader(Option<SyncSender<Item>>, Box<Mutex<Account>>),
}

pub struct Output {
    destination: Destination,
    pub header: Header,
    pub classes: Arc<Classes>,
}

impl Output {
    /// Begins the folder that the spec names, or continues what another consumer began there.
    pub fn to_disk(spec: &Spec) -> Result<Self> {
        let (config, header) = (OutputConfig::of(spec), header(spec));
        let dir = config.output().context("the trace has no folder")?;
        let options = config.writer_options(spec.settings.mode());
        if spec.settings.mode() == Mode::Overwrite {
            if !config.begun {
                Writer::check_vacant(dir)?;
            }
            let classes = Arc::default();
            let snapshots = Snapshots::open(dir, header.clone(), Arc::clone(&classes), options)?;
            return Ok(Self {
                destination: Destination::Snapshots(snapshots.into()),
                header,
                classes,
            });
        }
        let is_ours = Header::load(dir).is_ok_and(|old| old.recording == header.recording);
        let writer = match is_ours {
            true => Writer::resume(dir, &options)?,
            false => Writer::create(dir, header.clone(), Arc::default(), &options)?,
        };
        if config.begun && !is_ours {
            let reason = format!("what had been recorded in {dir:?} was moved or deleted");
            writer.account().apply(Update::Gap(Gap::new(GapKind::OutputChanged, reason)));
        }
        if writer.header().epoch_offset_ns.abs_diff(header.epoch_offset_ns) >= SAME_CLOCKS_NS {
            let warning = "a consumer with other clocks carried this trace on, as after a resume or in another time namespace, so later events have wrong wall-clock times";
            writer.account().apply(Update::Warning(warning.to_owned()));
        }
        let classes = Arc::clone(writer.classes());
        Ok(Self { destination: Destination::Trace(Arc::new(writer)), header, classes })
    }

    pub fn to_reader(spec: &Spec, reader: Option<SyncSender<Item>>) -> Self {
        let destination = Destination::Reader(reader, Box::default());
        Self { destination, header: header(spec), classes: Arc::default() }
    }

    pub fn is_live(&self) -> bool {
        matches!(self.destination, Destination::Reader(..))
    }

    /// Whether there is a trace to read.
    pub fn has_begun(&self) -> bool {
        self.writer().is_some()
    }

    /// Runs `write` on the trace. In a folder of snapshots that is the closing one, which this begins
    /// if need be.
    fn write(&self, write: impl FnOnce(&Writer) -> Result<(), ust_ctf::Error>) -> Result<()> {
        match &self.destination {
            Destination::Trace(writer) => Ok(write(writer)?),
            Destination::Snapshots(snapshots) => Ok(write(&*snapshots.closing()?)?),
            Destination::Reader(..) => Ok(()),
        }
    }

    /// Runs `write` on the trace, if there is one yet.
    fn write_if_begun(
        &self,
        write: impl FnOnce(&Writer) -> Result<(), ust_ctf::Error>,
    ) -> Result<()> {
        Ok(self.writer().map_or(Ok(()), |writer| write(&writer))?)
    }

    fn writer(&self) -> Option<Arc<Writer>> {
        match &self.destination {
            Destination::Trace(writer) => Some(Arc::clone(writer)),
            Destination::Snapshots(snapshots) => snapshots.closing_if_begun(),
            Destination::Reader(..) => None,
        }
    }

    fn send(&self, item: impl FnOnce() -> Item) {
        if let Destination::Reader(Some(reader), _) = &self.destination {
            // A reader that has gone is about to end the recording.
            _ = reader.send(item());
        }
    }

    pub fn append(&self, packet: &mut Packet) -> Result<()> {
        self.send(|| Item::Packet(packet.clone()));
        self.write(|writer| writer.append(packet))
    }

    pub fn note(&self, entry: &Entry) -> Result<()> {
        self.write(|writer| {
            writer.note(entry);
            Ok(())
        })
    }

    pub fn account(&self, update: Update) {
        if matches!(update, Update::Tallies { .. } | Update::Lost { .. }) {
            self.send(|| Item::Update(update.clone()));
        }
        self.with_account(|account| account.apply(update));
    }

    pub fn with_account<T>(&self, work: impl FnOnce(&mut Account) -> T) -> T {
        match &self.destination {
            Destination::Trace(writer) => work(&mut writer.account()),
            Destination::Snapshots(snapshots) => snapshots.with_account(work),
            Destination::Reader(_, account) => work(&mut lock(account)),
        }
    }

    /// Must come before a segment is followed, and before the trace is set running there: from then
    /// on what is stored may not look complete.
    pub fn open_for(&self, segment_key: u64, will_run: bool) -> Result<()> {
        if let (Destination::Snapshots(snapshots), true) = (&self.destination, will_run) {
            snapshots.start_run(segment_key)?;
        }
        self.write_if_begun(Writer::reopen)
    }

    /// Makes the account outlive this process as it is now.
    pub fn store_account(&self) -> Result<()> {
        self.write_if_begun(Writer::store_account)
    }

    /// Says that a source has no more packets for now.
    pub fn close(&self, source: Source) {
        self.writer().inspect(|writer| writer.close(source));
    }

    /// The position in a source up to which the trace has its events.
    pub fn written(&self, source: Source) -> u64 {
        self.writer().map_or(0, |writer| writer.position(source))
    }

    /// The first that the trace does not use, if an earlier consumer has begun it.
    pub fn next_location_id(&self) -> u32 {
        let reader = self.writer().and_then(|writer| Reader::open(&[writer.dir()]).ok());
        let last =
            reader.and_then(|it| Some(*it.traces().first()?.journal.locations.keys().last()?));
        last.map_or(0, |id| id.saturating_add(1))
    }

    /// Says that a closed source will never go on.
    pub fn forget(&self, source: Source) {
        self.writer().inspect(|writer| writer.forget(source));
    }

    /// Shows readers all that has been written.
    pub fn publish(&self) -> Result<()> {
        self.write_if_begun(Writer::publish)
    }

    /// Closes the trace. More may still be added, which opens it again.
    pub fn finish(&self) -> Result<()> {
        // A gap needs a closing snapshot to tell of it, even if there are no events for one.
        match self.with_account(|account| account.gaps().is_empty()) {
            true => self.write_if_begun(Writer::finish),
            false => self.write(Writer::finish),
        }
    }

    /// The traces that `--max-size` has deleted since the last call.
    pub fn take_deleted(&self) -> Vec<PathBuf> {
        self.writer().map_or(Vec::new(), |writer| writer.take_deleted())
    }

    pub(crate) fn snapshots(&self) -> Result<&Snapshots> {
        match &self.destination {
            Destination::Snapshots(snapshots) => Ok(snapshots),
            _ => bail!("the trace is not in overwrite mode"),
        }
    }
}

/// If the writer of the trace in `dir` was killed, shows readers all that it had written and closes
/// the trace as incomplete. Says whether that was so.
pub fn salvage(dir: &Path, options: &WriterOptions) -> Result<bool> {
    if !ust_ctf::is_trace(dir) || ust_ctf::is_closed(dir) || ust_ctf::is_being_written(dir) {
        return Ok(false);
    }
    let writer = Writer::resume(dir, options)?;
    writer.account().apply(Update::Gap(recorder_was_killed()));
    writer.finish()?;
    Ok(true)
}

pub fn recorder_was_killed() -> Gap {
    Gap::new(GapKind::RecorderKilled, "the recorder was killed, and the trace ends there")
}

pub(crate) fn header(spec: &Spec) -> Header {
    let (uuid, start) = (Uuid::from_bytes(spec.settings.uuid), clock::Start::of(&spec.settings));
    let config = OutputConfig::of(spec);
    Header {
        format: FORMAT,
        ctf: config.ctf,
        uuid,
        recording: uuid,
        compressed: config.compress,
        name: spec.name.clone(),
        host: folders::host(),
        epoch_offset_ns: start.epoch_offset_ns,
        start_ts: start.anchor.ns,
        options: Some(config.flags(spec)),
        ..Header::default()
    }
}
