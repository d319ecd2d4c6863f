//! The description of a marker site.
//!
//! The same bytes stand in a binary's `ust_sites` section and in the segment's catalog, where a
//! site's id is its place in the order:
//!
//! ```text
//! u32 length   u32 line   u8 flags   u8 level   u8 is state   u8 field count   u8 kind of each field
//! name\0   file\0   format\0   name of each field\0
//! for each enum field: u32 count, then for each label: i64 value, [i64 last value,] label\0
//! zeros to a multiple of 4
//! ```

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use crate::format::{self, Conversion, Length, Takes};
use crate::wire::{self, Input};
use crate::{limits, traceparent};

/// In a binary, each description follows an `i32`: the distance from there to the site's state.
/// Each copy of the tracer adds `_` and a number of its own to this name, except version 0.1.0.
pub const SECTION: &str = "ust_sites";
/// The same for C's sites. In a binary of both languages, each has its own copy of the tracer.
pub const C_SECTION: &str = "ust_c_sites";
/// The site is C's: its fields are not listed, and follow from its format.
pub const FLAG_C: u8 = 4;
/// The labels of the site's enums, and the members of its structs, are not listed. Only its state
/// knows them.
pub const FLAG_UNLABELLED: u8 = 8;
/// Added to the kind of a field that may have no value.
pub const KIND_OPTIONAL: u8 = 0x40;
/// See [`Site::is_untyped`].
pub const FLAG_UNTYPED: u8 = 16;
/// Each label has a last value too.
const FLAG_RANGES: u8 = 32;
/// See [`Site::is_detached`].
const FLAG_DETACHED: u8 = 64;
/// The site is C's, in a segment of version 1. Only a tool's own copy of a catalog has this flag.
const FLAG_C_V1: u8 = 128;
const FLAGS_AT: usize = 8;

/// The low two bits of the flags.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Form {
    #[default]
    Instant = 0,
    Span = 1,
    /// `enabled!`: it has a gate, records nothing, and is not listed.
    Query = 2,
    /// `record!`: it describes late fields, which go wherever their span went. It is not listed.
    Late = 3,
}

