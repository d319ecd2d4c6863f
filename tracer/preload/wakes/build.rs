//! How `libust_wakes.so` is linked.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // The tracer then knows that its destructor runs only at exit, and need not find that out.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
}
