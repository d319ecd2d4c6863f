//! Passes over a set of traces.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::ops::RangeInclusive;
use std::path::Path;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use ust_abi::filter::Expr;
use ust_abi::preload::FUNCTION_MARKERS;
use ust_ctf::{Event, Reader};
use ust_requests::{Spans, Tracked, Tracker, Unlinked};

use crate::calls::{Calls, CallsAs};
use crate::catalog::{Catalog, MarkerId};
use crate::limits::{Passed, SELECTED_REQUESTS, TooMany};
use crate::pairing::{Pair, Pairer, Pairings};
use crate::redaction::Redactor;
use crate::selection::{Selection, Selector};

/// Events between two reports of progress.
const STRIDE: u32 = 1 << 14;

/// Traces that can be read any number of times, with the same events each time.
pub struct Scan {
    source: Source,
    catalog: Rc<Catalog>,
    selection: Selection,
    limits_passed: BTreeSet<Passed>,
    unlinked: Unlinked,
}

struct Source {
    reader: Reader,
    catalog: Rc<Catalog>,
    calls: Calls,
    pairer: Pairer,
    redactor: Redactor,
    passes: u32,
    watcher: Box<dyn FnMut(u32, u64, u64)>,
}

/// What [`Scan::select_requests`] has found.
pub struct Found {
    /// Whether any request, or any event outside one, satisfies the condition.
    pub has_match: bool,
    /// The names of the spans that were taken for wrappers, and not for requests.
    pub wrappers: Vec<String>,
}

impl Scan {
    /// No pass shows the values of the fields that fit one of `redacted`.
    pub fn open(
        dirs: &[impl AsRef<Path>],
        pairs: &[Pair],
        redacted: &[String],
    ) -> Result<Self, ust_ctf::Error> {
        let reader = Reader::open(dirs)?;
        let pairer = Pairer::new(pairs, reader.classes());
        let redactor = Redactor::new(reader.classes().chain(pairer.classes()), redacted);
        let calls = Calls::default();
        let catalog = Rc::new(Catalog::new(&reader, &pairer, &calls, &redactor));
        let watcher = Box::new(|_, _, _| ());
        let source = Source {
            reader,
            catalog: Rc::clone(&catalog),
            calls,
            pairer,
            redactor,
            passes: 0,
            watcher,
        };
        Ok(Self {
            source,
            catalog,
            selection: Selection::default(),
            limits_passed: BTreeSet::new(),
            unlinked: Unlinked::new(),
        })
    }

    /// Tells `watcher` now and then the number of the pass, the bytes read and the bytes in all.
    pub fn watch(&mut self, watcher: impl FnMut(u32, u64, u64) + 'static) {
        self.source.watcher = Box::new(watcher);
    }

    pub fn reader(&self) -> &Reader {
        &self.source.reader
    }

    pub fn catalog(&self) -> Rc<Catalog> {
        Rc::clone(&self.catalog)
    }

    /// Finds out how the events of the pairs fit together. It comes before any other pass.
    pub fn survey_pairs(&mut self) -> &[(Pair, Pairings)] {
        let Source { reader, catalog, pairer, passes, watcher, .. } = &mut self.source;
        if !pairer.is_idle() {
            let Ok(()) = read_all::<Infallible>(reader, passes, watcher, |event| {
                pairer.survey(catalog.thread(&event), &event);
                Ok(())
            });
            pairer.finish_survey();
        }
        self.limits_passed.extend(pairer.has_given_up().then_some(Passed::OpenSpans));
        pairer.pairings()
    }

    /// Settles how later passes show the calls of instrumented functions. If there are any to be
    /// spans, it takes a pass, and the catalog gains their names.
    pub fn show_calls(&mut self, shown: CallsAs) {
        let Source { reader, catalog, calls, pairer, redactor, passes, watcher } = &mut self.source;
        *calls = Calls::new(reader, shown, catalog.class_count());
        if !calls.is_idle() {
            let Ok(()) = read_all::<Infallible>(reader, passes, watcher, |event| {
                calls.survey(catalog, &event);
                Ok(())
            });
            calls.finish_survey();
            *catalog = Rc::new(Catalog::new(reader, pairer, calls, redactor));
            self.catalog = Rc::clone(catalog);
        }
    }

    /// Whoever wants the events of calls gets the spans that are made of them too.
    pub fn select_markers(&mut self, is_wanted: impl Fn(&str) -> bool) {
        let mut markers = Vec::from_iter(self.catalog.markers().map(|it| is_wanted(it.1)));
        if FUNCTION_MARKERS.into_iter().any(is_wanted) {
            self.catalog.called_functions().for_each(|function| markers[function.index()] = true);
        }
        self.selection.markers = Some(markers);
    }

    pub fn is_selected(&self, marker: MarkerId) -> bool {
        self.selection.has_marker(marker)
    }

    /// Whether only some of a selected marker's events are selected.
    pub fn selects_part(&self) -> bool {
        self.selection.times.is_some() || self.selection.requests.is_some()
    }

    /// For each trace, the values of `ts` to select.
    pub fn select_times(&mut self, times: Vec<RangeInclusive<i128>>) {
        self.selection.times = Some(times);
    }

    /// Settles what a request is, and selects those that satisfy `condition`. Each span that fits one
    /// of `roots` begins a request; without those, wrappers are looked for. It takes a pass or two.
    pub fn select_requests(
        &mut self,
        condition: Option<&Expr>,
        roots: &[String],
    ) -> Result<Found, TooMany> {
        self.selection.grouping.roots = roots.to_vec();
        let (mut has_match, tracker) = self.find_matching(condition)?;
        // What `record --where` has kept may be a single request.
        if roots.is_empty() && self.reader().totals().requests.is_none() {
            self.selection.grouping.wrappers = tracker.wrappers();
        }
        self.unlinked = tracker.into_unlinked();
        let wrappers = self.selection.grouping.wrappers.clone();
        if !wrappers.is_empty() && condition.is_some() {
            has_match = self.find_matching(condition)?.0;
        }
        Ok(Found { has_match, wrappers })
    }

