//! What can go wrong with a trace directory.

use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {path:?}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("{0:?} already holds a trace; choose another folder")]
    Occupied(PathBuf),
    #[error("{0:?} is not empty; a trace needs a folder of its own")]
    NotEmpty(PathBuf),
    #[error("{0:?} holds no trace")]
    NoTrace(PathBuf),
    #[error(
        "{0:?} holds CTF that lacks ust/journal.jsonl, as another tracer's does; run `ustctl import` on it first"
    )]
    NoJournal(PathBuf),
    #[error("{path:?} has trace format {found}, and this build reads up to {known}; upgrade ust")]
    Newer { path: PathBuf, found: u32, known: u32 },
    #[error("{0:?} does not begin with a trace's header")]
    Headless(PathBuf),
    #[error("{0:?} has more names and classes than fit in {1} MiB, which is the limit")]
    HugeJournal(PathBuf, u64),
    #[error("another recorder is writing to {0:?}")]
    Busy(PathBuf),
    #[error("something else has changed, moved or deleted {0:?} while it was being written")]
    Changed(PathBuf),
    #[error(
        "--max-size leaves no room in {0:?}, beside the descriptions of the markers and any other trace that is being written"
    )]
    NoRoom(PathBuf),
}

/// Names the file and the action in an I/O error.
pub(crate) trait Doing<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T, Error>;
}

impl<T> Doing<T> for io::Result<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error::Io { action, path: path.to_owned(), cause })
    }
}
