//! What the subscriber's other layers want.
//!
//! If every layer's own filter refuses a hit, `tracing-subscriber` still evaluates its fields and
//! makes its span. Only a refusal for the whole subscriber prevents that, and this layer may give
//! one only for a callsite that no other layer could want.
//!
//! To learn which those are, the layer needs a per-layer filter of its own. But such a filter
//! panics on a subscriber that has no support for them, as `fmt().finish()` has none, and when it
//! arrives through a `reload` handle. So the layer has one only where that is known to be safe.

use std::any::TypeId;
use std::cell::Cell;
use std::sync::OnceLock;

use tracing_core::dispatcher::WeakDispatch;
use tracing_core::subscriber::NoSubscriber;
use tracing_core::{Dispatch, Interest, Metadata, Subscriber};
use tracing_subscriber::Registry;
use tracing_subscriber::filter::Filtered;
use tracing_subscriber::layer::{Context, Filter, Identity, Layer};
use tracing_subscriber::registry::LookupSpan;

thread_local! {
    static IS_ASKING: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is within [`Others::never_want`].
pub fn is_asking() -> bool {
    IS_ASKING.get()
}

pub struct Others<S> {
    /// The subscriber that the layer is part of.
    subscriber: OnceLock<WeakDispatch>,
    filter: Option<Filtered<Identity, Undecided, S>>,
}

impl<S> Others<S> {
    pub fn new() -> Self {
        Self { subscriber: OnceLock::new(), filter: None }
    }
}

impl<S> Others<S>
where
    S: Subscriber + for<'span> LookupSpan<'span>,
{
    /// `subscriber` holds the layers that come before this one.
    pub fn join(&mut self, subscriber: &mut S) {
        if TypeId::of::<S>() == TypeId::of::<Registry>() || has_per_layer_filter(subscriber) {
            self.filter.insert(Identity::new().with_filter(Undecided)).on_layer(subscriber);
        }
    }

    pub fn meet(&self, subscriber: &Dispatch) {
        self.subscriber.get_or_init(|| subscriber.downgrade());
    }

    pub fn filter(&self) -> Option<&impl Layer<S>> {
        self.filter.as_ref()
    }

    /// From a layer, "always" leaves the subscriber's interest to the filters.
    pub fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        self.filter().map_or(Interest::always(), |filter| filter.register_callsite(metadata))
    }

    /// Offers the callsite to the subscriber again, while this layer declines it.
    pub fn never_want(&self, metadata: &'static Metadata<'static>) -> bool {
        struct Asking;

        impl Drop for Asking {
            fn drop(&mut self) {
                IS_ASKING.set(false);
            }
        }

        let subscriber = self.filter().and(self.subscriber.get()).and_then(WeakDispatch::upgrade);
        let Some(subscriber) = subscriber else { return false };
        IS_ASKING.set(true);
        let _asking = Asking;
        subscriber.register_callsite(metadata).is_never()
    }
}

/// The layer's filter. A gate can open at any time, so it leaves each hit for the layer to judge.
struct Undecided;

impl<S> Filter<S> for Undecided {
    fn callsite_enabled(&self, _: &'static Metadata<'static>) -> Interest {
        if is_asking() { Interest::never() } else { Interest::sometimes() }
    }

    fn enabled(&self, _: &Metadata<'_>, _: &Context<'_, S>) -> bool {
        true
    }
}

/// `tracing-subscriber` finds per-layer filters by a downcast to a private type. It tries that on
/// each layer that is added to a subscriber, so a stand-in layer can pass the question on.
fn has_per_layer_filter(subscriber: &impl Subscriber) -> bool {
    struct StandIn(Cell<Option<TypeId>>);

    impl Layer<NoSubscriber> for StandIn {
        unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
            if id == TypeId::of::<Self>() {
                return Some(std::ptr::from_ref(self).cast());
            }
            self.0.set(Some(id));
            None
        }
    }

    let layered = StandIn(Cell::new(None)).with_subscriber(NoSubscriber::new());
    let private_type = layered.downcast_ref::<StandIn>().and_then(|stand_in| stand_in.0.get());
    // SAFETY: the pointer is not used.
    private_type.is_some_and(|id| unsafe { subscriber.downcast_raw(id) }.is_some())
}
