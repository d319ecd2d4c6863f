//! `--redact` for a trace that has the values.

use std::sync::Arc;

use ust_abi::pattern::{self, REDACTED};
use ust_ctf::{Class, Event, Field, Type, Value};
use ust_requests::Kind;

/// Of the fields that are not the program's, only the file or peer of a wait may be a secret.
pub fn can_redact(class: &Class, field: &Field) -> bool {
    match Kind::of(class) {
        Kind::Instant | Kind::Begin | Kind::Late => true,
        Kind::Wait => field.name == "object",
        _ => false,
    }
}

#[derive(Default)]
pub struct Redactor {
    /// By class index: what takes the class's place, and a bit for each field that is redacted.
    classes: Vec<Option<(Arc<Class>, u64)>>,
    body: Vec<u8>,
}

impl Redactor {
    pub fn new<'a>(
        originals: impl Iterator<Item = (usize, &'a Arc<Class>)>,
        patterns: &[String],
    ) -> Self {
        let mut classes = Vec::new();
        for (index, class) in originals.filter(|_| !patterns.is_empty()) {
            let is_named =
                |field: &Field| can_redact(class, field) && pattern::redacts(patterns, &field.name);
            let named = class.fields.iter().zip(0..u64::BITS).filter(|it| is_named(it.0));
            let mask: u64 = named.map(|it| 1 << it.1).sum();
            if mask != 0 {
                let mut class = Class::clone(class);
                class.redact(mask);
                classes.resize(index, None);
                classes.push(Some((Arc::new(class), mask)));
            }
        }
        Self { classes, body: Vec::new() }
    }

    pub fn is_idle(&self) -> bool {
        self.classes.is_empty()
    }

    pub fn class(&self, index: usize) -> Option<&Arc<Class>> {
        Some(&self.classes.get(index)?.as_ref()?.0)
    }

    pub fn apply<'a>(&'a mut self, event: &Event<'a>) -> Event<'a> {
        let Some(Some((class, mask))) = self.classes.get(event.class_index) else { return *event };
        let is_redacted = |at: u32| mask.unbounded_shr(at) & 1 == 1;
        let secrets = event.values().zip(0..).filter_map(|((_, value), at)| match value {
            Value::Text(text) if is_redacted(at) => Some(text.bytes()),
            _ => None,
        });
        let secrets = Vec::from_iter(secrets);
        let repeats_one =
            |text: ust_ctf::Text| secrets.iter().any(|it| pattern::repeats(it, &text.bytes()));
        event.extra_bytes().clone_into(&mut self.body);
        for (((field, value), (_, stored)), at) in
            event.values().zip(event.stored_values()).zip(0..)
        {
            let is_hidden = match value {
                _ if is_redacted(at) => true,
                Value::Text(text) => repeats_one(text),
                Value::Texts(texts) => texts.iter().any(repeats_one),
                _ => false,
            };
            if !is_hidden {
                self.body.extend_from_slice(stored);
                continue;
            }
            self.body.extend_from_slice(&stored[..usize::from(field.optional)]);
            if field.ty == Type::Texts && !is_redacted(at) {
                self.body.extend(1_u32.to_le_bytes());
            }
            self.body.extend(REDACTED.bytes().chain([0]));
        }
        Event { class, body: &self.body, ..*event }
    }
}
