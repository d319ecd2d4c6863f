//! The `ustctl` commands. Internal: the command line is stable, this API is not.

mod classic;
mod cli;
mod control;
mod home;
mod plain;
mod profile;
mod read;
mod record;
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
    let run =
        |arguments| cli::Cli::parse_from(arguments).run().unwrap_or_else(|error| fail(&error));
    classic::modernize(arguments).into_iter().map(run).fold(ExitCode::SUCCESS, |worst, status| {
        if status == ExitCode::SUCCESS { worst } else { status }
    })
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
    let misuse = error.is::<Misuse>().then_some(2);
    error.downcast_ref::<NotRun>().map(|not_run| not_run.status).or(misuse).unwrap_or(1).into()
}

/// `ustctl view | head` is no failure.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe)
}
