//! A recording that lasts as long as its `ustctl`: what `record`, `tail` and `top` share.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::time::ClockId;
use ust_abi::inbox::{self, SPECS_VARIABLE};
use ust_abi::spec::{Shape, Spec, State};
use ust_abi::{area, limits};
use ust_consumerd::inbox::Inbox;
use ust_consumerd::output::{Item, Output};
use ust_consumerd::recording::{Join, Joined, Recording};
use ust_consumerd::vouch;
use ust_control::procfs::{self, ProcessId};
use ust_control::{Segment, attach, segments_of};
use ust_filter::Trigger;

use super::launch::Launcher;
use super::options::{advance, new_spec};
use super::rescue::Rescuer;
use crate::selection::Selection;

/// How long a command's last moments are recorded after Ctrl-C.
const FAREWELL: Duration = Duration::from_secs(2);
/// When a live reader is slow these fill up, then the rings do, and the program counts drops.
pub const PACKETS_IN_FLIGHT: usize = 16;
/// By then a command has usually loaded its markers.
const SETTLING: Duration = Duration::from_secs(1);
const SCAN: Duration = Duration::from_millis(200);
/// A scan of `/proc` is followed by a pause this many times as long, of two seconds at most.
const SCAN_REST: u32 = 1000;
/// Among hundreds of processes a scan every two seconds would be the recorder's main cost. So the pause
/// is never less than this many times the scan, up to the limit below.
const LEAST_SCAN_REST: u32 = 400;
const LONGEST_SCAN_REST: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default, clap::Args)]
#[group(required = true, multiple = false)]
pub struct Target {
    /// Attach to running processes
    #[arg(short = 'p', long = "pid", value_name = "PID", num_args = 1.., value_delimiter = ',')]
    pub pids: Vec<u32>,
    /// Run a command
    #[arg(value_name = "CMD", trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

impl Target {
    /// `None` with `-p`.
    pub fn command(&self) -> Option<Command> {
        let (program, arguments) = self.command.split_first()?;
        let mut command = Command::new(program);
        command.args(arguments);
        Some(command)
    }
}

/// What is to be recorded.
pub struct RecordingRequest {
    pub spec: Spec,
    pub selection: Selection,
    pub triggers: Vec<Trigger>,
    /// A process without the tracer is of interest too, as it is to a sampler.
    pub tracer_is_optional: bool,
}

pub struct Session {
    pub recording: Arc<Recording>,
    request: RecordingRequest,
    launcher: Launcher,
    roots: Vec<ProcessId>,
    inbox: Option<Inbox>,
    rescuer: Option<Rescuer>,
    next_scan: Instant,
    next_check: Option<Instant>,
    deadline: Option<Instant>,
    was_launched: bool,
    follows_everyone: bool,
}

impl Session {
    /// Checks the request against `pids`, and only then opens the output and starts the trace in
    /// them. It must be called before any thread is started.
    pub fn start(
        mut request: RecordingRequest,
        pids: &[u32],
        open: impl FnOnce(&Spec) -> Result<Output>,
    ) -> Result<Self> {
        let launcher = Launcher::new()?;
        let spec = &mut request.spec;
        request.selection.rules().into_iter().for_each(|rule| spec.push_rule(rule));
        spec.settings.inbox =
            inbox::Inbox { key: spec.settings.uuid, uid: nix::unistd::geteuid().as_raw() };
        advance(spec, State::Running);
        ensure!(
            spec.encode().len() < limits::SPEC_BYTES - 64,
            "the markers and options take more than 32 KiB; use wildcards"
        );
        area::Layout::new(&spec.settings, 64).map_err(|refusal| anyhow::anyhow!("{refusal}"))?;
        let (roots, segments) = inspect(&request, pids)?;

        let recording = Recording::new(&request.spec, open(&request.spec)?)?;
        vouch::vouch(recording.uuid, &recording.config);
        let receiver = Arc::clone(&recording);
        let inbox =
            Inbox::open(request.spec.settings.inbox, move |arrival| receiver.receive(arrival))?;
        let (inbox, rescuer) = (Some(inbox), Some(Rescuer::spawn(recording.uuid)?));
        let mut session = Self {
            recording,
            request,
            launcher,
            roots,
            inbox,
            rescuer,
            next_scan: Instant::now() + SCAN,
            next_check: None,
            deadline: None,
            was_launched: false,
            follows_everyone: false,
        };
        let install = |segment| session.recording.join(segment, Join::Install).map(drop);
        if let Err(error) = segments.into_iter().try_for_each(install) {
            session.abandon();
            return Err(error);
        }
        session.scan(false);
        Ok(session)
    }

