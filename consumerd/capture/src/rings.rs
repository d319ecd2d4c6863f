//! The rings and tallies of one trace in one segment, under the names that a trace gives them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use ust_abi::area::Miss;
use ust_abi::ring::Ring;
use ust_abi::segment::Slot;
use ust_abi::spec::Settings;
use ust_ctf::journal::{Entry, Tally};
use ust_ctf::{Origin, Source};

use crate::target::{Catalog, MappedArea, Segment};

/// Takes the drops whose marker is not known.
pub const UNKNOWN_MARKER: &str = "ust/(unknown)";

/// Differs between segments, and is the same for every consumer of one.
pub fn segment_key(segment: &Segment) -> u64 {
    let mix =
        |key: u64, word: u64| (key ^ word).wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(29);
    let identity = &segment.identity;
    [identity.created_ns, identity.pid_namespace, identity.pid.into()].into_iter().fold(0, mix)
}

pub struct Rings {
    pub segment: Arc<Segment>,
    slot: usize,
    area: MappedArea,
    key: u64,
}

impl Rings {
    pub fn new(segment: Arc<Segment>, slot: usize, settings: &Settings) -> Result<Self> {
        Ok(Self { area: segment.area(settings)?, key: segment_key(&segment) << 20, segment, slot })
    }

    pub fn settings(&self) -> &Settings {
        &self.area.get().settings
    }

    pub fn slot(&self) -> &Slot {
        &self.segment.base().slots[self.slot]
    }

    pub fn wake_consumer(&self) {
        self.segment.wake_consumer(self.slot);
    }

    /// The trace's settings now, unless it has been destroyed.
    pub fn current_settings(&self) -> Option<Settings> {
        self.segment
            .base()
            .settings(self.slot)
            .filter(|now| now.first_lane == self.settings().first_lane)
    }

    /// Of all lanes. The first lane's come first.
    pub fn count(&self) -> usize {
        self.per_lane() * self.settings().shapes().len()
    }

    fn per_lane(&self) -> usize {
        self.area.get().ring_count()
    }

    pub fn ring(&self, index: usize) -> Ring<'_> {
        self.area.get().ring(index / self.per_lane(), index % self.per_lane())
    }

    /// Where one of these rings begins in the segment's file.
    pub fn offset_of(&self, ring: &Ring<'_>) -> u64 {
        self.area.get().offset_of(ring)
    }

    /// What the trace's readers must be told of events that were lost in unusual ways.
    pub fn warnings(&self) -> Vec<String> {
        let (pid, mut warnings) = (self.segment.pid, Vec::new());
        if self.slot().unreached.load(Relaxed) > 0 {
            warnings.push(format!(
                "process {pid} could not map the trace's rings, or get memory for them, so it dropped events; try a smaller --buffer-size"
            ));
        }
        if (0..self.count()).any(|index| self.ring(index).cursors.writer.late.load(Relaxed) > 0) {
            warnings.push(format!(
                "a thread of process {pid} finished an event after its place in the ring had been reused, so a few events may be lost without being counted"
            ));
        }
        warnings
    }

    /// Changes with each event, and is never 0.
    pub fn heads(&self) -> u64 {
        (0..self.count()).fold(1, |sum, index| sum.saturating_add(self.ring(index).head()))
    }

    /// Whether a closing snapshot has all that the rings hold.
    pub fn are_saved(&self) -> bool {
        self.slot().saved.load(Relaxed) == self.heads()
    }

    pub fn origin(&self, index: usize) -> Origin {
        let cpu = Some((index % self.per_lane()) as u32).filter(|&cpu| cpu < self.settings().cpus);
        Origin { source: Source(self.key + 1 + index as u64), pid: self.segment.pid, cpu }
    }
}

/// What the program has counted.
#[derive(Debug, Default)]
pub struct Tallies {
    /// For each CPU, by site.
    rows: BTreeMap<usize, Vec<(usize, Tally)>>,
    by_marker: BTreeMap<String, Tally>,
    unreached: u64,
    has_read: bool,
}

impl Tallies {
    /// Reads the counters, and gives a line for each marker whose counts have changed. Only the
    /// trace's consumer may `acknowledge` them, which spares it the next reading.
    pub fn update(
        &mut self,
        rings: &Rings,
        catalog: &mut Catalog,
        acknowledge: bool,
    ) -> Vec<Entry> {
        let (area, unreached) = (rings.area.get(), rings.slot().unreached.load(Relaxed));
        let is_stale = |&row: &usize| {
            (acknowledge && area.take_tally_change(row))
                || (!self.has_read && area.has_tallies(row))
        };
        let stale: Vec<_> = (0..rings.per_lane()).filter(is_stale).collect();
        self.has_read = true;
        if stale.is_empty() && unreached == self.unreached {
            return Vec::new();
        }
        rings.segment.update_catalog(catalog);
        for row in stale {
            let counts = area.tallies(row).iter().take(catalog.count()).map(|counts| Tally {
                dropped: counts[Miss::Dropped as usize].load(Relaxed),
                filtered: counts[Miss::Filtered as usize].load(Relaxed),
                thinned: counts[Miss::Thinned as usize].load(Relaxed),
            });
            self.rows.insert(
                row,
                counts.enumerate().filter(|count| count.1 != Tally::default()).collect(),
            );
        }
        self.unreached = unreached;

        let mut now = BTreeMap::from([(
            UNKNOWN_MARKER.to_owned(),
            Tally { dropped: unreached, ..Tally::default() },
        )]);
        for &(site, tally) in self.rows.values().flatten() {
            let own = catalog.site(site).filter(|_| site < rings.settings().tallied_sites as usize);
            *now.entry(own.map_or(UNKNOWN_MARKER, |site| &site.name).to_owned()).or_default() +=
                tally;
        }
        let changed = now.iter().filter(|&(marker, &tally)| {
            self.by_marker.get(marker).copied().unwrap_or_default() != tally
        });
        let lines = changed
            .map(|(marker, &tally)| Entry::Tally {
                source: Source(rings.key),
                marker: marker.clone(),
                tally,
            })
            .collect();
        self.by_marker = now;
        lines
    }

    /// The drops that a ring's stream reports: for the first lane, all those of its CPU.
    pub fn dropped(&self, rings: &Rings, index: usize) -> u64 {
        let shared = if index + 1 == rings.per_lane() { self.unreached } else { 0 };
        self.rows
            .get(&index)
            .into_iter()
            .flatten()
            .fold(shared, |sum, count| sum.saturating_add(count.1.dropped))
    }

    pub fn total_dropped(&self) -> u64 {
        self.by_marker.values().fold(0, |sum, tally| sum.saturating_add(tally.dropped))
    }
}
