//! The job that writes a trigger's snapshot, so that its follower does not miss the next trigger.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use ust_capture::{Fired, Poll, Rings, Saver, Scratch};
use ust_ctf::account::{Gap, GapKind};

use super::Recording;
use super::sampling::RecentSamples;
use crate::pool::{self, Job};
use crate::snapshot::SnapshotWriter;

const NAMING_PAUSE: Duration = Duration::from_millis(20);

pub struct Saving {
    /// Says which trigger has fired, and where.
    occasion: String,
    saver: Saver,
    samples: Option<RecentSamples>,
    sink: SnapshotWriter,
    recording: Arc<Recording>,
    /// The follower counts its clones.
    _count: Arc<()>,
}

impl Saving {
    pub fn begin(recording: &Arc<Recording>, rings: Arc<Rings>, fired: Fired, count: Arc<()>) {
        let occasion = format!("`{}` fired in process {}", fired.trigger, rings.segment.pid);
        let spawn = || -> Result<()> {
            pool::spawn(Self {
                occasion: occasion.clone(),
                sink: SnapshotWriter::new(recording.output.snapshots()?.begin()?),
                saver: Saver::of_snapshot(rings, &recording.tables, fired.snapshot),
                samples: recording.recent_samples(),
                recording: Arc::clone(recording),
                _count: count,
            })
        };
        if let Err(error) = spawn() {
            report_failure(recording, &occasion, &error);
        }
    }
}

impl Job for Saving {
    fn poll(&mut self, _: &mut Scratch, now: Instant) -> Poll {
        if self.samples.as_ref().is_some_and(|samples| !samples.are_named()) {
            return Poll::at(now + NAMING_PAUSE);
        }
        if !self.saver.step(&self.sink) {
            return Poll::at(now);
        }
        self.samples.take().into_iter().for_each(|samples| samples.save(&self.sink));
        let (recording, occasion, writer) = (&self.recording, &self.occasion, &self.sink.writer);
        match self.sink.finish() {
            Ok(events) => recording
                .report
                .say(format!("{occasion}: saved {events} events in {:?}", writer.dir())),
            Err(error) => report_failure(recording, occasion, &error),
        }
        recording.report_deleted(writer.take_deleted());
        Poll::Done
    }
}

fn report_failure(recording: &Recording, occasion: &str, error: &anyhow::Error) {
    let reason = format!("{occasion}, and its snapshot could not be saved: {error:#}");
    recording.report_gap(Gap::new(GapKind::SnapshotFailed, reason));
}
