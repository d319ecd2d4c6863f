//! `record --where` and `tail --where`.

use std::collections::{BTreeMap, BTreeSet};

use ust_tests::{Run, Sandbox, Value, json};

use crate::{EVENTS, ids, named, record_chain};

#[test]
fn of_100_000_requests_through_three_processes_exactly_the_slow_and_the_failed_are_kept_whole() {
    let sandbox = Sandbox::default();
    let plants = "slow:0 slow:31337 slow:99999 fail:5 fail:6 fail:70001 hide:50000";
    let record = format!(
        "record -o t --mode block --where 'duration > 100ms || status >= 500' -- $SUBJECT print front 100000 {plants}"
    );
    let ran = sandbox.ustctl_command(&record).run_long().ok();
    let took_long: BTreeSet<u64> = serde_json::from_str(&ran.stdout).unwrap();
    let (trace, planted) =
        (sandbox.trace("t"), BTreeSet::from([0, 31337, 99999, 5, 6, 70001, 50000]));
    let events = trace.events();
    // A loaded machine may delay other requests too, and the program knows which.
    let kept = ids(&events);
    assert!(kept.is_superset(&planted) && (&kept - &planted).is_subset(&took_long), "{kept:?}");

    let mut requests = BTreeMap::<_, Vec<Value>>::new();
    for event in &events {
        requests.entry(event["trace_id"].as_str().unwrap()).or_default().push(event.clone());
    }
    assert_eq!(requests.len(), kept.len());
    for request in requests.values() {
        let pids = BTreeSet::from_iter(request.iter().map(|event| event["pid"].as_u64()));
        assert_eq!((request.len() as u64, pids.len(), ids(request).len()), (EVENTS, 3, 1));
    }
    assert_eq!(trace.babeltrace_text().lines().count(), events.len());

    let stats = trace.stats();
    let counts = json!({"kept": kept.len(), "left_out": 100_000 - kept.len(), "given_up": 0});
    assert_eq!((&stats["requests"], &stats["incomplete"]), (&counts, &json!([])));
    assert_eq!(trace.count("events") + trace.count("filtered"), 100_000 * EVENTS + 1);
    let all = &named(&stats["spans"], "front/request")["with_left_out"];
    assert!(all["count"] == 100_000 && all["p50_ns"].as_u64() < Some(50_000_000), "{all}");
}

#[test]
fn slow_explains_what_was_kept_against_the_requests_that_were_not() {
    let sandbox = Sandbox::default();
    record_chain(&sandbox, "--explain --where 'duration > 100ms'").says(" of 300 requests");
    let slow = sandbox.ustctl("slow all --json").json();
    let planted = slow.as_array().unwrap().iter().find(|it| it["fields"]["id"] == 140).unwrap();
    let culprit = &planted["cause"]["culprit"];
    assert_eq!((&planted["peers"], &planted["cause"]["kind"]), (&json!(300), &json!("remote")));
    assert_eq!((&culprit["kind"], &culprit["span"]), (&json!("remote"), &json!("middle/request")));
    let root = &culprit["culprit"];
    assert_eq!((&root["kind"], &root["span"]), (&json!("sleep"), &json!("db/query")), "{planted}");
}

#[test]
fn a_request_that_outgrows_the_memory_is_given_up_and_counted() {
    let sandbox = Sandbox::default();
    let record = "record -o t --mode block --where 'status >= 500' -- $SUBJECT flood 300000";
    sandbox.ustctl(record).ok().says("kept 1 of 2 requests, and gave up 1");
    let trace = sandbox.trace("t");
    assert_eq!((trace.count("events"), trace.count("dropped")), (4, 300_003));
}

#[test]
fn tail_prints_whole_requests() {
    let sandbox = Sandbox::default();
    let tail = "tail --json --where 'status == 503' -- $SUBJECT front 50 fail:3 hide:20";
    let events = sandbox.ustctl(tail).ok().json_lines();
    assert_eq!((ids(&events), events.len() as u64), ([3, 20].into(), 2 * EVENTS));
}

#[test]
fn the_daemon_keeps_requests_too() {
    let sandbox = Sandbox::default();
    let mut subject = sandbox.subject();
    let pid = subject.pid();
    sandbox.ustctl(&format!("enable-marker {pid} t 'outcome/*'")).ok();
    sandbox.ustctl(&format!("start-trace {pid} t -o t --where 'outcome == \"panicked\"'")).ok();
    subject.ask("outcomes");
    sandbox.ustctl(&format!("stop-trace {pid} t")).ok();
    assert_eq!(sandbox.trace("t").values("outcome/task", "how")[0], "panics");
    assert_eq!(sandbox.trace("t").count("events"), 4);
}

#[test]
fn options_that_cannot_work_are_refused_by_name() {
    let sandbox = Sandbox::default();
    let subject = sandbox.subject();
    for (options, status, words) in [
        ("--where 'statsu >= 500'", 1, "did you mean \"status\"?"),
        ("--where 'route > 5'", 1, "front/request"),
        ("--filter 'tries > 1 && return == 1'", 1, "use --where"),
        ("--where 'status > 1' --every 2", 2, "leave out --every"),
        ("--where 'status > 1' --mode overwrite", 2, "flight recorder"),
        ("--where 'status > 1' --request front/reqest", 1, "front/request"),
        ("--where 'token == \"x\"' --redact token", 2, "--redact hides it"),
        ("--level loud", 2, "error, warn, info, debug, trace"),
        ("--otlp localhost:4318", 2, "http://"),
    ] {
        sandbox.ustctl(&format!("record {options} -p {}", subject.pid())).fails(status, words);
    }
    assert!(sandbox.traces_of(subject.pid()).is_empty());
}
