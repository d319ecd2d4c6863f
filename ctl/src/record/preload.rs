//! The libraries that trace a program which was not built for it.

use std::ffi::OsString;
use std::process::Command;

use anyhow::{Context, Result, ensure};

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Preloads {
    /// Record the command's calls of malloc, free and their relatives
    #[arg(long, conflicts_with = "pids")]
    pub malloc: bool,
    /// Record entry to and exit from functions built with -finstrument-functions
    #[arg(long, conflicts_with = "pids")]
    pub functions: bool,
    /// Preload libust.so
    #[arg(long, conflicts_with = "pids", hide = true)]
    pub libust: bool,
}

impl Preloads {
    /// Each is beside this program, as in a build, or in the `lib` of its prefix.
    pub fn apply(&self, command: &mut Command) -> Result<()> {
        let wanted = [
            (self.malloc, "libust_malloc.so"),
            (self.functions, "libust_functions.so"),
            (self.libust, "libust.so"),
        ];
        let mut paths = Vec::new();
        for (_, name) in wanted.into_iter().filter(|wanted| wanted.0) {
            let program = std::env::current_exe()?;
            let places =
                ["../lib/ust", "../lib", "."].map(|place| program.with_file_name(place).join(name));
            let path = places.iter().rev().find_map(|path| path.canonicalize().ok());
            let path = path.with_context(|| format!("{name} is not beside {program:?} or in its ../lib; install the libraries, as docs/install.md says"))?;
            ensure!(
                !path.to_string_lossy().contains([' ', ':']),
                "LD_PRELOAD cannot name {path:?}, which holds a space or a colon"
            );
            paths.push(path.into_os_string());
        }
        if !paths.is_empty() {
            paths.extend(std::env::var_os("LD_PRELOAD"));
            command.env("LD_PRELOAD", paths.join(&OsString::from(":")));
        }
        Ok(())
    }
}
