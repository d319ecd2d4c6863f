//! Cuts a span's time into stretches.
//!
//! While it, or a span within it, is at work on some thread, the time is that thread's. Otherwise
//! they are all suspended, and the time goes to the one that the rest are waiting for.

use std::cmp::Reverse;

use super::stretch::{Doing, Stretch, stretches_of_work};
use super::{CauseKind, Missing, task};
use crate::history::{History, Span, SpanId, TimeRange, Track};

/// A span that ends within this time of its child has ended because of it.
const AT_ONCE_NS: u64 = 200_000;

/// For the part of the span that lies within `time`.
pub fn stretches_of_span(history: &History, id: SpanId, time: TimeRange) -> Vec<Stretch> {
    let Some(span) = history.spans.get(&id) else { return Vec::new() };
    let (time, family) = (time.within(span.time), family(history, id));
    let unknown = |missing| Stretch {
        time,
        thread: span.threads[0],
        span: Some(id),
        doing: Doing::Unknown(missing),
    };
    if family.iter().any(|(_, member)| member.is_untracked) {
        return vec![unknown(Missing::Polls)];
    }
    let at_work = stretches_at_work(history, &family, time);
    let mut stretches =
        Vec::from_iter(at_work.within(time).map(|(time, stretch)| Stretch { time, ..stretch }));
    let path = critical_path(history, id, time);
    for gap in time.without(at_work.within(time).map(|it| it.0)) {
        let next = at_work.within((gap.end..time.end).into()).next();
        let thread = next.map_or(span.threads[1], |(_, stretch)| stretch.thread);
        let is_in_family = |other| family.iter().any(|member| member.0 == other);
        for stretch in task::stretches_of_suspension(history, thread, gap, is_in_family) {
            stretches.extend(path.within(stretch.time).map(|(time, span)| Stretch {
                time,
                span: Some(span),
                ..stretch
            }));
        }
    }
    stretches
}

/// The span, and all within it that end before their parents do. One that outlives its parent has
/// not held it up.
fn family(history: &History, id: SpanId) -> Vec<(SpanId, &Span)> {
    let (mut family, mut next) = (vec![(id, &history.spans[&id])], 0);
    while let Some(&(_, parent)) = family.get(next) {
        family.extend(awaited_children(history, parent));
        next += 1;
    }
    family
}

fn awaited_children<'a>(
    history: &'a History,
    parent: &'a Span,
) -> impl Iterator<Item = (SpanId, &'a Span)> {
    let children = parent.children.iter().map(|&child| (child, &history.spans[&child]));
    children.filter(|(_, child)| child.time.end <= parent.time.end)
}

/// Where several threads are at work at once, one that waits for a lock is likely to be waiting
/// for the others. Of those, the span that ends last counts.
fn stretches_at_work(
    history: &History,
    family: &[(SpanId, &Span)],
    time: TimeRange,
) -> Track<Stretch> {
    let mut ranked = Vec::new();
    for &(id, span) in family {
        for &(work, thread) in &span.work {
            let stretches = stretches_of_work(history, thread, Some(id), work.within(time));
            let rank = |stretch: &Stretch| {
                (stretch.kind(history) == CauseKind::Lock, Reverse(span.time.end), id, thread)
            };
            ranked.extend(stretches.filter(|it| !it.is_parked(history)).map(|it| (rank(&it), it)));
        }
    }
    ranked.sort_by_key(|(_, stretch)| stretch.time);
    let mut edges = Vec::from_iter(ranked.iter().flat_map(|(_, it)| [it.time.start, it.time.end]));
    edges.sort_unstable();
    edges.dedup();
    let (mut track, mut open, mut coming) =
        (Track::default(), Vec::new(), ranked.iter().peekable());
    for edge in edges.windows(2) {
        open.extend(std::iter::from_fn(|| coming.next_if(|(_, it)| it.time.start <= edge[0])));
        open.retain(|(_, stretch)| stretch.time.end > edge[0]);
        if let Some((_, stretch)) = open.iter().min_by_key(|it| it.0) {
            track.push((edge[0]..edge[1]).into(), *stretch);
        }
    }
    track
}

/// For each moment, the innermost span that the rest are waiting for: going back from the end,
/// always the child that ends last.
fn critical_path(history: &History, root: SpanId, time: TimeRange) -> Track<SpanId> {
    let (mut parts, mut pending) = (Vec::new(), vec![(root, time)]);
    while let Some((id, time)) = pending.pop() {
        let mut children = Vec::from_iter(awaited_children(history, &history.spans[&id]));
        children.sort_by_key(|&(id, child)| (Reverse(child.time.end), id));
        let mut rest = time;
        for (child, Span { time: own, .. }) in children {
            let part = own.within(rest);
            if part.ns() > 0 {
                parts.push((TimeRange::from(part.end..rest.end), id));
                pending.push((child, part));
                rest.end = part.start;
            }
        }
        parts.push((rest, id));
    }
    parts.sort_unstable();
    let mut path = Track::default();
    parts.into_iter().for_each(|(time, id)| path.push(time, id));
    path
}

/// The child that alone kept the span open for most of its time, and the time at which the span's
/// own work was done. In `tracing`, a spawned task's span holds its parent in this way.
pub fn held_open_by(history: &History, id: SpanId) -> Option<(&Span, u64)> {
    let span = history.spans.get(&id)?;
    let done_at = span
        .left_at
        .filter(|&left| TimeRange::from(left..span.time.end).ns() > span.time.ns() / 2)?;
    let (_, last) = awaited_children(history, span).max_by_key(|(_, child)| child.time.end)?;
    let ends_with_it =
        last.threads[1] == span.threads[1] && span.time.end - last.time.end < AT_ONCE_NS;
    // A child that is cancelled along with its parent also ends with it, after a long silence.
    let was_spawned = span.entered_at.is_some() && last.was_entered_alone;
    (ends_with_it && was_spawned).then_some((last, done_at))
}
