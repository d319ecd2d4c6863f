//! Outcomes, natural types and secrets.

use std::path::Path;

use ust_tests::{Run, Sandbox, json};

use crate::{named, python};

#[test]
fn an_error_a_panic_and_a_cancellation_end_differently() {
    for sandbox in Sandbox::both() {
        sandbox.ustctl("record -o t -- $SUBJECT outcomes").ok();
        let trace = sandbox.trace("t");
        let outcomes = |name| {
            let ends = trace.named(name).into_iter().filter(|event| event["span"] == "end");
            json!(Vec::from_iter(ends.map(|end| end["outcome"].clone())))
        };
        assert_eq!(outcomes("outcome/parse"), json!([null, "error"]));
        assert_eq!(outcomes("outcome/task"), json!([null, "error", "panicked", "cancelled"]));
        assert_eq!(outcomes("outcome/inner"), json!([null, null, "panicked", "cancelled"]));
        assert_eq!(outcomes("outcome/retried"), json!([null]));
        let late = trace.events().into_iter().filter(|event| event["span"] == "record").take(3);
        assert_eq!(
            json!(Vec::from_iter(late.map(|event| event["fields"].clone()))),
            json!([{"return": "7"}, {"error": "invalid digit found in string"}, {"error": "\"no luck\""}])
        );
        let task = named(&trace.stats()["spans"], "outcome/task").clone();
        assert_eq!(
            [&task["count"], &task["errors"], &task["panicked"], &task["cancelled"]],
            [4, 1, 1, 1]
        );
        assert!(trace.babeltrace_text().contains("outcome = ( \"cancelled\""));
        let by = sandbox.ustctl("stats t --json -e outcome/retried --by tries").json();
        assert_eq!(by["spans"][0]["by"], json!({"tries": 2}));
    }
}

#[test]
fn triggers_see_late_fields_and_outcomes() {
    for (trigger, snapshots) in [
        ("outcome/retried if tries == 2", 1),
        ("outcome/task if outcome == \"cancelled\"", 1),
        ("outcome/parse if outcome == \"panicked\"", 0),
    ] {
        let sandbox = Sandbox::default();
        let ran =
            sandbox.ustctl(&format!("record -o t --trigger '{trigger}' -- $SUBJECT outcomes")).ok();
        assert_eq!(ran.stderr.matches("` fired in").count(), snapshots, "{}", ran.stderr);
    }
}

#[test]
fn natural_types_reach_every_reader() {
    const QUERY: &str = r#"
import duckdb, json
print(json.dumps([duckdb.sql(query).fetchall() for query in [
  "select huge::uhugeint = 340282366920938463463374607431768211455, epoch_us(\"at\"), tags from 'p/markers/natural/plain/**/*.parquet'",
  "select rows, \"user.name\", tags from 'p/markers/natural/optional/**/*.parquet' order by ts"]]))"#;
    let sandbox = Sandbox::default();
    sandbox.ustctl("record -o t -- $SUBJECT natural").ok();
    let lines = sandbox.ustctl("view t --json").ok().stdout;
    for fields in [
        &format!(
            r#"{{"huge":{},"least":{},"port":443,"at":1700000000123456789,"address":"::1","peer":"10.0.0.1:80","tags":["a","","é"]}}"#,
            u128::MAX,
            i128::MIN
        ),
        r#"{"rows":0,"user.id":7,"user.name":"ann","tags":[]}"#,
        r#"{"rows":null,"user.id":null,"user.name":null,"tags":[]}"#,
    ] {
        assert!(lines.contains(fields), "{lines}");
    }
    assert!(sandbox.ustctl("view t").stdout.contains("at=2023-11-14T22:13:20.123456789Z"));
    let foreign = sandbox.trace("t").babeltrace_text();
    assert!(
        foreign.contains(&u128::MAX.to_string()) && foreign.contains("rows__present = 0"),
        "{foreign}"
    );
    sandbox.ustctl("export t --format parquet -o p").ok();
    let expected = json!([
        [[true, 1_700_000_000_123_456_u64, ["a", "", "é"]]],
        [[0, "ann", []], [null, null, []]]
    ]);
    assert_eq!(python(&sandbox, QUERY, &[]), expected);

    // The program and the readers must agree on what a filter means.
    for (at, (marker, filter, count)) in [
        ("optional", "rows == 0", 1),
        ("optional", "rows != 0", 0),
        ("optional", "!(rows > 0)", 2),
        ("optional", "rows == null && user.name == None", 1),
        ("optional", "rows != null && rows == 0", 1),
        ("optional", "user.name == \"a*\"", 1),
        ("plain", &format!("huge == {}", u128::MAX), 1),
        ("plain", &format!("huge == {}", u128::MAX - 1), 0),
        ("plain", "least < -1 && huge > 1 && peer == \"10.*\"", 1),
    ]
    .into_iter()
    .enumerate()
    {
        let options = format!("-e natural/{marker} --filter '{filter}'");
        sandbox.ustctl(&format!("record -o f{at} {options} -- $SUBJECT natural")).ok();
        assert_eq!(sandbox.trace(&format!("f{at}")).count("events"), count, "{filter}");
        assert_eq!(
            sandbox.ustctl(&format!("view t {options}")).ok().stdout.lines().count() as u64,
            count,
            "{filter}"
        );
    }
}

