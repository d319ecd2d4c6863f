//! Requests in the readers.

use std::collections::BTreeSet;

use ust_tests::{Sandbox, built, json};

use crate::{EVENTS, ids, named, python, record_chain};

#[test]
fn where_selects_whole_requests_and_filter_lets_other_markers_pass() {
    let sandbox = Sandbox::default();
    record_chain(&sandbox, "");
    let view =
        |options: &str| sandbox.ustctl(&format!("view all --json {options}")).ok().json_lines();
    let one = view("--where 'id == 137'");
    assert_eq!((ids(&one), one.len() as u64), ([137].into(), EVENTS));
    assert_eq!(view(&format!("--where 'trace_id == {}'", one[0]["trace_id"])), one);
    for (condition, expected) in [
        ("status >= 500", vec![7, 8, 100]),
        ("status >= 500 && marker == \"front/*\"", vec![7, 8]),
        ("!(status == 200)", vec![7, 8, 100]),
        ("outcome == \"error\" && route == \"/cart\"", vec![7]),
        ("rows == 4 && id > 290", vec![294, 299]),
    ] {
        let events = view(&format!("--where '{condition}'"));
        assert_eq!(events.len() as u64, EVENTS * expected.len() as u64, "{condition}");
        assert_eq!(ids(&events), BTreeSet::from_iter(expected), "{condition}");
    }
    assert_eq!(view("--where 'count == 300'").len(), 1);
    assert_eq!(view("--where 'id == 137' -e db/rows")[0]["trace_id"], one[0]["trace_id"]);
    // Of each request's 15 events, 6 are of the two spans that have a status.
    assert_eq!(view("--filter 'status >= 500'").len(), 300 * 9 + 1 + 5 * 3);
    sandbox.ustctl("stats all --where 'idd == 1'").fails(1, "did you mean \"id\"?");
    sandbox.ustctl("view all --where 'id == 300'").ok().says("nothing satisfies --where");
}

#[test]
fn a_tree_has_the_parts_of_all_processes_under_their_callers() {
    let sandbox = Sandbox::default();
    record_chain(&sandbox, "");
    let tree = sandbox.ustctl("view all --tree --where 'id == 7'").ok().stdout;
    let shape = tree.lines().skip(1).map(|line| &line[..line.find(" id=7").unwrap()]);
    let expected = [
        "  front/request",
        "    front/call",
        "      middle/request",
        "        middle/forward",
        "        back/request",
        "          back/plan",
        "          db/query",
        "            db/rows",
    ];
    assert_eq!(Vec::from_iter(shape), expected, "{tree}");
    let outermost = tree.lines().nth(1).unwrap();
    assert!(
        ["status=503", " error]", "(subject)"].iter().all(|it| outermost.contains(it)),
        "{tree}"
    );
}

#[test]
fn perfetto_links_the_parts_and_has_the_late_fields() {
    let sandbox = Sandbox::default();
    record_chain(&sandbox, "");
    sandbox.ustctl("export all --format perfetto --where 'id == 7' -o one").ok();
    let decode = built::repository().join("ctl/tests/reading/decode_perfetto.py");
    let decoded = python(&sandbox, &std::fs::read_to_string(decode).unwrap(), &["one"]);
    let slice = |name| named(&decoded["slices"], name);
    for (caller, callee) in [("front/call", "middle/request"), ("middle/request", "back/request")] {
        assert_eq!(slice(caller)["flows_out"].as_array().unwrap().len(), 1);
        assert_eq!(slice(caller)["flows_out"], slice(callee)["flows_in"]);
    }
    assert_eq!(slice("front/request")["args"]["status"], 503);
}

#[test]
fn the_requests_within_a_wrapper_are_told_apart() {
    let sandbox = Sandbox::default();
    sandbox.ustctl("record -o t --mode block -- $SUBJECT within front 100 fail:9").ok();
    for options in ["", "--request front/request"] {
        let events = sandbox
            .ustctl(&format!("view t --json --where 'status > 500' {options}"))
            .ok()
            .json_lines();
        assert_eq!((ids(&events), events.len() as u64), ([9].into(), EVENTS));
    }
}

#[test]
fn slow_follows_a_request_into_the_process_that_delayed_it() {
    let sandbox = Sandbox::default();
    record_chain(&sandbox, "");
    let slow = sandbox.ustctl("slow all --json -n 300").json();
    let spans = slow.as_array().unwrap();
    assert!(spans.len() == 300 && spans.iter().all(|span| span["name"] == "front/request"));
    let planted = spans.iter().find(|span| span["fields"]["id"] == 140).unwrap();
    assert_eq!(
        (&planted["cause"]["kind"], &planted["cause"]["span"]),
        (&json!("remote"), &json!("front/call"))
    );
    assert_eq!(planted["cause"]["culprit"]["culprit"]["span"], "db/query");
    assert_eq!(planted["fields"]["status"], 200);
    let chosen = sandbox.ustctl("slow all --json --where 'id == 7'").json();
    assert_eq!((chosen.as_array().unwrap().len(), &chosen[0]["peers"]), (1, &json!(300)));
    assert_eq!(chosen[0]["outcome"], "error");
}

#[test]
fn thinning_gives_slow_no_false_rarities() {
    for options in ["--every 7", "--rate 20"] {
        let sandbox = Sandbox::default();
        record_chain(&sandbox, options);
        for span in sandbox.ustctl("slow all --json -n 100").json().as_array().unwrap() {
            assert!(
                span["clues"].as_array().unwrap().iter().all(|clue| clue["kind"] == "step"),
                "{span}"
            );
        }
    }
}

