//! The macros, in crates that do not know the tracer as `ust`.

use ust_tests::*;

use crate::compile::{outline, record_app, rustc};

/// Builds and records a program that uses every macro. It begins with `prelude`, and puts `prefix`
/// before each macro's name. `option` goes to the attribute and the derive.
fn check(sandbox: &Sandbox, arguments: &str, prelude: &str, prefix: &str, option: &str) {
    let derive_option = if option.is_empty() { String::new() } else { format!("#[ust({option})]") };
    let source = format!(
        "{prelude}
        #[derive({prefix}Field)] {derive_option} enum Colour {{ Red }}
        #[{prefix}instrument(app, call, fields(colour), level = \"warn\", {option})]
        fn call(colour: Colour) {{
            let _inner = {prefix}trace_span!(app, inner);
            {prefix}trace_mark!(app, hit, on = {prefix}enabled!(app, hit), text = %1);
        }}
        fn main() {{ call(Colour::Red) }}"
    );
    println!("{source}");
    std::fs::write(sandbox.join("app.rs"), source).unwrap();
    rustc(sandbox, &format!("{arguments} -Cstrip=debuginfo app.rs"));
    let expected = json!([
        ["+app/call", {"colour": "Red"}],
        ["+app/inner", {}],
        ["app/hit", {"on": true, "text": "1"}],
        ["-app/inner", {}],
        ["-app/call", {}],
    ]);
    let events = record_app(sandbox, "");
    assert_eq!(json!(outline(&events)), expected);
    assert_eq!(events[0]["level"], "warn");
}

const MACROS: &str = "{Field, enabled, instrument, trace_mark, trace_span}";

#[test]
fn the_macros_work_when_the_crate_is_renamed() {
    let (sandbox, renamed) = (Sandbox::default(), "--extern probes=$TRACER");
    check(&sandbox, &format!("--edition 2024 {renamed}"), "", "probes::", "");
    check(
        &sandbox,
        &format!("--edition 2018 {renamed}"),
        &format!("use probes::{MACROS};"),
        "",
        "",
    );
    check(&sandbox, renamed, "#[macro_use] extern crate probes;", "", "");

    let file = format!("--edition=2021\n--extern=probes={}", built::path("libust.rlib").display());
    std::fs::write(sandbox.join("arguments"), file).unwrap();
    check(&sandbox, "@arguments", &format!("use probes::{MACROS};"), "", "");
}

#[test]
fn the_macros_work_beside_the_released_version() {
    let build = built::released("target/debug").display().to_string();
    let released = format!("-L dependency={build}/deps --extern ust={build}/libust.rlib");
    let arguments = format!("--edition 2024 {released} --extern probes=$TRACER");
    check(&Sandbox::default(), &arguments, "", "probes::", "");
}

#[test]
fn the_macros_work_through_a_crate_that_re_exports_them() {
    let sandbox = Sandbox::default();
    let source = format!("pub use ust::{MACROS}; pub mod nested {{ pub use ust; }}");
    std::fs::write(sandbox.join("facade.rs"), source).unwrap();
    rustc(&sandbox, "--edition 2024 --extern ust=$TRACER --crate-type lib facade.rs");
    let arguments = "--edition 2021 --extern facade=libfacade.rlib";
    check(&sandbox, arguments, "", "facade::", "");
    check(&sandbox, arguments, "", "::facade::nested::ust::", "");
    check(&sandbox, arguments, &format!("use facade::{MACROS};"), "", "");

    let apart =
        "mod apart { pub use facade::{Field, enabled, instrument, trace_mark, trace_span}; }";
    check(&sandbox, arguments, apart, "apart::", "crate = facade::nested::ust");
}
