//! `ustctl export` as folded stacks and as a flame graph.

use serde_json::json;

use crate::command::*;
use crate::script::*;

const FOLDED: &[&str] = &["export", "--format", "folded", "-o", "-"];

#[test]
fn samples_fold_root_first_with_their_inlined_functions() {
    let mut script = Script::new();
    script.names("app", "app").locations(&[&["inlined", "f<[u8; 4]>"], &["main"], &[]]);
    script.sample(&[0, 1]).sample(&[0, 1]).sample(&[2, 1]).sample(&[9]);
    let expected = "app;[unknown] 1\napp;main;[app] 1\napp;main;f<[u8, 4]>;inlined 2\n";
    assert_eq!(text(FOLDED, &[script.finish().path()]), expected);
}

#[test]
fn without_samples_spans_fold_by_their_own_time() {
    let mut script = Script::new();
    script.begin("t/outer", &[1], &[]).after(5).begin("t/inner", &[2, 1], &[]).after(30);
    script.end("t/inner", 2).after(2).end("t/outer", 1);
    let expected = "pid_40;t/outer 7\npid_40;t/outer;t/inner 30\n";
    assert_eq!(text(FOLDED, &[script.finish().path()]), expected);
}

#[test]
fn a_flame_graph_is_xml_in_which_names_stay_text() {
    const TITLES: &str = "
import json, sys, xml.etree.ElementTree as xml
print(json.dumps(sorted(it.text for it in xml.parse(sys.argv[1]).findall('.//{*}g/{*}title'))))";
    let (mut script, out) = (Script::new(), tempfile::tempdir().unwrap());
    script
        .names("app", "app")
        .locations(&[&["<script>\"&\x1b\u{ffff} 7"]])
        .sample(&[0])
        .sample(&[0]);
    export("flamegraph", &[script.finish().path()], &out.path().join("flame.svg"));
    let titles = json!([
        "<script>\"&\\u{1b}\u{fffd}_7 (2 samples, 100.00%)",
        "all (2 samples, 100%)",
        "app (2 samples, 100.00%)",
    ]);
    assert_eq!(python(TITLES, "flame.svg", out.path()), titles);
}

#[test]
fn an_export_that_cannot_be_made_says_why_and_leaves_nothing() {
    let (mut script, out) = (Script::new(), tempfile::tempdir().unwrap());
    script.mark("t/n", &[]);
    let dir = script.finish();
    for (format, output, cause) in [
        ("flamegraph", out.path().join("flame.svg"), "no samples"),
        ("perfetto", out.path().join("absent/out"), "No such file"),
        ("perfetto", dir.path().join("out"), "outside the trace"),
    ] {
        let arguments = ["export", "--format", format, "-o", output.to_str().unwrap()];
        let result = ustctl(&arguments, &[dir.path()]).output().unwrap();
        assert!(result.status.code() == Some(1) && stderr(&result).contains(cause), "{result:?}");
        assert!(!output.exists());
    }
}
