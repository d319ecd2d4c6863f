//! The inner subscriber's level hint, which the wrapper applies in `tracing`'s place.
//!
//! Under the wrapper, `LevelFilter::current()` is `TRACE`. `tracing-subscriber` copies that to
//! `log::max_level()` in `init` and after each `reload`, where it would have copied the hint. The
//! first is put right at once. A `reload` gives no notice when it is done, so that is put right at
//! the next hit.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tracing_core::{LevelFilter, Metadata};

const LEVELS: [(LevelFilter, log::LevelFilter); 6] = [
    (LevelFilter::OFF, log::LevelFilter::Off),
    (LevelFilter::ERROR, log::LevelFilter::Error),
    (LevelFilter::WARN, log::LevelFilter::Warn),
    (LevelFilter::INFO, log::LevelFilter::Info),
    (LevelFilter::DEBUG, log::LevelFilter::Debug),
    (LevelFilter::TRACE, log::LevelFilter::Trace),
];
const MOST_VERBOSE: usize = LEVELS.len() - 1;

/// Its atomics are relaxed: they guard no other memory.
pub struct Levels {
    /// A place in [`LEVELS`].
    hint: AtomicUsize,
    /// `log`'s records come to this subscriber. If not, `log`'s level is none of its business.
    has_bridge: AtomicBool,
    /// `tracing` has asked for the hint again, so a `reload` may be raising `log`'s level.
    may_be_reloading: AtomicBool,
    /// Held to change the hint or `log`'s level, so that no old hint is written over a newer one.
    /// Says whether `tracing` has asked for the hint before.
    has_hint: Mutex<bool>,
}

impl Levels {
    pub fn new() -> Self {
        Self {
            hint: AtomicUsize::new(MOST_VERBOSE),
            has_bridge: AtomicBool::new(false),
            may_be_reloading: AtomicBool::new(false),
            has_hint: Mutex::new(false),
        }
    }

    #[inline]
    pub fn allows(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() <= LEVELS[self.hint.load(Relaxed)].0
    }

    pub fn set_hint(&self, hint: LevelFilter) {
        let hint = LEVELS.iter().position(|level| level.0 == hint).unwrap_or(MOST_VERBOSE);
        let mut has_hint = self.lock();
        let has_changed = self.hint.swap(hint, Relaxed) != hint;
        if !std::mem::replace(&mut *has_hint, true) {
            return;
        }
        // Only a `reload` changes the hint. Once `log`'s level is below `Trace`, a rise shows
        // that the reload is done.
        if has_changed && self.has_bridge.load(Relaxed) {
            log::set_max_level(LEVELS[hint].1);
        }
        if has_changed || log::max_level() != log::LevelFilter::Trace {
            self.may_be_reloading.store(hint != MOST_VERBOSE, Relaxed);
        }
    }

    pub fn set_has_bridge(&self) {
        // Only the first record writes, so that threads go on sharing the cache line.
        if !self.has_bridge.load(Relaxed) {
            self.has_bridge.store(true, Relaxed);
        }
    }

    /// If `log`'s level is no longer `level_before`, `init` has installed the bridge.
    pub fn after_init(&self, level_before: log::LevelFilter) {
        let _lock = self.lock();
        if log::max_level() != level_before {
            self.set_has_bridge();
            log::set_max_level(LEVELS[self.hint.load(Relaxed)].1);
        }
    }

    #[inline]
    pub fn may_be_reloading(&self) -> bool {
        self.may_be_reloading.load(Relaxed)
    }

    #[inline]
    pub fn restore_log_level(&self) {
        if self.may_be_reloading()
            && log::max_level() == log::LevelFilter::Trace
            && self.has_bridge.load(Relaxed)
        {
            self.finish_reload();
        }
    }

    #[cold]
    fn finish_reload(&self) {
        // A hit never waits. If the lock is held, a later hit will come here.
        let Ok(_lock) = self.has_hint.try_lock() else { return };
        if log::max_level() == log::LevelFilter::Trace && self.may_be_reloading.swap(false, Relaxed)
        {
            log::set_max_level(LEVELS[self.hint.load(Relaxed)].1);
        }
    }

    fn lock(&self) -> MutexGuard<'_, bool> {
        self.has_hint.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
