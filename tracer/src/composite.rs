//! Fields that are more than one word, or one borrowed slice: options, structs, and values whose
//! bytes must be made. A site that has one takes its fields apart into *leaves*, each of which is
//! one field in the catalog and one argument in a record.

use std::fmt::{self, Write};

use ust_abi::catalog::{self, Kind};
use ust_abi::record::END_OF_STRING;
use ust_abi::{format, limits};

use crate::argument::{Argument, MOST_ARGUMENTS};
use crate::field::{FieldType, Value};
use crate::formatted::Formatted;

/// No address, UUID or number takes more of the buffer.
const SMALL_BYTES: usize = 64;

/// The fields of one hit. A site's types decide which it has, so the compiler removes the other.
pub enum Arguments<'a, const N: usize> {
    Plain([Argument<'a>; N]),
    Composite([Value<'a>; N]),
}

/// What `derive(Field)` gives a struct.
pub trait Members: Sync {
    /// In the order of its type's members.
    fn member(&self, index: usize) -> Value<'_>;
}

/// Lets a [`Value`] hold a trait object.
pub struct Borrowed<'a, T: ?Sized>(pub &'a T);

impl<T: ?Sized> Clone for Borrowed<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized> Copy for Borrowed<'_, T> {}

// A `Value` only reads through it, and so stays safe to use after a panic.
impl<T: ?Sized> std::panic::UnwindSafe for Borrowed<'_, T> {}
impl<T: ?Sized> std::panic::RefUnwindSafe for Borrowed<'_, T> {}

impl<T: ?Sized> PartialEq for Borrowed<'_, T> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::addr_eq(self.0, other.0)
    }
}

impl<T: ?Sized> fmt::Debug for Borrowed<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

impl FieldType {
    pub(crate) const fn is_composite(&self) -> bool {
        self.is_optional || self.needs_buffer || matches!(self.kind, Kind::Struct)
    }

    #[cfg_attr(feature = "off", allow(dead_code))]
    pub(crate) const fn leaf_count(&self) -> usize {
        let (mut count, mut members) = (!matches!(self.kind, Kind::Struct) as usize, self.members);
        while let [(_, first), rest @ ..] = members {
            (count, members) = (count + first.leaf_count(), rest);
        }
        count
    }

    /// Adds the leaves of a field to a site's description. A struct's are named `field.member`.
    pub(crate) fn describe(self, name: &str, fields: &mut Vec<catalog::Field>) {
        if self.kind != Kind::Struct {
            let name = format::unique_name(name, |name| fields.iter().any(|it| it.name == name));
            let labels =
                self.labels.iter().map(|&(label, value)| (label.to_owned(), value..=value));
            let (kind, is_optional) = (self.kind, self.is_optional);
            return fields.push(catalog::Field {
                name,
                kind,
                labels: labels.collect(),
                is_optional,
            });
        }
        for &(member, ty) in self.members {
            let is_optional = self.is_optional || ty.is_optional;
            Self { is_optional, ..ty }.describe(&format!("{name}.{member}"), fields);
        }
    }
}

/// Lends `record` an argument for each leaf, and then the mask of those that have no value, if any
/// is optional. Missing values are zero, or empty.
#[inline(never)]
pub(crate) fn with_leaves<T>(
    types: impl FnOnce(&mut dyn FnMut(FieldType)),
    values: &[Value<'_>],
    record: impl FnOnce(&[Argument<'_>]) -> T,
) -> T {
    // Each site has a copy of this function, so all that need not be generic is in `Leaves`.
    let (mut buffer, mut values) = (Formatted::empty(), values.iter().copied());
    let mut leaves = Leaves {
        arguments: [Argument::scalar(0); MOST_ARGUMENTS],
        count: 0,
        buffered: 0,
        absent: 0,
        has_optional: false,
    };
    types(&mut |ty| leaves.add(&ty, values.next().unwrap_or(Value::None), &mut buffer));
    record(leaves.finish(&buffer))
}

struct Leaves<'a> {
    arguments: [Argument<'a>; MOST_ARGUMENTS],
    count: usize,
    /// These two have a bit for each leaf.
    buffered: u64,
    absent: u64,
    has_optional: bool,
}

impl<'a> Leaves<'a> {
    fn add(&mut self, ty: &FieldType, value: Value<'a>, buffer: &mut Formatted) {
        self.has_optional |= ty.is_optional;
        if ty.kind == Kind::Struct {
            for (index, (_, member)) in ty.members.iter().enumerate() {
                let value =
                    if let Value::Struct(it) = value { it.0.member(index) } else { Value::None };
                self.add(member, value, buffer);
            }
        } else if self.count < limits::FIELDS {
            self.absent |= u64::from(matches!(value, Value::None)) << self.count;
            self.buffered |= u64::from(ty.needs_buffer) << self.count;
            self.arguments[self.count] = match ty.needs_buffer {
                true => self.buffer(ty.kind, value, buffer),
                false => Argument::new(ty.kind, value),
            };
            self.count += 1;
        }
    }

    /// Points the arguments into the buffer, which moves for as long as it grows.
    fn finish(&mut self, buffer: &'a Formatted) -> &[Argument<'a>] {
        let mut start = 0;
        for (at, argument) in self.arguments[..self.count].iter_mut().enumerate() {
            if self.buffered >> at & 1 == 1 {
                let (limit, end) =
                    ((argument.word() >> 32) as usize, argument.word() as u32 as usize);
                *argument = Argument::text(&buffer.bytes()[start..end]).cut(limit);
                start = end;
            }
        }
        self.arguments[self.count] = Argument::scalar(self.absent);
        &self.arguments[..self.count + usize::from(self.has_optional)]
    }

    /// Appends the value's bytes. Until the buffer is final, the leaf's argument is a word with the
    /// most bytes that it may have (bits 32-63), and where they end in the buffer (bits 0-31).
    fn buffer(&self, kind: Kind, value: Value<'_>, buffer: &mut Formatted) -> Argument<'a> {
        let start = buffer.bytes().len();
        // Long lists must leave room for whatever follows them.
        let reserved = (limits::FIELDS - self.count) * SMALL_BYTES;
        let limit = limits::FIELD_BYTES.saturating_sub(start + reserved).max(SMALL_BYTES - 4);
        match (kind, value) {
            (Kind::Text, Value::Displayed(it)) => _ = write!(buffer, "{}", it.0),
            (Kind::Text, Value::Str(text)) => buffer.push(text.as_bytes()),
            (Kind::Texts, Value::Strings(strings)) => {
                for text in strings.iter() {
                    if buffer.bytes().len() - start > limit {
                        break;
                    }
                    buffer.push(text.as_bytes());
                    buffer.push(&[END_OF_STRING]);
                }
            }
            (Kind::U128 | Kind::I128, Value::U128(number)) => buffer.push(&number.to_le_bytes()),
            (Kind::U128 | Kind::I128, Value::I128(number)) => buffer.push(&number.to_le_bytes()),
            (Kind::U128 | Kind::I128, _) => buffer.push(&[0; 16]),
            _ => {}
        }
        // A little more than the limit stays, so that the argument is seen to be too long.
        buffer.truncate(start + limit + 4);
        Argument::scalar((limit as u64) << 32 | buffer.bytes().len() as u64)
    }
}
