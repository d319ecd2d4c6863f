//! Tells the trace for what time it has every switch, so that a reader never takes a missing one
//! for a thread that ran on.

use std::ops::Range;

use ust_ctf::Sink;
use ust_ctf::journal::{Coverage, Entry};

use crate::request::Plan;

pub struct CoverageLog {
    current: Coverage,
    /// The time in which records were lost, since the last flush.
    hole: Option<Range<u64>>,
    has_changed: bool,
}

impl CoverageLog {
    pub fn new(plan: &Plan) -> Self {
        let Plan { switches, waits, kernel, .. } = *plan;
        let current = Coverage { since: 0, until: None, switches, waits, kernel, refusal: None };
        Self { current, hole: None, has_changed: false }
    }

    pub fn begin(&mut self, now: u64) {
        (self.current.since, self.has_changed) = (now, true);
    }

    pub fn add_hole(&mut self, hole: Range<u64>) {
        let Range { start, end } = self.hole.take().unwrap_or(hole.clone());
        self.hole = Some(start.min(hole.start)..end.max(hole.end));
    }

    pub fn set_refusal(&mut self, refusal: String) {
        self.current.refusal = Some(refusal);
        self.has_changed = true;
    }

    /// `until` is given the last time.
    pub fn flush(&mut self, sink: &dyn Sink, until: Option<u64>) {
        if !self.current.switches && !self.current.waits {
            return;
        }
        let note = |current: &Coverage, until: Option<u64>| {
            let until = until.map(|until| until.max(current.since));
            sink.note(Entry::Coverage(Coverage { until, ..current.clone() }));
        };
        if let Some(hole) = self.hole.take() {
            note(&self.current, Some(hole.start));
            self.begin(hole.end.max(self.current.since));
        }
        if std::mem::take(&mut self.has_changed) || until.is_some() {
            note(&self.current, until);
        }
    }
}
