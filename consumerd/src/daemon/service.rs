//! The recordings that a daemon holds.
//!
//! The daemon keeps no state of its own. A trace's spec names its daemon and its folder, and the
//! folder says how far each ring was written, so a new daemon finds all it needs in `/proc`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use ust_abi::segment::SlotFlag;
use ust_abi::spec::{Mode, State};
use ust_control::{Segment, Trace, attach, procfs, segments_of};
use ust_ctf::account::{Gap, GapKind};
use uuid::Uuid;

use super::lobby::Lobby;
use super::protocol::{RecordingStatus, Reply, Request, Status};
use super::socket::Socket;
use crate::config::OutputConfig;
use crate::inbox::Arrival;
use crate::output::{Output, default_root, fresh_folder};
use crate::recording::{Join, Recording};
use crate::{lock, snapshot, vouch};

const PATIENCE: Duration = Duration::from_secs(30);

pub struct Service {
    was_asked: AtomicBool,
    socket: Socket,
    /// For traces that name no folder.
    root: Option<PathBuf>,
    recordings: Mutex<HashMap<Uuid, Arc<Recording>>>,
    /// Held while tidying, since a second tidier would take the first for a user of a recording.
    tidying: Mutex<()>,
}

pub fn log(message: &str) {
    use std::io::Write;
    // A daemon whose stderr is gone carries on.
    _ = writeln!(std::io::stderr(), "ust-consumerd: {}", message.replace(char::is_control, " "));
}

impl Service {
    pub fn new(socket: Socket, root: Option<PathBuf>) -> Self {
        let (was_asked, recordings, tidying) = Default::default();
        Self { was_asked, socket, root, recordings, tidying }
    }

    /// Takes on every running trace that is waiting for this daemon.
    pub fn scan(&self) {
        procfs::all_pids()
            .flat_map(segments_of)
            .for_each(|segment| self.take_on_waiting(&segment, None));
    }

    pub fn receive(&self, arrival: Arrival) {
        match arrival.segment {
            Ok(segment) => self.take_on_waiting(&segment, arrival.slot),
            Err(why) => self.report_missed(arrival.pid, arrival.uid, &why),
        }
    }

    /// `offered` is the slot that the process has come to us for. In a container it may know our
    /// socket by another path, and so have another inbox in its spec.
    fn take_on_waiting(&self, segment: &Segment, offered: Option<usize>) {
        let is_waiting = |Trace { slot, spec }: &Trace| {
            let config = OutputConfig::of(spec);
            let was_ours = config.begun && config.socket.as_deref() == self.socket.unless_default();
            let is_ours = spec.settings.inbox == self.socket.inbox()
                || (spec.settings.belongs_to_daemon()
                    && (offered == Some(*slot) || (was_ours && config.socket.is_some())));
            // A child may have been stopped before anyone followed it.
            let has_events = spec.settings.state() == State::Running
                || segment.base().slots[*slot].has(SlotFlag::Forked);
            is_ours && has_events && !segment.has_consumer(*slot)
        };
        for trace in segment.traces().filter(is_waiting) {
            if let Err(error) =
                segment.reopen().and_then(|own| self.take_on(own, &trace, Join::AsItIs))
            {
                let why = format!("{error:#}");
                log(&format!("process {} is not recorded: {why}", segment.pid));
                if let Some(recording) = lock(&self.recordings).get(&trace.uuid()) {
                    recording.report_missed(segment.pid, &why);
                }
            }
        }
    }

    /// For a process whose trace is not known. A forked one is missing from its parent's count of
    /// children too, and this gives the reason. Any other began a trace of its own.
    fn report_missed(&self, pid: u32, uid: u32, why: &str) {
        let reason = format!("process {pid} is not recorded: {why}");
        log(&reason);
        let ancestors = procfs::ancestors(pid);
        for recording in lock(&self.recordings).values() {
            let is_parent =
                |&member: &u32| ancestors.contains(&member) && procfs::users(member).contains(&uid);
            if recording.pids().iter().any(is_parent) {
                recording.report_gap(Gap::of_process(GapKind::ProcessMissed, pid, &reason));
            }
        }
    }

