//! A typed column, and the values that it has yet to write.

use std::sync::Arc;

use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DoubleType, FloatType};
use parquet::data_type::{Int32Type, Int64Type};
use parquet::errors::Result;
use parquet::file::writer::SerializedColumnWriter;
use parquet::schema::types::Type as Schema;
use ust_ctf::{Scalar, Value};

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

    fn storage(self) -> (Physical, Option<LogicalType>) {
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
    /// A number's bits, or where a text ends in `text`.
    words: Vec<u64>,
    text: Vec<u8>,
    /// Parquet's levels. Of a list, 0 defines a null, 1 an empty list and 2 an element.
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
}

impl Column {
    pub fn new(name: String, shape: Shape) -> Self {
        let (words, text, definitions, repetitions) = Default::default();
        Self { name, shape, words, text, definitions, repetitions }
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
        8 * self.words.len()
            + self.text.len()
            + 2 * (self.definitions.len() + self.repetitions.len())
    }

    pub fn push_text(&mut self, text: Option<&str>) {
        self.text.extend_from_slice(text.unwrap_or_default().as_bytes());
        self.push_word(text.map(|_| self.text.len() as u64));
    }

    pub fn push_word(&mut self, word: Option<u64>) {
        self.words.extend(word);
        self.definitions.push(word.is_some().into());
        if self.shape.is_list() {
            self.repetitions.push(0);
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
            Value::Null => self.push_word(None),
            Value::List(list) => self.push_list(list.iter()),
            Value::Texts(texts) => self.push_list(texts.iter().map(Value::Text)),
            number => self.push_word(Some(bits(number))),
        }
    }

    fn push_list<'a>(&mut self, elements: impl Iterator<Item = Value<'a>>) {
        let before = self.definitions.len();
        for (index, element) in elements.enumerate() {
            if let Value::Text(text) = element {
                self.text.extend_from_slice(text.lossy().as_bytes());
            }
            self.words.push(if self.shape == Shape::Texts {
                self.text.len() as u64
            } else {
                bits(element)
            });
            self.definitions.push(2);
            self.repetitions.push((index > 0).into());
        }
        if self.definitions.len() == before {
            self.definitions.push(1);
            self.repetitions.push(0);
        }
    }

    /// Writes the buffered values, and frees their memory.
    pub fn flush(&mut self, mut writer: SerializedColumnWriter) -> Result<()> {
        let full = std::mem::replace(self, Self::new(self.name.clone(), self.shape));
        let repetitions = self.shape.is_list().then_some(&*full.repetitions);
        macro_rules! write_as {
            ($ty:ty, $convert:expr) => {{
                let values: Vec<_> = full.words.iter().copied().map($convert).collect();
                writer.typed::<$ty>().write_batch(&values, Some(&full.definitions), repetitions)?
            }};
        }
        match self.shape.storage().0 {
            Physical::BOOLEAN => write_as!(BoolType, |word| word != 0),
            Physical::INT32 => write_as!(Int32Type, |word| word as i32),
            Physical::INT64 => write_as!(Int64Type, |word| word as i64),
            Physical::FLOAT => write_as!(FloatType, |word| f32::from_bits(word as u32)),
            Physical::DOUBLE => write_as!(DoubleType, f64::from_bits),
            _ => {
                let (text, mut start) = (ByteArray::from(full.text), 0);
                write_as!(ByteArrayType, |end| {
                    let start = std::mem::replace(&mut start, end as usize);
                    text.slice(start, end as usize - start)
                })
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
