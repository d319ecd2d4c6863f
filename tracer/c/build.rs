//! How `libust.so` is linked.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // The name has no version, since the ABI only grows.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libust.so");
    // A plugin that comes and goes then keeps one segment, and its place in a running trace.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
}
