//! Finds the other party behind a wait, and explains its time in turn.

use std::collections::BTreeMap;
use std::rc::Rc;

use ust_requests::Thread;

use super::stretch::{Doing, Stretch, is_futex, stretches_of_thread, stretches_of_work};
use super::{Cause, CauseKind, Ledger, Missing, Primitive, stretches_of_span};
use crate::history::{History, Span, SpanId, State, TimeRange, Wait, between};
use crate::stack::{Owner, Stack};

/// A chain of culprits is followed this far.
const MAX_DEPTH: usize = 6;
/// A thread that has woken another was on a CPU within this time of it.
const WAKING_NS: u64 = 300_000;
/// Spans that end within this time of each other, or a tenth of their wait, end together.
const TOGETHER_NS: u64 = 1_000_000;

/// Adds the detail and the culprit. `longest` is one of the cause's `stretches`.
pub fn complete(
    history: &History,
    cause: &mut Cause,
    longest: &Stretch,
    stretches: &[Stretch],
    depth: usize,
) {
    let of_thread = |(thread, time)| stretches_of_thread(history, thread, time);
    let culprits_stretches = match longest.doing {
        Doing::Waiting(id) => {
            let wait = history.wait(id);
            cause.stack = Rc::clone(history.stack(wait.stack));
            cause.detail.call = Some(wait.call.clone());
            cause.detail.object =
                Some(wait.object.clone()).filter(|it| !it.is_empty() && !is_futex(wait));
            cause.detail.primitive = is_futex(wait).then(|| primitive(&cause.stack)).flatten();
            match cause.kind {
                CauseKind::Lock if is_condition_loop(cause, stretches) => {
                    last_signaller(history, cause, stretches).map(of_thread)
                }
                CauseKind::Lock => other_party(history, cause, wait).map(of_thread),
                _ => None,
            }
        }
        Doing::Ready { .. } => cpu_taker(history, stretches),
        Doing::Queued(worker) => {
            let of_worker = stretches
                .iter()
                .filter(|it| matches!(it.doing, Doing::Queued(other) if other == worker));
            Some(of_worker.flat_map(|stretch| of_thread((worker, stretch.time))).collect())
        }
        Doing::WokenBy(wake) => {
            cause.detail.primitive = Some(Primitive::Waker);
            Some(match wake.span.and_then(|span| outermost(history, span)) {
                Some((span, _)) => stretches_of_span(history, span, longest.time),
                None => of_thread((wake.thread, longest.time)),
            })
        }
        Doing::Awaiting => {
            cause.detail.together =
                longest.span.map(|id| together(history, id, longest.time)).unwrap_or_default();
            None
        }
        Doing::Running | Doing::Unknown(_) => None,
    };
    let stretches = culprits_stretches.filter(|_| depth < MAX_DEPTH);
    cause.culprit = stretches
        .and_then(|stretches| Ledger::new(history, stretches).cause(&[], depth + 1))
        .map(Box::new);
}

/// The request that a span is part of.
pub fn outermost(history: &History, id: SpanId) -> Option<(SpanId, &Span)> {
    let with_span = |id| Some((id, history.spans.get(&id)?));
    let ancestors = std::iter::successors(with_span(id), |(_, span)| with_span(span.parent?));
    // One that never ends, or that ends before its child, is only where the request was started.
    let mut last_end = 0;
    let holds_child = |(_, span): &(SpanId, &Span)| {
        std::mem::replace(&mut last_end, span.time.end) <= span.time.end && span.time.end < u64::MAX
    };
    ancestors.take_while(holds_child).last().or_else(|| with_span(id))
}

