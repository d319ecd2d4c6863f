//! Typed fields, levels, `UST_OFF` and markers that are made at run time.

use ust_tests::*;

use crate::compile::{compile, compiler, outline, record_app};

#[test]
fn typed_fields_keep_their_names_and_values() {
    let sandbox = Sandbox::default();
    let expected = json!([
        ["db/put", {"key": [0, 255, 7], "joints": [0.5, -1.0], "sync": true}],
        ["db/plain", {"small": -1, "big": u64::MAX, "x": 1.5, "text": "hi", "none": "(null)", "colour": 1, "letter": "x"}],
        ["db/slices", {"cut": "abc", "shorts": [-1, 2], "empty": [], "cut_2": ""}],
        ["db/detail", {"n": 1}],
        ["db/failed", {"code": 5}],
        ["+db/scan", {"rows": 2}],
        ["-db/scan", {}],
        ["made/event", {"n": -5, "x": 0.5, "text": "ab", "key": [97, 98]}],
    ]);
    for build in [
        "gcc -std=c99 -O2",
        "clang -std=c11",
        "g++ -xc++ -std=c++11",
        "clang++ -xc++ -std=c++17 -O2",
        "gcc -m32 -O2",
    ] {
        compile(&sandbox, &format!("{build} $C/fields.c -o app $SHARED"));
        assert_eq!(json!(outline(&record_app(&sandbox, ""))), expected);
    }
    assert_eq!(sandbox.trace("t").babeltrace().events, 8);
}

#[test]
fn a_level_switches_a_marker_and_its_guard() {
    let sandbox = Sandbox::default();
    compile(&sandbox, "gcc $C/fields.c -o app $SHARED");
    assert_eq!(sandbox.ustctl("record -o all -- ./app").ok().stdout, "1 1 1\n");
    assert_eq!(sandbox.ustctl("record -o t --level info -- ./app").ok().stdout, "0 0 1\n");
    let trace = sandbox.trace("t");
    assert_eq!((trace.named("db/failed").len(), trace.named("made/event").len()), (1, 1));
    assert_eq!(sandbox.shell("./app").run().ok().stdout, "0 0 1\n");
}

#[test]
fn cpp_values_are_recorded_from_templates_and_constexpr_functions() {
    let sandbox = Sandbox::default();
    for build in ["g++ -O2", "clang++"] {
        compile(&sandbox, &format!("{build} -std=c++20 $C/fields.cc -o app $SHARED"));
        let events = record_app(&sandbox, "");
        let long = "t".repeat(20) + "emporary";
        let values =
            json!([long, "bc", [1, -2, 3], [3], [0.5, 2.0], -3, -3_000_000, 1_500_000_000]);
        assert_eq!(json!(sandbox.trace("t").values("cpp/generic", "value")), values);
        let rest = json!([
            ["cpp/temporary", {"text": "x".repeat(40), "n": [1, 2]}],
            ["+cpp/scope", {"n": 1}],
            ["cpp/twice", {"n": 1}],
            ["-cpp/scope", {}],
        ]);
        assert_eq!(json!(outline(&events[8..])), rest);
    }
}

#[test]
fn a_wrong_type_gets_one_short_error() {
    let sandbox = Sandbox::default();
    let source = "#include <ust/marker.h>\nstruct point { int x; };\n\
        void f(struct point p) { trace_fields(a, b, UST_FIELD(n, 1), UST_FIELD(at, p)); }\n";
    std::fs::write(sandbox.join("f.c"), source).unwrap();
    for build in ["gcc", "clang", "g++ -xc++", "clang++ -xc++", "gcc -DUST_OFF"] {
        let ran = compiler(&sandbox, &format!("{build} -fsyntax-only f.c")).run();
        let said = ran.fails(1, "ust cannot record the type").stderr;
        assert_eq!(said.matches("error:").count(), 1, "{said}");
    }
}

#[test]
fn compiled_out_markers_need_no_library_and_evaluate_nothing() {
    let sandbox = Sandbox::default();
    for build in ["gcc -std=c99", "clang -O2", "g++ -xc++", "clang++ -xc++"] {
        compile(&sandbox, &format!("{build} -DUST_OFF $C/fields.c -o app"));
        assert_eq!(sandbox.shell("./app").run().ok().stdout, "0 0 0\n");
    }
    for source in ["fields.cc", "coroutines.cc"] {
        compile(&sandbox, &format!("g++ -std=c++20 -DUST_OFF $C/{source} -o app"));
        sandbox.shell("./app").run().ok();
    }
}

#[test]
#[cfg_attr(without = "root", ignore = "needs root")]
fn under_realtime_a_marker_makes_no_fault_and_no_system_call() {
    require_root();
    for sandbox in Sandbox::both() {
        compile(&sandbox, "gcc -O2 $C/realtime.c -o app $SHARED");
        assert_eq!(
            sandbox.ustctl("record --realtime --buffer-size 1M -o t -- ./app").ok().stdout,
            "0\n"
        );
        let trace = sandbox.trace("t");
        assert_eq!(trace.count("events") + trace.count("dropped"), 1_000_001);
        sandbox
            .ustctl("record --realtime --mode block -- ./app")
            .fails(2, "never has a program wait");
    }
}

/// The events fill more than a hundred pages.
#[test]
fn few_of_a_traces_first_events_wait_for_pages() {
    for sandbox in Sandbox::both() {
        compile(&sandbox, "gcc -O2 $C/page_faults.c -o app $SHARED");
        let slow = sandbox.ustctl("record -o t -- ./app").json().as_u64().unwrap();
        assert!((1..=20).contains(&slow), "{slow} events");
        assert_eq!(sandbox.trace("t").count("events"), 20_000);
    }
}
