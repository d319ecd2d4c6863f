//! Puts the chosen processes under watch, without stopping, signalling or tracing them.

use std::collections::HashSet;

use crate::error::Error;
use crate::kernel::{Scope, Subject};
use crate::procfs;
use crate::request::Target;
use crate::timeline::Timeline;

/// Watches `target`. Returns a search if later processes will not come under watch by themselves.
pub fn attach(timeline: &mut Timeline, target: &Target) -> Result<Option<Search>, Error> {
    let (of_whole_cpus, subjects) = &timeline.plan.subjects_by_scope();
    let open = |timeline: &mut Timeline, subjects: &[Subject], scope| {
        let opened = subjects.iter().try_for_each(|&subject| timeline.watch.open(subject, scope));
        opened.map_err(|cause| Error::opening(cause, None, false))
    };
    open(timeline, of_whole_cpus, Scope::Everyone)?;
    match target {
        Target::Launched => open(timeline, subjects, Scope::Launched)?,
        Target::Processes(pids) => attach_families(timeline, pids)?,
        Target::All
            if timeline.plan.has_perf
                && open(timeline, &subjects[..1], Scope::Everyone).is_ok() =>
        {
            let pids = procfs::pids();
            pids.iter().for_each(|&pid| timeline.processes.read_from_proc(pid, 0));
            open(timeline, &subjects[1..], Scope::Everyone)?;
            pids.iter().for_each(|&pid| timeline.follow_threads(pid));
        }
        Target::All => {
            let mut search = Search { tried: HashSet::new() };
            search.run(timeline)?;
            return Ok(Some(search));
        }
    }
    Ok(None)
}

/// The order leaves no gap: changes are reported before `/proc` is read, and samples after.
pub fn attach_process(timeline: &mut Timeline, pid: u32) -> Result<(), Error> {
    for subject in timeline.plan.subjects_by_scope().1 {
        timeline.watch.open_process(subject, pid)?;
        if subject == Subject::Tasks {
            timeline.processes.read_from_proc(pid, 0);
        }
    }
    timeline.follow_threads(pid);
    // With many processes to attach to, the first would fill the rings meanwhile.
    timeline.advance();
    Ok(())
}

/// Attaches to processes and to the descendants that they already have, except ourselves.
fn attach_families(timeline: &mut Timeline, pids: &[u32]) -> Result<(), Error> {
    let mut seen = HashSet::from([std::process::id()]);
    let mut generation = Vec::new();
    for &pid in pids {
        let pid = procfs::process_of(pid).ok_or(Error::NoProcess(pid))?;
        if seen.insert(pid) {
            attach_process(timeline, pid)?;
            generation.push(pid);
        }
    }
    while !generation.is_empty() {
        // Listed after their parents are watched, so a child is listed or has inherited the events.
        let mut children = procfs::children();
        generation = generation.iter().filter_map(|pid| children.remove(pid)).flatten().collect();
        generation.retain(|&pid| seen.insert(pid));
        for &pid in &generation {
            match attach_process(timeline, pid) {
                Ok(()) | Err(Error::NoProcess(_)) => {}
                Err(error @ Error::NotYours(_)) => {
                    timeline.report_missed(format!("a child is not sampled: {error}"))
                }
                Err(error) => return Err(error),
            }
        }
    }
    Ok(())
}

/// Finds the processes of a user who may not watch whole CPUs.
pub struct Search {
    tried: HashSet<u32>,
}

impl Search {
    pub fn run(&mut self, timeline: &mut Timeline) -> Result<(), Error> {
        let pids = procfs::pids();
        // Some have inherited our events. Applying their records marks those as live.
        timeline.advance();
        let tried = std::mem::replace(&mut self.tried, pids.iter().copied().collect());
        for pid in pids {
            if !tried.contains(&pid) && !timeline.processes.is_live(pid) {
                match attach_process(timeline, pid) {
                    Ok(()) | Err(Error::NoProcess(_) | Error::NotYours(_)) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }
}
