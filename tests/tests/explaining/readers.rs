//! What the commands make of a trace that was recorded with `--explain`.

use std::io::{Read, Write};
use std::net::TcpStream;

use ust_tests::*;

use crate::stage::{Stage, Way, assert_janitor_is_blamed};

#[test]
fn slow_opens_with_the_cause_and_what_its_victims_have_in_common() {
    let stage = Stage::new(Way::Launched);
    stage.record("c-mutex", "--explain");
    let entries = stage.slow("t");
    assert_janitor_is_blamed(&entries);
    let stalled = entries.iter().find(|it| it["cause"]["culprit"]["thread"] == "janitor").unwrap();
    let common = &stalled["verdict"]["common"][0];
    assert_eq!((&common["field"], &common["value"]), (&json!("key"), &json!(7)));

    let text = stage.ustctl("slow t -n 1").ok().stdout;
    let verdict = text.split("\n\n").next().unwrap();
    assert!(verdict.starts_with("Verdict: "), "{text}");
    assert!(
        verdict.contains("for a lock in `look_up` < `serve`; `janitor` held it, running"),
        "{text}"
    );
    assert!(verdict.contains("have key=7, against 3.3% of all app/request"), "{text}");
}

#[test]
fn with_no_cause_planted_no_code_of_the_program_is_blamed() {
    let stage = Stage::new(Way::Launched);
    stage.record("none", "--explain");
    let entries = stage.slow("t");
    assert_eq!(entries.len(), 100);
    // A busy machine can still keep a request from the CPU for long.
    for entry in entries.iter().filter(|it| it["verdict"]["blamed"] == true) {
        assert_eq!(entry["cause"]["kind"], "preempted", "{entry}");
    }
}

#[test]
fn a_span_that_only_a_spawned_child_holds_open_is_shown_as_that() {
    let stage = Stage::new(Way::Launched);
    stage.record("tokio-held-open", "--explain");
    let entries = stage.slow("t");
    let held = entries.iter().filter(|it| it["held_open_by"]["name"] == "mail/send");
    assert!(held.clone().count() > 0 && held.clone().all(|it| it["fields"]["key"] == 7));
    let text = stage.ustctl("slow t").ok().stdout;
    assert!(text.contains("stayed open only because the spawned `mail/send` held it"), "{text}");
}

#[test]
fn a_span_that_is_cancelled_with_its_child_is_not_held_open() {
    let stage = Stage::new(Way::Launched);
    stage.record("tokio-timeout", "--explain");
    let entries = stage.ustctl("slow t -e backend/call --json").json();
    assert_eq!(entries.as_array().unwrap().len(), 4);
    assert!(entries.as_array().unwrap().iter().all(|it| it.get("held_open_by").is_none()));
}

#[test]
fn a_32_bit_command_gets_no_library_that_it_would_complain_of() {
    let stage = Stage::new(Way::Launched);
    stage.shell("echo 'int main() { return 0; }' | gcc -m32 -xc - -o narrow").run().ok();
    let ran = stage.ustctl("record -o t --explain -- ./narrow").ok().says("another word size");
    assert!(!ran.stderr.contains("ld.so"), "{ran:?}");
    let ran = stage.ustctl("record -o u --explain --no-preload -- sh -c ./narrow").ok();
    assert!(!ran.stderr.contains("ld.so"), "{ran:?}");
}

#[test]
fn without_perf_the_recorder_says_what_the_right_would_add() {
    let stage = Stage::new(Way::WithoutPerf);
    stage.record("c-pipe", "--explain").says("running code has no stacks");
}

#[test]
fn a_profile_and_a_flame_graph_weigh_stacks_by_time_blocked() {
    let stage = Stage::new(Way::Launched);
    stage.record("c-mutex", "--explain");
    let names = |options: &str| {
        let profile = stage.ustctl(&format!("profile t --json {options}")).json();
        let functions = profile["functions"].as_array().unwrap().iter();
        Vec::from_iter(functions.map(|it| it["name"].as_str().unwrap().to_owned()))
    };
    let has = |options: &str, name: &str| names(options).iter().any(|it| it == name);
    assert!(has("--off-cpu", "look_up") && !has("--off-cpu", "compress"));
    assert!(has("", "compress"));

    let first_stall = stage.trace("t").named("app/request");
    let first_stall = first_stall.iter().find(|it| it["fields"]["key"] == 7).unwrap();
    let began = stage.trace("t").events()[0]["ts"].as_u64().unwrap();
    let before = first_stall["ts"].as_u64().unwrap() - began;
    assert!(!has(&format!("--off-cpu --until {before}ns"), "look_up"));
    assert!(has(&format!("--off-cpu --since {before}ns"), "look_up"));

    let folded = stage.ustctl("export t --format folded --off-cpu -o -").ok().stdout;
    assert!(folded.contains(";serve;look_up;") && !folded.contains("compress"), "{folded}");
    let graph = stage.ustctl("export t --format flamegraph --off-cpu -o -").ok().stdout;
    assert!(graph.contains("look_up") && !graph.contains("compress"));
}

