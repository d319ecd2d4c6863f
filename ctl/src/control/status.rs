//! `status`: the traces of one process or of all, and the daemon.

use std::io::{self, Write};

use anyhow::Result;
use serde::Serialize;
use ust_abi::ring::Protocol;
use ust_abi::spec::{Action, Flag, State};
use ust_consumerd::config::OutputConfig;
use ust_consumerd::daemon::protocol::RecordingStatus;
use ust_consumerd::daemon::{Socket, client};
use ust_control::procfs;
use ust_control::{Segment, Trace, segments_of};

use crate::plain::{Plain, note};
use crate::record::rescue::{attach, finish_orphans};
use crate::render::json;
use crate::render::units::{Bytes, Count};

#[derive(Debug, clap::Args)]
pub struct Status {
    /// The process to show [default: every process that has a trace]
    pid: Option<u32>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    daemon: Option<Daemon>,
    processes: Vec<ProcessReport>,
}

#[derive(Serialize)]
struct Daemon {
    pid: u32,
    socket: String,
}

#[derive(Serialize)]
struct ProcessReport {
    pid: u32,
    name: String,
    ring: &'static str,
    traces: Vec<TraceReport>,
}

#[derive(Serialize)]
struct TraceReport {
    name: String,
    state: &'static str,
    mode: &'static str,
    clock: &'static str,
    buffer_size: u64,
    rules: Vec<RuleReport>,
    output: Option<String>,
    has_consumer: bool,
    /// It is the program's own flight recorder.
    own: bool,
    events: Option<u64>,
    dropped: Option<u64>,
    error: Option<String>,
}

#[derive(Serialize)]
struct RuleReport {
    marker: String,
    enabled: bool,
    filter: Option<String>,
}

impl Status {
    pub fn run(self, socket: &Socket) -> Result<()> {
        let processes = match self.pid {
            Some(pid) => vec![attach(pid)?],
            None => procfs::all_pids()
                .map(segments_of)
                .inspect(|all| all.iter().for_each(finish_orphans))
                .filter(|all| all.iter().any(|one| one.traces().next().is_some()))
                .collect(),
        };
        let daemon =
            client::status(socket).inspect_err(|error| note(format!("{error:#}"))).ok().flatten();
        let recordings = daemon.as_ref().map_or(&[][..], |daemon| &daemon.recordings);
        let report = Report {
            processes: processes.iter().map(|segments| process(segments, recordings)).collect(),
            daemon: daemon.map(|daemon| Daemon {
                pid: daemon.pid,
                socket: socket.name().to_string_lossy().into_owned(),
            }),
        };
        Ok(if self.json { json::print(&report) } else { report.print(&mut io::stdout().lock()) }?)
    }
}

fn process(segments: &[Segment], recordings: &[RecordingStatus]) -> ProcessReport {
    let mut traces: Vec<TraceReport> = Vec::new();
    for segment in segments {
        for Trace { slot, spec } in segment.traces() {
            if traces.iter().any(|known| known.name == spec.name) {
                continue;
            }
            let output = OutputConfig::of(&spec).output;
            let recording =
                recordings.iter().find(|recording| Some(&recording.output) == output.as_ref());
            let rule = |rule: ust_abi::spec::Rule| RuleReport {
                marker: rule.pattern,
                enabled: rule.action == Action::Enable,
                filter: rule.filter.map(|f| f.text),
            };
            traces.push(TraceReport {
                state: spec.settings.state().name(),
                mode: spec.settings.mode().name(),
                clock: spec.settings.clock().name(),
                buffer_size: spec.settings.lanes[0].ring_bytes(),
                own: spec.settings.has(Flag::Own),
                name: spec.name,
                rules: spec.rules.into_iter().map(rule).collect(),
                output: output.map(|dir| dir.to_string_lossy().into_owned()),
                has_consumer: segment.has_consumer(slot),
                events: recording.map(|recording| recording.events),
                dropped: recording.map(|recording| recording.dropped),
                error: recording.and_then(|recording| recording.failure.clone()),
            });
        }
    }
    let ring = if segments[0].protocol() == Protocol::Rseq { "rseq" } else { "portable" };
    ProcessReport { pid: segments[0].pid, name: segments[0].program(), ring, traces }
}

impl Report {
    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        match &self.daemon {
            Some(Daemon { pid, socket }) => {
                writeln!(out, "daemon: process {pid}, at {}", Plain(socket))?
            }
            None => writeln!(out, "daemon: none")?,
        }
        for ProcessReport { pid, name, ring, traces } in &self.processes {
            writeln!(
                out,
                "process {pid} ({}), {ring} rings: {}",
                Plain(name),
                Count(traces.len() as u64).of("trace")
            )?;
            traces.iter().try_for_each(|trace| trace.print(*pid, out))?;
        }
        Ok(())
    }
}

impl TraceReport {
    fn print(&self, pid: u32, out: &mut impl Write) -> io::Result<()> {
        let name = Plain(&self.name);
        writeln!(
            out,
            "  {name}: {}, {} mode, {} for each CPU",
            self.state,
            self.mode,
            Bytes(self.buffer_size)
        )?;
        for RuleReport { marker, enabled, filter } in &self.rules {
            let filter = filter.as_ref().map_or(String::new(), |filter| format!(" if {filter}"));
            writeln!(
                out,
                "    {} {}{}",
                if *enabled { "on " } else { "off" },
                Plain(marker),
                Plain(&filter)
            )?;
        }
        if let Some(dir) = &self.output {
            writeln!(out, "    to {}", Plain(dir))?;
        }
        if let Some((events, dropped)) = self.events.zip(self.dropped) {
            writeln!(out, "    {}, {} dropped", Count(events).of("event"), Count(dropped))?;
        }
        if let Some(error) = &self.error {
            writeln!(out, "    incomplete: {}", Plain(error))?;
        }
        if self.own {
            writeln!(out, "    the program's own; `ustctl snapshot {pid} {name}` saves it")?;
        } else if self.state == State::Running.name() && !self.has_consumer {
            writeln!(out, "    no consumer; `ustctl start-trace {pid} {name}` starts one")?;
        }
        Ok(())
    }
}
