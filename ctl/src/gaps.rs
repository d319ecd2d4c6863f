//! Tells the user why a trace is incomplete, and what to do about it.

use std::collections::BTreeMap;

use ust_ctf::account::{Gap, GapKind};

use crate::plain::note;
use crate::render::units::Count;

/// For a reader. `stats --json` lists every gap.
pub fn warn(gaps: &[Gap]) {
    for (_, reason) in by_kind(gaps) {
        note(format_args!("warning: the trace is incomplete: {reason}"));
    }
}

/// For a command that has recorded the trace, and whose user can do better next time.
pub fn explain(gaps: &[Gap]) {
    for (kind, reason) in by_kind(gaps) {
        note(format_args!("the trace is incomplete: {reason}"));
        advice(kind).into_iter().for_each(note);
    }
}

/// The first reason of each kind.
fn by_kind(gaps: &[Gap]) -> impl Iterator<Item = (GapKind, String)> {
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    gaps.iter().for_each(|gap| kinds.entry(gap.kind).or_default().push(gap));
    kinds.into_iter().map(|(kind, gaps)| {
        let more = gaps.iter().map(|gap| gap.more).fold(gaps.len() as u64 - 1, u64::saturating_add);
        // Reasons of no known kind have nothing in common.
        let reason = if more == 0 || kind == GapKind::Other {
            Vec::from_iter(gaps.iter().map(|gap| gap.reason.as_str())).join("; ")
        } else {
            format!("{} (and {} more like it)", gaps[0].reason, Count(more))
        };
        (kind, reason)
    })
}

/// `None` where the reason says it, or nothing can be done.
fn advice(kind: GapKind) -> Option<&'static str> {
    Some(match kind {
        GapKind::ProcessLate => {
            "a program joins at its start only if it inherits UST_JOIN from `ustctl record -- CMD`, and can reach the recorder's socket"
        }
        GapKind::ChildrenUnreached => {
            "a child needs the recorder's network namespace or a path to its socket, a free descriptor, and a recorder that is running"
        }
        GapKind::WriteFailed | GapKind::SnapshotFailed => {
            "record to a folder that can be written and has room, or bound the trace with a --max-size that fits it"
        }
        GapKind::OutputChanged => {
            "leave a trace's folder alone until its recording has ended, or `ustctl destroy-trace` has run"
        }
        GapKind::Unclosed
        | GapKind::RecorderKilled
        | GapKind::ProcessMissed
        | GapKind::ProcessUnfinished
        | GapKind::MarkersOff
        | GapKind::SnapshotsIncomplete
        | GapKind::RingsDamaged
        | GapKind::FilesDamaged
        | GapKind::LostBeforeImport
        | GapKind::Other => return None,
    })
}
