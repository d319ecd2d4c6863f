//! Finishes a recording whose `ustctl` was killed, so that no marker stays on and no event is lost.
//!
//! It is a second process, which waits on a pipe. A byte dismisses it; the end of the pipe does not.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use ust_consumerd::output::Output;
use ust_consumerd::recording::{Join, Recording};
use ust_consumerd::vouch;
use ust_control::procfs;
use ust_control::segments_of;
use uuid::Uuid;

pub const SUBCOMMAND: &str = "rescue";

pub struct Rescuer(Child);

impl Rescuer {
    pub fn spawn(trace: Uuid) -> Result<Self> {
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0("ustctl")
            .args([SUBCOMMAND, &trace.to_string()])
            .process_group(0)
            .current_dir("/");
        let child =
            command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        child.map(Self).context("cannot start a helper process")
    }

    pub fn dismiss(mut self) {
        // If it is gone already, so much the better.
        _ = self.0.stdin.take().map(|mut pipe| pipe.write_all(b"\n"));
        _ = self.0.wait();
    }
}

pub fn run(uuid: Uuid) -> Result<()> {
    if io::stdin().read_exact(&mut [0]).is_ok() {
        return Ok(());
    }
    let holders = || {
        procfs::all_pids()
            .flat_map(segments_of)
            .filter_map(|segment| Some((segment.trace(uuid)?, segment)))
    };
    let recording = holders().find_map(|(trace, segment)| {
        // The pipe may close a moment before the killed process lets go of its other files.
        for _ in (0..1000).take_while(|_| segment.has_consumer(trace.slot)) {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        vouch::trusted_config(&segment, &trace.spec).ok().filter(|config| config.begun)?;
        Recording::new(&trace.spec, Output::to_disk(&trace.spec).ok()?).ok()
    });
    if let Some(recording) = recording {
        holders().for_each(|(_, segment)| _ = recording.join(segment, Join::AsItIs));
        recording.warn("the recorder was killed, and the trace ends there".to_owned());
        recording.end();
    }
    vouch::forget(uuid);
    holders().try_for_each(|(_, segment)| segment.destroy(uuid))
}
