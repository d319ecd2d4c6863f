//! Names the places that samples fell in, in a single string each.

use std::collections::BTreeMap;

use foldhash::HashMap;
use ust_abi::preload::code_field;
use ust_ctf::{Event, Value};
use ust_requests::Kind;

use crate::catalog::Catalog;
use crate::stack::{Owner, allocating_frame, functions, own_indices, stack_of};

/// The function that a sample fell in, that a call is of, that allocated, or that holds a marker with
/// an `ip`. For a wait, the innermost of the program's own.
pub fn function_of<'a>(catalog: &'a Catalog, event: &Event) -> Option<&'a str> {
    let journal = &catalog.journals()[event.trace];
    let code = code_field(&event.class.name).and_then(|name| Some((name, event.value(name)?)));
    let location = match (catalog.meaning(event).1, code) {
        (Kind::Sample, _) => stack_of(event).next()?,
        (Kind::Wait, _) => {
            let frames =
                stack_of(event).filter_map(|id| journal.locations.get(&id)).flat_map(|at| {
                    at.frames
                        .iter()
                        .map(|frame| (Owner::of(&at.image, Some(frame)), &*frame.function))
                });
            let (owners, names): (Vec<_>, Vec<_>) = frames.unzip();
            return own_indices(&owners).next().map(|index| names[index]);
        }
        (_, Some((field, Value::Pointer(address)))) => {
            let place =
                journal.locations.get(&journal.location_at(event.pid, address, event.ts)?)?;
            let frame = match field {
                "caller" => allocating_frame(place),
                _ => place.frames.len().checked_sub(1),
            };
            return Some(&place.frames[frame?].function);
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
