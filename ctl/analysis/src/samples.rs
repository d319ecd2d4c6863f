//! Names the places that samples fell in, in a single string each.

use std::borrow::Cow;
use std::collections::BTreeMap;

use foldhash::HashMap;
use ust_ctf::journal::Journal;
use ust_ctf::{Event, Value};

use crate::catalog::{Catalog, Kind};
use crate::profile::stack_of;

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

/// The function that a sample fell in, that a call is of, or that holds a marker with an `ip`.
pub fn function_of<'a>(catalog: &'a Catalog, event: &Event) -> Option<&'a str> {
    let journal = &catalog.journals()[event.trace];
    let location = match (catalog.meaning(event).1, event.value("addr")) {
        (Kind::Sample, _) => stack_of(event).next()?,
        (_, Some(Value::Pointer(address))) if event.class.name.starts_with("ust/func_") => {
            journal.location_at(event.pid, address, event.ts)?
        }
        _ => {
            journal.location_at(event.pid, event.context().find(|it| it.0 == "ip")?.1, event.ts)?
        }
    };
    Some(&journal.locations.get(&location)?.frames.first()?.function)
}

/// Samples, counted by the place that was running.
#[derive(Clone, Debug, Default)]
pub struct Leaves(HashMap<(usize, Option<u32>), u64>);

impl Leaves {
    pub fn add(&mut self, sample: &Event) {
        *self.0.entry((sample.trace, stack_of(sample).next())).or_default() += 1;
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
