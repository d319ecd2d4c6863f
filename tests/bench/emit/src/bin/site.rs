//! One function with a marker and without it, to be disassembled.

use std::hint::black_box;

#[unsafe(no_mangle)]
#[inline(never)]
fn site_marked(seq: u64, value: u64) -> u64 {
    ust::trace_mark!(bench, pair, seq, value);
    seq ^ value
}

#[unsafe(no_mangle)]
#[inline(never)]
fn site_bare(seq: u64, value: u64) -> u64 {
    seq ^ value
}

fn main() {
    black_box([site_marked, site_bare]);
}