impl Form {
    pub fn is_listed(self) -> bool {
        matches!(self, Self::Instant | Self::Span)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Scalar {
    U8 = 1,
    U16,
    U32,
    U64,
    I8,
    I16,
    I32,
    I64,
    F32,
    F64,
    Bool,
    Pointer,
    Duration,
    /// Signed nanoseconds from the Unix epoch.
    Time,
    /// Nanoseconds that may be negative, as in C++.
    SignedDuration,
}

impl Scalar {
    const ALL: [(Self, &str); 15] = [
        (Self::U8, "u8"),
        (Self::U16, "u16"),
        (Self::U32, "u32"),
        (Self::U64, "u64"),
        (Self::I8, "i8"),
        (Self::I16, "i16"),
        (Self::I32, "i32"),
        (Self::I64, "i64"),
        (Self::F32, "f32"),
        (Self::F64, "f64"),
        (Self::Bool, "bool"),
        (Self::Pointer, "pointer"),
        (Self::Duration, "duration"),
        (Self::Time, "time"),
        (Self::SignedDuration, "duration"),
    ];

    pub const fn integer(bytes: u8, signed: bool) -> Self {
        Self::ALL[bytes.ilog2() as usize + if signed { 4 } else { 0 }].0
    }

    pub const fn name(self) -> &'static str {
        Self::ALL[self as usize - 1].1
    }

    pub const fn width(self) -> usize {
        match self {
            Self::U8 | Self::I8 | Self::Bool => 1,
            Self::U16 | Self::I16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            _ => 8,
        }
    }

    pub const fn is_signed(self) -> bool {
        matches!(
            self,
            Self::I8 | Self::I16 | Self::I32 | Self::I64 | Self::Time | Self::SignedDuration
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Scalar(Scalar),
    /// A code point.
    Char,
    /// An `i64` with labels.
    Enum,
    Text,
    List(Scalar),
    /// A list of strings.
    Texts,
    /// These two are a tail of 16 bytes.
    U128,
    I128,
    /// Only in a binary. In a segment's catalog, its members have taken its place.
    Struct,
}

impl Kind {
    const LIST: u8 = 0x80;

    pub const fn code(self) -> u8 {
        match self {
            Self::Scalar(scalar) => scalar as u8,
            Self::Char => 0x20,
            Self::Enum => 0x21,
            Self::Text => 0x22,
            Self::Texts => 0x23,
            Self::U128 => 0x24,
            Self::I128 => 0x25,
            Self::Struct => 0x26,
            Self::List(element) => Self::LIST | element as u8,
        }
    }

    pub fn from_code(code: u8) -> Option<Self> {
        match Scalar::ALL.get(usize::from(code & !Self::LIST).wrapping_sub(1)) {
            Some(&(element, _)) if code & Self::LIST != 0 => Some(Self::List(element)),
            Some(&(scalar, _)) => Some(Self::Scalar(scalar)),
            None => {
                use Kind::*;
                [Text, Char, Enum, Texts, U128, I128, Struct]
                    .into_iter()
                    .find(|kind| kind.code() == code)
            }
        }
    }

    /// In a record, bytes follow the field's word.
    pub const fn has_tail(self) -> bool {
        matches!(self, Self::Text | Self::List(_) | Self::Texts | Self::U128 | Self::I128)
    }

    /// How a C argument is stored.
    pub fn of_c(conversion: &Conversion<'_>, pointer_bits: u8) -> Self {
        let bytes = match conversion.length {
            Length::Char => 1,
            Length::Short => 2,
            Length::Int => 4,
            Length::Long => pointer_bits / 8,
            Length::LongLong | Length::LongDouble => 8,
        };
        match (conversion.prefix, conversion.takes) {
            (Some(prefix), _) => Self::Scalar(Scalar::integer(prefix.bytes, prefix.signed)),
            (None, Takes::Signed) => Self::Scalar(Scalar::integer(bytes, true)),
            (None, Takes::Unsigned) => Self::Scalar(Scalar::integer(bytes, false)),
            (None, Takes::Float) => Self::Scalar(Scalar::F64),
            (None, Takes::Pointer) => Self::Scalar(Scalar::Pointer),
            (None, Takes::Errno) => Self::Scalar(Scalar::I32),
            (None, Takes::Char) => Self::Char,
            (None, Takes::Text) => Self::Text,
        }
    }
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Scalar(scalar) => f.write_str(scalar.name()),
            Self::Char => f.write_str("char"),
            Self::Enum => f.write_str("enum"),
            Self::Text => f.write_str("string"),
            Self::List(element) => write!(f, "[{}]", element.name()),
            Self::Texts => f.write_str("[string]"),
            Self::U128 => f.write_str("u128"),
            Self::I128 => f.write_str("i128"),
            Self::Struct => f.write_str("struct"),
        }
    }
}

/// The name of some of an enum's values.
pub type Label = (String, RangeInclusive<i64>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    pub name: String,
    pub kind: Kind,
    pub labels: Vec<Label>,
    pub is_optional: bool,
}

impl Field {
    pub fn new(name: String, kind: Kind) -> Self {
        Self { name, kind, labels: Vec::new(), is_optional: false }
    }

