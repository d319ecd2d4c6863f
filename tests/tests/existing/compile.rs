//! Compiles the programs in `tests/c` and `tests/rust`.

use std::process::Command;

use ust_tests::*;

const WARNINGS: &str = "-Wall -Wextra -Wpedantic -Wshadow -Wformat=2 -Werror";

/// A compiler's command line, in which `$C` is `tests/c`, `$SHARED` links `libust.so` and `$STATIC`
/// links `libust.a`. With `-m32` in it, those are the 32-bit libraries.
pub fn compiler(sandbox: &Sandbox, line: &str) -> Command {
    let library = if line.contains("-m32") { built::i686 } else { built::path }("libust.so");
    let (dir, root) = (library.parent().unwrap().display(), built::repository());
    let mut shell = sandbox.shell(&format!("{line} {WARNINGS}"));
    shell.env("C", root.join("tests/c")).env("CPATH", root.join("tracer/include"));
    shell.env("SHARED", format!("-L{dir} -Wl,-rpath,{dir} -lust"));
    shell.env("STATIC", format!("{dir}/libust.a"));
    shell
}

/// The compiler must have nothing to say.
#[track_caller]
pub fn compile(sandbox: &Sandbox, line: &str) {
    println!("{line}");
    assert_eq!(compiler(sandbox, line).run().ok().stderr, "");
}

/// Runs `rustc`, which must have nothing to say. In the arguments, `$RUST` is `tests/rust` and
/// `$TRACER` is the tracer's library.
#[track_caller]
pub fn rustc(sandbox: &Sandbox, arguments: &str) {
    println!("rustc {arguments}");
    let (tracer, dependencies) = (built::path("libust.rlib"), built::path("deps"));
    // `HOME` is the sandbox, where rustup would find no toolchain.
    let compiler = std::path::Path::new(env!("CARGO")).with_file_name("rustc");
    let search = format!("-L dependency=. -L dependency={}", dependencies.display());
    let mut shell = sandbox.shell(&format!("{} {search} {arguments}", compiler.display()));
    shell.env("RUST", built::repository().join("tests/rust")).env("TRACER", tracer);
    assert_eq!(shell.run().ok().stderr, "");
}

/// Each event as `[name, fields]`. A span's name has `+` or `-` before it.
pub fn outline(events: &[Value]) -> Vec<Value> {
    let sign = |event: &Value| match event["span"].as_str() {
        Some("begin") => "+",
        Some(_) => "-",
        None => "",
    };
    let name = |event: &Value| format!("{}{}", sign(event), event["name"].as_str().unwrap());
    events.iter().map(|event| json!([name(event), event["fields"]])).collect()
}

/// Records `./app`, and gives its events.
#[track_caller]
pub fn record_app(sandbox: &Sandbox, options: &str) -> Vec<Value> {
    _ = std::fs::remove_dir_all(sandbox.join("t"));
    sandbox.ustctl(&format!("record -o t {options} -- ./app")).ok();
    sandbox.trace("t").events()
}
