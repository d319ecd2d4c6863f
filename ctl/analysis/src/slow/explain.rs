//! Gives each of the slowest spans its cause.

use std::rc::Rc;

use foldhash::HashMap;

use super::ranking::{Ranked, Ranking};
use super::report::{Explanation, HeldOpen};
use crate::catalog::Thread;
use crate::cause::{
    Cause, CauseKind, Detail, Ledger, Missing, TimeRange, held_open_by, stretches_of_span,
};
use crate::history::{History, State};
use crate::owned_event::OwnedEvent;
use crate::sched::{self, Split};
use crate::spans::SpanKey;

/// The times that the history must have: those of the slowest spans, and of usual ones like them.
pub fn windows(ranking: &Ranking) -> impl Iterator<Item = (SpanKey, TimeRange)> {
    let spans = ranking
        .slowest
        .iter()
        .flat_map(|slow| ranking.names[slow.marker.index()].examples().chain([slow]));
    spans.map(|span| (span.key, span.time()))
}

/// `begins` are those of the slowest spans.
pub fn explain(history: &History, ranking: &Ranking, begins: Vec<OwnedEvent>) -> Vec<Explanation> {
    let id = |span: &Ranked| history.ids.get(&(span.key, span.ts)).copied();
    let is_kept = |span: &Ranked| history.overflowed_at.is_none_or(|ts| span.time().end < ts);
    let ledger = |span: &Ranked| {
        let id = id(span).filter(|_| is_kept(span))?;
        Some(Ledger::new(history, stretches_of_span(history, id, span.time())))
    };
    let mut usual_by_name = HashMap::default();
    let explain = |(span, begin): (&Ranked, OwnedEvent)| {
        let name = &ranking.names[span.marker.index()];
        let typical_ns = name.durations.quantile(0.5);
        let excess_ns = span.duration_ns.saturating_sub(typical_ns);
        let usual: &Vec<_> = usual_by_name.entry(span.marker).or_insert_with(|| {
            let is_usual =
                |it: &&Ranked| it.duration_ns <= typical_ns.saturating_add(typical_ns / 2);
            name.examples().filter(is_usual).filter_map(ledger).collect()
        });
        // A span that is hardly slower than the rest has all its time explained.
        let usual = if excess_ns > span.duration_ns / 5 { &usual[..] } else { &[] };
        let cause = ledger(span).and_then(|ledger| ledger.cause(usual, 0)).unwrap_or_else(|| {
            let missing = if is_kept(span) { Missing::ThreadState } else { Missing::Memory };
            Cause {
                kind: CauseKind::Unknown,
                ns: span.duration_ns,
                time: span.time(),
                thread: history.catalog.thread(&begin.event()),
                span: Some(begin.clone()),
                stack: Rc::default(),
                detail: Detail { missing: Some(missing), ..Detail::default() },
                culprit: None,
            }
        });
        let held_open =
            id(span).and_then(|id| held_open_by(history, id)).map(|(child, done_at)| HeldOpen {
                child: child.begin.clone(),
                done_after_ns: done_at.saturating_sub(span.ts),
            });
        Explanation { begin, time: span.time(), excess_ns, cause, held_open, group: None }
    };
    ranking.slowest.iter().zip(begins).map(explain).collect()
}

/// `None` unless the thread's state is known for all of the time.
pub fn split(history: &History, thread: Thread, time: TimeRange) -> Option<Split> {
    let mut split = Split::default();
    for (time, state) in history.thread(thread).states.covering(time) {
        let state = match state? {
            State::Running { .. } => sched::State::Running,
            State::Ready { .. } => sched::State::Preempted,
            State::Blocked(_) => sched::State::Blocked,
        };
        split.add(state, time.ns());
    }
    history.catalog.has_switches().then_some(split)
}