    fn take_on(&self, segment: Segment, trace: &Trace, how: Join) -> Result<Arc<Recording>> {
        let recording = self.recording(&segment, trace)?;
        recording.join(segment, how)?;
        Ok(recording)
    }

    fn recording(&self, segment: &Segment, trace: &Trace) -> Result<Arc<Recording>> {
        let mut recordings = lock(&self.recordings);
        if let Some(recording) = recordings.get(&trace.uuid()) {
            return Ok(Arc::clone(recording));
        }
        let (mut spec, mut config, pid) =
            (trace.spec.clone(), vouch::trusted_config(segment, &trace.spec)?, segment.pid);
        if config.output.is_none() {
            let root = config
                .root
                .clone()
                .map(PathBuf::from)
                .or_else(|| self.root.clone())
                .or_else(|| config.home_root.clone().map(PathBuf::from))
                .map_or_else(default_root, Ok)?;
            config.output = Some(fresh_folder(&root, pid).into());
            config.socket = self.socket.unless_default().map(Into::into);
            vouch::vouch(trace.uuid(), &config);
            config.store(&mut spec);
        }
        let recording = Recording::new(&spec, Output::to_disk(&spec)?)?;
        vouch::lock_existing(trace.uuid());
        log(&format!("recording process {pid} in {:?}", config.output().unwrap_or(Path::new(""))));
        Ok(Arc::clone(recordings.entry(trace.uuid()).or_insert(recording)))
    }

    pub fn answer(&self, request: Request, lobby: &Lobby) -> Reply {
        self.was_asked.fetch_or(request != Request::Status, Relaxed);
        let done = match request {
            Request::Status => return Reply::Status(self.status()),
            Request::Start { trace, pids } => {
                self.close_last_run(trace, lobby);
                self.take_on_all(trace, &pids, Join::Start)
            }
            Request::Flush { trace, pids } => self.flush(trace, &pids, lobby),
            Request::Snapshot { trace, pids, dir, is_bounded } => {
                self.snapshot(trace, &pids, dir.as_ref(), is_bounded)
            }
        };
        match done {
            Ok(recording) => {
                Reply::Done { output: recording.config.output.clone().unwrap_or_default() }
            }
            Err(error) => Reply::Failed(format!("{error:#}")),
        }
    }

