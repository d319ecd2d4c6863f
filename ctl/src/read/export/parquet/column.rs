//! A typed column, and the values that it has yet to write.

use std::io::Write;
use std::sync::Arc;

use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DoubleType, FloatType};
use parquet::data_type::{Int32Type, Int64Type};
use parquet::errors::Result;
use parquet::file::writer::SerializedRowGroupWriter;
use parquet::schema::types::{ColumnDescPtr, Type as Schema};
use ust_ctf::{Scalar, Value, Values};

use super::dictionary::{self, LONGEST_TEXT, MOST_TEXTS};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Scalar(Scalar),
    Text,
    List(Scalar),
    Texts,
    /// Microseconds from the epoch. Spark cannot read a finer time.
    Time,
}

impl Shape {
    fn is_list(self) -> bool {
        matches!(self, Self::List(_) | Self::Texts)
    }

    /// A word for the type, to tell apart two fields of one name.
    pub fn word(self) -> String {
        match self {
            Self::Scalar(scalar) => format!("{scalar:?}").to_lowercase(),
            Self::List(scalar) => format!("{scalar:?}_list").to_lowercase(),
            Self::Text | Self::Texts | Self::Time => format!("{self:?}").to_lowercase(),
        }
    }

    pub fn storage(self) -> (Physical, Option<LogicalType>) {
        let integer = |physical, bits, signed| (physical, Some(LogicalType::integer(bits, signed)));
        let scalar = match self {
            Self::Scalar(scalar) | Self::List(scalar) => scalar,
            Self::Text | Self::Texts => return (Physical::BYTE_ARRAY, Some(LogicalType::String)),
            Self::Time => {
                return (Physical::INT64, Some(LogicalType::timestamp(true, TimeUnit::MICROS)));
            }
        };
        let bits = 8 * scalar.width() as i8;
        match scalar {
            Scalar::U8 | Scalar::U16 | Scalar::U32 => integer(Physical::INT32, bits, false),
            Scalar::I8 | Scalar::I16 | Scalar::I32 => integer(Physical::INT32, bits, true),
            Scalar::U64 | Scalar::Pointer | Scalar::Duration => {
                integer(Physical::INT64, bits, false)
            }
            Scalar::I64 | Scalar::Time | Scalar::SignedDuration => {
                integer(Physical::INT64, bits, true)
            }
            Scalar::F32 => (Physical::FLOAT, None),
            Scalar::F64 => (Physical::DOUBLE, None),
            Scalar::Bool => (Physical::BOOLEAN, None),
        }
    }
}

/// Any column may hold nulls, since the sites of a marker need not have the same fields.
#[derive(Debug)]
pub struct Column {
    name: String,
    shape: Shape,
    /// A number's bits, or the index of a text.
    words: Vec<i64>,
    texts: Texts,
    /// Parquet's levels. Of a list, 0 defines a null, 1 an empty list and 2 an element.
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
}

/// The texts of a column. While they are few, each is kept once.
#[derive(Debug, Default)]
struct Texts {
    bytes: Vec<u8>,
    /// Where each ends.
    ends: Vec<usize>,
    are_many: bool,
    last_found: usize,
}

impl Texts {
    #[inline]
    fn place(&self, index: usize) -> std::ops::Range<usize> {
        index.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[index]
    }

    /// Returns its index.
    #[inline]
    fn add(&mut self, text: &[u8]) -> i64 {
        if !self.are_many {
            let mut likely_first = (self.last_found..self.ends.len()).chain(0..self.last_found);
            if let Some(index) = likely_first.find(|&it| self.bytes[self.place(it)] == *text) {
                self.last_found = index;
                return index as i64;
            }
            self.are_many = self.ends.len() == MOST_TEXTS || text.len() > LONGEST_TEXT;
        }
        self.bytes.extend_from_slice(text);
        self.ends.push(self.bytes.len());
        self.ends.len() as i64 - 1
    }
}

impl Column {
    pub fn new(name: String, shape: Shape) -> Self {
        let (words, texts, definitions, repetitions) = Default::default();
        Self { name, shape, words, texts, definitions, repetitions }
    }

    /// Returns it with its values, and leaves it empty.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::new(self.name.clone(), self.shape))
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn shape(&self) -> Shape {
        self.shape
    }

    pub fn schema(&self) -> Result<Arc<Schema>> {
        let (physical, logical) = self.shape.storage();
        let leaf = |name, repetition| {
            let leaf = Schema::primitive_type_builder(name, physical).with_repetition(repetition);
            leaf.with_logical_type(logical).build().map(Arc::new)
        };
        if !self.shape.is_list() {
            return leaf(&self.name, Repetition::OPTIONAL);
        }
        let group = |name, repetition, member| {
            Schema::group_type_builder(name).with_repetition(repetition).with_fields(vec![member])
        };
        let list = group("list", Repetition::REPEATED, leaf("element", Repetition::REQUIRED)?);
        let outer = group(&self.name, Repetition::OPTIONAL, Arc::new(list.build()?));
        outer.with_logical_type(Some(LogicalType::List)).build().map(Arc::new)
    }

