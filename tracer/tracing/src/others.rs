//! What the subscriber's other layers want.
//!
//! If every layer's own filter refuses a hit, `tracing-subscriber` still evaluates its fields and
//! makes its span. Only a refusal for the whole subscriber prevents that, and this layer may give
//! one only for a callsite that no other layer could want.

use std::cell::Cell;
use std::sync::OnceLock;

use tracing_core::dispatcher::WeakDispatch;
use tracing_core::{Dispatch, Interest, Metadata};
use tracing_subscriber::layer::{Context, Filter};

thread_local! {
    static IS_ASKING: Cell<bool> = const { Cell::new(false) };
}

/// The subscriber that the layer is part of.
#[derive(Default)]
pub struct Others(OnceLock<WeakDispatch>);

impl Others {
    pub fn meet(&self, subscriber: &Dispatch) {
        self.0.get_or_init(|| subscriber.downgrade());
    }

    /// Offers the callsite to the subscriber again, while this layer declines it.
    pub fn never_want(&self, metadata: &'static Metadata<'static>) -> bool {
        struct Asking;

        impl Drop for Asking {
            fn drop(&mut self) {
                IS_ASKING.set(false);
            }
        }

        let Some(subscriber) = self.0.get().and_then(WeakDispatch::upgrade) else { return false };
        IS_ASKING.set(true);
        let _asking = Asking;
        subscriber.register_callsite(metadata).is_never()
    }
}

/// The layer's filter. A gate can open at any time, so it leaves each hit for the layer to judge.
pub struct Undecided;

impl<S> Filter<S> for Undecided {
    fn callsite_enabled(&self, _: &'static Metadata<'static>) -> Interest {
        if IS_ASKING.get() { Interest::never() } else { Interest::sometimes() }
    }

    #[inline]
    fn enabled(&self, _: &Metadata<'_>, _: &Context<'_, S>) -> bool {
        true
    }
}
