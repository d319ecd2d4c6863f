//! A subscriber around the program's own, which gets the calls that it would have got alone.
//!
//! A hit is "ours alone" if a trace wants it and the inner subscriber does not.
//!
//! - `verdicts`: which hits are ours alone, from `enabled` until their values arrive.
//! - `own_ids`: the ids of spans that are ours alone.
//! - `root`: an event without its parent, where that is such a span.
//! - `levels`: the inner subscriber's level hint, and the level of the `log` crate.

mod levels;
mod own_ids;
mod root;
mod verdicts;

use std::any::TypeId;
use std::cell::Cell;

use tracing_core::span::{Attributes, Current, Id, Record};
use tracing_core::{Dispatch, Event, Interest, LevelFilter, Metadata, Subscriber};
use tracing_subscriber::Registry;
use tracing_subscriber::registry::{LookupSpan, SpanData};
use tracing_subscriber::util::{SubscriberInitExt, TryInitError};

use self::levels::Levels;
use self::own_ids::OwnIds;
use crate::callsite::{Callsite, Demand};
use crate::recorder::{Ancestry, Recorder};
use crate::spans::Slot;
use crate::{entered, name, teardown, values};

thread_local! {
    /// The recorded span for which this thread is in a `Registry`'s `try_close`.
    static CLOSING: Cell<Option<entered::Key>> = const { Cell::new(None) };
}

pub struct Wrapper<S> {
    inner: S,
    has_registry: bool,
    recorder: Recorder,
    own_ids: OwnIds,
    levels: Levels,
}

impl<S: Subscriber> Wrapper<S> {
    pub fn new(inner: S) -> Self {
        Self {
            has_registry: <dyn Subscriber>::is::<Registry>(&inner),
            inner,
            recorder: Recorder::default(),
            own_ids: OwnIds::default(),
            levels: Levels::new(),
        }
    }

    /// `tracing-subscriber` installs it, so the program's own features decide on the `log` bridge.
    pub fn try_init(self) -> Result<(), TryInitError>
    where
        S: Send + Sync,
    {
        let (dispatch, log_level) = (Dispatch::new(self), log::max_level());
        dispatch.clone().try_init()?;
        if let Some(this) = dispatch.downcast_ref::<Self>() {
            this.levels.after_init(log_level);
        }
        Ok(())
    }

    fn registry(&self) -> Option<&Registry> {
        <dyn Subscriber>::downcast_ref(&self.inner)
    }

    #[inline]
    fn is_own(&self, span: &Id) -> bool {
        self.recorder.spans.find(span).is_some_and(Slot::is_own)
    }

    /// For metadata that has not been registered. A `log` record's is made anew for each call of
    /// `enabled`. A macro's is being registered by another thread, which `tracing` does not wait for.
    #[cold]
    fn unregistered_callsite(&self, metadata: &Metadata<'_>) -> Option<&Callsite> {
        let original = || metadata.callsite().0.metadata();
        if name::is_log_record(metadata) {
            self.levels.set_has_bridge();
        } else if metadata.module_path().is_none() || !std::ptr::eq(original(), metadata) {
            return None;
        }
        Some(self.recorder.callsites.of(original()))
    }

    /// What `tracing` would have concluded from the inner subscriber's hint, interest and answer.
    #[inline]
    fn inner_enables(&self, metadata: &Metadata<'_>, demand: Demand) -> bool {
        demand != Demand::Never && self.levels.allows(metadata) && self.inner.enabled(metadata)
    }

    /// Whether the inner subscriber or a trace wants the hit.
    #[inline(never)]
    fn judge(&self, metadata: &Metadata<'_>, known: Option<&Callsite>) -> bool {
        self.levels.restore_log_level();
        let Some(callsite) = known.or_else(|| self.unregistered_callsite(metadata)) else {
            return !values::is_reading() && self.inner_enables(metadata, Demand::Sometimes);
        };
        let (demand, is_on) = (callsite.demand(), callsite.is_on());
        if (demand == Demand::Never && !is_on) || values::is_reading() {
            return false;
        }
        let is_for_inner = self.inner_enables(metadata, demand);
        if !is_for_inner {
            if !is_on {
                return false;
            }
            callsite.set_was_ours_alone();
        }
        verdicts::push(callsite, is_for_inner);
        true
    }

    /// Whether the hit whose values have just arrived is for the inner subscriber.
    #[inline]
    fn is_for_inner(&self, callsite: &Callsite) -> bool {
        match callsite.demand() {
            Demand::Always => true,
            // Without a verdict, either the caller never asked, or a field's expression has awaited
            // something and so moved to another thread.
            demand => verdicts::take(callsite).unwrap_or_else(|| {
                !callsite.was_ever_ours_alone() || self.inner_enables(callsite.metadata(), demand)
            }),
        }
    }

