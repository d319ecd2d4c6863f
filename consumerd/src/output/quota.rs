//! `--max-size` for a folder of several traces. Each trace bounds itself as it is written; this
//! deletes whole traces that have ended, oldest first, and never anything but traces.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use crate::config::OutputConfig;
use crate::lock;

pub struct Quota {
    max_size: u64,
    folder: PathBuf,
    /// The recording's own folder.
    own: PathBuf,
    /// How much may be written before the next look at the folder.
    credit: Mutex<u64>,
    /// The recording's own snapshots that have been deleted, until the user is told.
    deleted: Mutex<Vec<PathBuf>>,
}

impl Quota {
    pub fn of(config: &OutputConfig) -> Option<Self> {
        let (max_size, own) = config.max_size.zip(config.output())?;
        let folder = config.root.as_deref().map_or(own, Path::new).to_owned();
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

    pub fn take_deleted(&self) -> Vec<PathBuf> {
        std::mem::take(&mut lock(&self.deleted))
    }

    /// Deletes traces until there is room, and says how much may then be written.
    fn make_room(&self, incoming: u64) -> u64 {
        let found = ust_ctf::find_traces(&self.folder).into_iter().flatten();
        let mut traces: Vec<_> = found.map(Stored::measure).collect();
        traces.sort_by_key(|trace| (trace.is_open, trace.modified));
        // A trace that is being written needs room to grow until the next look, in draft and in view.
        let credit = self.max_size / 16;
        let growth = |trace: &Stored| if trace.is_open { 2 * (credit + incoming) } else { 0 };
        let mut bytes: u64 = traces.iter().map(|trace| trace.bytes + growth(trace)).sum();
        // If none is open, the newest stays.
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

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Duration;

    use ust_abi::spec::Spec;
    use ust_ctf::journal::Entry;
    use ust_ctf::{Writer, WriterOptions};

    use super::*;

    const TRACE_BYTES: usize = 300_000;

    /// A trace that was last changed `age` seconds ago. It is open until the writer is dropped.
    fn trace(dir: &Path, age: u64) -> Writer {
        let header = crate::output::header(&Spec::default());
        let writer = Writer::create(dir, header, Arc::default(), WriterOptions::default()).unwrap();
        writer.note(&Entry::Warning("x".repeat(TRACE_BYTES)));
        writer.finish().unwrap();
        let modified = SystemTime::now() - Duration::from_secs(age);
        fs::File::open(dir).unwrap().set_modified(modified).unwrap();
        writer
    }

    fn quota(root: &Path, max_size: u64) -> Quota {
        let (output, root) = (Some(root.join("own").into()), Some(root.into()));
        Quota::of(&OutputConfig {
            output,
            root,
            max_size: Some(max_size),
            ..OutputConfig::default()
        })
        .unwrap()
    }

    fn left(root: &Path) -> Vec<String> {
        let name = |entry: std::io::Result<fs::DirEntry>| entry.unwrap().file_name().into_string();
        let mut names: Vec<_> = fs::read_dir(root).unwrap().flat_map(name).collect();
        names.sort();
        names
    }

    #[test]
    fn the_oldest_closed_traces_go_first_and_nothing_else_ever_does() {
        let root = tempfile::tempdir().unwrap();
        let _open = trace(&root.path().join("open"), 50);
        for (name, age) in [("oldest", 40), ("older", 30), ("newer", 20), ("newest", 10)] {
            trace(&root.path().join(name), age);
        }
        fs::write(root.path().join("notes.txt"), vec![0; 10 * TRACE_BYTES]).unwrap();
        quota(root.path(), 1_200_000).enforce();
        assert_eq!(left(root.path()), ["newer", "newest", "notes.txt", "open"]);
        quota(root.path(), 1000).enforce();
        assert_eq!(left(root.path()), ["notes.txt", "open"]);
    }

    #[test]
    fn the_newest_trace_stays_and_only_the_recordings_own_snapshots_are_reported() {
        let root = tempfile::tempdir().unwrap();
        for (name, age) in [("other", 30), ("own/snapshot-0001", 20), ("own/snapshot-0002", 10)] {
            trace(&root.path().join(name), age);
        }
        let quota = quota(root.path(), 1000);
        quota.enforce();
        assert_eq!(left(root.path()), ["own"]);
        assert_eq!(left(&root.path().join("own")), ["snapshot-0002"]);
        assert_eq!(quota.take_deleted(), [root.path().join("own/snapshot-0001")]);
    }
}
