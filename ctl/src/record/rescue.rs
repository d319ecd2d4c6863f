//! Finishes a recording whose `ustctl` was killed, so that no marker stays on and no event is lost.
//!
//! That is the job of a second process, the *rescuer*. It is sent the trace's spec through a pipe,
//! and then waits: another byte dismisses it, and the end of the pipe does not. If it is killed too,
//! the next command that looks into the process does the same.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use ust_abi::segment::SlotFlag;
use ust_abi::spec::{Spec, State};
use ust_consumerd::config::OutputConfig;
use ust_consumerd::output::{Output, recorder_was_killed};
use ust_consumerd::recording::{Join, Recording};
use ust_consumerd::vouch;
use ust_control::{Segment, Trace, procfs, segments_of, wall_clock_s};
use uuid::Uuid;

use super::socket_file;
use crate::plain::note;

pub const SUBCOMMAND: &str = "rescue";

pub struct Rescuer(Child);

impl Rescuer {
    /// The spec is not an argument, since any user could read the trace's id there.
    pub fn spawn(spec: &Spec) -> Result<Self> {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("ustctl").arg(SUBCOMMAND).process_group(0).current_dir("/");
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let mut child = command.spawn().context("cannot start a helper process")?;
        let spec = spec.encode();
        let message = [&(spec.len() as u32).to_le_bytes()[..], &spec].concat();
        // It may be killed at any time, and the recording does not depend on it.
        _ = child.stdin.as_mut().map(|pipe| pipe.write_all(&message));
        Ok(Self(child))
    }

    pub fn dismiss(mut self) {
        // If it is gone already, so much the better.
        _ = self.0.stdin.take().map(|mut pipe| pipe.write_all(b"\n"));
        _ = self.0.wait();
    }
}

pub fn run() -> Result<()> {
    let (mut pipe, mut len) = (io::stdin(), [0; 4]);
    pipe.read_exact(&mut len)?;
    let mut spec = Vec::new();
    (&mut pipe).take(u32::from_le_bytes(len).into()).read_to_end(&mut spec)?;
    let spec = Spec::decode(&spec).context("the spec makes no sense")?;
    if pipe.read_exact(&mut [0]).is_ok() {
        return Ok(());
    }
    // The pipe may close a moment before the killed process lets go of its other files.
    let (uuid, pause) = (Uuid::from_bytes(spec.settings.uuid), Duration::from_millis(1));
    let mut pauses = 0..1000;
    for (trace, segment) in holders(uuid) {
        while segment.has_consumer(trace.slot) && pauses.next().is_some() {
            std::thread::sleep(pause);
        }
    }
    finish(&spec).map(drop)
}

/// The segments of a process that a user has named. Any trace there whose recorder is gone is
/// finished first.
pub fn attach(pid: u32) -> Result<Vec<Segment>> {
    let segments = ust_control::attach(pid)?;
    segments.iter().for_each(finish_orphans);
    Ok(segments)
}

pub fn finish_orphans(segment: &Segment) {
    for Trace { slot, spec } in segment.traces().filter(|trace| is_orphan(segment, trace)) {
        let uuid = Uuid::from_bytes(spec.settings.uuid);
        let finished = if vouch::is_own(segment, &spec) {
            finish(&spec)
        } else if spec.settings.state() == State::Running {
            // Its events wait for a command of their own user.
            segment.base().slots[slot].set(SlotFlag::Followed);
            segment.set_state(uuid, State::Stopped).map(|()| true)
        } else {
            Ok(false)
        };
        let what =
            format!("the recorder of trace {:?} of process {} is gone", spec.name, segment.pid);
        match finished {
            Ok(true) => note(format!("{what}, so the trace has been ended")),
            Ok(false) => {}
            Err(error) => note(format!("{what}, and the trace cannot be ended: {error:#}")),
        }
    }
}

fn is_orphan(segment: &Segment, Trace { slot, spec }: &Trace) -> bool {
    let (is_consumed, slot) = (|| segment.has_consumer(*slot), &segment.base().slots[*slot]);
    let waits_in_vain = spec.settings.state() == State::Running && !slot.has_lease(wall_clock_s());
    // The lock is tested between two readings of the flag, since a consumer that leaves in good order
    // clears the flag first, and one that comes takes the lock first.
    let is_deserted =
        || slot.has(SlotFlag::Followed) || slot.has(SlotFlag::Orphaned) || waits_in_vain;
    spec.settings.needs_consumer() && is_deserted() && !is_consumed() && is_deserted()
}

fn holders(uuid: Uuid) -> impl Iterator<Item = (Trace, Segment)> {
    let segments = procfs::all_pids().flat_map(segments_of);
    segments.filter_map(move |segment| Some((segment.trace(uuid)?, segment)))
}

/// Saves what is in the rings, and destroys the trace. Says whether it did: the folder may show that
/// someone else is at work on it.
fn finish(spec: &Spec) -> Result<bool> {
    let (uuid, config) = (Uuid::from_bytes(spec.settings.uuid), OutputConfig::of(spec));
    if config.begun && config.output().is_some_and(|dir| dir.is_dir()) {
        match Output::to_disk(spec).and_then(|output| Recording::new(spec, output)) {
            Ok(recording) => {
                recording.report_gap(recorder_was_killed());
                holders(uuid).for_each(|(_, segment)| _ = recording.join(segment, Join::AsItIs));
                recording.end();
                recording.finish_output();
            }
            Err(error) if matches!(error.downcast_ref(), Some(ust_ctf::Error::Busy(_))) => {
                return Ok(false);
            }
            // The folder stays unclosed, which its readers report.
            Err(_) => {}
        }
    }
    socket_file::remove_stale(&std::env::temp_dir());
    vouch::remove(uuid);
    let unfollowed = holders(uuid).filter(|(trace, segment)| !segment.has_consumer(trace.slot));
    unfollowed.map(|(_, segment)| segment.destroy(uuid)).fold(Ok(()), Result::and)?;
    Ok(true)
}
