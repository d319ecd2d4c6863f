//! Compiles the part in C, and says how the library is linked.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-changed=src/entries.c");
    cc::Build::new()
        // A thread-local is then nearly as quick as in an executable. AArch64 has this by default.
        .flag_if_supported("-mtls-dialect=gnu2")
        .file("src/entries.c")
        .opt_level(2)
        .link_lib_modifier("+whole-archive")
        .compile("entries");
    for argument in [
        "-Wl,-soname,liblttng-ust.so.1",
        // Providers come and go, and the process keeps one segment.
        "-Wl,-z,nodelete",
        // lld refuses the way in which `entries.c` exports its symbols.
        "-fuse-ld=bfd",
    ] {
        println!("cargo::rustc-link-arg-cdylib={argument}");
    }
}
