//! `slow` and `diff` explain what is wrong with real programs.

use ust_tests::{Sandbox, Value, json};

fn record(sandbox: &Sandbox, options: &str, example: &str, argument: u32) {
    let program = sandbox.program(&format!("examples/{example}"));
    sandbox.ustctl(&format!("record {options} -- {program:?} {argument}")).ok();
}

fn find<'a>(entries: &'a Value, kind: &str, name: &str) -> &'a Value {
    let is_it = |entry: &&Value| entry["kind"] == kind && entry["name"] == name;
    let found = entries.as_array().unwrap().iter().find(is_it);
    found.unwrap_or_else(|| panic!("no {kind} of {name} in {entries}"))
}

#[test]
fn slow_lists_the_cache_misses_first_and_points_at_the_miss() {
    let sandbox = Sandbox::default();
    // A miss takes far longer than a loaded machine keeps any other request waiting.
    record(&sandbox, "--mode block --ctf 2 -o trace", "cache_miss", 1500);
    let cases = sandbox.ustctl("slow trace --json").json();
    let (misses, others) = cases.as_array().unwrap().split_at(4);

    let mut ids: Vec<_> =
        misses.iter().map(|case| case["fields"]["id"].as_u64().unwrap()).collect();
    ids.sort_unstable();
    assert_eq!(ids, [500, 1500, 2500, 3500]);
    for case in misses {
        assert_eq!((&case["name"], &case["peers"]), (&json!("http/request"), &json!(4000)));
        assert_eq!(find(&case["clues"], "step", "db/fetch"), &case["clues"][0]);
        let lookup = find(&case["clues"], "rare_value", "cache/lookup");
        assert_eq!([&lookup["field"], &lookup["value"]], [&json!("hit"), &json!(false)]);
    }
    assert!(others.iter().all(|case| case["clues"].as_array().unwrap().len() == 1), "{others:?}");
}

#[test]
fn diff_explains_the_overrun_by_longer_intervals_and_preemption() {
    let sandbox = Sandbox::default();
    // Other tests compete too. A run that they starve leaves our competitors nothing to take.
    ust_tests::wait_until("a run that is close to its period", || {
        _ = std::fs::remove_dir_all(sandbox.join("good"));
        record(&sandbox, "--sched -o good", "overrun", 0);
        let stats = sandbox.trace("good").stats();
        let mut markers = stats["markers"].as_array().unwrap().iter();
        let tick = markers.find(|marker| marker["name"] == "control/tick").unwrap();
        tick["count"].as_u64() >= Some(150) && tick["interval"].is_object()
    });
    record(&sandbox, "--sched -o bad", "overrun", 11);

    let diff = sandbox.ustctl("diff good bad --json").json();
    for (kind, name) in [("interval", "control/tick"), ("preempted", "overrun")] {
        let change = find(&diff["changes"], kind, name);
        assert!(change["after"].as_f64() > change["before"].as_f64(), "{change}");
    }
    assert_eq!(sandbox.ustctl("diff good good --json").json()["notable"], false);
}
