//! `--malloc`: who allocated, and who leaked.

use ust_tests::*;

use crate::compile::{compile, record_app, rustc};

fn allocations(sandbox: &Sandbox) -> Vec<Value> {
    sandbox.ustctl("profile t --json").json()["allocations"].as_array().unwrap().clone()
}

/// A function's blocks, bytes and live bytes.
#[track_caller]
fn figures(allocations: &[Value], name: &str) -> Value {
    let found = allocations.iter().find(|it| it["name"] == name);
    let it = found.unwrap_or_else(|| panic!("no {name} in {allocations:?}"));
    json!([it["count"], it["bytes"], it["live_bytes"]])
}

#[test]
fn a_planted_leak_is_found_past_operator_new() {
    let sandbox = Sandbox::default();
    for compiler in ["g++", "clang++ -O2", "g++ -O2 -static-libstdc++"] {
        compile(&sandbox, &format!("{compiler} $C/leak.cc -o app"));
        record_app(&sandbox, "--malloc");
        let all = allocations(&sandbox);
        let expected = json!([[3, 3 * 777, 3 * 777], [3, 300_000, 0], [9, 3 * 1110, 0]]);
        assert_eq!(json!(["leaky", "tidy", "growing"].map(|it| figures(&all, it))), expected);
        assert_eq!(figures(&all, "listing")[2], 0, "{compiler}");
        assert!(all.iter().all(|it| !it["name"].as_str().unwrap().contains("operator new")));
    }
    let table = sandbox.ustctl("profile t").ok().stdout;
    let row = table.lines().find(|line| line.starts_with("leaky")).unwrap();
    assert_eq!(Vec::from_iter(row.split_whitespace()), ["leaky", "3", "2.28KiB", "2.28KiB"]);
}

#[test]
fn a_planted_leak_is_found_past_rusts_allocator() {
    let sandbox = Sandbox::default();
    for level in ["0", "3"] {
        rustc(&sandbox, &format!("-Copt-level={level} $RUST/leak.rs -o app"));
        record_app(&sandbox, "--malloc");
        let all = allocations(&sandbox);
        assert_eq!(figures(&all, "leak::leaky"), json!([3, 3 * 777, 3 * 777]));
        assert_eq!(figures(&all, "leak::tidy"), json!([3, 3000, 0]));
    }
}

#[test]
fn nothing_is_called_live_where_frees_may_be_missing() {
    let sandbox = Sandbox::default();
    compile(&sandbox, "g++ $C/leak.cc -o app");
    for options in ["-x ust/free", "-e ust/malloc", "--every 2"] {
        record_app(&sandbox, &format!("--malloc {options}"));
        let all = allocations(&sandbox);
        assert!(!all.is_empty() && all.iter().all(|it| it["live_bytes"].is_null()), "{options}");
    }
}

#[test]
fn the_totals_of_a_real_program_are_heaptracks() {
    let sandbox = Sandbox::default();
    let program = "lua5.4 -e 't = {} for n = 1, 20000 do t[n % 100] = {tostring(n)} end'";
    sandbox.ustctl(&format!("record -o t --malloc --mode block -- {program}")).ok();
    let ours: u64 = allocations(&sandbox).iter().map(|it| it["count"].as_u64().unwrap()).sum();
    let report = sandbox.shell(&format!("heaptrack -o h {program} 2>&1")).run().ok().stdout;
    let line = report.lines().find_map(|line| line.trim().strip_prefix("allocations:")).unwrap();
    let theirs: u64 = line.trim().parse().unwrap();
    // heaptrack also counts a block of the C++ library that it brings along.
    assert!(ours > 40_000 && ours.abs_diff(theirs) <= 3, "{ours} {theirs}");
}
