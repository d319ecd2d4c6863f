//! What a sampler is asked for, and how much of that the user's rights allow.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::event::{Event, Sampling};
use crate::kernel::{Scope, Subject, Wakeups};
use crate::watch;

/// With nothing chosen, a sampler only follows mappings, to name addresses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    pub sampling: Option<Sampling>,
    /// Sample the kernel's code too.
    pub kernel: bool,
    /// Record context switches.
    pub sched: bool,
    /// Record the stacks of waits. This works without perf events too.
    pub waits: bool,
    /// Record waits, and whatever else tells why a span was slow, as far as it is permitted.
    pub explain: bool,
    /// Leave the files and peers of waits unnamed, for `--redact`.
    pub redacts_objects: bool,
}

/// What a sampler records.
#[derive(Clone, Debug, Default)]
pub(crate) struct Plan {
    /// Without perf events, threads are followed by reading `/proc` over and over.
    pub has_perf: bool,
    pub sampling: Option<Sampling>,
    pub kernel: bool,
    /// Samples are taken on whole CPUs, and those of other processes are thrown away. A clock that
    /// follows a thread has a timer to set at each switch, which in a virtual machine is slow.
    pub samples_whole_cpus: bool,
    pub switches: bool,
    pub waits: bool,
    pub redacts_objects: bool,
    pub faults: bool,
    pub wakeups: Option<Wakeups>,
    /// What is not permitted, each with the way to get it.
    pub lacking: Vec<String>,
}

impl Options {
    /// Whether the kernel is to record anything, which it can for a process without the tracer.
    pub fn is_on(&self) -> bool {
        self.sampling.is_some() || self.sched || self.waits || self.explain
    }

    /// Fails, with the reason, unless this user can sample in this way on this machine.
    pub fn check(&self) -> Result<(), Error> {
        self.sampling.map_or(Ok(()), |sampling| watch::probe(sampling, self.kernel))
    }

    /// Whether the kernel will say who ends each wait.
    pub fn sees_wakers(&self) -> bool {
        self.explain && wakeups().is_some()
    }

    /// As a user would type them.
    pub fn flags(&self) -> Vec<String> {
        let sample = self.sampling.map(|it| format!("--sample {}/{}", it.event(), it.period()));
        let switches =
            [(self.kernel, "--kernel"), (self.sched, "--sched"), (self.explain, "--explain")];
        let given = switches.into_iter().filter(|it| it.0).map(|it| it.1.to_owned());
        sample.into_iter().chain(given).collect()
    }

    pub(crate) fn plan(&self) -> Result<Plan, Error> {
        self.check()?;
        let Self { sampling, kernel, sched, explain, redacts_objects, .. } = *self;
        let waits = self.waits || explain;
        let switches = sched || waits;
        let polled = Plan { waits, redacts_objects, ..Plan::default() };
        let mut plan = Plan { has_perf: true, sampling, kernel, switches, ..polled.clone() };
        if !self.is_on() && Event::CPU_CLOCK.probe().is_err() {
            // Addresses are then named from `/proc`, while their process lives.
            return Ok(polled);
        }
        if waits
            && !sched
            && let Err(refusal) = Event::CPU_CLOCK.probe()
        {
            let lack = format!(
                "waits are found by polling, and running code has no stacks, because {refusal}"
            );
            return Ok(Plan { lacking: vec![lack], ..polled });
        }
        if explain {
            let is_default = sampling.is_none();
            let sampling = sampling.unwrap_or(Sampling::TO_EXPLAIN);
            plan.sampling = Some(sampling);
            plan.kernel = watch::probe(sampling, true).is_ok();
            let samples = Subject::Samples { sampling, kernel: plan.kernel };
            plan.samples_whole_cpus = is_default && watch::may_open(samples, Scope::Everyone);
            (plan.faults, plan.wakeups) = (true, wakeups());
            if plan.wakeups.is_none() {
                let kernel = if plan.kernel { "" } else { ", and where time in the kernel goes" };
                plan.lacking
                    .push(format!("as root, --explain also records who ends each wait{kernel}"));
            }
        }
        Ok(plan)
    }
}

/// It is tried once, since the kernel takes tens of milliseconds to close a tracepoint.
fn wakeups() -> Option<Wakeups> {
    static WAKEUPS: OnceLock<Option<Wakeups>> = OnceLock::new();
    *WAKEUPS.get_or_init(|| {
        Wakeups::find().filter(|&it| watch::may_open(Subject::Wakeups(it), Scope::Launched))
    })
}

impl Plan {
    /// Tasks come first.
    pub fn subjects(&self) -> Vec<Subject> {
        let subjects = [
            self.has_perf.then_some(Subject::Tasks),
            self.sampling.map(|sampling| Subject::Samples { sampling, kernel: self.kernel }),
            self.faults.then_some(Subject::Faults),
            self.wakeups.map(Subject::Wakeups),
            self.switches.then_some(Subject::Switches),
        ];
        subjects.into_iter().flatten().collect()
    }

    /// Those that are watched on whole CPUs, and those that are watched in each thread.
    pub fn subjects_by_scope(&self) -> (Vec<Subject>, Vec<Subject>) {
        let is_whole =
            |it: &Subject| self.samples_whole_cpus && matches!(it, Subject::Samples { .. });
        self.subjects().into_iter().partition(is_whole)
    }
}

#[derive(Clone, Debug)]
pub enum Target {
    /// Each command that the calling thread spawns from now on, from its first instruction.
    Launched,
    /// Running processes, with their present and future threads and descendants.
    Processes(Vec<u32>),
    /// Every process that the user may watch, now or later.
    All,
}
