//! The second pass: follows the slowest spans, and their peers.

use foldhash::HashMap;
use ust_ctf::Event;

use super::census::{Ranking, Suspect};
use super::ledger::{Baseline, Ledger};
use super::{Case, Clue, Moment, Step, Usage};
use crate::catalog::{Catalog, Kind, MarkerId, Thread};
use crate::kept::Kept;
use crate::samples::Leaves;
use crate::sched::Stopwatch;
use crate::spans::{SpanKey, Spans};

/// The timelines share room for this many events.
const MOMENTS: usize = 100_000;

/// Any open span.
#[derive(Debug)]
struct Node {
    step: Step,
    since: u64,
    /// While a child is open, the time is the child's.
    open_children: u32,
    ledger: Ledger,
    seats: Vec<Seat>,
}

/// A span's place in a suspect that it is, or is within.
#[derive(Clone, Copy, Debug)]
struct Seat {
    file: usize,
    /// The depth of the events directly within the span.
    depth: usize,
    /// Where its begin is in the timeline.
    moment: Option<usize>,
}

impl Node {
    fn settle(&mut self, ts: u64) {
        if self.open_children == 0 {
            self.ledger.spend(self.step, ts.saturating_sub(self.since));
        }
        self.since = ts;
    }
}

/// What is gathered on one suspect.
#[derive(Debug)]
struct File {
    rank: usize,
    case: Case,
    thread: Thread,
    /// Whether anything outside the span has run on its thread, or it has left that thread.
    is_shared: bool,
    stopwatch: Stopwatch,
    leaves: Leaves,
    /// Set when the span ends.
    ledger: Option<Ledger>,
}

pub struct Inquiry<'a> {
    catalog: &'a Catalog,
    ranking: &'a Ranking,
    /// The suspects' ranks, by span and time of its begin.
    ranks: HashMap<(SpanKey, u64), usize>,
    spans: Spans<Node>,
    baselines: HashMap<MarkerId, Baseline>,
    files: Vec<File>,
    /// The files whose spans are open.
    active: Vec<usize>,
}

impl<'a> Inquiry<'a> {
    pub fn new(catalog: &'a Catalog, ranking: &'a Ranking) -> Self {
        let suspects = || ranking.suspects.iter();
        let ranks = suspects().map(|suspect| (suspect.key, suspect.ts)).zip(0..).collect();
        let baselines = suspects().map(|suspect| (suspect.marker, Baseline::default())).collect();
        let (spans, files, active) = Default::default();
        Self { catalog, ranking, ranks, spans, baselines, files, active }
    }

    pub fn add(&mut self, event: &Event) {
        let ((marker, kind), thread) = (self.catalog.meaning(event), self.catalog.thread(event));
        let owner = match kind {
            Kind::Instant | Kind::Begin => self.spans.enclosing(thread, event),
            Kind::End => Some(SpanKey::of(thread, event)),
            Kind::Sample | Kind::SwitchOut | Kind::SwitchIn => None,
        };
        let seats = owner.and_then(|key| self.spans.get(key)).map(|span| span.data.seats.clone());
        let seats = seats.unwrap_or_default();
        self.follow_thread(kind, thread, event, &seats);
        if kind == Kind::End {
            return self.end(thread, event);
        }
        if let Some(node) = owner.and_then(|key| self.spans.data_mut(key)) {
            node.settle(event.ts);
            node.ledger.hit(marker);
            match kind {
                Kind::Begin => node.open_children += 1,
                _ => node.step.after = Some(marker),
            }
        }
        let within = |seat: Seat| {
            let moment = self.witness(seat.file, seat.depth, event);
            Seat { depth: seat.depth + 1, moment, ..seat }
        };
        let mut seats: Vec<_> = seats.into_iter().map(within).collect();
        if kind == Kind::Begin {
            if let Some(&rank) = self.ranks.get(&(SpanKey::of(thread, event), event.ts)) {
                seats.push(Seat {
                    file: self.open_file(rank, thread, event),
                    depth: 0,
                    moment: None,
                });
            }
            let (step, ledger) = (Step { span: marker, after: None }, Ledger::default());
            let node = Node { step, since: event.ts, open_children: 0, ledger, seats };
            self.spans.begin(thread, event, node);
        }
    }

    /// Gives the event to the open suspects that began on its thread.
    fn follow_thread(&mut self, kind: Kind, thread: Thread, event: &Event, seats: &[Seat]) {
        for &index in &self.active {
            let file = &mut self.files[index];
            if file.thread == thread {
                file.stopwatch.advance(kind, event);
                if kind == Kind::Sample {
                    file.leaves.add(event);
                }
                file.is_shared |= kind.is_from_program() && seats.iter().all(|it| it.file != index);
            }
        }
    }

