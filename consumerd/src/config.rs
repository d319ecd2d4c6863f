//! What a consumer needs to record a trace. It travels in the trace's spec, so any consumer that
//! finds the segment can carry on where another was killed.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use ust_abi::spec::Spec;
use ust_ctf::journal::CtfVersion;

/// Paths are `OsString`s, which need not be UTF-8.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Note {
    /// The trace's folder. Until it is chosen, a fresh one under `root` is meant.
    pub output: Option<OsString>,
    /// With `max_size`, the limit is on all of this folder.
    pub root: Option<OsString>,
    /// The user's default root, for a daemon that has none of its own.
    pub home_root: Option<OsString>,
    /// The folder is this trace's already, and is to be continued.
    pub begun: bool,
    /// The daemon's socket, if it is not the default.
    pub socket: Option<OsString>,
    pub max_size: Option<u64>,
    pub ctf: CtfVersion,
    pub triggers: Vec<String>,
    pub after: Duration,
    pub max_snapshots: u32,
}

impl Note {
    /// A trace that a program began by itself has the default.
    pub fn of(spec: &Spec) -> Self {
        serde_json::from_slice(&spec.note).unwrap_or_default()
    }

    pub fn store(&self, spec: &mut Spec) {
        spec.note = serde_json::to_vec(self).expect("a note is plain data");
    }

    pub fn output(&self) -> Option<&Path> {
        self.output.as_deref().map(Path::new)
    }
}

/// `~/.usttraces`.
pub fn default_root() -> Result<PathBuf> {
    Ok(std::env::home_dir()
        .context("there is no home folder; name a trace's folder")?
        .join(".usttraces"))
}

pub fn host() -> String {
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
