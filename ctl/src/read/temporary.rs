//! A folder under `$TMPDIR` that goes when this process ends, however it ends. It may hold gigabytes,
//! and a reader is often stopped with Ctrl-C.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use tempfile::TempDir;

pub struct TemporaryFolder {
    folder: TempDir,
    /// Removes the folder when its input closes, which a signal's default action also brings about.
    _remover: Option<Child>,
}

impl TemporaryFolder {
    pub fn new() -> Result<Self> {
        let folder = TempDir::with_prefix("ust-").with_context(|| {
            format!("cannot make a temporary folder in {:?}", std::env::temp_dir())
        })?;
        let mut remover = Command::new("/bin/sh");
        remover.args(["-c", r#"read -r _; exec rm -rf -- "$0""#]).arg(folder.path());
        // In a group of its own, it is spared the terminal's signals.
        remover.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        Ok(Self { folder, _remover: remover.spawn().ok() })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}
