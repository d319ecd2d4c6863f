//! The processes that a recording is meant for: its targets, and all that descend from them.

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use ust_abi::segment::SlotFlag;
use ust_consumerd::inbox::Arrival;
use ust_consumerd::recording::Recording;
use ust_control::procfs::{self, ProcessId};

pub struct Family(Mutex<State>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scope {
    #[default]
    Descendants,
    /// All processes of our own user.
    User,
    Everyone,
}

#[derive(Default)]
struct State {
    /// The processes given with `-p`, and descendants that are to be followed after those have ended.
    roots: HashSet<ProcessId>,
    /// `Some` once a command is launched: then our children belong, but for these.
    other_children: Option<HashSet<ProcessId>>,
    scope: Scope,
    /// The other users that members have been seen to run as.
    users: HashSet<u32>,
}

fn own_descendants() -> impl Iterator<Item = ProcessId> {
    procfs::family([std::process::id()]).into_iter().skip(1).filter_map(ProcessId::find)
}

impl Family {
    pub fn new(roots: Vec<ProcessId>) -> Self {
        Self(Mutex::new(State { roots: roots.into_iter().collect(), ..State::default() }))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Comes before a command is launched. From then on a descendant whose parent ends becomes our
    /// child, and not that of `init`, so that none gets out of sight.
    pub fn adopt_descendants(&self) {
        // If the kernel refuses, such a process is still recorded once it has joined.
        _ = nix::sys::prctl::set_child_subreaper(true);
        self.state().other_children = Some(own_descendants().collect());
    }

    pub fn widen(&self, scope: Scope) {
        self.state().scope = scope;
    }

    pub fn scope(&self) -> Scope {
        self.state().scope
    }

    /// Keeps these processes in the family, whoever their parent becomes.
    pub fn keep(&self, pids: impl IntoIterator<Item = u32>) {
        let mut state = self.state();
        if state.other_children.is_none() {
            state.roots.retain(|root| root.is_alive());
            state.roots.extend(pids.into_iter().filter_map(ProcessId::find));
        }
    }

    pub fn has_living_root(&self) -> bool {
        self.state().roots.iter().any(|root| root.is_alive())
    }

    /// Those that are alive, and perhaps some that have just ended.
    pub fn pids(&self) -> Vec<u32> {
        let state = self.state();
        let is_own = |&pid: &u32| procfs::users(pid).contains(&nix::unistd::geteuid().as_raw());
        match state.scope {
            Scope::Everyone => return procfs::all_pids().collect(),
            Scope::User => return procfs::all_pids().filter(is_own).collect(),
            Scope::Descendants => {}
        }
        let living = |processes: &HashSet<ProcessId>| {
            procfs::family(processes.iter().filter(|it| it.is_alive()).map(|it| it.pid))
        };
        let Some(others) = state.other_children.as_ref().map(living) else {
            return living(&state.roots);
        };
        let all = procfs::family([std::process::id()]).into_iter().skip(1);
        all.filter(|pid| !others.contains(pid)).collect()
    }

    fn contains(&self, pid: u32) -> bool {
        let (state, ancestors) = (self.state(), procfs::ancestors(pid));
        let lineage = || ancestors.iter().chain([&pid]).filter_map(|&pid| ProcessId::find(pid));
        match &state.other_children {
            _ if state.scope == Scope::Everyone => true,
            Some(others) => {
                ancestors.contains(&std::process::id()) && !lineage().any(|it| others.contains(&it))
            }
            None => lineage().any(|process| state.roots.contains(&process)),
        }
    }

    /// Passes an arrival on to the recording, unless it is another user's process that does not
    /// belong. Anyone can connect to an inbox, and only root's takes other users at all.
    pub fn receive(&self, recording: &std::sync::Arc<Recording>, arrival: Arrival) {
        let Arrival { pid, uid, .. } = arrival;
        if uid == nix::unistd::geteuid().as_raw() {
            return recording.receive(arrival);
        }
        if self.contains(pid) {
            self.state().users.insert(uid);
            return recording.receive(arrival);
        }
        // A member's child may have ended already, or have lost its parent. Its user could change
        // that member's segment anyway.
        let slot =
            arrival.segment.as_ref().ok().and_then(|segment| {
                Some(&segment.base().slots[segment.trace(recording.uuid)?.slot])
            });
        let is_gone = ProcessId::find(pid).is_none();
        let may_be_child = is_gone || slot.is_some_and(|slot| slot.has(SlotFlag::Forked));
        if may_be_child && self.has_user(recording, uid) {
            return recording.receive(arrival);
        }
        // Only a process that has the trace's secret id is worth a word.
        if slot.is_some() {
            let why = format!(
                "it runs as uid {uid}, and is not known to descend from what is being recorded"
            );
            match may_be_child {
                true => recording.report_missed(pid, &why),
                false => recording.warn(format!("process {pid} was turned away: {why}")),
            }
        }
        // Its markers would stay on for nobody.
        arrival.segment.iter().for_each(|segment| recording.destroy_in(segment));
    }

    fn has_user(&self, recording: &Recording, uid: u32) -> bool {
        let runs_as = |pid| procfs::users(pid).contains(&uid);
        let is_known = self.state().users.contains(&uid);
        let has = is_known || recording.pids().into_iter().chain(self.pids()).any(runs_as);
        if has {
            self.state().users.insert(uid);
        }
        has
    }
}
