//! The second pass: follows the slowest spans, and their peers.

use foldhash::{HashMap, HashSet};
use ust_ctf::{Event, OwnedEvent};
use ust_requests::{Kind, SpanKey, Spans, Thread};

use super::breakdown::{Baseline, Breakdown};
use super::ranking::{Ranked, Ranking};
use super::report::{Clue, SlowSpan, Step, TimelineEntry, Usage};
use crate::catalog::{Catalog, MarkerId};
use crate::limits::{RANKED_DEPTH, TooDeep};
use crate::samples::Leaves;

/// The timelines share room for this many events.
const TIMELINE_EVENTS: usize = 100_000;
/// The work that any trace may take, however deep it is. It takes about a second.
const FREE_WORK: u64 = 1 << 23;

/// Any open span.
#[derive(Debug)]
struct Node {
    step: Step,
    since: u64,
    /// While a child is open, the time is the child's.
    open_children: u32,
    breakdown: Breakdown,
    /// In the order of [`Details::followed`].
    memberships: Vec<Membership>,
}

/// Says that an open span is one of the slowest, or lies within one.
#[derive(Clone, Copy, Debug)]
struct Membership {
    /// The slow span, as an index into [`Details::followed`].
    followed: usize,
    /// The depth of the events directly within the span.
    depth: usize,
    /// Where its begin is in the timeline.
    entry: Option<usize>,
}

impl Node {
    /// Adds the time since the span's last event to its current step.
    fn charge_until(&mut self, ts: u64) {
        if self.open_children == 0 {
            self.breakdown.add_time(self.step, ts.saturating_sub(self.since));
        }
        self.since = ts;
    }
}

/// What is gathered on one of the slowest spans.
#[derive(Debug)]
struct Followed {
    span: SlowSpan,
    thread: Thread,
    /// Whether anything outside the span has run on its thread, or it has left that thread.
    is_shared: bool,
    leaves: Leaves,
    /// The fields that have a clue already, by class index and field index.
    outlying: HashSet<(usize, usize)>,
    /// Set when the span ends.
    breakdown: Option<Breakdown>,
}

pub struct Details<'a> {
    catalog: &'a Catalog,
    ranking: &'a Ranking,
    /// The ranks of the slowest spans, by span and time of its begin.
    ranks: HashMap<(SpanKey, u64), usize>,
    spans: Spans<Node>,
    baselines: HashMap<MarkerId, Baseline>,
    followed: Vec<Followed>,
    /// The indices in `followed` of the spans that are open.
    active: Vec<usize>,
    /// How often an event or a step has been counted toward a span around it, and how often it may.
    work: u64,
    max_work: u64,
}

impl<'a> Details<'a> {
    /// Follows the first `limit` of the slowest.
    pub fn new(catalog: &'a Catalog, ranking: &'a Ranking, limit: usize) -> Self {
        let slowest = || ranking.slowest.iter().take(limit);
        let ranks = slowest().map(|ranked| (ranked.key, ranked.ts)).zip(0..).collect();
        let baselines = slowest().map(|ranked| (ranked.marker, Baseline::default())).collect();
        let (spans, followed, active) = Default::default();
        Self {
            catalog,
            ranking,
            ranks,
            spans,
            baselines,
            followed,
            active,
            work: 0,
            max_work: FREE_WORK,
        }
    }

    pub fn add(&mut self, event: &Event) -> Result<(), TooDeep> {
        self.follow(event);
        self.max_work += RANKED_DEPTH;
        if self.work > self.max_work { Err(TooDeep) } else { Ok(()) }
    }

    fn follow(&mut self, event: &Event) {
        let ((marker, kind), thread) = (self.catalog.meaning(event), self.catalog.thread(event));
        let owner = match kind {
            Kind::Instant | Kind::Begin => self.spans.enclosing(thread, event),
            Kind::End | Kind::Late => Some(SpanKey::of(thread, event)),
            Kind::Sample => None,
            _ => return,
        };
        let memberships =
            owner.and_then(|key| self.spans.get(key)).map(|span| span.data.memberships.clone());
        let memberships = memberships.unwrap_or_default();
        self.work += memberships.len() as u64;
        self.follow_thread(kind, thread, event, &memberships);
        if kind == Kind::End {
            return self.end(thread, event);
        }
        if let Some(node) =
            owner.filter(|_| kind != Kind::Late).and_then(|key| self.spans.data_mut(key))
        {
            node.charge_until(event.ts);
            node.breakdown.add_hit(marker);
            match kind {
                Kind::Begin => node.open_children += 1,
                _ => node.step.after = Some(marker),
            }
        }
        let within = |membership: Membership| {
            let entry = self.add_to_timeline(membership.followed, membership.depth, event);
            Membership { depth: membership.depth + 1, entry, ..membership }
        };
        let mut memberships: Vec<_> = memberships.into_iter().map(within).collect();
        if kind == Kind::Begin {
            if let Some(&rank) = self.ranks.get(&(SpanKey::of(thread, event), event.ts)) {
                memberships.push(Membership {
                    followed: self.begin_following(rank, thread, event),
                    depth: 0,
                    entry: None,
                });
            }
            let (step, breakdown) = (Step { span: marker, after: None }, Breakdown::default());
            let node = Node { step, since: event.ts, open_children: 0, breakdown, memberships };
            self.spans.begin(thread, event, node);
        }
    }

