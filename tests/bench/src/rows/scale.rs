//! What many processes and many markers cost. These rows need no other tracer.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use nix::unistd::Pid;
use workload::{Job, Payload};

use super::control::percent_of_core;
use super::read::{STAGES, read_each_way};
use crate::bench::Bench;
use crate::emitter::Emitter;
use crate::process::{self, Spawned, Usage, proc_number};
use crate::table::{Line, Sample};
use crate::ust::Trace;

const PROGRAM: &str = "emit-many";
/// More events than a ring of the default size, 16 MiB, holds.
const RING_LAP: u64 = 600_000;

struct IdleCost {
    threads: u64,
    percent_of_core: f64,
    stream_files: usize,
    unread_events: u64,
}

/// `ustctl record` runs 1,000 processes, which each write 5 events and then wait. Once all the events
/// can be read, the recorder's threads are counted and its CPU time is taken over 2 s. The finished
/// trace is printed by `babeltrace2` under `ulimit -n 1024`; if that fails, no event counts as read.
pub fn many_idle(bench: &Bench) -> Result<Vec<Line>> {
    let job = Job { processes: bench.scaled(1000), ..Job::new(Payload::Pair, 5) };
    // So that a missing reader is not taken for a trace that it cannot read.
    process::run(Command::new("babeltrace2").arg("--version"))?;
    let round = || {
        let trace = Trace::new(bench, &bench.tmpfs)?;
        let mut recorder = Emitter::start(trace.recorder(&[], PROGRAM), job)?;
        recorder.emit()?;
        process::eventually(|| trace.expect(job, |fates| fates.recorded))?;
        let percent_of_core = percent_of_core(bench, recorder.process.pid())?;
        let threads = proc_number(recorder.process.pid(), "status", "Threads:")?;
        recorder.process.finish()?;

        let mut babeltrace = Command::new("sh");
        babeltrace.args(["-c", r#"ulimit -n 1024 && exec babeltrace2 "$0""#]).arg(trace.path());
        let read = process::count_lines(&mut babeltrace).map_or(0, |(lines, _)| lines);
        let (stream_files, unread_events) =
            (stream_files(trace.path())?, job.events().abs_diff(read));
        Ok(IdleCost { threads, percent_of_core, stream_files, unread_events })
    };
    let [rounds] = bench.interleave(3, [&round])?;
    let line = |what: &str, unit, figure: fn(&IdleCost) -> f64| {
        let what = format!("{} idle processes, {what}", job.processes);
        Line::new(what, unit, Sample::of(&rounds, figure))
    };
    Ok(vec![
        line("the recorder's threads", "threads", |it| it.threads as f64),
        line("the recorder's CPU time", "% of a core", |it| it.percent_of_core),
        line("the trace's stream files", "files", |it| it.stream_files as f64),
        line("unread by `babeltrace2` at `ulimit -n 1024`", "events", |it| it.unread_events as f64),
    ])
}

/// The recorder's peak resident set, while 100 processes each write more than a ring holds, flat out.
/// The recording is ended while they all live, so a flight recorder has all their rings to save.
pub fn many_busy(bench: &Bench) -> Result<Vec<Line>> {
    let job =
        Job { processes: bench.scaled(100), ..Job::new(Payload::Pair, bench.scaled(RING_LAP)) };
    let peak_mib = |mode: &str| {
        let trace = Trace::new(bench, &bench.disk)?;
        let usage = Attached::emit(bench, &trace, mode, job)?.finish()?;
        trace.expect(job, |fates| fates.recorded + fates.dropped + fates.overwritten)?;
        Ok(usage.peak_mib)
    };
    let [discarding, closing] =
        bench.interleave(2, [&|| peak_mib("discard"), &|| peak_mib("overwrite")])?;
    let line = |what: &str, peaks| {
        let what = format!("{} busy processes, the recorder's memory {what}", job.processes);
        Line::new(what, "MiB", peaks)
    };
    Ok(vec![line("in discard mode", discarding), line("while a flight recorder closes", closing)])
}

/// The peak resident set of the recorder and of each reader, for a process that hits each of its
/// 100,000 markers twice.
pub fn many_markers(bench: &Bench) -> Result<Vec<Line>> {
    let job = Job { markers: bench.scaled(100_000), ..Job::new(Payload::Pair, 2) };
    let round = || {
        let trace = Trace::new(bench, &bench.tmpfs)?;
        let recorder = Attached::emit(bench, &trace, "block", job)?.finish()?;
        read_each_way(bench, &trace, job, recorder)
    };
    let [rounds] = bench.interleave(2, [&round])?;
    let lines = STAGES.iter().enumerate().map(|(at, stage)| {
        let peaks = Sample::of(&rounds, |round| round[at].peak_mib);
        Line::new(format!("`{stage}`, {} markers, memory", job.markers), "MiB", peaks)
    });
    Ok(lines.collect())
}

/// The bytes that the kernel has allocated to a process's segment, right after it has written more
/// than a ring holds, and after it has then been idle for 5 s. The recording goes on meanwhile.
pub fn idle_rings(bench: &Bench) -> Result<Vec<Line>> {
    let job = Job::new(Payload::Pair, bench.scaled(4 * RING_LAP));
    let idle_time = Duration::from_millis(bench.scaled(5000));
    let round = || {
        let trace = Trace::new(bench, &bench.tmpfs)?;
        let attached = Attached::emit(bench, &trace, "block", job)?;
        let pid = attached.emitter.process.pid();
        let busy = segment_mib(pid)?;
        sleep(idle_time);
        let idle = segment_mib(pid)?;
        attached.finish()?;
        trace.expect(job, |fates| fates.recorded)?;
        Ok((busy, idle))
    };
    let [rounds] = bench.interleave(2, [&round])?;
    let (busy, idle): (Vec<_>, Vec<_>) = rounds.into_iter().unzip();
    let what = format!("The segment of a process that has been idle for {idle_time:?}");
    Ok(vec![Line::new(what, "MiB", idle).times("while busy", busy)])
}

/// A program and its `ustctl record -p`. The program is not the recorder's child, since a child's
/// peak memory would count as the recorder's.
struct Attached {
    recorder: Spawned,
    emitter: Emitter,
}

impl Attached {
    /// Returns once the program has emitted all of the job.
    fn emit(bench: &Bench, trace: &Trace, mode: &str, job: Job) -> Result<Self> {
        let mut emitter = Emitter::start(bench.program(PROGRAM), job)?;
        let mut command = bench.tool("ustctl");
        command.args(["record", "--mode", mode, "-o"]).arg(trace.path());
        command.arg("-p").arg(emitter.process.pid().to_string());
        let recorder = Spawned::spawn(command.stdin(Stdio::null()))?;
        emitter.emit()?;
        Ok(Self { recorder, emitter })
    }

    /// Ends the recording and then the program. Returns what the recorder took.
    fn finish(mut self) -> Result<Usage> {
        self.recorder.signal(Signal::SIGINT)?;
        let usage = self.recorder.finish()?;
        self.emitter.process.finish()?;
        Ok(usage)
    }
}

fn stream_files(trace: &Path) -> Result<usize> {
    let names = fs::read_dir(trace)?.flatten().map(|entry| entry.file_name());
    Ok(names.filter(|name| name.to_string_lossy().starts_with("stream_")).count())
}

fn segment_mib(pid: Pid) -> Result<f64> {
    let mut descriptors =
        fs::read_dir(format!("/proc/{pid}/fd"))?.flatten().map(|entry| entry.path());
    let segment = descriptors.find(|path| {
        path.read_link().is_ok_and(|target| target.to_string_lossy().contains("ust-segment"))
    });
    let bytes = segment.context("the program has no segment")?.metadata()?.blocks() * 512;
    Ok(bytes as f64 / f64::from(1 << 20))
}
