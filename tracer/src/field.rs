//! What a marker can record.

use std::time::Duration;

use ust_abi::catalog::{Kind, Scalar};

/// A type that a marker can record. Derive it for an enum without fields, or hand over to a type
/// that has it:
///
/// ```
/// use ust::{Field, FieldType, Value};
///
/// struct UserId(u64);
///
/// impl Field for UserId {
///     const TYPE: FieldType = u64::TYPE;
///
///     fn value(&self) -> Value<'_> {
///         self.0.value()
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "a marker cannot record `{Self}`",
    label = "write `%` before it to record its `Display`, or `?` for its `Debug`"
)]
pub trait Field {
    /// How the field is stored.
    const TYPE: FieldType;

    /// The value. One that does not suit [`Field::TYPE`] is recorded as zero, or as empty.
    fn value(&self) -> Value<'_>;
}

/// How a field is stored. Take it from a type: `u32::TYPE`, `str::TYPE`, `<[u8]>::TYPE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FieldType {
    pub(crate) kind: Kind,
    labels: &'static [(&'static str, i64)],
}

impl FieldType {
    /// A number whose values have names.
    pub const fn labelled(labels: &'static [(&'static str, i64)]) -> Self {
        Self { kind: Kind::Enum, labels }
    }

    pub(crate) fn owned_labels(self) -> Vec<(String, i64)> {
        self.labels.iter().map(|&(label, value)| (label.to_owned(), value)).collect()
    }

    pub(crate) const fn of(kind: Kind) -> Self {
        Self { kind, labels: &[] }
    }
}

/// A field's value.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names say it all")]
pub enum Value<'a> {
    Unsigned(u64),
    Signed(i64),
    F32(f32),
    F64(f64),
    Bool(bool),
    Char(char),
    Pointer(u64),
    Duration(Duration),
    /// A number and its label, which is empty if it has none.
    Enum(i64, &'a str),
    Str(&'a str),
    /// Text that need not be UTF-8, such as a path. A probe is given `Str` whenever it is.
    RawStr(&'a [u8]),
    Bytes(&'a [u8]),
    List(List<'a>),
}

impl Value<'_> {
    pub(crate) fn of_word(scalar: Scalar, word: u64) -> Self {
        let unused = 64 - 8 * scalar.width();
        match scalar {
            Scalar::F32 => Self::F32(f32::from_bits(word as u32)),
            Scalar::F64 => Self::F64(f64::from_bits(word)),
            Scalar::Bool => Self::Bool(word != 0),
            Scalar::Pointer => Self::Pointer(word),
            Scalar::Duration => Self::Duration(Duration::from_nanos(word)),
            _ if scalar.is_signed() => Self::Signed((word << unused) as i64 >> unused),
            _ => Self::Unsigned(word),
        }
    }
}

/// A slice of numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct List<'a> {
    pub(crate) element: Scalar,
    pub(crate) bytes: &'a [u8],
}

impl<'a> List<'a> {
    /// The numbers.
    pub fn iter(self) -> impl ExactSizeIterator<Item = Value<'a>> {
        self.bytes.chunks_exact(self.element.width()).map(move |bytes| {
            let mut word = [0; 8];
            word[..bytes.len()].copy_from_slice(bytes);
            Value::of_word(self.element, u64::from_le_bytes(word))
        })
    }
}
