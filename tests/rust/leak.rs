//! Leaks in one function, and not in another. It knows nothing of ust.

use std::hint::black_box;

#[inline(never)]
fn leaky() {
    black_box(Vec::<u8>::with_capacity(777).leak());
}

#[inline(never)]
fn tidy() {
    black_box(Box::new([0_u8; 1000]));
}

fn main() {
    for _ in 0..3 {
        leaky();
        tidy();
    }
}
