//! Random markers with random values, and a file that says what they were.

use std::fmt::Write;

use fastrand::Rng;
use ust::{Field, FieldType, Marker, Value};

/// A value, and its JSON.
type Sample = (Value<'static>, String);

fn number<T: Field + ToString + 'static>(value: T) -> Sample {
    let value = Box::leak(Box::new(value));
    (T::value(value), value.to_string())
}

fn list<T: std::fmt::Debug + 'static>(rng: &mut Rng, element: fn(&mut Rng) -> T) -> Sample
where
    [T]: Field,
{
    let list: &[T] = (0..rng.usize(..40)).map(|_| element(rng)).collect::<Vec<_>>().leak();
    (<[T]>::value(list), format!("{list:?}"))
}

fn text(rng: &mut Rng) -> Sample {
    let text: String = (0..rng.usize(..50))
        .map(|_| if rng.bool() { rng.char(' '..='~') } else { rng.char('\u{1}'..'\u{d000}') })
        .collect();
    let escaped: String = text.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect();
    (Value::Str(text.leak()), format!("\"{escaped}\""))
}

type Kind = (FieldType, fn(&mut Rng) -> Sample);

const KINDS: [Kind; 14] = [
    (u8::TYPE, |rng| number(rng.u8(..))),
    (u16::TYPE, |rng| number(rng.u16(..))),
    (u32::TYPE, |rng| number(rng.u32(..))),
    (u64::TYPE, |rng| number(rng.u64(..))),
    (i8::TYPE, |rng| number(rng.i8(..))),
    (i16::TYPE, |rng| number(rng.i16(..))),
    (i32::TYPE, |rng| number(rng.i32(..))),
    (i64::TYPE, |rng| number(rng.i64(..))),
    (f32::TYPE, |rng| number(f32::from(rng.i8(..)) + 0.25)),
    (f64::TYPE, |rng| number(f64::from(rng.i32(..)) + 0.125)),
    (str::TYPE, text),
    (<[u8]>::TYPE, |rng| list(rng, |rng| rng.u8(..))),
    (<[i16]>::TYPE, |rng| list(rng, |rng| rng.i16(..))),
    (<[u64]>::TYPE, |rng| list(rng, |rng| rng.u64(..))),
];

/// Enough markers that some need the long form of an event's header.
pub fn emit(seed: u64, expected_path: &str) {
    let (mut rng, mut expected) = (Rng::with_seed(seed), String::new());
    for n in 0..300 {
        let count = if n % 50 == 0 { 64 } else { rng.usize(..8) };
        let kinds: Vec<Kind> = (0..count).map(|_| KINDS[rng.usize(..KINDS.len())]).collect();
        let fields = kinds.iter().enumerate();
        let marker = fields
            .fold(Marker::builder("random", &format!("m{n}")), |marker, (at, kind)| {
                marker.field(&format!("f{at}"), kind.0)
            });
        let marker = marker.build().unwrap();
        for _ in 0..3 {
            let (values, json): (Vec<_>, Vec<_>) =
                kinds.iter().map(|kind| kind.1(&mut rng)).unzip();
            marker.emit(&values);
            let json: Vec<_> =
                json.iter().enumerate().map(|(at, json)| format!("\"f{at}\":{json}")).collect();
            writeln!(expected, "{{{}}}", json.join(",")).unwrap();
        }
    }
    std::fs::write(expected_path, expected).unwrap();
}
