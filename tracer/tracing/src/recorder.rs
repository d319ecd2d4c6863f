//! From a subscriber's notifications to markers' hits, for the wrapper and the layer alike.

use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Event, Level};
use tracing_subscriber::field::RecordFields;
use ust::__private::{self, Link};
use ust_abi::pattern::repeats;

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
        if !is_wanted(callsite, Form::Instant, event) {
            return;
        }
        let parent = self.parent(event.is_contextual(), event.parent(), ancestry);
        Values::with(event, Detail::Whole, |values| {
            if let Some(marker) = callsite.marker(Form::Instant, values.columns()) {
                entered::under(parent, || values.lend(|values| marker.emit_arguments(values)));
            }
            if *event.metadata().level() == Level::ERROR {
                self.fail_span(callsite, event, values);
            }
        });
    }

    /// An error event with a field `error` gives that field to its span too. It is what
    /// `#[tracing::instrument(err)]` emits.
    #[cold]
    fn fail_span(&self, callsite: &Callsite, event: &Event<'_>, values: &Values) -> Option<()> {
        let field = event.metadata().fields().field("error")?.index() as u32;
        let at = values.columns().iter().position(|column| column.field == field)?;
        let span = match entered::innermost().filter(|_| event.is_contextual()) {
            Some(key) => Some(Id::from_u64(key.1)).filter(|span| self.key(span) == key)?,
            None => event.parent()?.clone(),
        };
        let (_, handle) = self.spans.find(&span)?.recorded()?;
        // `--redact` can hide a secret that the error quotes only if it has the two together.
        let error = values.texts().nth(at)?;
        let is_quoted = |text: Option<&[u8]>| text.zip(error).is_some_and(|it| repeats(it.0, it.1));
        values.lend(|all| {
            let fields = values.columns().iter().zip(all).zip(values.texts());
            let given =
                fields.filter(|((column, _), text)| column.field == field || is_quoted(*text));
            let (columns, given): (Vec<_>, Vec<_>) = given.map(|(it, _)| (*it.0, *it.1)).unzip();
            callsite.marker(Form::Late, &columns).map(|marker| marker.record(handle, &given))
        })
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
            // A span that declares `traceparent` begins a request even if that has no value.
            if let Some(field) = callsite.traceparent {
                values.fill_in(field);
            }
            let Some(marker) = callsite.marker(Form::Span, values.columns()) else { return };
            entered::under(parent, || {
                let mut span = values.lend(|values| marker.begin_with_arguments(values));
                // It encloses nothing until it is entered.
                if let Some(link) = span.detach() {
                    __private::left(link.span());
                    slot().open(callsite.metadata(), span, link);
                }
            });
        });
    }

    pub fn record(&self, span: &Id, values: &Record<'_>) {
        let Some((metadata, handle)) = self.spans.find(span).and_then(Slot::recorded) else {
            return;
        };
        Values::with(values, Detail::Whole, |values| {
            let columns = Some(values.columns()).filter(|columns| !columns.is_empty());
            if let Some(marker) =
                columns.and_then(|it| self.callsites.of(metadata).marker(Form::Late, it))
            {
                values.lend(|values| marker.record(handle, values));
            }
        });
    }

    #[inline]
    pub fn enter(&self, span: &Id, slot: Option<&Slot>) {
        if let Some(link) = slot.and_then(Slot::link) {
            entered::enter(self.key(span), link);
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
    #[inline]
    fn parent(
        &self,
        is_contextual: bool,
        given: Option<&Id>,
        ancestry: &impl Ancestry,
    ) -> Option<Link> {
        (!is_contextual).then(|| {
            let mut ancestors = std::iter::successors(given.cloned(), |id| ancestry.parent_of(id));
            ancestors.find_map(|id| self.spans.find(&id)?.link()).unwrap_or(Link::NONE)
        })
    }
}

/// Even if nothing records it, the first hit that is evaluated gives the listing its types.
#[inline]
fn is_wanted(callsite: &Callsite, form: Form, fields: &impl RecordFields) -> bool {
    #[cold]
    fn learn_types(callsite: &Callsite, form: Form, fields: &impl RecordFields) {
        Values::with(fields, Detail::Types, |values| _ = callsite.marker(form, values.columns()));
    }

    if callsite.is_untyped() {
        learn_types(callsite, form, fields);
    }
    callsite.is_on()
}
