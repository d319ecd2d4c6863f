//! Every type of field, and the values and names that have tripped other tracers.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use ust::{Field, FieldType, Marker, Value, trace_mark};

#[derive(Clone, Copy, ust::Field)]
enum Colour {
    Red = -1,
    Green = 5,
}

struct UserId(u16);

impl Field for UserId {
    const TYPE: FieldType = u16::TYPE;

    fn value(&self) -> Value<'_> {
        self.0.value()
    }
}

fn generic<T: Field>(value: T) {
    trace_mark!(value, generic, value);
}

#[rustfmt::skip]
pub fn types() {
    trace_mark!(value, none);
    trace_mark!(value, unsigned, a = u8::MAX, b = u16::MAX, c = u32::MAX, d = u64::MAX, e = 7_usize);
    trace_mark!(value, signed, a = i8::MIN, b = i16::MIN, c = i32::MIN, d = i64::MIN, e = -7_isize);
    trace_mark!(value, other, a = 1.5_f32, b = -2.25, c = true, d = 'é', e = Duration::from_millis(3), f = 0x1000 as *const u8);
    trace_mark!(value, text, a = "str", b = String::from("String"), c = Path::new("/a b"), d = c"c", e = %1.5, f = ?Some("x"));
    trace_mark!(value, lists, a = b"ab", b = [1_u16, 2][..], c = vec![-1_i64], d = [0.5_f32; 2], e = [0_u32; 0]);
    trace_mark!(value, own, a = Colour::Red, b = &&Colour::Green, c = UserId(9));
    trace_mark!(value, format, "ret is %d, %5.2f%% of %s; port #n2u%u", -3, 12.5, "disk", 80_u16.to_be());
    trace_mark!(value, twin, n = 1); trace_mark!(value, twin, n = 2);
    generic(3_u8);
    generic("three");
    plugin::plugin_hit(4);
}

pub fn extremes() {
    let (long, invalid) = ("é".repeat(500_000), OsStr::from_bytes(b"a\xffb"));
    trace_mark!(value, empty, text = "", after = 1);
    trace_mark!(value, nul, text = "a\0b", after = 2);
    trace_mark!(value, invalid, text = invalid, after = 3);
    trace_mark!(value, long, text = format!("x{long}"), after = 4);
    trace_mark!(value, shown, text = %long, after = 5);
    trace_mark!(value, list, list = vec![7_u32; 100_000], after = 6);
    trace_mark!(value, floats, nan = f64::NAN, low = f32::NEG_INFINITY, after = u64::MAX);
}

pub fn names() {
    let (r#type, größe) = (5, 6);
    trace_mark!(name, keywords, event = 1, void = 2, struct = 3, _x = 4, r#type, größe, x = 7, a__b = [8_u8], a__b__length = 9);
    trace_mark!(name, quotes, "say \"%s\" \\ {twice over}\n", "hi");
    trace_mark!(name, twice, _alone = 1);
    trace_mark!(name, twice, n = "one", more = 2);
    let hostile = "\x1b[2J\"'<script>..\u{202e}";
    let marker = Marker::builder(hostile, hostile)
        .field(hostile, str::TYPE)
        .location(hostile, 1)
        .build()
        .unwrap();
    marker.emit(&["\x1b]0;x\x07</script>../../".value()]);
    std::mem::forget(marker);
}

/// A string of each length that the copying code treats differently.
pub fn lengths() {
    let text: String = (0..1100).map(|at| char::from(b'a' + (at % 26) as u8)).collect();
    (0..=text.len()).for_each(|len| trace_mark!(value, length, text = text[..len], len));
}

/// Makes markers until there are `count` more, or one is refused, and hits the last.
pub fn many(count: u64) -> String {
    for n in 0..count {
        match Marker::builder("many", &format!("m{n}")).field("n", u64::TYPE).build() {
            Ok(marker) => Box::leak(Box::new(marker)).emit(&[n.value()]),
            Err(error) => return error.to_string(),
        }
    }
    "done".to_owned()
}