    /// Such as `u32`, or `u32?` if it is optional.
    pub fn type_name(&self) -> String {
        format!("{}{}", self.kind, if self.is_optional { "?" } else { "" })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Site {
    /// `channel/event`.
    pub name: String,
    pub file: String,
    pub line: u32,
    pub form: Form,
    /// 0 for none; otherwise a place in [`LEVELS`], from 1.
    pub level: u8,
    pub format: Option<String>,
    pub fields: Vec<Field>,
    /// Only the names of its fields are known, and their kinds mean nothing. It has a gate and
    /// records nothing: its hits go to typed sites of the same name, which are added as needed.
    pub is_untyped: bool,
    /// Its spans enclose what a thread does only while they are entered, and not from their begin.
    pub is_detached: bool,
    /// It is a state marker's, whatever `UST_STATE` says.
    pub is_state: bool,
}

pub const LEVELS: [&str; 5] = ["error", "warn", "info", "debug", "trace"];

impl Site {
    pub fn channel(&self) -> &str {
        self.name.split('/').next().unwrap_or_default()
    }

    pub fn level_name(&self) -> Option<&'static str> {
        LEVELS.get(usize::from(self.level).checked_sub(1)?).copied()
    }

    /// A warning, if the site's events lack the arguments of its format.
    pub fn format_warning(&self) -> Option<String> {
        let format = self.format.as_deref().filter(|_| self.fields.is_empty())?;
        let (Self { name, file, line, .. }, reason) = (self, format::why_unrecorded(format)?);
        Some(format!("the arguments of {name} at {file}:{line} are not recorded: {reason}"))
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = vec![0; 4];
        out.extend(self.line.to_le_bytes());
        let mut labels = self.fields.iter().flat_map(|field| &field.labels);
        let has_ranges = labels.any(|(_, values)| values.start() != values.end());
        let flag = |flag, is_set| if is_set { flag } else { 0 };
        let flags = self.form as u8
            | flag(FLAG_UNTYPED, self.is_untyped)
            | flag(FLAG_RANGES, has_ranges)
            | flag(FLAG_DETACHED, self.is_detached);
        out.extend([flags, self.level, self.is_state.into(), self.fields.len() as u8]);
        let optional = |field: &Field| if field.is_optional { KIND_OPTIONAL } else { 0 };
        out.extend(self.fields.iter().map(|field| field.kind.code() | optional(field)));
        for text in [&self.name, &self.file, self.format.as_deref().unwrap_or_default()] {
            wire::put_terminated(&mut out, text);
        }
        self.fields.iter().for_each(|field| wire::put_terminated(&mut out, &field.name));
        for field in self.fields.iter().filter(|field| field.kind == Kind::Enum) {
            wire::put_count(&mut out, field.labels.len());
            for (label, values) in &field.labels {
                out.extend(values.start().to_le_bytes());
                if has_ranges {
                    out.extend(values.end().to_le_bytes());
                }
                wire::put_terminated(&mut out, label);
            }
        }
        out.resize(out.len().next_multiple_of(4), 0);
        let len = out.len() as u32;
        out[..4].copy_from_slice(&len.to_le_bytes());
        out
    }

    /// `pointer_bits` is the width of the program, which decides what C's `%ld` is.
    pub fn decode(entry: &[u8], pointer_bits: u8) -> Option<Self> {
        let mut input = Input(entry.get(4..)?);
        let line = input.u32()?;
        let [flags, level, _, count]: [u8; 4] = input.plain()?;
        let kinds = input.take(count.into())?;
        let (name, file) = (input.terminated_text()?, input.terminated_text()?);
        let format = input.terminated_text()?;
        let mut fields = Vec::new();
        for &code in kinds {
            let field =
                Field::new(input.terminated_text()?, Kind::from_code(code & !KIND_OPTIONAL)?);
            fields.push(Field { is_optional: code & KIND_OPTIONAL != 0, ..field });
        }
        if flags & FLAG_C != 0 {
            fields = c_fields(&format, flags & FLAG_C_V1 != 0, pointer_bits);
        }
        for field in &mut fields {
            if field.kind == Kind::Enum && flags & FLAG_UNLABELLED == 0 {
                field.labels = input.list(|input| {
                    let mut value = || input.plain().map(i64::from_le_bytes);
                    let first = value()?;
                    let last = if flags & FLAG_RANGES != 0 { value()? } else { first };
                    Some((input.terminated_text()?, first..=last))
                })?;
            }
        }
        if fields.len() > limits::FIELDS {
            return None;
        }
        // C's compiler lets two typed fields have one name.
        for at in 1..fields.len() {
            let is_taken = |name: &str| fields[..at].iter().any(|it| it.name == name);
            if is_taken(&fields[at].name) {
                fields[at].name = format::unique_name(&fields[at].name, is_taken);
            }
        }
        let format = (!format.trim().is_empty()).then_some(format);
        let (form, is_state) = (form(entry), is_state(entry));
        let (is_untyped, is_detached) = (flags & FLAG_UNTYPED != 0, flags & FLAG_DETACHED != 0);
        Some(Self {
            name,
            file,
            line,
            form,
            level,
            format,
            fields,
            is_untyped,
            is_detached,
            is_state,
        })
    }
}

/// The fields that libust records for a format. C's compiler allows formats that it cannot record,
/// and such a site has none.
fn c_fields(format: &str, is_v1: bool, pointer_bits: u8) -> Vec<Field> {
    let parse = if is_v1 { format::parse } else { format::parse_c };
    let pieces = parse(format).unwrap_or_default();
    let named = format::fields(&pieces).into_iter();
    let mut fields: Vec<_> =
        named.map(|(name, c)| Field::new(name, Kind::of_c(&c, pointer_bits))).collect();
    for star in format::stars(&pieces).filter(|_| !is_v1) {
        let role = if star.is_precision { "precision" } else { "width" };
        let stem = format!("{}_{role}", fields[star.conversion].name);
        let name = format::unique_name(&stem, |name| fields.iter().any(|it| it.name == name));
        fields.push(Field::new(name, Kind::Scalar(Scalar::I32)));
    }
    fields
}

/// Notes in a tool's copy of an entry that it is from a segment of version 1, whose libust knows
/// fewer conversions and records no `*`.
pub fn mark_as_v1(entry: &mut [u8]) {
    if let Some(flags) = entry.get_mut(FLAGS_AT).filter(|flags| **flags & FLAG_C != 0) {
        *flags |= FLAG_C_V1;
    }
}

/// Leaves out of a listing each untyped site for which it has a typed one, from the same line.
pub fn prefer_typed<T>(listing: &mut Vec<T>, site: impl Fn(&T) -> &Site) {
    fn origin(site: &Site) -> (&str, &str, u32) {
        (&site.name, &site.file, site.line)
    }

    let sites = || listing.iter().map(&site);
    let typed: BTreeSet<_> = sites().filter(|site| !site.is_untyped).map(origin).collect();
    let is_kept = |site: &Site| !site.is_untyped || !typed.contains(&origin(site));
    let mut kept = sites().map(is_kept).collect::<Vec<_>>().into_iter();
    listing.retain(|_| kept.next() == Some(true));
}

pub fn flags(entry: &[u8]) -> u8 {
    entry.get(FLAGS_AT).copied().unwrap_or(0)
}

pub fn form(entry: &[u8]) -> Form {
    [Form::Instant, Form::Span, Form::Query, Form::Late][usize::from(flags(entry) & 3)]
}

/// See [`Site::is_state`].
pub fn is_state(entry: &[u8]) -> bool {
    entry.get(FLAGS_AT + 2) == Some(&1)
}

/// An entry's `channel/event`, without the cost of decoding the rest.
pub fn name(entry: &[u8]) -> &[u8] {
    let fields = entry.get(FLAGS_AT + 3).map_or(0, |&count| usize::from(count));
    let texts = entry.get(FLAGS_AT + 4 + fields..).unwrap_or_default();
    texts.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// The kinds of the fields that an entry lists, without the cost of decoding the rest.
pub fn kinds(entry: &[u8]) -> impl Iterator<Item = Kind> {
    let count = entry.get(FLAGS_AT + 3).map_or(0, |&count| usize::from(count));
    entry.iter().skip(FLAGS_AT + 4).take(count).map_while(|&code| Kind::from_code(code))
}

/// Which of a span's fields is the string `traceparent`. Most entries need not be decoded for it.
pub fn traceparent_field(entry: &[u8]) -> Option<usize> {
    let name = traceparent::FIELD;
    let mentions_it = || entry.windows(name.len()).any(|bytes| bytes == name.as_bytes());
    if form(entry) != Form::Span || !mentions_it() {
        return None;
    }
    let site = Site::decode(entry, usize::BITS as u8)?;
    site.fields.iter().position(|field| field.name == name && field.kind == Kind::Text)
}

/// The format of a site in C whose fields follow from it, without the cost of naming them.
pub fn c_format(entry: &[u8]) -> Option<String> {
    let mut input = Input(entry.get(FLAGS_AT + 4..).filter(|_| flags(entry) & FLAG_C != 0)?);
    std::iter::from_fn(|| input.terminated_text()).nth(2)
}

/// Splits a whole entry off the front of `bytes`.
pub fn take_entry<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = Input(bytes).u32()? as usize;
    (len > FLAGS_AT && len.is_multiple_of(4)).then(|| bytes.split_off(..len))?
}

/// The entries of a `ust_sites` section, each with the distance from the section's start to its
/// state. Zeros, which a linker may put between objects, are passed over.
pub fn section_entries(section: &[u8]) -> impl Iterator<Item = (isize, &[u8])> {
    let mut input = Input(section);
    std::iter::from_fn(move || {
        loop {
            let here = (section.len() - input.0.len()) as isize;
            match input.u32()? as i32 {
                0 => {}
                distance => {
                    return Some((here.wrapping_add(distance as isize), take_entry(&mut input.0)?));
                }
            }
        }
    })
}
