//! A recording that lasts as long as its `ustctl`: what `record`, `tail` and `top` share.

mod scan;
mod survivors;

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ust_abi::inbox::{self, SPECS_VARIABLE};
use ust_abi::spec::{Shape, Spec, State};
use ust_abi::{area, limits, pattern};
use ust_consumerd::inbox::Inbox;
use ust_consumerd::output::{Item, Output};
use ust_consumerd::recording::{Join, Listener, Recording};
use ust_consumerd::vouch;
use ust_control::procfs::{self, ProcessId};
use ust_control::{Segment, segments_of};
use ust_ctf::account::GapKind;
use uuid::Uuid;

use super::family::{Family, Scope};
use super::invitation::Invitation;
use super::launch::Launcher;
use super::options::{advance, new_spec};
use super::rescue::{Rescuer, attach};
use super::socket_file::SocketFile;
use crate::lttng::DropIn;
use crate::plain::note;
use crate::selection::{Mentions, Selection};

/// How long a command's last moments are recorded after Ctrl-C.
const FAREWELL: Duration = Duration::from_secs(2);
/// When a live reader is slow these fill up, then the rings do, and the program counts drops.
const PACKETS_IN_FLIGHT: usize = 16;
/// By then a command has usually loaded its markers.
const SETTLING: Duration = Duration::from_secs(1);

/// What is to be recorded.
pub struct RecordingRequest {
    pub spec: Spec,
    pub selection: Selection,
    pub mentions: Mentions,
    pub listener: Option<Box<dyn Listener>>,
    /// A process without the tracer is of interest too, as it is to a sampler.
    pub tracer_is_optional: bool,
}

impl RecordingRequest {
    /// For a recording that is not stored. `verb` names the trace.
    pub fn live(verb: &str, ring_bytes: u64, selection: Selection) -> Self {
        let mut spec = new_spec(&format!("{verb}-{}", std::process::id()));
        spec.settings.lanes[0] = Shape::of_ring(ring_bytes);
        Self {
            spec,
            selection,
            mentions: Mentions::default(),
            listener: None,
            tracer_is_optional: false,
        }
    }
}

pub struct Session {
    pub recording: Arc<Recording>,
    request: RecordingRequest,
    launcher: Launcher,
    family: Arc<Family>,
    inbox: Option<(Inbox, Option<SocketFile>)>,
    invitation: Option<Invitation>,
    rescuer: Option<Rescuer>,
    next_scan: Instant,
    next_check: Option<Instant>,
    deadline: Option<Instant>,
    launched: Option<Launched>,
    /// It lasts until the last descendant has ended.
    follows_descendants: bool,
}

struct Launched {
    program: OsString,
    drop_in: DropIn,
    /// Whether the user has been told of LTTng's own library in one of its processes.
    has_noticed_lttng: bool,
}

impl Session {
    /// Checks the request against `pids`, and only then opens the output and starts the trace in
    /// them. `prepare` runs just before their markers go on. This must be called before any thread
    /// is started.
    pub fn start(
        mut request: RecordingRequest,
        pids: &[u32],
        open: impl FnOnce(&Spec) -> Result<Output>,
        prepare: impl FnOnce(&Arc<Recording>) -> Result<()>,
    ) -> Result<Self> {
        let launcher = Launcher::new()?;
        let spec = &mut request.spec;
        request.selection.rules().into_iter().for_each(|rule| spec.push_rule(rule));
        // Any user can list the names of sockets, so the inbox's must not give away the trace's id.
        let (key, uid) = (Uuid::new_v4().into_bytes(), nix::unistd::geteuid().as_raw());
        spec.settings.inbox = inbox::Inbox { key, uid };
        let (socket_file, door) = SocketFile::create(spec).unzip();
        advance(spec, State::Running);
        ensure!(
            spec.encode().len() < limits::SPEC_BYTES - 64,
            "the markers and options take more than 32 KiB; use wildcards"
        );
        area::Layout::new(&spec.settings, 64).map_err(|refusal| anyhow::anyhow!("{refusal}"))?;
        let (roots, segments) = inspect(&request, pids)?;

        let recording =
            Recording::with_listener(&request.spec, open(&request.spec)?, request.listener.take())?;
        vouch::vouch(recording.uuid, &recording.config);
        let family = Arc::new(Family::new(roots));
        let receive = {
            let (family, recording) = (Arc::clone(&family), Arc::clone(&recording));
            move |arrival| family.receive(&recording, arrival)
        };
        let inbox = Some((Inbox::open(request.spec.settings.inbox, door, receive)?, socket_file));
        let rescuer = Some(Rescuer::spawn(&recording.spec)?);
        let mut session = Self {
            recording,
            request,
            launcher,
            family,
            inbox,
            invitation: None,
            rescuer,
            next_scan: Instant::now() + scan::LEAST_PAUSE,
            next_check: None,
            deadline: None,
            launched: None,
            follows_descendants: false,
        };
        let install = |segment| session.recording.join(segment, Join::Install).map(drop);
        let prepared = prepare(&session.recording);
        if let Err(error) = prepared.and_then(|()| segments.into_iter().try_for_each(install)) {
            session.abandon();
            return Err(error);
        }
        session.scan_until_settled();
        Ok(session)
    }

