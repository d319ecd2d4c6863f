//! `<ust/marker.h>`.

use ust_tests::*;

use crate::compile::{compile, compiler, outline, record_app};

/// What `values.c` records, which covers the hazard P11.
fn assert_values(sandbox: &Sandbox) {
    let events = record_app(sandbox, "-x c/off");
    let many: Value = (0..32).map(|n| (format!("arg{n}"), json!(n))).collect();
    let expected = json!([
        ["ust/newevent", {"ret": 100}],
        ["ust/nothing", {}],
        ["c/narrow", {"a": -1, "b": 255, "c": -2, "d": 65535}],
        ["c/wide", {"a": -1, "b": u64::MAX, "c": i64::MIN, "d": 4, "e": -4, "f": -5, "g": u32::MAX}],
        ["c/promoted", {"low": 5, "high": -3, "truth": 1, "colour": 1}],
        ["c/floats", {"a": 1.5, "b": 0.25, "c": -2.0, "d": "NaN"}],
        ["c/others", {"at": "0xf0001000", "letter": "x", "glyph": "€", "mask": 255}],
        ["c/prefixed", {"len": 7, "small": -1, "port": 8080, "host": 0x7F00_0001}],
        ["c/starred", {"n": 42, "x": 0.5, "n_width": 8, "x_precision": 2}],
        ["c/many", many],
        ["c/text", {"empty": "", "none": "(null)", "nul": "a", "bad": "\u{FFFD}", "n": 7}],
        ["c/bounded", {"star": "eee", "fixed": "eee", "negative": "all"}],
        ["c/huge", {"text": "h".repeat(16 << 10), "n": 8}],
        ["c/wide_text", {"text": "grön", "cut": "gr", "n": 9}],
        ["c/on", {"n": 1}],
        ["c/evaluated", {"on": 1, "off": 0, "errno_kept": 1}],
        ["+c/outer", {"id": 1}],
        ["+c/inner", {"name": "x"}],
        ["c/within", {}],
        ["-c/inner", {}],
        ["-c/outer", {}],
        ["c/after", {}],
    ]);
    assert_eq!(events.len(), expected.as_array().unwrap().len());
    for (event, expected) in outline(&events).iter().zip(expected.as_array().unwrap()) {
        assert_eq!(event, expected);
    }
    assert_eq!(events[12]["truncated"], json!(["text"]));
    assert!(events[16]["span_id"].is_string() && events[17]["parent_id"] == events[16]["span_id"]);
    assert_eq!(sandbox.trace("t").babeltrace().events, events.len() as u64);
}

#[test]
fn p11_every_value_is_recorded_by_each_compiler_and_language() {
    for sandbox in Sandbox::both() {
        let compilers = match sandbox.ring_path() {
            RingPath::Rseq => [
                "gcc -std=c99 -O2",
                "clang -std=c99",
                "g++ -xc++ -std=c++11",
                "clang++ -xc++ -std=c++20 -O2",
            ],
            RingPath::Portable => [
                "gcc -std=gnu2x",
                "clang -std=c17 -O2",
                "g++ -xc++ -std=c++20 -O2",
                "clang++ -xc++ -std=c++11",
            ],
        };
        for compiler in compilers {
            compile(&sandbox, &format!("{compiler} $C/values.c -o app $SHARED"));
            assert_values(&sandbox);
        }
    }
}

#[test]
fn a_32_bit_program_records_the_same_values() {
    let sandbox = Sandbox::default();
    for line in [
        "gcc -m32 -std=c99 -O2 $C/values.c $SHARED",
        "clang -m32 -std=c99 -fno-pie -no-pie $C/values.c $STATIC",
        "g++ -m32 -xc++ -std=c++11 -O2 $C/values.c $SHARED",
    ] {
        compile(&sandbox, &format!("{line} -o app"));
        assert_values(&sandbox);
    }
}

#[test]
fn values_are_stored_typed_and_shown_through_their_format() {
    let sandbox = Sandbox::default();
    compile(&sandbox, "gcc $C/values.c -o app $SHARED");
    let listed = sandbox.ustctl("list-markers ./app --json").json();
    let site = |name| listed.as_array().unwrap().iter().find(|site| site["name"] == name).unwrap();
    let types = |name| {
        Vec::from_iter(site(name)["fields"].as_array().unwrap().iter().map(|field| &field["type"]))
    };
    assert_eq!(types("c/narrow"), ["i8", "u8", "i16", "u16"]);
    assert_eq!(types("c/prefixed"), ["u32", "i8", "u16", "u32"]);
    let (file, line) = (&site("ust/newevent")["file"], &site("ust/newevent")["line"]);
    let source = std::fs::read_to_string(file.as_str().unwrap()).unwrap();
    assert!(source.lines().nth(line.as_u64().unwrap() as usize - 1).unwrap().contains("newevent"));

    assert_eq!(record_app(&sandbox, "-e c/prefixed --filter 'port == 8080 && small < 0'").len(), 1);
    assert_eq!(record_app(&sandbox, "-e c/prefixed --filter 'port != 8080'").len(), 0);
    record_app(&sandbox, "");
    let (ours, theirs) =
        (sandbox.ustctl("view t").ok().stdout, sandbox.trace("t").babeltrace_text());
    assert!(ours.contains("ret is 100") && ours.contains("mask 0xff"), "{ours}");
    assert!(theirs.contains("{ len = 7, small = -1, port = 8080, host = 2130706433 }"), "{theirs}");
}

