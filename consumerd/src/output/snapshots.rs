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

    /// Comes before a segment's rings are added to the closing snapshot. If they are there already,
    /// from an earlier stop, that snapshot is finished and a new one begins.
    pub fn make_way_for(&self, segment_key: u64, is_living: bool) -> Result<()> {
        let mut closing = lock(&self.closing);
        let earlier = closing.living.contains(&segment_key).then(|| std::mem::take(&mut *closing));
        closing.living.extend(is_living.then_some(segment_key));
        Ok(earlier.and_then(|earlier| earlier.writer).map_or(Ok(()), |writer| writer.finish())?)
    }
}

pub fn snapshot_header(recording: &Header) -> Header {
    Header { uuid: Uuid::new_v4(), snapshot: true, ..recording.clone() }
}
