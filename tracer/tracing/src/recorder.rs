//! From a subscriber's notifications to markers' hits, for the wrapper and the layer alike.

use tracing_core::Event;
use tracing_core::span::{Attributes, Id, Record};
use tracing_subscriber::field::RecordFields;
use ust::__private;

use crate::callsite::{Callsite, Callsites, Form};
use crate::entered;
use crate::spans::{Slot, Spans};
use crate::values::{Detail, Values};

#[derive(Default)]
pub struct Recorder {
    pub callsites: Callsites,
    pub spans: Spans,
}

/// The spans that the program's subscriber keeps.
pub trait Ancestry {
    fn parent_of(&self, span: &Id) -> Option<Id>;
}

impl Recorder {
    #[inline]
    pub fn key(&self, span: &Id) -> entered::Key {
        (std::ptr::from_ref(self).addr(), span.into_u64())
    }

    #[inline]
    pub fn event(&self, callsite: &Callsite, event: &Event<'_>, ancestry: &impl Ancestry) {
        if is_wanted(callsite, Form::Instant, event) {
            emit(callsite, event, self.parent(event.is_contextual(), event.parent(), ancestry));
        }
    }

    /// `slot` is asked for only if the span is recorded.
    #[inline]
    pub fn new_span<'a>(
        &self,
        callsite: &Callsite,
        attributes: &Attributes<'_>,
        ancestry: &impl Ancestry,
        slot: impl FnOnce() -> &'a Slot,
    ) {
        if !is_wanted(callsite, Form::Span, attributes) {
            return;
        }
        let parent = self.parent(attributes.is_contextual(), attributes.parent(), ancestry);
        Values::with(attributes, Detail::Whole, |values| {
            let Some(marker) = callsite.marker(Form::Span, values.columns()) else { return };
            entered::under(parent, || {
                let mut span = values.lend(|values| marker.begin(values));
                // It encloses nothing until it is entered.
                let token = span.detach();
                if token != 0 {
                    __private::left(__private::span_of(token));
                    slot().open(callsite.metadata(), span, token);
                }
            });
        });
    }

    /// A span's beginning is already written, so values that come later are an instant within it.
    pub fn record(&self, span: &Id, values: &Record<'_>) {
        let Some(slot) = self.spans.find(span) else { return };
        if let (Some(token), Some(metadata)) = (slot.token(), slot.metadata()) {
            let callsite = self.callsites.of(metadata);
            if callsite.is_on() {
                emit(callsite, values, Some(token));
            }
        }
    }

    #[inline]
    pub fn enter(&self, span: &Id, slot: Option<&Slot>) {
        if let Some(token) = slot.and_then(Slot::token) {
            entered::enter(self.key(span), token);
        }
    }

    #[inline]
    pub fn exit(&self, span: &Id) {
        if self.spans.was_ever_used() {
            entered::exit(self.key(span));
        }
    }

    #[inline]
    pub fn close(&self, span: &Id) {
        if let Some(slot) = self.spans.find(span) {
            slot.close();
        }
    }

    /// As [`entered::under`] takes it. A given parent that is not recorded stands for its nearest
    /// ancestor that is.
    fn parent(
        &self,
        is_contextual: bool,
        given: Option<&Id>,
        ancestry: &impl Ancestry,
    ) -> Option<u64> {
        (!is_contextual).then(|| {
            let mut ancestors = std::iter::successors(given.cloned(), |id| ancestry.parent_of(id));
            ancestors.find_map(|id| self.spans.find(&id)?.token()).unwrap_or(0)
        })
    }
}

/// Even if nothing records it, the first hit that is evaluated gives the listing its types.
#[inline]
fn is_wanted(callsite: &Callsite, form: Form, fields: &impl RecordFields) -> bool {
    if callsite.is_untyped() {
        Values::with(fields, Detail::Types, |values| _ = callsite.marker(form, values.columns()));
    }
    callsite.is_on()
}

fn emit(callsite: &Callsite, fields: &impl RecordFields, parent: Option<u64>) {
    Values::with(fields, Detail::Whole, |values| {
        if let Some(marker) = callsite.marker(Form::Instant, values.columns()) {
            entered::under(parent, || values.lend(|values| marker.emit(values)));
        }
    });
}
