//! The hazards within a traced program, for markers in C and C++. P11 is with the values.

use std::fs;
use std::ops::Range;

use ust_tests::*;

use crate::compile::{compile, outline, record_app};

#[test]
fn p1_markers_at_the_edges_of_life_are_recorded() {
    for sandbox in Sandbox::both() {
        for library in ["$SHARED", "$STATIC"] {
            compile(&sandbox, &format!("gcc $C/edges.c -o app {library}"));
            record_app(&sandbox, "");
            let edges = [
                "constructor",
                "thread start",
                "thread-local destructor",
                "forked child",
                "atexit",
                "destructor",
            ];
            assert_eq!(sandbox.trace("t").values("*", "edge"), edges);
        }
    }
}

#[test]
fn p2_a_handler_on_a_small_stack_and_the_marker_that_it_interrupts_are_both_recorded() {
    for sandbox in Sandbox::both() {
        compile(&sandbox, "gcc -O2 $C/signals.c -o app $SHARED");
        let counts = sandbox.ustctl("record -o t --buffer-size 64M -- ./app").ok().stdout;
        let counts: Vec<u64> = counts.split_whitespace().map(|n| n.parse().unwrap()).collect();
        let (trace, runs) = (sandbox.trace("t"), counts.iter().filter(|&&n| n > 0).map(|&n| 0..n));
        assert_eq!(Vec::from_iter(trace.ticks().0.into_values().flatten()), Vec::from_iter(runs));
        assert_eq!(trace.named("test/handler").len() as u64, 2 * counts[1]);
    }
}

#[test]
fn p6_a_library_is_loaded_a_thousand_times_while_markers_are_toggled() {
    for sandbox in Sandbox::both() {
        compile(
            &sandbox,
            "gcc -O2 -fPIC -shared -fvisibility=hidden $C/plugin.c -o plugin.so $SHARED",
        );
        compile(&sandbox, "gcc $C/loader.c -o app");
        let mut app = sandbox.shell("exec ./app ./plugin.so").start();
        let pid = app.pid();
        app.ask("1");
        assert_eq!(sandbox.ustctl(&format!("list-markers {pid} --json")).json(), json!([]));
        let recorder = sandbox.attach(pid, "-o t -e test/tick --pending");
        sandbox.ustctl(&format!("start-trace {pid} -o toggled")).ok();
        // So that both traces' rings are mapped before memory is first measured.
        sandbox.ustctl(&format!("enable-marker --pending {pid} 'plugin/*'")).ok();
        app.ask("1");
        let mut sizes = Vec::new();
        for round in 0..10 {
            app.send("100");
            let verb = ["disable-marker", "enable-marker --pending"][round % 2];
            sandbox.ustctl(&format!("{verb} {pid} 'plugin/*'")).ok();
            let heap: u64 = app.line().parse().unwrap();
            let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count();
            sizes.push((descriptors, heap, status_number(pid, "VmSize:")));
        }
        let (early, late) = (sizes[2], sizes[9]);
        assert!(
            late.0 == early.0 && late.1 < early.1 + 8192 && late.2 < early.2 + 1024,
            "{sizes:?}"
        );
        app.finish().ok();
        recorder.finish().ok();
        assert_eq!(
            Vec::from_iter(sandbox.trace("t").ticks().0.into_values()),
            [[Range { start: 1, end: 1002 }]]
        );
    }
}

#[test]
fn p6_a_library_that_holds_its_own_tracer_is_recorded_at_each_load() {
    let sandbox = Sandbox::default();
    compile(
        &sandbox,
        "gcc -O2 -fPIC -shared $C/plugin.c -o plugin.so $STATIC -Wl,--exclude-libs,ALL",
    );
    compile(&sandbox, "gcc $C/loader.c -o app");
    sandbox.shell("echo 20 | $USTCTL record -o t -- ./app ./plugin.so").run().ok();
    sandbox.trace("t").ticks().assert_whole(1, 20);
}

