//! From a `tracing` span's id to its recording, without a lock.
//!
//! A slot is written only by the thread that makes its span and by the one that closes it. The
//! program itself orders the accesses in between, when it hands the span to another thread, so they
//! are relaxed.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use tracing_core::Metadata;
use tracing_core::span::Id;
use ust::__private::Link;
use ust::SpanHandle;

use crate::chain::Buckets;

/// No span has this id.
const VACANT: u64 = 0;

/// The table is made for the first span that is recorded.
#[derive(Default)]
pub struct Spans(OnceLock<Buckets<Slot, 13>>);

#[derive(Default)]
pub struct Slot {
    id: AtomicU64,
    /// The id is one of the wrapper's own, and the slot keeps it from one span to the next.
    is_own: AtomicBool,
    /// An own id is in use.
    is_taken: AtomicBool,
    /// How many `tracing::Span`s name it.
    handles: AtomicUsize,
    /// The two parts of its [`Link`]. The first is 0 if the span is not recorded.
    marked_span: AtomicU64,
    request: AtomicU64,
    /// Locked only for a move or a copy, and only by threads that hold the span.
    recording: Mutex<Option<Recording>>,
}

struct Recording {
    metadata: &'static Metadata<'static>,
    span: ust::Span,
}

impl Spans {
    #[inline]
    pub fn was_ever_used(&self) -> bool {
        self.0.get().is_some()
    }

    #[inline]
    pub fn find(&self, id: &Id) -> Option<&Slot> {
        let id = id.into_u64();
        self.0.get()?.of(id).iter().find(|slot| slot.id.load(Relaxed) == id)
    }

    /// A slot for an id of the subscriber's, with one handle.
    pub fn add(&self, id: &Id) -> &Slot {
        let id = id.into_u64();
        // Acquire pairs with the release in `Slot::close`.
        let claim = |slot: &Slot| {
            slot.id.load(Relaxed) == VACANT
                && slot.id.compare_exchange(VACANT, id, Acquire, Relaxed).is_ok()
        };
        let slot = self.0.get_or_init(Buckets::default).of(id).find_or_add(claim, Slot::default);
        slot.handles.store(1, Relaxed);
        slot
    }

    /// Makes `id` one of the wrapper's own, for good.
    pub fn add_own(&self, id: &Id) {
        let slot = self.add(id);
        slot.handles.store(0, Relaxed);
        slot.is_own.store(true, Relaxed);
    }
}

impl Slot {
    #[inline]
    pub fn is_own(&self) -> bool {
        self.is_own.load(Relaxed)
    }

    /// Takes an own id for a new span, with one handle, unless it is in use.
    #[inline]
    pub fn try_take(&self) -> bool {
        // Acquire pairs with the release in `close`.
        let is_mine = !self.is_taken.load(Relaxed) && !self.is_taken.swap(true, Acquire);
        if is_mine {
            self.handles.store(1, Relaxed);
        }
        is_mine
    }

    #[inline]
    pub fn link(&self) -> Option<Link> {
        let marked_span = Some(self.marked_span.load(Relaxed)).filter(|&span| span != 0)?;
        Some(Link { marked_span, request: self.request.load(Relaxed) })
    }

    /// `None` if the span is not recorded.
    pub fn recorded(&self) -> Option<(&'static Metadata<'static>, SpanHandle)> {
        self.link()?;
        self.recording().as_ref().map(|recording| (recording.metadata, recording.span.handle()))
    }

    #[inline]
    pub fn open(&self, metadata: &'static Metadata<'static>, span: ust::Span, link: Link) {
        *self.recording() = Some(Recording { metadata, span });
        self.request.store(link.request, Relaxed);
        self.marked_span.store(link.marked_span, Relaxed);
    }

    /// Does nothing for an id that was kept after its span had closed.
    #[inline]
    pub fn add_handle(&self) {
        _ = self.handles.fetch_update(Relaxed, Relaxed, |count| (count > 0).then_some(count + 1));
    }

    /// Closes the span if that was its last handle, and says so.
    #[inline]
    pub fn drop_handle(&self) -> bool {
        // As in `Arc`: the last decrement acquires what all the others released.
        let was_last =
            self.handles.fetch_update(AcqRel, Relaxed, |count| count.checked_sub(1)) == Ok(1);
        if was_last {
            self.close();
        }
        was_last
    }

    /// Records the span's end, and frees the slot.
    pub fn close(&self) {
        let recording = self.recording().take();
        self.marked_span.store(0, Relaxed);
        if self.is_own() {
            // Pairs with the acquire in `try_take`.
            self.is_taken.store(false, Release);
        } else {
            // Pairs with the acquire in `Spans::add`.
            self.id.store(VACANT, Release);
        }
        drop(recording);
    }

    #[inline]
    fn recording(&self) -> MutexGuard<'_, Option<Recording>> {
        self.recording.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
