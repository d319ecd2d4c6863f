//! `--where` on a running recording: keeps the requests that match, and counts the rest.

use std::collections::BTreeMap;

use foldhash::HashMap;
use ust_abi::filter::Expr;
use ust_ctf::Event;
use ust_ctf::account::{Requests, Update};
use ust_ctf::journal::Coverage;

use crate::assembler::{Assembler, Fate, MEMORY, Request};
use crate::kind::Kind;
use crate::surroundings::Surroundings;
use crate::thread::Thread;
use crate::tracker::{Ended, Grouping, Tracker};
use crate::type_check::TypeCheck;

/// How often the surroundings are gone through.
const RELEASE_NS: u64 = 300_000_000;

pub struct Keeper {
    tracker: Tracker,
    assembler: Assembler,
    outlet: Outlet,
    /// By class index, whether it is of the program's own markers.
    is_from_program: Vec<Option<bool>>,
    type_check: TypeCheck,
    suggests_grouping: bool,
    coverage: Vec<Coverage>,
    next_release: u64,
    /// The time of the program's latest event.
    latest: u64,
}

/// Takes what the assembler gives out.
#[derive(Default)]
struct Outlet {
    surroundings: Surroundings,
    counts: Counts,
}

/// Since the last update of the account.
#[derive(Default)]
struct Counts {
    requests: Requests,
    /// By class index.
    classes: Vec<Option<ClassCounts>>,
}

#[derive(Default)]
struct ClassCounts {
    marker: String,
    left_out: u64,
    given_up: u64,
    durations: HashMap<u64, u64>,
    failures: u64,
}

impl Keeper {
    /// Each span that fits one of `roots` begins a request.
    pub fn new(condition: Expr, roots: Vec<String>) -> Self {
        Self {
            type_check: TypeCheck::new(condition.clone()),
            suggests_grouping: roots.is_empty(),
            tracker: Tracker::new(Grouping { roots, ..Grouping::default() }, Some(condition)),
            assembler: Assembler::default(),
            outlet: Outlet::default(),
            is_from_program: Vec::new(),
            coverage: Vec::new(),
            next_release: 0,
            latest: 0,
        }
    }

    /// The program's events must come in time order. Here and below, `keep` is given the events that
    /// are kept, a request at a time.
    #[inline]
    pub fn add(&mut self, event: &Event, keep: &mut impl FnMut(&Event)) {
        if self.is_from_program.len() <= event.class_index {
            self.is_from_program.resize(event.class_index + 1, None);
        }
        let known = &mut self.is_from_program[event.class_index];
        let learn = || {
            self.type_check.add(event.class);
            Kind::of(event.class).is_from_program()
        };
        if !*known.get_or_insert_with(learn) {
            return self.outlet.surroundings.add(event);
        }
        if event.class.state {
            return self.add_state_event(event, keep);
        }
        self.latest = self.latest.max(event.ts);
        let period = self.outlet.counts.requests.period.get_or_insert(event.ts..event.ts);
        *period = period.start.min(event.ts)..period.end.max(event.ts);

        let tracked = self.tracker.add(Thread::of_live(event), event);
        for (request, matches) in self.tracker.take_abandoned() {
            self.assembler.abandon_span(request, event.ts);
            if matches {
                self.assembler.keep(request);
            }
        }
        if let Some(fate) = self.assembler.add(event, &tracked, event.ts) {
            self.outlet.counts.add(event, tracked.ended, fate);
        }
        self.assembler.release(event.ts, |request| self.outlet.take(request, keep));
        if self.assembler.is_full() {
            self.judge_open_spans(event.ts);
            self.assembler.make_room(|request| self.outlet.take(request, keep));
        }
    }

    /// Every trace has these. One may be far older than the trace, so its time is not of the period.
    #[cold]
    fn add_state_event(&mut self, event: &Event, keep: &mut impl FnMut(&Event)) {
        let tracked = self.tracker.add(Thread::of_live(event), event);
        if let Some(request) = tracked.request.filter(|_| tracked.matches) {
            self.assembler.keep(request);
        }
        keep(event);
    }

    /// What the sampler says that it has seen. The trace gets only the parts that it keeps.
    pub fn add_coverage(&mut self, coverage: Coverage) {
        self.outlet.surroundings.add_coverage(coverage);
    }

    fn judge_open_spans(&mut self, now: u64) {
        self.tracker.matching_so_far(|_| now).into_iter().for_each(|it| self.assembler.keep(it));
    }

