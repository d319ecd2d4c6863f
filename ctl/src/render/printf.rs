//! One value through one printf conversion.

use std::iter::repeat_n;

use ust_abi::format::{Conversion, Count, Takes};
use ust_ctf::{Type, Value};

use super::append::{push_display, push_integer};
use super::value::{self, push_plain};

#[derive(Clone, Copy, Debug)]
pub struct Spec {
    takes: Takes,
    specifier: char,
    width: usize,
    precision: Option<usize>,
    left: bool,
    zeros: bool,
    alternate: bool,
    /// What stands before a number that is not negative.
    plus: &'static str,
    /// The bits of the field, which are all that `%x` shows of a negative number.
    mask: u64,
}

impl Spec {
    pub fn new(conversion: &Conversion, ty: &Type) -> Self {
        let given = |count| if let Count::Given(n) = count { Some(usize::from(n)) } else { None };
        let flag = |flag: &str| conversion.flags.contains(flag);
        let bytes = if let Type::Scalar(scalar) = ty { scalar.width() } else { 8 };
        Self {
            takes: conversion.takes,
            specifier: conversion.specifier,
            width: given(conversion.width).unwrap_or(0),
            precision: given(conversion.precision),
            left: flag("-"),
            zeros: flag("0"),
            alternate: flag("#"),
            plus: ["+", " "].into_iter().find(|sign| flag(sign)).unwrap_or(""),
            mask: u64::MAX >> (64 - 8 * bytes),
        }
    }

    /// A value that does not fit the conversion is shown as it would be without one.
    #[inline]
    pub fn push(&self, out: &mut Vec<u8>, value: Value) {
        let start = out.len();
        // Where zeros may pad the result: after its sign and prefix.
        let digits = match (self.takes, value, integer(value)) {
            (Takes::Float, Value::F32(number), _) => self.push_float(out, number.into()),
            (Takes::Float, Value::F64(number), _) => self.push_float(out, number),
            (Takes::Signed | Takes::Unsigned, _, Some(number)) => self.push_whole(out, number),
            (takes, value, number) => {
                match (takes, value, number.and_then(|number| u64::try_from(number).ok())) {
                    (_, Value::Text(text), _) => self.push_text(out, &text.lossy()),
                    (Takes::Pointer, _, Some(address)) => value::push(out, Value::Pointer(address)),
                    (Takes::Errno, _, Some(code @ 1..4096)) => {
                        push_plain(out, nix::errno::Errno::from_raw(code as i32).desc());
                    }
                    (Takes::Char, _, Some(code @ ..128)) => {
                        push_plain(out, char::from(code as u8).encode_utf8(&mut [0; 4]));
                    }
                    _ => value::push(out, value),
                }
                None
            }
        };
        if self.width > 0 {
            self.pad(out, start, digits);
        }
    }

    fn pad(&self, out: &mut Vec<u8>, start: usize, digits: Option<usize>) {
        let characters = out[start..].iter().filter(|&&byte| byte & 0xC0 != 0x80).count();
        let (at, fill) = match digits {
            _ if self.left => (out.len(), b' '),
            Some(digits) if self.zeros => (digits, b'0'),
            _ => (start, b' '),
        };
        out.splice(at..at, repeat_n(fill, self.width.saturating_sub(characters)));
    }

    fn push_text(&self, out: &mut Vec<u8>, text: &str) {
        let limit = self.precision.filter(|_| self.takes == Takes::Text);
        let end = limit.and_then(|limit| text.char_indices().nth(limit));
        push_plain(out, end.map_or(text, |(at, _)| &text[..at]));
    }

    #[inline]
    fn push_whole(&self, out: &mut Vec<u8>, number: i128) -> Option<usize> {
        let magnitude = if self.takes == Takes::Signed {
            out.extend_from_slice(if number < 0 { "-" } else { self.plus }.as_bytes());
            number.unsigned_abs() as u64
        } else {
            number as u64 & self.mask
        };
        if self.alternate && magnitude != 0 && matches!(self.specifier, 'x' | 'X' | 'b' | 'B') {
            out.extend_from_slice(&[b'0', self.specifier as u8]);
        }
        let digits = out.len();
        match self.specifier {
            _ if magnitude == 0 && self.precision == Some(0) => {}
            'x' => push_display(out, format_args!("{magnitude:x}")),
            'X' => push_display(out, format_args!("{magnitude:X}")),
            'o' => push_display(out, format_args!("{magnitude:o}")),
            'b' | 'B' => push_display(out, format_args!("{magnitude:b}")),
            _ => push_integer(out, magnitude),
        }
        if let Some(precision) = self.precision {
            out.splice(
                digits..digits,
                repeat_n(b'0', precision.saturating_sub(out.len() - digits)),
            );
        }
        if self.alternate && self.specifier == 'o' && out.get(digits) != Some(&b'0') {
            out.insert(digits, b'0');
        }
        self.precision.is_none().then_some(digits)
    }

