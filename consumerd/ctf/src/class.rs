//! Event classes: a name and one exact layout.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A stored class with more fields, or more context values, is damaged. A marker has at most 64,
/// and readers compare a class's names with each other.
const MAX_VALUES: usize = 256;

/// A value of fixed width.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scalar {
    U8,
    U16,
    U32,
    U64,
    I8,
    I16,
    I32,
    I64,
    F32,
    F64,
    Bool,
    Pointer,
    /// Nanoseconds.
    Duration,
    /// Signed nanoseconds from the Unix epoch.
    Time,
    /// Nanoseconds that may be negative.
    SignedDuration,
}

impl Scalar {
    /// Bytes on disk.
    pub const fn width(self) -> usize {
        match self {
            Self::U8 | Self::I8 | Self::Bool => 1,
            Self::U16 | Self::I16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64
            | Self::I64
            | Self::F64
            | Self::Pointer
            | Self::Duration
            | Self::Time
            | Self::SignedDuration => 8,
        }
    }

    /// Whether it is an integer that may be negative.
    pub const fn is_signed(self) -> bool {
        matches!(
            self,
            Self::I8 | Self::I16 | Self::I32 | Self::I64 | Self::Time | Self::SignedDuration
        )
    }
}

/// The name of some of an enum's values.
pub type Label = (String, RangeInclusive<i64>);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredLabel {
    Value(String, i64),
    Range(String, i64, i64),
}

fn store_labels<S: Serializer>(labels: &[Label], out: S) -> Result<S::Ok, S::Error> {
    out.collect_seq(labels.iter().cloned().map(|(name, values)| match values.into_inner() {
        (first, last) if first == last => StoredLabel::Value(name, first),
        (first, last) => StoredLabel::Range(name, first, last),
    }))
}

fn load_labels<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Label>, D::Error> {
    let labels = Vec::deserialize(input)?.into_iter().map(|label| match label {
        StoredLabel::Value(name, value) => (name, value..=value),
        StoredLabel::Range(name, first, last) => (name, first..=last),
    });
    Ok(labels.collect())
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Type {
    Scalar(Scalar),
    Text,
    List(Scalar),
    /// A signed 64-bit number, and the labels of its values.
    #[serde(serialize_with = "store_labels", deserialize_with = "load_labels")]
    Enum(Vec<Label>),
    /// A list of strings.
    Texts,
    /// These two are stored as decimal text, since CTF readers take no integer above 64 bits.
    U128,
    I128,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    #[serde(rename = "type")]
    pub ty: Type,
    /// A byte before the value says whether there is one. If not, the value is zero or empty.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub optional: bool,
}

impl Field {
    pub fn new(name: impl Into<String>, ty: Type) -> Self {
        Self { name: name.into(), ty, optional: false }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    #[default]
    Instant,
    Begin,
    End,
    /// Adds fields to a span that has begun.
    Late,
}

impl Role {
    /// What the outputs call an event of a span.
    pub fn word(self) -> Option<&'static str> {
        match self {
            Self::Instant => None,
            Self::Begin => Some("begin"),
            Self::End => Some("end"),
            Self::Late => Some("record"),
        }
    }
}

/// What a set of events has in common. An optional part makes a class of its own, so the events
/// that lack it pay nothing for it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Class {
    /// `channel/event`.
    pub name: String,
    pub role: Role,
    #[serde(deserialize_with = "few")]
    pub fields: Vec<Field>,
    /// A printf format with a conversion for each field.
    pub format: Option<String>,
    pub file: String,
    pub line: u32,
    /// `error`, `warn`, `info`, `debug` or `trace`, for events that come from `tracing`.
    pub level: Option<String>,
    /// The events name the span that encloses them.
    pub has_parent: bool,
    /// Its spans enclose only the events that name them, and not all that their thread does meanwhile.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub detached: bool,
    /// Its events are a state marker's, and may be from long before the trace began.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub state: bool,
    /// The events carry a mask of the fields that were cut.
    pub truncated: bool,
    /// Names of the 64-bit context values that the events carry.
    #[serde(deserialize_with = "few")]
    pub context: Vec<String>,
}

fn few<'de, D: Deserializer<'de>, T: Deserialize<'de>>(input: D) -> Result<Vec<T>, D::Error> {
    let values = Vec::deserialize(input)?;
    if values.len() > MAX_VALUES {
        return Err(de::Error::custom(format_args!("a class has at most {MAX_VALUES} values")));
    }
    Ok(values)
}

impl Class {
    /// Makes text of the fields that have a bit in `mask`.
    pub fn redact(&mut self, mask: u64) {
        for (field, _) in
            self.fields.iter_mut().zip(0..u64::BITS).filter(|it| mask >> it.1 & 1 == 1)
        {
            (field.ty, self.format) = (Type::Text, None);
        }
    }

    /// How many 64-bit words stand between an event's thread id and its fields.
    pub(crate) fn extra_words(&self) -> usize {
        usize::from(self.role != Role::Instant)
            + usize::from(self.has_parent)
            + usize::from(self.truncated)
            + self.context.len()
    }
}

/// The CTF event id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ClassId(pub u32);

/// The classes of one recording, numbered in order of first use and shared between threads.
#[derive(Debug, Default)]
pub struct Classes(Mutex<Registry>);

#[derive(Debug, Default)]
struct Registry {
    by_id: Vec<Arc<Class>>,
    ids: HashMap<Arc<Class>, ClassId>,
}

impl Classes {
    pub fn intern(&self, class: Class) -> ClassId {
        let mut registry = self.lock();
        if let Some(&id) = registry.ids.get(&class) {
            return id;
        }
        let id = ClassId(registry.by_id.len() as u32);
        let class = Arc::new(class);
        registry.by_id.push(Arc::clone(&class));
        registry.ids.insert(class, id);
        id
    }

    pub(crate) fn count(&self) -> usize {
        self.lock().by_id.len()
    }

    /// The classes numbered `first` and up.
    pub fn since(&self, first: usize) -> Vec<Arc<Class>> {
        self.lock().by_id.get(first..).unwrap_or_default().to_vec()
    }

    fn lock(&self) -> MutexGuard<'_, Registry> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