    /// Says that all the program's events up to `now` have been added.
    pub fn advance(&mut self, now: u64, keep: &mut impl FnMut(&Event)) {
        self.assembler.release(now, |request| self.outlet.take(request, keep));
        let Outlet { surroundings, counts } = &mut self.outlet;
        if !surroundings.is_empty() && now >= self.next_release {
            self.next_release = now + RELEASE_NS;
            let oldest = self.assembler.oldest().unwrap_or(now);
            let visit = |event: &Event, fate| counts.keep_or_add(event, fate, keep);
            self.coverage.extend(surroundings.release(oldest, now, visit));
        }
    }

    /// Settles every request, those that are unfinished by what they have come to at `now`, or at the
    /// latest event if that is later.
    pub fn finish(&mut self, now: u64, keep: &mut impl FnMut(&Event)) {
        let now = now.max(self.latest);
        self.judge_open_spans(now);
        self.assembler.finish(now, |request| self.outlet.take(request, keep));
        let Outlet { surroundings, counts } = &mut self.outlet;
        self.coverage
            .extend(surroundings.finish(now, |event, fate| counts.keep_or_add(event, fate, keep)));
    }

    pub fn take_coverage(&mut self) -> Vec<Coverage> {
        std::mem::take(&mut self.coverage)
    }

    /// What the account has yet to be told.
    pub fn take_updates(&mut self, now: u64) -> Vec<Update> {
        let Counts { mut requests, classes } = std::mem::take(&mut self.outlet.counts);
        let (mut updates, mut left_out) = (Vec::new(), Vec::new());
        for counts in classes.into_iter().flatten() {
            let marker = || counts.marker.clone();
            for (&ns, &count) in &counts.durations {
                let durations: &mut BTreeMap<_, _> =
                    requests.durations.entry(marker()).or_default();
                *durations.entry(ns).or_default() += count;
            }
            if counts.failures > 0 {
                *requests.failures.entry(marker()).or_default() += counts.failures;
            }
            left_out.extend((counts.left_out > 0).then(|| (marker(), counts.left_out)));
            let events = counts.given_up;
            updates.extend((events > 0).then(|| Update::Lost {
                marker: marker(),
                events,
                ts: now,
            }));
        }
        if requests.given_up > 0 {
            updates.push(Update::Warning(format!(
                "the requests that were waiting for --where took {} MiB, so the largest were given up, and count as dropped",
                MEMORY >> 20
            )));
        }
        updates.extend(self.type_check.take_warning().map(Update::Warning));
        if self.suggests_grouping
            && let Some(wrapper) = self.tracker.wrappers_of_many().first()
        {
            self.suggests_grouping = false;
            updates.push(Update::Warning(format!(
                "--where takes all that is within {wrapper} for one request; if it holds many, name their span with --request"
            )));
        }
        if requests != Requests::default() || !left_out.is_empty() {
            updates.push(Update::Judged { requests, left_out });
        }
        updates
    }
}

impl Outlet {
    fn take(&mut self, request: Request<'_>, keep: &mut impl FnMut(&Event)) {
        let requests = &mut self.counts.requests;
        *match request.fate {
            Fate::Kept => &mut requests.kept,
            Fate::LeftOut => &mut requests.left_out,
            Fate::GivenUp => &mut requests.given_up,
        } += u64::from(request.is_new);
        if request.fate == Fate::Kept {
            if request.time.0 < request.time.1 && !self.surroundings.is_empty() {
                self.surroundings.keep(request.time);
            }
            request.events().for_each(|(event, _)| keep(&event));
        } else {
            request
                .events()
                .for_each(|(event, ended)| self.counts.add(&event, ended, request.fate));
        }
    }
}

impl Counts {
    fn keep_or_add(&mut self, event: &Event, fate: Fate, keep: &mut impl FnMut(&Event)) {
        if fate == Fate::Kept { keep(event) } else { self.add(event, None, fate) }
    }

    /// For an event that is not kept.
    #[inline]
    fn add(&mut self, event: &Event, ended: Option<Ended>, fate: Fate) {
        if self.classes.len() <= event.class_index {
            self.classes.resize_with(event.class_index + 1, || None);
        }
        let new = || ClassCounts { marker: event.class.name.clone(), ..ClassCounts::default() };
        let counts = self.classes[event.class_index].get_or_insert_with(new);
        *(if fate == Fate::GivenUp { &mut counts.given_up } else { &mut counts.left_out }) += 1;
        if let Some(Ended { duration_ns, outcome }) = ended {
            *counts.durations.entry(Requests::rounded(duration_ns)).or_default() += 1;
            counts.failures += u64::from(outcome.is_failure());
        }
    }
}
