//! The commands that look into a running process, or change its traces.

mod list;
mod markers;
mod reached;
mod snapshot;
mod status;
mod subbuf;
mod traces;

use anyhow::Result;
use ust_abi::spec::DEFAULT_NAME;
use ust_consumerd::daemon::Socket;

use self::subbuf::Dimension;
use crate::words;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// List the processes that can be traced
    ListPids(list::Pids),
    /// List the markers of a process, or of an ELF file
    ListMarkers(list::Markers),
    /// Show traces, and the daemon
    Status(status::Status),
    /// Turn markers on for a trace, which need not exist yet
    EnableMarker(markers::Enable),
    /// Turn markers off
    DisableMarker(markers::Disable),
    /// Make a trace, with no rings yet
    CreateTrace(traces::Setup),
    /// Give a trace its rings
    AllocTrace(Subject),
    /// Start a trace, which the daemon records; creates and allocates it if need be
    StartTrace(traces::Setup),
    /// Stop a trace, and return when every event is on disk
    StopTrace(Subject),
    /// Stop a trace and free its rings
    DestroyTrace(Subject),
    /// Return when every event so far is on disk
    ForceSubbufSwitch(Subject),
    /// Give a channel rings of its own, with sub-buffers of N bytes
    SetSubbufSize(subbuf::Set),
    /// Give a channel rings of its own, with N sub-buffers
    SetSubbufNum(subbuf::Set),
    /// Print the size of a channel's sub-buffers
    GetSubbufSize(subbuf::Get),
    /// Print the number of a channel's sub-buffers
    GetSubbufNum(subbuf::Get),
    /// Save what the rings of an overwriting trace hold now
    Snapshot(snapshot::Snapshot),
    /// Save what dead programs left under UST_SHM_DIR
    Recover(snapshot::Recover),
}

impl Command {
    pub fn run(self, socket: &Socket) -> Result<()> {
        match self {
            Self::ListPids(command) => command.run(),
            Self::ListMarkers(command) => command.run(),
            Self::Status(command) => command.run(socket),
            Self::EnableMarker(command) => command.run(),
            Self::DisableMarker(command) => command.run(),
            Self::CreateTrace(setup) => traces::create(&setup),
            Self::AllocTrace(subject) => traces::alloc(&subject),
            Self::StartTrace(setup) => traces::start(&setup, socket),
            Self::StopTrace(subject) => traces::stop(&subject, socket),
            Self::DestroyTrace(subject) => traces::destroy(&subject, socket),
            Self::ForceSubbufSwitch(subject) => traces::flush(&subject, socket),
            Self::SetSubbufSize(command) => command.run(Dimension::Size),
            Self::SetSubbufNum(command) => command.run(Dimension::Number),
            Self::GetSubbufSize(command) => command.run(Dimension::Size),
            Self::GetSubbufNum(command) => command.run(Dimension::Number),
            Self::Snapshot(command) => command.run(),
            Self::Recover(command) => command.run(),
        }
    }
}

#[derive(Debug, clap::Args)]
pub struct Subject {
    pid: u32,
    #[arg(default_value = DEFAULT_NAME, value_parser = words::trace)]
    trace: String,
}

/// Splits `[TRACE] WORD...`. A trace's name never looks like a marker's.
fn split_trace(words: &[String]) -> (&str, &[String]) {
    match words {
        [first, rest @ ..] if !rest.is_empty() && words::trace(first).is_ok() => (first, rest),
        _ => (DEFAULT_NAME, words),
    }
}
