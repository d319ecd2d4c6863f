//! The reasons for which a trace is incomplete.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::error::Error;

/// So many gaps of each kind keep their own reason. The rest are only counted.
const NAMED: usize = 50;
/// In bytes, of a reason or a warning.
const MAX_TEXT_LEN: usize = 600;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GapKind {
    /// The trace is being recorded, or its recorder was killed and nobody has closed it.
    Unclosed,
    RecorderKilled,
    /// The process has the tracer, and was not recorded at all.
    ProcessMissed,
    /// It ran for a while before it was recorded.
    ProcessLate,
    /// The recorder lost sight of it while the trace was running there.
    ProcessUnfinished,
    ChildrenUnreached,
    /// A process has markers that could not be switched on, or that it has switched off itself.
    MarkersOff,
    RingsDamaged,
    WriteFailed,
    SnapshotFailed,
    /// A flight recorder's snapshots no longer add up to all of the recording.
    SnapshotsIncomplete,
    OutputChanged,
    /// A reader could not make sense of a part of the files.
    FilesDamaged,
    /// The tracer of an imported trace has lost events that it did not count.
    LostBeforeImport,
    /// A kind that a later release has added, or a warning of trace format 1.
    #[serde(other)]
    Other,
}

/// Hits that may be missing from a trace, and cannot be counted.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Gap {
    /// A sentence for the user.
    pub reason: String,
    pub kind: GapKind,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    /// How many more of its kind there were, whose reasons were not kept.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub more: u64,
}

impl Gap {
    pub fn new(kind: GapKind, reason: impl Into<String>) -> Self {
        Self { reason: shortened(reason.into()), kind, pid: None, more: 0 }
    }

    pub fn of_process(kind: GapKind, pid: u32, reason: impl Into<String>) -> Self {
        Self { pid: Some(pid), ..Self::new(kind, reason) }
    }

    /// For an error in writing a trace.
    pub fn of_failure(error: &Error) -> Self {
        let is_changed = matches!(error, Error::Changed(_));
        let kind = if is_changed { GapKind::OutputChanged } else { GapKind::WriteFailed };
        Self::new(kind, error.to_string())
    }

    pub(crate) fn unfinished_process(pid: u32) -> Self {
        let reason = format!(
            "the recorder went away while the trace was running in process {pid}, so that process's later events are missing"
        );
        Self::of_process(GapKind::ProcessUnfinished, pid, reason)
    }

    pub(crate) fn unreached_children(count: u64) -> Self {
        let children = match count {
            1 => "a child process".to_owned(),
            _ => format!("{count} child processes"),
        };
        Self::new(GapKind::ChildrenUnreached, format!("{children} could not reach the recorder"))
    }
}

pub(super) fn shortened(mut text: String) -> String {
    if text.len() > MAX_TEXT_LEN {
        text.truncate(text.floor_char_boundary(MAX_TEXT_LEN));
        text.push_str("...");
    }
    text
}

/// Any number of gaps, in bounded room.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Gaps {
    named: Vec<Gap>,
    more: BTreeMap<GapKind, u64>,
}

impl Gaps {
    pub fn add(&mut self, gap: Gap) {
        self.add_within(gap, NAMED);
    }

    fn add_within(&mut self, gap: Gap, most_named: usize) {
        // A write is tried again and again, and the first failure says it all.
        let is_retried = matches!(gap.kind, GapKind::WriteFailed | GapKind::OutputChanged);
        if self.named.contains(&gap) || (is_retried && self.named_count(gap.kind) > 0) {
            return;
        }
        if self.named_count(gap.kind) < most_named {
            self.named.push(gap);
        } else {
            super::add_to(self.more.entry(gap.kind).or_default(), 1);
        }
    }

    fn named_count(&self, kind: GapKind) -> usize {
        self.named.iter().filter(|gap| gap.kind == kind).count()
    }

    pub fn count(&self, kind: GapKind) -> u64 {
        self.more.get(&kind).unwrap_or(&0).saturating_add(self.named_count(kind) as u64)
    }

    /// Keeps the reasons of the first `kept` gaps of each kind.
    pub fn keep_first(&mut self, kept: usize) {
        for gap in std::mem::take(&mut self.named) {
            self.add_within(gap, kept);
        }
    }

    pub fn list(&self) -> Vec<Gap> {
        let mut gaps = self.named.clone();
        for (&kind, &more) in &self.more {
            if let Some(last) = gaps.iter_mut().rfind(|gap| gap.kind == kind) {
                last.more = more;
            }
        }
        gaps
    }
}
