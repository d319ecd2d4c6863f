//! The `ustctl` commands. Internal: the command line is stable, this API is not.

mod cli;
mod home;
mod plain;
mod profile;
mod read;
mod render;
mod words;

use std::ffi::OsString;
use std::io;
use std::process::ExitCode;

use clap::Parser;

use crate::plain::Plain;

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    match cli::Cli::parse_from(arguments).run() {
        Ok(status) => status,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            for line in format!("ustctl: {error:#}").lines() {
                eprintln!("{}", Plain(line));
            }
            ExitCode::FAILURE
        }
    }
}

/// `ustctl view | head` is no failure.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe)
}
