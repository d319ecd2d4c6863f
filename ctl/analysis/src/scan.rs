//! Passes over a set of traces.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::ops::RangeInclusive;
use std::path::Path;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use ust_abi::filter::Expr;
use ust_abi::preload::FUNCTION_MARKERS;
use ust_ctf::{Event, Reader, Times};
use ust_requests::{Kind, Spans, Tracked, Tracker, Unlinked};

use crate::calls::CallsAs;
use crate::catalog::{Catalog, MarkerId};
use crate::limits::{Passed, SELECTED_REQUESTS, TooMany};
use crate::look_back::LookBack;
use crate::pairing::{Pair, Pairings};
use crate::selection::{Selection, Selector};
use crate::source::Source;

/// Traces that can be read any number of times, with the same events each time.
pub struct Scan {
    source: Source,
    catalog: Rc<Catalog>,
    selection: Selection,
    reach: Reach,
    /// What a pass that follows requests reads, once that is known.
    tracked_times: Option<Vec<Times>>,
    limits_passed: BTreeSet<Passed>,
    unlinked: Unlinked,
}

/// How much of a trace a pass needs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    SelectedTime,
    /// Also all that comes before it.
    FromStart,
    Everything,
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
        let source = Source::new(Reader::open(dirs)?, pairs, redacted);
        Ok(Self {
            catalog: Rc::clone(&source.catalog),
            source,
            selection: Selection::default(),
            reach: Reach::SelectedTime,
            tracked_times: None,
            limits_passed: BTreeSet::new(),
            unlinked: Unlinked::new(),
        })
    }

    /// Tells `watcher` now and then the number of the pass, the bytes read and the bytes in all.
    pub fn watch(&mut self, watcher: impl FnMut(u32, u64, u64) + 'static) {
        self.source.passes.watcher = Box::new(watcher);
    }

    pub fn reader(&self) -> &Reader {
        &self.source.passes.reader
    }

    pub fn catalog(&self) -> Rc<Catalog> {
        Rc::clone(&self.catalog)
    }

    /// Finds out how the events of the pairs fit together. It comes before any other pass.
    pub fn survey_pairs(&mut self) -> &[(Pair, Pairings)] {
        self.source.survey_pairs();
        let pairer = &self.source.pairer;
        self.limits_passed.extend(pairer.has_given_up().then_some(Passed::OpenSpans));
        pairer.pairings()
    }

    /// Settles how later passes show the calls of instrumented functions. If there are any to be
    /// spans, it takes a pass, and the catalog gains their names.
    pub fn show_calls(&mut self, shown: CallsAs) {
        self.source.show_calls(shown);
        self.catalog = Rc::clone(&self.source.catalog);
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

    pub fn selects_requests(&self) -> bool {
        self.selection.requests.is_some()
    }

    /// For each trace, the values of `ts` to select.
    pub fn select_times(&mut self, times: Vec<RangeInclusive<i128>>) {
        let times = times.into_iter().map(|it| Times::clamped(*it.start(), *it.end()));
        self.selection.times = Some(times.collect());
    }

    /// For each trace, the values of `ts` that are selected.
    pub fn selected_times(&self) -> Vec<Times> {
        self.selection.times.clone().unwrap_or_else(|| self.source.all_times())
    }

    /// For a caller of [`Scan::track`] that uses events of other times than those selected.
    pub fn extend_reach(&mut self, reach: Reach) {
        self.reach = self.reach.max(reach);
    }

    /// What a pass must read to find the selected events.
    fn times_to_read(&self) -> Vec<Times> {
        let from_start = |times: Times| Times { since: 0, ..times };
        match if self.source.makes_spans() { Reach::Everything } else { self.reach } {
            Reach::SelectedTime => self.selected_times(),
            Reach::FromStart => self.selected_times().into_iter().map(from_start).collect(),
            Reach::Everything => self.source.all_times(),
        }
    }

    /// The same, for a pass that gives them their places in their requests too.
    fn times_to_track(&mut self) -> Vec<Times> {
        let times = self.times_to_read();
        if !self.catalog.has(Kind::Begin) || times.iter().all(|it| it.since == 0) {
            return times;
        }
        let found = self.tracked_times.get_or_insert_with(|| {
            let LookBack { times, is_enough } =
                LookBack::find(&mut self.source, &self.selection, &times);
            self.limits_passed.extend((!is_enough).then_some(Passed::LookBack));
            times
        });
        found.clone()
    }

    /// Settles what a request is, and selects those that satisfy `condition`. Each span that fits one
    /// of `roots` begins a request; without those, wrappers are looked for. It takes a pass or two.
    pub fn select_requests(
        &mut self,
        condition: Option<&Expr>,
        roots: &[String],
    ) -> Result<Found, TooMany> {
        self.selection.grouping.roots = roots.to_vec();
        self.extend_reach(Reach::FromStart);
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
        self.source.read(&self.source.all_times(), |event| {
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
        let times = self.times_to_read();
        if self.selection.is_everything() {
            return self.source.read(&times, visit);
        }
        let visit: &mut dyn FnMut(&Event) -> Result<(), E> = &mut visit;
        let mut selector = Selector::new(&self.selection, &self.catalog, false);
        self.source.read(&times, |event| if selector.add(event) { visit(event) } else { Ok(()) })
    }

    #[inline]
    pub fn pass(&mut self, mut visit: impl FnMut(&Event)) {
        let Ok(()) = self.try_pass::<Infallible>(|event| {
            visit(event);
            Ok(())
        });
    }

    /// As [`Scan::pass`], on all the CPUs. Each slice of time is added to a `new` result, and `join` gets
    /// those in time order. If this returns `None`, an ordinary pass must do the work from the start.
    pub(crate) fn pass_in_slices<T: Send>(
        &mut self,
        new: impl Fn() -> T + Sync,
        add: impl Fn(&mut T, &Event) + Sync,
        join: impl FnMut(T) -> Option<()>,
    ) -> Option<()> {
        if !self.source.is_plain() || self.selects_requests() {
            return None;
        }
        let (times, catalog, selection) = (self.selected_times(), &*self.catalog, &self.selection);
        let digest = |events: &mut ust_ctf::Merge<_>| {
            let mut result = new();
            let visit = |event: Event| {
                if selection.has_marker(catalog.meaning(&event).0) {
                    add(&mut result, &event);
                }
                Ok::<_, Infallible>(())
            };
            let Ok(()) = events.try_for_each(visit, |_| ());
            result
        };
        self.source.passes.read_slices(&times, digest, join)
    }

    /// Gives `visit` the selected events and some others, each with its place in its request and
    /// whether it is selected.
    #[inline]
    pub fn track<E>(
        &mut self,
        mut visit: impl FnMut(&Event, &Tracked, bool) -> Result<(), E>,
    ) -> Result<(), E> {
        let times = self.times_to_track();
        let mut selector = Selector::new(&self.selection, &self.catalog, true);
        self.source.read(&times, |event| {
            let is_selected = selector.add(event);
            visit(event, &selector.tracked, is_selected)
        })?;
        self.unlinked = selector.tracker.map(Tracker::into_unlinked).unwrap_or_default();
        Ok(())
    }

    /// As [`Scan::try_pass`], with the events that are not selected too.
    pub fn try_pass_all<E>(&mut self, visit: impl FnMut(&Event) -> Result<(), E>) -> Result<(), E> {
        self.source.read(&self.source.all_times(), visit)
    }

    pub fn pass_all(&mut self, mut visit: impl FnMut(&Event)) {
        let Ok(()) = self.try_pass_all::<Infallible>(|event| {
            visit(event);
            Ok(())
        });
    }
}
