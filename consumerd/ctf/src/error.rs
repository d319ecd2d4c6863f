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
        "{0:?} lacks ust/journal.jsonl, so only a general reader of CTF, such as babeltrace2, can open it"
    )]
    NoJournal(PathBuf),
    #[error("{path:?} has trace format {found}, and this build reads up to {known}; upgrade ust")]
    Newer { path: PathBuf, found: u32, known: u32 },
    #[error("{0:?} does not begin with a trace's header")]
    Headless(PathBuf),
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