    fn find_matching(&mut self, condition: Option<&Expr>) -> Result<(bool, Tracker), TooMany> {
        let mut tracker = Tracker::new(self.selection.grouping.clone(), condition.cloned());
        let (mut wanted, mut has_match) = (HashSet::default(), false);
        // When each recording's last event was, and so for how long its unfinished spans have lasted.
        let mut ends = HashMap::default();
        self.source.read(|event| {
            let thread = self.catalog.thread(event);
            ends.insert(thread.process.recording, event.ts);
            if self.catalog.meaning(event).1.is_from_program() {
                let tracked = tracker.add(thread, event);
                let abandoned =
                    tracker.take_abandoned().into_iter().filter(|it| it.1).map(|it| it.0);
                has_match |= tracked.matches;
                if condition.is_some() {
                    wanted.extend(
                        tracked.request.filter(|_| tracked.matches).into_iter().chain(abandoned),
                    );
                }
            }
            if wanted.len() > SELECTED_REQUESTS { Err(TooMany) } else { Ok(()) }
        })?;
        wanted.extend(tracker.matching_so_far(|process| ends[&process.recording]));
        has_match |= !wanted.is_empty();
        self.note_limit(tracker.has_given_up().then_some(Passed::OpenSpans));
        self.selection.requests = condition.map(|condition| (condition.clone(), wanted));
        Ok((has_match, tracker))
    }

    /// Keeps a limit that an analysis has passed, if any, for the command to report.
    pub fn note_limit(&mut self, passed: Option<Passed>) {
        self.limits_passed.extend(passed);
    }

    pub fn note_open_spans<T>(&mut self, spans: &Spans<T>) {
        self.note_limit(spans.has_given_up().then_some(Passed::OpenSpans));
    }

    pub fn limits_passed(&self) -> impl Iterator<Item = Passed> {
        self.limits_passed.iter().copied()
    }

    /// Empty until a pass has followed the requests.
    pub fn unlinked(&self) -> &Unlinked {
        &self.unlinked
    }

    /// Gives `visit` each selected event in time order, until it fails.
    #[inline]
    pub fn try_pass<E>(&mut self, mut visit: impl FnMut(&Event) -> Result<(), E>) -> Result<(), E> {
        if self.selection.is_everything() {
            return self.source.read(visit);
        }
        let visit: &mut dyn FnMut(&Event) -> Result<(), E> = &mut visit;
        let mut selector = Selector::new(&self.selection, &self.catalog, false);
        self.source.read(|event| if selector.add(event).1 { visit(event) } else { Ok(()) })
    }

    #[inline]
    pub fn pass(&mut self, mut visit: impl FnMut(&Event)) {
        let Ok(()) = self.try_pass::<Infallible>(|event| {
            visit(event);
            Ok(())
        });
    }

    /// Gives `visit` every event, with its place in its request and whether it is selected.
    #[inline]
    pub fn track<E>(
        &mut self,
        mut visit: impl FnMut(&Event, &Tracked, bool) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut selector = Selector::new(&self.selection, &self.catalog, true);
        self.source.read(|event| {
            let (tracked, is_selected) = selector.add(event);
            visit(event, &tracked, is_selected)
        })?;
        self.unlinked = selector.tracker.map(Tracker::into_unlinked).unwrap_or_default();
        Ok(())
    }

    /// As [`Scan::try_pass`], with the events that are not selected too.
    pub fn try_pass_all<E>(&mut self, visit: impl FnMut(&Event) -> Result<(), E>) -> Result<(), E> {
        self.source.read(visit)
    }

    pub fn pass_all(&mut self, mut visit: impl FnMut(&Event)) {
        let Ok(()) = self.try_pass_all::<Infallible>(|event| {
            visit(event);
            Ok(())
        });
    }
}

impl Source {
    #[inline]
    fn read<E>(&mut self, mut visit: impl FnMut(&Event) -> Result<(), E>) -> Result<(), E> {
        let Self { reader, catalog, calls, pairer, redactor, passes, watcher } = self;
        if redactor.is_idle() && pairer.is_idle() && calls.is_idle() {
            return read_all(reader, passes, watcher, |event| visit(&event));
        }
        let visit: &mut dyn FnMut(&Event) -> Result<(), E> = &mut visit;
        let mut redact = |event: &Event| visit(&redactor.apply(event));
        pairer.rewind(catalog);
        let mut pair = |event: &Event| match pairer.is_idle() {
            true => redact(event),
            false => pairer.apply(catalog.thread(event), event, &mut redact),
        };
        calls.rewind(catalog);
        read_all(reader, passes, watcher, |event| match calls.is_idle() {
            true => pair(&event),
            false => calls.apply(catalog, &event, &mut pair),
        })
    }
}

#[inline]
fn read_all<E>(
    reader: &mut Reader,
    passes: &mut u32,
    watcher: &mut dyn FnMut(u32, u64, u64),
    mut visit: impl FnMut(Event) -> Result<(), E>,
) -> Result<(), E> {
    if *passes > 0 {
        reader.rewind();
    }
    *passes += 1;
    loop {
        for _ in 0..STRIDE {
            let Some(event) = reader.next_event() else { return Ok(()) };
            visit(event)?;
        }
        let (read, total) = reader.progress();
        watcher(*passes, read, total);
    }
}
