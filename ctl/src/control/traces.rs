//! The life of a trace that the daemon records.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use ust_abi::inbox::SocketPath;
use ust_abi::pattern::is_internal;
use ust_abi::spec::{Flag, Spec, State};
use ust_consumerd::config::OutputConfig;
use ust_consumerd::daemon::protocol::Request;
use ust_consumerd::daemon::{Socket, client};
use ust_consumerd::output::default_root;
use ust_consumerd::vouch;
use ust_control::{Segment, Trace};
use ust_ctf::Summary;
use ust_ctf::account::GapKind;
use uuid::Uuid;

use super::WhichTrace;
use super::reached::{Reached, Undo};
use crate::gaps;
use crate::plain::{note, print_folder};
use crate::record::options::{TraceOptions, advance};
use crate::selection::Selection;

/// A process may fork while its trace is being started or stopped, so the family is looked at again,
/// up to this many times.
const MOST_ROUNDS: usize = 8;

#[derive(Debug, clap::Args)]
pub struct Setup {
    #[command(flatten)]
    subject: WhichTrace,
    #[command(flatten)]
    options: TraceOptions,
    /// Accept markers and fields that the process has yet to load
    #[arg(long)]
    pending: bool,
}

impl WhichTrace {
    fn reach(&self) -> Result<Reached> {
        Reached::new(self.pid, &self.trace)
    }
}

impl Setup {
    /// Applies the options, and moves the trace on to `state`.
    fn apply<'a>(
        &self,
        reached: &'a Reached,
        state: State,
        socket: Option<&Socket>,
    ) -> Result<Undo<'a>> {
        let selection = Selection { pending: self.pending, ..Selection::default() };
        let (mentions, owner) = (self.options.mentions(), format!("process {}", reached.pid));
        for warning in selection.check_segments(&mentions, reached.segments.iter(), &owner)? {
            note(format!("warning: {warning}"));
        }
        let trusted = reached.trusted_config()?;
        reached.edit(|_, spec| {
            let mut config = trusted.clone();
            self.options.apply(spec, &mut config)?;
            if let Some(socket) = socket.filter(|_| !config.begun) {
                spec.settings.give_to_daemon(socket.inbox());
                spec.inbox_path = SocketPath::new(socket.name().into_encoded_bytes());
                (config.socket, config.home_root) =
                    (socket.unless_default().map(Into::into), default_root().ok().map(Into::into));
            }
            config.store(spec);
            vouch::vouch(Uuid::from_bytes(spec.settings.uuid), &config);
            advance(spec, state);
            Ok(())
        })
    }
}

fn state(reached: &Reached) -> State {
    reached.trace.as_ref().map_or(State::Declared, |trace| trace.spec.settings.state())
}

/// The daemon that the trace was given to.
fn daemon_of(spec: &Spec, chosen: &Socket) -> Socket {
    let config = OutputConfig::of(spec);
    if config.begun { Socket::exactly(config.socket) } else { chosen.clone() }
}

pub fn create(setup: &Setup) -> Result<()> {
    let reached = setup.subject.reach()?;
    ensure!(
        state(&reached) == State::Declared,
        "process {} already has a trace {:?}",
        reached.pid,
        reached.name
    );
    setup.apply(&reached, State::Created, None).map(drop)
}

pub fn alloc(subject: &WhichTrace) -> Result<()> {
    let allocate = |_: &Segment, spec: &mut Spec| {
        advance(spec, State::Allocated);
        Ok(())
    };
    subject.reach()?.edit(allocate).map(drop)
}