/// By the names of the functions between the system call and the program.
fn primitive(stack: &Stack) -> Option<Primitive> {
    const WORDS: [(&str, Primitive); 13] = [
        ("rwlock", Primitive::RwLock),
        ("shared_mutex", Primitive::RwLock),
        ("condvar", Primitive::Condition),
        ("_cond_", Primitive::Condition),
        ("condition_variable", Primitive::Condition),
        ("mutex", Primitive::Mutex),
        ("lll_lock", Primitive::Mutex),
        ("mpsc", Primitive::Channel),
        ("mpmc", Primitive::Channel),
        ("channel", Primitive::Channel),
        ("sem_wait", Primitive::Semaphore),
        ("sem_timedwait", Primitive::Semaphore),
        ("join", Primitive::Join),
    ];
    let mut frames = stack.frames.iter().take_while(|frame| frame.owner != Some(Owner::Program));
    frames.find_map(|frame| {
        let name = frame.function.to_lowercase();
        WORDS.iter().find(|(word, _)| name.contains(word)).map(|it| it.1)
    })
}

/// Whether the thread kept going back to wait on a condition, with no one wait for most of the time.
fn is_condition_loop(cause: &Cause, stretches: &[Stretch]) -> bool {
    cause.detail.primitive == Some(Primitive::Condition)
        && cause.time.ns() < cause.ns / 2
        && stretches.iter().all(|stretch| stretch.thread == cause.thread)
}

/// Only the last wake of such a loop was not in vain. Its thread is to blame for all the time,
/// unless that thread also signals when nothing has changed.
fn last_signaller(
    history: &History,
    cause: &mut Cause,
    stretches: &[Stretch],
) -> Option<(Thread, TimeRange)> {
    let mut stretches = stretches.to_vec();
    stretches.sort_by_key(|stretch| stretch.time);
    let all = TimeRange::from(stretches.first()?.time.start..stretches.last()?.time.end);
    let mut wakers = Vec::from_iter(stretches.iter().map(|stretch| {
        let Doing::Waiting(id) = stretch.doing else { return None };
        cause.time = stretch.time;
        Some(other_party(history, cause, history.wait(id))?.0)
    }));
    cause.time = all;
    let last = wakers.pop()??;
    if wakers.iter().filter(|&&waker| waker == Some(last)).count() > 1 {
        cause.detail.missing = Some(Missing::Predicate);
        return None;
    }
    Some((last, all))
}

/// The thread that held the lock or ended the wait, and the time for which it is to blame.
fn other_party(history: &History, cause: &mut Cause, wait: &Wait) -> Option<(Thread, TimeRange)> {
    let (victim, time) = (cause.thread, cause.time);
    let all = history.releases.get(&victim.process).map_or(&[][..], Vec::as_slice);
    let mut releases = between(all, (time.start..wait.time.end.saturating_add(1)).into())
        .iter()
        .filter(|(_, it)| {
            it.thread != victim
                && wait.address.checked_sub(it.address).is_some_and(|offset| offset < it.len)
        });
    let is_lock = matches!(cause.detail.primitive, Some(Primitive::Mutex | Primitive::RwLock));
    let released = if is_lock {
        // The lock may have changed hands. A mutex was held since the release before. Readers
        // overlap, so for them only the same thread's releases count.
        let is_shared = cause.detail.primitive == Some(Primitive::RwLock);
        let mut last_releases = BTreeMap::new();
        let holds = releases.map(|&(ts, it)| {
            let since = last_releases.insert(is_shared.then_some(it.thread), ts);
            (it.thread, TimeRange::from(since.unwrap_or(time.start)..ts))
        });
        holds.max_by_key(|hold| hold.1.ns()).filter(|hold| hold.1.ns() > 0)
    } else {
        wait.waker.or(releases.next_back().map(|it| it.1.thread)).map(|waker| (waker, time))
    };
    let is_of_glibc = cause.stack.frames.iter().any(|frame| {
        ["pthread_mutex", "lll_lock", "pthread_rwlock", "pthread_join", "pthread_clockjoin"]
            .iter()
            .any(|name| frame.function.contains(name))
    });
    let holder =
        wait.holder.filter(|_| is_of_glibc && cause.detail.primitive != Some(Primitive::Condition));
    let recorded = released.or(holder.or(wait.waker).map(|thread| (thread, time)));
    let inferred = || only_possible_waker(history, victim, wait, is_lock).map(|it| (it, time));
    let party = recorded.or_else(inferred);
    cause.detail.is_culprit_inferred = recorded.is_none() && party.is_some();
    cause.detail.missing = party.is_none().then_some(Missing::Waker);
    party
}

