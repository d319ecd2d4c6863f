//! The names of the files in a trace directory.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, BufWriter, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use zerocopy::{FromZeros, IntoBytes};

use crate::error::{Doing, Error};
use crate::packet::Head;

pub(crate) const METADATA: &str = "metadata";
/// CTF readers take any plain file beside the metadata for a stream, so ours live in here.
pub(crate) const SIDE: &str = "ust";
pub(crate) const JOURNAL: &str = "ust/journal.jsonl";
pub(crate) const ACCOUNT: &str = "ust/account.json";
/// The stream that shows drops to other CTF readers.
pub(crate) const DROPS: &str = "stream_drops";
/// Holds disk space for the closing account, and becomes it.
pub(crate) const RESERVE: &str = "ust/.reserve";
/// How large the trace may grow, for others that share a `--max-size` with it.
pub(crate) const ALLOWANCE: &str = "ust/.allowance";
/// Stands in for the writer's lock, where the file system has refused that.
pub(crate) const UNLOCKED: &str = "ust/.unlocked";
/// Beside a flight recorder's snapshots: it has been started again since its last closing snapshot.
pub const RESTARTED: &str = ".restarted";
/// Packets that wait to be merged into a stream.
pub(crate) const OVERFLOW: &str = "ust/.overflow";

pub fn is_trace(dir: &Path) -> bool {
    dir.join(JOURNAL).is_file()
}

/// A writer holds a lock on the side folder for as long as it lives. If the lock cannot be tested,
/// the answer is yes, since a trace that nobody writes to may be deleted.
pub fn is_being_written(dir: &Path) -> bool {
    let is_unlocked = File::open(dir.join(SIDE)).is_ok_and(|side| side.try_lock_shared().is_ok());
    !is_unlocked || !matches!(dir.join(UNLOCKED).try_exists(), Ok(false))
}

/// Every file that a trace may have, drafts included. The journal is the last.
pub(crate) fn files(dir: &Path) -> Result<Vec<PathBuf>, Error> {
    let mut files = Vec::from_iter(ChunkName::list(dir, "")?.into_values());
    files.extend(ChunkName::list(dir, ".")?.into_values());
    files.extend([RESERVE, OVERFLOW, ALLOWANCE, UNLOCKED].map(|name| dir.join(name)));
    for replaced in [DROPS, METADATA, ACCOUNT, JOURNAL].map(|name| dir.join(name)) {
        files.extend([draft_of(&replaced), replaced]);
    }
    Ok(files)
}

/// 0 for a file that is not there.
pub(crate) fn len_of(path: &Path) -> u64 {
    fs::metadata(path).map_or(0, |metadata| metadata.len())
}

/// Of the chunks whose file names begin with `prefix`.
pub(crate) fn chunk_bytes(dir: &Path, prefix: &str) -> Result<u64, Error> {
    let lengths = ChunkName::list(dir, prefix)?.into_values().map(|path| len_of(&path));
    Ok(lengths.fold(0, u64::saturating_add))
}

/// Deletes a trace's own files, and its folder if that leaves it empty.
pub fn remove_trace(dir: &Path) -> Result<(), Error> {
    // First, so that a trace which is only partly deleted is not a closed one.
    remove_if_there(&dir.join(ACCOUNT))?;
    files(dir)?.iter().try_for_each(|path| remove_if_there(path))?;
    _ = fs::remove_dir(dir.join(SIDE)).and_then(|()| fs::remove_dir(dir));
    Ok(())
}

pub(crate) fn remove_if_there(path: &Path) -> Result<(), Error> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.doing("remove", path),
    }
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
pub(crate) fn heads(file: &File) -> impl Iterator<Item = (Range<u64>, Head)> {
    heads_within(file, 0..file.metadata().map_or(0, |metadata| metadata.len()))
}

/// The same for a part of the file.
pub(crate) fn heads_within(
    file: &File,
    bytes: Range<u64>,
) -> impl Iterator<Item = (Range<u64>, Head)> {
    let mut offset = bytes.start;
    std::iter::from_fn(move || {
        let mut head = Head::new_zeroed();
        file.read_exact_at(head.as_mut_bytes(), offset).ok()?;
        let place = offset..offset + head.checked_len().ok()?;
        offset = place.end;
        (place.end <= bytes.end).then_some((place, head))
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

/// Where [`replace`] writes. Readers pass over dot files.
pub(crate) fn draft_of(path: &Path) -> PathBuf {
    path.with_file_name(format!(".{}", path.file_name().unwrap_or_default().display()))
}

/// Gives `path` what `fill` writes, in one step. Returns the file and its length.
pub(crate) fn replace(
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<(File, u64), Error> {
    let draft = draft_of(path);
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
