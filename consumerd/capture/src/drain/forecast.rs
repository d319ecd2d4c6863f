//! Says when to come back to a process that writes steadily, so that its writers need not make the
//! system call that wakes the consumer. If they speed up, they still make it.

use std::time::{Duration, Instant};

use crate::rings::Rings;

/// A sleep cannot be timed more finely.
const SHORTEST: Duration = Duration::from_micros(100);
const LONGEST: Duration = Duration::from_secs(1);

pub struct Forecast {
    /// By ring, as of `seen_at`.
    heads: Vec<u64>,
    seen_at: Instant,
}

impl Forecast {
    pub fn new(rings: &Rings, now: Instant) -> Self {
        Self { heads: (0..rings.count()).map(|at| rings.ring(at).head()).collect(), seen_at: now }
    }

    /// When the fastest ring will be halfway to the backlog at which its writers ring, if it goes on
    /// as it has since the last call.
    pub fn next_visit(&mut self, rings: &Rings, now: Instant) -> Option<Instant> {
        let elapsed = now - std::mem::replace(&mut self.seen_at, now);
        let mut fastest = 0.0_f64;
        for (index, seen) in self.heads.iter_mut().enumerate() {
            let ring = rings.ring(index);
            let written = ring.head().saturating_sub(std::mem::replace(seen, ring.head()));
            fastest = fastest.max(2.0 * written as f64 / ring.waking_backlog() as f64);
        }
        let wait = Duration::try_from_secs_f64(elapsed.as_secs_f64() / fastest).ok()?;
        (wait < LONGEST).then(|| now + wait.max(SHORTEST))
    }
}