#[test]
fn stats_by_agrees_with_duckdb() {
    const QUERY: &str = r#"
import duckdb, json
print(json.dumps(duckdb.sql("""
  select route, status, count(*), count(*) filter (outcome = 'error'), min(duration_ns),
         quantile_disc(duration_ns, 0.5), quantile_disc(duration_ns, 0.9), max(duration_ns), sum(duration_ns)::bigint
  from 'p/markers/front/request/**/*.parquet' m join 'p/spans/**/*.parquet' s using (span_id)
  where m.span = 'begin' group by all order by all""").fetchall()))"#;
    let sandbox = Sandbox::default();
    record_chain(&sandbox, "");
    sandbox.ustctl("export all --format parquet -o p").ok();
    let stats = sandbox.ustctl("stats all --json -e front/request --by 'route, status'").json();
    let rows = stats["spans"].as_array().unwrap().iter().map(|row| {
        let figures = ["count", "errors", "min_ns", "p50_ns", "p90_ns", "max_ns", "total_ns"];
        let by = ["route", "status"].map(|field| row["by"][field].clone());
        Vec::from_iter(by.into_iter().chain(figures.map(|key| row[key].clone())))
    });
    let rows = Vec::from_iter(rows);
    assert_eq!((json!(rows), rows.len()), (python(&sandbox, QUERY, &[]), 5));

    let all = sandbox.ustctl("stats all --json --by status").json();
    assert_eq!(named(&all["spans"], "db/query")["by"], json!({"status": null}));
    sandbox.ustctl("stats all --by rout").fails(1, "did you mean \"route\"?");
    sandbox.ustctl("stats all --by rows").fails(1, "only events that are no spans");
}

#[test]
fn a_valid_traceparent_is_continued_and_any_other_begins_a_request() {
    const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
    for (header, is_valid) in [
        (format!("00-{TRACE}-00f067aa0ba902b7-00"), true),
        (format!("00-{TRACE}-0000000000000000-01"), false),
        (format!("00-{TRACE}"), false),
        ("é".repeat(55), false),
        (String::new(), false),
    ] {
        let sandbox = Sandbox::default();
        let passed_on =
            sandbox.ustctl(&format!("record -o t -- $SUBJECT print continue {header}")).ok().stdout;
        let events = sandbox.trace("t").events();
        let (connection, call) = (&events[0], &events[2]);
        let (trace_id, span) =
            (call["trace_id"].as_str().unwrap(), call["span_id"].as_str().unwrap());
        let flags = if is_valid { "00" } else { "01" };
        assert_eq!(
            passed_on,
            format!("00-{trace_id}-{:016x}-{flags}\n", span.parse::<u64>().unwrap())
        );
        assert!((trace_id == TRACE) == is_valid && connection["trace_id"] != trace_id, "{header}");
        let warnings = sandbox.ustctl("view t --tree").ok().stderr;
        assert_eq!(warnings.contains("traceparent is malformed"), !is_valid && !header.is_empty());
    }
}

#[test]
fn diff_fails_on_more_failures_and_not_on_fewer() {
    let sandbox = Sandbox::default();
    let failures = Vec::from_iter((0..60).map(|id| format!("fail:{id}"))).join(" ");
    sandbox.ustctl("record -o good --mode block -- $SUBJECT front 200").ok();
    sandbox.ustctl(&format!("record -o bad --mode block -- $SUBJECT front 200 {failures}")).ok();
    sandbox
        .ustctl("diff good bad --fail-on 1000000%")
        .fails(3, "30.00% of the spans end in an error");
    sandbox.ustctl("diff bad good --fail-on 1e9").ok();
    sandbox.ustctl("diff good good --fail-on 0").ok();
    sandbox.ustctl("diff good bad -e front/done --fail-on 5").fails(1, "nothing to compare");
    sandbox.ustctl("diff good bad --fail-on -5").fails(2, "not negative");

    // The failures are among the requests that are left out, and those that are kept are far apart.
    let keep = "--mode block --where 'id > 100 && id % 10 == 0' -- $SUBJECT front 200";
    sandbox.ustctl(&format!("record -o some {keep} {failures}")).ok();
    sandbox
        .ustctl("diff good some --fail-on 1000000")
        .fails(3, "30.00% of the spans end in an error");
    assert!(!sandbox.ustctl("diff good some").ok().stdout.contains("interval"));
}

#[test]
fn a_condition_that_could_never_hold_is_refused() {
    let sandbox = Sandbox::default();
    record_chain(&sandbox, "");
    for (condition, words) in [
        ("marker == \"db:query\"", "did you mean \"db/query\"?"),
        ("trace_id == \"4BF92F3577B34DA6A3CE929D0E0E4736\"", "in lower case"),
        ("outcome == error", "needs quotes"),
        ("status == \"503\"", "in a span's late fields, this field is not a string"),
        ("level == \"ERROR\"", "--level"),
    ] {
        sandbox.ustctl(&format!("view all --where {condition:?}")).fails(1, words);
    }
    sandbox.ustctl("view all --where 'id == 1 or id == 2'").fails(2, "write ||");
    sandbox.ustctl("view all --where 'duration > 20 ms'").fails(2, "no space");
    sandbox.ustctl("stats all -e db/query --by route").fails(1, "no span that -e names");
}
