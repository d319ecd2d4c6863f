//! From a subscriber's notifications to markers' hits, for the wrapper and the layer alike.

use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Event, Level};
use tracing_subscriber::field::RecordFields;
use ust::__private::{self, Link};
use ust::Value;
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
                entered::under(parent, || values.lend(|values| marker.emit(values)));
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
        let field = event.metadata().fields().field("error")?.index();
        let at = values.columns().iter().position(|column| column.field == field)?;
        let span = match entered::innermost().filter(|_| event.is_contextual()) {
            Some(key) => Some(Id::from_u64(key.1)).filter(|span| self.key(span) == key)?,
            None => event.parent()?.clone(),
        };
        let (_, handle) = self.spans.find(&span)?.recorded()?;
        values.lend(|all| {
            // `--redact` can hide a secret that the error quotes only if it has the two together.
            let is_quoted = |value| match (value, all[at]) {
                (Value::RawStr(part), Value::RawStr(error)) => repeats(part, error),
                _ => false,
            };
            let given = values.columns().iter().copied().zip(all.iter().copied());
            let (columns, given): (Vec<_>, Vec<_>) =
                given.filter(|(column, value)| column.field == field || is_quoted(*value)).unzip();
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
        Values::of_span(attributes, |values| {
            let Some(marker) = callsite.marker(Form::Span, values.columns()) else { return };
            entered::under(parent, || {
                let mut span = values.lend(|values| marker.begin(values));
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
    if callsite.is_untyped() {
        Values::with(fields, Detail::Types, |values| _ = callsite.marker(form, values.columns()));
    }
    callsite.is_on()
}
