//! The commands that read stored traces.

mod archive;
pub mod choice;
mod diff;
mod event_filter;
mod export;
mod file;
pub mod input;
mod open;
mod pairs;
mod slow;
mod stats;
mod temporary;
mod tree;
mod view;
pub mod when;

use std::path::Path;
use std::process::ExitCode;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Print events in time order
    View(view::View),
    /// Count events and drops, and give span percentiles and periods
    Stats(stats::Stats),
    /// Say why the slowest spans were slow
    Slow(slow::Slow),
    /// Say what changed between two traces
    Diff(diff::Diff),
    /// Convert traces for Perfetto, DuckDB, Spark, OpenTelemetry or a flame graph, or cut a part out
    Export(export::Export),
    /// Open traces in the Perfetto UI
    Open(open::Open),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::View(command) => command.run()?,
            Self::Stats(command) => command.run()?,
            Self::Slow(command) => command.run()?,
            Self::Diff(command) => return command.run(),
            Self::Export(command) => command.run()?,
            Self::Open(command) => command.run()?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Does what `ustctl view DIR` does.
pub fn view(dir: &Path) -> anyhow::Result<()> {
    view::View { dirs: vec![dir.to_owned()], ..Default::default() }.run()
}
