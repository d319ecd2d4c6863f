//! How a span turned out, and how its events say so.

use crate::class::{Field, Label, Role, Type};
use crate::event::{Event, Value};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    #[default]
    Ok,
    /// It was given the late field `error`.
    Error,
    Panicked,
    /// Its future was dropped before it had finished.
    Cancelled,
}

impl Outcome {
    /// In the order of their numbers.
    pub const ALL: [Self; 4] = [Self::Ok, Self::Error, Self::Panicked, Self::Cancelled];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Error => "error",
            Self::Panicked => "panicked",
            Self::Cancelled => "cancelled",
        }
    }

    /// To be cancelled is often what the program meant.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Error | Self::Panicked)
    }

    pub fn labels() -> Vec<Label> {
        Self::ALL.iter().map(|&it| (it.name().to_owned(), it as i64..=it as i64)).collect()
    }

    /// The only field of the end of a span that panicked or was cancelled. Other ends have none.
    pub fn field() -> Field {
        Field::new("outcome", Type::Enum(Self::labels()))
    }

    /// The outcome of a span, now that it has had this event too.
    #[inline]
    pub fn after(self, event: &Event<'_>) -> Self {
        match event.class.role {
            Role::End => match event.values().next() {
                Some((_, Value::Enum { value, .. })) => {
                    Self::ALL.get(value as usize).copied().unwrap_or(self)
                }
                _ => self,
            },
            Role::Late => match event.value("error") {
                Some(error) if is_set(error) => Self::Error,
                Some(_) => Self::Ok,
                None => self,
            },
            Role::Instant | Role::Begin => self,
        }
    }
}

/// An enum's first variant is as much an error as any other.
fn is_set(error: Value<'_>) -> bool {
    match error {
        Value::Null | Value::Bool(false) | Value::Unsigned(0) | Value::Signed(0) => false,
        Value::Text(text) => !text.0.is_empty(),
        _ => true,
    }
}
