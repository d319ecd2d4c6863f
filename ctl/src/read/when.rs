//! A moment in a trace, as users type it.

use std::ops::RangeInclusive;
use std::str::FromStr;
use std::sync::Arc;

use jiff::civil;
use jiff::fmt::temporal::Pieces;
use ust_analysis::Catalog;
use ust_ctf::journal::Journal;

use crate::words;

#[derive(Clone, Copy, Debug)]
enum When {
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
        let wall = || parse_rfc3339(text).map(Self::Wall);
        monotonic().or_else(elapsed).or_else(wall).ok_or(
            "give a time from the trace's start (1.5s), an event's ts (@123456789), \
             or an RFC 3339 time (2030-01-31T12:00:00Z)",
        )
    }
}

/// Nanoseconds from the epoch. `jiff::Timestamp` would refuse 9999-12-31, which scripts use for
/// "never".
fn parse_rfc3339(text: &str) -> Option<i128> {
    let pieces = Pieces::parse(text).ok()?;
    let local = pieces.date().to_datetime(pieces.time()?);
    let since_epoch = local.duration_since(civil::date(1970, 1, 1).at(0, 0, 0, 0));
    Some(since_epoch.as_nanos() - i128::from(pieces.to_numeric_offset()?.seconds()) * 1_000_000_000)
}

#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct TimeRange {
    /// Begin at a time from the trace's start (1.5s), a ts (@123) or an RFC 3339 time
    #[arg(long, value_name = "WHEN")]
    since: Option<When>,
    /// End at this time, given in the same ways as for --since
    #[arg(long, value_name = "WHEN")]
    until: Option<When>,
}

impl TimeRange {
    pub fn is_given(self) -> bool {
        self.since.is_some() || self.until.is_some()
    }

    /// For each trace, the values of `ts` that are within it.
    pub fn windows(self, catalog: &Catalog) -> Vec<RangeInclusive<i128>> {
        let start = i128::from(catalog.start_wall_ns());
        let window = |journal: &Arc<Journal>| {
            let offset = i128::from(journal.header.epoch_offset_ns);
            let ts = |when| match when {
                When::Elapsed(ns) => start + i128::from(ns) - offset,
                When::Monotonic(ts) => ts.into(),
                When::Wall(ns) => ns - offset,
            };
            self.since.map_or(i128::MIN, ts)..=self.until.map_or(i128::MAX, ts)
        };
        catalog.journals().iter().map(window).collect()
    }
}
