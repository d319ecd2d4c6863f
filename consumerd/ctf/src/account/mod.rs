//! What became of the hits that are not in a trace's streams.
//!
//! Each of them is either counted here, or explained by a [`Gap`]. The recorder changes the account
//! by [`Update`]s, and stores it whole. Every summary and warning is made from it.

mod contents;
mod gap;
mod periods;
mod requests;

use std::collections::BTreeMap;
use std::io::{ErrorKind, Read};
use std::ops::Range;
use std::path::Path;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub(crate) use self::contents::Contents;
use self::gap::Gaps;
pub use self::gap::{Gap, GapKind};
pub(crate) use self::periods::Periods;
pub use self::requests::Requests;
use crate::error::{Doing, Error};
use crate::file::open_regular;
use crate::layout::ACCOUNT;
use crate::packet::{Producer, Source};

/// Takes the counts whose marker is not known.
pub const UNKNOWN_MARKER: &str = "ust/(unknown)";
/// No stored account is longer.
pub(crate) const MAX_LEN: u64 = 32 << 20;
const MAX_WARNINGS: usize = 50;

/// Hits of a marker that are not in the streams.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    #[serde(skip_serializing_if = "is_default")]
    pub dropped: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub filtered: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub thinned: u64,
}

impl Tally {
    pub fn of_dropped(dropped: u64) -> Self {
        Self { dropped, ..Self::default() }
    }
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.dropped = self.dropped.saturating_add(other.dropped);
        self.filtered = self.filtered.saturating_add(other.filtered);
        self.thinned = self.thinned.saturating_add(other.thinned);
    }
}

/// By marker.
pub type Tallies = BTreeMap<String, Tally>;

#[derive(Clone, Debug, PartialEq)]
pub enum Update {
    /// The recorder has begun to follow a process's segment. Until it has [`Left`](Self::Left), the
    /// segment may hold hits that the trace lacks.
    Joined {
        producer: Producer,
        pid: u32,
        is_forked: bool,
    },
    /// All that the producer has counted since it began. The drops that are new happened `during`
    /// this time.
    Tallies {
        producer: Producer,
        tallies: Tallies,
        during: Range<u64>,
    },
    /// Events that reached a ring and not the streams. They count as dropped.
    Lost {
        marker: String,
        events: u64,
        ts: u64,
    },
    /// What `--where` has done since the last such update. The events that it has left out count
    /// as filtered, and are given by marker.
    Judged {
        requests: Requests,
        left_out: Vec<(String, u64)>,
    },
    /// Events that the source overwrote before the first one in this snapshot.
    Overwritten {
        source: Source,
        events: u64,
    },
    /// The recorder follows the segment no longer. Meanwhile its process forked so many `children`,
    /// each of which should have joined.
    Left {
        producer: Producer,
        children: u64,
        how: Departure,
    },
    Gap(Gap),
    /// Something that readers should know, although no hit is missing for it.
    Warning(String),
}

/// The state in which a recorder leaves a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Departure {
    /// The trace is still running there, for another recorder to continue.
    Running,
    /// All its hits are accounted for. A later run or another snapshot may repeat its counts, so
    /// they are kept apart.
    Saved,
    /// All its hits are accounted for, and nothing will mention it again.
    Ended,
}

/// Whether a producer may have hits that the trace knows nothing of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ProducerState {
    Running,
    Saved,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ProducerAccount {
    #[serde(skip_serializing_if = "is_default")]
    pub pid: u32,
    /// `None` for a producer that was only copied, or that is no segment.
    #[serde(skip_serializing_if = "is_default")]
    pub state: Option<ProducerState>,
    #[serde(skip_serializing_if = "is_default")]
    pub tallies: Tallies,
    #[serde(skip_serializing_if = "is_default")]
    pub overwritten: BTreeMap<Source, u64>,
}

