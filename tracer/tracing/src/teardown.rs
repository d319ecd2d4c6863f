//! Whether a `Registry` can still make a span on this thread.
//!
//! Its slab gives each thread an id, in a thread-local. Making a span after that is destroyed is a
//! panic within a destructor, which aborts the process. Thread-locals are destroyed in the reverse
//! order of their first use, so one of ours that is first used just after the slab's goes just before.

use std::cell::Cell;

struct Witness;

impl Drop for Witness {
    fn drop(&mut self) {
        HAS_BEGUN.set(true);
    }
}

thread_local! {
    static WITNESS: Witness = const { Witness };
    static HAS_BEGUN: Cell<bool> = const { Cell::new(false) };
}

/// To be called whenever a `Registry` has made or closed a span.
#[inline]
pub fn watch() {
    _ = WITNESS.try_with(|_| ());
}

/// The slab's thread-local may be gone.
#[inline]
pub fn has_begun() -> bool {
    HAS_BEGUN.get()
}
