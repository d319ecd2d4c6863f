//! JSON that is also safe to show on a terminal.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::Serializer;
use serde_json::ser::Formatter;
use serde_json::value::RawValue;
use ust_ctf::Value;

use super::append::{push_display, push_integer};
use super::value::is_simple;
use crate::plain::is_unsafe;

/// JSON allows C1 controls and changes of direction in a string, and a terminal obeys them.
struct TerminalSafe;

impl Formatter for TerminalSafe {
    fn write_string_fragment<W>(&mut self, out: &mut W, mut text: &str) -> io::Result<()>
    where
        W: ?Sized + Write,
    {
        while let Some((at, c)) = text.char_indices().find(|&(_, c)| is_unsafe(c)) {
            write!(out, "{}\\u{:04x}", &text[..at], u32::from(c))?;
            text = &text[at + c.len_utf8()..];
        }
        out.write_all(text.as_bytes())
    }
}

pub fn push(out: &mut Vec<u8>, data: &(impl Serialize + ?Sized)) {
    data.serialize(&mut Serializer::with_formatter(out, TerminalSafe))
        .expect("reports are plain data");
}

/// Prints one document on one line. A closed pipe comes back as the I/O error that it is.
pub fn print(document: &impl Serialize) -> io::Result<()> {
    let mut line = Vec::new();
    push(&mut line, document);
    line.push(b'\n');
    io::stdout().write_all(&line)
}

/// An array whose elements are made one by one as it is printed, so that few are in memory at once.
pub struct LazyArray<I>(pub I);

impl<I: Iterator<Item: Serialize> + Clone> Serialize for LazyArray<I> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.clone())
    }
}

/// What `fill` appends, as a part of a document.
pub fn raw(fill: impl FnOnce(&mut Vec<u8>)) -> serde_json::Result<Box<RawValue>> {
    let mut bytes = Vec::new();
    fill(&mut bytes);
    serde_json::from_slice(&bytes)
}

pub(super) fn push_string(out: &mut Vec<u8>, text: &str) {
    push(out, text);
}

#[inline]
pub fn push_value(out: &mut Vec<u8>, value: Value) {
    match value {
        Value::Unsigned(number) | Value::Duration(number) => push_integer(out, number),
        Value::U128(number) => push_display(out, number),
        Value::I128(number) => push_display(out, number),
        Value::Null => out.extend_from_slice(b"null"),
        Value::Texts(texts) => push_joined(out, *b"[]", texts.iter().map(Value::Text), push_value),
        Value::Signed(number)
        | Value::Time(number)
        | Value::Enum { value: number, label: None } => {
            push_integer(out, number);
        }
        Value::F32(number) if number.is_finite() => push(out, &number),
        Value::F64(number) if number.is_finite() => push(out, &number),
        Value::F32(number) => push_string(out, not_finite(number.into())),
        Value::F64(number) => push_string(out, not_finite(number)),
        Value::Bool(truth) => push(out, &truth),
        Value::Pointer(address) => push_display(out, format_args!("\"{address:#x}\"")),
        Value::Text(text) => match text.bytes() {
            bytes if is_simple(&bytes) => {
                out.push(b'"');
                out.extend_from_slice(&bytes);
                out.push(b'"');
            }
            _ => push_string(out, &text.lossy()),
        },
        Value::Enum { label: Some(label), .. } => push_string(out, label),
        Value::List(list) => push_joined(out, *b"[]", list.iter(), push_value),
    }
}

/// Appends an array's elements or an object's members, between their brackets.
#[inline]
pub(super) fn push_joined<T>(
    out: &mut Vec<u8>,
    [open, close]: [u8; 2],
    items: impl Iterator<Item = T>,
    mut push_item: impl FnMut(&mut Vec<u8>, T),
) {
    out.push(open);
    for (index, item) in items.enumerate() {
        if index > 0 {
            out.push(b',');
        }
        push_item(out, item);
    }
    out.push(close);
}

/// The spellings that JavaScript's `Number` and Python's `float` both take back.
fn not_finite(number: f64) -> &'static str {
    match number {
        f64::INFINITY => "Infinity",
        f64::NEG_INFINITY => "-Infinity",
        _ => "NaN",
    }
}