    /// So that a new run of a stopped trace inherits neither an open folder nor a failure.
    fn close_last_run(&self, uuid: Uuid, lobby: &Lobby) {
        // Its ticker or its last follower may be using it for a moment more.
        let deadline = Instant::now() + Duration::from_secs(5);
        let is_left = || lock(&self.recordings).get(&uuid).is_some_and(|it| it.pids().is_empty());
        while is_left() && Instant::now() < deadline {
            self.tidy(lobby);
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    fn take_on_all(&self, uuid: Uuid, pids: &[u32], how: Join) -> Result<Arc<Recording>> {
        let mut recording = lock(&self.recordings).get(&uuid).cloned();
        let deadline = Instant::now() + PATIENCE;
        for segment in pids.iter().flat_map(|&pid| attach(pid).unwrap_or_default()) {
            // Once the trace has started, a descendant that cannot have it fails no command.
            let (pid, started) = (
                segment.pid,
                recording.clone().filter(|_| how == Join::Start && segment.pid != pids[0]),
            );
            let Some(trace) = segment.trace(uuid) else {
                started.inspect(|it| it.report_missed(pid, "it could not be given the trace"));
                continue;
            };
            if trace.spec.settings.state() != State::Running {
                // Its last follower may still be on its way out.
                while how == Join::Start
                    && recording.is_some()
                    && segment.has_consumer(trace.slot)
                    && Instant::now() < deadline
                {
                    std::thread::sleep(Duration::from_millis(1));
                }
            }
            if how == Join::Start || !segment.has_consumer(trace.slot) {
                match (self.take_on(segment, &trace, how), started) {
                    (Err(error), Some(it)) => it.report_missed(pid, &format!("{error:#}")),
                    (taken, _) => recording = Some(taken?),
                }
            }
        }
        recording.context("the daemon cannot find the trace")
    }

    fn flush(&self, uuid: Uuid, pids: &[u32], lobby: &Lobby) -> Result<Arc<Recording>> {
        let recording = self.take_on_all(uuid, pids, Join::AsItIs)?;
        recording.wait_for_stopped();
        // The children that those processes counted have sent their segments by now.
        lobby.catch_up();
        if !recording.flush(PATIENCE) {
            bail!("the trace's folder is taking too long to write to");
        }
        recording.wait_for_stopped();
        if recording.pids().is_empty() {
            recording.finish_output();
        }
        recording
            .report
            .failure()
            .map_or(Ok(recording), |failure| Err(anyhow!("the trace is incomplete: {failure}")))
    }

    fn snapshot(
        &self,
        uuid: Uuid,
        pids: &[u32],
        dir: &Path,
        is_bounded: bool,
    ) -> Result<Arc<Recording>> {
        let recording = self.take_on_all(uuid, pids, Join::AsItIs)?;
        let segments = pids.iter().flat_map(|&pid| attach(pid).unwrap_or_default());
        let parts = segments.filter_map(|segment| segment.trace(uuid).map(|own| (segment, own)));
        let options = is_bounded.then(|| recording.config.writer_options(Mode::Overwrite));
        let classes = Arc::clone(&recording.output.classes);
        snapshot::save_with(parts.collect(), dir, &options.unwrap_or_default(), classes, |sink| {
            recording.recent_samples().into_iter().for_each(|samples| samples.save(sink));
        })?;
        Ok(recording)
    }

    /// Whether a command has given it work since the last call. A status request does not count.
    pub fn take_was_asked(&self) -> bool {
        self.was_asked.swap(false, Relaxed)
    }

    pub fn has_recordings(&self) -> bool {
        !lock(&self.recordings).is_empty()
    }

    fn status(&self) -> Status {
        let status = |recording: &Arc<Recording>| RecordingStatus {
            name: recording.spec.name.clone(),
            output: recording.config.output.clone().unwrap_or_default(),
            pids: recording.pids(),
            events: recording.report.events(),
            dropped: recording.dropped(),
            failure: (recording.output.with_account(|account| account.reported_gaps()))
                .into_iter()
                .map(|gap| gap.reason)
                .next(),
        };
        Status {
            pid: std::process::id(),
            recordings: lock(&self.recordings).values().map(status).collect(),
        }
    }

    /// Closes the recordings that are over.
    ///
    /// One that nothing uses may still have a forked child on its way in, which would begin a second
    /// folder if the first were closed. A child sends its own segment before it unmaps its parent's,
    /// so by then it is queued at one of our sockets. So a recording is over if nothing uses it, and
    /// emptying those queues then brings it no new process.
    pub fn tidy(&self, lobby: &Lobby) {
        let _alone = lock(&self.tidying);
        let is_unused = |recording: &Arc<Recording>| Arc::strong_count(recording) == 1;
        let unused = Vec::from_iter(
            (lock(&self.recordings).values().filter(|it| is_unused(it)))
                .map(|recording| (Arc::clone(recording), recording.segments_ever())),
        );
        let mut segments_before = HashMap::new();
        for (recording, segments) in unused {
            // A sampler's last names may take seconds, and new processes must not wait for those.
            recording.flush_sampler();
            segments_before.insert(recording.uuid, segments);
        }
        if !segments_before.is_empty() {
            lobby.catch_up();
        }
        let mut recordings = lock(&self.recordings);
        recordings.retain(|uuid, recording| {
            let is_over = is_unused(recording)
                && segments_before.get(uuid) == Some(&recording.segments_ever());
            if is_over {
                recording.finish_output();
            }
            log_messages(recording);
            !is_over
        });
        let ended = vouch::unlock(|trace| !recordings.contains_key(&trace));
        // New processes must not wait for the search that follows.
        drop(recordings);
        vouch::remove_if_stale(ended);
    }

    /// Saves what there is. The traces go on, and wait for the next daemon.
    pub fn shut_down(&self) {
        let recordings: Vec<_> =
            lock(&self.recordings).drain().map(|(_, recording)| recording).collect();
        recordings.iter().for_each(|recording| recording.begin_leaving());
        for recording in recordings {
            recording.wait_for_all();
            recording.finish_output();
            log_messages(&recording);
        }
    }
}

fn log_messages(recording: &Recording) {
    recording.report.take_messages().iter().for_each(|message| log(message));
}
