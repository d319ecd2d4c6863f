//! How a site's words become its fields, worked out once for all of its hits.

use ust_abi::catalog::{Kind, Scalar};
use ust_abi::format::{self, Conversion, Count, Length, Takes};

/// The most fields that travel in registers.
const DIRECT_FIELDS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Plan<'a> {
    /// The number of words, if the fields are few and each is its word extended. Otherwise `usize::MAX`.
    pub direct_words: usize,
    pub direct: [Extension; DIRECT_FIELDS],
    pub fields: &'a [Field],
    pub has_wide_text: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Field {
    /// The index of its word, which is that of its argument.
    pub at: usize,
    pub source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Number(Extension),
    /// An integer of this many bytes, in network order.
    Swapped(u8, Extension),
    /// A `double`, to be stored as a `float`.
    Narrowed,
    Text(Limit),
    WideText(Limit),
    /// Text, or with a width a list, whose length is the word at an index. `fields.h` says how.
    Slice {
        length_at: usize,
        width: Option<u8>,
    },
    /// It has no word.
    Errno,
}

/// How much of a string may be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Limit {
    Given(usize),
    /// The word at this index says.
    Word(usize),
}

/// From a word as the program passed it to one of the field's width and sign, which is what
/// filters compare.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Extension {
    mask: u64,
    sign: u64,
}

impl Extension {
    fn new(bytes: usize, signed: bool) -> Self {
        Self { mask: u64::MAX >> (64 - 8 * bytes), sign: u64::from(signed) << (8 * bytes - 1) }
    }

    #[inline(always)]
    pub fn apply(self, word: u64) -> u64 {
        ((word & self.mask) ^ self.sign).wrapping_sub(self.sign)
    }
}

impl<'a> Plan<'a> {
    /// As in the catalog, a format that cannot be recorded has no fields. They are put in `fields`.
    pub fn of_format(format: &str, fields: &'a mut Vec<Field>) -> Self {
        let pieces = format::parse_c(format).unwrap_or_default();
        let int = Source::Number(Extension::new(4, true));
        fields.clear();
        fields.extend(
            format::conversions(&pieces).map(|conversion| Field {
                at: conversion.argument,
                source: Source::of(conversion),
            }),
        );
        fields.extend(format::stars(&pieces).map(|star| Field { at: star.argument, source: int }));
        Self::of_fields(fields, fields.len())
    }

    /// For typed fields, which are put in `fields`.
    pub fn of_kinds(kinds: impl Iterator<Item = Kind>, fields: &'a mut Vec<Field>) -> Self {
        let kinds = Vec::from_iter(kinds);
        let field = |(at, &kind)| Field { at, source: Source::of_kind(kind, kinds.len() + 1 + at) };
        fields.clear();
        fields.extend(kinds.iter().enumerate().map(field));
        Self::of_fields(fields, 2 * kinds.len() + 1)
    }

    fn of_fields(fields: &'a [Field], words: usize) -> Self {
        let (mut direct, mut is_direct) = ([Extension::default(); DIRECT_FIELDS], true);
        for (index, field) in fields.iter().enumerate() {
            match (field.source, direct.get_mut(index)) {
                (Source::Number(extension), Some(place)) if field.at == index => *place = extension,
                _ => is_direct = false,
            }
        }
        Self {
            direct_words: if is_direct { words } else { usize::MAX },
            direct,
            has_wide_text: fields.iter().any(|field| matches!(field.source, Source::WideText(_))),
            fields,
        }
    }
}

impl Source {
    fn of_kind(kind: Kind, length_at: usize) -> Self {
        match kind {
            Kind::Scalar(Scalar::F32) => Self::Narrowed,
            Kind::Scalar(scalar) => {
                Self::Number(Extension::new(scalar.width(), scalar.is_signed()))
            }
            Kind::Text => Self::Slice { length_at, width: None },
            Kind::List(element) => Self::Slice { length_at, width: Some(element.width() as u8) },
            _ => Self::Number(Extension::new(1, false)),
        }
    }

    fn of(conversion: &Conversion<'_>) -> Self {
        let is_wide = conversion.length == Length::Long;
        let limit = match conversion.precision {
            Count::Absent => Limit::Given(usize::MAX),
            Count::Given(bytes) => Limit::Given(bytes.into()),
            Count::Argument(at) => Limit::Word(at),
        };
        match Kind::of_c(conversion, usize::BITS as u8) {
            _ if conversion.takes == Takes::Errno => Self::Errno,
            Kind::Scalar(scalar) => {
                let extension = Extension::new(scalar.width(), scalar.is_signed());
                match conversion.prefix {
                    Some(prefix) if prefix.network => Self::Swapped(prefix.bytes, extension),
                    _ => Self::Number(extension),
                }
            }
            Kind::Char => Self::Number(Extension::new(if is_wide { 4 } else { 1 }, false)),
            _ if is_wide => Self::WideText(limit),
            _ => Self::Text(limit),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn up_to_four_plain_numbers_go_the_direct_way() {
        let direct = |format| Plan::of_format(format, &mut Vec::new()).direct_words;
        assert_eq!([" ", "%d %lu", "%c %f %p #2u%d"].map(direct), [0, 2, 4]);
        assert_eq!(
            ["%s", "%*d", "#n2u%d", "%d %d %d %d %d", "%2$d %1$d"].map(direct),
            [usize::MAX; 5]
        );
    }
}
