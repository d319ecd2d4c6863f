//! Records a job with LTTng-UST, under a private session daemon, and accounts for its events.

use std::fs;
use std::io::BufRead;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use nix::unistd::geteuid;
use tempfile::TempDir;
use workload::{Job, RING_BYTES, Report};

use crate::bench::{Bench, bytes_below, scratch};
use crate::emitter::{Emitter, Outcome};
use crate::process::{self, Spawned, Usage, number_after};

/// Root's daemon would use system-wide paths, so root runs LTTng as this user.
const NOBODY: u32 = 65534;
/// As ust divides its rings.
const SUBBUF_BYTES: u64 = 256 << 10;
/// Each CPU's buffer in the rows that write a file: ust's default on up to 16 CPUs.
const DRAINED_RING_BYTES: u64 = 16 << 20;
/// The smallest header, the thread's id and a `u64`.
const LEAST_EVENT_BYTES: u64 = 4 + 4 + 8;
const PROGRAM: &str = "emit-lttng";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// A channel as LTTng makes it when it is given no option.
    Default,
    /// A snapshot session: as in ust's overwrite mode, nothing drains the buffers.
    Overwrite,
    Block,
}

pub struct Lttng {
    daemon: Spawned,
    home: TempDir,
    _wait_files: WaitFiles,
}

impl Lttng {
    pub fn start(bench: &Bench) -> Result<Self> {
        let (home, _wait_files) = (own_scratch(&bench.disk)?, WaitFiles::note());
        // The build folder may be closed to LTTng's user.
        fs::copy(bench.programs.join(PROGRAM), home.path().join(PROGRAM))?;
        let mut command = confined("lttng-sessiond".as_ref(), home.path());
        command.arg("--no-kernel").stdin(Stdio::null()).stdout(Stdio::null());
        let lttng = Self { daemon: Spawned::spawn(&mut command)?, home, _wait_files };
        process::eventually(|| lttng.ask("list"))?;
        Ok(lttng)
    }

    /// Runs `lttng` with these words.
    pub fn ask(&self, words: &str) -> Result<(String, Usage)> {
        process::output(self.client().args(words.split_whitespace()))
    }

    /// Starts a session with `vtid`, per-user buffers and no event enabled.
    pub fn session(&self, mode: Mode, parent: &Path) -> Result<Session<'_>> {
        let dir = own_scratch(parent)?;
        let rings = |loss: &str, bytes: u64| {
            format!("{loss} --subbuf-size={SUBBUF_BYTES} --num-subbuf={}", bytes / SUBBUF_BYTES)
        };
        let (kind, options) = match mode {
            Mode::Default => (None, String::new()),
            Mode::Overwrite => (Some("--snapshot"), rings("--overwrite", RING_BYTES)),
            Mode::Block => (None, rings("--blocking-timeout=inf", DRAINED_RING_BYTES)),
        };
        process::run(self.client().arg("create").args(kind).arg("--output").arg(dir.path()))?;
        let session = Session { lttng: self, dir };
        self.ask(&format!("enable-channel -u {options} ring"))?;
        self.ask("add-context -u -c ring -t vtid")?;
        self.ask("start")?;
        Ok(session)
    }

    /// The same, with the workload's events enabled.
    pub fn tracing_session(&self, mode: Mode, parent: &Path) -> Result<Session<'_>> {
        let session = self.session(mode, parent)?;
        self.ask("enable-event -u -c ring bench:*")?;
        Ok(session)
    }

    pub fn emitter(&self, job: Job) -> Result<Emitter> {
        let mut command = confined(&self.home.path().join(PROGRAM), self.home.path());
        command.env("LTTNG_UST_ALLOW_BLOCKING", "1").env("LTTNG_UST_REGISTER_TIMEOUT", "30000");
        Emitter::start(command, job)
    }

    /// Records one thread in overwrite mode. LTTng does not count what it overwrites, so the check
    /// is that a snapshot's events are numbered without a gap up to the last that was emitted.
    pub fn overwrite(&self, job: Job, parent: &Path) -> Result<Report> {
        let session = self.tracing_session(Mode::Overwrite, parent)?;
        let mut emitter = self.emitter(job)?;
        let report = emitter.emit()?;
        emitter.process.finish()?;
        self.ask("snapshot record")?;
        let (next, _) = process::read(Command::new("babeltrace2").arg(session.path()), |output| {
            let numbers = output.lines().map_while(Result::ok).map(|it| number_after(&it, "seq ="));
            let follow =
                |last: Option<u64>, this| last.map(|it| it + 1).filter(|&it| this == Some(it));
            Ok(numbers.reduce(follow).flatten().map(|last| last + 1))
        })?;
        ensure!(next == Some(job.events()), "LTTng's snapshot has a gap, or ends early");
        Ok(report)
    }

    /// Records to files, and fails if an event is lost.
    pub fn record_all(
        &self,
        mode: Mode,
        job: Job,
        parent: &Path,
    ) -> Result<(Outcome, Session<'_>)> {
        let session = self.tracing_session(mode, parent)?;
        let mut emitter = self.emitter(job)?;
        let (cpu_before, began) = (self.cpu_seconds()?, Instant::now());
        let report = emitter.emit()?;
        let mut usage = emitter.process.finish()?;
        self.ask("stop")?;
        usage.seconds = began.elapsed().as_secs_f64();
        usage.cpu_seconds += self.cpu_seconds()? - cpu_before;
        let trace_bytes = session.expect_no_loss(job)?;
        Ok((Outcome { report, usage, trace_bytes }, session))
    }

    /// Of the session daemon and its consumer.
    pub fn cpu_seconds(&self) -> Result<f64> {
        let daemon = self.daemon.pid();
        process::children(daemon)?.into_iter().chain([daemon]).map(process::cpu_seconds).sum()
    }

    fn client(&self) -> Command {
        let mut command = confined("lttng".as_ref(), self.home.path());
        // A member of the group `tracing` would be sent to the system's daemon.
        command.args(["--no-sessiond", "--group=ust-bench"]);
        command
    }
}

