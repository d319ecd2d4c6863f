//! `ustctl slow`.

use serde_json::{Value, json};
use ust_ctf::{Class, Role};

use crate::command::*;
use crate::script::*;

/// 2,000 requests of about 30 us, each with a lookup and a reply. `extra` runs between the two.
fn server(mut script: Script, extra: impl Fn(&mut Script, u64)) -> Script {
    for id in 0..2000 {
        let (request, reply) = (10 * id + 10, 10 * id + 11);
        let route = Arg::Text(["/a", "/b", "/c"][id as usize % 3].as_bytes());
        script.after(US).begin("http/request", &[request], &[("id", number(id)), ("route", route)]);
        script
            .after(10 * US + scatter(id, US))
            .mark("cache/lookup", &[("hit", flag(id % 1000 != 7))]);
        extra(&mut script, id);
        script.after(US).begin("http/reply", &[reply, request], &[]).after(18 * US);
        script.end("http/reply", reply).after(US).end("http/request", request);
    }
    script
}

fn slowest(script: Script, arguments: &[&str]) -> Vec<Value> {
    let cases = json(&[&["slow"], arguments].concat(), &[script.finish().path()]);
    cases.as_array().unwrap().clone()
}

fn names(entries: &Value) -> Vec<&str> {
    entries.as_array().unwrap().iter().map(|entry| entry["name"].as_str().unwrap()).collect()
}

#[test]
fn the_misses_come_first_and_the_clues_point_at_the_miss() {
    let dir = server(Script::new(), |script, id| {
        if id % 1000 == 7 {
            script.mark("cache/miss", &[]).begin("db/fetch", &[5, 10 * id + 10], &[]);
            script.after(MS + id).end("db/fetch", 5);
        }
    })
    .finish();
    let cases = json(&["slow", "-n", "3"], &[dir.path()]);
    assert_eq!(names(&cases), ["http/request"; 3]);
    assert_eq!([&cases[0]["fields"]["id"], &cases[1]["fields"]["id"]], [1007, 7]);
    let clues = json!([
        {"kind": "step", "name": "db/fetch", "after": null, "ns": MS + 1007, "typical_ns": 0},
        {"kind": "rare_event", "name": "cache/miss", "spans": 2},
        {"kind": "rare_event", "name": "db/fetch", "spans": 2},
        {"kind": "rare_value", "name": "cache/lookup", "field": "hit", "count": 2, "of": 2000, "value": false},
    ]);
    assert_eq!(cases[0]["clues"], clues);
    assert_eq!(cases[2]["clues"].as_array().unwrap().len(), 1, "a usual request has nothing odd");

    let mut all = json_lines(&["view"], &[dir.path()]);
    all.iter_mut().for_each(|event| _ = event.as_object_mut().unwrap().remove("trace_id"));
    let begin = all.iter().position(|event| event["span_id"] == cases[0]["span_id"]).unwrap();
    assert_eq!(cases[0]["events"].as_array().unwrap(), &all[begin + 1..begin + 7]);
    let report = text(&["slow", "-n", "1"], &[dir.path()]);
    assert!(report.starts_with("Verdict: 2 slow spans"), "{report}");
    assert!(report.contains("100%  unknown: ") && report.contains("record with --explain"));
    assert!(report.contains("\n\n1. 1.03ms  http/request id=1007 route=\"/c\""), "{report}");
    assert!(report.contains("db/fetch  [1.00ms]  <--"), "{report}");
}

#[test]
fn a_gap_a_loop_a_large_value_and_an_absence_are_each_named() {
    let script = server(Script::new(), |script, id| {
        for _ in 0..if id == 500 { 40 } else { 2 } {
            script.mark("db/query", &[("rows", number(if id == 500 { 9000 } else { id % 100 }))]);
        }
        if id == 500 {
            script.after(MS)
        } else {
            script.mark("db/done", &[])
        };
    });
    let clues = &slowest(script, &[])[0]["clues"];
    let facts = clues.as_array().unwrap().iter().map(|clue| [&clue["kind"], &clue["name"]]);
    let expected = [
        ["step", "http/request"],
        ["missing_event", "db/done"],
        ["many_events", "db/query"],
        ["large_value", "db/query"],
    ];
    assert_eq!(facts.collect::<Vec<_>>(), expected);
    assert_eq!((&clues[0]["after"], &clues[2]["count"]), (&json!("db/query"), &json!(40)));
}