    /// As [`Session::start`], for a reader in this process. `verb` names the trace.
    pub fn live(
        verb: &str,
        ring_bytes: u64,
        selection: Selection,
        pids: &[u32],
        tracer_is_optional: bool,
    ) -> Result<(Self, Receiver<Item>)> {
        let mut spec = new_spec(&format!("{verb}-{}", std::process::id()));
        spec.settings.lanes[0] = Shape::of_ring(ring_bytes);
        let (sender, items) = mpsc::sync_channel(PACKETS_IN_FLIGHT);
        let request =
            RecordingRequest { spec, selection, triggers: Vec::new(), tracer_is_optional };
        Ok((Self::start(request, pids, |spec| Ok(Output::to_reader(spec, sender)))?, items))
    }

    /// Runs a command whose processes join the trace by themselves. Gives its pid.
    pub fn launch(&mut self, mut command: Command) -> Result<u32> {
        let variable = OsStr::from_bytes(SPECS_VARIABLE.to_bytes());
        // An outer `ustctl record` keeps its trace too.
        let outer = std::env::var_os(variable).map(|outer| [outer.as_bytes(), b":"].concat());
        let specs = outer
            .into_iter()
            .flatten()
            .chain(inbox::hex(&self.recording.spec.encode()).collect::<Vec<_>>());
        command.env(variable, OsString::from_vec(specs.collect()));
        let pid = self.launcher.spawn(command).inspect_err(|_| self.abandon())?;
        self.roots.extend(ProcessId::find(pid));
        (self.was_launched, self.next_check) = (true, Some(Instant::now() + SETTLING));
        Ok(pid)
    }

    /// Records every process that the user may, those started later included.
    pub fn follow_everyone(&mut self) {
        self.follows_everyone = true;
        self.scan(false);
    }

    /// Ends the recording after `duration`, if nothing ends it sooner.
    pub fn limit(&mut self, duration: Duration) {
        self.deadline = Instant::now().checked_add(duration).into_iter().chain(self.deadline).min();
    }

    /// Waits for `timeout` at most, and says whether the recording goes on.
    pub fn wait(&mut self, timeout: Duration) -> bool {
        let left = self
            .deadline
            .map_or(timeout, |deadline| deadline.saturating_duration_since(Instant::now()));
        if self.launcher.wait(timeout.min(left)) {
            self.limit(if self.launcher.is_running() { FAREWELL } else { Duration::ZERO });
        }
        if Instant::now() >= self.next_scan {
            self.scan(!self.follows_everyone);
        }
        if self.next_check.is_some_and(|due| Instant::now() >= due) {
            self.check_early();
        }
        let has_target = if self.was_launched {
            self.launcher.is_running()
        } else {
            self.roots.iter().any(|root| root.is_alive())
        };
        (has_target || self.follows_everyone)
            && self.deadline.is_none_or(|deadline| Instant::now() < deadline)
    }

    /// Turns the markers off and saves what is left. A live reader must be reading, or gone.
    pub fn end(&mut self) {
        self.inbox = None;
        if self.was_launched && !self.launcher.is_running() {
            let is_alive =
                |&pid: &u32| ProcessId::find(pid).is_some_and(|process| process.is_alive());
            if let Some(pid) = self.recording.pids().into_iter().find(is_alive) {
                self.recording.report.say(format!("process {pid} outlives the command, and is recorded no further; `ustctl record -p {pid}` goes on"));
            }
        }
        self.recording.end();
        // A process may hold the trace and have no follower, if adopting it failed.
        for segment in
            procfs::family(self.roots.iter().map(|root| root.pid)).into_iter().flat_map(segments_of)
        {
            self.recording.report.check(segment.destroy(self.recording.uuid));
        }
        vouch::forget(self.recording.uuid);
        self.rescuer.take().into_iter().for_each(Rescuer::dismiss);
    }

    /// What is amiss with the request, now that a command's markers are known.
    pub fn warning(&self) -> Option<String> {
        if !self.was_launched {
            return None;
        }
        if self.recording.segments_ever() == 0 {
            return (!self.request.tracer_is_optional && !self.has_missed_all())
                .then(|| "no process of the command has the ust tracer".to_owned());
        }
        let RecordingRequest { selection, triggers, .. } = &self.request;
        if !selection.needs_checking(triggers) {
            return None;
        }
        let catalogs = self.recording.tables.catalogs.all();
        let sites: Vec<_> =
            catalogs.iter().flat_map(|it| it.sites()).map(|(_, site)| site).collect();
        let selection = Selection { pending: false, ..selection.clone() };
        selection.check(triggers, &sites, "the command").err().map(|error| format!("{error:#}"))
    }

