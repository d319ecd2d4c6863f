//! The folder of a flight recorder. It holds a trace for each trigger that fired, and a *closing*
//! one with what all the rings held when their processes ended or the recording stopped.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use ust_ctf::journal::Header;
use ust_ctf::{Classes, Writer, WriterOptions};
use uuid::Uuid;

use super::folders::{create_folder, next_snapshot_folder};
use crate::lock;

pub struct Snapshots {
    dir: PathBuf,
    header: Header,
    classes: Arc<Classes>,
    options: WriterOptions,
    closing: Mutex<Closing>,
}

#[derive(Default)]
struct Closing {
    writer: Option<Arc<Writer>>,
    /// The segments in it whose processes are still alive, by key.
    living: HashSet<u64>,
}

impl Snapshots {
    pub(super) fn open(
        dir: &Path,
        header: Header,
        classes: Arc<Classes>,
        options: WriterOptions,
    ) -> Result<Self> {
        create_folder(dir, true).with_context(|| format!("cannot create {dir:?}"))?;
        Ok(Self { dir: dir.to_owned(), header, classes, options, closing: Mutex::default() })
    }

    /// Begins the next `snapshot-N`.
    pub fn begin(&self) -> Result<Writer> {
        let (dir, header) = (next_snapshot_folder(&self.dir)?, snapshot_header(&self.header));
        Ok(Writer::create(&dir, header, Arc::clone(&self.classes), self.options)?)
    }

    pub(super) fn closing(&self) -> Result<Arc<Writer>> {
        match &mut lock(&self.closing).writer {
            Some(writer) => Ok(Arc::clone(writer)),
            none => Ok(Arc::clone(none.insert(Arc::new(self.begin()?)))),
        }
    }

    pub(super) fn closing_if_begun(&self) -> Option<Arc<Writer>> {
        lock(&self.closing).writer.clone()
    }

    /// Notes that the closing snapshot has the rings of a process that lives on.
    pub fn remember(&self, segment_key: u64) {
        lock(&self.closing).living.insert(segment_key);
    }

    /// For a segment in which the trace is running again. If the closing snapshot has its rings from
    /// an earlier stop, that snapshot is finished, and the next stop gets a new one.
    pub fn restart(&self, segment_key: u64) -> Result<()> {
        let mut closing = lock(&self.closing);
        let earlier = closing.living.contains(&segment_key).then(|| std::mem::take(&mut *closing));
        Ok(earlier.and_then(|earlier| earlier.writer).map_or(Ok(()), |writer| writer.finish())?)
    }
}

pub fn snapshot_header(recording: &Header) -> Header {
    Header { uuid: Uuid::new_v4(), snapshot: true, ..recording.clone() }
}