pub fn start(setup: &Setup, socket: &Socket) -> Result<()> {
    let reached = setup.subject.reach()?;
    if let Some(own) = reached.trace.as_ref().filter(|it| it.spec.settings.has(Flag::Own)) {
        ensure!(
            state(&reached) != State::Running,
            "trace {:?} is the program's own flight recorder, and is running already",
            reached.name
        );
        return reached.segments.iter().try_for_each(|it| it.set_state(own.uuid(), State::Running));
    }
    if let Some(Trace { slot, spec }) =
        reached.trace.as_ref().filter(|trace| trace.spec.settings.state() >= State::Stopped)
    {
        // A running trace whose daemon has gone is given a new one.
        let is_served = state(&reached) == State::Running
            && reached.segments.iter().all(|segment| segment.has_consumer(*slot));
        ensure!(
            !is_served,
            "trace {:?} of process {} is running already",
            reached.name,
            reached.pid
        );
        ensure!(
            spec.settings.belongs_to_daemon(),
            "trace {:?} belongs to a `ustctl record` or `tail`",
            reached.name
        );
    }
    let (old_config, reached) = (reached.trusted_config()?, reached.with_descendants());
    let vouch_as_before = |_: &anyhow::Error| {
        reached.trace.iter().for_each(|trace| vouch::vouch(trace.uuid(), &old_config));
    };
    let undo =
        setup.apply(&reached, State::Allocated, Some(socket)).inspect_err(vouch_as_before)?;
    let now = setup.subject.reach()?;
    let trace = now.existing()?;
    let (uuid, daemon) = (trace.uuid(), daemon_of(&trace.spec, socket));
    let request = Request::Start { trace: uuid, pids: reached.pids() };
    let dir =
        client::ask(&daemon, &request).inspect_err(|_| undo.run()).inspect_err(vouch_as_before)?;
    if let Err(error) = start_latecomers(&reached, uuid, &daemon) {
        note(format!("warning: a child that was forked just now may be left out: {error:#}"));
    }
    note(format!("recording process {} to {}", reached.pid, dir.display()));
    reached.segments.iter().find_map(Segment::shm_dir_warning).into_iter().for_each(note);
    if trace.spec.rules.iter().all(|rule| is_internal(rule.pattern.as_bytes())) {
        note(format!(
            "no marker is enabled yet; next: ustctl enable-marker {} {} '*'",
            reached.pid, reached.name
        ));
    }
    Ok(())
}

/// Starts the trace in children that were forked after the family was listed, and before it ran.
fn start_latecomers(first: &Reached, uuid: Uuid, daemon: &Socket) -> Result<()> {
    let mut tried: HashSet<_> = first.segments.iter().map(Segment::key).collect();
    for _ in 0..MOST_ROUNDS {
        // The process may have ended already.
        let Ok(mut late) = Reached::new(first.pid, &first.name).map(Reached::with_descendants)
        else {
            break;
        };
        late.segments
            .retain(|segment| segment.trace(uuid).is_none() && tried.insert(segment.key()));
        if late.segments.is_empty() || late.trace.is_none() {
            break;
        }
        late.edit(|_, spec| {
            spec.settings.set_state(State::Allocated);
            Ok(())
        })?;
        client::ask(daemon, &Request::Start { trace: uuid, pids: late.pids() })?;
    }
    Ok(())
}

/// Gives the processes as they are once the trace runs in none of them.
fn stop_family(mut reached: Reached) -> Result<Reached> {
    let uuid = reached.existing()?.uuid();
    let is_running = |segment: &&Segment| {
        segment.trace(uuid).is_some_and(|own| own.spec.settings.state() == State::Running)
    };
    for _ in 0..MOST_ROUNDS {
        reached
            .segments
            .iter()
            .filter(is_running)
            .try_for_each(|it| it.set_state(uuid, State::Stopped))?;
        match Reached::new(reached.pid, &reached.name) {
            Ok(again) if again.segments.iter().any(|it| is_running(&it)) => reached = again,
            _ => break,
        }
    }
    Ok(reached)
}

