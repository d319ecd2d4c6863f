//! The newest of a sampler's events, which a flight recorder keeps in memory for its snapshots.

use std::collections::{BTreeMap, VecDeque};

use ust_ctf::account::Update;
use ust_ctf::journal::{Coverage, Entry};
use ust_ctf::{Packet, Sink};

/// So many names of processes, threads, mappings and addresses are kept.
const MAX_NAMES: usize = 1 << 16;

#[derive(Default)]
pub struct Recent {
    max_bytes: usize,
    bytes: usize,
    /// Oldest first.
    packets: VecDeque<Packet>,
    /// Some events up to this time have been overwritten.
    whole_since: u64,
    /// There is one for each place in the code that was ever seen, so the code's size bounds them.
    locations: Vec<Entry>,
    /// Those that came first are never given up, since they are most likely to be still in use.
    first_names: Vec<Entry>,
    later_names: VecDeque<Entry>,
    sampling: Option<Entry>,
    coverage: BTreeMap<u64, Coverage>,
    /// Events that the kernel has dropped.
    pub lost: u64,
}

impl Recent {
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, ..Self::default() }
    }

    pub fn append(&mut self, packet: &Packet) {
        self.bytes += packet.size();
        self.packets.push_back(packet.clone());
        while self.bytes > self.max_bytes
            && let Some(oldest) = self.packets.pop_front()
        {
            self.bytes -= oldest.size();
            self.whole_since = self.whole_since.max(oldest.last_ts());
        }
        self.coverage.retain(|_, it| it.until.is_none_or(|until| until > self.whole_since));
    }

    pub fn note(&mut self, entry: Entry) {
        match entry {
            Entry::Location { .. } => self.locations.push(entry),
            Entry::Sampling(_) => self.sampling = Some(entry),
            Entry::Coverage(coverage) => _ = self.coverage.insert(coverage.since, coverage),
            _ if self.first_names.len() < MAX_NAMES / 2 => self.first_names.push(entry),
            _ => self.later_names.push_back(entry),
        }
        if self.later_names.len() > MAX_NAMES / 2 {
            self.later_names.pop_front();
        }
    }

    /// The names of all the places in the code so far.
    pub fn locations(&self) -> Vec<Entry> {
        self.locations.clone()
    }

    /// A copy of the rest, so that the sampler need not wait while it is written. The sampler has given all
    /// events up to `until`.
    pub fn copy(&self, until: u64) -> RecentCopy {
        let clipped = |coverage: &Coverage| {
            let (since, until) =
                (coverage.since.max(self.whole_since), coverage.until.or(Some(until)));
            Entry::Coverage(Coverage { since, until, ..coverage.clone() })
        };
        let names = self.sampling.iter().chain(&self.first_names).chain(&self.later_names).cloned();
        RecentCopy {
            entries: self.coverage.values().map(clipped).chain(names).collect(),
            packets: self.packets.iter().cloned().collect(),
        }
    }
}

pub struct RecentCopy {
    entries: Vec<Entry>,
    packets: Vec<Packet>,
}

impl RecentCopy {
    pub fn save(mut self, sink: &dyn Sink) {
        self.entries.into_iter().for_each(|entry| sink.note(entry));
        self.packets.sort_by_key(|packet| packet.origin().source);
        for packets in self.packets.chunk_by_mut(|a, b| a.origin() == b.origin()) {
            // A sampler's positions count events.
            let (source, events) = (packets[0].origin().source, packets[0].covers.start);
            sink.account(Update::Overwritten { source, events });
            packets.iter_mut().for_each(|packet| _ = sink.append(packet));
            sink.close(source);
        }
    }
}
