//! One value through one printf conversion, as glibc prints it in the "C.UTF-8" locale.

use std::iter::repeat_n;

use nix::errno::Errno;
use ust_abi::format::{Conversion, Count, Length, Takes};
use ust_ctf::{Type, Value};

use super::append::{push_display, push_integer};
use super::value::{self, push_plain};

/// No `double` has a digit other than 0 this far behind its point.
const MOST_DECIMALS: usize = 1100;

#[derive(Clone, Copy, Debug)]
pub struct Spec {
    takes: Takes,
    specifier: char,
    length: Length,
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
            length: conversion.length,
            width: given(conversion.width).unwrap_or(0),
            precision: given(conversion.precision),
            left: flag("-"),
            zeros: flag("0"),
            alternate: flag("#"),
            plus: ["+", " "].into_iter().find(|sign| flag(sign)).unwrap_or(""),
            mask: u64::MAX >> (64 - 8 * bytes),
        }
    }

    /// Applies the argument of a `*`. A negative width pads on the right, and a negative precision
    /// is none. Either is capped, as one that is written in the format is.
    pub fn apply_star(&mut self, is_precision: bool, argument: Value) {
        let Some(count) = integer(argument) else { return };
        let size = count.unsigned_abs().min(u16::MAX.into()) as usize;
        if is_precision {
            self.precision = (count >= 0).then_some(size);
        } else {
            (self.width, self.left) = (size, self.left || count < 0);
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
            (_, Value::Text(text), _) => return self.push_text(out, &text.bytes()),
            (Takes::Pointer, _, Some(0)) => return self.push_text(out, b"(nil)"),
            (Takes::Pointer, _, Some(address)) => {
                out.extend_from_slice(self.plus.as_bytes());
                let hexadecimal = Self { specifier: 'x', alternate: true, mask: u64::MAX, ..*self };
                hexadecimal.push_whole(out, address)
            }
            (Takes::Errno, _, Some(code)) => match error_text(code as i32, self.alternate) {
                Some(text) => return self.push_text(out, text.as_bytes()),
                None => Self { takes: Takes::Signed, ..*self }.push_whole(out, code),
            },
            (Takes::Char, _, Some(code @ 0..128)) => return self.push_text(out, &[code as u8]),
            _ => {
                value::push(out, value);
                None
            }
        };
        if self.width > 0 {
            self.pad(out, start, out.len() - start, digits);
        }
    }

    /// Pads what begins at `start`, for which `printf` would have written `bytes` bytes.
    fn pad(&self, out: &mut Vec<u8>, start: usize, bytes: usize, digits: Option<usize>) {
        let (at, fill) = match digits {
            _ if self.left => (out.len(), b' '),
            Some(digits) if self.zeros => (digits, b'0'),
            _ => (start, b' '),
        };
        out.splice(at..at, repeat_n(fill, self.width.saturating_sub(bytes)));
    }

    fn push_text(&self, out: &mut Vec<u8>, bytes: &[u8]) {
        let (start, text) = (out.len(), String::from_utf8_lossy(bytes));
        // A string from C was cut to its bytes when it was recorded. One from Rust is cut here,
        // between characters.
        let limit = self.precision.filter(|_| matches!(self.takes, Takes::Text | Takes::Errno));
        let end = limit.and_then(|limit| text.char_indices().nth(limit)).map(|(at, _)| at);
        push_plain(out, &text[..end.unwrap_or(text.len())]);
        if self.width > 0 {
            // A `char` above 127 is stored as the character with that code, which takes two bytes.
            let is_one_byte = self.takes == Takes::Char && self.length != Length::Long;
            self.pad(out, start, if is_one_byte { 1 } else { end.unwrap_or(bytes.len()) }, None);
        }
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
        let (digits, precision) = (out.len(), self.precision.unwrap_or(6));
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
        push_display(out, format_args!("{number:.0$}", decimals.min(MOST_DECIMALS)));
        self.complete_fraction(out, decimals);
    }

    /// Appends the zeros past [`MOST_DECIMALS`], which `format!` may refuse, or a lone point.
    fn complete_fraction(&self, out: &mut Vec<u8>, decimals: usize) {
        out.extend(repeat_n(b'0', decimals.saturating_sub(MOST_DECIMALS)));
        out.extend((self.alternate && decimals == 0).then_some(b'.'));
    }

    /// Appends `d.ddd`, and returns the power of ten that goes with it.
    fn push_mantissa(&self, out: &mut Vec<u8>, number: f64, decimals: usize) -> i32 {
        push_display(out, format_args!("{number:.0$e}", decimals.min(MOST_DECIMALS)));
        let e = out.iter().rposition(|&byte| byte == b'e').unwrap_or(0);
        let exponent = str::from_utf8(&out[e + 1..]).ok().and_then(|text| text.parse().ok());
        out.truncate(e);
        self.complete_fraction(out, decimals);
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
            trim_zeros(out);
            out.pop_if(|byte| *byte == b'.');
        }
        if !is_fixed {
            push_display(out, format_args!("e{exponent:+03}"));
        }
    }

    fn push_hexadecimal(&self, out: &mut Vec<u8>, number: f64) {
        const NIBBLES: usize = 13;
        const FRACTION: u64 = (1 << 52) - 1;
        let biased = number.to_bits() >> 52;
        let mut exponent = if number == 0.0 { 0 } else { biased.max(1) as i64 - 1023 };
        let mut bits = u64::from(biased > 0) << 52 | number.to_bits() & FRACTION;
        let is_long_double = matches!(self.length, Length::LongDouble | Length::LongLong);
        if is_long_double && cfg!(any(target_arch = "x86", target_arch = "x86_64")) && bits != 0 {
            // The `long double` of x86 fills the digit before the point: 1 is 0x8p-3.
            let shift = bits.leading_zeros() - 8;
            (bits, exponent) = (bits << shift, exponent - i64::from(shift));
        }
        let shown = self.precision.unwrap_or(NIBBLES);
        if shown < NIBBLES {
            // Half goes to even.
            let unit = 1 << (4 * (NIBBLES - shown));
            bits = (bits + unit / 2 - 1 + u64::from(bits & unit != 0)) & !(unit - 1);
        }
        if bits >> 52 > 0xF {
            (bits, exponent) = (bits >> 4, exponent + 4);
        }
        push_display(out, format_args!("{:x}.{:013x}", bits >> 52, bits & FRACTION));
        out.resize(out.len() - NIBBLES + shown, b'0');
        if self.precision.is_none() {
            trim_zeros(out);
        }
        out.pop_if(|byte| *byte == b'.' && !self.alternate);
        push_display(out, format_args!("p{exponent:+}"));
    }
}

/// Removes the zeros that end a fraction.
fn trim_zeros(out: &mut Vec<u8>) {
    while out.pop_if(|byte| *byte == b'0').is_some() {}
}

/// What `%m` prints, or with `as_name` what `%#m` does. An unknown code has no name.
fn error_text(code: i32, as_name: bool) -> Option<String> {
    match Errno::from_raw(code) {
        _ if !as_name => {
            // This has the C library's own words.
            let text = std::io::Error::from_raw_os_error(code).to_string();
            Some(text.trim_end_matches(&format!(" (os error {code})")).to_owned())
        }
        _ if code == 0 => Some("0".to_owned()),
        Errno::UnknownErrno => None,
        known => Some(format!("{known:?}")),
    }
}

#[inline]
fn integer(value: Value) -> Option<i128> {
    match value {
        Value::Unsigned(n) | Value::Pointer(n) | Value::Duration(n) => Some(n.into()),
        Value::Signed(n) | Value::Time(n) | Value::Enum { value: n, .. } => Some(n.into()),
        Value::Bool(truth) => Some(truth.into()),
        _ => None,
    }
}
