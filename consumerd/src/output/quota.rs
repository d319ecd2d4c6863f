//! `--max-size` for a folder of several traces. Each trace bounds itself as it is written; this
//! deletes whole traces that have ended, oldest first, and never anything but traces.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use super::note::Note;
use crate::lock;

pub struct Quota {
    max_size: u64,
    folder: PathBuf,
    /// The recording's own folder.
    own: PathBuf,
    /// How much may be written before the next look at the folder.
    credit: Mutex<u64>,
    /// The recording's own snapshots that have been deleted, until the user is told.
    pub deleted: Mutex<Vec<PathBuf>>,
}

impl Quota {
    pub fn of(note: &Note) -> Option<Self> {
        let (max_size, own) = note.max_size.zip(note.output())?;
        let folder = note.root.as_deref().map_or(own, Path::new).to_owned();
        Some(Self {
            max_size,
            folder,
            own: own.to_owned(),
            credit: Mutex::default(),
            deleted: Mutex::default(),
        })
    }

    /// Makes room for a packet that is about to be written.
    pub fn admit(&self, bytes: u64) {
        let mut credit = lock(&self.credit);
        *credit = credit.checked_sub(bytes).unwrap_or_else(|| self.make_room(bytes));
    }

    pub fn enforce(&self) {
        let mut credit = lock(&self.credit);
        *credit = self.make_room(0);
    }

    /// Gives the new credit.
    fn make_room(&self, incoming: u64) -> u64 {
        let found = ust_ctf::find_traces(&self.folder).into_iter().flatten();
        let mut traces: Vec<_> = found.map(Stored::measure).collect();
        traces.sort_by_key(|trace| (trace.is_open, trace.modified));
        // A trace that is being written needs room to grow until the next look, in draft and in view.
        let credit = self.max_size / 16;
        let growth = |trace: &Stored| if trace.is_open { 2 * (credit + incoming) } else { 0 };
        let mut bytes: u64 = traces.iter().map(|trace| trace.bytes + growth(trace)).sum();
        traces.pop();
        for trace in traces.iter().filter(|trace| !trace.is_open) {
            if bytes > self.max_size && ust_ctf::remove_trace(&trace.dir).is_ok() {
                bytes -= trace.bytes;
                lock(&self.deleted)
                    .extend(trace.dir.starts_with(&self.own).then(|| trace.dir.clone()));
                // The folder of a recording whose last snapshot this was.
                let is_spare = |parent: &&Path| *parent != self.folder && *parent != self.own;
                _ = trace.dir.parent().filter(is_spare).map(fs::remove_dir);
            }
        }
        credit
    }
}

struct Stored {
    dir: PathBuf,
    bytes: u64,
    modified: Option<SystemTime>,
    is_open: bool,
}

impl Stored {
    fn measure(dir: PathBuf) -> Self {
        Self {
            bytes: ust_ctf::footprint(&dir),
            modified: dir.metadata().and_then(|folder| folder.modified()).ok(),
            is_open: ust_ctf::is_being_written(&dir),
            dir,
        }
    }
}
