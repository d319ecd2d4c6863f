//! The atomics that `loom` replaces, and the orderings between the two sides, named in pairs.

use std::sync::atomic::Ordering;
#[cfg(not(loom))]
pub use std::sync::atomic::{AtomicU32, AtomicU64, fence};

#[cfg(loom)]
pub use loom::sync::atomic::{AtomicU32, AtomicU64, fence};

/// A release and the acquire that is its partner. Search for a name to find both ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pair {
    /// A writer has filled a record; a reader, or a writer about to reuse its place, finds it so.
    Commit,
    /// The consumer has finished with some space; a writer enters it.
    Free,
    /// A writer has entered a sub-buffer; the writers after it inherit its right to that space.
    Reserve,
    /// A writer moves a ring's head, or a spec's revision, before it overwrites old data; a reader
    /// checks that word again after it has copied the data.
    Lap,
    /// One side has published new rules or new sites; the other looks for them.
    Handshake,
    /// Immutable bytes are in place (a spec, a catalog entry, a filter); a reader follows the word
    /// that points to them.
    Publish,
}

impl Pair {
    #[inline(always)]
    pub fn release(self) -> Ordering {
        self.unless_weakened(Ordering::Release)
    }

    #[inline(always)]
    pub fn acquire(self) -> Ordering {
        self.unless_weakened(Ordering::Acquire)
    }

    #[inline(always)]
    pub fn both(self) -> Ordering {
        self.unless_weakened(Ordering::AcqRel)
    }

    #[inline(always)]
    pub fn release_fence(self) {
        fence_unless_relaxed(self.release());
    }

    #[inline(always)]
    pub fn acquire_fence(self) {
        fence_unless_relaxed(self.acquire());
    }

    #[inline(always)]
    fn unless_weakened(self, ordering: Ordering) -> Ordering {
        #[cfg(loom)]
        if model::WEAKENED.get() == Some((self, ordering)) {
            return Ordering::Relaxed;
        }
        ordering
    }
}

#[inline(always)]
fn fence_unless_relaxed(ordering: Ordering) {
    if ordering != Ordering::Relaxed {
        fence(ordering);
    }
}

/// Eight bytes of a ring.
#[derive(Debug, Default)]
#[cfg_attr(not(loom), repr(transparent))]
pub struct Word {
    pub(crate) atomic: AtomicU64,
    #[cfg(loom)]
    access: model::Access,
}

impl Word {
    #[inline(always)]
    pub fn get(&self) -> u64 {
        #[cfg(loom)]
        self.access.read();
        self.atomic.load(Ordering::Relaxed)
    }

    #[inline(always)]
    pub fn set(&self, value: u64) {
        #[cfg(loom)]
        self.access.write();
        self.atomic.store(value, Ordering::Relaxed);
    }
}

/// What the models in `tests/loom.rs` can turn on.
#[cfg(loom)]
pub mod model {
    use std::cell::Cell;
    use std::sync::atomic::Ordering;

    thread_local! {
        /// One end of a pair to make relaxed, to show that a model then fails.
        pub static WEAKENED: Cell<Option<(super::Pair, Ordering)>> = const { Cell::new(None) };
        /// Fail on unordered accesses to a ring's words. Snapshots make them on purpose.
        pub static EXCLUSIVE_WORDS: Cell<bool> = const { Cell::new(false) };
    }

    #[derive(Debug, Default)]
    pub(super) struct Access(loom::cell::UnsafeCell<()>);

    // SAFETY: the cell holds no data. It exists so that loom sees the accesses.
    unsafe impl Sync for Access {}

    impl Access {
        pub fn read(&self) {
            if EXCLUSIVE_WORDS.get() {
                self.0.with(|_| ());
            }
        }

        pub fn write(&self) {
            if EXCLUSIVE_WORDS.get() {
                self.0.with_mut(|_| ());
            }
        }
    }
}
