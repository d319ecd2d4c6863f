//! `ustctl import`, and `--pair`.

use ust_tests::*;

use super::{by_babeltrace, content, record_with_lttng, run, with_app};

/// Gives the number of events that were lost.
#[track_caller]
fn assert_import_agrees(sandbox: &Sandbox) -> u64 {
    sandbox.ustctl("import theirs -o t").ok();
    let (trace, (theirs, lost)) = (sandbox.trace("t"), by_babeltrace(sandbox, "theirs"));
    let ours = trace.events();
    assert_eq!((ours.len(), trace.count("dropped")), (theirs.len(), lost));
    for (ours, theirs) in ours.iter().zip(&theirs) {
        let place =
            |event: &Value, time: &str| [time, "pid", "tid", "cpu"].map(|key| event[key].clone());
        assert_eq!((place(ours, "ts"), content(ours)), (place(theirs, "ns"), content(theirs)));
    }
    assert_eq!(trace.babeltrace().events, theirs.len() as u64);
    lost
}

#[test]
fn an_imported_trace_agrees_with_babeltrace2_event_for_event() {
    for buffers in ["--buffers-uid", "--buffers-pid"] {
        let sandbox = with_app("");
        record_with_lttng(&sandbox, buffers, "./app; ./app jobs");
        sandbox.ustctl("stats theirs").fails(1, "ustctl import");
        assert_eq!(assert_import_agrees(&sandbox), 0);
        sandbox.ustctl("import t").fails(1, "a ust trace already");
    }
}

#[test]
fn the_events_that_lttng_lost_stay_counted() {
    let sandbox = with_app("-O2");
    // The consumer wakes too seldom for these buffers.
    record_with_lttng(
        &sandbox,
        "--subbuf-size=4k --num-subbuf=2 --read-timer=1000000",
        "./app flood",
    );
    let lost = assert_import_agrees(&sandbox);
    assert!(lost > 0);
    assert_eq!(sandbox.trace("t").count("events") + lost, 200_000);
}

#[test]
fn what_is_no_whole_ctf_trace_is_named() {
    let sandbox = with_app("");
    sandbox.ustctl("import nowhere").fails(1, "nowhere");
    run(&sandbox, "mkdir empty bad; echo nonsense > bad/metadata");
    sandbox.ustctl("import empty").fails(1, "holds no CTF trace");
    sandbox.ustctl("import bad -o t").fails(1, "libbabeltrace2 says");
    assert!(!sandbox.join("t").exists());
}

#[test]
fn pairs_of_events_become_spans() {
    let sandbox = with_app("");
    record_with_lttng(&sandbox, "", "./app jobs");
    sandbox.ustctl("import theirs -o t").ok();
    let times = Vec::from_iter(
        sandbox.trace("t").events().iter().map(|event| event["ts"].as_u64().unwrap()),
    );
    let durations = |pair: &str| {
        let slow = sandbox.ustctl(&format!("slow t --json --pair '{pair}'")).json();
        let of_span = |span: &Value| {
            (span["fields"]["id"].as_u64().unwrap(), span["duration_ns"].as_u64().unwrap())
        };
        let mut spans = Vec::from_iter(slow.as_array().unwrap().iter().map(of_span));
        spans.sort_unstable();
        spans
    };
    let between = |begin: usize, end: usize| times[end] - times[begin];
    let by_key = [(1, between(0, 2)), (2, between(1, 4)), (3, between(3, 5))];
    assert_eq!(durations("kinds/start..kinds/end:id"), by_key);
    assert_eq!(durations("kinds:start..kinds:end:id"), by_key);
    // On one thread they nest, and `slow` ranks the outermost. Its end has the last word on `id`.
    assert_eq!(durations("kinds/start..kinds/end"), [(3, between(0, 5))]);

    let pair = "--pair kinds/start..kinds/end:id";
    assert_eq!(sandbox.ustctl(&format!("stats t --json {pair}")).json()["spans"][0]["count"], 3);
    for command in [
        "diff t t",
        "view --tree t",
        "export t --format perfetto -o p",
        "export t --format parquet -o q",
    ] {
        sandbox.ustctl(&format!("{command} {pair}")).ok();
    }
    sandbox.ustctl("stats t --pair kinds/start..kinds/edn").fails(1, "kinds/end");
    sandbox.ustctl("stats t --pair kinds/start..kinds/end:idd").fails(1, "no field \"idd\"");
    sandbox.ustctl("stats t --pair kinds/start").fails(2, "BEGIN..END");
}
