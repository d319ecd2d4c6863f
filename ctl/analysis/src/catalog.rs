//! What the traces of a scan say of their markers, processes and threads.

use std::sync::Arc;

use foldhash::HashMap;
use ust_ctf::journal::{Header, Journal};
use ust_ctf::{Class, Event, Reader};
use ust_requests::{Kind, ProcessKey, Thread};

use crate::calls::{CallPart, Calls, Place};
use crate::pairing::Pairer;
use crate::redaction::Redactor;

/// A marker's name, as a small number. It spans all the sites and traces that use the name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct MarkerId(u32);

impl MarkerId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Debug, Default)]
pub struct Catalog {
    names: Vec<Arc<str>>,
    ids: HashMap<Arc<str>, MarkerId>,
    /// By [`Event::class_index`].
    meanings: Vec<(MarkerId, Kind)>,
    /// By [`Event::class_index`]. A class whose line in the journal is damaged is an empty one
    /// here.
    classes: Vec<Arc<Class>>,
    /// By [`Event::class_index`], for the classes that stand for calls.
    calls: Vec<Option<(CallPart, Place)>>,
    /// By [`Event::trace`].
    journals: Vec<Arc<Journal>>,
    /// For each trace, the index of the first trace of its recording, and its header's `epoch_offset_ns`.
    recordings: Vec<(u32, i64)>,
    /// The traces of each recording, by its number.
    traces: HashMap<u32, Vec<usize>>,
    has_many_hosts: bool,
}

impl Catalog {
    pub(crate) fn new(
        reader: &Reader,
        pairer: &Pairer,
        calls: &Calls,
        redactor: &Redactor,
    ) -> Self {
        let mut catalog = Self::default();
        for (index, meaning) in calls.meanings() {
            catalog.calls.resize(index, None);
            catalog.calls.push(Some(meaning));
        }
        for (index, class) in reader.classes().chain(pairer.classes()).chain(calls.classes()) {
            let class = redactor.class(index).unwrap_or(class);
            let marker = catalog.intern(&class.name);
            catalog.meanings.resize(index, Default::default());
            catalog.meanings.push((marker, Kind::of(class)));
            catalog.classes.resize_with(index, Arc::default);
            catalog.classes.push(Arc::clone(class));
        }
        // A marker that lost every hit has no class.
        for name in reader.totals().by_marker.keys() {
            catalog.intern(name);
        }
        let mut firsts = HashMap::default();
        for (trace, index) in reader.traces().iter().zip(0..) {
            let first = firsts.entry(trace.journal.header.recording).or_insert(index);
            catalog.recordings.push((*first, trace.journal.header.epoch_offset_ns));
            catalog.traces.entry(*first).or_default().push(index as usize);
            catalog.journals.push(Arc::clone(&trace.journal));
        }
        catalog.has_many_hosts =
            catalog.journals.windows(2).any(|pair| pair[0].header.host != pair[1].header.host);
        catalog
    }

    fn intern(&mut self, name: &str) -> MarkerId {
        *self.ids.entry(name.into()).or_insert_with_key(|name| {
            self.names.push(Arc::clone(name));
            MarkerId(self.names.len() as u32 - 1)
        })
    }

    #[inline]
    pub fn meaning(&self, event: &Event) -> (MarkerId, Kind) {
        self.meanings[event.class_index]
    }

    /// For an event that stands for a call: which part of it, and where its function is.
    #[inline]
    pub fn call(&self, event: &Event) -> Option<(CallPart, Place)> {
        *self.calls.get(event.class_index)?
    }

    /// The markers that are the names of called functions.
    pub fn called_functions(&self) -> impl Iterator<Item = MarkerId> {
        self.calls.iter().zip(&self.meanings).filter_map(|(call, meaning)| call.map(|_| meaning.0))
    }

    /// An id for the span with this `ordinal`, among those that a reader makes with the top three
    /// `bits`. Trace ids come from span ids, so those of two recordings must differ.
    #[inline]
    pub(crate) fn made_span_id(&self, bits: u64, ordinal: u64) -> u64 {
        let first = self.journals.first().map_or(0, |it| it.header.recording.as_u64_pair().1 << 4);
        bits | ((first >> 4) + ordinal)
    }

