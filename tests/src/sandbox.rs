//! A test's own home, working folder and daemon socket.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::{Ran, Run, Running, Signal, Trace, Value, built, wait_until};

pub const NOBODY: u32 = 65534;

/// For a test that is marked `#[cfg_attr(without = "root", ignore = "needs root")]`.
#[track_caller]
pub fn require_root() {
    assert!(
        nix::unistd::geteuid().is_root(),
        "this test needs root; to have it ignored, set UST_TESTS_WITHOUT=root as tests/run does"
    );
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RingPath {
    Rseq,
    Portable,
}

pub struct Sandbox {
    dir: TempDir,
    path: RingPath,
    uid: Option<u32>,
}

impl Default for Sandbox {
    fn default() -> Self {
        Self::on(RingPath::Rseq)
    }
}

impl Sandbox {
    pub fn on(path: RingPath) -> Self {
        Self { dir: tempfile::Builder::new().prefix("ust-").tempdir().unwrap(), path, uid: None }
    }

    /// One for each ring path.
    pub fn both() -> impl Iterator<Item = Self> {
        [RingPath::Rseq, RingPath::Portable]
            .into_iter()
            .inspect(|path| println!("on the {path:?} path"))
            .map(Self::on)
    }

    /// Its commands run as `nobody` if the tests run as root, from copies that `nobody` can reach.
    pub fn unprivileged() -> Self {
        let mut sandbox = Self::default();
        fs::set_permissions(sandbox.dir.path(), fs::Permissions::from_mode(0o777)).unwrap();
        sandbox.uid = nix::unistd::geteuid().is_root().then_some(NOBODY);
        sandbox
    }

    /// Its commands run as a user who has no other process. Only root can make one.
    pub fn of_own_user() -> Self {
        require_root();
        let mut sandbox = Self::unprivileged();
        sandbox.uid = Some(1_000_000_000 + nix::unistd::gettid().as_raw() as u32);
        sandbox
    }

    pub fn ring_path(&self) -> RingPath {
        self.path
    }

    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Where a program of the workspace is.
    pub fn program(&self, name: &str) -> PathBuf {
        if self.uid.is_none() {
            return built::path(name);
        }
        let copy = self.join(name.replace('/', "-"));
        if !copy.exists() {
            // By another process: a child that some other test forks must not hold it open.
            Command::new("cp").arg(built::path(name)).arg(&copy).run().ok();
        }
        copy
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.dir.path())
            .env("HOME", self.dir.path())
            .env("UST_DAEMON_SOCKET", self.join("daemon"));
        if self.path == RingPath::Portable {
            command.env("GLIBC_TUNABLES", "glibc.pthread.rseq=0");
        }
        if let Some(uid) = self.uid {
            command.uid(uid).gid(uid);
        }
        command
    }

    /// A shell's command line, in which `$USTCTL` and `$SUBJECT` are those programs.
    pub fn shell(&self, line: &str) -> Command {
        let mut shell = self.command("sh");
        shell
            .args(["-c", line])
            .env("USTCTL", self.program("ustctl"))
            .env("SUBJECT", self.program("subject"));
        shell
    }

    /// `ustctl` with these arguments, which a shell splits.
    pub fn ustctl_command(&self, arguments: &str) -> Command {
        self.shell(&format!("exec $USTCTL {arguments}"))
    }

    #[track_caller]
    pub fn ustctl(&self, arguments: &str) -> Ran {
        self.ustctl_command(arguments).run()
    }

    /// Starts a command line that ends in a `subject` without steps, and waits until it answers.
    #[track_caller]
    pub fn serve(&self, line: &str) -> Running {
        let mut running = self.shell(line).start();
        running.ask("pid");
        running
    }

    /// A `subject` that waits to be asked.
    #[track_caller]
    pub fn subject(&self) -> Running {
        self.serve("exec $SUBJECT")
    }

    /// Starts `ustctl record -p`, and waits until it is recording.
    #[track_caller]
    pub fn attach(&self, pid: u32, options: &str) -> Running {
        let mut recorder = self.ustctl_command(&format!("record {options} -p {pid}")).start();
        let name = format!("record-{}", recorder.pid());
        wait_until("the recording to begin", || {
            assert!(!recorder.has_ended(), "{}", recorder.stderr());
            self.traces_of(pid)
                .iter()
                .any(|trace| trace["name"] == name && trace["has_consumer"] == true)
        });
        recorder
    }

    /// As `ustctl status` gives them.
    #[track_caller]
    pub fn traces_of(&self, pid: u32) -> Vec<Value> {
        self.ustctl(&format!("status {pid} --json")).json()["processes"][0]["traces"]
            .as_array()
            .unwrap()
            .clone()
    }

    /// Starts a daemon, and waits until it is ready.
    #[track_caller]
    pub fn daemon(&self, mut command: Command) -> Running {
        _ = fs::remove_file(self.join("pidfile"));
        let mut daemon = command.args(["--pidfile", "pidfile"]).start();
        wait_until("the daemon to be ready", || {
            self.join("pidfile").exists() || daemon.has_ended()
        });
        daemon
    }

    pub fn daemon_pid(&self) -> Option<u32> {
        Some(self.ustctl("status --json").json()["daemon"]["pid"].as_u64()? as u32)
    }

    pub fn trace(&self, dir: &str) -> Trace<'_> {
        Trace::new(self, self.join(dir))
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // Ends a daemon that was started on demand.
        if self.join("daemon").exists()
            && !std::thread::panicking()
            && let Some(pid) = self.daemon_pid()
        {
            _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid as i32), Signal::SIGKILL);
        }
    }
}
