//! `idle`, without its markers and without the tracer.

fn main() {
    println!();
    std::hint::black_box(std::io::stdin().lines().count());
}