    /// As [`Session::start`], for a reader in this process that takes packets as they come.
    pub fn live(
        verb: &str,
        ring_bytes: u64,
        selection: Selection,
        pids: &[u32],
        tracer_is_optional: bool,
    ) -> Result<(Self, Receiver<Item>)> {
        let (sender, items) = mpsc::sync_channel(PACKETS_IN_FLIGHT);
        let request = RecordingRequest {
            tracer_is_optional,
            ..RecordingRequest::live(verb, ring_bytes, selection)
        };
        let open = |spec: &Spec| Ok(Output::to_reader(spec, Some(sender)));
        Ok((Self::start(request, pids, open, |_| Ok(()))?, items))
    }

    /// Runs a command whose processes join the trace by themselves. Gives its pid.
    pub fn launch(&mut self, mut command: Command, drop_in: DropIn) -> Result<u32> {
        drop_in.apply(&mut command).inspect_err(|_| self.abandon())?;
        let launched = Launched {
            program: command.get_program().to_owned(),
            drop_in,
            has_noticed_lttng: false,
        };
        let variable = OsStr::from_bytes(SPECS_VARIABLE.to_bytes());
        // An outer `ustctl record` keeps its trace too.
        let outer = std::env::var_os(variable).map(|outer| [outer.as_bytes(), b":"].concat());
        let specs = outer
            .into_iter()
            .flatten()
            .chain(inbox::hex(&self.recording.spec.encode()).collect::<Vec<_>>());
        command.env(variable, OsString::from_vec(specs.collect()));
        self.family.adopt_descendants();
        let pid = self.launcher.spawn(command).inspect_err(|_| self.abandon())?;
        (self.launched, self.next_check) = (Some(launched), Some(Instant::now() + SETTLING));
        Ok(pid)
    }

    /// Records every process that the user may, those started later included.
    pub fn follow_everyone(&mut self) {
        self.family.widen(Scope::Everyone);
        self.scan(false);
    }

    /// Records the user's own programs, and each later one from its start.
    pub fn follow_user(&mut self) -> Result<()> {
        self.invitation =
            Some(Invitation::publish(&self.recording.spec).inspect_err(|_| self.abandon())?);
        self.family.widen(Scope::User);
        self.scan_until_settled();
        let has_lttng = |&pid: &u32| procfs::lttng_library(pid).is_some();
        if let Some(pid) = self.family.pids().into_iter().find(has_lttng) {
            self.recording.warn(format!("process {pid} has LTTng's own library, so its tracepoints are not recorded; start it with ust's lib/ust/lttng in LD_LIBRARY_PATH"));
        }
        note("recording all of your programs, until Ctrl-C");
        Ok(())
    }