#[test]
fn p10_every_way_to_link_gives_the_same_markers_and_events() {
    let sandbox = Sandbox::default();
    let expected = json!([
        ["cpp/constructed", {}],
        ["cpp/in_inline", {"file": 1}],
        ["+cpp/in_template", {"bytes": 1, "most": 2}],
        ["-cpp/in_template", {}],
        ["+cpp/in_template", {"bytes": 8, "most": 2}],
        ["-cpp/in_template", {}],
        ["cpp/in_pack", {"a": 1, "b": "two"}],
        ["cpp/in_inline", {"file": 2}],
        ["+cpp/in_template", {"bytes": 1, "most": 2}],
        ["-cpp/in_template", {}],
        ["cpp/twin", {"n": 1}],
        ["cpp/twin", {"s": "2"}],
        ["+cpp/thrown", {"text": "t".repeat(40)}],
        ["-cpp/thrown", {}],
        ["cpp/caught", {}],
        ["cpp/destroyed", {}],
    ]);
    let (both, mut lists) = ("$C/shapes.cpp $C/shapes_other.cpp", Vec::new());
    compile(
        &sandbox,
        "clang++ -std=c++11 -O2 -fPIC -shared $C/shapes_other.cpp -o libother.so $SHARED",
    );
    for line in [
        format!("g++ {both} $SHARED"),
        format!(
            "g++ -O2 -flto -s -ffunction-sections -fdata-sections -Wl,--gc-sections {both} $SHARED"
        ),
        format!("g++ -Os -static -fuse-ld=lld -Wl,--gc-sections {both} $STATIC"),
        format!("clang++ -O2 -flto -fuse-ld=lld -Wl,--gc-sections {both} $SHARED"),
        format!("clang++ -O1 -flto=thin -fuse-ld=lld -fno-pie -no-pie {both} $STATIC"),
        "g++ -O2 $C/shapes.cpp -L. -lother -Wl,-rpath,. $SHARED".to_owned(),
    ] {
        compile(&sandbox, &format!("{line} -std=c++11 -o app"));
        assert_eq!(json!(outline(&record_app(&sandbox, ""))), expected);
        lists.push(sandbox.ustctl("list-markers ./app").ok().stdout);
    }
    assert_eq!(lists[0].lines().count(), 9, "{}", lists[0]);
    assert!(lists.iter().all(|list| *list == lists[0]), "{lists:#?}");
}

#[test]
fn p10_link_time_optimization_keeps_apart_markers_of_one_name_and_line() {
    let sandbox = Sandbox::default();
    for (file, code) in [
        ("a.c", r#"void b(void); int main(void) { trace_mark(one, name, "s %s", "a"); b(); }"#),
        ("b-2 .c", r#"void b(void) { trace_mark(one, name, "n %d", 2); }"#),
    ] {
        fs::write(sandbox.join(file), format!("#include <ust/marker.h>\n{code}\n")).unwrap();
    }
    for compiler in ["gcc", "clang -fuse-ld=lld"] {
        compile(&sandbox, &format!("{compiler} -O2 -flto *.c -o app $SHARED"));
        let expected = json!([["one/name", {"s": "a"}], ["one/name", {"n": 2}]]);
        assert_eq!(json!(outline(&record_app(&sandbox, ""))), expected);
    }
}

#[test]
fn p12_any_name_is_read_by_both_readers() {
    let sandbox = Sandbox::default();
    let expected = json!([
        ["struct/void", {"event": 1, "void": 2, "struct": 3, "_x": 4, "größe": 5}],
        ["name/quotes", {"say": "hi"}],
        ["name/twice", {"n": 1}],
        ["name/twice", {"n": "one", "more": 2}],
        ["linux/unix", {"arg0": 6}],
    ]);
    for compiler in ["gcc", "clang"] {
        compile(&sandbox, &format!("{compiler} $C/names.c -o app $SHARED"));
        assert_eq!(json!(outline(&record_app(&sandbox, ""))), expected);
        let listed = sandbox.ustctl("list-markers ./app --json").json();
        assert_eq!(listed[1]["format"], "say \"%s\" \\ {a|b} 'c' ;# /* \t\x1b\n");
        let text = sandbox.trace("t").babeltrace_text();
        assert!(
            text.lines().count() == 5 && text.contains("event = 1, void = 2, struct = 3, _x = 4"),
            "{text}"
        );
    }
}

#[test]
fn exit_in_a_child_stack_walks_and_dlerror_work_as_without_the_tracer() {
    let sandbox = Sandbox::default();
    compile(&sandbox, "gcc $C/hostile.c -o app $SHARED");
    sandbox.shell("UST_DISABLE=1 ./app exit").run().ok();
    for line in ["-- ./app exit", "--mode overwrite -- ./app unwind", "--malloc -- ./app dlerror"] {
        sandbox.ustctl(&format!("record {line}")).ok();
    }
}
