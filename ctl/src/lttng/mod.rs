//! Programs that were built for LTTng-UST: `--lttng`, and noticing those that lack it.

pub mod file;

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use ust_control::procfs;

use crate::record::preload::{library, locate};
use crate::record::target::Target;
use crate::words::Misuse;

/// Our library stands in for each of these.
const LIBRARIES: [&str; 3] =
    ["liblttng-ust.so.1", "liblttng-ust-tracepoint.so.1", "liblttng-ust-common.so.1"];
const OLD_LIBRARY: &str = "liblttng-ust.so.0";
const OLD_TRACEPOINT_LIBRARY: &str = "liblttng-ust-tracepoint.so.0";

#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct DropIn {
    /// Run a command that was built for LTTng-UST with our library in its place, and record its tracepoints
    #[arg(long)]
    lttng: bool,
}

impl DropIn {
    pub fn check(self, target: &Target) -> Result<()> {
        ensure!(
            !self.lttng || !target.command.is_empty(),
            Misuse("--lttng is for a command; for -p or -a, start the programs with ust's lib/ust/lttng in LD_LIBRARY_PATH, and leave it out".to_owned())
        );
        Ok(())
    }

    pub fn apply(self, command: &mut Command) -> Result<()> {
        if !self.lttng {
            return Ok(());
        }
        let folder = Path::new(&library("libust_lttng.so")?).with_file_name("lttng");
        // An installation has these links, and Cargo's build folder gets them here.
        for link in LIBRARIES.map(|name| folder.join(name)).iter().filter(|link| !link.exists()) {
            let made = fs::create_dir_all(&folder)
                .and_then(|()| std::os::unix::fs::symlink("../libust_lttng.so", link));
            made.or_else(|error| if link.exists() { Ok(()) } else { Err(error) })
                .with_context(|| format!("cannot make {link:?}"))?;
        }
        let others = std::env::var_os("LD_LIBRARY_PATH").filter(|path| !path.is_empty());
        let folders = Vec::from_iter([folder.into_os_string()].into_iter().chain(others));
        command.env("LD_LIBRARY_PATH", folders.join(&OsString::from(":")));
        Ok(())
    }

    /// A warning, if one of the processes has loaded LTTng's own library.
    pub fn notice_among(self, pids: impl IntoIterator<Item = u32>) -> Option<String> {
        let (pid, path) =
            pids.into_iter().find_map(|pid| Some((pid, procfs::lttng_library(pid)?)))?;
        let who = format!("process {pid}");
        self.advice(&who, &path).or_else(|| {
            Some(format!("{who} has loaded LTTng's own {path}, so its tracepoints are not recorded; an RPATH, a setuid bit, another word size or a script that sets LD_LIBRARY_PATH can be the cause"))
        })
    }

    /// The same, for a command that has ended too soon to be looked at.
    pub fn notice_in(self, program: &OsStr) -> Option<String> {
        let found = self.find_need(program).and_then(|it| self.advice(&format!("{program:?}"), it));
        let unused = || {
            "no process has loaded ust's library for LTTng; an RPATH, or a script that sets LD_LIBRARY_PATH, can be the cause".to_owned()
        };
        found.or_else(|| self.lttng.then(unused))
    }

    /// The library of LTTng's that a program needs.
    fn find_need(self, program: &OsStr) -> Option<&'static str> {
        let path = locate(program)?;
        let needed = String::from_utf8_lossy(&Command::new("ldd").arg(&path).output().ok()?.stdout)
            .into_owned();
        let library = [OLD_LIBRARY, LIBRARIES[0]].into_iter().find(|name| needed.contains(name));
        library.or_else(|| file::has_tracepoints(&path).then_some(LIBRARIES[1]))
    }

    fn advice(self, who: &str, library: &str) -> Option<String> {
        if library.contains(OLD_LIBRARY) || library.contains(OLD_TRACEPOINT_LIBRARY) {
            return Some(format!(
                "{who} is built for {OLD_LIBRARY}, of LTTng-UST 2.12 or older, whose tracepoints ust cannot record; rebuild it with 2.13 or later"
            ));
        }
        (!self.lttng).then(|| {
            format!("{who} is built for LTTng; run it with --lttng to record its tracepoints")
        })
    }
}
