//! Follows the slowest spans into the other processes that worked on their requests.

use foldhash::{HashMap, HashSet};
use ust_ctf::{LateFields, Outcome, OwnedEvent};
use ust_requests::{Kind, SpanKey, caller_of};

use super::ranking::{Ranked, Ranking};
use crate::limits::{FOLLOWED_SPANS, Passed};
use crate::scan::Scan;

/// A request is followed through so many processes.
const MAX_HOPS: usize = 6;

pub struct Part {
    /// Its duration is 0 if it is unfinished.
    pub span: Ranked,
    pub begin: OwnedEvent,
    /// The ids of the spans directly within it, and of those in other processes that it has called.
    children: Vec<u64>,
    callees: Vec<u64>,
}

/// A call that took most of a span's excess time.
pub struct Hop<'a> {
    pub caller: &'a Part,
    pub callee: &'a Part,
    /// How long the span waited for this call and its others.
    pub ns: u64,
}

/// The slowest spans and their callers, with all that is within them in any process. By id, since an
/// id is all that a callee knows of its caller.
#[derive(Default)]
pub struct Parts(HashMap<u64, Part>);

impl Parts {
    /// It takes no pass if no span has a caller.
    pub fn gather(scan: &mut Scan, slowest: &[Ranked]) -> Self {
        let (catalog, mut parts) = (scan.catalog(), Self::default());
        let mut known = HashSet::from_iter(
            slowest.iter().flat_map(|it| [Some(it.key.id), it.caller]).flatten(),
        );
        // Where clocks differ, a callee may come before its caller, and is found only in the next pass.
        let passes = if catalog.has_many_hosts() { MAX_HOPS } else { 1 };
        for _ in (0..passes).filter(|_| catalog.has_traceparent() && !slowest.is_empty()) {
            let found = std::mem::take(&mut parts.0).len();
            parts.pass(scan, &known);
            known.extend(parts.0.keys());
            if parts.0.len() == found {
                break;
            }
        }
        scan.note_limit((parts.0.len() == FOLLOWED_SPANS).then_some(Passed::FollowedSpans));
        let links = parts.0.iter().map(|(&id, part)| {
            (part.span.ts, id, part.span.caller, part.begin.event().parent_id())
        });
        let mut links = Vec::from_iter(links);
        links.sort_unstable();
        for (_, id, caller, parent) in links {
            if let Some(above) = caller.or(parent).and_then(|above| parts.0.get_mut(&above)) {
                (if caller.is_some() { &mut above.callees } else { &mut above.children }).push(id);
            }
        }
        parts
    }

    fn pass(&mut self, scan: &mut Scan, known: &HashSet<u64>) {
        let (catalog, mut late_fields) = (scan.catalog(), LateFields::default());
        scan.pass_all(|event| {
            let ((marker, kind), Some(id)) = (catalog.meaning(event), event.span_id()) else {
                return;
            };
            if kind == Kind::Begin {
                let caller = caller_of(event).map(|it| it.caller.get());
                let is_known = |id: u64| known.contains(&id) || self.0.contains_key(&id);
                if (is_known(id) || caller.or(event.parent_id()).is_some_and(is_known))
                    && self.0.len() < FOLLOWED_SPANS
                {
                    let (ts, key) = (event.ts, SpanKey::of(catalog.thread(event), event));
                    let span = Ranked {
                        duration_ns: 0,
                        ts,
                        key,
                        marker,
                        outcome: Outcome::Ok,
                        trace_id: None,
                        caller,
                    };
                    let (children, callees) = Default::default();
                    self.0.insert(
                        id,
                        Part { span, begin: OwnedEvent::new(event), children, callees },
                    );
                }
            } else if let Some(part) = self.0.get_mut(&id) {
                match kind {
                    Kind::Late => late_fields.add(&mut part.begin, event),
                    _ => part.span.duration_ns = event.ts.saturating_sub(part.span.ts),
                }
            }
        });
    }

    /// Whether its caller is in the trace and waited for it, and so stands for it.
    pub fn is_awaited(&self, span: &Ranked) -> bool {
        let caller = span.caller.and_then(|caller| self.0.get(&caller));
        caller.is_some_and(|caller| caller.span.duration_ns >= span.duration_ns / 2)
    }

    /// The call that delayed the span, the call that delayed that callee, and so on.
    pub fn hops<'a>(
        &'a self,
        ranking: &'a Ranking,
        span: &Ranked,
    ) -> impl Iterator<Item = Hop<'a>> + use<'a> {
        let next = |hop: &Hop<'_>| self.hop(ranking, &hop.callee.span);
        std::iter::successors(self.hop(ranking, span), next).take(MAX_HOPS)
    }

    fn hop(&self, ranking: &Ranking, span: &Ranked) -> Option<Hop<'_>> {
        let delay = delay_within(ranking, span);
        let (mut family, mut calls) = (vec![self.0.get(&span.key.id)?], Vec::new());
        // Ids that have been tampered with could make a circle.
        for next in 0..self.0.len() {
            let Some(&caller) = family.get(next) else { break };
            family.extend(caller.children.iter().map(|child| &self.0[child]));
            for callee in caller.callees.iter().map(|callee| &self.0[callee]) {
                calls.push((
                    caller,
                    callee,
                    delay(&callee.span).min(caller.span.time().within(span.time()).ns()),
                ));
            }
        }
        // Of the calls that overlap, only the worst has delayed the span.
        calls.sort_by_key(|(_, callee, _)| (callee.span.key.process.recording, callee.span.ts));
        let (mut worst, mut until) = (Vec::<(&Part, &Part, u64)>::new(), (0, 0));
        for call in calls {
            let (recording, time) = (call.1.span.key.process.recording, call.1.span.time());
            match worst.last_mut() {
                Some(last) if (recording, time.start) < until => {
                    *last = std::cmp::max_by_key(*last, call, |it| it.2)
                }
                _ => worst.push(call),
            }
            until = until.max((recording, time.end));
        }
        let sum =
            |of: fn(&(&Part, &Part, u64)) -> u64| worst.iter().map(of).fold(0, u64::saturating_add);
        let &(caller, callee, _) = worst.iter().max_by_key(|call| call.2)?;
        let ns = sum(|call| call.1.span.duration_ns).min(span.duration_ns);
        (sum(|call| call.2) > delay(span) / 2).then_some(Hop { caller, callee, ns })
    }

    /// The innermost span within this one, in its own process, that has most of its excess time.
    pub fn innermost<'a>(&'a self, ranking: &Ranking, outer: &'a Part) -> &'a Part {
        let delay = delay_within(ranking, &outer.span);
        let worst_child = |part: &&Part| {
            let children = part.children.iter().map(|child| &self.0[child]);
            children
                .max_by_key(|it| delay(&it.span))
                .filter(|it| delay(&it.span) > delay(&outer.span) / 2)
        };
        std::iter::successors(Some(outer), worst_child).take(self.0.len()).last().unwrap_or(outer)
    }
}

/// How much a part of `span` has added to what is to be explained.
fn delay_within<'a>(ranking: &'a Ranking, span: &Ranked) -> impl Fn(&Ranked) -> u64 + use<'a> {
    let is_outlier = ranking.is_outlier(span);
    move |part| if is_outlier { ranking.excess_ns(part) } else { part.duration_ns }
}