/// Only a thread of the same process can wake a private futex, and only from a CPU. A lock's holder
/// has not meanwhile waited for that lock, or been parked by a runtime.
fn only_possible_waker(
    history: &History,
    victim: Thread,
    wait: &Wait,
    is_lock: bool,
) -> Option<Thread> {
    let moment = TimeRange::from(wait.time.end.saturating_sub(WAKING_NS)..wait.time.end);
    let ran = |thread| {
        let mut states = history.thread(thread).states.within(moment);
        states.any(|(_, state)| matches!(state, State::Running { cpu: Some(_) }))
    };
    let cannot_have_held = |thread| {
        stretches_of_work(history, thread, None, wait.time).any(|stretch| {
            stretch.is_parked(history)
                || matches!(stretch.doing, Doing::Waiting(id) if history.wait(id).address == wait.address)
        })
    };
    let could_have = |it| it != victim && ran(it) && !(is_lock && cannot_have_held(it));
    match history.threads_where(|it| it.process == victim.process && could_have(it))[..] {
        [only] if wait.object.is_empty() => Some(only),
        _ => None,
    }
}

/// The stretches of the recorded thread that had the victim's CPU for most of the time, if one did.
fn cpu_taker(history: &History, ready: &[Stretch]) -> Option<Vec<Stretch>> {
    let victim = ready.first()?.thread;
    let cpu_of = |stretch: &Stretch| match stretch.doing {
        Doing::Ready { cpu: Some(cpu) } => Some(cpu),
        _ => match history
            .thread(stretch.thread)
            .states
            .within((stretch.time.end..u64::MAX).into())
            .next()?
            .1
        {
            State::Running { cpu } => cpu,
            _ => None,
        },
    };
    let taken_by = |thread: Thread| {
        let on_cpu = |stretch: &Stretch| {
            let (cpu, states) =
                (cpu_of(stretch), history.thread(thread).states.within(stretch.time));
            states
                .filter(move |&(_, state)| cpu.is_some() && state == State::Running { cpu })
                .map(|it| it.0)
        };
        (thread, Vec::from_iter(ready.iter().flat_map(on_cpu)))
    };
    let sum = |times: &[TimeRange]| times.iter().map(|time| time.ns()).sum::<u64>();
    let others = history
        .threads_where(|it| it.process.recording == victim.process.recording && it != victim);
    let (thread, times) = others.into_iter().map(taken_by).max_by_key(|(_, times)| sum(times))?;
    let is_most = sum(&times) > ready.iter().map(|stretch| stretch.time.ns()).sum::<u64>() / 2;
    is_most.then(|| {
        times.into_iter().flat_map(|time| stretches_of_thread(history, thread, time)).collect()
    })
}

/// Calls that began apart and end together were queued in one place, such as a shared connection.
fn together(history: &History, id: SpanId, wait: TimeRange) -> Vec<ust_ctf::OwnedEvent> {
    let Some(own) = history.spans.get(&id).filter(|_| wait.ns() > 2 * TOGETHER_NS) else {
        return Vec::new();
    };
    let is_alongside = |other: &&Span| {
        other.marker == own.marker
            && other.threads[0].process == own.threads[0].process
            && other.time.end.abs_diff(own.time.end) <= TOGETHER_NS.max(wait.ns() / 10)
            && other.time.within(wait).ns() > wait.ns() / 2
    };
    let mut spans = Vec::from_iter(history.spans.values().filter(is_alongside));
    spans.sort_by_key(|span| span.time);
    spans.iter().filter(|_| spans.len() > 1).map(|span| span.begin.clone()).collect()
}