#[test]
fn glibcs_conversion_for_errno_is_a_field_without_an_argument() {
    let sandbox = Sandbox::default();
    let code =
        r#"int main(void) { errno = ENOENT; trace_mark(a, b, "n %d error %m s %s", 1, "x"); }"#;
    std::fs::write(
        sandbox.join("m.c"),
        format!("#include <errno.h>\n#include <ust/marker.h>\n{code}\n"),
    )
    .unwrap();
    compile(&sandbox, "clang -Wno-format-non-iso m.c -o app $SHARED");
    assert_eq!(record_app(&sandbox, "")[0]["fields"], json!({"n": 1, "error": 2, "s": "x"}));
    let shown = sandbox.ustctl("view t").ok().stdout;
    assert!(shown.contains("n 1 error No such file or directory s x"), "{shown}");
}

#[test]
fn the_compiler_checks_the_format() {
    let sandbox = Sandbox::default();
    for language in ["gcc", "clang", "g++ -xc++", "clang++ -xc++"] {
        let check = |statement: &str| {
            let source = format!(
                "#include <ust/marker.h>\nvoid f(const char *s) {{ (void)s; {statement}; }}\n"
            );
            std::fs::write(sandbox.join("f.c"), source).unwrap();
            compiler(&sandbox, &format!("{language} -fsyntax-only f.c")).run()
        };
        check(r#"trace_mark(a, b, "s %s", s)"#).ok();
        check(r#"trace_mark(a, b, "n %d", s)"#).fails(1, "format");
        let without_flags = format!(
            "{language} -fsyntax-only -I{}/tracer/include f.c",
            built::repository().display()
        );
        sandbox.shell(&without_flags).run().fails(1, "format");
        check(r#"trace_span(a, b, "s %s n %d", s)"#).fails(1, "format");
        check("trace_mark(a, b, s)").fails(1, "error");
    }
}

#[test]
fn a_span_ends_however_its_scope_is_left() {
    let sandbox = Sandbox::default();
    for compiler in ["gcc -O2", "clang"] {
        compile(&sandbox, &format!("{compiler} -std=c99 $C/scopes.c -o app $SHARED"));
        let events = record_app(&sandbox, "");
        let names: Vec<_> = outline(&events).iter().map(|event| event[0].clone()).collect();
        let ways = ["returned", "continued", "continued", "broken", "jumped"];
        let pairs = ways.iter().flat_map(|way| [format!("+scope/{way}"), format!("-scope/{way}")]);
        assert_eq!(names, Vec::from_iter(pairs));
        assert!(events.iter().all(|event| event["parent_id"].is_null()));
        assert_eq!(record_app(&sandbox, "-e scope/broken").len(), 2);
    }
}

#[test]
fn a_span_continues_a_request_and_hands_it_on() {
    let (sandbox, trace_id) = (Sandbox::default(), "0af7651916cd43dd8448eb211c80319c");
    compile(&sandbox, "gcc $C/traceparent.c -o app $SHARED");
    let ran = sandbox.ustctl(&format!("record -o t -- ./app 00-{trace_id}-b7ad6b7169203331-01"));
    let begin = &sandbox.trace("t").events()[0];
    let span_id: u64 = begin["span_id"].as_str().unwrap().parse().unwrap();
    assert_eq!(ran.ok().stdout, format!("none\n00-{trace_id}-{span_id:016x}-01\n"));
    assert_eq!(begin["trace_id"], trace_id);
}

#[test]
fn the_ip_context_is_in_the_markers_own_code() {
    let sandbox = Sandbox::default();
    compile(&sandbox, "gcc -g -no-pie $C/values.c -o app $SHARED");
    let events = record_app(&sandbox, "--context ip -e ust/newevent -e c/text -e c/outer");
    let addresses =
        events.iter().map(|event| format!(" {}", event["context"]["ip"].as_str().unwrap()));
    let line = format!("addr2line -f -e app {} | sed -n 'p;n'", String::from_iter(addresses));
    assert_eq!(sandbox.shell(&line).run().ok().stdout, "numbers\nstrings\nmain\nmain\n");
}

#[test]
fn a_program_runs_as_usual_when_nothing_records_it() {
    let sandbox = Sandbox::default();
    compile(&sandbox, "gcc $C/values.c -o app $SHARED");
    for line in ["./app", "UST_DISABLE=1 ./app"] {
        let ran = sandbox.shell(line).run().ok();
        assert_eq!(ran.stdout + &ran.stderr, "");
    }
}
