//! The few threads that poll every process of every recording.
//!
//! A job waits until its deadline comes or its doorbell rings. A *dispatcher* watches for both, and
//! hands the job to a *worker*. The kernel lets a thread sleep on 127 doorbells, so there is a
//! dispatcher for each 127 jobs, up to a limit. One that has more sleeps on those of the busy
//! processes, and *sweeps* the rest: it reads them every few milliseconds.

use std::collections::VecDeque;
use std::io::ErrorKind::{PermissionDenied, Unsupported};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ust_capture::{Doorbell, Poll, Scratch, Wait};
use ust_control::{MOST_FUTEXES, futex_wait, futex_wait_any, futex_wake};

use crate::lock;

/// There is a worker for each CPU, within these bounds.
const LEAST_WORKERS: usize = 2;
const MOST_WORKERS: usize = 6;
const MOST_DISPATCHERS: usize = 8;
/// A dispatcher also sleeps on its own futex.
const DOORBELLS: usize = MOST_FUTEXES - 1;
/// A process counts as busy for this long after its doorbell has rung.
const BUSY: Duration = Duration::from_secs(1);
/// A worker with nothing else to do waits this long for a busy process's next sub-buffer, which
/// spares two thread switches for each.
const LINGER: Duration = Duration::from_millis(2);
/// The time between a dispatcher's sweeps, for each doorbell that it sweeps and within these bounds.
const SWEEP_EACH: Duration = Duration::from_micros(200);
const SHORTEST_SWEEP: Duration = Duration::from_millis(2);
const LONGEST_SWEEP: Duration = Duration::from_millis(40);
const FOREVER: Duration = Duration::from_secs(3600);

pub trait Job: Send {
    /// Does a bounded step, without sleeping. A job that panics is dropped.
    fn poll(&mut self, scratch: &mut Scratch, now: Instant) -> Poll;
}

struct Entry {
    job: Box<dyn Job>,
    dispatcher: usize,
    busy_until: Instant,
}

#[derive(Default)]
struct Dispatcher {
    /// How many jobs are its own, whether or not they are waiting.
    jobs: usize,
    waiting: Vec<(Entry, Wait)>,
    /// While it is sweeping, when it looks next.
    next_sweep: Option<Instant>,
}

struct State {
    dispatchers: Vec<Dispatcher>,
    ready: VecDeque<Entry>,
    workers: usize,
}

struct Pool {
    state: Mutex<State>,
    has_ready_jobs: Condvar,
    /// For each dispatcher, a futex that changes when it must look again. It is changed under the lock.
    news: [AtomicU32; MOST_DISPATCHERS],
}

static POOL: Pool = Pool {
    state: Mutex::new(State { dispatchers: Vec::new(), ready: VecDeque::new(), workers: 0 }),
    has_ready_jobs: Condvar::new(),
    news: [const { AtomicU32::new(0) }; MOST_DISPATCHERS],
};

static WORKERS: LazyLock<usize> = LazyLock::new(|| {
    std::thread::available_parallelism().map_or(1, usize::from).clamp(LEAST_WORKERS, MOST_WORKERS)
});

/// Polls the job at once, and then until it is done. Threads are started as they are needed.
pub fn spawn(job: impl Job + 'static) -> Result<()> {
    // On an error the lock is released before the job is dropped, which may take other locks.
    let mut state = lock(&POOL.state);
    while state.workers < *WORKERS {
        start_thread("drain", || POOL.work())?;
        state.workers += 1;
    }
    let with_room = state.dispatchers.iter().position(|it| it.jobs < DOORBELLS);
    let count = state.dispatchers.len();
    let dispatcher = match with_room {
        Some(index) => index,
        None if count < MOST_DISPATCHERS => {
            start_thread("dispatch", move || POOL.dispatch(count))?;
            state.dispatchers.push(Dispatcher::default());
            count
        }
        None => (0..count).min_by_key(|&index| state.dispatchers[index].jobs).unwrap_or(0),
    };
    state.dispatchers[dispatcher].jobs += 1;
    state.ready.push_back(Entry { job: Box::new(job), dispatcher, busy_until: Instant::now() });
    POOL.has_ready_jobs.notify_one();
    Ok(())
}

fn start_thread(name: &str, run: impl FnOnce() + Send + 'static) -> Result<()> {
    std::thread::Builder::new().name(name.into()).spawn(run).context("cannot start a thread")?;
    Ok(())
}

impl Pool {
    fn work(&self) {
        let mut scratch = Scratch::default();
        let mut state = lock(&self.state);
        loop {
            let Some(mut entry) = state.ready.pop_front() else {
                state = self.has_ready_jobs.wait(state).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            drop(state);
            let polled = catch_unwind(AssertUnwindSafe(|| self.run(&mut entry, &mut scratch)));
            if let Ok(Poll::Wait(wait)) = polled {
                state = self.put_back(entry, wait);
            } else {
                drop(entry.job);
                state = lock(&self.state);
                state.dispatchers[entry.dispatcher].jobs -= 1;
            }
        }
    }

    /// Polls a job, and again for as long as it has work and no other job is ready.
    fn run(&self, entry: &mut Entry, scratch: &mut Scratch) -> Poll {
        loop {
            let Poll::Wait(wait) = entry.job.poll(scratch, Instant::now()) else {
                return Poll::Done;
            };
            let now = Instant::now();
            if now >= entry.busy_until || !lock(&self.state).ready.is_empty() {
                return Poll::Wait(wait);
            }
            if now < wait.until {
                let Some(doorbell) = &wait.doorbell else { return Poll::Wait(wait) };
                futex_wait(doorbell.word(), doorbell.silent_value(), LINGER.min(wait.until - now));
                if !doorbell.has_rung() {
                    return Poll::Wait(wait);
                }
            }
            entry.busy_until = now + BUSY;
        }
    }

    fn put_back(&self, entry: Entry, wait: Wait) -> MutexGuard<'_, State> {
        let (mut state, now) = (lock(&self.state), Instant::now());
        if wait.until <= now {
            state.ready.push_back(entry);
            return state;
        }
        let (dispatcher, news) =
            (&mut state.dispatchers[entry.dispatcher], &self.news[entry.dispatcher]);
        let can_wait_for_sweep = dispatcher.next_sweep.is_some_and(|sweep| sweep <= wait.until);
        if !can_wait_for_sweep || now < entry.busy_until {
            news.fetch_add(1, Relaxed);
            futex_wake(news);
        }
        dispatcher.waiting.push((entry, wait));
        state
    }

