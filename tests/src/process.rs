//! Processes that never outlive their test.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use serde_json::Value;

use crate::{DEADLINE, LONG_DEADLINE, wait_until, wait_within};

pub fn signal(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid as i32), signal).unwrap();
}

fn state(pid: u32) -> Option<char> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.chars().next()
}

pub fn is_alive(pid: u32) -> bool {
    state(pid).is_some_and(|state| state != 'Z')
}

/// A figure from `/proc/PID/status`.
pub fn status_number(pid: u32, key: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status
        .lines()
        .find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok())
        .unwrap()
}

/// The path that opens a process's segment.
pub fn segment_of(pid: u32) -> std::path::PathBuf {
    let mut descriptors =
        std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().map(|entry| entry.unwrap().path());
    descriptors
        .find(|path| {
            path.read_link().is_ok_and(|target| target.to_string_lossy().contains("ust-segment"))
        })
        .unwrap()
}

/// What a process that has ended did.
#[derive(Debug)]
pub struct Ran {
    /// As a shell gives it.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.status, 0, "{self:#?}");
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "expected {words:?} in {self:#?}");
        self
    }

    #[track_caller]
    pub fn fails(self, status: i32, words: &str) -> Self {
        assert_eq!(self.status, status, "{self:#?}");
        self.says(words)
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok().stdout).unwrap()
    }

    #[track_caller]
    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

pub trait Run {
    /// Starts it in a process group of its own, which is killed when the result is dropped.
    fn start(&mut self) -> Running;

    #[track_caller]
    fn run(&mut self) -> Ran {
        self.start().finish()
    }

    /// For a command that may take minutes, such as a build.
    #[track_caller]
    fn run_long(&mut self) -> Ran {
        self.start().finish_within(LONG_DEADLINE)
    }
}

impl Run for Command {
    #[track_caller]
    fn start(&mut self) -> Running {
        let stderr = tempfile::tempfile().unwrap();
        let child = self
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(stderr.try_clone().unwrap())
            .process_group(0)
            .spawn();
        let mut child = child.unwrap_or_else(|error| {
            panic!("cannot run {self:?}: {error}; tests/run installs the tools")
        });
        let mut stdout = BufReader::new(child.stdout.take().unwrap());
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            let mut line = Vec::new();
            while stdout.read_until(b'\n', &mut line).is_ok_and(|len| len > 0)
                && sender.send(String::from_utf8_lossy(&line).into_owned()).is_ok()
            {
                line.clear();
            }
        });
        Running { child, lines, stderr }
    }
}

pub struct Running {
    child: Child,
    lines: Receiver<String>,
    stderr: File,
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, which: Signal) {
        signal(self.pid(), which);
    }

    pub fn stop(&self) {
        self.signal(Signal::SIGSTOP);
        self.wait_until_stopped();
    }

    pub fn wait_until_stopped(&self) {
        wait_until("the process to stop", || state(self.pid()) == Some('T'));
    }

    pub fn send(&mut self, line: &str) {
        self.child.stdin.as_ref().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    #[track_caller]
    pub fn line(&mut self) -> String {
        self.lines
            .recv_timeout(DEADLINE)
            .unwrap_or_else(|error| panic!("no line: {error}; {}", self.stderr()))
            .trim_end()
            .to_owned()
    }

    /// Has a `subject` run one step, and gives its answer.
    #[track_caller]
    pub fn ask(&mut self, step: &str) -> String {
        self.send(step);
        self.line()
    }

    /// What it has written there so far.
    pub fn stderr(&self) -> String {
        // Opened anew, so that reading does not move the position at which the process writes.
        let bytes = std::fs::read(format!("/proc/self/fd/{}", self.stderr.as_raw_fd())).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub fn has_ended(&mut self) -> bool {
        // Not reaped, so that its pid cannot be another's by the time that the group is killed.
        !is_alive(self.pid())
    }

    /// Closes its stdin, and waits for it.
    #[track_caller]
    pub fn finish(self) -> Ran {
        self.finish_within(DEADLINE)
    }

    #[track_caller]
    fn finish_within(mut self, deadline: Duration) -> Ran {
        self.child.stdin = None;
        let status = wait_within(deadline, "a process to end", || self.child.try_wait().unwrap());
        // A child that outlives it may still hold its stdout.
        let (ended, mut stdout) = (Instant::now(), String::new());
        while ended.elapsed() < deadline {
            match self.lines.recv_timeout(deadline.saturating_sub(ended.elapsed())) {
                Ok(line) => stdout += &line,
                Err(_) => break,
            }
        }
        assert!(ended.elapsed() < deadline, "gave up waiting for the end of a process's output");
        Ran {
            status: status.code().unwrap_or_else(|| 128 + status.signal().unwrap()),
            stdout,
            stderr: self.stderr(),
        }
    }

    #[track_caller]
    pub fn end_with(self, signal: Signal) -> Ran {
        self.signal(signal);
        wait_until("a process to end", || !is_alive(self.pid()));
        self.finish()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.child.try_wait().is_ok_and(|status| status.is_none()) {
            _ = killpg(Pid::from_raw(self.pid() as i32), Signal::SIGKILL);
            _ = self.child.wait();
        }
    }
}

/// Kills a process whose output is being read, unless this is dropped within [`LONG_DEADLINE`].
pub(crate) struct Watchdog {
    _alive: Sender<()>,
}

impl Watchdog {
    pub(crate) fn new(child: &Child) -> Self {
        let (alive, dropped) = mpsc::channel();
        let pid = child.id();
        std::thread::spawn(move || {
            if dropped.recv_timeout(LONG_DEADLINE) == Err(RecvTimeoutError::Timeout) {
                eprintln!("gave up waiting for process {pid}");
                signal(pid, Signal::SIGKILL);
            }
        });
        Self { _alive: alive }
    }
}
