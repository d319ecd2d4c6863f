//! Tells why a task stayed suspended: its event had not come, or its runtime was busy.
//!
//! The time of the wake does not settle that. While a worker is stuck, nobody may be polling the
//! I/O driver, so the wake itself comes late. What settles it is a *hog*, a long stretch in which a
//! thread of the runtime neither parked nor turned to another task, that ends just before the task
//! is resumed.

use ust_requests::Thread;

use super::Missing;
use super::stretch::{
    Doing, SHORT_WAIT_NS, Stretch, is_driver, is_futex, stretches_of_thread, stretches_of_work,
};
use crate::history::{History, SpanId, State, ThreadHistory, TimeRange, Wake, between};

/// The least length of a hog. A shorter suspension is not looked into.
const HOG_NS: u64 = 1_000_000;
/// A span that is shorter than this is a task's own.
const TASK_NS: u64 = 100_000_000;
/// So many polls show that a thread is serving its tasks.
const SOME_POLLS: usize = 3;
const FEW_WAITS: usize = 16;
/// So many are weighed for each step back, which keeps a long suspension from taking quadratic time.
const LATEST_HOGS: usize = 256;

/// `thread` resumes the task at the end of `time`. The stretches are not yet given to a span.
pub fn stretches_of_suspension(
    history: &History,
    thread: Thread,
    time: TimeRange,
    is_own_span: impl Fn(SpanId) -> bool,
) -> Vec<Stretch> {
    let stretch = |time, doing| Stretch { time, thread, span: None, doing };
    if time.ns() < HOG_NS {
        return vec![stretch(time, Doing::Awaiting)];
    }
    let resumer = Worker::of(history, thread, time);
    let others = others_of_runtime(history, thread)
        .into_iter()
        .filter(|&other| !is_in_blocking_job(history, other, time))
        .map(|other| Worker::of(history, other, time));
    let others = Vec::from_iter(others);
    let polls =
        between(&history.thread(thread).polls, (time.start..time.end.saturating_add(1)).into());
    let wake = polls.last().and_then(|(_, poll)| poll.wake).filter(|wake| wake.ts <= time.end);
    let woken_at = wake.map_or(time.end, |wake| wake.ts.max(time.start));

    let mut stretches = Vec::new();
    let before_wake = TimeRange::from(time.start..woken_at);
    if woken_at < time.end {
        let after = stretches_of_work(history, thread, None, (woken_at..time.end).into());
        stretches.extend(after.map(|it| match it.doing {
            Doing::Ready { .. } => it,
            Doing::Unknown(Missing::ThreadState) => it,
            _ if resumer.idle_ns(it.time) > 0 => stretch(it.time, Doing::Awaiting),
            _ => stretch(it.time, Doing::Queued(thread)),
        }));
    }
    let mut hogs = hogs_that_delayed(&resumer, &others, before_wake);
    hogs.sort_unstable();
    stretches.extend(hogs.iter().map(|&(time, hog)| stretch(time, Doing::Queued(hog))));
    for rest in before_wake.without(hogs.iter().map(|hog| hog.0)) {
        match wake.filter(|wake| was_working_towards(history, wake, rest, thread, &is_own_span)) {
            Some(wake) => stretches.push(stretch(rest, Doing::WokenBy(wake))),
            None => stretches.extend(
                resumer
                    .explain(rest, &others, wake.is_some())
                    .map(|(time, doing)| stretch(time, doing)),
            ),
        }
    }
    stretches.retain(|stretch| stretch.time.ns() > 0);
    stretches
}

/// The threads that resume tasks too, or are named like this one.
fn others_of_runtime(history: &History, thread: Thread) -> Vec<Thread> {
    let stem = |thread| {
        history.catalog.thread_name(thread).map(|it| it.trim_end_matches(char::is_numeric))
    };
    let is_named_alike =
        |other: Thread| stem(other) == stem(thread) && thread.tid != thread.process.pid;
    let is_main = thread.tid == thread.process.pid;
    let parks =
        |other: Thread| is_main && stem(other).is_some_and(|name| name.starts_with("tokio-"));
    history.threads_where(|other| {
        other.process == thread.process
            && other != thread
            && (history.thread(other).runs_tasks || is_named_alike(other) || parks(other))
    })
}

fn is_in_blocking_job(history: &History, thread: Thread, time: TimeRange) -> bool {
    let ThreadHistory { samples, states, .. } = history.thread(thread);
    let sampled = between(samples, time).iter().map(|(_, sample)| sample.stack);
    let looked_at = states.within(time).filter_map(|(_, state)| match state {
        State::Blocked(wait) => Some(history.wait(wait?).stack),
        _ => None,
    });
    sampled.chain(looked_at).any(|stack| history.stack(stack).is_in_blocking_job())
}

