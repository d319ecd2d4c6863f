//! Saves copies of rings as a trace of their own.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use ust_abi::segment::SlotFlag;
use ust_abi::spec::{Anchor, Mode};
use ust_capture::{Rings, Saver, Snapshot, Tables, Timeline, clock};
use ust_control::{RemainsKind, Segment, Trace};
use ust_ctf::account::{Gap, GapKind, Update};
use ust_ctf::journal::{Entry, Header};
use ust_ctf::{Classes, Packet, Sink, Source, Summary, Writer, WriterOptions};

use crate::{lock, output};

/// Processes are copied one right after another until the copies are this large, and then saved.
const BATCH_BYTES: u64 = 64 << 20;

/// A trace that is written in one go. It keeps its first failure for the end.
pub(crate) struct SnapshotWriter {
    pub writer: Writer,
    failure: Mutex<Option<ust_ctf::Error>>,
}

impl SnapshotWriter {
    pub fn new(writer: Writer) -> Self {
        Self { writer, failure: Mutex::default() }
    }

    /// Gives the number of events that the snapshot holds.
    pub fn finish(&self) -> Result<u64> {
        let finished = self.writer.finish();
        lock(&self.failure).take().map_or(finished, Err)?;
        Ok(Summary::of(self.writer.dir())?.events)
    }
}

impl Sink for SnapshotWriter {
    fn classes(&self) -> &Classes {
        self.writer.classes()
    }

    fn note(&self, entry: Entry) {
        self.writer.note(&entry);
    }

    fn account(&self, update: Update) {
        self.writer.account().apply(update);
    }

    fn append(&self, packet: &mut Packet) -> bool {
        let Err(error) = self.writer.append(packet) else { return true };
        lock(&self.failure).get_or_insert(error);
        false
    }

    fn close(&self, source: Source) {
        self.writer.close(source);
    }
}

/// Saves what the rings of one trace hold, in all these segments, as a new trace in `dir`. Gives
/// the number of events. The programs may be running, stopped or dead.
pub fn save(parts: Vec<(Segment, Trace)>, dir: &Path, options: &WriterOptions) -> Result<u64> {
    save_with(parts, dir, options, Arc::default(), |_| {})
}

/// As [`save`]. `add_more` then adds events that are encoded with `classes`.
pub(crate) fn save_with(
    parts: Vec<(Segment, Trace)>,
    dir: &Path,
    options: &WriterOptions,
    classes: Arc<Classes>,
    add_more: impl FnOnce(&dyn Sink),
) -> Result<u64> {
    let Some((segment, trace)) = parts.first() else { return Ok(0) };
    let tables = Tables::new(&trace.spec, classes, timeline(segment, trace));
    let (mut header, mode) = (output::header(&trace.spec), trace.spec.settings.mode());
    let start = tables.timeline.start;
    (header.start_ts, header.epoch_offset_ns) = (start.anchor.ns, start.epoch_offset_ns);
    if segment.remains.is_some() {
        header.host = segment.base().postmortem.host();
    }
    let closing = parts.iter().all(|(segment, _)| !segment.is_in_use());
    let mut parts = parts.into_iter();
    // Before the folder is made, so that a failure leaves nothing.
    let mut batch = copy_batch(&mut parts, closing)?;
    let header = Header { closing, ..output::snapshot_header(&header) };
    let sink =
        SnapshotWriter::new(Writer::create(dir, header, Arc::clone(&tables.classes), options)?);
    while !batch.is_empty() {
        for (rings, snapshot) in batch {
            describe_remains(&rings.segment, &sink);
            Saver::of_snapshot(Arc::new(rings), &tables, snapshot).run(&sink);
        }
        batch = copy_batch(&mut parts, closing).inspect_err(|error| {
            let reason = format!("this snapshot lacks some processes: {error:#}");
            sink.account(Update::Gap(Gap::new(GapKind::SnapshotFailed, reason)));
            // The first failure is the one to report.
            _ = sink.finish();
        })?;
    }
    add_more(&sink);
    if mode != Mode::Overwrite {
        let warning =
            "a consumer may have saved some of these events in the trace's own folder too";
        sink.account(Update::Warning(warning.to_owned()));
    }
    sink.finish()
}

fn copy_batch(
    parts: &mut impl Iterator<Item = (Segment, Trace)>,
    is_closing: bool,
) -> Result<Vec<(Rings, Snapshot)>> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    while bytes < BATCH_BYTES
        && let Some((segment, Trace { slot, spec })) = parts.next()
    {
        let rings = Rings::new(Arc::new(segment), slot, &spec.settings)?;
        let snapshot = Snapshot::of(&rings);
        ensure!(rings.state().is_some(), "the trace was destroyed while it was being copied");
        // Its process has just ended, and its counts are in the closing snapshot for good.
        if !is_closing && rings.slot().has(SlotFlag::Concluded) {
            continue;
        }
        bytes += snapshot.bytes();
        batch.push((rings, snapshot));
    }
    Ok(batch)
}

/// Adds what only a dump or a core knows.
fn describe_remains(segment: &Segment, sink: &dyn Sink) {
    let (pid, Some(remains)) = (segment.pid, &segment.remains) else { return };
    for (tid, name) in remains.threads.iter().cloned() {
        sink.note(Entry::Thread { pid, tid, name });
    }
    if remains.is_cut {
        let kind = remains.kind.name();
        let reason = format!("the {kind} of process {pid} is cut off, so events may be missing");
        sink.account(Update::Gap(Gap::of_process(GapKind::FilesDamaged, pid, reason)));
    }
}

fn timeline(segment: &Segment, Trace { slot, spec }: &Trace) -> Timeline {
    // A reboot moves the wall clock's offset by at least the time that the machine had been up.
    const SAME_BOOT_NS: u64 = 10_000_000_000;
    let offset_change = spec.settings.epoch_offset_ns.abs_diff(clock::epoch_offset());
    let postmortem = &segment.base().postmortem;
    let is_readable_here = match segment.remains.as_ref().map(|remains| remains.kind) {
        None => true,
        Some(RemainsKind::Core) => postmortem.host() == output::header(spec).host,
        // It has an anchor from after its last event.
        Some(RemainsKind::Dump) => false,
    };
    if segment.is_in_use() || (is_readable_here && offset_change < SAME_BOOT_NS) {
        return Timeline::of(&spec.settings);
    }
    let [ticks, ns] = segment.base().slots[*slot].last_anchor.each_ref().map(|it| it.load(Relaxed));
    let mut later = vec![postmortem.first_anchor(), Anchor { ticks, ns }];
    later.extend(postmortem.latest_anchor());
    later.sort_by_key(|anchor| anchor.ns);
    Timeline::of_past_boot(&spec.settings, &later)
}
