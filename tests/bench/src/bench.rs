//! What all rows share: where things are, how large a run is, and the taking of turns.

use std::fs::{self, Permissions};
use std::num::NonZeroUsize;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

pub struct Bench {
    /// Holds `ustctl`, `ust-consumerd` and `libust.so`.
    pub tools: PathBuf,
    /// Holds the programs to be traced.
    pub programs: PathBuf,
    pub tmpfs: PathBuf,
    pub disk: PathBuf,
    pub scale: f64,
    /// In place of each row's own number.
    pub rounds: Option<NonZeroUsize>,
}

/// One run of one side of a comparison.
pub type Contender<'a, T> = &'a dyn Fn() -> Result<T>;

impl Bench {
    pub fn new(tools: PathBuf, tmpfs: PathBuf, disk: PathBuf) -> Result<Self> {
        open_to_search(&tmpfs)?;
        open_to_search(&disk)?;
        let mut programs = std::env::current_exe()?;
        programs.pop();
        Ok(Self { tools, programs, tmpfs, disk, scale: 1.0, rounds: None })
    }

    pub fn scaled(&self, count: u64) -> u64 {
        (count as f64 * self.scale).ceil() as u64
    }

    /// Runs each contender once a round, and gives each one's results. Each round starts with
    /// another, so neither drift nor what a predecessor leaves behind favours one.
    pub fn interleave<T, const N: usize>(
        &self,
        rounds: usize,
        contenders: [Contender<T>; N],
    ) -> Result<[Vec<T>; N]> {
        let mut results = std::array::from_fn(|_| Vec::new());
        for round in 0..self.rounds.map_or(rounds, NonZeroUsize::get) {
            for at in (round..round + N).map(|turn| turn % N) {
                results[at].push(contenders[at]()?);
            }
        }
        Ok(results)
    }

    pub fn program(&self, name: &str) -> Command {
        self.private(&self.programs.join(name))
    }

    pub fn example(&self, name: &str) -> PathBuf {
        self.tools.join("examples").join(name)
    }

    pub fn tool(&self, name: &str) -> Command {
        self.private(&self.tools.join(name))
    }

    /// A command that meets neither the user's settings nor the user's daemon.
    fn private(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("HOME", &self.tmpfs)
            .env("UST_DAEMON_SOCKET", self.tmpfs.join("socket"));
        command
    }
}

/// A folder that is removed when it is dropped.
pub fn scratch(parent: &Path) -> Result<TempDir> {
    Ok(tempfile::tempdir_in(parent)?)
}

/// Lets LTTng's user through to the folders that it is given below.
fn open_to_search(dir: &Path) -> Result<()> {
    Ok(fs::set_permissions(dir, Permissions::from_mode(0o711))?)
}

/// The size of all the files in and below `path`.
pub fn bytes_below(path: &Path) -> Result<u64> {
    if !path.is_dir() {
        return Ok(path.metadata()?.len());
    }
    fs::read_dir(path)?.map(|entry| bytes_below(&entry?.path())).sum()
}
