//! A recording's sampler, which adds what the kernel knows of its processes.

use std::sync::mpsc::{Receiver, TryRecvError};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use ust_abi::host;
use ust_abi::spec::Mode;
use ust_ctf::account::{Gap, GapKind, Update};
use ust_ctf::journal::{self, Entry};
use ust_ctf::{Classes, Packet, Sink, Source};
use ust_perf::{LocationIds, Sampler, Target, ThreadNames};

use super::Recording;
use super::recent::{Recent, RecentCopy};
use crate::lock;

/// A flight recorder keeps as many bytes of the sampler's events as one process's rings hold,
/// within these bounds.
const RECENT_BYTES: (u64, u64) = (1 << 20, 256 << 20);

#[derive(Default)]
pub struct Sampling {
    running: Mutex<Option<Running>>,
    ids: OnceLock<LocationIds>,
    /// `None` where there are no perf events.
    thread_names: OnceLock<Option<Arc<Mutex<ThreadNames>>>>,
}

#[derive(Clone)]
struct Running {
    sampler: Arc<Sampler>,
    sink: Arc<SamplerSink>,
}

impl Recording {
    /// Starts the sampler that the config asks for, unless it is running. It ends with
    /// [`Recording::finish_sampler`].
    pub fn start_sampler(
        self: &Arc<Self>,
        target: &Target,
    ) -> Result<Arc<Sampler>, ust_perf::Error> {
        let mut running = lock(&self.sampling.running);
        if let Some(running) = &*running {
            return Ok(Arc::clone(&running.sampler));
        }
        let settings = &self.spec.settings;
        let bytes = settings.lanes[0].ring_bytes() * u64::from(host::cpus());
        let recent = || Recent::new(bytes.clamp(RECENT_BYTES.0, RECENT_BYTES.1) as usize).into();
        let sink = Arc::new(SamplerSink {
            recording: Arc::downgrade(self),
            classes: Arc::clone(&self.output.classes),
            recent: (settings.mode() == Mode::Overwrite).then(recent),
        });
        let ids = self
            .sampling
            .ids
            .get_or_init(|| LocationIds::starting_at(self.output.next_location_id()));
        let sampler =
            Arc::new(Sampler::start(self.config.sampler, target, sink.clone(), ids.clone())?);
        sampler.lacking().into_iter().for_each(|lack| self.report.say(lack));
        *running = Some(Running { sampler: Arc::clone(&sampler), sink });
        Ok(sampler)
    }

    /// For a recording without a sampler, which would name the threads itself.
    pub fn watch_thread_names(&self, target: &Target) {
        self.sampling.thread_names.get_or_init(|| {
            let names = Arc::new(Mutex::new(ThreadNames::start(target)?));
            let shared = Arc::clone(&names);
            self.tables
                .thread_names
                .get_or_init(|| Box::new(move |pid, tid| lock(&shared).get(pid, tid)));
            Some(names)
        });
    }

    pub(super) fn catch_up_on_thread_names(&self) {
        if let Some(Some(names)) = self.sampling.thread_names.get() {
            lock(names).catch_up();
        }
    }

    /// For a process that joins. In the daemon, the first one starts the sampler.
    pub(super) fn sample(self: &Arc<Self>, pid: u32) {
        if !self.config.sampler.is_on() {
            if self.spec.settings.belongs_to_daemon() {
                self.watch_thread_names(&Target::Processes(vec![pid]));
            }
            return;
        }
        if self.spec.settings.belongs_to_daemon()
            && let Err(error) = self.start_sampler(&Target::Processes(Vec::new()))
        {
            let reason = format!("process {pid} is not sampled: {error}");
            self.report_gap(Gap::of_process(GapKind::ProcessMissed, pid, reason));
        }
        if let Some(running) = self.running_sampler() {
            running.sampler.add(pid);
        }
    }

    /// Returns once the output has the sampler's events up to now.
    pub(crate) fn flush_sampler(&self) {
        if let Some((_, names)) = self.running_sampler().and_then(|it| it.sampler.catch_up()) {
            _ = names.recv();
        }
    }

    /// The sampler's recent events, for a snapshot that is not the closing one.
    pub(crate) fn recent_samples(&self) -> Option<RecentSamples> {
        let Running { sampler, sink } = self.running_sampler()?;
        let (until, names) = sampler.catch_up()?;
        let recent = lock(sink.recent.as_ref()?);
        let (events, lost) = (recent.copy(until), recent.lost);
        drop(recent);
        Some(RecentSamples { events, lost, names, sink })
    }

    /// Comes after the last markers, which may hold addresses to name. Says how samples were taken.
    pub fn finish_sampler(&self) -> Option<journal::Sampling> {
        let Running { sampler, sink } = lock(&self.sampling.running).take()?;
        let sampling = sampler.finish();
        if let Some(recent) = &sink.recent {
            let recent = lock(recent);
            recent.locations().into_iter().for_each(|location| self.note(location));
            recent.copy(ust_capture::clock::now()).save(self);
        }
        sampling
    }

    fn running_sampler(&self) -> Option<Running> {
        lock(&self.sampling.running).clone()
    }
}

/// The events are copied at once, and the names of their code may still be on their way.
pub(crate) struct RecentSamples {
    events: RecentCopy,
    lost: u64,
    names: Receiver<()>,
    sink: Arc<SamplerSink>,
}

impl RecentSamples {
    pub fn are_named(&self) -> bool {
        self.names.try_recv() != Err(TryRecvError::Empty)
    }

    /// Waits until they are named.
    pub fn save(self, snapshot: &dyn Sink) {
        _ = self.names.recv();
        let locations = self.sink.recent.iter().flat_map(|recent| lock(recent).locations());
        locations.for_each(|location| snapshot.note(location));
        self.events.save(snapshot);
        if self.lost > 0 {
            // The closing snapshot counts them, and a reader adds the snapshots' counts up.
            let warning = format!(
                "the kernel had dropped {} samples or switches by this snapshot",
                self.lost
            );
            snapshot.account(Update::Warning(warning));
        }
    }
}

/// Passes the sampler's events on to the recording, or keeps them for a flight recorder's snapshots.
struct SamplerSink {
    /// Weak, since the recording owns the sampler.
    recording: Weak<Recording>,
    classes: Arc<Classes>,
    recent: Option<Mutex<Recent>>,
}

impl Sink for SamplerSink {
    fn classes(&self) -> &Classes {
        &self.classes
    }

    fn note(&self, entry: Entry) {
        if let Some(recent) = &self.recent {
            lock(recent).note(entry);
        } else if let Some(recording) = self.recording.upgrade() {
            recording.note(entry);
        }
    }

    fn account(&self, update: Update) {
        if let (Some(recent), Update::Lost { events, .. }) = (&self.recent, &update) {
            lock(recent).lost += events;
        }
        if let Some(recording) = self.recording.upgrade() {
            recording.account(update);
        }
    }

    fn append(&self, packet: &mut Packet) -> bool {
        let Some(recent) = &self.recent else {
            return self.recording.upgrade().is_some_and(|recording| recording.append(packet));
        };
        lock(recent).append(packet);
        true
    }

    fn close(&self, source: Source) {
        if let (None, Some(recording)) = (&self.recent, self.recording.upgrade()) {
            recording.close(source);
        }
    }
}