    /// Goes on until the last descendant of the command or of the processes has ended.
    pub fn follow_descendants(&mut self) {
        self.follows_descendants = true;
        self.family.keep(self.family.pids());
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
            self.scan(self.family.scope() != Scope::Everyone);
        }
        if self.next_check.is_some_and(|due| Instant::now() >= due) {
            self.check_early();
        }
        self.has_target() && self.deadline.is_none_or(|deadline| Instant::now() < deadline)
    }

    fn has_target(&mut self) -> bool {
        self.has_own_target() || (self.follows_descendants && self.has_descendants())
    }

    /// Whether something that the user has named is still there.
    fn has_own_target(&self) -> bool {
        self.launcher.is_running()
            || self.family.scope() != Scope::Descendants
            || self.family.has_living_root()
    }

    /// Turns the markers off and saves what is left. A live reader must be reading, or gone.
    pub fn end(&mut self) {
        if !self.has_own_target() {
            self.name_survivors();
        }
        // One that has come since the last scan would otherwise be missed in silence.
        if self.family.scope() != Scope::Everyone {
            self.scan(true);
        }
        self.take_down();
    }

    fn take_down(&mut self) {
        self.invitation = None;
        self.recording.end();
        // Only now, since a child that was forked before its parent's trace stopped is expected.
        self.inbox = None;
        self.recording.wait_for_all();
        // A process may hold the trace and have no follower, if adopting it failed.
        for segment in self.family.pids().into_iter().flat_map(segments_of) {
            self.recording.destroy_in(&segment);
        }
        vouch::remove(self.recording.uuid);
        self.rescuer.take().into_iter().for_each(Rescuer::dismiss);
    }

    /// What is amiss with the request, now that a command's markers are known.
    pub fn warnings(&self) -> Vec<String> {
        let RecordingRequest { selection, mentions, tracer_is_optional, .. } = &self.request;
        let owner = match self.family.scope() {
            Scope::User => "the set of your programs",
            _ if self.launched.is_some() => "the command",
            _ => return Vec::new(),
        };
        if self.recording.segments_ever() == 0 {
            let unnoticed = self.launched.as_ref().filter(|it| !it.has_noticed_lttng);
            let notice = unnoticed.and_then(|it| it.drop_in.notice_in(&it.program));
            let is_amiss = !tracer_is_optional && !self.has_missed_all();
            let lack = if self.launched.is_some() {
                "no process of the command has the ust tracer"
            } else {
                "none of your programs has the ust tracer"
            };
            return is_amiss.then(|| lack.to_owned()).into_iter().chain(notice).collect();
        }
        if !selection.needs_checking(mentions) {
            return Vec::new();
        }
        let catalogs = self.recording.tables.catalogs.all();
        let sites = catalogs.iter().flat_map(|it| it.sites()).map(|(_, site)| site);
        let sites: Vec<_> =
            sites.filter(|site| !pattern::is_internal(site.name.as_bytes())).collect();
        let selection = Selection { pending: false, ..selection.clone() };
        let mistake = selection.check(mentions, &sites, owner).err();
        mistake
            .map(|error| format!("{error:#}"))
            .into_iter()
            .chain(mentions.warnings(&sites, owner))
            .collect()
    }

    /// Whether there were processes to record, and none of them was.
    pub fn has_missed_all(&self) -> bool {
        let gaps = || self.recording.output.with_account(|account| account.reported_gaps());
        self.recording.segments_ever() == 0
            && gaps().iter().any(|gap| gap.kind == GapKind::ProcessMissed)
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
            let RecordingRequest { selection, mentions, .. } = &self.request;
            let checked = selection.check_segments(mentions, segments.iter(), "the command");
            for warning in checked.unwrap_or_else(|error| vec![format!("{error:#}")]) {
                self.recording.report.say(format!("warning, so far: {warning}"));
            }
        }
    }

    /// Waits for the command, unless Ctrl-C comes first, and gives the status to exit with: the
    /// command's if it has failed, and otherwise 1 if the recording has.
    pub fn exit_code(mut self, has_failed: bool) -> ExitCode {
        const INTERRUPTED: u8 = 130;
        let mut was_interrupted = false;
        while self.launcher.is_running() && !was_interrupted {
            was_interrupted = self.launcher.wait(Duration::from_secs(1));
        }
        match self.launcher.status() {
            None if self.launched.is_some() => INTERRUPTED,
            None | Some(0) => has_failed.into(),
            Some(status) => status,
        }
        .into()
    }

    /// Leaves nothing behind of a recording that never began.
    pub fn abandon(&mut self) {
        self.take_down();
        self.recording.finish_sampler();
        if let Some(dir) = self.recording.config.output() {
            ust_ctf::find_traces(dir)
                .into_iter()
                .flatten()
                .for_each(|trace| _ = ust_ctf::remove_trace(&trace));
            _ = std::fs::remove_dir(dir);
        }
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
        let all = segments.iter().chain(&below);
        for warning in request.selection.check_segments(&request.mentions, all, &owner)? {
            note(format!("warning: {warning}"));
        }
    }
    Ok((roots, segments))
}
