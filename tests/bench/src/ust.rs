//! Records a job with ust, and accounts for each of its events.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;
use workload::{Job, RING_BYTES};

use crate::bench::{Bench, bytes_below, scratch};
use crate::emitter::{Emitter, Outcome};
use crate::process::{self, Spawned, Usage};

/// What `ustctl stats` says became of the events.
#[derive(Debug)]
pub struct Fates {
    pub recorded: u64,
    pub overwritten: u64,
    pub dropped: u64,
    pub filtered: u64,
}

/// A trace's folder, which is removed when it is dropped.
pub struct Trace<'a> {
    bench: &'a Bench,
    dir: TempDir,
}

impl<'a> Trace<'a> {
    pub fn new(bench: &'a Bench, parent: &Path) -> Result<Self> {
        Ok(Self { bench, dir: scratch(parent)? })
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    /// `ustctl record` of a program, up to the program's arguments.
    pub fn recorder(&self, options: &[&str], program: impl AsRef<Path>) -> Command {
        let mut command = self.bench.tool("ustctl");
        command.args(["record", "-o"]).arg(self.path()).args(options);
        command.arg("--").arg(self.bench.programs.join(program));
        command.env("LD_LIBRARY_PATH", &self.bench.tools);
        command
    }

    /// The same, with the rings of the rows that time one event.
    pub fn small_recorder(&self, options: &[&str], program: &str) -> Command {
        let size = RING_BYTES.to_string();
        self.recorder(&[options, &["--buffer-size", &size]].concat(), program)
    }

    pub fn record(&self, recorder: Command, job: Job) -> Result<Outcome> {
        let mut emitter = Emitter::start(recorder, job)?;
        let began = Instant::now();
        let report = emitter.emit()?;
        let usage = emitter.process.finish()?;
        let usage = Usage { seconds: began.elapsed().as_secs_f64(), ..usage };
        Ok(Outcome { report, usage, trace_bytes: bytes_below(self.path())? })
    }

    /// Records in block mode, and fails unless every event is there.
    pub fn record_all(&self, job: Job) -> Result<Outcome> {
        self.record_all_with(&[], job)
    }

    pub fn record_all_with(&self, options: &[&str], job: Job) -> Result<Outcome> {
        let options = [&["--mode", "block"], options].concat();
        let outcome = self.record(self.recorder(&options, "emit-ust"), job)?;
        self.expect(job, |fates| fates.recorded).map(|_| outcome)
    }

    pub fn reader(&self, verb: &str) -> Command {
        let mut command = self.bench.tool("ustctl");
        command.arg(verb).arg(self.path());
        command
    }

    /// Fails unless the fates that `allowed` adds up are those of all the job's events. Gives what
    /// `ustctl stats` took, too.
    pub fn expect(&self, job: Job, allowed: fn(&Fates) -> u64) -> Result<(Fates, Usage)> {
        let (fates, usage) = self.fates()?;
        let all = fates.recorded + fates.overwritten + fates.dropped + fates.filtered;
        let emitted = job.events();
        ensure!(all == emitted && allowed(&fates) == all, "ust, of {emitted} events: {fates:?}");
        Ok((fates, usage))
    }

    pub fn fates(&self) -> Result<(Fates, Usage)> {
        let (text, usage) = process::output(self.reader("stats").arg("--json"))?;
        let stats: Value = serde_json::from_str(&text)?;
        let count = |key: &str| stats[key].as_u64().with_context(|| format!("stats has no {key}"));
        let fates = Fates {
            recorded: count("events")?,
            overwritten: count("overwritten")?,
            dropped: count("dropped")?,
            filtered: count("filtered")?,
        };
        Ok((fates, usage))
    }
}

/// A private `ust-consumerd`.
pub struct Daemon<'a> {
    bench: &'a Bench,
    pub process: Spawned,
    home: TempDir,
}

impl<'a> Daemon<'a> {
    pub fn start(bench: &'a Bench) -> Result<Self> {
        let home = scratch(&bench.tmpfs)?;
        let pidfile = home.path().join("pid");
        let mut command = bench.tool("ust-consumerd");
        command.arg("-s").arg(home.path().join("socket")).arg("--pidfile").arg(&pidfile);
        let process = Spawned::spawn(command.stdin(Stdio::null()))?;
        process::eventually(|| pidfile.metadata().context("ust-consumerd is not ready"))?;
        Ok(Self { bench, process, home })
    }

    /// `ustctl VERB PID`.
    pub fn control(&self, verb: &str, emitter: &Emitter) -> Command {
        let mut command = self.bench.tool("ustctl");
        command.env("UST_DAEMON_SOCKET", self.home.path().join("socket"));
        command.arg(verb).arg(emitter.process.pid().to_string());
        command
    }
}
