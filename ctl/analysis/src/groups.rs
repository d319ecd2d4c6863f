//! `stats --by`: the spans of each name, grouped by the values of some of their fields.

use foldhash::HashMap;
use ust_ctf::{Event, Value};
use ust_requests::{Kind, Open, Spans};

use crate::catalog::{Catalog, MarkerId};
use crate::limits::{GROUPS, TooMany};
use crate::stats::Marker;

/// A field's value. Integers of all types compare by their values.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Cell {
    /// The span lacks the field, or that has no value.
    #[default]
    Null,
    Bool(bool),
    Integer(i128),
    /// Above the greatest `i128`.
    Huge(u128),
    Duration(u64),
    Pointer(u64),
    /// Its bits, as an `f64`.
    Float(u64),
    Text(String),
    List(Vec<Cell>),
}

impl Cell {
    fn of(value: Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(truth) => Self::Bool(truth),
            Value::Unsigned(n) => Self::Integer(n.into()),
            Value::Signed(n) | Value::Time(n) | Value::Enum { value: n, label: None } => {
                Self::Integer(n.into())
            }
            Value::I128(n) => Self::Integer(n),
            Value::U128(n) => n.try_into().map_or(Self::Huge(n), Self::Integer),
            Value::Duration(ns) => Self::Duration(ns),
            Value::Pointer(address) => Self::Pointer(address),
            // By way of its shortest text, so that 0.1 stays 0.1.
            Value::F32(x) => Self::Float(x.to_string().parse().map_or(0, f64::to_bits)),
            Value::F64(x) => Self::Float(x.to_bits()),
            Value::Text(text) => Self::Text(text.lossy().into_owned()),
            Value::Enum { label: Some(label), .. } => Self::Text(label.to_owned()),
            Value::List(list) => Self::List(list.iter().map(Self::of).collect()),
            Value::Texts(texts) => {
                Self::List(texts.iter().map(Value::Text).map(Self::of).collect())
            }
        }
    }
}

#[derive(Debug)]
pub struct Group {
    /// A value for each of the fields that were asked for.
    pub by: Vec<Cell>,
    /// Only the name, and the figures of spans.
    pub spans: Marker,
}

/// A span's name, and its values so far.
type Key = (MarkerId, Vec<Option<Cell>>);

pub(crate) struct Grouper<'a> {
    catalog: &'a Catalog,
    by: &'a [String],
    spans: Spans<Key>,
    groups: HashMap<(MarkerId, Vec<Cell>), Marker>,
}

impl<'a> Grouper<'a> {
    pub fn new(catalog: &'a Catalog, by: &'a [String]) -> Self {
        Self { catalog, by, spans: Spans::default(), groups: HashMap::default() }
    }

    pub fn add(&mut self, event: &Event) -> Result<(), TooMany> {
        let ((marker, kind), thread) = (self.catalog.meaning(event), self.catalog.thread(event));
        let values = self.by.iter().map(|name| event.value(name).map(Cell::of));
        match kind {
            Kind::Begin => {
                for span in self.spans.begin(thread, event, (marker, values.collect())) {
                    self.group(span.data, None)?.unfinished += 1;
                }
            }
            Kind::Late => {
                let cells =
                    self.spans.late(thread, event).into_iter().flat_map(|it| &mut it.data.1);
                cells.zip(values).for_each(|(cell, late)| *cell = late.or(cell.take()));
            }
            Kind::End => match self.spans.end(thread, event) {
                Some(mut span) => {
                    let key = std::mem::take(&mut span.data);
                    self.group(key, Some(&span))?.add_span(&span, event.ts);
                }
                None => self.group((marker, vec![None; self.by.len()]), None)?.begun_before += 1,
            },
            _ => {}
        }
        Ok(())
    }

    /// `outcome` is a field of each span that has `ended`, unless it has one of its own by that name.
    fn group(
        &mut self,
        (marker, cells): Key,
        ended: Option<&Open<Key>>,
    ) -> Result<&mut Marker, TooMany> {
        let outcome = || Some(Cell::Text(ended?.outcome.name().to_owned()));
        let cells = cells.into_iter().zip(self.by);
        let cells = cells.map(|(cell, name)| cell.or_else(|| (name == "outcome").then(outcome)?));
        let key = (marker, cells.map(Option::unwrap_or_default).collect());
        if self.groups.len() == GROUPS && !self.groups.contains_key(&key) {
            return Err(TooMany);
        }
        let new = || Marker { name: self.catalog.name(marker).to_owned(), ..Marker::default() };
        Ok(self.groups.entry(key).or_insert_with(new))
    }

    /// In order of name, then of values.
    pub fn finish(mut self) -> Result<Vec<Group>, TooMany> {
        for span in std::mem::take(&mut self.spans).unfinished() {
            self.group(span.data, None)?.unfinished += 1;
        }
        let mut groups =
            Vec::from_iter(self.groups.into_iter().map(|((_, by), spans)| Group { by, spans }));
        groups.sort_unstable_by(|a, b| (&a.spans.name, &a.by).cmp(&(&b.spans.name, &b.by)));
        Ok(groups)
    }
}
