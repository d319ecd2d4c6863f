//! The `ustctl` commands. Internal: the command line is stable, this API is not.

mod classic;
mod cli;
mod content;
mod control;
mod gaps;
mod home;
mod import;
mod lttng;
mod memory;
mod otlp;
mod plain;
mod profile;
mod read;
mod record;
mod recover;
mod render;
mod sampling;
mod selection;
mod tail;
mod top;
mod words;

use std::ffi::OsString;
use std::io;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

pub use crate::classic::usttrace;
use crate::record::launch::NotRun;
use crate::words::Misuse;

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    let mut last_failure = ExitCode::SUCCESS;
    for command_line in classic::modernize(arguments) {
        let status = cli::Cli::parse_from(command_line).run().unwrap_or_else(|error| fail(&error));
        if status != ExitCode::SUCCESS {
            last_failure = status;
        }
    }
    sweep();
    last_failure
}

/// Removes what programs and tools that were killed have left behind, and nobody needs.
fn sweep() {
    if let Some(folder) = std::env::var_os("UST_SHM_DIR") {
        ust_control::sweep_shm_dir(folder.as_ref());
    }
    ust_consumerd::vouch::sweep();
    record::invitation::sweep();
}

/// The command line of each program, for its man pages and completions.
pub fn command_lines() -> [clap::Command; 3] {
    [cli::Cli::command(), classic::Usttrace::command(), ust_consumerd::daemon::Options::command()]
}

fn fail(error: &anyhow::Error) -> ExitCode {
    if is_closed_pipe(error) {
        return ExitCode::SUCCESS;
    }
    plain::note(format!("{error:#}"));
    match error.downcast_ref::<NotRun>() {
        Some(not_run) => not_run.status.into(),
        None if error.is::<Misuse>() => 2.into(),
        None => ExitCode::FAILURE,
    }
}

/// `ustctl view | head` is no failure.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe)
}
