//! A moment in a trace, as users type it.

use std::ops::RangeInclusive;
use std::str::FromStr;

use chrono::DateTime;
use ust_analysis::Catalog;

use crate::words;

#[derive(Clone, Copy, Debug)]
pub enum When {
    /// Nanoseconds from the start of the first recording.
    Elapsed(u64),
    /// An event's `ts`.
    Monotonic(u64),
    /// Nanoseconds from the epoch.
    Wall(i128),
}

impl FromStr for When {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let monotonic = || text.strip_prefix('@')?.parse().ok().map(Self::Monotonic);
        let elapsed = || words::time(text).ok().map(|time| Self::Elapsed(time.as_nanos() as u64));
        let wall = || {
            let time = DateTime::parse_from_rfc3339(text).ok()?;
            let nanos = i128::from(time.timestamp_subsec_nanos());
            Some(Self::Wall(i128::from(time.timestamp()) * 1_000_000_000 + nanos))
        };
        monotonic().or_else(elapsed).or_else(wall).ok_or(
            "give a time from the trace's start (1.5s), an event's ts (@123456789), \
             or an RFC 3339 time (2030-01-31T12:00:00Z)",
        )
    }
}

/// For each trace, the values of `ts` from `since` to `until`.
pub fn windows(
    catalog: &Catalog,
    since: Option<When>,
    until: Option<When>,
) -> Vec<RangeInclusive<i128>> {
    let start = i128::from(catalog.start_wall_ns());
    let window = |journal: &ust_ctf::journal::Journal| {
        let offset = i128::from(journal.header.epoch_offset_ns);
        let ts = |when| match when {
            When::Elapsed(ns) => start + i128::from(ns) - offset,
            When::Monotonic(ts) => ts.into(),
            When::Wall(ns) => ns - offset,
        };
        since.map_or(i128::MIN, ts)..=until.map_or(i128::MAX, ts)
    };
    catalog.journals().iter().map(window).collect()
}
