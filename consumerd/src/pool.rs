//! The few threads that poll every process of every recording.
//!
//! A job waits until its deadline comes or its doorbell rings. One *dispatcher* watches for both, and
//! hands the job to a *worker*. It sleeps on as many doorbells as the kernel allows. Where there are
//! more, it sleeps on those of the busy processes, and looks at the rest every few milliseconds.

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
const MOST_WORKERS: usize = 8;
/// A process counts as busy for this long after its doorbell has rung.
const BUSY: Duration = Duration::from_secs(1);
/// A worker with nothing else to do waits this long for a busy process's next sub-buffer, which
/// spares two thread switches for each.
const LINGER: Duration = Duration::from_millis(2);
/// The time between looks at doorbells that the dispatcher does not sleep on, for each of them and
/// within these bounds.
const SWEEP_EACH: Duration = Duration::from_micros(10);
const SHORTEST_SWEEP: Duration = Duration::from_millis(2);
const LONGEST_SWEEP: Duration = Duration::from_millis(10);
const FOREVER: Duration = Duration::from_secs(3600);

pub trait Job: Send {
    /// Does a bounded step, without sleeping. A job that panics is dropped.
    fn poll(&mut self, scratch: &mut Scratch, now: Instant) -> Poll;
}

struct Entry {
    job: Box<dyn Job>,
    busy_until: Instant,
}

struct State {
    waiting: Vec<(Entry, Wait)>,
    ready: VecDeque<Entry>,
    threads: usize,
    /// While the dispatcher is sweeping, when it looks next.
    next_sweep: Option<Instant>,
}

struct Pool {
    state: Mutex<State>,
    has_ready_jobs: Condvar,
    /// A futex, which changes when the dispatcher must look again. It is changed under the lock.
    news: AtomicU32,
}

static POOL: Pool = Pool {
    state: Mutex::new(State {
        waiting: Vec::new(),
        ready: VecDeque::new(),
        threads: 0,
        next_sweep: None,
    }),
    has_ready_jobs: Condvar::new(),
    news: AtomicU32::new(0),
};

static WORKERS: LazyLock<usize> = LazyLock::new(|| {
    std::thread::available_parallelism().map_or(1, usize::from).clamp(LEAST_WORKERS, MOST_WORKERS)
});

/// Polls the job at once, and then until it is done. The first call starts the threads.
pub fn spawn(job: impl Job + 'static) -> Result<()> {
    let mut state = lock(&POOL.state);
    while state.threads <= *WORKERS {
        let (name, run): (_, fn(&Pool)) =
            if state.threads == 0 { ("dispatch", Pool::dispatch) } else { ("drain", Pool::work) };
        let thread = std::thread::Builder::new().name(name.into());
        if let Err(error) = thread.spawn(move || run(&POOL)) {
            // The job may take other locks as it goes.
            drop(state);
            return Err(error).context("cannot start a thread");
        }
        state.threads += 1;
    }
    state.ready.push_back(Entry { job: Box::new(job), busy_until: Instant::now() });
    POOL.has_ready_jobs.notify_one();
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
                drop(entry);
                state = lock(&self.state);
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
        let can_wait_for_sweep = state.next_sweep.is_some_and(|sweep| sweep <= wait.until);
        if !can_wait_for_sweep || now < entry.busy_until {
            self.news.fetch_add(1, Relaxed);
            futex_wake(&self.news);
        }
        state.waiting.push((entry, wait));
        state
    }

    fn dispatch(&self) {
        // How many doorbells it may sleep on, beside `news`.
        let mut capacity = MOST_FUTEXES - 1;
        let mut woken = None;
        loop {
            let (mut state, now) = (lock(&self.state), Instant::now());
            match state.promote(now, woken.take()) {
                0 => {}
                1 => self.has_ready_jobs.notify_one(),
                _ => self.has_ready_jobs.notify_all(),
            }
            let (doorbells, wakes_at) = state.plan_sleep(now, capacity);
            let news = self.news.load(Relaxed);
            drop(state);

            let timeout = wakes_at.saturating_duration_since(Instant::now());
            if doorbells.is_empty() {
                futex_wait(&self.news, news, timeout);
                continue;
            }
            let words = doorbells.iter().map(|doorbell| (doorbell.word(), doorbell.silent_value()));
            match futex_wait_any(&Vec::from_iter(words.chain([(&self.news, news)])), timeout) {
                Ok(index) => woken = index.and_then(|index| doorbells.get(index).cloned()),
                // The kernel is older than 5.16, or seccomp forbids the call.
                Err(error) if matches!(error.kind(), Unsupported | PermissionDenied) => {
                    capacity = 0
                }
                // One of the segments has been cut short, say.
                Err(_) => futex_wait(&self.news, news, timeout.min(SHORTEST_SWEEP)),
            }
        }
    }
}

impl State {
    /// Makes ready the jobs whose wait is over, and says how many there are. A doorbell that is not
    /// armed shows no change when it is `woken`.
    fn promote(&mut self, now: Instant, woken: Option<Doorbell>) -> usize {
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
        let before = self.ready.len();
        self.ready.extend(self.waiting.extract_if(.., is_over).map(|(entry, _)| entry));
        self.ready.len() - before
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
        let must_sweep = doorbells.len() < count || self.ready.len() > *WORKERS;
        let interval = (SWEEP_EACH * count as u32).clamp(SHORTEST_SWEEP, LONGEST_SWEEP);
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
