//! The program's counts of hits that are not in the rings, as entries of the journal.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use ust_abi::area::Miss;
use ust_ctf::journal::{Entry, Tally};

use crate::catalogs::CatalogCopy;
use crate::rings::Rings;

/// Takes the drops whose marker is not known.
pub const UNKNOWN_MARKER: &str = "ust/(unknown)";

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
        catalog: &mut CatalogCopy,
        acknowledge: bool,
    ) -> Vec<Entry> {
        let (area, unreached) = (rings.area(), rings.slot().unreached.load(Relaxed));
        let is_stale = |&row: &usize| {
            (acknowledge && area.take_tally_change(row))
                || (!self.has_read && area.has_tallies(row))
        };
        let stale: Vec<_> = (0..rings.area().ring_count()).filter(is_stale).collect();
        self.has_read = true;
        if stale.is_empty() && unreached == self.unreached {
            return Vec::new();
        }
        let catalog = catalog.update();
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
            let own =
                catalog.decode(site).filter(|_| site < rings.settings().tallied_sites as usize);
            let marker = own.map_or_else(|| UNKNOWN_MARKER.to_owned(), |site| site.name);
            *now.entry(marker).or_default() += tally;
        }
        let changed = now.iter().filter(|&(marker, &tally)| {
            self.by_marker.get(marker).copied().unwrap_or_default() != tally
        });
        let lines = changed
            .map(|(marker, &tally)| Entry::Tally {
                source: rings.tally_source(),
                marker: marker.clone(),
                tally,
            })
            .collect();
        self.by_marker = now;
        lines
    }

    /// The drops that a ring's stream reports: for the first lane, all those of its CPU.
    pub fn dropped(&self, rings: &Rings, index: usize) -> u64 {
        let shared = if index + 1 == rings.area().ring_count() { self.unreached } else { 0 };
        self.rows
            .get(&index)
            .into_iter()
            .flatten()
            .fold(shared, |sum, count| sum.saturating_add(count.1.dropped))
    }
}
