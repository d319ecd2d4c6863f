//! The recorder as a layer of a `tracing-subscriber`.

mod others;

use std::any::TypeId;

use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Dispatch, Event, Interest, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

use self::others::Others;
use crate::callsite::{Callsite, Demand};
use crate::recorder::{Ancestry, Recorder};
use crate::teardown;

pub struct RecordingLayer<S> {
    recorder: Recorder,
    others: Others<S>,
}

impl<S> RecordingLayer<S> {
    pub fn new() -> Self {
        Self { recorder: Recorder::default(), others: Others::new() }
    }
}

impl<S> Layer<S> for RecordingLayer<S>
where
    S: Subscriber + for<'span> LookupSpan<'span>,
{
    fn on_layer(&mut self, subscriber: &mut S) {
        self.others.join(subscriber);
    }

    fn on_register_dispatch(&self, subscriber: &Dispatch) {
        self.others.meet(subscriber);
    }

    /// `tracing` calls this again whenever a filter changes.
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        if !others::is_asking() {
            let is_ours_alone = self.others.never_want(metadata);
            let demand = if is_ours_alone { Demand::Never } else { Demand::Sometimes };
            self.recorder.callsites.of(metadata).set_demand(demand);
        }
        self.others.register_callsite(metadata)
    }

    /// `false` refuses the hit for every layer.
    #[inline]
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        let is_wanted =
            |callsite: &Callsite| callsite.is_on() || callsite.demand() != Demand::Never;
        let would_abort = metadata.is_span() && teardown::has_begun();
        self.recorder.callsites.find(metadata).is_none_or(is_wanted) && !would_abort
    }

    /// An event that is ours alone goes no further. Other layers would forget that they refused
    /// it if one of its fields, in being evaluated, reached another callsite.
    fn event_enabled(&self, event: &Event<'_>, context: Context<'_, S>) -> bool {
        let is_ours_alone = self.recorder.callsites.of(event.metadata()).demand() == Demand::Never;
        if is_ours_alone {
            self.on_event(event, context);
        }
        !is_ours_alone
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        self.recorder.event(self.recorder.callsites.of(event.metadata()), event, &context);
    }

    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        teardown::watch();
        let callsite = self.recorder.callsites.of(attributes.metadata());
        self.recorder.new_span(callsite, attributes, &context, || self.recorder.spans.add(id));
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, _: Context<'_, S>) {
        self.recorder.record(id, values);
    }

    fn on_enter(&self, id: &Id, _: Context<'_, S>) {
        self.recorder.enter(id, self.recorder.spans.find(id));
    }

    fn on_exit(&self, id: &Id, _: Context<'_, S>) {
        self.recorder.exit(id);
    }

    fn on_close(&self, id: Id, _: Context<'_, S>) {
        teardown::watch();
        self.recorder.close(&id);
    }

    unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
        if id == TypeId::of::<Self>() {
            return Some(std::ptr::from_ref(self).cast());
        }
        // SAFETY: the filter lives as long as `self`, and its own method keeps the same contract.
        unsafe { self.others.filter()?.downcast_raw(id) }
    }
}

impl<S> Ancestry for Context<'_, S>
where
    S: Subscriber + for<'span> LookupSpan<'span>,
{
    fn parent_of(&self, span: &Id) -> Option<Id> {
        Some(self.span(span)?.parent()?.id())
    }
}