/// Going back from the end of `time`, the hogs that follow each other with little between. One on
/// another thread counts only if it left the whole runtime unattended, or if the wait lasted just
/// as long as it did. A task that the span depends on was then in that thread's own queue.
fn hogs_that_delayed(
    resumer: &Worker,
    others: &[Worker],
    time: TimeRange,
) -> Vec<(TimeRange, Thread)> {
    let workers = || std::iter::once(resumer).chain(others);
    let is_attended = |hog: TimeRange| workers().any(|it| it.was_attending(hog));
    let is_in_step = |hog: TimeRange| {
        hog.ns() > time.ns() / 5 * 4 && (1..time.ns() / 6).contains(&(time.end - hog.end))
    };
    let own = resumer.hogs(time).into_iter().map(|hog| (hog, resumer.thread));
    let of_others =
        others.iter().flat_map(|it| it.hogs(time).into_iter().map(|hog| (hog, it.thread)));
    let mut candidates = Vec::from_iter(
        own.chain(of_others.filter(|(hog, _)| !is_attended(*hog) || is_in_step(*hog))),
    );
    let (mut hogs, mut rest) = (Vec::new(), time);
    candidates.sort_unstable();
    loop {
        candidates.truncate(candidates.partition_point(|(hog, _)| hog.start < rest.end));
        let latest =
            candidates.iter().rev().take(LATEST_HOGS).map(|&(hog, of)| (hog.within(rest), of));
        let latest = Vec::from_iter(latest.filter(|(hog, _)| hog.ns() >= HOG_NS));
        let is_close = |(hog, _): &&(TimeRange, Thread)| {
            let since = TimeRange::from(hog.end..rest.end);
            since.ns() <= hog.ns() && resumer.idle_ns(since) <= HOG_NS.max(hog.ns() / 5)
        };
        let rank =
            |&&(hog, thread): &&(TimeRange, Thread)| (hog.ns() / HOG_NS, thread == resumer.thread);
        let Some(&(hog, thread)) = latest.iter().filter(is_close).max_by_key(rank) else {
            return hogs;
        };
        hogs.push((hog, thread));
        rest.end = hog.start;
    }
}