#[test]
fn switches_samples_and_counters_say_what_the_thread_did() {
    let mut script = Script::new();
    let context = vec!["page-faults".to_owned()];
    let edge = |role| Class { role, context: context.clone(), ..class("t/work") };
    script.locations(&[&["inlined", "hot"], &["warm"], &["main"]]).sample(&[2]);
    script.switch(true, MS).event(edge(Role::Begin), &[1, 100], &[]);
    script.after(MS).sample(&[0, 2]).switch(true, 2 * MS).sample(&[1, 2]).sample(&[0, 2]);
    script.after(MS).switch(false, 4 * MS).event(edge(Role::End), &[1, 130], &[]);
    script.on(41).at(2 * MS).sample(&[1]).switch(true, MS);
    let case = &slowest(script, &[])[0];
    let split = ["running_ns", "preempted_ns", "blocked_ns"].map(|key| &case[key]);
    assert_eq!(split, [2 * MS, 2 * MS, 4 * MS]);
    assert_eq!(
        case["functions"],
        json!([{"name": "hot", "samples": 2}, {"name": "warm", "samples": 1}])
    );
    assert_eq!(case["context"], json!({"page-faults": 30}));
}

#[test]
fn a_counter_that_could_not_be_read_has_no_rise() {
    let mut script = Script::new();
    let context = ["cycles", "instructions"].map(str::to_owned).to_vec();
    let edge = |role| Class { role, context: context.clone(), ..class("t/work") };
    script.event(edge(Role::Begin), &[1, 100, u64::MAX], &[]);
    script.after(MS).event(edge(Role::End), &[1, u64::MAX, u64::MAX], &[]);
    assert_eq!(slowest(script, &[])[0]["context"], json!({"cycles": null, "instructions": null}));
}

#[test]
fn futures_that_share_a_thread_keep_their_own_events_and_claim_no_cpu_time() {
    let mut script = Script::new();
    let within = |name| Class { has_parent: true, ..class(name) };
    script.begin("t/task", &[1], &[]).begin("t/task", &[2], &[]).event(within("t/one"), &[1], &[]);
    script.event(within("t/two"), &[2], &[]).mark("t/neither", &[]).switch(false, MS);
    script.end("t/task", 2).on(41).after(MS).event(within("t/one"), &[1], &[]).end("t/task", 1);
    let cases = slowest(script, &[]);
    assert_eq!(
        [names(&cases[0]["events"]), names(&cases[1]["events"])],
        [&["t/one"; 2][..], &["t/two"]]
    );
    assert!(cases.iter().all(|case| case.get("running_ns").is_none()));
}

#[test]
fn a_span_around_the_whole_run_is_passed_over_unless_it_is_named() {
    let mut script = Script::new();
    script.begin("t/main", &[1], &[]);
    for id in 2..100 {
        script.begin("t/job", &[id, 1], &[]).after(id).end("t/job", id);
    }
    script.end("t/main", 1);
    let dir = script.finish();
    assert_eq!(json(&["slow"], &[dir.path()])[0]["duration_ns"], 99);
    assert_eq!(names(&json(&["slow", "-e", "t/main"], &[dir.path()])), ["t/main"]);
    assert!(text(&["slow", "-e", "t/main"], &[dir.path()]).lines().count() < 20);
    let misspelt = ustctl(&["slow", "-e", "t/jbo"], &[dir.path()]).output().unwrap();
    assert!(misspelt.status.code() == Some(1) && stderr(&misspelt).contains("mean \"t/job\""));
}

#[test]
fn drops_and_unfinished_spans_are_owned_up_to() {
    let mut script = server(Script::new(), |_, _| ());
    script.begin("http/request", &[1], &[]).dropped("cache/miss", 2);
    let dir = script.finish();
    assert_eq!(json(&["slow"], &[dir.path()])[0]["incomplete"], true);
    let output = ustctl(&["slow"], &[dir.path()]).output().unwrap();
    assert!(stderr(&output).contains("only a part: cache/miss 2"));
    assert!(stderr(&output).contains("1 unfinished span"));
}
