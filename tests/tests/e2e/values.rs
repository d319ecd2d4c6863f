//! Every value arrives as it was given, by both readers.

use ust_tests::*;

/// What `subject types` records, on any architecture.
pub fn assert_types(trace: &Trace) {
    let expected = [
        ("value/none", json!({})),
        ("value/unsigned", json!({"a": 255, "b": 65535, "c": u32::MAX, "d": u64::MAX, "e": 7})),
        ("value/signed", json!({"a": -128, "b": -32768, "c": i32::MIN, "d": i64::MIN, "e": -7})),
        (
            "value/other",
            json!({"a": 1.5, "b": -2.25, "c": true, "d": "é", "e": 3_000_000, "f": "0x1000"}),
        ),
        (
            "value/text",
            json!({"a": "str", "b": "String", "c": "/a b", "d": "c", "e": "1.5", "f": "Some(\"x\")"}),
        ),
        ("value/lists", json!({"a": [97, 98], "b": [1, 2], "c": [-1], "d": [0.5, 0.5], "e": []})),
        ("value/own", json!({"a": "Red", "b": "Green", "c": 9})),
        ("value/format", json!({"ret": -3, "arg1": 12.5, "of": "disk", "port": 80})),
        ("value/twin", json!({"n": 1})),
        ("value/twin", json!({"n": 2})),
        ("value/generic", json!({"value": 3})),
        ("value/generic", json!({"value": "three"})),
        ("plugin/call", json!({})),
        ("plugin/hit", json!({"n": 4})),
        ("plugin/call", json!({})),
    ];
    let events = trace.events();
    assert_eq!(
        events
            .iter()
            .map(|event| (event["name"].as_str().unwrap(), event["fields"].clone()))
            .collect::<Vec<_>>(),
        expected
    );
    let text = trace.babeltrace_text();
    for fields in [
        "{ a = 255, b = 65535, c = 4294967295, d = 18446744073709551615, e = 7 }",
        "{ a = -128, b = -32768, c = -2147483648, d = -9223372036854775808, e = -7 }",
        "{ a = 1.5, b = -2.25, c = 1, d = \"é\", e = 3000000, f = 0x1000 }",
        "b = [ [0] = 1, [1] = 2 ]",
        "a = ( \"Red\" : container = -1 )",
    ] {
        assert!(text.contains(fields), "{fields} is not in {text}");
    }
}

#[test]
fn every_type_is_recorded() {
    for sandbox in Sandbox::both() {
        for clock in ["", "--clock monotonic"] {
            let shown = sandbox
                .ustctl(&format!("record --view -o t{} {clock} -- $SUBJECT types", clock.len()))
                .ok()
                .stdout;
            assert!(shown.contains("ret is -3, 12.50% of disk; port 80"), "{shown}");
            assert_types(&sandbox.trace(&format!("t{}", clock.len())));
        }
    }
}

#[test]
fn a_string_of_any_length_is_copied_exactly() {
    for sandbox in Sandbox::both() {
        sandbox.ustctl("record -o t -- $SUBJECT lengths").ok();
        let expected = (0..=1100).map(
            |len| json!({"text": ('a'..='z').cycle().take(len).collect::<String>(), "len": len}),
        );
        assert!(
            sandbox
                .trace("t")
                .events()
                .into_iter()
                .map(|mut event| event["fields"].take())
                .eq(expected)
        );
    }
}

#[test]
fn p11_extreme_values_keep_their_event_and_their_neighbours() {
    for sandbox in Sandbox::both() {
        for (dir, buffers, most) in
            [("large", "", 16_384), ("small", "--buffer-size 8k --mode block", 4096)]
        {
            sandbox.ustctl(&format!("record -o {dir} {buffers} -- $SUBJECT extremes")).ok();
            let trace = sandbox.trace(dir);
            assert_eq!(trace.values("*", "after"), [1, 2, 3, 4, 5, 6, u64::MAX]);
            let (events, texts) = (trace.events(), trace.values("*", "text"));
            assert_eq!(texts[..3], ["", "a\0b", "a\u{FFFD}b"]);
            for at in [3, 4] {
                let text = texts[at].as_str().unwrap();
                assert!(
                    (most - 100..=most).contains(&text.len()) && text.ends_with('é'),
                    "{}",
                    text.len()
                );
                assert_eq!(events[at]["truncated"], json!(["text"]));
            }
            assert_eq!(
                (&events[5]["truncated"], &events[5]["fields"]["list"][900]),
                (&json!(["list"]), &json!(7))
            );
            assert_eq!(
                (&events[6]["fields"]["nan"], events[2].get("truncated")),
                (&json!("NaN"), None)
            );
            assert_eq!(trace.babeltrace_text().matches("after = ").count(), 7);
        }
    }
}