    fn open_file(&mut self, rank: usize, thread: Thread, begin: &Event) -> usize {
        let Suspect { duration_ns, marker, .. } = self.ranking.suspects[rank];
        let durations = &self.ranking.names[marker.index()].durations;
        let case = Case {
            begin: Kept::new(begin),
            duration_ns,
            typical_ns: durations.quantile(0.5),
            peers: durations.count(),
            timeline: Vec::new(),
            omitted: 0,
            clues: Vec::new(),
            usage: None,
        };
        let (index, stopwatch, leaves) =
            (self.files.len(), Stopwatch::start(begin.ts), Leaves::default());
        self.files.push(File {
            rank,
            case,
            thread,
            is_shared: false,
            stopwatch,
            leaves,
            ledger: None,
        });
        self.active.push(index);
        self.judge_fields(index, begin);
        index
    }

    /// Adds an event to a suspect's timeline, and says where, if there is room.
    fn witness(&mut self, file: usize, depth: usize, event: &Event) -> Option<usize> {
        if self.files[file].ledger.is_some() {
            return None;
        }
        let is_odd = self.judge_fields(file, event);
        let case = &mut self.files[file].case;
        if case.timeline.len() >= (MOMENTS / self.ranks.len()).max(100) {
            case.omitted += 1;
            return None;
        }
        case.timeline.push(Moment { event: Kept::new(event), depth, duration_ns: None, is_odd });
        Some(case.timeline.len() - 1)
    }

    /// Notes the first odd value of each field. Returns whether the event has any.
    fn judge_fields(&mut self, file: usize, event: &Event) -> bool {
        let (clues, mut is_odd) = (&mut self.files[file].case.clues, false);
        for (field, oddity) in self.ranking.norms.oddities(event) {
            let is_known = |clue: &Clue| {
                matches!(clue, Clue::Value { event: known, field: same, .. }
                    if *same == field && known.event().class_index == event.class_index)
            };
            if !clues.iter().any(is_known) {
                clues.push(Clue::Value { event: Kept::new(event), field, oddity });
            }
            is_odd = true;
        }
        is_odd
    }

    fn end(&mut self, thread: Thread, event: &Event) {
        let Some(span) = self.spans.end(thread, event) else { return };
        let (duration_ns, mut node) = (span.duration_until(event.ts), span.data);
        // A child that outlives the span brings no ledger, so the time is the span's after all.
        node.open_children = 0;
        node.settle(event.ts);
        if let Some(baseline) = self.baselines.get_mut(&node.step.span) {
            baseline.add(&node.ledger);
        }
        if let Some(parent) = span.parent.and_then(|key| self.spans.data_mut(key)) {
            parent.settle(event.ts);
            parent.open_children = parent.open_children.saturating_sub(1);
            parent.step.after = Some(node.step.span);
            parent.ledger.absorb(&node.ledger);
        }
        for Seat { file, depth, moment } in node.seats {
            if depth == 0 {
                self.close_file(file, node.ledger.clone(), thread, event);
                continue;
            }
            if let Some(moment) = moment {
                self.files[file].case.timeline[moment].duration_ns = Some(duration_ns);
            }
            self.witness(file, depth - 1, event);
        }
    }

    fn close_file(&mut self, index: usize, ledger: Ledger, thread: Thread, end: &Event) {
        self.active.retain(|&other| other != index);
        let file = &mut self.files[index];
        file.ledger = Some(ledger);
        if file.is_shared || file.thread != thread {
            return;
        }
        let mut functions = Vec::from_iter(file.leaves.by_function(self.catalog));
        functions.sort_by_key(|&(_, samples)| std::cmp::Reverse(samples));
        let counters = file.case.begin.event().context().zip(end.context());
        let counters = counters.filter(|(before, after)| before.0 == after.0 && before.0 != "ip");
        let rise = |((name, before), (_, after)): ((&str, u64), (_, u64))| {
            (name.to_owned(), after.saturating_sub(before))
        };
        let split = self.catalog.has_switches().then_some(file.stopwatch.split);
        file.case.usage = Some(Usage { split, functions, counters: counters.map(rise).collect() });
    }

    pub fn finish(mut self) -> Vec<Case> {
        self.files.sort_by_key(|file| file.rank);
        let conclude = |File { rank, mut case, ledger, .. }| {
            let clues = self.baselines[&self.ranking.suspects[rank].marker].clues(&ledger?);
            for moment in &mut case.timeline {
                let own = self.catalog.meaning(&moment.event.event()).0;
                let names_it =
                    |it: &_| matches!(*it, Clue::RareEvent { marker, .. } if marker == own);
                moment.is_odd |= clues.iter().any(names_it);
            }
            case.clues.splice(..0, clues);
            Some(case)
        };
        self.files.into_iter().filter_map(conclude).collect()
    }
}
