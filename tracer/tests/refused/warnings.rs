//! Each of these compiles, with a warning, even here.
#![deny(warnings)]

#[ust::instrument]
const fn constant() {}

fn main() {
    const { constant() };
    ust::trace_mark!(app, login, "{user}");
    ust::trace_mark!(app, login, "{user:?} after %d tries", 2);
    // The compiler's output is compared only if it fails.
    let () = 1;
}
