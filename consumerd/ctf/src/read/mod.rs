//! Reads any number of traces.
//!
//! `plan` divides their packets into runs, each in time order. A [`Run`] yields each packet as a
//! [`Batch`], which any thread can decode. [`Merge`] puts the events of many runs in time order,
//! and [`Reader`] does that for all of them. `seek` narrows runs to a stretch of time, and `slices`
//! divides them among threads.

mod batch;
mod damage;
mod merge;
mod plan;
mod run;
mod search;
mod seek;
mod slices;
mod summary;
mod times;
mod totals;
mod trace;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;
use std::sync::Arc;

use uuid::Uuid;

pub(crate) use self::batch::Schema;
pub use self::batch::{Batch, Events};
pub use self::damage::{Damage, DamageLog};
pub use self::merge::Merge;
use self::plan::Plan;
pub(crate) use self::run::Extent;
pub use self::run::Run;
pub use self::slices::Slice;
pub use self::summary::Summary;
pub use self::times::Times;
pub use self::totals::Totals;
use self::trace::Detail;
pub(crate) use self::trace::find_folders;
pub use self::trace::{Trace, find_foreign_traces, find_traces, is_closed};
use crate::class::Class;
use crate::error::Error;
use crate::event::Event;
use crate::file::NOT_REGULAR;
use crate::layout::JOURNAL;

/// Its buffers have a fixed total size, however long the traces are.
#[derive(Debug)]
pub struct Reader {
    traces: Vec<Trace>,
    /// By trace.
    schemas: Vec<Arc<Schema>>,
    /// Each at its start.
    runs: Vec<Run>,
    /// The parts of them that are being read.
    chosen: Vec<Run>,
    merge: Merge<Run>,
    /// How many places were found damaged on opening, in journals and lists of files.
    opening_damage: u64,
    /// Of `chosen`.
    bytes: u64,
    /// By recording.
    overwritten: BTreeMap<Uuid, u64>,
}

impl Reader {
    /// Opens the traces in and below `dirs`. A trace that is found twice is read once.
    pub fn open(dirs: &[impl AsRef<Path>]) -> Result<Self, Error> {
        Self::open_with(dirs, Detail::Everything)
    }

    fn open_with(dirs: &[impl AsRef<Path>], detail: Detail) -> Result<Self, Error> {
        let (mut traces, mut unreadable) = (Vec::new(), Vec::new());
        for named in dirs.iter().map(AsRef::as_ref) {
            for dir in find_traces(named)? {
                match Trace::open(dir.clone(), dir != named, detail, traces.last()) {
                    Ok(trace) => traces.push(trace),
                    Err(error) => unreadable.push((dir, error)),
                }
            }
        }
        let mut damage = DamageLog::default();
        for (dir, error) in unreadable {
            if traces.is_empty() {
                return Err(error);
            }
            damage.push(Damage::new(&dir.join(JOURNAL), 0, error));
        }
        let mut seen = HashSet::new();
        traces.retain(|trace| seen.insert(trace.journal.header.uuid));
        for trace in &traces {
            if let Some(found) = &trace.account_damage {
                damage.push(found.clone());
            }
            for &offset in &trace.journal.damaged {
                damage.push(Damage::new(
                    &trace.dir.join(JOURNAL),
                    offset,
                    "the line makes no sense",
                ));
            }
            for path in trace.missing_chunks() {
                let what = if path.exists() { NOT_REGULAR } else { "the file is missing" };
                damage.push(Damage::new(&path, 0, what));
            }
        }

        let schemas = schemas(&traces);
        let Plan { runs, overwritten } = Plan::new(&traces, &schemas);
        let runs = Run::all(runs);
        Ok(Self {
            traces,
            schemas,
            bytes: runs.iter().map(Run::size).sum(),
            opening_damage: damage.count,
            merge: Merge::with_damage(runs.iter().cloned(), damage),
            chosen: runs.clone(),
            runs,
            overwritten,
        })
    }

    /// Goes back to the first event, and from there gives only those of `times`, which has an entry for
    /// each trace. What has been written since the opening stays unseen. Known damage stays known.
    pub fn seek(&mut self, times: &[Times]) {
        self.chosen = match times.iter().all(|&times| times == Times::ALL) {
            true => self.runs.clone(),
            false => Run::all(self.narrowed(times).collect()),
        };
        self.bytes = self.chosen.iter().map(Run::size).sum();
        let damage = self.damage_log().carried_over(self.opening_damage);
        self.merge = Merge::with_damage(self.chosen.iter().cloned(), damage);
    }