fn holds_secret(sandbox: &Sandbox, path: impl AsRef<Path>) -> bool {
    let ran = sandbox.command("grep").args(["-rqa", "s3cr3t-bearer"]).arg(path.as_ref()).run();
    assert!(ran.status < 2, "{}", ran.stderr);
    ran.status == 0
}

#[test]
fn a_redacted_value_is_in_no_file_and_not_even_in_the_rings() {
    let sandbox = Sandbox::default();
    let options = "--redact token,PIN --level WARNING";
    // The rings are a file here, and it stays because the program outlives the copying.
    let script = format!(
        "mkdir shm; UST_SHM_DIR=$PWD/shm exec $USTCTL record -o t --mode overwrite --buffer-size 64k {options} -- $SUBJECT"
    );
    let mut running = sandbox.serve(&script);
    running.ask("secrets");
    let segment = std::fs::read_dir(sandbox.join("shm")).unwrap().next().unwrap().unwrap().path();
    let read = r#"
import json, os, sys
fd, found, at = os.open(sys.argv[1], os.O_RDONLY), b"", 0
while True:
    try: at = os.lseek(fd, at, os.SEEK_DATA)
    except OSError: break
    end = os.lseek(fd, at, os.SEEK_HOLE)
    found += os.pread(fd, end - at, at)
    at = end
print(json.dumps([b"s3cr3t" in found, (918273645).to_bytes(8, "little") in found, b"[redacted]" in found]))"#;
    assert_eq!(python(&sandbox, read, &[segment.to_str().unwrap()]), json!([false, false, true]));
    running.finish().ok();

    let events = sandbox.trace("t").events();
    let hidden = json!({"user": "ann", "auth.Token": "[redacted]", "pin": "[redacted]", "message": "[redacted]"});
    assert_eq!(events[0]["fields"], hidden);
    assert_eq!(events[2]["fields"], json!({"token": "[redacted]", "status": 200}));
    assert!(!holds_secret(&sandbox, "t"));
    let levels = Vec::from_iter(events.iter().filter_map(|event| event["level"].as_str()));
    assert_eq!(levels, ["warn"]);
}

#[test]
fn the_file_that_a_thread_waited_for_can_be_redacted() {
    let sandbox = Sandbox::default();
    let script = "mkfifo s3cr3t-bearer; (sleep 1; echo >s3cr3t-bearer) & read line <s3cr3t-bearer";
    std::fs::write(sandbox.join("script"), format!("{script}; rm s3cr3t-bearer")).unwrap();
    sandbox.ustctl("record -o plain --explain -- sh script").ok();
    sandbox.ustctl("record -o hidden --explain --redact object -- sh script").ok();
    assert!(holds_secret(&sandbox, "plain") && !holds_secret(&sandbox, "hidden"));
    assert!(sandbox.trace("hidden").values("sched/wait", "object").contains(&json!("[redacted]")));
}

#[test]
fn readers_redact_a_trace_that_has_the_value() {
    let sandbox = Sandbox::default();
    sandbox
        .ustctl("record -o t --redact tokn -- $SUBJECT secrets")
        .ok()
        .says("did you mean \"token\"?");
    assert!(holds_secret(&sandbox, "t"));
    for command in ["view", "view --json", "view --tree", "slow", "slow --json", "stats --by token"]
    {
        let shown = sandbox.ustctl(&format!("{command} t --redact '*TOK*'")).ok().stdout;
        assert!(shown.contains("[redacted]") && !shown.contains("s3cr3t"), "{shown}");
    }
    for format in ["perfetto", "otlp", "parquet"] {
        sandbox.ustctl(&format!("export t --format {format} -o plain-{format}")).ok();
        sandbox.ustctl(&format!("export t --format {format} -o {format} --redact token")).ok();
        assert!(
            holds_secret(&sandbox, format!("plain-{format}")) && !holds_secret(&sandbox, format),
            "{format}"
        );
    }
}
