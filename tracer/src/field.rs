//! What a marker can record.

use std::fmt::Display;
use std::time::{Duration, SystemTime};

use ust_abi::catalog::{Kind, Scalar};

use crate::composite::{Borrowed, Members};
use crate::lists::{List, Strings};

/// A type that a marker can record. [Derive](macro@crate::Field) it, or hand over to a type that
/// has it:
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
    pub(crate) labels: &'static [(&'static str, i64)],
    /// Those of a struct.
    pub(crate) members: &'static [(&'static str, FieldType)],
    pub(crate) is_optional: bool,
    /// Its bytes are not in the value, and must be made.
    pub(crate) needs_buffer: bool,
}

impl FieldType {
    /// A number whose values have names.
    pub const fn labelled(labels: &'static [(&'static str, i64)]) -> Self {
        Self { labels, ..Self::of(Kind::Enum) }
    }

    #[doc(hidden)]
    pub const fn of_struct(members: &'static [(&'static str, Self)]) -> Self {
        Self { members, ..Self::of(Kind::Struct) }
    }

    pub(crate) const fn of(kind: Kind) -> Self {
        Self { kind, labels: &[], members: &[], is_optional: false, needs_buffer: false }
    }

    pub(crate) const fn buffered(kind: Kind) -> Self {
        Self { needs_buffer: true, ..Self::of(kind) }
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
    Strings(Strings<'a>),
    U128(u128),
    I128(i128),
    Time(SystemTime),
    /// An `Option` that holds nothing.
    None,
    /// A probe is given its text.
    #[doc(hidden)]
    Displayed(Borrowed<'a, dyn Display + Sync + 'a>),
    /// A probe is given a field for each member.
    #[doc(hidden)]
    Struct(Borrowed<'a, dyn Members + 'a>),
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
            Scalar::Time => {
                let distance = Duration::from_nanos((word as i64).unsigned_abs());
                let epoch = SystemTime::UNIX_EPOCH;
                Self::Time(if (word as i64) < 0 { epoch - distance } else { epoch + distance })
            }
            _ if scalar.is_signed() => Self::Signed((word << unused) as i64 >> unused),
            _ => Self::Unsigned(word),
        }
    }
}
