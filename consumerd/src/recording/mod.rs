//! One trace, in any number of processes, on its way to one output.

mod follower;
mod join;
mod members;
mod recent;
mod relay;
mod sampling;
mod saving;

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use anyhow::Result;
use ust_abi::spec::{Spec, State};
use ust_abi::test_point;
use ust_capture::{Poll, Scratch, Tables, Timeline, Triggers, clock, next_multiple};
use ust_control::Segment;
use ust_ctf::account::{Gap, GapKind, UNKNOWN_MARKER, Update};
use ust_ctf::journal::Entry;
use ust_ctf::{Classes, Packet, Sink, Source};
use ust_requests::Keeper;
use uuid::Uuid;

pub use self::join::{Join, Joined};
use self::members::{Member, Members};
pub use self::relay::Listener;
use self::relay::Relay;
use self::sampling::Sampling;
use crate::config::OutputConfig;
use crate::output::Output;
use crate::pool::{self, Job};
use crate::report::{Report, Topic};

/// How often the clock gets an anchor, and what has been written is shown to readers.
const TICK: Duration = Duration::from_millis(300);

type Observer = Box<dyn Fn(&Packet) + Send + Sync>;

pub struct Recording {
    pub uuid: Uuid,
    /// What a process that lacks the trace is given.
    pub spec: Spec,
    pub config: OutputConfig,
    pub output: Output,
    pub report: Report,
    pub tables: Tables,
    triggers: Arc<Triggers>,
    members: Members,
    sampling: Sampling,
    /// Each follower of an ended process that waits for room on the disk has a clone.
    held_by_disk: Arc<()>,
    observer: OnceLock<Observer>,
    /// Set before any process joins, if there is to be one.
    relay: OnceLock<Relay>,
}

impl Recording {
    pub fn new(spec: &Spec, output: Output) -> Result<Arc<Self>> {
        Self::with_listener(spec, output, None)
    }

    pub fn with_listener(
        spec: &Spec,
        output: Output,
        listener: Option<Box<dyn Listener>>,
    ) -> Result<Arc<Self>> {
        let (mut spec, config) = (spec.clone(), OutputConfig::of(spec));
        let config = OutputConfig { begun: !output.is_live(), ..config };
        config.store(&mut spec);
        (spec.settings.area, spec.settings.first_lane) = (0, 0);
        let recording = Arc::new(Self {
            uuid: output.header.recording,
            tables: Tables::new(&spec, Arc::clone(&output.classes), Timeline::of(&spec.settings)),
            triggers: Arc::new(config.triggers()),
            spec,
            config,
            output,
            report: Report::default(),
            members: Members::default(),
            sampling: Sampling::default(),
            held_by_disk: Arc::default(),
            observer: OnceLock::new(),
            relay: OnceLock::new(),
        });
        let OutputConfig { condition, request_roots, .. } = &recording.config;
        let condition = condition.as_deref().map(ust_filter::parse).transpose()?;
        let keeper = condition.map(|condition| Keeper::new(condition, request_roots.clone()));
        if keeper.is_some() || listener.is_some() {
            let relay = Relay::start(Arc::downgrade(&recording), keeper, listener)?;
            recording.relay.get_or_init(|| relay);
        }
        pool::spawn(Ticker { recording: Arc::downgrade(&recording), due: Instant::now() + TICK })?;
        Ok(recording)
    }

    /// The processes that are being followed.
    pub fn pids(&self) -> Vec<u32> {
        self.members.all().iter().map(|member| member.rings.segment.pid).collect()
    }

    fn has_members(&self) -> bool {
        !self.members.all().is_empty()
    }

    pub fn has_living_member(&self) -> bool {
        self.members.all().iter().any(|member| member.rings.segment.is_in_use())
    }

    /// How many segments have been followed.
    pub fn segments_ever(&self) -> u64 {
        self.members.ever()
    }

    /// Whether some process has smaller rings than were asked for, to fit its limits.
    pub fn has_shrunk_rings(&self) -> bool {
        self.report.was_mentioned(Topic::ShrunkRings)
    }

    /// How many snapshots triggers have taken.
    pub fn triggered_snapshots(&self) -> u64 {
        self.triggers.snapshots.load(Relaxed)
    }

    /// Every event before this time has been taken from the rings.
    pub fn watermark(&self) -> u64 {
        let now = clock::now();
        self.members.all().iter().map(|member| member.watermark.load(Relaxed)).fold(now, u64::min)
    }

    /// Shows `observer` each packet from now on. There is room for one.
    pub fn observe(&self, observer: impl Fn(&Packet) + Send + Sync + 'static) {
        self.observer.get_or_init(|| Box::new(observer));
    }

    pub fn dropped(&self) -> u64 {
        self.output.with_account(|account| account.dropped())
    }

    /// Tells the user now, and the trace's readers later.
    pub fn warn(&self, warning: String) {
        self.account(Update::Warning(warning));
    }

    /// Makes the trace incomplete, and tells the user why.
    pub fn report_gap(&self, gap: Gap) {
        self.account(Update::Gap(gap));
    }

    /// Returns whether a write has succeeded. One that has not makes the trace incomplete.
    fn check(&self, outcome: Result<()>) -> bool {
        let Err(error) = outcome else { return true };
        let other = || Gap::new(GapKind::WriteFailed, format!("{error:#}"));
        self.output.account(Update::Gap(error.downcast_ref().map_or_else(other, Gap::of_failure)));
        self.report.fail(&error);
        false
    }