/// The current session, which is destroyed with its trace when it is dropped.
pub struct Session<'a> {
    lttng: &'a Lttng,
    dir: TempDir,
}

impl Session<'_> {
    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    /// Gives the stopped trace's size. To count 50 million events would take longer than to record
    /// them, so this asks LTTng for its drops, and sees that the files are large enough.
    pub fn expect_no_loss(&self, job: Job) -> Result<u64> {
        let (status, _) = self.lttng.ask("status")?;
        let dropped = number_after(&status, "Discarded events:").context("LTTng gives no count")?;
        let (bytes, emitted) = (bytes_below(self.path())?, job.events());
        ensure!(
            dropped == 0 && bytes >= emitted * LEAST_EVENT_BYTES,
            "LTTng, of {emitted} events: {dropped} dropped, {bytes} bytes written"
        );
        Ok(bytes)
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        _ = self.lttng.ask("destroy");
    }
}

/// Counts a trace's events with `babeltrace2`, and fails unless they are all the job's.
pub fn count_with_babeltrace(trace: &Path, job: Job) -> Result<Usage> {
    let counter = ["--component=sink.utils.counter", "--params=step=+0"];
    let (text, usage) = process::output(Command::new("babeltrace2").arg(trace).args(counter))?;
    let count = text.lines().find_map(|line| line.trim().split_once(" Event message"));
    let (count, emitted) = (count.context("babeltrace2 gives no count")?.0, job.events());
    ensure!(count.parse() == Ok(emitted), "babeltrace2 counts {count} of {emitted} events");
    Ok(usage)
}

fn confined(program: &Path, home: &Path) -> Command {
    let mut command = Command::new(program);
    command.env("LTTNG_HOME", home).env("HOME", home).env("LC_ALL", "C").current_dir(home);
    if geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

fn own_scratch(parent: &Path) -> Result<TempDir> {
    let dir = scratch(parent)?;
    if geteuid().is_root() {
        std::os::unix::fs::chown(dir.path(), Some(NOBODY), Some(NOBODY))?;
    }
    Ok(dir)
}

/// The files of LTTng's that `/dev/shm` held before. It never removes them, so we remove ours.
struct WaitFiles(Vec<PathBuf>);

impl WaitFiles {
    fn note() -> Self {
        Self(Self::list().collect())
    }

    fn list() -> impl Iterator<Item = PathBuf> {
        let entries = fs::read_dir("/dev/shm").into_iter().flatten().flatten();
        entries
            .filter(|entry| entry.file_name().to_string_lossy().starts_with("lttng-ust-wait-"))
            .map(|entry| entry.path())
    }
}

impl Drop for WaitFiles {
    fn drop(&mut self) {
        Self::list()
            .filter(|path| !self.0.contains(path))
            .for_each(|path| _ = fs::remove_file(path));
    }
}
