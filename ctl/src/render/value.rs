//! A field's value as text.

use ust_ctf::{Text, Value};

use super::append::{push_display, push_integer};
use super::units::Nanos;
use crate::plain::Plain;

/// Whether the bytes need no care, bare or between quotes, in text or in JSON.
#[inline]
pub(super) fn is_simple(bytes: &[u8]) -> bool {
    let simple = |byte: &u8| matches!(byte, b' '..=b'~') & !matches!(byte, b'"' | b'\\');
    // Without an early exit the loop is vectorised.
    bytes.iter().fold(true, |all, byte| all & simple(byte))
}

pub fn push_plain(out: &mut Vec<u8>, text: &str) {
    if is_simple(text.as_bytes()) {
        out.extend_from_slice(text.as_bytes());
    } else {
        push_display(out, Plain(text));
    }
}

fn push_quoted(out: &mut Vec<u8>, text: Text) {
    out.push(b'"');
    match text.bytes() {
        bytes if is_simple(&bytes) => out.extend_from_slice(&bytes),
        _ => push_plain(out, &text.lossy().replace('\\', "\\\\").replace('"', "\\\"")),
    }
    out.push(b'"');
}

pub fn text(value: Value) -> String {
    let mut text = Vec::new();
    push(&mut text, value);
    String::from_utf8_lossy(&text).into_owned()
}

#[inline]
pub fn push(out: &mut Vec<u8>, value: Value) {
    match value {
        Value::Unsigned(number) => push_integer(out, number),
        Value::Signed(number) | Value::Enum { value: number, label: None } => {
            push_integer(out, number);
        }
        Value::F32(number) => push_display(out, format_args!("{number:?}")),
        Value::F64(number) => push_display(out, format_args!("{number:?}")),
        Value::Bool(truth) => push_display(out, truth),
        Value::Pointer(address) => push_display(out, format_args!("{address:#x}")),
        Value::Duration(ns) => push_display(out, Nanos(ns)),
        Value::Text(text) => push_quoted(out, text),
        Value::Enum { label: Some(label), .. } => push_plain(out, label),
        Value::U128(number) => push_display(out, number),
        Value::I128(number) => push_display(out, number),
        Value::Time(ns) => {
            push_display(out, jiff::Timestamp::UNIX_EPOCH + jiff::SignedDuration::from_nanos(ns))
        }
        Value::Null => out.extend_from_slice(b"null"),
        Value::List(list) => push_list(out, &mut list.iter()),
        Value::Texts(texts) => push_list(out, &mut texts.iter().map(Value::Text)),
    }
}

fn push_list(out: &mut Vec<u8>, elements: &mut dyn Iterator<Item = Value>) {
    out.push(b'[');
    for (index, element) in elements.enumerate() {
        if index > 0 {
            out.extend_from_slice(b", ");
        }
        push(out, element);
    }
    out.push(b']');
}

/// Context values are counters, but for the address of the marker's site.
pub fn of_context(name: &str, word: u64) -> Value<'static> {
    if name == "ip" { Value::Pointer(word) } else { Value::Unsigned(word) }
}
