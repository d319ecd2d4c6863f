//! Each linker, with and without `--gc-sections`, on programs with a marker in an unused function.

use ust_tests::*;

use crate::compile::{compile, record_app, rustc};
use crate::released::assert_jobs;

/// Each linker's name, and whether it is to drop unused sections.
fn ways() -> impl Iterator<Item = (&'static str, bool)> {
    ["bfd", "gold", "lld"].into_iter().flat_map(|linker| [(linker, true), (linker, false)])
}

fn flags(linker: &str, collects: bool) -> String {
    format!("-fuse-ld={linker} -Wl,--{}gc-sections", if collects { "" } else { "no-" })
}

/// The events of `./app`'s USDT probes, having checked that each is at a `nop` in its code.
fn probes(sandbox: &Sandbox) -> Vec<String> {
    let notes = sandbox.shell("readelf -nW app").run().ok().stdout;
    let words_after = |key| {
        let rests = notes.split(key).skip(1);
        rests.map(|rest| rest.split([',', '\n']).next().unwrap().to_owned()).collect::<Vec<_>>()
    };
    let examine = words_after("Location: ").into_iter().map(|at| format!(" -ex 'x/i {at}'"));
    let line = format!("gdb -nx -batch -readnever {} app", String::from_iter(examine));
    let (code, names) = (sandbox.shell(&line).run().stdout, words_after("Name: "));
    let nops = code.lines().filter(|line| line.ends_with(">:\tnop"));
    assert_eq!(nops.count(), names.len(), "{notes}{code}");
    names
}

/// `./app` is a `server.rs` or a `server.c`.
fn check_server(sandbox: &Sandbox, version: &str, linker: &str, collects: bool) {
    _ = std::fs::remove_dir_all(sandbox.join("t"));
    sandbox.shell("echo work | $USTCTL record -o t -- ./app").run().ok();
    assert_jobs(&sandbox.trace("t"), &[version], 1, &Vec::from_iter(0..100));

    let is_kept =
        sandbox.shell("nm app | grep -i ' t '").run().ok().stdout.contains("never_called");
    // gold cannot drop a probe's note, so it is made to keep the code.
    assert_eq!(is_kept, !collects || linker == "gold");
    let probes = probes(sandbox);
    let has = |event: &str| probes.iter().any(|probe| probe == event);
    assert_eq!([has("run"), has("step"), has("unused")], [true, true, is_kept]);
}

#[test]
fn a_c_program_has_probes_for_the_functions_that_are_kept() {
    let sandbox = Sandbox::default();
    for compiler in ["gcc", "clang"] {
        compile(&sandbox, &format!("{compiler} -O2 -ffunction-sections -c $C/server.c"));
        for (linker, collects) in ways() {
            compile(&sandbox, &format!("gcc {} server.o -o app $SHARED", flags(linker, collects)));
            check_server(&sandbox, "c", linker, collects);
        }
    }
}

#[test]
fn a_rust_program_has_probes_for_the_functions_that_are_kept() {
    let sandbox = Sandbox::default();
    let library = "-O -Ccodegen-units=1 --crate-type lib --crate-name new $RUST/worker.rs";
    rustc(&sandbox, &format!("--edition 2024 {library} --extern ust=$TRACER"));
    for (linker, collects) in ways() {
        let link = format!("-Cstrip=debuginfo -Clink-args='{}'", flags(linker, collects));
        // rustc warns that gold is deprecated, which is not ours to silence otherwise.
        let program =
            "--edition 2024 -Awarnings --cfg new --extern new=libnew.rlib $RUST/server.rs";
        rustc(&sandbox, &format!("{program} {link} -o app"));
        check_server(&sandbox, "new", linker, collects);
    }
}

#[test]
fn inline_functions_in_several_cpp_files_record_the_same_with_every_linker() {
    let sandbox = Sandbox::default();
    let mut expected = None;
    for compiler in ["g++ -O0", "clang++ -O1"] {
        let sources = "$C/shapes.cpp $C/shapes_other.cpp";
        compile(&sandbox, &format!("{compiler} -ffunction-sections -c {sources}"));
        for (linker, collects) in ways() {
            let flags = flags(linker, collects);
            compile(&sandbox, &format!("g++ {flags} shapes.o shapes_other.o -o app $SHARED"));
            let (events, probes) = (record_app(&sandbox, ""), probes(&sandbox));
            let names = Vec::from_iter(events.iter().map(|event| event["name"].clone()));
            assert!(!names.is_empty());
            for name in &names {
                let event = name.as_str().unwrap().split_once('/').unwrap().1;
                assert!(probes.iter().any(|probe| probe == event), "{name} has no probe");
            }
            assert_eq!(&names, expected.get_or_insert_with(|| names.clone()));
        }
    }
}
