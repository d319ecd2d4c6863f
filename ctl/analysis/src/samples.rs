//! The call stacks of samples, and the functions that they name.

use std::borrow::Cow;
use std::collections::BTreeMap;

use foldhash::HashMap;
use ust_ctf::journal::Journal;
use ust_ctf::{Event, Value};

use crate::catalog::Catalog;

/// A sample's locations, leaf first.
pub fn stack<'a>(event: &Event<'a>) -> impl DoubleEndedIterator<Item = u32> + use<'a> {
    let list = match event.value("stack") {
        Some(Value::List(list)) => Some(list.iter()),
        _ => None,
    };
    list.into_iter().flatten().filter_map(|id| match id {
        Value::Unsigned(id) => u32::try_from(id).ok(),
        _ => None,
    })
}

/// The functions at a location, innermost inlined one first. An unresolved place is named by its
/// image, so there is always at least one.
pub fn functions(journal: &Journal, location: Option<u32>) -> Vec<Cow<'_, str>> {
    match location.and_then(|id| journal.locations.get(&id)) {
        Some(known) if !known.frames.is_empty() => {
            known.frames.iter().map(|frame| Cow::from(&*frame.function)).collect()
        }
        Some(known) if known.image.starts_with('[') => vec![Cow::from(&*known.image)],
        Some(known) if !known.image.is_empty() => {
            vec![format!("[{}]", known.image.rsplit('/').next().unwrap_or_default()).into()]
        }
        _ => vec!["[unknown]".into()],
    }
}

/// Samples, counted by the place that was running.
#[derive(Clone, Debug, Default)]
pub struct Leaves(HashMap<(usize, Option<u32>), u64>);

impl Leaves {
    pub fn add(&mut self, sample: &Event) {
        *self.0.entry((sample.trace, stack(sample).next())).or_default() += 1;
    }

    /// Counted by the function that was called, since an inlined one seldom means much alone.
    pub fn by_function(&self, catalog: &Catalog) -> BTreeMap<String, u64> {
        let mut counts = BTreeMap::new();
        for (&(trace, location), count) in &self.0 {
            let outermost = functions(&catalog.journals()[trace], location).pop();
            *counts.entry(outermost.unwrap_or_default().into_owned()).or_default() += count;
        }
        counts
    }
}
