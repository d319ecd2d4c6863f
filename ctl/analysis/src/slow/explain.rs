//! Gives each of the slowest spans its cause.

use std::rc::Rc;

use foldhash::HashMap;
use ust_ctf::OwnedEvent;
use ust_requests::{SpanKey, Thread};

use super::ranking::{Ranked, Ranking};
use super::remote::{Hop, Parts};
use super::report::{Explanation, HeldOpen};
use crate::catalog::MarkerId;
use crate::cause::{
    Cause, CauseKind, Detail, Ledger, Missing, TimeRange, held_open_by, stretches_of_span,
};
use crate::history::{History, State};
use crate::sched::{self, Split};

/// The times that the history must have: those of the slowest spans and of the calls that delayed them,
/// and of usual ones like them.
pub fn windows(ranking: &Ranking, parts: &Parts) -> Vec<(SpanKey, TimeRange)> {
    let mut windows = Vec::new();
    for &slow in &ranking.slowest {
        for span in parts.hops(ranking, &slow).map(|hop| hop.callee.span).chain([slow]) {
            let alike = ranking.names[span.marker.index()].examples().chain([&span]);
            windows.extend(alike.map(|span| (span.key, span.time())));
        }
    }
    windows
}

/// `begins` are those of the slowest spans.
pub fn explain(
    history: &History,
    ranking: &Ranking,
    parts: &Parts,
    begins: Vec<OwnedEvent>,
) -> Vec<Explanation> {
    let mut explainer = Explainer { history, ranking, parts, usual_by_name: HashMap::default() };
    let explain = |(span, begin): (&Ranked, OwnedEvent)| {
        let cause = explainer.cause(span, &begin, &Vec::from_iter(parts.hops(ranking, span)));
        let held = history.ids.get(&(span.key, span.ts)).and_then(|&id| held_open_by(history, id));
        let held_open = held.map(|(child, done_at)| HeldOpen {
            child: child.begin.clone(),
            done_after_ns: done_at.saturating_sub(span.ts),
        });
        let excess_ns = ranking.excess_ns(span);
        Explanation { begin, time: span.time(), excess_ns, cause, held_open, group: None }
    };
    ranking.slowest.iter().zip(begins).map(explain).collect()
}

struct Explainer<'a> {
    history: &'a History,
    ranking: &'a Ranking,
    parts: &'a Parts,
    usual_by_name: HashMap<MarkerId, Vec<Ledger<'a>>>,
}

impl Explainer<'_> {
    /// `hops` lead from the span to the other processes that may have delayed it.
    fn cause(&mut self, span: &Ranked, begin: &OwnedEvent, hops: &[Hop<'_>]) -> Cause {
        let local = self.local_cause(span, begin);
        let Some((Hop { caller, callee, ns }, further)) = hops.split_first() else { return local };
        let is_waiting = match local.kind {
            CauseKind::Await | CauseKind::Io | CauseKind::Lock => true,
            // It gave up waiting.
            CauseKind::Sleep => local.detail.primitive.is_some(),
            _ => false,
        };
        let is_during_call = local.time.within(caller.span.time()).ns() > 0;
        if local.kind != CauseKind::Unknown && !(is_waiting && is_during_call) {
            return local;
        }
        let mut culprit = self.cause(&callee.span, &callee.begin, further);
        if culprit.kind == CauseKind::Unknown {
            let innermost = self.parts.innermost(self.ranking, callee);
            (culprit.span, culprit.time) = (Some(innermost.begin.clone()), innermost.span.time());
            culprit.thread = self.history.catalog.thread(&innermost.begin.event());
            culprit.ns = innermost.span.duration_ns;
        }
        Cause {
            kind: CauseKind::Remote,
            ns: *ns,
            time: caller.span.time(),
            thread: self.history.catalog.thread(&caller.begin.event()),
            span: Some(caller.begin.clone()),
            stack: if is_waiting { local.stack } else { Rc::default() },
            detail: Detail::default(),
            culprit: Some(Box::new(culprit)),
        }
    }

    /// By what its own process did.
    fn local_cause(&mut self, span: &Ranked, begin: &OwnedEvent) -> Cause {
        let (history, name) = (self.history, &self.ranking.names[span.marker.index()]);
        let is_kept = |span: &Ranked| history.overflowed_at.is_none_or(|ts| span.time().end < ts);
        let ledger = |span: &Ranked| {
            let id = history.ids.get(&(span.key, span.ts)).filter(|_| is_kept(span))?;
            Some(Ledger::new(history, stretches_of_span(history, *id, span.time())))
        };
        let usual = self.usual_by_name.entry(span.marker).or_insert_with(|| {
            let is_usual = |it: &&Ranked| {
                it.duration_ns <= name.typical_ns.saturating_add(name.typical_ns / 2)
            };
            name.examples().filter(is_usual).filter_map(ledger).collect()
        });
        let usual = if self.ranking.is_outlier(span) { &usual[..] } else { &[] };
        ledger(span).and_then(|ledger| ledger.cause(usual, 0)).unwrap_or_else(|| {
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
        })
    }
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
