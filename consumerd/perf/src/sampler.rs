//! The thread that keeps the kernel's rings drained.

use std::os::fd::AsFd;
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::eventfd::{EfdFlags, EventFd};
use ust_ctf::Sink;
use ust_ctf::journal;

use crate::addresses::Addresses;
use crate::attach::{Search, attach, attach_process};
use crate::error::Error;
use crate::image::Image;
use crate::locations::LocationIds;
use crate::request::{Options, Target};
use crate::timeline::{Shared, Timeline};
use crate::{kernel, lock, waits};

const FLUSH_INTERVAL: Duration = Duration::from_millis(200);
const TRIM_INTERVAL: Duration = Duration::from_secs(1);

/// Feeds a sink until it is finished or dropped.
pub struct Sampler {
    timeline: Shared,
    wake: EventFd,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Sampler {
    /// Returns once the target is watched.
    pub fn start(
        options: Options,
        target: &Target,
        sink: Arc<dyn Sink>,
        ids: LocationIds,
    ) -> Result<Self, Error> {
        let mut timeline = Timeline::new(options.plan()?, sink, ids)?;
        if options.kernel && !Image::kernel_has_names() {
            timeline.warn("kernel functions have no names: kernel.kptr_restrict hides them".into());
        }
        let (epoll, wake) = wakeup_sources(&timeline).map_err(Error::io("wait for samples"))?;
        let search = attach(&mut timeline, target)?;
        timeline.coverage.begin(kernel::now());
        let pause = if timeline.plan.waits { waits::TICK } else { FLUSH_INTERVAL };
        let timeline = Arc::new(Mutex::new(Some(timeline)));
        let shared = Arc::clone(&timeline);
        let thread = thread::Builder::new().name("ust-sampler".to_owned());
        let thread = thread.spawn(move || drain(&shared, &epoll, pause, search));
        Ok(Self {
            timeline,
            wake,
            thread: Some(thread.map_err(Error::io("start a thread"))?).into(),
        })
    }

    /// Watches a process too, unless it has inherited that from its parent.
    pub fn add(&self, pid: u32) {
        let Some(timeline) = &mut *lock(&self.timeline) else { return };
        timeline.advance();
        if !(timeline.plan.has_perf && timeline.processes.is_live(pid)) {
            match attach_process(timeline, pid) {
                Ok(()) | Err(Error::NoProcess(_)) => {}
                Err(error) => timeline.report_missed(format!("a process is not sampled: {error}")),
            }
        }
    }

    /// What the user has no right to record, each with the way to get it.
    pub fn lacking(&self) -> Vec<String> {
        lock(&self.timeline).iter().flat_map(|timeline| timeline.plan.lacking.clone()).collect()
    }

    /// Gives the sink every event up to now, and gives that time. The channel closes when the sink
    /// has their names too, which may take seconds.
    pub fn catch_up(&self) -> Option<(u64, Receiver<()>)> {
        Some(lock(&self.timeline).as_mut()?.catch_up())
    }

    pub fn addresses(&self) -> Addresses {
        Addresses::new(Arc::clone(&self.timeline))
    }

    /// Stops, and returns once the sink has every event and every name. Says how samples were taken.
    pub fn finish(&self) -> Option<journal::Sampling> {
        let timeline = lock(&self.timeline).take();
        let sampling = timeline.and_then(Timeline::finish);
        // If this fails, the thread wakes at its next flush.
        _ = self.wake.write(1);
        // A panic has been printed, and what it cost is counted as lost.
        _ = lock(&self.thread).take().map(JoinHandle::join);
        sampling
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        self.finish();
    }
}

fn wakeup_sources(timeline: &Timeline) -> nix::Result<(Epoll, EventFd)> {
    let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
    let wake = EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?;
    for fd in timeline.watch.feeds.iter().map(|feed| feed.ring.as_fd()).chain([wake.as_fd()]) {
        epoll.add(fd, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
    }
    Ok((epoll, wake))
}

fn drain(shared: &Shared, epoll: &Epoll, pause: Duration, mut search: Option<Search>) {
    let (mut flushed, mut trimmed) = (Instant::now(), Instant::now());
    loop {
        // A signal only makes the round early.
        _ = epoll.wait(&mut [EpollEvent::empty(); 64], pause.as_millis() as u16);
        let Some(timeline) = &mut *lock(shared) else { return };
        timeline.advance();
        timeline.look_at_waits();
        if flushed.elapsed() >= FLUSH_INTERVAL {
            flushed = Instant::now();
            timeline.flush();
        }
        if trimmed.elapsed() >= TRIM_INTERVAL {
            trimmed = Instant::now();
            timeline.report_open_waits();
            timeline.trim();
            timeline.check_multiplexing();
            if let Some(Err(error)) = search.as_mut().map(|search| search.run(timeline)) {
                timeline.report_missed(format!("some new processes are not sampled: {error}"));
            }
        }
    }
}
