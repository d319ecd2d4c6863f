//! The values of one hit. `tracing` lends them one at a time, and a marker takes them together.

use std::cell::Cell;
use std::error::Error;
use std::fmt::{self, Write};

use tracing_core::field::{Field, Visit};
use tracing_core::span::Attributes;
use tracing_subscriber::field::RecordFields;
use ust::{Field as _, FieldType, Value};
use ust_abi::limits;

/// Enough for the tracer to see that a field is too long, and to cut and flag it.
const MOST_BYTES: usize = limits::FIELD_BYTES + 1;
/// Most hits have no more, and so need not fill an array for the most that there can be.
const FEW: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Unsigned,
    Signed,
    Float,
    Bool,
    Text,
    Bytes,
    U128,
    I128,
}

impl Kind {
    pub fn field_type(self) -> FieldType {
        match self {
            Self::Unsigned => u64::TYPE,
            Self::Signed => i64::TYPE,
            Self::Float => f64::TYPE,
            Self::Bool => bool::TYPE,
            Self::Text => str::TYPE,
            Self::Bytes => <[u8]>::TYPE,
            Self::U128 => u128::TYPE,
            Self::I128 => i128::TYPE,
        }
    }
}

/// A field that has a value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Column {
    /// Its place among the callsite's fields.
    pub field: usize,
    pub kind: Kind,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Detail {
    /// No `Debug` or `Display` is run.
    #[default]
    Types,
    Whole,
}

#[derive(Default)]
pub struct Values {
    detail: Detail,
    columns: Vec<Column>,
    /// For each column, a number's bits or the length of its part of `bytes`.
    words: Vec<u64>,
    bytes: Vec<u8>,
}

thread_local! {
    /// Taken while in use, since a value's `Debug` may reach another callsite.
    static SPARE: Cell<Option<Box<Values>>> = const { Cell::new(None) };
    static IS_READING: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is reading a hit's values. A callsite that it reaches meanwhile is in a
/// `Debug` or `Display` that runs only for a trace's sake.
#[inline]
pub fn is_reading() -> bool {
    IS_READING.get()
}

/// Restores [`IS_READING`], also if a value's `Debug` panics.
struct Reading {
    was_reading: bool,
}

impl Drop for Reading {
    fn drop(&mut self) {
        IS_READING.set(self.was_reading);
    }
}

impl Values {
    /// Allocates only while a thread's hits are larger than any that it has had.
    pub fn with<T>(fields: &impl RecordFields, detail: Detail, take: impl FnOnce(&Self) -> T) -> T {
        Self::read(detail, |values| fields.record(values), take)
    }

    /// A span that declares `traceparent` begins a request even if that has no value, so it gets one.
    pub fn of_span<T>(attributes: &Attributes<'_>, take: impl FnOnce(&Self) -> T) -> T {
        let record = |values: &mut Self| {
            attributes.record(values);
            let declared = attributes.fields().field(ust_abi::traceparent::FIELD);
            if let Some(field) =
                declared.filter(|it| values.columns.iter().all(|column| column.field != it.index()))
            {
                values.record_str(&field, "");
            }
        };
        Self::read(Detail::Whole, record, take)
    }

    fn read<T>(detail: Detail, record: impl FnOnce(&mut Self), take: impl FnOnce(&Self) -> T) -> T {
        let mut values = SPARE.try_with(Cell::take).ok().flatten().unwrap_or_default();
        values.detail = detail;
        values.columns.clear();
        values.words.clear();
        values.bytes.clear();
        let reading = Reading { was_reading: IS_READING.replace(true) };
        record(&mut values);
        drop(reading);
        let result = take(&values);
        _ = SPARE.try_with(|spare| spare.set(Some(values)));
        result
    }

    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    pub fn lend<T>(&self, take: impl FnOnce(&[Value<'_>]) -> T) -> T {
        const NONE: Value<'_> = Value::Unsigned(0);
        if self.words.len() <= FEW {
            take(self.fill(&mut [NONE; FEW]))
        } else {
            take(self.fill(&mut [NONE; limits::FIELDS]))
        }
    }

    fn fill<'a, 'room>(&'a self, room: &'room mut [Value<'a>]) -> &'room [Value<'a>] {
        let mut bytes = &self.bytes[..];
        for ((value, column), &word) in room.iter_mut().zip(&self.columns).zip(&self.words) {
            let mut part = || bytes.split_off(..word as usize).unwrap_or_default();
            *value = match column.kind {
                Kind::Unsigned => Value::Unsigned(word),
                Kind::Signed => Value::Signed(word as i64),
                Kind::Float => Value::F64(f64::from_bits(word)),
                Kind::Bool => Value::Bool(word != 0),
                Kind::Text => Value::RawStr(part()),
                Kind::Bytes => Value::Bytes(part()),
                Kind::U128 => {
                    Value::U128(u128::from_le_bytes(part().try_into().unwrap_or_default()))
                }
                Kind::I128 => {
                    Value::I128(i128::from_le_bytes(part().try_into().unwrap_or_default()))
                }
            };
        }
        room
    }

    /// Fields past the most that a marker has are left out.
    fn push(&mut self, field: &Field, kind: Kind, word: u64) {
        if self.columns.len() < limits::FIELDS {
            self.columns.push(Column { field: field.index(), kind });
            self.words.push(word);
        }
    }

    fn push_bytes(&mut self, field: &Field, kind: Kind, write: impl FnOnce(&mut Capped<'_>)) {
        let start = self.bytes.len();
        if self.detail == Detail::Whole {
            write(&mut Capped { bytes: &mut self.bytes, room: MOST_BYTES });
        }
        self.push(field, kind, (self.bytes.len() - start) as u64);
    }
}

impl Visit for Values {
    fn record_u64(&mut self, field: &Field, value: u64) {
        self.push(field, Kind::Unsigned, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.push(field, Kind::Signed, value as u64);
    }

    fn record_u128(&mut self, field: &Field, value: u128) {
        self.push_bytes(field, Kind::U128, |out| out.add(&value.to_le_bytes()));
    }

    fn record_i128(&mut self, field: &Field, value: i128) {
        self.push_bytes(field, Kind::I128, |out| out.add(&value.to_le_bytes()));
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.push(field, Kind::Float, value.to_bits());
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.push(field, Kind::Bool, value.into());
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.push_bytes(field, Kind::Text, |out| out.add(value.as_bytes()));
    }

    fn record_bytes(&mut self, field: &Field, value: &[u8]) {
        self.push_bytes(field, Kind::Bytes, |out| out.add(value));
    }

    fn record_error(&mut self, field: &Field, value: &(dyn Error + 'static)) {
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        // A value that fails halfway still leaves the text so far.
        self.push_bytes(field, Kind::Text, |out| _ = write!(out, "{value:?}"));
    }
}

struct Capped<'a> {
    bytes: &'a mut Vec<u8>,
    room: usize,
}

impl Capped<'_> {
    fn add(&mut self, bytes: &[u8]) {
        let kept = &bytes[..bytes.len().min(self.room)];
        self.bytes.extend_from_slice(kept);
        self.room -= kept.len();
    }
}

impl Write for Capped<'_> {
    /// Never fails: some values panic if their formatter does.
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.add(text.as_bytes());
        Ok(())
    }
}
