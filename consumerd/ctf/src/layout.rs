//! The names of the files in a trace directory.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, BufWriter, Seek, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use zerocopy::{FromZeros, IntoBytes};

use crate::error::{Doing, Error};
use crate::packet::Head;

pub(crate) const METADATA: &str = "metadata";
/// CTF readers take any plain file beside the metadata for a stream, so ours live in here.
pub(crate) const SIDE: &str = "ust";
pub(crate) const JOURNAL: &str = "ust/journal.jsonl";
/// Holds disk space for the closing counts of a trace whose disk has filled up.
pub(crate) const RESERVE: &str = "ust/.reserve";
pub(crate) const RESERVE_LEN: usize = 32 << 10;
/// Packets that wait to be merged into a stream.
pub(crate) const OVERFLOW: &str = "ust/.overflow";

pub fn is_trace(dir: &Path) -> bool {
    dir.join(JOURNAL).is_file()
}

/// A writer holds a lock on the side folder for as long as it lives.
pub fn is_being_written(dir: &Path) -> bool {
    File::open(dir.join(SIDE)).is_ok_and(|side| side.try_lock_shared().is_err())
}

/// The bytes that a trace takes. While it is written, each stream's last chunk counts twice, since
/// its draft may catch up with it at any moment.
pub fn footprint(dir: &Path) -> u64 {
    let len = |path: &Path| fs::metadata(path).map_or(0, |metadata| metadata.len());
    let list = |prefix| ChunkName::list(dir, prefix).unwrap_or_default();
    let mut chunks = BTreeMap::<_, u64>::new();
    for (name, path) in list(".").into_iter().chain(list("")) {
        let longest = chunks.entry(name).or_default();
        *longest = len(&path).max(*longest);
    }
    let last: BTreeMap<_, _> = chunks.iter().map(|(name, &len)| (name.stream, len)).collect();
    let drafts = if is_being_written(dir) { last.into_values().sum() } else { 0 };
    let others = [METADATA, JOURNAL, RESERVE, OVERFLOW].map(|name| len(&dir.join(name)));
    chunks.into_values().chain(others).sum::<u64>() + drafts
}

/// Deletes a trace's own files, and its folder if that leaves it empty.
pub fn remove_trace(dir: &Path) -> Result<(), Error> {
    let chunks =
        ChunkName::list(dir, "")?.into_values().chain(ChunkName::list(dir, ".")?.into_values());
    for path in chunks
        .chain([METADATA, RESERVE, OVERFLOW, JOURNAL].map(|name| dir.join(name)))
        .filter(|path| path.exists())
    {
        fs::remove_file(&path).doing("remove", &path)?;
    }
    _ = fs::remove_dir(dir.join(SIDE)).and_then(|()| fs::remove_dir(dir));
    Ok(())
}

/// One file of a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ChunkName {
    pub stream: u64,
    pub chunk: u64,
}

impl ChunkName {
    pub fn visible(self, dir: &Path) -> PathBuf {
        dir.join(format!("stream_{}_{}", self.stream, self.chunk))
    }

    /// Where the chunk is written. Readers pass over dot files.
    pub fn draft(self, dir: &Path) -> PathBuf {
        dir.join(format!(".stream_{}_{}", self.stream, self.chunk))
    }

    /// The chunks in `dir` whose file names begin with `prefix`, in order.
    pub fn list(dir: &Path, prefix: &str) -> Result<BTreeMap<Self, PathBuf>, Error> {
        let parse = |name: &str| {
            let numbers = name.strip_prefix(prefix)?.strip_prefix("stream_")?;
            let (stream, chunk) = numbers.split_once('_')?;
            Some(Self { stream: stream.parse().ok()?, chunk: chunk.parse().ok()? })
        };
        let mut chunks = BTreeMap::new();
        for entry in fs::read_dir(dir).doing("list", dir)? {
            let entry = entry.doing("list", dir)?;
            if let Some(name) = entry.file_name().to_str().and_then(parse) {
                chunks.insert(name, entry.path());
            }
        }
        Ok(chunks)
    }
}

/// The heads of the whole packets at the front of `file`, each with its place.
pub(crate) fn heads(file: &File) -> impl Iterator<Item = (std::ops::Range<u64>, Head)> {
    let file_len = file.metadata().map_or(0, |metadata| metadata.len());
    let mut offset = 0;
    std::iter::from_fn(move || {
        let mut head = Head::new_zeroed();
        file.read_exact_at(head.as_mut_bytes(), offset).ok()?;
        let place = offset..offset + head.checked_len().ok()?;
        offset = place.end;
        (place.end <= file_len).then_some((place, head))
    })
}

pub(crate) fn create_private_dir(dir: &Path) -> Result<(), Error> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir).doing("create", dir)
}

/// Opens files that only their owner may read, and never through a planted link.
pub(crate) fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(0o600).custom_flags(nix::libc::O_NOFOLLOW);
    options
}

/// Gives `path` what `fill` writes, in one step. Returns the file and its length.
pub(crate) fn replace(
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<(File, u64), Error> {
    let name = path.file_name().unwrap_or_default().display();
    let draft = path.with_file_name(format!(".{name}"));
    let write = || -> io::Result<(File, u64)> {
        let file = private_file().create(true).truncate(true).open(&draft)?;
        let mut out = BufWriter::with_capacity(64 << 10, file);
        fill(&mut out)?;
        let mut file = out.into_inner()?;
        let len = file.stream_position()?;
        fs::rename(&draft, path)?;
        Ok((file, len))
    };
    let written = write();
    if written.is_err() {
        // Readers pass over a draft that stays.
        _ = fs::remove_file(&draft);
    }
    written.doing("write", path)
}