/// Gives a stopped trace's folder, once every event is there.
fn save(reached: &Reached, socket: &Socket) -> Result<Option<PathBuf>> {
    let trace = reached.existing()?;
    if trace.spec.settings.belongs_to_daemon() {
        let request = Request::Flush { trace: trace.uuid(), pids: reached.pids() };
        return client::ask(&daemon_of(&trace.spec, socket), &request).map(Some);
    }
    let is_followed = || {
        reached.segments.iter().any(|segment| {
            segment.trace(trace.uuid()).is_some_and(|own| segment.has_consumer(own.slot))
        })
    };
    for _ in (0..5000).take_while(|_| is_followed()) {
        std::thread::sleep(Duration::from_millis(1));
    }
    ensure!(!is_followed(), "the trace's recorder does not answer; is it stopped?");
    Ok(OutputConfig::of(&trace.spec).output.map(PathBuf::from))
}

pub fn stop(subject: &WhichTrace, socket: &Socket) -> Result<()> {
    let reached = subject.reach()?;
    let spec = &reached.existing()?.spec;
    ensure!(
        state(&reached) >= State::Stopped,
        "trace {:?} of process {} was never started",
        reached.name,
        reached.pid
    );
    let is_saved =
        state(&reached) == State::Stopped && spec.settings.mode() == ust_abi::spec::Mode::Overwrite;
    let dir = if is_saved {
        OutputConfig::of(spec).output.map(PathBuf::from)
    } else {
        save(&stop_family(reached)?, socket)?
    };
    dir.iter().try_for_each(|dir| present(dir))
}

/// Prints a stopped trace's folder, and fails if the trace is incomplete.
fn present(dir: &Path) -> Result<()> {
    print_folder(dir)?;
    ensure!(!matches!(dir.try_exists(), Ok(false)), "the trace's folder has been moved or deleted");
    // Before the summary, which is of an open trace only if this is true or the writer was killed.
    let traces = ust_ctf::find_traces(dir).unwrap_or_default();
    let is_going_on = traces.iter().any(|it| ust_ctf::is_being_written(it));
    // It may be another user's, or a `ustctl record`'s that has yet to save anything.
    let Ok(Summary { totals, .. }) = Summary::of(dir) else { return Ok(()) };
    let mut gaps = totals.gaps;
    // Other processes may still have the trace, and it is closed after the last.
    gaps.retain(|gap| !(is_going_on && gap.kind == GapKind::Unclosed));
    gaps::explain(&gaps);
    ensure!(gaps.is_empty(), "the trace has stopped, and may lack hits that nobody could count");
    Ok(())
}

pub fn destroy(subject: &WhichTrace, socket: &Socket) -> Result<()> {
    let (mut reached, mut dir) = (subject.reach()?, None);
    let uuid = reached.existing()?.uuid();
    if state(&reached) == State::Running {
        let advice =
            "the trace is stopped, and its rings are kept; destroy it again to give them up";
        reached = stop_family(reached)?;
        dir = save(&reached, socket).map_err(|error| error.context(advice))?;
    }
    reached.segments.iter().try_for_each(|segment| segment.destroy(uuid))?;
    // The process's parent or siblings may still have the trace.
    vouch::remove_if_stale(vec![uuid]);
    dir.iter().try_for_each(|dir| present(dir))
}

pub fn flush(subject: &WhichTrace, socket: &Socket) -> Result<()> {
    let reached = subject.reach()?;
    let trace = reached.existing()?;
    ensure!(
        state(&reached) == State::Running,
        "trace {:?} of process {} is not running",
        reached.name,
        reached.pid
    );
    ensure!(
        !trace.spec.settings.has(Flag::Own),
        "trace {:?} is the program's own flight recorder; `ustctl snapshot {}` saves it",
        reached.name,
        reached.pid
    );
    ensure!(
        trace.spec.settings.belongs_to_daemon(),
        "trace {:?} belongs to a `ustctl record` or `tail`, which writes within a second",
        reached.name
    );
    client::ask(
        &daemon_of(&trace.spec, socket),
        &Request::Flush { trace: trace.uuid(), pids: reached.pids() },
    )
    .map(drop)
}
