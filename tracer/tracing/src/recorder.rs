//! The layer: from a subscriber's notifications to markers' hits.

use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Dispatch, Event, Interest, Metadata, Subscriber};
use tracing_subscriber::field::RecordFields;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

use crate::callsite::{Callsite, Callsites, Form};
use crate::entered;
use crate::others::Others;
use crate::values::{Detail, Values};

#[derive(Default)]
pub struct Recorder {
    callsites: Callsites,
    others: Others,
}

/// Kept with a `tracing` span that is being recorded.
struct Recorded {
    id: u64,
    _ends_when_dropped: ust::Span,
}

impl Recorder {
    fn key(&self, span: &Id) -> entered::Key {
        (std::ptr::from_ref(self).addr(), span.into_u64())
    }
}

impl<S> Layer<S> for Recorder
where
    S: Subscriber + for<'span> LookupSpan<'span>,
{
    fn on_register_dispatch(&self, subscriber: &Dispatch) {
        self.others.meet(subscriber);
    }

    /// `tracing` calls this again whenever a filter changes.
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        self.callsites.of(metadata).set_ours_alone(self.others.never_want(metadata));
        Interest::sometimes()
    }

    /// `false` refuses the hit for every layer.
    #[inline]
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        let callsite = self.callsites.find(metadata);
        callsite.is_none_or(|it| !it.is_ours_alone() || it.is_new() || it.is_on())
    }

    /// An event that is ours alone goes no further. Other layers would forget that they refused
    /// it if one of its fields, in being evaluated, reached another callsite.
    fn event_enabled(&self, event: &Event<'_>, context: Context<'_, S>) -> bool {
        let is_ours_alone = self.callsites.of(event.metadata()).is_ours_alone();
        if is_ours_alone {
            self.on_event(event, context);
        }
        !is_ours_alone
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let callsite = self.callsites.of(event.metadata());
        if is_wanted(callsite, Form::Instant, event) {
            emit(callsite, event, parent(event.is_contextual(), event.parent(), &context));
        }
    }

    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let callsite = self.callsites.of(attributes.metadata());
        if !is_wanted(callsite, Form::Span, attributes) {
            return;
        }
        let parent = parent(attributes.is_contextual(), attributes.parent(), &context);
        let recorded = Values::with(attributes, Detail::Whole, |values| {
            let marker = callsite.marker(Form::Span, values.columns())?;
            entered::under(parent, || {
                let mut span = values.lend(|values| marker.begin(values));
                // It encloses nothing until it is entered.
                let id = span.detach();
                (id != 0).then_some(Recorded { id, _ends_when_dropped: span })
            })
        });
        if let (Some(recorded), Some(span)) = (recorded, context.span(id)) {
            span.extensions_mut().replace(recorded);
        }
    }

    /// A span's beginning is already written, so values that come later are an instant within it.
    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        if let (Some(recorded), Some(metadata)) = (recorded_id(id, &context), context.metadata(id))
        {
            emit(self.callsites.of(metadata), values, Some(recorded));
        }
    }

    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        if let Some(recorded) = recorded_id(id, &context) {
            entered::enter(self.key(id), recorded);
        }
    }

    fn on_exit(&self, id: &Id, _: Context<'_, S>) {
        entered::exit(self.key(id));
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        drop(context.span(&id).and_then(|span| span.extensions_mut().remove::<Recorded>()));
    }
}

/// A callsite's first hit gives it a marker, which a trace may have been waiting for.
#[inline]
fn is_wanted(callsite: &Callsite, form: Form, fields: &impl RecordFields) -> bool {
    if callsite.is_new() {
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

fn recorded_id<S>(id: &Id, context: &Context<'_, S>) -> Option<u64>
where
    S: Subscriber + for<'span> LookupSpan<'span>,
{
    Some(context.span(id)?.extensions().get::<Recorded>()?.id)
}

/// As [`entered::under`] takes it. A given parent that is not recorded stands for its nearest
/// ancestor that is.
fn parent<S>(is_contextual: bool, given: Option<&Id>, context: &Context<'_, S>) -> Option<u64>
where
    S: Subscriber + for<'span> LookupSpan<'span>,
{
    (!is_contextual).then(|| {
        let mut ancestors = given.and_then(|id| context.span_scope(id)).into_iter().flatten();
        ancestors.find_map(|span| Some(span.extensions().get::<Recorded>()?.id)).unwrap_or(0)
    })
}