    /// How many class indexes are in use.
    pub(crate) fn class_count(&self) -> usize {
        self.classes.len()
    }

    /// The event's class, for longer than the event lives.
    pub fn class(&self, event: &Event) -> &Class {
        &self.classes[event.class_index]
    }

    #[inline]
    pub fn thread(&self, event: &Event) -> Thread {
        let process = ProcessKey { recording: self.recording(event.trace), pid: event.pid };
        Thread { process, tid: event.tid }
    }

    pub fn name(&self, marker: MarkerId) -> &str {
        &self.names[marker.index()]
    }

    /// Every marker, in the order of its [`MarkerId::index`].
    pub fn markers(&self) -> impl ExactSizeIterator<Item = (MarkerId, &str)> {
        self.names.iter().enumerate().map(|(index, name)| (MarkerId(index as u32), &**name))
    }

    /// Every class, with its marker.
    pub fn classes(&self) -> impl Iterator<Item = (MarkerId, &Arc<Class>)> {
        let markers = self.meanings.iter().map(|&(marker, _)| marker);
        // This leaves out the stand-ins for damaged classes.
        markers.zip(&self.classes).filter(|(marker, class)| class.name == self.name(*marker))
    }

    /// Whether the traces know events of this kind.
    pub fn has(&self, kind: Kind) -> bool {
        self.meanings.iter().any(|meaning| meaning.1 == kind)
    }

    /// Whether some span may continue the request of another process.
    pub fn has_traceparent(&self) -> bool {
        let has_field =
            |class: &Class| class.fields.iter().any(|it| it.name == ust_abi::traceparent::FIELD);
        self.classes.iter().any(|class| class.role == ust_ctf::Role::Begin && has_field(class))
    }

    /// Whether waits were found by polling, for lack of perf events.
    pub fn has_proc_polling(&self) -> bool {
        self.coverage().any(|it| it.waits && !it.switches)
    }

    /// What each sampler could see.
    pub fn coverage(&self) -> impl DoubleEndedIterator<Item = &ust_ctf::journal::Coverage> {
        self.journals().iter().flat_map(|journal| journal.coverage.values())
    }

    pub fn has_switches(&self) -> bool {
        self.has(Kind::SwitchOut) || self.has(Kind::SwitchIn)
    }

    /// By [`Event::trace`].
    pub fn journals(&self) -> &[Arc<Journal>] {
        &self.journals
    }

    /// The number that [`ProcessKey::recording`] has in a trace.
    #[inline]
    pub fn recording(&self, trace: usize) -> u32 {
        self.recordings[trace].0
    }

    pub fn header(&self, process: ProcessKey) -> &Header {
        &self.journals[process.recording as usize].header
    }

    #[inline]
    pub fn wall_ns(&self, event: &Event) -> i64 {
        self.recordings[event.trace].1.wrapping_add_unsigned(event.ts)
    }

    /// When the first of the recordings began, on the wall clock.
    pub fn start_wall_ns(&self) -> i64 {
        let starts = self.journals.iter().map(|it| it.header.wall_ns(it.header.start_ts));
        starts.min().unwrap_or_default()
    }

    pub fn has_many_hosts(&self) -> bool {
        self.has_many_hosts
    }

    pub fn process_name(&self, process: ProcessKey) -> Option<&str> {
        self.latest(process, |journal| journal.processes.get(&process.pid))
    }

    pub fn thread_name(&self, Thread { process, tid }: Thread) -> Option<&str> {
        self.latest(process, |journal| journal.threads.get(&(process.pid, tid)))
    }

    fn latest<'a>(
        &'a self,
        process: ProcessKey,
        name: impl Fn(&'a Journal) -> Option<&'a String>,
    ) -> Option<&'a str> {
        let mut traces = self.traces.get(&process.recording)?.iter().rev();
        traces.find_map(|&trace| name(&self.journals[trace])).map(String::as_str)
    }
}
