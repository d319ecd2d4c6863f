//! Programs that were not built for tracing.

use std::collections::HashSet;
use std::fs;

use ust_tests::*;

use crate::compile::{compile, outline, record_app};

#[test]
fn each_allocating_function_is_recorded_with_what_the_program_got() {
    for sandbox in Sandbox::both() {
        compile(&sandbox, "gcc -fno-builtin $C/allocations.c -o app");
        let printed = sandbox.ustctl("record -o t --malloc -- ./app").ok().stdout;
        let (blocks, mut events) = (Vec::from_iter(printed.lines()), sandbox.trace("t").events());
        for event in &mut events[..10] {
            assert!(event["fields"].as_object_mut().unwrap().remove("caller").is_some());
        }
        let expected = json!([
            ["ust/malloc", {"size": 1001, "ptr": blocks[0]}],
            ["ust/calloc", {"nmemb": 2, "size": 1002, "ptr": blocks[1]}],
            ["ust/realloc", {"in_ptr": "0x0", "size": 1003, "ptr": blocks[2]}],
            ["ust/memalign", {"alignment": 64, "size": 1004, "ptr": blocks[3]}],
            ["ust/aligned_alloc", {"alignment": 128, "size": 1024, "ptr": blocks[4]}],
            ["ust/valloc", {"size": 1006, "ptr": blocks[5]}],
            ["ust/pvalloc", {"size": 1007, "ptr": blocks[6]}],
            ["ust/posix_memalign", {"alignment": 256, "size": 1008, "ptr": blocks[7], "result": 0}],
            ["ust/posix_memalign", {"alignment": 3, "size": 1009, "ptr": "0x0", "result": 22}],
            ["ust/malloc", {"size": u64::MAX, "ptr": "0x0"}],
        ]);
        // From the very first event: the tracer's own allocations are not the program's.
        assert_eq!(json!(outline(&events[..10])), expected);
        assert_eq!(sandbox.trace("t").values("ust/free", "ptr")[..8], blocks);
        let in_child = events.iter().find(|event| event["fields"]["size"] == 2001).unwrap();
        assert_ne!(in_child["pid"], events[0]["pid"]);
    }
}

#[test]
fn fork_handlers_that_allocate_within_the_tracers_own_are_recorded() {
    for sandbox in Sandbox::both() {
        compile(&sandbox, "gcc -fPIC -shared $C/fork_handlers.c -o libhandlers.so");
        compile(
            &sandbox,
            "gcc -fno-builtin $C/allocations.c -o app -Wl,--no-as-needed,-rpath,. -L. -lhandlers",
        );
        let events =
            record_app(&sandbox, "--malloc -e ust/malloc --filter 'size == 2001 || size == 3001'");
        let (parent, child): (Vec<_>, Vec<_>) =
            events.iter().partition(|event| event["pid"] == events[0]["pid"]);
        let sizes = |events: Vec<&Value>| {
            Value::from_iter(events.iter().map(|event| event["fields"]["size"].clone()))
        };
        assert_eq!([sizes(parent), sizes(child)], [json!([3001, 3001]), json!([3001, 2001])]);
    }
}

#[test]
fn pbzip2_compresses_as_it_does_untraced_and_babeltrace2_reads_its_allocations() {
    let (sandbox, mut random) = (Sandbox::default(), fastrand::Rng::with_seed(1));
    fs::write(sandbox.join("input"), String::from_iter((0..3_000_000).map(|_| random.lowercase())))
        .unwrap();
    let line = "pbzip2 -p4 -b1 -c input > plain && $USTTRACE -m -o t pbzip2 -p4 -b1 -c input > traced && cmp plain traced";
    sandbox.shell(line).env("USTTRACE", sandbox.program("usttrace")).run().ok();

    let trace = sandbox.trace("t");
    let (events, text) = (trace.events(), trace.babeltrace_text());
    assert_eq!(trace.babeltrace(), Babeltrace { events: events.len() as u64, dropped: 0 });
    // Each of the 30 blocks takes a compressor's state.
    assert!(text.matches("ust:malloc:").count() > 30 && text.matches("ust:free:").count() > 30);
    assert!(HashSet::<_>::from_iter(events.iter().map(|event| event["tid"].as_u64())).len() > 2);
}

#[test]
fn preloads_work_together_and_beside_a_programs_own_markers() {
    let sandbox = Sandbox::default();
    compile(
        &sandbox,
        "g++ -finstrument-functions $C/shapes.cpp $C/shapes_other.cpp -o app $SHARED",
    );
    let events = record_app(&sandbox, "--malloc --functions");
    for name in ["ust/malloc", "ust/free", "ust/func_entry", "cpp/caught"] {
        assert!(events.iter().any(|event| event["name"] == name), "{name}");
    }
    assert!(events.iter().all(|event| event["pid"] == events[0]["pid"]));
}

#[test]
fn a_missing_library_is_named_and_nothing_is_run() {
    let sandbox = Sandbox::default();
    let line = "mkdir bin && cp $USTCTL bin && bin/ustctl record --malloc -- touch ran";
    sandbox.shell(line).run().fails(1, "libust_malloc.so");
    assert!(!sandbox.join("ran").exists());
    sandbox.ustctl("record --malloc -p 1").fails(2, "--malloc");
}

#[test]
fn the_preloaded_tracers_use_the_path_that_is_exact_in_a_vfork_child() {
    let sandbox = Sandbox::default();
    let line = "record --malloc --functions -- sh -c '$USTCTL status $$ --json; true'";
    assert_eq!(sandbox.ustctl(line).json()["processes"][0]["ring"], "portable");
}