/// Whether the waker was another span, or a thread, that had been at its work for most of `time`.
/// Otherwise it has only passed on an event.
fn was_working_towards(
    history: &History,
    wake: &Wake,
    time: TimeRange,
    resumer: Thread,
    is_own_span: impl Fn(SpanId) -> bool,
) -> bool {
    let is_most = |part: TimeRange| part.within(time).ns() > time.ns() / 2;
    match wake.span {
        Some(span) if is_own_span(span) => false,
        Some(span) => {
            super::culprit::outermost(history, span).is_some_and(|(_, it)| is_most(it.time))
        }
        None => {
            wake.thread != resumer
                && Worker::of(history, wake.thread, time).hogs(time).into_iter().any(is_most)
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum WorkerState {
    Busy,
    /// Parked in the I/O driver, where an event would wake it.
    InDriver,
    Parked,
    Unknown(Missing),
}

/// Gives a state to the waits that were too short for a look, among the stretches between two polls.
/// They are like the nearest wait that had a look. If none had, a few are the runtime's own.
fn settle_short_waits(states: &mut [(TimeRange, WorkerState)], stretches: &[Stretch]) {
    let is_unseen = |stretch: &Stretch| match stretch.doing {
        Doing::Unknown(Missing::ShortWaits) => true,
        // Polling leaves gaps of a few milliseconds.
        Doing::Unknown(Missing::ThreadState) => {
            stretch.time.ns() < SHORT_WAIT_NS && stretches.len() > 1
        }
        _ => false,
    };
    let looks = stretches.iter().zip(&*states).filter(|it| matches!(it.0.doing, Doing::Waiting(_)));
    let looks = Vec::from_iter(looks.map(|(_, &look)| look));
    let are_few = stretches.iter().filter(|it| is_unseen(it)).count() <= FEW_WAITS;
    for (_, (time, state)) in stretches.iter().zip(states).filter(|it| is_unseen(it.0)) {
        let next = looks.partition_point(|look| look.0.end <= time.start);
        let neighbours = &looks[next.saturating_sub(1)..looks.len().min(next + 1)];
        let distance =
            |look: TimeRange| look.start.abs_diff(time.end).min(look.end.abs_diff(time.start));
        *state = match neighbours.iter().min_by_key(|look| distance(look.0)) {
            _ if *state == WorkerState::Busy => continue,
            Some((_, WorkerState::Busy)) => WorkerState::Busy,
            Some(_) => WorkerState::Parked,
            None if are_few => WorkerState::Parked,
            None => *state,
        };
    }
}

/// A thread of a runtime, during one suspension.
struct Worker {
    thread: Thread,
    /// In order, and without gaps.
    states: Vec<(TimeRange, WorkerState)>,
    /// When it turned to a task, and since when that one had been suspended.
    polls: Vec<(u64, Option<u64>)>,
}

impl Worker {
    fn of(history: &History, thread: Thread, time: TimeRange) -> Self {
        let polls = between(&history.thread(thread).polls, time);
        let polls = Vec::from_iter(polls.iter().map(|&(ts, poll)| (ts, poll.suspended_at)));
        let stretches = stretches_of_thread(history, thread, time);
        // A span that lasts far longer may lie around `block_on`, and so around the runtime itself.
        let is_in_task = |stretch: &Stretch| {
            let span = stretch.span.and_then(|id| history.spans.get(&id));
            span.is_some_and(|span| {
                !span.is_untracked && span.time.ns() < time.ns().saturating_mul(8).max(TASK_NS)
            })
        };
        let state = |stretch: &Stretch| match stretch.doing {
            Doing::Waiting(id) if is_driver(history.wait(id)) => WorkerState::InDriver,
            Doing::Waiting(_) if stretch.is_parked(history) => WorkerState::Parked,
            Doing::Waiting(id)
                if is_futex(history.wait(id))
                    && history.stack(history.wait(id).stack).caller().is_none() =>
            {
                WorkerState::Unknown(Missing::Symbols)
            }
            Doing::Unknown(missing) if !is_in_task(stretch) => WorkerState::Unknown(missing),
            _ => WorkerState::Busy,
        };
        let mut states =
            Vec::from_iter(stretches.iter().map(|stretch| (stretch.time, state(stretch))));
        let poll_of =
            |stretch: &Stretch| polls.partition_point(|poll| poll.0 <= stretch.time.start);
        let mut first = 0;
        for between_polls in stretches.chunk_by(|a, b| poll_of(a) == poll_of(b)) {
            let states = &mut states[first..][..between_polls.len()];
            settle_short_waits(states, between_polls);
            first += between_polls.len();
        }
        Self { thread, states, polls }
    }

    /// Those that overlap `time`, whole.
    fn states_in(&self, time: TimeRange) -> &[(TimeRange, WorkerState)] {
        let rest = &self.states[self.states.partition_point(|it| it.0.end <= time.start)..];
        &rest[..rest.partition_point(|it| it.0.start < time.end)]
    }

    fn ns_where(&self, time: TimeRange, is_wanted: impl Fn(WorkerState) -> bool) -> u64 {
        self.states_in(time)
            .iter()
            .filter(|it| is_wanted(it.1))
            .map(|it| it.0.within(time).ns())
            .sum()
    }

    fn idle_ns(&self, time: TimeRange) -> u64 {
        self.ns_where(time, |state| matches!(state, WorkerState::InDriver | WorkerState::Parked))
    }

    /// Whether it would have noticed an event in this time.
    fn was_attending(&self, time: TimeRange) -> bool {
        // Those at the very start and end may have been queued already.
        let middle = TimeRange::from(time.start + time.ns() / 4..time.end - time.ns() / 4);
        self.ns_where(time, |state| state == WorkerState::InDriver) > time.ns() / 2
            || between(&self.polls, middle).len() >= SOME_POLLS
    }

    fn hogs(&self, time: TimeRange) -> Vec<TimeRange> {
        let not_busy = self.states.iter().filter(|it| it.1 != WorkerState::Busy).map(|it| it.0);
        let mut breaks =
            Vec::from_iter(not_busy.chain(self.polls.iter().map(|&(ts, _)| (ts..ts).into())));
        breaks.sort_unstable();
        time.without(breaks).into_iter().filter(|hog| hog.ns() >= HOG_NS).collect()
    }

    /// For a part of the suspension that no hog explains.
    fn explain(
        &self,
        time: TimeRange,
        others: &[Self],
        is_before_wake: bool,
    ) -> impl Iterator<Item = (TimeRange, Doing)> {
        let unknown = self.states_in(time).iter().filter_map(|&(own, state)| match state {
            WorkerState::Unknown(missing) => Some((own.within(time).ns(), missing)),
            _ => None,
        });
        let unknown_ns = unknown.clone().map(|it| it.0).sum::<u64>();
        let is_attended = || others.iter().any(|other| other.was_attending(time));
        let is_in_doubt = unknown_ns > self.idle_ns(time).max(time.ns() / 8) && !is_attended();
        let missing = unknown.max().map(|it| it.1).filter(|_| is_in_doubt);
        // The event had not come when the thread was last idle. Nor had it when a task was
        // suspended that has been resumed ahead of this one.
        let polls = between(&self.polls, time);
        let idle =
            self.states_in(time).iter().filter(|it| it.1 != WorkerState::Busy).map(|it| it.0.end);
        let overtaken = polls.iter().filter_map(|poll| poll.1);
        let free_until = idle.chain(overtaken).fold(time.start, u64::max).min(time.end);
        let (free, rest) =
            (TimeRange::from(time.start..free_until), TimeRange::from(free_until..time.end));
        let resumed = between(polls, rest).iter().filter(|poll| poll.1.is_some()).count();
        let rest_doing = match () {
            () if rest.ns() < HOG_NS || is_attended() => Doing::Awaiting,
            () if resumed >= SOME_POLLS && !is_before_wake => Doing::Queued(self.thread),
            () => Doing::Unknown(Missing::Wake),
        };
        match missing {
            Some(missing) => vec![(time, Doing::Unknown(missing))],
            None => vec![(free, Doing::Awaiting), (rest, rest_doing)],
        }
        .into_iter()
    }
}
