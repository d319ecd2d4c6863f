//! Whom to record: a command, running processes, or all of the user's programs.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, bail};
use ust_control::{procfs, segments_of};

use crate::plain::note;

#[derive(Clone, Debug, Default, clap::Args)]
#[group(required = true, multiple = false)]
pub struct Target {
    /// Attach to all of your programs, those started later included
    #[arg(short, long)]
    pub all: bool,
    /// Attach to running processes, by id or by name
    #[arg(short = 'p', long = "pid", value_name = "PID|NAME", num_args = 1.., value_delimiter = ',')]
    processes: Vec<String>,
    /// Run a command
    #[arg(value_name = "CMD", trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

impl Target {
    /// `None` with `-p` or `-a`.
    pub fn command(&self) -> Option<Command> {
        let (program, arguments) = self.command.split_first()?;
        let mut command = Command::new(program);
        command.args(arguments);
        Some(command)
    }

    /// Those of `-p`.
    pub fn pids(&self, tracer_is_optional: bool) -> Result<Vec<u32>> {
        let mut pids = Vec::new();
        for word in self.processes.iter().map(|word| word.trim()) {
            let found = word
                .parse()
                .map_or_else(|_| named(word, tracer_is_optional), |pid| Ok(vec![pid]))?;
            pids.extend(Vec::from_iter(found.into_iter().filter(|pid| !pids.contains(pid))));
        }
        Ok(pids)
    }
}

/// The kernel keeps only 15 bytes of a name, so a process is also known by its command's first word.
fn names(pid: u32) -> impl Iterator<Item = String> {
    let path = procfs::command_line(pid).into_iter().next();
    let file =
        path.as_ref().and_then(|path| Some(Path::new(path).file_name()?.to_str()?.to_owned()));
    procfs::thread_name(pid, pid).into_iter().chain(file).chain(path)
}

fn named(name: &str, tracer_is_optional: bool) -> Result<Vec<u32>> {
    let others = || procfs::all_pids().filter(|&pid| pid != std::process::id());
    let is_named =
        |&pid: &u32| names(pid).any(|it| it == name) && procfs::ProcessId::find(pid).is_some();
    let all = Vec::from_iter(others().filter(is_named));
    if all.is_empty() {
        let known = Vec::from_iter(others().flat_map(names));
        bail!(
            "no process is named {name:?}{}",
            ust_filter::nearest::hint(name, known.iter().map(String::as_str))
        );
    }
    let (traceable, rest): (Vec<_>, Vec<_>) =
        all.into_iter().partition(|&pid| tracer_is_optional || !segments_of(pid).is_empty());
    // Attaching to them says what is wrong.
    if traceable.is_empty() {
        return Ok(rest);
    }
    let list = |pids: &[u32]| Vec::from_iter(pids.iter().map(u32::to_string)).join(", ");
    note(format!(
        "{name:?} is {} {}",
        if traceable.len() == 1 { "process" } else { "processes" },
        list(&traceable)
    ));
    if !rest.is_empty() {
        note(format!(
            "warning: left out {}, of the same name: no ust tracer is within reach there",
            list(&rest)
        ));
    }
    Ok(traceable)
}
