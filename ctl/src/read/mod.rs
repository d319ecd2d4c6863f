//! The commands that read stored traces.

pub mod input;
mod stats;
mod view;
mod when;

use std::path::Path;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Print events in time order
    View(view::View),
    /// Count events and drops, and give span percentiles and periods
    Stats(stats::Stats),
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::View(command) => command.run(),
            Self::Stats(command) => command.run(),
        }
    }
}

/// Does what `ustctl view DIR` does.
pub fn view(dir: &Path) -> anyhow::Result<()> {
    view::View { dirs: vec![dir.to_owned()], ..Default::default() }.run()
}
