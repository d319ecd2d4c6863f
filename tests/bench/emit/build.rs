//! Compiles each C loop into the one program that runs it.

use std::path::Path;

fn main() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../..");
    let (headers, libraries) = (root.join("tracer/include"), root.join("target/release"));
    println!("cargo::rerun-if-changed=c");
    println!("cargo::rerun-if-changed={}", headers.display());

    // LTTng finds its tracepoints in a section that nothing else refers to.
    let lttng = ["-Wl,--no-gc-sections", "-llttng-ust", "-llttng-ust-common", "-ldl"];
    link("emit-lttng", "c/lttng.c", Path::new("c"), &lttng);
    link("emit-c", "c/ust.c", &headers, &[&format!("-L{}", libraries.display()), "-lust"]);
}

fn link(program: &str, source: &str, headers: &Path, libraries: &[&str]) {
    let objects = cc::Build::new()
        .file(source)
        .include(headers)
        .opt_level(2)
        .flag("-fPIE")
        .warnings_into_errors(true)
        .compile_intermediates();
    let objects = objects.iter().map(|object| object.display().to_string());
    for argument in objects.chain(libraries.iter().map(ToString::to_string)) {
        println!("cargo::rustc-link-arg-bin={program}={argument}");
    }
}
