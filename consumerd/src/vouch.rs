//! Lets root trust the note of a trace in another user's process.
//!
//! A note names a folder to write to, and the program can change it. So whoever chooses the folder
//! also keeps a copy of the note where only that user can write, and the two are compared.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use ust_abi::spec::Spec;
use uuid::Uuid;

use super::note::Note;
use crate::target::Segment;

/// Only root can attach to another user's process. The folder goes with a reboot, as processes do.
const FOLDER: &str = "/run/ust";

fn path(trace: Uuid) -> PathBuf {
    Path::new(FOLDER).join(trace.to_string())
}

fn copy(note: &Note) -> Vec<u8> {
    serde_json::to_vec(&Note { begun: false, ..note.clone() }).expect("a note is plain data")
}

/// Records that this user chose the note, if that could ever be doubted.
pub fn vouch(trace: Uuid, note: &Note) {
    if nix::unistd::geteuid().is_root() {
        // Without the copy, the note is refused if it is ever doubted, with a message.
        _ = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(FOLDER)
            .and_then(|()| fs::write(path(trace), copy(note)));
    }
}

pub fn forget(trace: Uuid) {
    // There may be none.
    _ = fs::remove_file(path(trace));
}

/// The trace's note, if this user may act on it.
pub fn trusted_note(segment: &Segment, spec: &Spec) -> Result<Note> {
    let note = Note::of(spec);
    let owner = segment.owner()?;
    let is_vouched = || {
        fs::read(path(Uuid::from_bytes(spec.settings.uuid))).is_ok_and(|kept| kept == copy(&note))
    };
    ensure!(
        owner == nix::unistd::geteuid().as_raw() || note == Note::default() || is_vouched(),
        "trace {:?} of process {} was set up by its own user (uid {owner}); run the command as that user",
        spec.name,
        segment.pid
    );
    Ok(note)
}
