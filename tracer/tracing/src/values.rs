//! The values of one hit. `tracing` lends them one at a time, and a marker takes them together.

use std::cell::{Cell, RefCell};
use std::error::Error;
use std::fmt::{self, Write};

use tracing_core::field::{Field, Visit};
use tracing_subscriber::field::RecordFields;
use ust::__private::Argument;
use ust::{Field as _, FieldType};
use ust_abi::limits;

/// Enough for the tracer to see that a field is too long, and to cut and flag it.
const MOST_BYTES: usize = limits::FIELD_BYTES + 1;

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
    pub field: u32,
    pub kind: Kind,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Detail {
    /// No `Debug` or `Display` is run.
    #[default]
    Types,
    Whole,
}

pub struct Values {
    detail: Detail,
    count: usize,
    columns: [Column; limits::FIELDS],
    /// For each column, a number's bits or the length of its part of `bytes`.
    words: [Argument<'static>; limits::FIELDS],
    /// Some column is not a number.
    has_bytes: bool,
    bytes: Vec<u8>,
}

thread_local! {
    static SPARE: RefCell<Option<Box<Values>>> = const { RefCell::new(None) };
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
    #[inline]
    fn drop(&mut self) {
        IS_READING.set(self.was_reading);
    }
}

impl Values {
    #[cold]
    fn new() -> Box<Self> {
        Box::new(Self {
            detail: Detail::Types,
            count: 0,
            columns: [Column { field: 0, kind: Kind::Unsigned }; limits::FIELDS],
            words: [Argument::scalar(0); limits::FIELDS],
            has_bytes: false,
            bytes: Vec::new(),
        })
    }

    /// Allocates only while a thread's hits are larger than any that it has had.
    #[inline]
    pub fn with(fields: &impl RecordFields, detail: Detail, take: impl FnOnce(&mut Self)) {
        let mut read = Some(|values: &mut Self| {
            (values.detail, values.count, values.has_bytes) = (detail, 0, false);
            values.bytes.clear();
            let reading = Reading { was_reading: IS_READING.replace(true) };
            fields.record(values);
            drop(reading);
            take(values);
        });
        _ = SPARE.try_with(|spare| {
            let mut spare = spare.try_borrow_mut().ok()?;
            read.take().map(|read| read(spare.get_or_insert_with(Self::new)))
        });
        // The thread is ending, or the spare is in use by a hit that has led to this one.
        if let Some(read) = read {
            read(&mut Self::new());
        }
    }

    #[inline]
    pub fn columns(&self) -> &[Column] {
        &self.columns[..self.count.min(limits::FIELDS)]
    }

    /// Gives `field` an empty text, unless it has a value.
    #[cold]
    pub fn fill_in(&mut self, field: u32) {
        if self.columns().iter().all(|column| column.field != field) {
            self.has_bytes = true;
            self.push(field as usize, Kind::Text, 0);
        }
    }

    /// Each value's word, and its bytes.
    #[inline]
    fn parts(&self) -> impl Iterator<Item = (Kind, u64, &[u8])> {
        let mut bytes = &self.bytes[..];
        let words = self.words.iter().map(Argument::word);
        self.columns().iter().zip(words).map(move |(column, word)| match column.kind {
            Kind::Unsigned | Kind::Signed | Kind::Float | Kind::Bool => {
                (column.kind, word, &[][..])
            }
            kind => (kind, word, bytes.split_off(..word as usize).unwrap_or_default()),
        })
    }

    /// As a marker with these [`Values::columns`] records them.
    #[inline]
    pub fn lend<T>(&self, take: impl FnOnce(&[Argument<'_>]) -> T) -> T {
        let argument = |(kind, word, bytes)| match kind {
            Kind::Unsigned | Kind::Signed | Kind::Float | Kind::Bool => Argument::scalar(word),
            Kind::Text | Kind::U128 | Kind::I128 => Argument::text(bytes),
            Kind::Bytes => Argument::list(bytes, 1),
        };
        if self.has_bytes {
            Argument::gather(self.parts().map(argument), take)
        } else {
            take(&self.words[..self.columns().len()])
        }
    }

    /// The text of the value in each column, if it is one.
    pub fn texts(&self) -> impl Iterator<Item = Option<&[u8]>> {
        self.parts().map(|(kind, _, bytes)| (kind == Kind::Text).then_some(bytes))
    }

    /// Fields past the most that a marker has are left out.
    #[inline]
    fn push(&mut self, field: usize, kind: Kind, word: u64) {
        if self.count < limits::FIELDS {
            self.columns[self.count] = Column { field: field as u32, kind };
            self.words[self.count] = Argument::scalar(word);
            self.count += 1;
        }
    }

    fn push_bytes(&mut self, field: &Field, kind: Kind, write: impl FnOnce(&mut Capped<'_>)) {
        let start = self.bytes.len();
        self.has_bytes = true;
        if self.detail == Detail::Whole {
            write(&mut Capped { bytes: &mut self.bytes, room: MOST_BYTES });
        }
        self.push(field.index(), kind, (self.bytes.len() - start) as u64);
    }
}

impl Visit for Values {
    fn record_u64(&mut self, field: &Field, value: u64) {
        self.push(field.index(), Kind::Unsigned, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.push(field.index(), Kind::Signed, value as u64);
    }

    fn record_u128(&mut self, field: &Field, value: u128) {
        self.push_bytes(field, Kind::U128, |out| out.add(&value.to_le_bytes()));
    }

    fn record_i128(&mut self, field: &Field, value: i128) {
        self.push_bytes(field, Kind::I128, |out| out.add(&value.to_le_bytes()));
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.push(field.index(), Kind::Float, value.to_bits());
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.push(field.index(), Kind::Bool, value.into());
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
