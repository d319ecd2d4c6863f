//! A filter's text, and a program that has been scribbled on.

#![no_main]

use ust_abi::filter::{self, Inputs, Program, Schema, Shape, Variable};

struct Event;

impl Inputs for Event {
    fn word(&self, field: usize) -> u64 {
        u64::MAX >> (field % 64)
    }

    fn text(&self, _: usize) -> &[u8] {
        b"aaaaaaaaaaaaaaaab"
    }

    fn variable(&self, _: Variable) -> u32 {
        0
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    filter::run(|at| bytes.as_chunks().0.get(at).copied().map(u64::from_le_bytes), &Event);
    let labels = [("A".to_owned(), -1..=-1), ("B".to_owned(), 2..=5)];
    let shapes = [
        Shape::Unsigned,
        Shape::Signed,
        Shape::F32,
        Shape::F64,
        Shape::Char,
        Shape::Enum(&labels),
        Shape::Text,
        Shape::List,
    ];
    let schema =
        Schema::from_iter(["u", "s", "f", "d", "c", "e", "t", "l"].into_iter().zip(shapes));
    match ust_filter::parse(&String::from_utf8_lossy(bytes)) {
        Ok(expr) => _ = Program::bind(&expr, &schema).map(|program| program.run(&Event)),
        Err(error) => _ = error.to_string(),
    }
});
