//! Applies a filter to recorded events, which must come in time order. A span is judged as a whole.

use foldhash::HashMap;
use ust_abi::filter::Expr;
use ust_ctf::{Event, Outcome, Role};

use crate::condition::{Condition, Facts, Values};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Pass,
    Fail,
    /// The marker lacks the filter's fields, or the span's beginning was not seen.
    Exempt,
    /// The span's end will tell. Such spans are numbered from 0.
    Pending(u64),
}

struct OpenSpan {
    /// `None` if it is its thread's first and the filter needs an interval.
    values: Option<Values>,
    ts: u64,
    interval: Option<u64>,
    outcome: Outcome,
    verdict: Verdict,
    has_passed: bool,
}

pub struct Judge {
    condition: Condition,
    /// A span's verdict may change after its beginning.
    waits: bool,
    /// The first class of each name, since an interval is between hits of a marker.
    markers: HashMap<String, usize>,
    /// By process and span.
    spans: HashMap<(u32, u64), OpenSpan>,
    /// By process, thread and marker.
    last_hits: HashMap<(u32, u32, usize), u64>,
    has_forgotten: bool,
    /// How many spans have been [`Verdict::Pending`].
    pending: u64,
    settled: Option<u64>,
}

impl Judge {
    /// So many open spans, and so many threads' last hits, are remembered. Then it starts afresh.
    pub const MEMORY: usize = 1 << 18;

    /// `may_come_late` says whether a span may be given one of the filter's fields after its beginning.
    pub fn new(expr: Expr, may_come_late: bool) -> Self {
        let condition = Condition::strict(expr);
        let (markers, spans, last_hits) = Default::default();
        Self {
            waits: may_come_late || condition.names("duration") || condition.names("outcome"),
            condition,
            markers,
            spans,
            last_hits,
            has_forgotten: false,
            pending: 0,
            settled: None,
        }
    }

    /// Whether a verdict can be [`Verdict::Pending`].
    pub fn may_wait(&self) -> bool {
        self.waits
    }

    /// Whether it has passed [`Judge::MEMORY`], so that some verdicts lacked an earlier event.
    pub fn has_forgotten(&self) -> bool {
        self.has_forgotten
    }

    /// The number of the pending span that the last verdict settled, if any.
    pub fn settled(&self) -> Option<u64> {
        self.settled
    }

    /// A span's end gets the verdict on the whole span.
    pub fn judge(&mut self, event: &Event<'_>) -> Verdict {
        self.step(event).0
    }

    /// Whether the event passes, or is the first with which its span does.
    pub fn passes_first_time(&mut self, event: &Event<'_>) -> bool {
        self.step(event).1
    }

    /// The pending spans that have no end, each judged by what is known of it.
    pub fn unfinished(mut self) -> impl Iterator<Item = (u64, Verdict)> {
        let needs_end = ["duration", "outcome"];
        self.spans.into_values().filter_map(move |span| {
            let Verdict::Pending(number) = span.verdict else { return None };
            let needs = |name| span.values.iter().any(|it| self.condition.needs_fact(name, it));
            let cannot_pass = needs_end.into_iter().any(needs);
            Some((
                number,
                match span.test(&mut self.condition, Some(u64::MAX)) {
                    Verdict::Pass if cannot_pass => Verdict::Fail,
                    verdict => verdict,
                },
            ))
        })
    }

    fn step(&mut self, event: &Event<'_>) -> (Verdict, bool) {
        self.settled = None;
        let (key, role) = ((event.pid, event.span_id().unwrap_or(0)), event.class.role);
        if matches!(role, Role::Instant | Role::Begin) {
            return self.begin(key, event);
        }
        let Some(span) = self.spans.get_mut(&key) else {
            // A filter of variables alone needs nothing from the beginning.
            let values = self.condition.values_of(event);
            return (verdict(self.condition.test(&values, Facts::default())), false);
        };
        span.outcome = span.outcome.after(event);
        if role == Role::Late {
            span.values.iter_mut().for_each(|values| self.condition.add(event, values));
        }
        let now = span.test(&mut self.condition, (role == Role::End).then_some(event.ts));
        let is_first_pass = now == Verdict::Pass && !std::mem::replace(&mut span.has_passed, true);
        let verdict = match span.verdict {
            Verdict::Pending(number) if role == Role::End => {
                self.settled = Some(number);
                now
            }
            earlier => earlier,
        };
        if role == Role::End {
            self.spans.remove(&key);
        }
        (verdict, is_first_pass)
    }

    /// For an instant too.
    fn begin(&mut self, key: (u32, u64), event: &Event<'_>) -> (Verdict, bool) {
        if self.spans.len().max(self.last_hits.len()) >= Self::MEMORY {
            self.has_forgotten = true;
            (self.spans, self.last_hits) = Default::default();
        }
        let values = self.condition.values_of(event);
        let needs_interval = self.condition.needs_fact("interval", &values);
        let interval = needs_interval.then(|| self.interval_before(event)).flatten();
        // Whether it has the filter's other fields decides between failing and being exempt.
        let lacks_interval = needs_interval && interval.is_none() && {
            let duration = (event.class.role == Role::Begin).then_some(0);
            let facts = Facts { duration, interval: Some(0), ..Facts::default() };
            self.condition.test(&values, facts).is_some()
        };
        let mut span = OpenSpan {
            values: (!lacks_interval).then_some(values),
            ts: event.ts,
            interval,
            outcome: Outcome::Ok,
            verdict: Verdict::Exempt,
            has_passed: false,
        };
        span.verdict = span.test(&mut self.condition, None);
        span.has_passed = span.verdict == Verdict::Pass;
        if event.class.role == Role::Begin && self.waits {
            span.verdict = Verdict::Pending(self.pending);
            self.pending += 1;
        }
        let result = (span.verdict, span.has_passed);
        if event.class.role == Role::Begin {
            self.spans.insert(key, span);
        }
        result
    }

    fn interval_before(&mut self, event: &Event<'_>) -> Option<u64> {
        let name = &event.class.name;
        let known = self.markers.get(name).copied();
        let marker =
            known.unwrap_or_else(|| *self.markers.entry(name.clone()).or_insert(event.class_index));
        let last = self.last_hits.insert((event.pid, event.tid, marker), event.ts)?;
        Some(event.ts.saturating_sub(last))
    }
}

impl OpenSpan {
    fn test(&self, condition: &mut Condition, end: Option<u64>) -> Verdict {
        let Some(values) = &self.values else { return Verdict::Fail };
        let facts = Facts {
            duration: end.map(|end| end.saturating_sub(self.ts)),
            outcome: end.map(|_| self.outcome),
            interval: self.interval,
            ..Facts::default()
        };
        verdict(condition.test(values, facts))
    }
}

fn verdict(passes: Option<bool>) -> Verdict {
    passes.map_or(Verdict::Exempt, |passes| if passes { Verdict::Pass } else { Verdict::Fail })
}
