//! How a program that adds sites and a controller that changes rules both end with the right
//! gates, though neither ever waits for the other.
//!
//! Each publishes its news, then passes through one shared word, then sets gates from all that it
//! can see. Whichever passes second sees the other's news. The program might still set a gate from
//! old rules after the controller has set it from new ones, so it passes through again, and
//! repeats its work if the controller came in between.

use crate::sync::{AtomicU32, Pair};

/// Bounds the program's work when the word is being scribbled on.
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
        let pass = || self.0.fetch_add(0, Pair::Handshake.both());
        let mut seen = pass();
        for _ in 0..ATTEMPTS {
            set_gates();
            if std::mem::replace(&mut seen, pass()) == seen {
                return;
            }
        }
    }
}