    /// Alone, a parent that is ours would have been a disabled span, which makes a root.
    #[inline]
    fn as_inner_sees(&self, event: &Event<'_>, mut take: impl FnMut(&Event<'_>)) {
        if event.parent().is_some_and(|parent| self.is_own(parent)) {
            root::with_root(event, &mut take);
        } else {
            take(event);
        }
    }

    fn new_inner_span(&self, attributes: &Attributes<'_>) -> Id {
        let id = if attributes.parent().is_some_and(|parent| self.is_own(parent)) {
            self.inner.new_span(&Attributes::new_root(attributes.metadata(), attributes.values()))
        } else {
            self.inner.new_span(attributes)
        };
        if self.has_registry {
            teardown::watch();
        }
        id
    }

    /// A `Registry` keeps a span open for its children's sake, so only it knows when one closes.
    fn try_close_in_registry(&self, id: Id, is_recorded: bool) -> bool {
        // As a span closes, the `Registry` lets go of its parent through this same method. The
        // child's end has to be recorded first.
        let key = self.recorder.key(&id);
        if let Some((recorder, child)) = CLOSING.replace(is_recorded.then_some(key))
            && recorder == key.0
        {
            self.recorder.close(&Id::from_u64(child));
        }
        let is_closed = self.inner.try_close(id.clone());
        CLOSING.set(None);
        if is_closed {
            teardown::watch();
            self.recorder.close(&id);
        }
        is_closed
    }
}

impl<S: Subscriber> Ancestry for Wrapper<S> {
    fn parent_of(&self, span: &Id) -> Option<Id> {
        self.registry()?.span_data(span)?.parent().cloned()
    }
}

impl<S: Subscriber> Subscriber for Wrapper<S> {
    fn on_register_dispatch(&self, subscriber: &Dispatch) {
        self.inner.on_register_dispatch(subscriber);
    }

    /// A gate can open at any time, with no call into the program, so no level can be ruled out.
    fn max_level_hint(&self) -> Option<LevelFilter> {
        self.levels.set_hint(self.inner.max_level_hint().unwrap_or(LevelFilter::TRACE));
        None
    }

    /// `tracing` calls this again, after `max_level_hint`, whenever a filter changes.
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        let demand = if self.levels.allows(metadata) {
            self.inner.register_callsite(metadata).into()
        } else {
            Demand::Never
        };
        let callsite = self.recorder.callsites.of(metadata);
        callsite.set_demand(demand);
        callsite.list();
        if demand == Demand::Always { Interest::always() } else { Interest::sometimes() }
    }

    /// Most hits are of callsites that nobody wants. They are refused without a call.
    #[inline]
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        match self.recorder.callsites.find(metadata) {
            Some(callsite) if callsite.is_unwanted() && !self.levels.may_be_reloading() => false,
            known => self.judge(metadata, known),
        }
    }

    /// The event is recorded here, since `event` is called only if the inner subscriber wants it.
    fn event_enabled(&self, event: &Event<'_>) -> bool {
        if values::is_reading() {
            return false;
        }
        self.levels.restore_log_level();
        let callsite = self.recorder.callsites.of(event.metadata());
        let mut is_enabled = self.is_for_inner(callsite);
        self.recorder.event(callsite, event, self);
        if is_enabled {
            self.as_inner_sees(event, |event| is_enabled = self.inner.event_enabled(event));
        }
        is_enabled
    }

    fn event(&self, event: &Event<'_>) {
        self.as_inner_sees(event, |event| self.inner.event(event));
    }

    fn new_span(&self, attributes: &Attributes<'_>) -> Id {
        let spans = &self.recorder.spans;
        let take_own_id = || self.own_ids.take(spans, self.has_registry, || self.registry());
        if values::is_reading() {
            return take_own_id().0;
        }
        let callsite = self.recorder.callsites.of(attributes.metadata());
        if self.is_for_inner(callsite) {
            let id = self.new_inner_span(attributes);
            self.recorder.new_span(callsite, attributes, self, || spans.add(&id));
            id
        } else {
            let (id, slot) = take_own_id();
            self.recorder.new_span(callsite, attributes, self, || slot);
            id
        }
    }

    fn record(&self, span: &Id, values: &Record<'_>) {
        if values::is_reading() {
            return;
        }
        self.recorder.record(span, values);
        if !self.is_own(span) {
            self.inner.record(span, values);
        }
    }

    fn record_follows_from(&self, span: &Id, follows: &Id) {
        if !self.is_own(span) && !self.is_own(follows) {
            self.inner.record_follows_from(span, follows);
        }
    }

    fn enter(&self, span: &Id) {
        let slot = self.recorder.spans.find(span);
        if !slot.is_some_and(Slot::is_own) {
            self.inner.enter(span);
        }
        self.recorder.enter(span, slot);
    }

    fn exit(&self, span: &Id) {
        self.recorder.exit(span);
        if !self.is_own(span) {
            self.inner.exit(span);
        }
    }

    fn clone_span(&self, span: &Id) -> Id {
        let Some(slot) = self.recorder.spans.find(span) else { return self.inner.clone_span(span) };
        let clone = if slot.is_own() { span.clone() } else { self.inner.clone_span(span) };
        if clone == *span {
            slot.add_handle();
        }
        clone
    }

    fn try_close(&self, id: Id) -> bool {
        match self.recorder.spans.find(&id) {
            Some(slot) if slot.is_own() => slot.drop_handle(),
            slot if self.has_registry => self.try_close_in_registry(id, slot.is_some()),
            // Other subscribers need not say when a span closes, so its handles are counted.
            slot => {
                if let Some(slot) = slot {
                    slot.drop_handle();
                }
                self.inner.try_close(id)
            }
        }
    }

    fn drop_span(&self, id: Id) {
        self.try_close(id);
    }

    fn current_span(&self) -> Current {
        self.inner.current_span()
    }

    unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
        if id == TypeId::of::<Self>() {
            return Some(std::ptr::from_ref(self).cast());
        }
        // SAFETY: `inner` lives as long as `self`, and its own method keeps the same contract.
        unsafe { self.inner.downcast_raw(id) }
    }
}
