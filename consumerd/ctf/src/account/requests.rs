//! What `record --where` has made of the requests.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::add_to;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Requests {
    pub kept: u64,
    pub left_out: u64,
    /// They were not judged, for lack of memory.
    pub given_up: u64,
    /// From the first event to the last, whether kept or not.
    pub period: Option<Range<u64>>,
    /// How long the spans that are not in the trace took. By marker, then by [`Requests::rounded`]
    /// nanoseconds, it is how many took that long.
    pub durations: BTreeMap<String, BTreeMap<u64, u64>>,
    /// By marker, how many of those ended in an error or a panic.
    pub failures: BTreeMap<String, u64>,
}

impl Requests {
    /// To within 2%, so that a marker has at most a few hundred different durations.
    pub fn rounded(ns: u64) -> u64 {
        let dropped_bits = ns.checked_ilog2().unwrap_or(0).saturating_sub(5);
        (ns >> dropped_bits << dropped_bits) + (1 << dropped_bits >> 1)
    }

    pub fn add(&mut self, other: &Self) {
        add_to(&mut self.kept, other.kept);
        add_to(&mut self.left_out, other.left_out);
        add_to(&mut self.given_up, other.given_up);
        let periods = self.period.take().into_iter().chain(other.period.clone());
        self.period = periods.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
        for (marker, &count) in &other.failures {
            add_to(self.failures.entry(marker.clone()).or_default(), count);
        }
        for (marker, durations) in &other.durations {
            let own = self.durations.entry(marker.clone()).or_default();
            durations.iter().for_each(|(&ns, &count)| add_to(own.entry(ns).or_default(), count));
        }
    }
}