    fn has_missed_all(&self) -> bool {
        self.recording.segments_ever() == 0 && self.recording.report.missed() > 0
    }

    /// A command may run for days, so a mistake in the request is told of as soon as it shows.
    fn check_early(&mut self) {
        // One of each kind, since a thousand processes may have the same large catalog.
        let mut kinds = HashSet::new();
        let all = self.recording.pids().into_iter().flat_map(segments_of);
        let is_new_kind =
            |it: &Segment| kinds.insert((it.identity.name, it.base().catalog_bytes()));
        let segments: Vec<_> = all.filter(is_new_kind).collect();
        if !segments.is_empty() {
            self.next_check = None;
            let RecordingRequest { selection, triggers, .. } = &self.request;
            if let Err(error) = selection.check_segments(triggers, segments.iter(), "the command") {
                self.recording.report.say(format!("warning, so far: {error:#}"));
            }
        }
    }

    /// Waits for the command, unless Ctrl-C comes first, and gives the status to exit with.
    pub fn exit_code(mut self) -> ExitCode {
        const INTERRUPTED: u8 = 130;
        let mut was_interrupted = false;
        while self.launcher.is_running() && !was_interrupted {
            was_interrupted = self.launcher.wait(Duration::from_secs(1));
        }
        match self.launcher.status() {
            None if self.was_launched => INTERRUPTED,
            None | Some(0) => {
                (self.recording.report.failure().is_some() || self.has_missed_all()).into()
            }
            Some(status) => status,
        }
        .into()
    }

    /// Leaves nothing behind of a recording that never began.
    pub fn abandon(&mut self) {
        self.end();
        if let Some(dir) = self.recording.config.output() {
            ust_ctf::find_traces(dir)
                .into_iter()
                .flatten()
                .for_each(|trace| _ = ust_ctf::remove_trace(&trace));
            _ = std::fs::remove_dir(dir);
        }
    }

    /// Finds the processes that could not join by themselves: those that were there before us,
    /// have exec'd without our environment, or cannot reach our socket.
    fn scan(&mut self, is_late: bool) {
        let (began, followed) = (cpu_time(), HashSet::<u32>::from_iter(self.recording.pids()));
        let family =
            procfs::family(self.roots.iter().filter(|root| root.is_alive()).map(|root| root.pid));
        let family = if self.follows_everyone { procfs::all_pids().collect() } else { family };
        for segment in
            family.into_iter().filter(|pid| !followed.contains(pid)).flat_map(segments_of)
        {
            let pid = segment.pid;
            match self.recording.join(segment, Join::Install) {
                Ok(Joined::Installed) if is_late => self.recording.warn(format!(
                    "process {pid} could not join the trace by itself, so its events until it was found are not recorded"
                )),
                Ok(_) => {}
                Err(error) => self.recording.report_missed(pid, &format!("{error:#}")),
            }
        }
        let took = cpu_time().saturating_sub(began);
        let rest = (took * SCAN_REST).clamp(SCAN, 10 * SCAN).max(took * LEAST_SCAN_REST);
        self.next_scan = Instant::now() + rest.min(LONGEST_SCAN_REST);
    }
}

fn inspect(request: &RecordingRequest, pids: &[u32]) -> Result<(Vec<ProcessId>, Vec<Segment>)> {
    let (mut roots, mut segments) = (Vec::new(), Vec::new());
    for &pid in pids {
        match (attach(pid), ProcessId::find(pid)) {
            (Err(_), Some(process)) if request.tracer_is_optional => roots.push(process),
            (attached, process) => {
                segments.extend(attached?);
                roots.extend(process);
            }
        }
    }
    if !pids.is_empty() {
        let below: Vec<_> = procfs::family(pids.iter().copied())
            .into_iter()
            .skip(pids.len())
            .flat_map(segments_of)
            .collect();
        let owner = if let [pid] = pids {
            format!("process {pid}")
        } else {
            "this group of processes".to_owned()
        };
        request.selection.check_segments(
            &request.triggers,
            segments.iter().chain(&below),
            &owner,
        )?;
    }
    Ok((roots, segments))
}

/// That of this thread.
fn cpu_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().map_or(Duration::ZERO, Duration::from)
}