    fn dispatch(&self, index: usize) {
        let (news, mut capacity, mut woken) = (&self.news[index], DOORBELLS, None);
        loop {
            let (mut state, now) = (lock(&self.state), Instant::now());
            let State { dispatchers, ready, .. } = &mut *state;
            let before = ready.len();
            ready.extend(dispatchers[index].take_due(now, woken.take()));
            match ready.len() - before {
                0 => {}
                1 => self.has_ready_jobs.notify_one(),
                _ => self.has_ready_jobs.notify_all(),
            }
            let (doorbells, wakes_at) = dispatchers[index].plan_sleep(now, capacity);
            let seen = news.load(Relaxed);
            drop(state);

            let timeout = wakes_at.saturating_duration_since(Instant::now());
            if doorbells.is_empty() {
                futex_wait(news, seen, timeout);
                continue;
            }
            let words = doorbells.iter().map(|doorbell| (doorbell.word(), doorbell.silent_value()));
            match futex_wait_any(&Vec::from_iter(words.chain([(news, seen)])), timeout) {
                Ok(index) => woken = index.and_then(|index| doorbells.get(index).cloned()),
                // The kernel is older than 5.16, or seccomp forbids the call.
                Err(error) if matches!(error.kind(), Unsupported | PermissionDenied) => {
                    capacity = 0
                }
                // One of the segments has been cut short, say.
                Err(_) => futex_wait(news, seen, timeout.min(SHORTEST_SWEEP)),
            }
        }
    }
}

impl Dispatcher {
    /// The jobs whose wait is over. A doorbell that is not armed shows no change when it is `woken`.
    fn take_due(&mut self, now: Instant, woken: Option<Doorbell>) -> Vec<Entry> {
        let has_rung = |doorbell: &Doorbell| {
            doorbell.has_rung()
                || woken.as_ref().is_some_and(|woken| std::ptr::eq(woken.word(), doorbell.word()))
        };
        let is_over = |(entry, wait): &mut (Entry, Wait)| {
            let was_rung = wait.doorbell.as_ref().is_some_and(has_rung);
            if was_rung {
                entry.busy_until = now + BUSY;
            }
            was_rung || wait.until <= now
        };
        self.waiting.extract_if(.., is_over).map(|(entry, _)| entry).collect()
    }

    /// Gives the doorbells to sleep on, and when to wake regardless.
    fn plan_sleep(&mut self, now: Instant, capacity: usize) -> (Vec<Doorbell>, Instant) {
        let with_doorbell = || {
            let all = self.waiting.iter();
            all.filter_map(|(entry, wait)| Some((entry.busy_until, wait.doorbell.as_ref()?)))
        };
        let count = with_doorbell().count();
        let chosen =
            with_doorbell().filter(|&(busy_until, _)| count <= capacity || now < busy_until);
        let doorbells: Vec<_> = chosen.take(capacity).map(|(_, it)| it.clone()).collect();
        // With many jobs about to come back, one sweep costs less than being woken by each.
        let must_sweep = doorbells.len() < count || self.jobs - self.waiting.len() > *WORKERS;
        let swept = (count - doorbells.len()) as u32;
        let interval = (SWEEP_EACH * swept).clamp(SHORTEST_SWEEP, LONGEST_SWEEP);
        self.next_sweep = must_sweep.then(|| now + interval);
        let deadlines = self.waiting.iter().map(|(_, wait)| wait.until).chain(self.next_sweep);
        (doorbells, deadlines.fold(now + FOREVER, Instant::min))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{self, Sender};

    use super::*;

    /// Says how early each poll was, and panics or ends after the third.
    struct Thrice {
        due: Instant,
        polls: usize,
        panics: bool,
        earliness: Sender<Duration>,
    }

    impl Job for Thrice {
        fn poll(&mut self, _: &mut Scratch, now: Instant) -> Poll {
            self.earliness.send(self.due.saturating_duration_since(now)).unwrap();
            (self.due, self.polls) = (now + Duration::from_millis(5), self.polls + 1);
            match self.polls {
                3 if self.panics => std::panic::resume_unwind(Box::new(())),
                3 => Poll::Done,
                _ => Poll::at(self.due),
            }
        }
    }

    #[test]
    fn every_job_is_polled_at_its_deadlines_although_others_panic() {
        let (earliness, polls) = mpsc::channel();
        for job in 0..1000 {
            let (due, panics, earliness) = (Instant::now(), job % 10 == 0, earliness.clone());
            spawn(Thrice { due, polls: 0, panics, earliness }).unwrap();
        }
        drop(earliness);
        let polls = std::iter::from_fn(|| polls.recv_timeout(Duration::from_secs(60)).ok());
        assert_eq!(Vec::from_iter(polls), [Duration::ZERO; 3000]);
    }
}
