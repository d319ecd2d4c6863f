//! Names and makes the folders that traces go to.

use std::fs::DirBuilder;
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

/// `~/.usttraces`.
pub fn default_root() -> Result<PathBuf> {
    Ok(std::env::home_dir()
        .context("there is no home folder; name a trace's folder")?
        .join(".usttraces"))
}

pub(super) fn host() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}

/// `HOST-TIMESTAMP-PID` under `root`, where nothing is yet.
pub fn fresh_folder(root: &Path, pid: u32) -> PathBuf {
    let host = host().replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    let mut now = jiff::Zoned::now();
    loop {
        let folder = root.join(format!("{host}-{}-{pid}", now.strftime("%Y%m%dT%H%M%S.%3f")));
        if !folder.exists() {
            return folder;
        }
        now += Duration::from_millis(1);
    }
}

pub(super) fn create_folder(dir: &Path, with_parents: bool) -> std::io::Result<()> {
    DirBuilder::new().recursive(with_parents).mode(0o700).create(dir)
}

/// Makes `snapshot-N` in `dir`, with a number above all that are there.
pub fn next_snapshot_folder(dir: &Path) -> Result<PathBuf> {
    let number = |entry: std::fs::DirEntry| {
        entry.file_name().to_str()?.strip_prefix("snapshot-")?.parse::<u32>().ok()
    };
    loop {
        let highest =
            std::fs::read_dir(dir).into_iter().flatten().flatten().filter_map(number).max();
        let folder = dir.join(format!("snapshot-{:04}", u64::from(highest.unwrap_or(0)) + 1));
        match create_folder(dir, true).and_then(|()| create_folder(&folder, false)) {
            Err(error)
                if error.kind() == ErrorKind::AlreadyExists
                    && folder.is_dir()
                    && highest != Some(u32::MAX) => {}
            created => {
                return created
                    .map(|()| folder.clone())
                    .with_context(|| format!("cannot create {folder:?}"));
            }
        }
    }
}
