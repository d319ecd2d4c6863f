//! The list of commands.

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::read;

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
}

impl Cli {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self.command {
            Command::Read(command) => command.run()?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