    /// Gives the event to the open slow spans that began on its thread.
    fn follow_thread(
        &mut self,
        kind: Kind,
        thread: Thread,
        event: &Event,
        memberships: &[Membership],
    ) {
        for &index in &self.active {
            let followed = &mut self.followed[index];
            if followed.thread == thread {
                if kind == Kind::Sample {
                    followed.leaves.add(event);
                }
                let is_outside =
                    memberships.binary_search_by_key(&index, |it| it.followed).is_err();
                followed.is_shared |= kind.is_from_program() && is_outside;
            }
        }
    }

    fn begin_following(&mut self, rank: usize, thread: Thread, begin: &Event) -> usize {
        let Ranked { duration_ns, marker, outcome, trace_id, .. } = self.ranking.slowest[rank];
        let durations = &self.ranking.names[marker.index()].durations;
        let span = SlowSpan {
            begin: OwnedEvent::new(begin),
            duration_ns,
            outcome,
            trace_id,
            typical_ns: self.ranking.names[marker.index()].typical_ns,
            peers: durations.count(),
            timeline: Vec::new(),
            omitted: 0,
            clues: Vec::new(),
            usage: None,
            rank,
        };
        let (index, leaves) = (self.followed.len(), Leaves::default());
        self.followed.push(Followed {
            span,
            thread,
            is_shared: false,
            leaves,
            outlying: HashSet::default(),
            breakdown: None,
        });
        self.active.push(index);
        self.note_outliers(index, begin);
        index
    }

    /// Adds an event to a slow span's timeline if there is room, and returns its index there.
    fn add_to_timeline(&mut self, followed: usize, depth: usize, event: &Event) -> Option<usize> {
        if self.followed[followed].breakdown.is_some() {
            return None;
        }
        let stands_out = self.note_outliers(followed, event);
        let span = &mut self.followed[followed].span;
        if span.timeline.len() >= (TIMELINE_EVENTS / self.ranks.len()).max(100) {
            span.omitted += 1;
            return None;
        }
        span.timeline.push(TimelineEntry {
            event: OwnedEvent::new(event),
            depth,
            duration_ns: None,
            stands_out,
        });
        Some(span.timeline.len() - 1)
    }

    /// Notes the first outlying value of each field. Returns whether the event has any.
    fn note_outliers(&mut self, followed: usize, event: &Event) -> bool {
        if self.ranking.names[self.catalog.meaning(event).0.index()].is_partial {
            return false;
        }
        let (Followed { span, outlying, .. }, mut stands_out) =
            (&mut self.followed[followed], false);
        for (field, outlier) in self.ranking.norms.outliers(event) {
            if outlying.insert((event.class_index, field)) {
                span.clues.push(Clue::Value { event: OwnedEvent::new(event), field, outlier });
            }
            stands_out = true;
        }
        stands_out
    }

    fn end(&mut self, thread: Thread, event: &Event) {
        let Some(span) = self.spans.end(thread, event) else { return };
        let (duration_ns, mut node) = (span.duration_until(event.ts), span.data);
        // A child that outlives the span never adds its breakdown, so its time counts as the
        // span's.
        node.open_children = 0;
        node.charge_until(event.ts);
        if let Some(baseline) = self.baselines.get_mut(&node.step.span) {
            baseline.add(&node.breakdown);
            self.work += node.breakdown.size() as u64;
        }
        for Membership { followed, depth, entry } in node.memberships {
            if depth == 0 {
                self.end_following(followed, node.breakdown.clone(), thread, event);
                continue;
            }
            if let Some(entry) = entry {
                self.followed[followed].span.timeline[entry].duration_ns = Some(duration_ns);
            }
            self.add_to_timeline(followed, depth - 1, event);
        }
        if let Some(parent) = span.parent.and_then(|key| self.spans.data_mut(key)) {
            parent.charge_until(event.ts);
            parent.open_children = parent.open_children.saturating_sub(1);
            parent.step.after = Some(node.step.span);
            parent.breakdown.add_child(node.breakdown);
        }
    }

    fn end_following(&mut self, index: usize, breakdown: Breakdown, thread: Thread, end: &Event) {
        self.active.retain(|&other| other != index);
        let followed = &mut self.followed[index];
        followed.breakdown = Some(breakdown);
        if followed.is_shared || followed.thread != thread {
            return;
        }
        let mut functions = Vec::from_iter(followed.leaves.by_function(self.catalog));
        functions.sort_by_key(|&(_, samples)| std::cmp::Reverse(samples));
        let counters = followed.span.begin.event().available_context().zip(end.available_context());
        let counters = counters.filter(|(before, after)| before.0 == after.0 && before.0 != "ip");
        let rise = |((name, before), (_, after)): ((&str, Option<u64>), (_, Option<u64>))| {
            (name.to_owned(), after.zip(before).map(|(after, before)| after.saturating_sub(before)))
        };
        followed.span.usage =
            Some(Usage { split: None, functions, counters: counters.map(rise).collect() });
    }

    pub fn finish(mut self) -> Vec<SlowSpan> {
        self.followed.sort_by_key(|followed| followed.span.rank);
        let with_clues = |Followed { mut span, breakdown, .. }| {
            let clues = self.baselines[&self.ranking.slowest[span.rank].marker]
                .clues(&breakdown?, |it| self.ranking.names[it.index()].is_partial);
            let rare_marker = |clue: &Clue| match *clue {
                Clue::RareEvent { marker, .. } => Some(marker),
                _ => None,
            };
            let rare: HashSet<_> = clues.iter().filter_map(rare_marker).collect();
            for entry in &mut span.timeline {
                entry.stands_out |= rare.contains(&self.catalog.meaning(&entry.event.event()).0);
            }
            span.clues.splice(..0, clues);
            Some(span)
        };
        self.followed.into_iter().filter_map(with_clues).collect()
    }
}