    pub fn buffered_bytes(&self) -> usize {
        8 * (self.words.len() + self.texts.ends.len())
            + self.texts.bytes.len()
            + 2 * (self.definitions.len() + self.repetitions.len())
    }

    #[inline(always)]
    pub fn push_text(&mut self, text: Option<&str>) {
        let index = text.map(|text| self.texts.add(text.as_bytes()) as u64);
        self.push_word(index);
    }

    /// For a column that is no list.
    #[inline(always)]
    pub fn push_word(&mut self, word: Option<u64>) {
        if let Some(word) = word {
            self.words.push(word as i64);
        }
        self.definitions.push(word.is_some().into());
    }

    #[inline]
    pub fn push_null(&mut self) {
        self.push_word(None);
        if self.shape.is_list() {
            self.repetitions.push(0);
        }
    }

    /// Takes the next of `values`, which has the column's own shape.
    #[inline(always)]
    pub fn push_next(&mut self, values: &mut Values) {
        match matches!(self.shape, Shape::Scalar(_)).then(|| values.next_bits()).flatten() {
            Some(bits) => self.push_word(Some(bits)),
            None => self.push(values.next().map_or(Value::Null, |it| it.1)),
        }
    }

    /// Takes a value of the column's own shape.
    pub fn push(&mut self, value: Value) {
        match value {
            Value::Text(text) => self.push_text(Some(&text.lossy())),
            Value::Enum { label: Some(label), .. } => self.push_text(Some(label)),
            Value::Enum { label: None, value } => self.push_text(Some(&value.to_string())),
            Value::U128(number) => self.push_text(Some(&number.to_string())),
            Value::I128(number) => self.push_text(Some(&number.to_string())),
            Value::Time(ns) => self.push_word(Some(ns.div_euclid(1000) as u64)),
            Value::Null => self.push_null(),
            Value::List(list) => self.push_list(list.iter()),
            Value::Texts(texts) => self.push_list(texts.iter().map(Value::Text)),
            number => self.push_word(Some(bits(number))),
        }
    }

    fn push_list<'a>(&mut self, elements: impl Iterator<Item = Value<'a>>) {
        let before = self.definitions.len();
        for (index, element) in elements.enumerate() {
            self.words.push(match element {
                Value::Text(text) => self.texts.add(text.lossy().as_bytes()),
                number => bits(number) as i64,
            });
            self.definitions.push(2);
            self.repetitions.push((index > 0).into());
        }
        if self.definitions.len() == before {
            self.definitions.push(1);
            self.repetitions.push(0);
        }
    }

    /// Writes its values as the group's next column, which is `described`.
    pub fn write<W: Write + Send>(
        mut self,
        group: &mut SerializedRowGroupWriter<'_, W>,
        described: ColumnDescPtr,
    ) -> Result<()> {
        if self.shape == Shape::Text && !self.texts.are_many && !self.words.is_empty() {
            let texts =
                (0..self.texts.ends.len()).map(|it| &self.texts.bytes[self.texts.place(it)]);
            let (bytes, chunk) = dictionary::column_chunk(
                described,
                &Vec::from_iter(texts),
                &self.definitions,
                &self.words,
            )?;
            return group.append_column(&bytes, chunk);
        }
        let mut writer = group.next_column()?.expect("the schema is made of the columns");
        let repetitions = self.shape.is_list().then_some(&*self.repetitions);
        macro_rules! write {
            ($ty:ty, each $convert:expr) => {
                write!($ty, &Vec::from_iter(self.words.iter().copied().map($convert)))
            };
            ($ty:ty, $values:expr) => {
                writer.typed::<$ty>().write_batch($values, Some(&self.definitions), repetitions)?
            };
        }
        match self.shape.storage().0 {
            Physical::BOOLEAN => write!(BoolType, each | word | word != 0),
            Physical::INT32 => write!(Int32Type, each | word | word as i32),
            Physical::INT64 => write!(Int64Type, &self.words),
            Physical::FLOAT => write!(FloatType, each | word | f32::from_bits(word as u32)),
            Physical::DOUBLE => write!(DoubleType, each | word | f64::from_bits(word as u64)),
            _ => {
                let bytes = ByteArray::from(std::mem::take(&mut self.texts.bytes));
                write!(
                    ByteArrayType,
                    each | index | {
                        let place = self.texts.place(index as usize);
                        bytes.slice(place.start, place.len())
                    }
                )
            }
        };
        writer.close()
    }
}

fn bits(number: Value) -> u64 {
    match number {
        Value::Unsigned(n) | Value::Pointer(n) | Value::Duration(n) => n,
        Value::Signed(n) | Value::Time(n) | Value::Enum { value: n, .. } => n as u64,
        Value::F32(x) => x.to_bits().into(),
        Value::F64(x) => x.to_bits(),
        Value::Bool(truth) => truth.into(),
        _ => 0,
    }
}