#[test]
fn p12_any_name_is_read_by_both_readers() {
    let sandbox = Sandbox::default();
    sandbox.ustctl("record -o t -- $SUBJECT names").ok();
    let (events, text) = (sandbox.trace("t").events(), sandbox.trace("t").babeltrace_text());
    let keywords = json!({"event": 1, "void": 2, "struct": 3, "_x": 4, "type": 5, "größe": 6, "x": 7, "a__b": [8], "a__b__length": 9});
    assert_eq!(events[0]["fields"], keywords);
    assert_eq!(
        (&events[2]["fields"], &events[3]["fields"]),
        (&json!({"_alone": 1}), &json!({"n": "one", "more": 2}))
    );
    assert!(
        text.lines().count() == 5
            && text.contains("event = 1, void = 2, struct = 3, __u5f_x = 4, type = 5")
            && text.contains("{ _alone = 1 }"),
        "{text}"
    );
}

#[test]
fn a14_users_text_cannot_drive_a_terminal_or_pick_a_path() {
    let sandbox = Sandbox::default();
    let program = sandbox.join("\x1b[31m..");
    std::os::unix::fs::symlink(sandbox.program("subject"), &program).unwrap();
    let mut subject = sandbox.command(program).start();
    subject.ask("pid");
    let (pid, name) = (subject.pid(), "'..\x1b[1m'");
    let mut shown = vec![
        sandbox.ustctl(&format!("enable-marker {pid} {name} '*'")),
        sandbox.ustctl(&format!("start-trace {pid} {name}")),
    ];
    subject.ask("names");
    for command in [
        "list-pids",
        "list-markers PID",
        "list-markers PID --classic",
        "status PID",
        &format!("stop-trace PID {name}"),
        "view",
        "stats",
    ] {
        shown.push(sandbox.ustctl(&command.replace("PID", &pid.to_string())).ok());
    }
    shown.push(sandbox.ustctl(&format!("stop-trace {pid} ..")).fails(1, "has no trace"));
    shown.push(sandbox.ustctl(&format!("stop-trace {pid} {name}x")).fails(1, "did you mean"));
    for Ran { stdout, stderr, .. } in shown {
        assert!(
            !(stdout.clone() + &stderr).contains(['\x1b', '\x07', '\u{202e}']),
            "{stdout:?} {stderr:?}"
        );
    }
    let trace = sandbox.trace(".usttraces");
    assert_eq!(
        trace.events()[4]["fields"].as_object().unwrap().values().next().unwrap(),
        "\x1b]0;x\x07</script>../../"
    );
    assert_eq!(trace.babeltrace().events, 5);
}

#[test]
fn random_schemas_and_values_survive_the_ring_and_both_readers() {
    for (seed, sandbox) in (0..).zip(Sandbox::both().chain(Sandbox::both())) {
        sandbox
            .ustctl(&format!(
                "record -o t --mode block --buffer-size 1M -- $SUBJECT random {seed} expected"
            ))
            .ok();
        let expected = sandbox.command("cat").arg("expected").run().json_lines();
        let ours: Vec<_> = sandbox
            .trace("t")
            .events()
            .into_iter()
            .map(|mut event| event["fields"].take())
            .collect();
        let script = built::repository().join("tests/tools/babeltrace_fields.py");
        let theirs =
            sandbox.command("/usr/bin/python3").arg(script).arg("t").run().ok().json_lines();
        assert_eq!((ours.len(), theirs.len()), (900, 900));
        for ((expected, ours), theirs) in expected.iter().zip(&ours).zip(&theirs) {
            assert!(
                expected == ours && expected == theirs,
                "seed {seed}:\n{expected}\n{ours}\n{theirs}"
            );
        }
    }
}

#[test]
fn a_stored_trace_of_each_format_opens_whole() {
    let sandbox = Sandbox::default();
    for (name, dropped, filtered) in [
        ("format-1-ctf-1.8", 0, 0),
        ("format-1-ctf-2", 0, 0),
        ("format-2-ctf-1.8", 97, 6),
        ("format-2-ctf-2", 135, 6),
        ("format-2-compressed", 0, 0),
    ] {
        let fixture = built::repository().join("tests/fixtures").join(name);
        let mut shown =
            sandbox.ustctl(&format!("view --json {}", fixture.display())).ok().json_lines();
        // It is worked out by the reader, and 0.1.0 did not print it.
        shown.iter_mut().for_each(|event| _ = event.as_object_mut().unwrap().remove("trace_id"));
        assert_eq!(
            shown,
            sandbox.command("cat").arg(fixture.with_added_extension("jsonl")).run().json_lines()
        );
        assert!(shown.len() > 20);
        let trace = sandbox.trace(fixture.to_str().unwrap());
        assert_eq!(
            (trace.count("dropped"), trace.count("filtered"), trace.gaps()),
            (dropped, filtered, vec![])
        );
    }
}
