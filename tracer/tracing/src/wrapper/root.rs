//! A copy of an event that has no parent.
//!
//! An `Event` does not give up its values. It lends them to a visitor, each for the length of one
//! call. So the visit of each value starts another visit, for the next, and the innermost holds
//! them all. No value is formatted or copied.

use std::error::Error;
use std::fmt;

use tracing_core::Event;
use tracing_core::field::{self, Field, Value, Visit};

pub fn with_root(event: &Event<'_>, take: &mut dyn FnMut(&Event<'_>)) {
    gather(event, None, take);
}

/// A value on loan, and those that were lent before it.
struct Lent<'a> {
    field: usize,
    value: &'a dyn Value,
    earlier: Option<&'a Lent<'a>>,
}

fn gather(event: &Event<'_>, latest: Option<&Lent<'_>>, take: &mut dyn FnMut(&Event<'_>)) {
    let lent = || std::iter::successors(latest, |lent| lent.earlier);
    let mut visitor = NextValue { event, latest, take, wanted: lent().count(), seen: 0 };
    event.record(&mut visitor);
    if visitor.seen > visitor.wanted {
        return;
    }
    let fields = event.metadata().fields();
    let mut values = vec![None; fields.len()];
    for lent in lent() {
        if let Some(value) = values.get_mut(lent.field) {
            *value = Some(lent.value);
        }
    }
    take(&Event::new_child_of(None, event.metadata(), &fields.value_set_all(&values)));
}

/// Passes over the values that are on loan already, and borrows the next.
struct NextValue<'a> {
    event: &'a Event<'a>,
    latest: Option<&'a Lent<'a>>,
    take: &'a mut dyn FnMut(&Event<'_>),
    wanted: usize,
    seen: usize,
}

impl NextValue<'_> {
    fn visit(&mut self, field: &Field, value: &dyn Value) {
        if self.seen == self.wanted {
            let lent = Lent { field: field.index(), value, earlier: self.latest };
            gather(self.event, Some(&lent), self.take);
        }
        self.seen += 1;
    }
}

macro_rules! visit_as_they_are {
    ($($method:ident: $type:ty),*) => {
        $(fn $method(&mut self, field: &Field, value: $type) {
            self.visit(field, &value);
        })*
    };
}

impl Visit for NextValue<'_> {
    visit_as_they_are! {
        record_u64: u64,
        record_i64: i64,
        record_u128: u128,
        record_i128: i128,
        record_f64: f64,
        record_bool: bool,
        record_str: &str,
        record_bytes: &[u8],
        record_error: &(dyn Error + 'static)
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.visit(field, &field::debug(value));
    }
}