    /// About how many bytes of events would be read after a [`Reader::seek`] to `times`.
    pub fn bytes_of(&self, times: &[Times]) -> u64 {
        const USUAL_COMPRESSION: u64 = 10;
        let bytes = |Extent { bytes, schema, .. }| {
            (bytes.end - bytes.start) * if schema.is_compressed { USUAL_COMPRESSION } else { 1 }
        };
        self.narrowed(times).flatten().map(bytes).sum()
    }

    fn narrowed(&self, times: &[Times]) -> impl Iterator<Item = Vec<Extent>> {
        self.runs.iter().map(|run| seek::narrow(run.extents(), times)).filter(|it| !it.is_empty())
    }

    /// The same events as from the last [`Reader::seek`], for several threads. `None` if they are
    /// better read by one.
    pub fn slices(&self) -> Option<Vec<Slice>> {
        slices::divide(&self.chosen).filter(|slices| slices.len() > 1)
    }

    /// All the packets, from the start. Each event is in one run.
    pub fn runs(&self) -> impl ExactSizeIterator<Item = Run> {
        self.runs.iter().cloned()
    }

    pub fn traces(&self) -> &[Trace] {
        &self.traces
    }

    /// Every class, with its [`Event::class_index`].
    pub fn classes(&self) -> impl Iterator<Item = (usize, &Arc<Class>)> {
        let shapes = self.schemas.iter().flat_map(|schema| &schema.shapes);
        shapes.enumerate().filter_map(|(index, shape)| Some((index, &shape.as_ref()?.class)))
    }

    /// The next event in time order. What cannot be read is added to [`Reader::damage`].
    #[inline(always)]
    pub fn next_event(&mut self) -> Option<Event<'_>> {
        self.merge.next_event()
    }

    /// As [`Merge::try_for_each`]. `progress` is told the bytes in all too.
    #[inline(always)]
    pub fn try_for_each<E>(
        &mut self,
        visit: impl FnMut(Event<'_>) -> Result<(), E>,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<(), E> {
        self.merge.try_for_each(visit, |read| progress(read, self.bytes))
    }

    /// The first few damaged places.
    pub fn damage(&self) -> &[Damage] {
        self.merge.damage()
    }

    pub fn damage_log(&self) -> &DamageLog {
        self.merge.damage_log()
    }

    pub fn totals(&self) -> Totals {
        self.totals_of(|_| true)
    }

    /// Of the recordings that are `wanted`.
    pub fn totals_of(&self, wanted: impl Fn(Uuid) -> bool) -> Totals {
        let traces = self.traces.iter().filter(|trace| wanted(trace.journal.header.recording));
        let overwritten = self.overwritten.iter().filter(|it| wanted(*it.0)).map(|it| *it.1);
        Totals::of(&Vec::from_iter(traces), overwritten.fold(0, u64::saturating_add))
    }
}

/// Numbers the traces' classes, and puts their clocks on one scale: the wall clock, except that
/// traces from one boot of one host keep their exact monotonic order.
fn schemas(traces: &[Trace]) -> Vec<Arc<Schema>> {
    const SAME_BOOT_NS: i64 = 1_000_000_000;
    // The host and the clock's offset of each boot.
    let mut boots = BTreeSet::<(&str, i64)>::new();
    let (mut schemas, mut first_class) = (Vec::new(), 0);
    for (index, trace) in traces.iter().enumerate() {
        let (host, offset) = (&*trace.journal.header.host, trace.journal.header.epoch_offset_ns);
        let [low, high] = [-SAME_BOOT_NS, SAME_BOOT_NS].map(|by| (host, offset.saturating_add(by)));
        let same_boot = boots.range(low..=high).next();
        let clock_shift = same_boot.map_or(offset, |&(_, boot_offset)| boot_offset);
        if same_boot.is_none() {
            boots.insert((host, offset));
        }
        let (shapes, is_compressed) = (trace.shapes(), trace.journal.header.compressed);
        let schema = Schema { trace: index, shapes, first_class, clock_shift, is_compressed };
        first_class += schema.shapes.len();
        schemas.push(Arc::new(schema));
    }
    schemas
}
