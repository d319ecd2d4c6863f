//! Markers as SystemTap SDT probes, under gdb and none of our tools.

use ust_tests::*;

use crate::compile::compile;

/// The values that gdb prints. No probe fires unless gdb has raised its semaphore.
fn printed(sandbox: &Sandbox, program: &str, script: &str) -> Vec<String> {
    std::fs::write(sandbox.join("script"), script.replace("; ", "\n")).unwrap();
    let ran = sandbox.shell(&format!("gdb -nx -batch -x script --args {program}")).run().ok();
    let values = ran.stdout.lines().filter_map(|line| line.strip_prefix('$')?.split_once(" = "));
    values.map(|(_, value)| value.to_owned()).collect()
}

#[test]
fn gdb_stops_at_a_rust_marker_and_reads_its_fields() {
    let script = "set language c; break -probe-stap value:signed; break -probe-stap value:text; run; \
        print $_probe_argc; print/d $_probe_arg0; print $_probe_arg3; continue; \
        print $_probe_argc; print *(char *)$_probe_arg2@(int)$_probe_arg3";
    for subject in [built::path("subject"), built::i686("subject")] {
        let values = printed(&Sandbox::default(), &format!("{} types", subject.display()), script);
        assert_eq!(values, ["5", "-128", &i64::MIN.to_string(), "12", "\"String\""]);
    }
}

#[test]
fn gdb_stops_at_a_c_marker_and_reads_its_arguments() {
    let script = "break -probe-stap c:wide; break -probe-stap c:inner; run; \
        print $_probe_argc; print $_probe_arg0; print $_probe_arg1; continue; \
        print *(char *)$_probe_arg0@1";
    let sandbox = Sandbox::default();
    for (line, prefix) in [
        ("gcc -O2 $C/values.c $SHARED", ""),
        ("clang++ -xc++ -O2 -s -fuse-ld=lld -Wl,--gc-sections $C/values.c $SHARED", ""),
        ("gcc -m32 $C/values.c $SHARED", "set environment UST_DISABLE=1; "),
    ] {
        compile(&sandbox, &format!("{line} -o app"));
        let values = printed(&sandbox, "./app", &format!("{prefix}{script}"));
        assert_eq!(values, ["7", "-1", &u64::MAX.to_string(), "\"x\""]);
    }
}

#[test]
fn every_marker_is_a_probe_with_a_semaphore() {
    use std::collections::BTreeSet;
    let sandbox = Sandbox::default();
    compile(&sandbox, "g++ -O2 $C/shapes.cpp $C/shapes_other.cpp -o app $SHARED");
    for program in ["./app", "$SUBJECT"] {
        let listed = sandbox.ustctl(&format!("list-markers {program} --json")).json();
        let names =
            listed.as_array().unwrap().iter().map(|site| site["name"].as_str().unwrap().to_owned());
        let table = sandbox
            .shell(&format!("gdb -nx -batch -ex 'info probes stap' {program}"))
            .run()
            .ok()
            .stdout;
        let probes =
            table.lines().filter_map(|line| match Vec::from_iter(line.split_whitespace())[..] {
                ["stap", channel, event, _, semaphore, _] if semaphore.starts_with("0x") => {
                    Some(format!("{channel}/{event}"))
                }
                _ => None,
            });
        // The tracer's own markers are not listed.
        let probes = probes.filter(|name| !name.starts_with("ust_explain/"));
        assert_eq!(BTreeSet::from_iter(probes), BTreeSet::from_iter(names));
    }
}
