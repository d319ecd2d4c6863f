//! An event as a JSON object.

use ust_ctf::{Class, Event};
use ust_requests::Tracked;

use super::append::push_integer;
use super::json::{push_joined, push_string, push_value};
use super::per_class::PerClass;
use super::trace_context::TraceContext;

#[derive(Debug, Default)]
pub struct Records {
    templates: PerClass<Template>,
}

/// The parts that all events of a class share, ready to copy.
#[derive(Debug)]
struct Template {
    /// From the comma before `name` to the colon after `fields`.
    name: Vec<u8>,
    /// Each with its colon.
    keys: Vec<Vec<u8>>,
}

impl Template {
    fn new(class: &Class) -> Self {
        let mut name = b",\"name\":".to_vec();
        push_string(&mut name, &class.name);
        if let Some(level) = &class.level {
            name.extend_from_slice(b",\"level\":");
            push_string(&mut name, level);
        }
        name.extend_from_slice(b",\"fields\":");
        let key = |field: &ust_ctf::Field| {
            let mut key = Vec::new();
            push_string(&mut key, &field.name);
            key.push(b':');
            key
        };
        Self { name, keys: super::shown_fields(class).iter().map(key).collect() }
    }
}

impl Records {
    #[inline]
    pub fn push(
        &mut self,
        event: &Event,
        tracked: &Tracked,
        trace_context: &TraceContext,
        out: &mut Vec<u8>,
    ) {
        let template = self.templates.get(event, Template::new);
        out.extend_from_slice(b"{\"ts\":");
        push_integer(out, event.ts);
        out.extend_from_slice(b",\"wall_ns\":");
        push_integer(out, trace_context.wall_ns(event));
        out.extend_from_slice(b",\"host\":");
        out.extend_from_slice(&trace_context.host_json);
        out.extend_from_slice(b",\"pid\":");
        push_integer(out, event.pid);
        out.extend_from_slice(b",\"tid\":");
        push_integer(out, event.tid);
        out.extend_from_slice(b",\"cpu\":");
        match event.cpu {
            Some(cpu) => push_integer(out, cpu),
            None => out.extend_from_slice(b"null"),
        }
        out.extend_from_slice(&template.name);
        template.push_fields(event, out);
        push_optional_parts(event, tracked, out);
        out.push(b'}');
    }

    /// Appends only the object that holds the fields.
    pub fn push_fields(&mut self, event: &Event, out: &mut Vec<u8>) {
        self.templates.get(event, Template::new).push_fields(event, out);
    }
}

impl Template {
    #[inline]
    fn push_fields(&self, event: &Event, out: &mut Vec<u8>) {
        push_joined(out, *b"{}", self.keys.iter().zip(event.values()), |out, (key, (_, value))| {
            out.extend_from_slice(key);
            push_value(out, value);
        });
    }
}

#[inline]
fn push_optional_parts(event: &Event, tracked: &Tracked, out: &mut Vec<u8>) {
    let outcome = super::bad_outcome(event, tracked).map(|outcome| outcome.name());
    for (key, word) in [(",\"span\":\"", event.class.role.word()), (",\"outcome\":\"", outcome)] {
        if let Some(word) = word {
            out.extend_from_slice(key.as_bytes());
            out.extend_from_slice(word.as_bytes());
            out.push(b'"');
        }
    }
    if let Some(trace_id) = tracked.trace_id {
        super::append::push_display(out, format_args!(",\"trace_id\":\"{trace_id}\""));
    }
    for (key, id) in
        [(",\"span_id\":\"", event.span_id()), (",\"parent_id\":\"", event.parent_id())]
    {
        if let Some(id) = id {
            out.extend_from_slice(key.as_bytes());
            push_integer(out, id);
            out.push(b'"');
        }
    }
    if !event.class.context.is_empty() {
        out.extend_from_slice(b",\"context\":");
        push_joined(out, *b"{}", event.context(), |out, (name, word)| {
            push_string(out, name);
            out.push(b':');
            push_value(out, super::value::of_context(name, word));
        });
    }
    if event.class.truncated && event.truncated().next().is_some() {
        out.extend_from_slice(b",\"truncated\":");
        push_joined(out, *b"[]", event.truncated(), |out, field| push_string(out, &field.name));
    }
}
