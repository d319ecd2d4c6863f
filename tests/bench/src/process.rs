//! Child processes, and what they cost.

use std::fs;
use std::io::{self, BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::libc;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::time::ClockId;
use nix::unistd::Pid;

/// What a process took, with the children that it waited for.
#[derive(Clone, Copy)]
pub struct Usage {
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub peak_mib: f64,
    /// What its calls of `read` and the like have returned.
    pub read_bytes: u64,
}

/// A child, which is ended if it is dropped while it runs. Its messages are shown only if it fails.
pub struct Spawned {
    pub child: Child,
    command: String,
    messages: fs::File,
    began: Instant,
    is_reaped: bool,
}

impl Spawned {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let (messages, shown) = (tempfile::tempfile()?, format!("{command:?}"));
        command.stderr(messages.try_clone()?);
        let began = Instant::now();
        let child = command.spawn().with_context(|| format!("cannot run {shown}"))?;
        Ok(Self { child, command: shown, messages, began, is_reaped: false })
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(self.pid(), signal)?)
    }

    /// Closes its input and waits. Any status but 0 is an error.
    pub fn finish(&mut self) -> Result<Usage> {
        self.child.stdin = None;
        // Its entry in `/proc` stays until it is reaped.
        waitid(Id::Pid(self.pid()), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT)?;
        let seconds = self.began.elapsed().as_secs_f64();
        let read_bytes = proc_number(self.pid(), "io", "rchar:").unwrap_or(0);
        let mut status = 0;
        // SAFETY: `rusage` holds only integers, for which zero is valid.
        let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
        // SAFETY: both pointers are to locals of the types that the call fills.
        let reaped = unsafe { libc::wait4(self.pid().as_raw(), &mut status, 0, &mut usage) };
        ensure!(reaped > 0, io::Error::last_os_error());
        self.is_reaped = true;
        let status = ExitStatus::from_raw(status);
        ensure!(status.success(), "{} ended with {status}\n{}", self.command, self.messages()?);
        let time = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
        let cpu_seconds = time(usage.ru_utime) + time(usage.ru_stime);
        Ok(Usage { seconds, cpu_seconds, peak_mib: usage.ru_maxrss as f64 / 1024.0, read_bytes })
    }

    fn messages(&self) -> io::Result<String> {
        io::Seek::rewind(&mut &self.messages)?;
        io::read_to_string(&self.messages)
    }
}

impl Drop for Spawned {
    fn drop(&mut self) {
        if !self.is_reaped {
            // Asked, not killed, so that a daemon takes its own children with it.
            _ = self.signal(Signal::SIGTERM);
            _ = self.signal(Signal::SIGCONT);
            _ = self.child.wait();
        }
    }
}

/// Runs a command with no input, and discards its output.
pub fn run(command: &mut Command) -> Result<Usage> {
    Spawned::spawn(command.stdin(Stdio::null()).stdout(Stdio::null()))?.finish()
}

/// Runs a command, and gives its output.
pub fn output(command: &mut Command) -> Result<(String, Usage)> {
    read(command, |output| io::read_to_string(output))
}

/// Runs a command, and counts the lines of its output.
pub fn count_lines(command: &mut Command) -> Result<(u64, Usage)> {
    read(command, |output| {
        let mut lines = 0;
        while let bytes @ [_, ..] = output.fill_buf()? {
            lines += memchr::memchr_iter(b'\n', bytes).count() as u64;
            let taken = bytes.len();
            output.consume(taken);
        }
        Ok(lines)
    })
}

/// Runs a command, and has `digest` read all of its output.
pub fn read<T>(
    command: &mut Command,
    digest: impl FnOnce(&mut dyn BufRead) -> io::Result<T>,
) -> Result<(T, Usage)> {
    let mut process = Spawned::spawn(command.stdin(Stdio::null()).stdout(Stdio::piped()))?;
    let pipe = process.child.stdout.take().context("no pipe")?;
    let digested = digest(&mut BufReader::with_capacity(1 << 16, pipe))?;
    Ok((digested, process.finish()?))
}

/// The CPU time so far of a living process.
pub fn cpu_seconds(pid: Pid) -> Result<f64> {
    Ok(Duration::from(ClockId::pid_cpu_clock_id(pid)?.now()?).as_secs_f64())
}

/// The first number after `key` in a file of `/proc/PID`.
pub fn proc_number(pid: Pid, file: &str, key: &str) -> Result<u64> {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}"))?;
    number_after(&text, key).with_context(|| format!("/proc/{pid}/{file} has no {key}"))
}

pub fn children(parent: Pid) -> Result<Vec<Pid>> {
    let pids = fs::read_dir("/proc")?.flatten().flat_map(|it| it.file_name().into_string());
    let is_child = |&pid: &Pid| {
        proc_number(pid, "status", "PPid:").is_ok_and(|found| found == parent.as_raw() as u64)
    };
    Ok(pids.flat_map(|name| name.parse().map(Pid::from_raw)).filter(is_child).collect())
}

pub fn number_after(text: &str, key: &str) -> Option<u64> {
    text.split_once(key)?.1.trim_start().split(|it: char| !it.is_ascii_digit()).next()?.parse().ok()
}

/// Tries until `attempt` succeeds, and gives its last error after a minute.
pub fn eventually<T>(attempt: impl Fn() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        match attempt() {
            Err(_) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(20)),
            outcome => return outcome,
        }
    }
}
