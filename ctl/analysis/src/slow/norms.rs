//! Which values of each field are usual.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use ust_ctf::{Event, Value};

use super::report::Outlier;
use crate::catalog::MarkerId;
use crate::distribution::Distribution;

/// A field with more values than this is an id or a measure. Each of its values is rare.
const MAX_VALUES: usize = 64;
/// With fewer events than this, no value stands out.
const MIN_EVENTS: u64 = 10;

#[derive(Debug)]
struct Field {
    events: u64,
    /// By the value's fingerprint. None once there are too many.
    counts: Option<HashMap<u64, u64>>,
    sizes: Distribution,
}

/// Learns [`Norms`] an event at a time.
#[derive(Debug, Default)]
pub struct NormsBuilder {
    fields: Vec<Field>,
    /// Fields of the same name share a norm among all the sites of a marker.
    by_name: HashMap<(MarkerId, String), usize>,
    /// For each class, the places of its fields in `fields`.
    by_class: HashMap<usize, Vec<usize>>,
}

impl NormsBuilder {
    pub fn add(&mut self, marker: MarkerId, event: &Event) {
        let places = self.by_class.entry(event.class_index).or_insert_with(|| {
            let place = |field: &ust_ctf::Field| {
                *self.by_name.entry((marker, field.name.clone())).or_insert_with(|| {
                    let (counts, sizes) = (Some(HashMap::default()), Distribution::default());
                    self.fields.push(Field { events: 0, counts, sizes });
                    self.fields.len() - 1
                })
            };
            event.class.fields.iter().map(place).collect()
        });
        for (&place, (_, value)) in places.iter().zip(event.values()) {
            let field = &mut self.fields[place];
            field.events += 1;
            if let (Some(counts), Some(key)) = (&mut field.counts, fingerprint(value)) {
                *counts.entry(key).or_default() += 1;
                if counts.len() > MAX_VALUES {
                    field.counts = None;
                }
            }
            if let Some(size) = size(value) {
                field.sizes.record(size);
            }
        }
    }

    pub fn finish(self) -> Norms {
        let bounds = |field: &Field| {
            let large = field.sizes.quantile(0.9).max(1).saturating_mul(4);
            (field.sizes.quantile(0.5), large)
        };
        Norms { bounds: self.fields.iter().map(bounds).collect(), builder: self }
    }
}

#[derive(Debug)]
pub struct Norms {
    builder: NormsBuilder,
    /// For each field, its typical size and the size above which a value is large.
    bounds: Vec<(u64, u64)>,
}

impl Norms {
    /// The fields of `event` whose values stand out, by index.
    pub fn outliers<'a>(&'a self, event: &Event<'a>) -> impl Iterator<Item = (usize, Outlier)> {
        let places = self.builder.by_class.get(&event.class_index).into_iter().flatten();
        let fields = places.zip(event.values()).enumerate();
        fields
            .filter_map(|(index, (&place, (_, value)))| Some((index, self.outlier(place, value)?)))
    }

    fn outlier(&self, place: usize, value: Value) -> Option<Outlier> {
        let (field, (typical, large)) = (&self.builder.fields[place], self.bounds[place]);
        let rare = || {
            let counts = field.counts.as_ref()?;
            let count = *counts.get(&fingerprint(value)?)?;
            // If all values were equally common, each would have `events / counts.len()` events. A
            // rare one has at most a fifth of that.
            let is_rare = count * counts.len() as u64 * 5 <= field.events;
            is_rare.then_some(Outlier::Rare { count, of: field.events })
        };
        let large = || (size(value)? > large).then_some(Outlier::Large { typical });
        rare().or_else(large).filter(|_| field.events >= MIN_EVENTS)
    }
}

/// Equal for equal values, of the types whose values tend to repeat.
pub fn fingerprint(value: Value) -> Option<u64> {
    match value {
        Value::Unsigned(number) => Some(number),
        Value::Signed(number) | Value::Enum { value: number, .. } => Some(number as u64),
        Value::Bool(truth) => Some(truth.into()),
        Value::Text(text) => Some(FixedState::default().hash_one(text.bytes())),
        _ => None,
    }
}

fn size(value: Value) -> Option<u64> {
    match value {
        Value::Unsigned(number) | Value::Duration(number) => Some(number),
        Value::Signed(number) => u64::try_from(number).ok(),
        _ => None,
    }
}
