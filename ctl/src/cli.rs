//! The list of commands.

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::{profile, read};

/// Record, control and explain ust traces
#[derive(Debug, Parser)]
#[command(name = "ustctl", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    #[command(flatten)]
    Read(read::Command),
    /// Rank functions by their samples, and by their calls where instrumented
    Profile(profile::Profile),
}

impl Cli {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self.command {
            Command::Read(command) => command.run()?,
            Command::Profile(command) => command.run()?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
