//! How a program that adds sites and a controller that changes rules both end with the right
//! gates, though neither ever waits for the other.
//!
//! Each side publishes its change, then makes an atomic addition to one shared counter, then sets
//! gates from all that it can see. Whichever side adds second sees the other's change. The program
//! might still set a gate from old rules after the controller has set it from new ones. So it reads
//! the counter again, and repeats its work if a controller has raised it meanwhile.

use crate::sync::{AtomicU32, Pair};

/// Bounds the program's work if something keeps overwriting the counter.
const ATTEMPTS: usize = 64;

#[derive(Debug, Default)]
#[repr(transparent)]
pub struct Handshake(AtomicU32);

impl Handshake {
    /// For a controller that has published rules. `set_gates` reads the catalog afresh.
    pub fn after_new_rules<T>(&self, set_gates: impl FnOnce() -> T) -> T {
        self.0.fetch_add(1, Pair::Handshake.both());
        set_gates()
    }

    /// For a program that has published sites. `set_gates` reads the rules afresh.
    pub fn after_new_sites(&self, mut set_gates: impl FnMut()) {
        // Adding 0, unlike a load, both reads the latest value and releases our sites.
        let read_counter = || self.0.fetch_add(0, Pair::Handshake.both());
        let mut before = read_counter();
        for _ in 0..ATTEMPTS {
            set_gates();
            let after = read_counter();
            if after == before {
                return;
            }
            before = after;
        }
    }
}
