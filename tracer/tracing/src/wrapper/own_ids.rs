//! Ids for the spans that the inner subscriber does not want. Each serves one span after another.
//!
//! Any span's id can reach the inner subscriber behind the wrapper's back, through
//! `Span::with_subscriber` and a downcast. `tracing-opentelemetry`'s `set_parent` goes that way, and
//! panics if the `Registry` has no such span. So where there is a `Registry`, our ids are those of
//! placeholders in it: empty spans that no layer is told of, and that are never entered or closed.
//! It cannot give their ids to other spans, either.
//!
//! Elsewhere the ids are spread over all 64 bits, far from any counter or address.

use std::cell::Cell;
use std::sync::OnceLock;

use tracing_core::callsite::Callsite;
use tracing_core::span::{Attributes, Id};
use tracing_core::{Interest, Kind, Level, Metadata, Subscriber};
use tracing_subscriber::Registry;

use crate::chain::spread;
use crate::spans::{Slot, Spans};
use crate::teardown;

const FIRST_BATCH: usize = 64;
/// Each is twice as large as the last.
const BATCHES: usize = usize::BITS as usize - 8;
/// If this many random ids of a batch are in use, it counts as full.
const TRIES: usize = 8;

thread_local! {
    /// A random number, which picks the id that the thread tries first. It changes only when that
    /// id is in use, so a thread tends to keep to a few slots that are in its CPU's cache.
    static PICK: Cell<u64> = const { Cell::new(0) };
}

#[derive(Default)]
pub struct OwnIds {
    placeholders: Pool,
    made_up: Pool,
}

impl OwnIds {
    /// The id is free again when its slot is closed.
    pub fn take<'a>(
        &self,
        spans: &'a Spans,
        has_registry: bool,
        registry: impl Fn() -> Option<&'a Registry>,
    ) -> (Id, &'a Slot) {
        let new_placeholders = |count| {
            let registry = registry().filter(|_| !teardown::has_begun())?;
            let ids = (0..count).map(|_| new_placeholder(registry)).collect();
            teardown::watch();
            Some(ids)
        };
        // Each batch has another size, so their numbers do not overlap.
        let make_up = |count| Some((count..2 * count).map(made_up_id).collect());
        let placeholder = has_registry.then(|| self.placeholders.take(spans, new_placeholders));
        placeholder.flatten().unwrap_or_else(|| {
            self.made_up.take(spans, make_up).expect("memory runs out before the batches do")
        })
    }
}

struct Pool([OnceLock<Box<[Id]>>; BATCHES]);

impl Default for Pool {
    fn default() -> Self {
        Self([const { OnceLock::new() }; BATCHES])
    }
}

impl Pool {
    /// `make` gives so many new ids, if it can.
    fn take<'a>(
        &self,
        spans: &'a Spans,
        make: impl Fn(usize) -> Option<Box<[Id]>>,
    ) -> Option<(Id, &'a Slot)> {
        let made = self.0.iter().take_while(|batch| batch.get().is_some()).count();
        // The largest batch first: it has half of all ids, and the most that are free.
        let old_then_new = (0..made).rev().chain(made..BATCHES);
        for batch in old_then_new {
            let ids = match self.0[batch].get() {
                Some(ids) => ids,
                None => {
                    let ids = make(FIRST_BATCH << batch)?;
                    self.0[batch].get_or_init(|| {
                        ids.iter().for_each(|id| spans.add_own(id));
                        ids
                    })
                }
            };
            if let Some(taken) = (0..TRIES).find_map(|_| try_one(ids, spans)) {
                return Some(taken);
            }
        }
        None
    }
}

#[inline]
fn try_one<'a>(ids: &[Id], spans: &'a Spans) -> Option<(Id, &'a Slot)> {
    // A batch's length is a power of two.
    let id = &ids[(PICK.get() >> 32) as usize & (ids.len() - 1)];
    let slot = spans.find(id).filter(|slot| slot.try_take());
    if slot.is_none() {
        // A linear congruential generator, whose odd increment differs from thread to thread.
        let increment = PICK.with(|pick| std::ptr::from_ref(pick).addr() as u64) | 1;
        PICK.set(spread(PICK.get()).wrapping_add(increment));
    }
    Some((id.clone(), slot?))
}

/// The top bit is set, as in no address of a process.
fn made_up_id(number: usize) -> Id {
    Id::from_u64(spread(number as u64) | 1 << 63)
}

fn new_placeholder(registry: &Registry) -> Id {
    struct Placeholder;

    impl Callsite for Placeholder {
        fn set_interest(&self, _: Interest) {}

        fn metadata(&self) -> &Metadata<'_> {
            &METADATA
        }
    }

    static PLACEHOLDER: Placeholder = Placeholder;
    static METADATA: Metadata<'static> = tracing_core::metadata! {
        name: "placeholder",
        target: "ust_tracing",
        level: Level::TRACE,
        fields: &[],
        callsite: &PLACEHOLDER,
        kind: Kind::SPAN,
    };

    registry.new_span(&Attributes::new_root(&METADATA, &METADATA.fields().value_set(&[])))
}
