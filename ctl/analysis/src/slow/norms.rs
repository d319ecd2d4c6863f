//! Which values of each field are usual.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use ust_ctf::{Event, Value};

use super::Oddity;
use crate::catalog::MarkerId;
use crate::distribution::Distribution;

/// A field with more values than this is an id or a measure. Each of its values is rare.
const MAX_VALUES: usize = 64;
/// Fewer events than this set no norm.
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
pub struct Survey {
    fields: Vec<Field>,
    /// The sites of a marker share the norm of a field that they name alike.
    by_name: HashMap<(MarkerId, String), usize>,
    /// For each class, the places of its fields in `fields`.
    by_class: HashMap<usize, Vec<usize>>,
}

impl Survey {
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
            if let (Some(counts), Some(print)) = (&mut field.counts, fingerprint(value)) {
                *counts.entry(print).or_default() += 1;
                field.counts.take_if(|counts| counts.len() > MAX_VALUES);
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
        Norms { bounds: self.fields.iter().map(bounds).collect(), survey: self }
    }
}

#[derive(Debug)]
pub struct Norms {
    survey: Survey,
    /// For each field, its typical size and the size above which a value is large.
    bounds: Vec<(u64, u64)>,
}

impl Norms {
    /// The fields of `event` whose values stand out, by index.
    pub fn oddities<'a>(&'a self, event: &Event<'a>) -> impl Iterator<Item = (usize, Oddity)> {
        let places = self.survey.by_class.get(&event.class_index).into_iter().flatten();
        let fields = places.zip(event.values()).enumerate();
        fields.filter_map(|(index, (&place, (_, value)))| Some((index, self.judge(place, value)?)))
    }

    fn judge(&self, place: usize, value: Value) -> Option<Oddity> {
        let (field, (typical, large)) = (&self.survey.fields[place], self.bounds[place]);
        let rare = || {
            let counts = field.counts.as_ref()?;
            let count = *counts.get(&fingerprint(value)?)?;
            // Rare is a fifth of an even share, or less.
            let is_rare = count * counts.len() as u64 * 5 <= field.events;
            is_rare.then_some(Oddity::Rare { count, of: field.events })
        };
        let large = || (size(value)? > large).then_some(Oddity::Large { typical });
        rare().or_else(large).filter(|_| field.events >= MIN_EVENTS)
    }
}

/// Equal for equal values, of the types whose values tend to repeat.
fn fingerprint(value: Value) -> Option<u64> {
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
