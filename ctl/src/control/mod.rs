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
    #[command(after_help = "Example:\n  ustctl list-pids")]
    ListPids(list::Pids),
    /// List the markers of a process, or of an ELF file
    #[command(after_help = "Example:\n  ustctl list-markers 4121\n  ustctl list-markers ./app")]
    ListMarkers(list::Markers),
    /// Show traces, and the daemon
    #[command(after_help = "Example:\n  ustctl status 4121")]
    Status(status::Status),
    /// Turn markers on for a trace, which need not exist yet
    #[command(after_help = "Example:\n  ustctl enable-marker 4121 'db/*' --filter 'rows > 100'")]
    EnableMarker(markers::Enable),
    /// Turn markers off
    #[command(after_help = "Example:\n  ustctl disable-marker 4121 db/ping")]
    DisableMarker(markers::Disable),
    /// Make a trace, with no rings yet
    #[command(after_help = "Example:\n  ustctl create-trace 4121 db -o db-trace --buffer-size 4M")]
    CreateTrace(traces::Setup),
    /// Give a trace its rings
    #[command(after_help = "Example:\n  ustctl alloc-trace 4121 db")]
    AllocTrace(WhichTrace),
    /// Start a trace, which the daemon records; creates and allocates it if need be
    #[command(after_help = "Example:\n  ustctl start-trace 4121 -o db-trace")]
    StartTrace(traces::Setup),
    /// Stop a trace, and return when every event is on disk
    #[command(after_help = "Example:\n  ustctl stop-trace 4121")]
    StopTrace(WhichTrace),
    /// Stop a trace and free its rings
    #[command(after_help = "Example:\n  ustctl destroy-trace 4121")]
    DestroyTrace(WhichTrace),
    /// Return when every event so far is on disk
    #[command(after_help = "Example:\n  ustctl force-subbuf-switch 4121")]
    ForceSubbufSwitch(WhichTrace),
    /// Give a channel rings of its own, with sub-buffers of N bytes
    #[command(after_help = "Example:\n  ustctl set-subbuf-size 4121 db/64k")]
    SetSubbufSize(subbuf::Set),
    /// Give a channel rings of its own, with N sub-buffers
    #[command(after_help = "Example:\n  ustctl set-subbuf-num 4121 db/8")]
    SetSubbufNum(subbuf::Set),
    /// Print the size of a channel's sub-buffers
    #[command(after_help = "Example:\n  ustctl get-subbuf-size 4121 db")]
    GetSubbufSize(subbuf::Get),
    /// Print the number of a channel's sub-buffers
    #[command(after_help = "Example:\n  ustctl get-subbuf-num 4121 db")]
    GetSubbufNum(subbuf::Get),
    /// Save what the rings of an overwriting trace hold now
    #[command(after_help = "Example:\n  ustctl snapshot 4121 -o incident")]
    Snapshot(snapshot::Snapshot),
    /// Save the events in a core, in a dump, or that dead programs left under UST_SHM_DIR
    #[command(
        after_help = "Example:\n  ustctl recover core.4121 -o recovered\n  ustctl recover /dev/shm/app -o recovered"
    )]
    Recover(crate::recover::Recover),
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
pub struct WhichTrace {
    /// The traced process, as `list-pids` shows it
    pid: u32,
    /// The trace's name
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