#[test]
fn an_off_cpu_profile_of_a_trace_without_waits_is_refused() {
    let stage = Stage::new(Way::Launched);
    stage.record("c-pipe", "--sample cpu-clock");
    stage.ustctl("profile t --off-cpu").fails(1, "record it with --explain");
}

#[test]
fn top_shows_where_threads_are_blocked() {
    let stage = Stage::new(Way::Launched);
    let report = stage.ustctl("top --off-cpu -- ./c-stalls timeout").ok().stdout;
    assert!(report.contains("wait_for_quorum"), "{report}");
}

#[test]
fn diff_names_a_new_cause_and_warns_of_other_options() {
    let stage = Stage::new(Way::Launched);
    let keep = |case, options, name| {
        stage.record(case, options);
        std::fs::rename(stage.join("t"), stage.join(name)).unwrap();
    };
    keep("c-timeout", "--explain", "before");
    keep("c-mutex", "--explain", "after");
    keep("c-mutex", "--sched", "other");
    let is_janitors = |it: &Value| it["cause"]["culprit"]["thread"] == "janitor";
    let names_janitor = |traces: &str| {
        let ran = stage.ustctl(&format!("diff {traces} --json"));
        assert!(!ran.stderr.contains("different options"), "{ran:?}");
        let found: Value = serde_json::from_str(&ran.stdout).unwrap();
        found["new_causes"].as_array().unwrap().iter().any(is_janitors)
    };
    assert!(names_janitor("before after"));
    assert!(!names_janitor("after after") && !names_janitor("after before"));
    stage.ustctl("diff after other").says("different options (--explain, and then --sched)");
}

/// With Perfetto's own protos.
fn decode(stage: &Stage, file: &str) -> Value {
    let mut python = std::process::Command::new(built::tools().join("venv/bin/python"));
    python.arg(built::repository().join("ctl/tests/reading/decode_perfetto.py"));
    python.arg(stage.join(file)).run().json()
}

#[test]
fn the_perfetto_export_has_an_arrow_from_the_holder_to_its_victim() {
    let stage = Stage::new(Way::Launched);
    stage.record("c-mutex", "--explain");
    stage.ustctl("export t --format perfetto -o timeline").ok();
    let found = decode(&stage, "timeline");
    let has = |entry: &Value, key: &str, text| entry[key].as_str().unwrap().contains(text);
    let holds = found["slices"].as_array().unwrap().iter();
    let hold =
        holds.filter(|it| has(it, "track", "janitor")).find(|it| it["flows_out"][0].is_u64());
    let hold = hold.unwrap();
    let mut instants = found["instants"].as_array().unwrap().iter();
    let victim = instants.find(|it| it["flows_in"][0] == hold["flows_out"][0]).unwrap();
    assert!(has(victim, "name", "for a lock in `look_up`"), "{victim}");
    let ts = victim["ts"].as_u64().unwrap();
    let is_around = |slice: &&Value| {
        let began = slice["ts"].as_u64().unwrap();
        slice["track"] == victim["track"]
            && (began..began + slice["dur"].as_u64().unwrap()).contains(&ts)
    };
    let request = found["slices"].as_array().unwrap().iter().find(is_around).unwrap();
    assert_eq!((&request["name"], &request["args"]["key"]), (&json!("app/request"), &json!(7)));
    assert!(victim["ts"].as_u64() > hold["ts"].as_u64());
}

#[test]
fn open_serves_the_export_at_its_link_and_nothing_elsewhere() {
    let stage = Stage::new(Way::Launched);
    stage.record("c-pipe", "--explain");
    stage.ustctl("export t --format perfetto -o timeline").ok();
    let options = "--no-browser --port 0 --ui http://localhost:8000/ui/";
    let mut server = stage.ustctl_command(&format!("open t {options}")).start();
    let link = server.line();
    let url = link.strip_prefix("http://localhost:8000/ui/#!/?url=http://127.0.0.1:").unwrap();
    let (port, path) = url.split_at(url.find('/').unwrap());
    let get = |path: &str| {
        let mut stream = TcpStream::connect(format!("127.0.0.1:{port}")).unwrap();
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        let mut reply = Vec::new();
        stream.read_to_end(&mut reply).unwrap();
        let body = reply.split_off(reply.windows(4).position(|it| it == b"\r\n\r\n").unwrap() + 4);
        (String::from_utf8(reply).unwrap(), body)
    };
    let (head, body) = get(path);
    assert!(head.contains("Access-Control-Allow-Origin: http://localhost:8000\r\n"), "{head}");
    std::fs::write(stage.join("served"), body).unwrap();
    assert!(decode(&stage, "served")["slices"] == decode(&stage, "timeline")["slices"]);
    assert!(get("/trace.pftrace").0.contains(" 404 "));
    stage.ustctl(&format!("open t --port {port}")).fails(1, "is another `ustctl open` running?");
}
