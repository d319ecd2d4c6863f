//! `--max-size` for a folder of several traces. Each trace bounds itself as it is written; this
//! deletes whole traces that have ended, oldest first, and never anything but traces.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::note::Note;

pub fn enforce(note: &Note) {
    let Some((max_size, own)) = note.max_size.zip(note.output()) else { return };
    let folder = note.root.as_deref().map_or(own, Path::new);
    let mut traces: Vec<_> =
        ust_ctf::find_traces(folder).into_iter().flatten().map(Stored::measure).collect();
    traces.sort_by_key(|trace| trace.modified);
    // A trace that is being written needs room to grow until the next look.
    let growth = traces
        .iter()
        .filter(|trace| trace.is_open)
        .map(|trace| max_size.saturating_sub(trace.bytes).min(max_size / 8));
    let mut bytes = traces.iter().map(|trace| trace.bytes).chain(growth).sum::<u64>();
    traces.pop();
    for trace in traces.iter().filter(|trace| !trace.is_open) {
        if bytes > max_size && ust_ctf::remove_trace(&trace.dir).is_ok() {
            bytes -= trace.bytes;
            // The folder of a recording whose last snapshot this was.
            _ = trace
                .dir
                .parent()
                .filter(|&parent| parent != folder && parent != own)
                .map(fs::remove_dir);
        }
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
        let entries =
            [dir.clone(), dir.join("ust")].into_iter().flat_map(fs::read_dir).flatten().flatten();
        let files: Vec<_> =
            entries.flat_map(|entry| entry.metadata()).filter(fs::Metadata::is_file).collect();
        let modified = files.iter().flat_map(fs::Metadata::modified).max();
        Self {
            bytes: files.iter().map(fs::Metadata::len).sum(),
            modified,
            is_open: ust_ctf::is_being_written(&dir),
            dir,
        }
    }
}
