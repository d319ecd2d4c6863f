//! The benchmark's side of the talk with an emitter, which `workload` describes.

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdout, Command, Stdio};

use anyhow::{Context, Result, bail};
use workload::{Job, Report};

use crate::process::{Spawned, Usage};

/// A program that is ready to emit, or the recorder that runs one.
pub struct Emitter {
    pub process: Spawned,
    output: BufReader<ChildStdout>,
}

/// What one run of a job gave.
#[derive(Clone, Copy)]
pub struct Outcome {
    pub report: Report,
    /// Of the program and its consumer. The time is from the first event until all are written.
    pub usage: Usage,
    pub trace_bytes: u64,
}

impl Emitter {
    pub fn start(mut command: Command, job: Job) -> Result<Self> {
        command.args(job.to_arguments()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = Spawned::spawn(&mut command)?;
        let output = BufReader::new(process.child.stdout.take().context("no pipe")?);
        let mut emitter = Self { process, output };
        emitter.line()?;
        Ok(emitter)
    }

    /// Runs a job that nothing outside the program records.
    pub fn run(command: Command, job: Job) -> Result<Report> {
        let mut emitter = Self::start(command, job)?;
        let report = emitter.emit()?;
        emitter.process.finish()?;
        Ok(report)
    }

    pub fn emit(&mut self) -> Result<Report> {
        writeln!(self.process.child.stdin.as_ref().context("no pipe")?)?;
        let line = self.line()?;
        Report::parse(&line).with_context(|| format!("{line:?} is no report"))
    }

    fn line(&mut self) -> Result<String> {
        let mut line = String::new();
        if self.output.read_line(&mut line)? == 0 {
            self.process.finish()?;
            bail!("the emitter left without an answer");
        }
        Ok(line)
    }
}