    /// Returns when readers can see every event up to now, or after `patience`. The requests that `--where`
    /// is still holding come only with [`Recording::finish_output`].
    pub fn flush(&self, patience: Duration) -> bool {
        let (now, deadline) = (clock::now(), Instant::now() + patience);
        while self.watermark() < now && Instant::now() < deadline {
            for member in self.members.all().iter().filter(|it| it.watermark.load(Relaxed) < now) {
                member.must_flush.store(true, Relaxed);
                member.rings.wake_consumer();
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        self.flush_sampler();
        self.publish();
        self.watermark() >= now
    }

    /// Waits until the trace is running in every process that is still being followed.
    pub fn wait_for_stopped(&self) {
        self.members.wait_for(|member| {
            // The rings of an ended process are kept until a full disk has room.
            let has_ended = !member.rings.segment.is_in_use() && self.report.failure().is_none();
            has_ended || member.rings.state() != Some(State::Running)
        });
    }

    /// Turns the markers off everywhere, saves what is left, and destroys the trace. It does the same
    /// in a process that joins later.
    pub fn end(&self) {
        self.members.begin_ending().iter().for_each(|member| self.stop(member));
        self.wait_for_all();
    }

    /// Has the followers save what there is, and leave the trace running for another consumer.
    pub fn begin_leaving(&self) {
        self.members.all().iter().for_each(|member| member.must_leave.store(true, Relaxed));
    }

    /// Frees the trace's rings in a segment.
    pub fn destroy_in(&self, segment: &Segment) {
        if let Err(error) = segment.destroy(self.uuid) {
            self.report.say(format!("cannot destroy the trace: {error:#}"));
        }
    }

    pub fn wait_for_all(&self) {
        self.members.wait_for(|_| true);
    }

    /// Closes the output's account. No follower may be writing to it.
    pub fn finish_output(&self) {
        self.finish_sampler();
        self.relay.get().into_iter().for_each(Relay::finish);
        self.check(self.output.finish());
        self.report_deleted(self.output.take_deleted());
    }

    /// Says whether the output has taken the packet.
    fn store(&self, packet: &mut Packet) -> bool {
        let is_taken = self.check(self.output.append(packet));
        if is_taken {
            self.report.count_events(packet.events().into());
        }
        is_taken
    }

    fn publish(&self) {
        self.check(self.output.publish());
        self.report_deleted(self.output.take_deleted());
    }

    fn report_deleted(&self, traces: Vec<PathBuf>) {
        for dir in traces {
            self.report.say(format!("deleted {dir:?} to stay within --max-size"));
        }
    }

    fn stop(&self, member: &Member) {
        if let Err(error) = member.rings.segment.set_state(self.uuid, State::Stopped) {
            self.report.say(format!("cannot stop the trace: {error:#}"));
            member.must_leave.store(true, Relaxed);
        }
    }
}

/// Everything goes to the output, some of it by way of the relay.
impl Sink for Recording {
    fn classes(&self) -> &Classes {
        &self.tables.classes
    }

    fn note(&self, entry: Entry) {
        let relay = self.relay.get();
        let is_withheld =
            matches!(entry, Entry::Coverage(_)) && relay.is_some_and(|it| it.is_keeping);
        if !is_withheld {
            self.check(self.output.note(&entry));
        }
        if is_withheld || matches!(entry, Entry::Process { .. } | Entry::Thread { .. }) {
            relay.into_iter().for_each(|relay| relay.note(entry.clone()));
        }
    }

    fn account(&self, update: Update) {
        match &update {
            Update::Warning(text) => self.report.say(text.clone()),
            Update::Gap(gap) => self.report.say_gap(gap),
            _ => {}
        }
        // The next daemon can read the tallies again, but would never learn of these.
        let is_urgent = match &update {
            Update::Gap(_) => true,
            Update::Lost { marker, .. } => marker == UNKNOWN_MARKER,
            _ => false,
        };
        self.output.account(update);
        if is_urgent && self.spec.settings.belongs_to_daemon() {
            self.check(self.output.store_account());
        }
    }

    fn append(&self, packet: &mut Packet) -> bool {
        if let Some(observer) = self.observer.get() {
            observer(packet);
        }
        match self.relay.get() {
            Some(relay) if relay.is_keeping => relay.send(packet),
            Some(relay) => {
                let is_stored = self.store(packet);
                if is_stored {
                    relay.send(packet);
                }
                is_stored
            }
            None => self.store(packet),
        }
    }

    fn close(&self, source: Source) {
        self.output.close(source);
    }
}

/// Lasts as long as its recording.
struct Ticker {
    recording: Weak<Recording>,
    due: Instant,
}

impl Job for Ticker {
    fn poll(&mut self, _: &mut Scratch, now: Instant) -> Poll {
        if now >= self.due {
            let Some(recording) = self.recording.upgrade() else { return Poll::Done };
            recording.tables.timeline.tick();
            recording.catch_up_on_thread_names();
            test_point::reach("consumer-publishing");
            recording.publish();
            self.due = next_multiple(TICK, Instant::now());
        }
        Poll::at(self.due)
    }
}