/// A child tells its parent's segment that it exists, even if it cannot reach the recorder. So
/// children that are missing show as the difference between `forked` and `forked_and_joined`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
struct Processes {
    joined: u64,
    forked: u64,
    forked_and_joined: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Account {
    /// `None` until the trace is closed, so a crash cannot leave one that looks whole.
    pub(crate) closed: Option<Contents>,
    pub(crate) producers: BTreeMap<Producer, ProducerAccount>,
    /// The counts that belong to none of `producers`. Those of a producer that ends move here,
    /// which keeps the account small however many processes come and go.
    pub(crate) tallies: Tallies,
    pub(crate) overwritten: u64,
    /// `--max-size` has deleted chunks. Their events count as overwritten.
    pub(crate) has_evicted: bool,
    /// The counts of living producers were added to the rest, to save room.
    pub(crate) is_abridged: bool,
    /// In a closing snapshot: the latest earlier one that tells of processes or gaps which this does not.
    #[serde(skip_serializing_if = "is_default")]
    pub predecessor: Option<Uuid>,
    /// In a closing snapshot: it has a process that has ended, which no later one will mention.
    #[serde(skip_serializing_if = "is_default")]
    pub has_ended_process: bool,
    /// Only in a trace that was recorded with `--where`.
    #[serde(skip_serializing_if = "is_default")]
    pub requests: Option<Requests>,
    processes: Processes,
    pub(crate) drop_periods: Periods,
    gaps: Gaps,
    warnings: Vec<String>,
    /// Changes with each update.
    #[serde(skip)]
    pub(crate) revision: u64,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn dropped_in(tallies: &Tallies) -> u64 {
    tallies.values().fold(0, |sum, tally| sum.saturating_add(tally.dropped))
}

fn add_to(count: &mut u64, more: u64) {
    *count = count.saturating_add(more);
}

impl Account {
    /// A trace whose writer was killed before it stored an account has an empty one.
    pub fn load(dir: &Path) -> Result<Self, Error> {
        let path = dir.join(ACCOUNT);
        let file = match open_regular(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::default()),
            opened => opened.doing("read", &path)?,
        };
        let mut text = Vec::new();
        file.take(MAX_LEN).read_to_end(&mut text).doing("read", &path)?;
        serde_json::from_slice(&text).map_err(std::io::Error::other).doing("read", &path)
    }

    pub fn apply(&mut self, update: Update) {
        self.revision += 1;
        match update {
            Update::Joined { producer, pid, is_forked } => {
                let own = self.producers.entry(producer).or_default();
                (own.pid, own.state) = (pid, Some(ProducerState::Running));
                add_to(&mut self.processes.joined, 1);
                add_to(&mut self.processes.forked_and_joined, is_forked.into());
            }
            Update::Tallies { producer, tallies, during } => {
                let own = &mut self.producers.entry(producer).or_default().tallies;
                let new_drops = dropped_in(&tallies).saturating_sub(dropped_in(own));
                *own = tallies;
                self.drop_periods.add(during, new_drops);
            }
            Update::Lost { marker, events, ts } => {
                *self.tallies.entry(marker).or_default() += Tally::of_dropped(events);
                self.drop_periods.add(ts..ts, events);
            }
            Update::Judged { requests, left_out } => {
                self.requests.get_or_insert_default().add(&requests);
                for (marker, events) in left_out {
                    add_to(&mut self.tallies.entry(marker).or_default().filtered, events);
                }
            }
            Update::Overwritten { source, events } => {
                let own = self.producers.entry(source.producer()).or_default();
                add_to(own.overwritten.entry(source).or_default(), events);
            }
            Update::Left { producer, children, how } => {
                add_to(&mut self.processes.forked, children);
                let state = &mut self.producers.entry(producer).or_default().state;
                match how {
                    Departure::Running => *state = Some(ProducerState::Running),
                    Departure::Ended if state.is_some() => self.fold(producer),
                    // One that has ended may have joined an earlier snapshot, whose readers must learn
                    // what became of it.
                    Departure::Saved | Departure::Ended => *state = Some(ProducerState::Saved),
                }
            }
            Update::Gap(gap) => self.gaps.add(gap),
            Update::Warning(text) => {
                let text = gap::shortened(text);
                if self.warnings.len() < MAX_WARNINGS && !self.warnings.contains(&text) {
                    self.warnings.push(text);
                }
            }
        }
    }

    /// Counts events that `--max-size` has deleted. In a snapshot they stay with their source,
    /// since another snapshot may hold them.
    pub(crate) fn evict(&mut self, source: Source, events: u64, is_snapshot: bool) {
        self.revision += 1;
        self.has_evicted = true;
        let count = match self.producers.get_mut(&source.producer()).filter(|_| is_snapshot) {
            Some(own) => own.overwritten.entry(source).or_default(),
            None => &mut self.overwritten,
        };
        add_to(count, events);
    }

    fn fold(&mut self, producer: Producer) {
        let Some(own) = self.producers.remove(&producer) else { return };
        for (marker, tally) in own.tallies {
            *self.tallies.entry(marker).or_default() += tally;
        }
        own.overwritten.into_values().for_each(|events| add_to(&mut self.overwritten, events));
    }

    /// The `predecessor` of the closing snapshot that follows this account's, whose id is `own`.
    pub fn next_predecessor(&self, own: Uuid) -> Option<Uuid> {
        if self.has_ended_process || !self.gaps().is_empty() { Some(own) } else { self.predecessor }
    }

    /// The account of the closing snapshot that follows this one's, whose id is `own`. It takes over
    /// the counts of processes, since a parent may leave in a later snapshot than its children joined.
    pub fn successor(&mut self, own: Uuid) -> Self {
        let processes = std::mem::take(&mut self.processes);
        Self { processes, predecessor: self.next_predecessor(own), ..Self::default() }
    }

    pub fn dropped(&self) -> u64 {
        let own = self.producers.values().map(|producer| dropped_in(&producer.tallies));
        own.fold(dropped_in(&self.tallies), u64::saturating_add)
    }

    /// Those that are certain already, while the trace is being recorded.
    pub fn reported_gaps(&self) -> Vec<Gap> {
        self.gaps.list()
    }

    /// Those that show once every producer has left, in the counts of processes.
    pub fn family_gaps(&self) -> Vec<Gap> {
        let Processes { joined, forked, forked_and_joined } = self.processes;
        let explained = forked_and_joined.saturating_add(self.gaps.count(GapKind::ProcessMissed));
        let mut gaps = Vec::new();
        if forked > explained {
            gaps.push(Gap::unreached_children(forked - explained));
        }
        if joined > 0 && joined == forked_and_joined {
            let reason = "the process that began the trace ended before a recorder reached it";
            gaps.push(Gap::new(GapKind::ProcessMissed, reason));
        }
        gaps
    }

    /// All that it would have if it were closed now.
    pub fn gaps(&self) -> Vec<Gap> {
        let unfinished = self.running_pids().map(Gap::unfinished_process);
        self.reported_gaps().into_iter().chain(self.family_gaps()).chain(unfinished).collect()
    }

    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Beside those in `overwritten`.
    pub(crate) fn overwritten_by_source(&self) -> impl Iterator<Item = (Source, u64)> {
        let counts = self.producers.values().flat_map(|own| &own.overwritten);
        counts.map(|(&source, &events)| (source, events))
    }

    /// The processes in which the trace is running.
    pub(crate) fn running_pids(&self) -> impl Iterator<Item = u32> {
        let is_running = |own: &&ProducerAccount| own.state == Some(ProducerState::Running);
        self.producers.values().filter(is_running).map(|own| own.pid)
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("an account is plain data")
    }

    /// As [`Account::encode`], in at most `room` bytes if that can be done. It gives up detail to
    /// fit, and keeps the totals and the kinds of the gaps.
    pub(crate) fn encode_within(&self, room: u64) -> Vec<u8> {
        let mut text = self.encode();
        for kept in [1000, 100, 10, 1] {
            if text.len() as u64 > room {
                text = self.abridged(kept).encode();
            }
        }
        text
    }

    /// With no producers, and at most `kept` markers, warnings, and gaps of each kind.
    fn abridged(&self, kept: usize) -> Self {
        let mut short = Self { is_abridged: true, ..self.clone() };
        if self.closed.is_some() {
            self.running_pids().for_each(|pid| short.gaps.add(Gap::unfinished_process(pid)));
        }
        self.producers.keys().for_each(|&producer| short.fold(producer));
        let mut markers = Vec::from_iter(std::mem::take(&mut short.tallies));
        markers.sort_by_key(|(_, tally)| std::cmp::Reverse((tally.dropped, tally.filtered)));
        for (rank, (marker, tally)) in markers.into_iter().enumerate() {
            let marker = if rank < kept { marker } else { UNKNOWN_MARKER.to_owned() };
            *short.tallies.entry(marker).or_default() += tally;
        }
        if let Some(requests) = &mut short.requests {
            (requests.durations, requests.failures) = Default::default();
        }
        short.gaps.keep_first(kept);
        short.warnings.truncate(kept);
        short
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn join(account: &mut Account, id: u32, is_forked: bool) -> Producer {
        let producer = Producer::from_key(id.into());
        account.apply(Update::Joined { producer, pid: id, is_forked });
        producer
    }

    fn count(account: &mut Account, producer: Producer, marker: &str, dropped: u64) {
        let tallies = Tallies::from([(marker.to_owned(), Tally::of_dropped(dropped))]);
        account.apply(Update::Tallies { producer, tallies, during: 0..1 });
    }

    #[test]
    fn it_stays_small_however_many_processes_come_and_go() {
        let mut account = Account::default();
        let master = join(&mut account, 1, false);
        for id in 2..10_002 {
            let producer = join(&mut account, id, true);
            count(&mut account, producer, "a/b", 1);
            count(&mut account, producer, "a/b", 3);
            account.apply(Update::Left { producer, children: 0, how: Departure::Ended });
        }
        account.apply(Update::Left { producer: master, children: 10_002, how: Departure::Ended });
        assert_eq!(account.dropped(), 30_000);
        assert_eq!(account.family_gaps(), [Gap::unreached_children(2)]);
        assert!(account.encode().len() < 500);
    }

    #[test]
    fn an_abridged_account_keeps_its_totals_and_its_gaps() {
        let mut account = Account::default();
        for id in 1..=5000 {
            let producer = join(&mut account, id, false);
            count(&mut account, producer, &format!("channel/event{id}"), id.into());
        }
        account.closed = Some(Contents::default());
        let text = account.encode_within(4000);
        assert!(text.len() <= 4000);
        let short: Account = serde_json::from_slice(&text).unwrap();
        assert_eq!(short.dropped(), account.dropped());
        assert_eq!(short.tallies["channel/event5000"].dropped, 5000);
        assert_eq!(short.gaps.count(GapKind::ProcessUnfinished), 5000);
    }
}
