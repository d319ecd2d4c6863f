//! A field on its way to a ring.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ptr;
use std::time::SystemTime;

use ust_abi::catalog::{Kind, Scalar};
use ust_abi::limits;
use ust_abi::record::Tail;

use crate::field::{Field, Value};
use crate::lists::{List, StringSlice, Strings};

/// One for each field, and the mask of those that have no value.
pub(crate) const MOST_ARGUMENTS: usize = limits::FIELDS + 1;

/// The field's word in a record and, for a string or slice, the bytes that follow it. USDT probes
/// and the rseq writer read this layout.
#[derive(Clone, Copy, Debug)]
#[repr(C, align(8))]
pub struct Argument<'a> {
    word: u64,
    /// Null, or as many bytes as `word` says.
    tail: *const u8,
    borrow: PhantomData<&'a [u8]>,
}

const _: () = assert!(size_of::<Argument>() == 16);

impl<'a> Argument<'a> {
    #[inline(always)]
    pub fn of<F: Field + ?Sized>(field: &'a F) -> Self {
        Self::of_value::<F>(field.value())
    }

    /// Of a composite field, this has only what fits: enough for a USDT probe.
    #[inline(always)]
    pub fn of_value<F: Field + ?Sized>(value: Value<'a>) -> Self {
        Self::new(F::TYPE.kind, value)
    }

    #[inline(always)]
    pub const fn scalar(word: u64) -> Self {
        Self { word, tail: ptr::null(), borrow: PhantomData }
    }

    #[inline(always)]
    pub fn text(bytes: &'a [u8]) -> Self {
        Self::with_tail(bytes, 0)
    }

    /// `bytes` are little-endian numbers, each `width` bytes wide.
    #[inline(always)]
    pub fn list(bytes: &'a [u8], width: usize) -> Self {
        Self::with_tail(bytes, width)
    }

    /// Lends up to [`limits::FIELDS`] arguments as a slice.
    #[inline(always)]
    pub fn gather<T>(arguments: impl Iterator<Item = Self>, take: impl FnOnce(&[Self]) -> T) -> T {
        let mut room = [const { MaybeUninit::uninit() }; limits::FIELDS];
        let mut count = 0;
        for (place, argument) in room.iter_mut().zip(arguments) {
            place.write(argument);
            count += 1;
        }
        // SAFETY: the loop has initialized the first `count` elements.
        take(unsafe { std::slice::from_raw_parts(room.as_ptr().cast(), count) })
    }

    #[inline(always)]
    pub(crate) fn new(kind: Kind, value: Value<'a>) -> Self {
        let (word, bytes) = match value {
            Value::Unsigned(n) | Value::Pointer(n) => (n, &[][..]),
            Value::Signed(n) | Value::Enum(n, _) => (n as u64, &[][..]),
            Value::F32(x) if kind == Kind::Scalar(Scalar::F32) => (x.to_bits().into(), &[][..]),
            Value::F64(x) if kind == Kind::Scalar(Scalar::F32) => {
                ((x as f32).to_bits().into(), &[][..])
            }
            Value::F32(x) => (f64::from(x).to_bits(), &[][..]),
            Value::F64(x) => (x.to_bits(), &[][..]),
            Value::Bool(b) => (b.into(), &[][..]),
            Value::Char(c) => (c.into(), &[][..]),
            Value::Duration(time) => (time.as_nanos().try_into().unwrap_or(u64::MAX), &[][..]),
            Value::Time(time) => (nanoseconds_from_epoch(time) as u64, &[][..]),
            Value::U128(n) => (n as u64, &[][..]),
            Value::I128(n) => (n as u64, &[][..]),
            Value::None | Value::Strings(_) | Value::Displayed(_) | Value::Struct(_) => {
                (0, &[][..])
            }
            Value::Str(text) => (0, text.as_bytes()),
            Value::RawStr(bytes) | Value::Bytes(bytes) | Value::List(List { bytes, .. }) => {
                (0, bytes)
            }
        };
        match kind {
            Kind::Text | Kind::Texts | Kind::U128 | Kind::I128 => Self::text(bytes),
            Kind::List(element) => Self::with_tail(bytes, element.width()),
            _ => Self::scalar(word),
        }
    }

