//! Where and how a trace is to be stored. It travels in the trace's spec, so any consumer that
//! finds the segment can carry on where another was killed.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use ust_abi::catalog::LEVELS;
use ust_abi::pattern::{REDACTED, is_internal, redacts};
use ust_abi::spec::{Action, Flag, Mode, Rule, Spec};
use ust_capture::Triggers;
use ust_ctf::WriterOptions;
use ust_ctf::journal::CtfVersion;

/// Paths are `OsString`s, which need not be UTF-8.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct OutputConfig {
    /// The trace's folder. Until it is chosen, a fresh one under `root` is meant.
    pub output: Option<OsString>,
    /// With `max_size`, the limit is on all of this folder.
    pub root: Option<OsString>,
    /// The user's default root, for a daemon that has none of its own.
    pub home_root: Option<OsString>,
    /// The folder is this trace's already, and is to be continued.
    pub begun: bool,
    /// The daemon's socket, if it is not the default.
    pub socket: Option<OsString>,
    pub max_size: Option<u64>,
    pub ctf: CtfVersion,
    pub compress: bool,
    pub triggers: Vec<String>,
    pub after: Duration,
    pub max_snapshots: u32,
    /// `--where`: only the requests that satisfy this are stored.
    pub condition: Option<String>,
    /// `--request`: each span that fits one of these begins a request.
    pub request_roots: Vec<String>,
    /// The options that filter the calls of `--functions`, as a user would type them.
    pub call_flags: Vec<String>,
    /// What the kernel is to add to the markers.
    pub sampler: ust_perf::Options,
}

impl OutputConfig {
    /// A trace that a program began by itself has the default.
    pub fn of(spec: &Spec) -> Self {
        serde_json::from_slice(&spec.output_config).unwrap_or_default()
    }

    pub fn store(&self, spec: &mut Spec) {
        spec.output_config = serde_json::to_vec(self).expect("it is plain data");
    }

    pub(crate) fn triggers(&self) -> Triggers {
        Triggers {
            texts: self.triggers.clone(),
            after: self.after,
            most_snapshots: self.max_snapshots.into(),
            ..Triggers::default()
        }
    }

    /// A flight recorder's snapshots share the limit even without a root.
    pub fn writer_options(&self, mode: Mode) -> WriterOptions {
        let snapshots = self.output.as_ref().filter(|_| mode == Mode::Overwrite);
        let shared_folder = self.root.as_ref().or(snapshots).map(Into::into);
        WriterOptions { max_size: self.max_size, shared_folder }
    }

    /// Those that decide which events the trace holds, as a user would type them.
    pub(crate) fn flags(&self, spec: &Spec) -> Vec<String> {
        let mut flags = self.sampler.flags();
        for Rule { action, pattern, filter } in &spec.rules {
            let flag = if *action == Action::Enable { "-e" } else { "-x" };
            let is_default = pattern == "*" && *action == Action::Enable;
            if !is_default && !is_internal(pattern.as_bytes()) {
                flags.push(format!("{flag} {pattern}"));
            }
            flags.extend(filter.as_ref().map(|filter| {
                let has_secret = filter.fields().any(|field| redacts(&spec.redacted, field.0));
                format!("--filter '{}'", if has_secret { REDACTED } else { &filter.text })
            }));
        }
        let level = spec.level.and_then(|level| LEVELS.get(usize::from(level).checked_sub(1)?));
        flags.extend(level.map(|level| format!("--level {level}")));
        flags.extend(self.condition.iter().map(|condition| format!("--where '{condition}'")));
        flags.extend(self.request_roots.iter().map(|root| format!("--request {root}")));
        flags.extend(self.call_flags.iter().cloned());
        let settings = &spec.settings;
        flags.extend((settings.every > 1).then(|| format!("--every {}", settings.every)));
        flags.extend((settings.rate > 0).then(|| format!("--rate {}", settings.rate)));
        let mode = Some(settings.mode()).filter(|&mode| mode != Mode::Discard);
        flags.extend(mode.map(|mode| format!("--mode {}", mode.name())));
        flags.extend(settings.has(Flag::Realtime).then(|| "--realtime".to_owned()));
        flags.extend(settings.context().map(|value| format!("--context {}", value.name())));
        flags
    }

    pub fn output(&self) -> Option<&Path> {
        self.output.as_deref().map(Path::new)
    }
}
