//! Reads any number of traces as one sequence of events in time order.

mod cursor;
mod trace;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

pub use self::cursor::Damage;
use self::cursor::{Cursor, Log};
use self::trace::{Extent, Plan};
pub use self::trace::{Trace, find_traces};
use crate::class::Class;
use crate::error::Error;
use crate::event::Event;
use crate::journal::Tally;
use crate::layout::JOURNAL;

/// What the traces say of the events that they do not hold.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub by_marker: BTreeMap<String, Tally>,
    pub all: Tally,
    pub overwritten: u64,
}

/// Holds one packet for each stream that is under way, however long the traces are.
#[derive(Debug)]
pub struct Reader {
    traces: Vec<Trace>,
    runs: Vec<Vec<Extent>>,
    cursors: Vec<Cursor>,
    /// The cursor whose event was given last.
    current: Option<usize>,
    /// The others, by the rank of their next event.
    waiting: BinaryHeap<Reverse<(i64, usize)>>,
    log: Log,
    /// How much of the log's damage was found on opening, and so is not found again on a rewind.
    journal_damage: usize,
    bytes: u64,
    overwritten: u64,
}

impl Reader {
    /// Opens the traces in and below `dirs`. A trace that is found twice is read once.
    pub fn open(dirs: &[impl AsRef<Path>]) -> Result<Self, Error> {
        let (mut traces, mut log) = (Vec::new(), Log::default());
        let mut unreadable = Vec::new();
        for dir in dirs {
            for dir in find_traces(dir.as_ref())? {
                match Trace::open(dir.clone()) {
                    Ok(trace) => traces.push(trace),
                    Err(error) => unreadable.push((dir, error)),
                }
            }
        }
        for (dir, error) in unreadable {
            if traces.is_empty() {
                return Err(error);
            }
            log.damage.push(Damage { path: dir.join(JOURNAL), offset: 0, what: error.to_string() });
        }
        let mut seen = HashSet::new();
        traces.retain(|trace| seen.insert(trace.journal.header.uuid));
        align(&mut traces);
        for trace in &traces {
            log.damage.extend(trace.journal.damaged.iter().map(|&offset| Damage {
                path: trace.dir.join(JOURNAL),
                offset,
                what: "the line makes no sense".to_owned(),
            }));
            let missing = |path| Damage { path, offset: 0, what: "the file is missing".to_owned() };
            log.damage.extend(trace.missing_chunks().into_iter().map(missing));
        }

        let Plan { runs, overwritten } = Plan::new(&traces);
        let bytes = runs.iter().flatten().map(|extent| extent.bytes.end - extent.bytes.start).sum();
        let mut reader = Self {
            traces,
            runs,
            cursors: Vec::new(),
            current: None,
            waiting: BinaryHeap::new(),
            journal_damage: log.damage.len(),
            log,
            bytes,
            overwritten,
        };
        reader.rewind();
        Ok(reader)
    }

    /// Goes back to the first event. What has been written since the opening stays unseen.
    pub fn rewind(&mut self) {
        self.cursors = self.runs.iter().cloned().map(Cursor::new).collect();
        let ranks = self.cursors.iter().map(|cursor| cursor.first_rank(&self.traces));
        self.waiting = ranks.zip(0..).map(Reverse).collect();
        self.current = None;
        self.log.damage.truncate(self.journal_damage);
        self.log.bytes_read = 0;
    }

    pub fn traces(&self) -> &[Trace] {
        &self.traces
    }

    /// Every class, with its [`Event::class_index`].
    pub fn classes(&self) -> impl Iterator<Item = (usize, &Arc<Class>)> {
        let shapes = self.traces.iter().flat_map(|trace| &trace.shapes);
        shapes.enumerate().filter_map(|(index, shape)| Some((index, &shape.as_ref()?.class)))
    }

    /// The next event. What cannot be read is passed over and added to [`Reader::damage`].
    // Returned through memory, an event costs more than its decoding does.
    #[inline(always)]
    pub fn next_event(&mut self) -> Option<Event<'_>> {
        loop {
            if let Some(index) = self.current
                && let Some(rank) = self.cursors[index].advance(&self.traces, &mut self.log)
            {
                // Events come in runs from one stream, which then never touch the heap.
                let Some(mut next) = self.waiting.peek_mut().filter(|next| next.0 < (rank, index))
                else {
                    return self.cursors[index].event(&self.traces);
                };
                self.current = Some(std::mem::replace(&mut next.0, (rank, index)).1);
            } else {
                self.current = self.waiting.pop().map(|Reverse((_, index))| index);
            }
            let index = self.current?;
            if self.cursors[index].is_started() {
                return self.cursors[index].event(&self.traces);
            }
        }
    }

    pub fn damage(&self) -> &[Damage] {
        &self.log.damage
    }

    /// Bytes read so far, and in all.
    pub fn progress(&self) -> (u64, u64) {
        (self.log.bytes_read, self.bytes)
    }

    pub fn totals(&self) -> Totals {
        // Counts only grow, so among the snapshots of a recording the largest is the latest.
        let mut latest = HashMap::<_, Tally>::new();
        for Trace { journal, .. } in &self.traces {
            for ((source, marker), tally) in &journal.tallies {
                let known = latest.entry((journal.header.recording, source, marker)).or_default();
                known.dropped = known.dropped.max(tally.dropped);
                known.filtered = known.filtered.max(tally.filtered);
                known.thinned = known.thinned.max(tally.thinned);
            }
        }
        let mut totals = Totals { overwritten: self.overwritten, ..Totals::default() };
        for ((_, _, marker), tally) in latest {
            *totals.by_marker.entry(marker.clone()).or_default() += tally;
            totals.all += tally;
        }
        totals
    }
}

/// Numbers the traces' classes, and puts their clocks on one scale: the wall clock, except that
/// traces from one boot of one host keep their exact monotonic order.
fn align(traces: &mut [Trace]) {
    const SAME_BOOT_NS: u64 = 1_000_000_000;
    let mut boots: Vec<(String, i64)> = Vec::new();
    let mut classes = 0;
    for trace in traces {
        let (host, offset) = (&trace.journal.header.host, trace.journal.header.epoch_offset_ns);
        let boot = boots.iter().find(|b| b.0 == *host && b.1.abs_diff(offset) < SAME_BOOT_NS);
        trace.shift = boot.map_or(offset, |boot| boot.1);
        if boot.is_none() {
            boots.push((host.clone(), offset));
        }
        trace.first_class = classes;
        classes += trace.shapes.len();
    }
}