    fn push_float(&self, out: &mut Vec<u8>, number: f64) -> Option<usize> {
        let (start, style) = (out.len(), self.specifier.to_ascii_lowercase());
        out.extend_from_slice(if number.is_sign_negative() { "-" } else { self.plus }.as_bytes());
        if style == 'a' && number.is_finite() {
            out.extend_from_slice(b"0x");
        }
        // No double has digits beyond this, and `format!` refuses a much larger precision.
        let (digits, precision) = (out.len(), self.precision.unwrap_or(6).min(1100));
        match style {
            _ if number.is_nan() => out.extend_from_slice(b"nan"),
            _ if number.is_infinite() => out.extend_from_slice(b"inf"),
            'f' => self.push_fixed(out, number.abs(), precision),
            'e' => {
                let exponent = self.push_mantissa(out, number.abs(), precision);
                push_display(out, format_args!("e{exponent:+03}"));
            }
            'g' => self.push_general(out, number.abs(), precision.max(1)),
            _ => self.push_hexadecimal(out, number.abs()),
        }
        if self.specifier.is_ascii_uppercase() {
            out[start..].make_ascii_uppercase();
        }
        number.is_finite().then_some(digits)
    }

    fn push_fixed(&self, out: &mut Vec<u8>, number: f64, decimals: usize) {
        push_display(out, format_args!("{number:.decimals$}"));
        out.extend((self.alternate && decimals == 0).then_some(b'.'));
    }

    /// Appends `d.ddd`, and returns the power of ten that goes with it.
    fn push_mantissa(&self, out: &mut Vec<u8>, number: f64, decimals: usize) -> i32 {
        push_display(out, format_args!("{number:.decimals$e}"));
        let e = out.iter().rposition(|&byte| byte == b'e').unwrap_or(0);
        let exponent = str::from_utf8(&out[e + 1..]).ok().and_then(|text| text.parse().ok());
        out.truncate(e);
        out.extend((self.alternate && decimals == 0).then_some(b'.'));
        exponent.unwrap_or(0)
    }

    fn push_general(&self, out: &mut Vec<u8>, number: f64, significant: usize) {
        let start = out.len();
        let exponent = self.push_mantissa(out, number, significant - 1);
        let is_fixed = (-4..significant as i32).contains(&exponent);
        if is_fixed {
            out.truncate(start);
            self.push_fixed(out, number, (significant as i32 - 1 - exponent) as usize);
        }
        if !self.alternate && out[start..].contains(&b'.') {
            trim_fraction(out);
        }
        if !is_fixed {
            push_display(out, format_args!("e{exponent:+03}"));
        }
    }

    fn push_hexadecimal(&self, out: &mut Vec<u8>, number: f64) {
        const NIBBLES: usize = 13;
        let (biased, fraction) = (number.to_bits() >> 52, number.to_bits() & ((1 << 52) - 1));
        let exponent = if number == 0.0 { 0 } else { biased.max(1) as i64 - 1023 };
        let mut bits = u64::from(biased > 0) << 52 | fraction;
        let shown = self.precision.unwrap_or(NIBBLES);
        if shown < NIBBLES {
            // Half goes to even.
            let unit = 1 << (4 * (NIBBLES - shown));
            bits += unit / 2 - 1 + u64::from(bits & unit != 0);
        }
        push_display(out, format_args!("{:x}.{:013x}", bits >> 52, bits & ((1 << 52) - 1)));
        out.resize(out.len() - NIBBLES + shown, b'0');
        if self.precision.unwrap_or(0) == 0 {
            trim_fraction(out);
        }
        push_display(out, format_args!("p{exponent:+}"));
    }
}

/// Removes the zeros that end a fraction, and its point if nothing is left.
fn trim_fraction(out: &mut Vec<u8>) {
    while out.pop_if(|byte| *byte == b'0').is_some() {}
    out.pop_if(|byte| *byte == b'.');
}

#[inline]
fn integer(value: Value) -> Option<i128> {
    match value {
        Value::Unsigned(n) | Value::Pointer(n) | Value::Duration(n) => Some(n.into()),
        Value::Signed(n) | Value::Enum { value: n, .. } => Some(n.into()),
        Value::Bool(truth) => Some(truth.into()),
        Value::F32(_) | Value::F64(_) | Value::Text(_) | Value::List(_) => None,
    }
}
