//! The file by which `-a` has each new program of the user join its trace.

use std::fs::{self, DirBuilder, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use ust_abi::inbox::invitations_folder;
use ust_abi::spec::Spec;
use uuid::Uuid;

/// Its recorder holds a lock on the file, and removes it when this is dropped.
pub struct Invitation {
    path: PathBuf,
    _lock: File,
}

fn folder() -> PathBuf {
    invitations_folder(nix::unistd::geteuid().as_raw()).into()
}

fn has_own_folder() -> bool {
    let is_own = |it: fs::Metadata| {
        it.is_dir() && it.uid() == nix::unistd::geteuid().as_raw() && it.mode() & 0o077 == 0
    };
    fs::symlink_metadata(folder()).is_ok_and(is_own)
}

impl Invitation {
    pub fn publish(spec: &Spec) -> Result<Self> {
        let folder = folder();
        let failed = || format!("cannot write to {folder:?}, where new programs look for -a");
        match DirBuilder::new().mode(0o700).create(&folder) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            created => created.with_context(failed)?,
        }
        ensure!(
            has_own_folder(),
            "{folder:?} is not yours alone, so your programs would not heed it; have it removed"
        );
        let path = folder.join(Uuid::new_v4().to_string());
        let write = || {
            // Its name begins with a dot, so programs pass it over until it is whole.
            let mut draft = tempfile::NamedTempFile::new_in(&folder)?;
            draft.as_file().lock()?;
            draft.write_all(&spec.encode())?;
            std::io::Result::Ok(draft.persist(&path)?)
        };
        Ok(Self { _lock: write().with_context(failed)?, path })
    }
}

impl Drop for Invitation {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}

/// Removes the invitations of recorders that were killed.
pub fn sweep() {
    let entries = has_own_folder().then(|| fs::read_dir(folder()).ok()).flatten();
    for entry in entries.into_iter().flatten().flatten() {
        let is_draft = entry.file_name().as_encoded_bytes().starts_with(b".");
        if !is_draft
            && ust_ctf::open_regular(&entry.path()).is_ok_and(|file| file.try_lock().is_ok())
        {
            _ = fs::remove_file(entry.path());
        }
    }
}