    #[inline(always)]
    fn with_tail(bytes: &'a [u8], element_width: usize) -> Self {
        let len = if bytes.len() > limits::FIELD_BYTES {
            boundary(bytes, limits::FIELD_BYTES, element_width)
        } else {
            bytes.len()
        };
        let word = Tail::new(len, element_width, len < bytes.len()).0;
        Self { word, tail: bytes.as_ptr(), borrow: PhantomData }
    }

    #[inline(always)]
    pub fn word(&self) -> u64 {
        self.word
    }

    #[inline(always)]
    pub(crate) fn tail(&self) -> Option<&'a [u8]> {
        // SAFETY: a tail that is not null came from a slice of at least that length, which lives
        // for `'a`.
        (!self.tail.is_null())
            .then(|| unsafe { std::slice::from_raw_parts(self.tail, Tail(self.word).bytes()) })
    }

    /// With no more than `limit` bytes in its tail.
    pub(crate) fn cut(self, limit: usize) -> Self {
        let width = Tail(self.word).element_width();
        match self.tail() {
            Some(bytes) if bytes.len() > limit => {
                Self { word: Tail::new(boundary(bytes, limit, width), width, true).0, ..self }
            }
            _ => self,
        }
    }

    /// Zero, or empty.
    #[cfg_attr(feature = "off", allow(dead_code))]
    pub(crate) fn blank(self) -> Self {
        if self.tail.is_null() { Self::scalar(0) } else { Self::text(&[]) }
    }

    /// The bytes of a string, or of a list of strings.
    #[cfg_attr(feature = "off", allow(dead_code))]
    pub(crate) fn as_text(&self) -> Option<&'a [u8]> {
        self.tail().filter(|_| Tail(self.word).element_width() == 0)
    }

    /// The value, as a probe sees it.
    pub(crate) fn value(&self, field: &'a ust_abi::catalog::Field) -> Value<'a> {
        let bytes = self.tail().unwrap_or_default();
        match field.kind {
            Kind::Scalar(scalar) => Value::of_word(scalar, self.word),
            Kind::Char => {
                Value::Char(char::from_u32(self.word as u32).unwrap_or(char::REPLACEMENT_CHARACTER))
            }
            Kind::Enum => {
                let label = field.labels.iter().find(|label| label.1.contains(&(self.word as i64)));
                Value::Enum(self.word as i64, label.map_or("", |label| &label.0))
            }
            Kind::Text => str::from_utf8(bytes).map_or(Value::RawStr(bytes), Value::Str),
            Kind::List(Scalar::U8) => Value::Bytes(bytes),
            Kind::List(element) => Value::List(List { element, bytes }),
            Kind::Texts => Value::Strings(Strings(StringSlice::Terminated(bytes))),
            Kind::U128 => Value::U128(u128::from_le_bytes(bytes.try_into().unwrap_or_default())),
            Kind::I128 => Value::I128(i128::from_le_bytes(bytes.try_into().unwrap_or_default())),
            Kind::Struct => Value::None,
        }
    }
}

/// A time before 1677 or after 2262 becomes the nearest that fits.
fn nanoseconds_from_epoch(time: SystemTime) -> i64 {
    match time.duration_since(SystemTime::UNIX_EPOCH) {
        Ok(after) => after.as_nanos().try_into().unwrap_or(i64::MAX),
        Err(before) => before.duration().as_nanos().try_into().map_or(i64::MIN, i64::wrapping_neg),
    }
}

/// The last place up to `limit`, which is within `bytes`, where an element or a character begins.
#[cold]
fn boundary(bytes: &[u8], limit: usize, element_width: usize) -> usize {
    if element_width > 0 {
        return limit - limit % element_width;
    }
    let continues = |at: &usize| bytes.get(*at).is_some_and(|byte| byte & 0xC0 == 0x80);
    (limit.saturating_sub(3)..=limit).rfind(|at| !continues(at)).unwrap_or(limit)
}
