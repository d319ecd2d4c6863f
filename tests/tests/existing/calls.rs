//! `--functions`: calls are spans with names, and one that lacks an end has no time.

use std::collections::BTreeMap;

use ust_tests::*;

use crate::compile::{compile, record_app};

fn functions(sandbox: &Sandbox) -> BTreeMap<String, Value> {
    let profile = sandbox.ustctl("profile t --json").json();
    let named = |it: &Value| (it["name"].as_str().unwrap().to_owned(), it.clone());
    profile["functions"].as_array().unwrap().iter().map(named).collect()
}

/// Each function's calls, and how many of them have no time.
fn counts(sandbox: &Sandbox) -> Value {
    let pair = |(name, it): (_, Value)| (name, json!([it["calls"], it["untimed_calls"]]));
    Value::Object(functions(sandbox).into_iter().map(pair).collect())
}

fn nested() -> Sandbox {
    let sandbox = Sandbox::default();
    compile(&sandbox, "gcc -finstrument-functions $C/nested.c -o app");
    sandbox
}

#[test]
fn instrumented_functions_are_recorded_and_named() {
    let sandbox = Sandbox::default();
    for compiler in ["gcc", "clang -O2"] {
        compile(&sandbox, &format!("{compiler} -finstrument-functions $C/calls.c -o app"));
        let mut stack = Vec::new();
        let events = record_app(&sandbox, "--functions");
        for event in &events {
            let call = (&event["fields"]["addr"], &event["fields"]["call"], &event["function"]);
            match event["name"].as_str().unwrap() {
                "ust/func_entry" => stack.push(call),
                name => assert_eq!((name, stack.pop()), ("ust/func_exit", Some(call))),
            }
        }
        assert_eq!((events.len(), stack.len()), (2 * 34, 0));
        assert_eq!(counts(&sandbox), json!({"main": [1, 0], "branch": [3, 0], "leaf": [30, 0]}));
    }
}

#[test]
fn every_reader_of_spans_shows_calls() {
    let sandbox = nested();
    record_app(&sandbox, "--functions");
    let tree = sandbox.ustctl("view --tree t --request main").ok().stdout;
    let names = tree.lines().filter_map(|line| Some(line.split_once("  [")?.0));
    let expected =
        ["  main", "    outer", "      quick", "      nap", "      quick", "    dive", "    leave"];
    assert_eq!(Vec::from_iter(names), expected, "{tree}");

    let folded = sandbox.ustctl("export t --format folded -o -").says("2 unfinished spans").stdout;
    let stacks = folded.lines().map(|line| line.rsplit_once(' ').unwrap().0);
    let expected = ["dive", "outer", "outer;nap", "outer;quick"].map(|it| format!("app;main;{it}"));
    assert_eq!(Vec::from_iter(stacks), expected);

    let stats = sandbox.trace("t").stats();
    let nap = stats["spans"].as_array().unwrap().iter().find(|it| it["name"] == "nap").unwrap();
    assert!(nap["count"] == 1 && nap["max_ns"].as_u64().unwrap() > 299_000_000, "{nap}");
    assert!(sandbox.ustctl("slow t -e outer").ok().stdout.contains("in nap"));
    sandbox.ustctl("slow t -e outr").fails(1, "outer");
}

#[test]
fn the_calls_of_two_recordings_are_different_requests() {
    let sandbox = nested();
    let [first, second] = [(); 2].map(|()| {
        record_app(&sandbox, "--functions");
        sandbox.ustctl("slow t --json").json()[0]["trace_id"].take()
    });
    assert!(first.is_string() && first != second, "{first}");
}

#[test]
fn a_cpp_function_is_chosen_by_any_of_its_names() {
    let sandbox = Sandbox::default();
    let source = "namespace n { template <class T> T twice(T x) { return 2 * x; } \
        int top(int x) { return twice(x); } } int main() { return n::top(0); }";
    std::fs::write(sandbox.join("app.cc"), source).unwrap();
    compile(&sandbox, "g++ -finstrument-functions app.cc -o app");
    for name in ["twice", "n::twice", "'n::twice<int>'", "'n::top(int)'", "top"] {
        assert_eq!(
            record_app(&sandbox, &format!("--functions --function {name}")).len(),
            2,
            "{name}"
        );
    }
    for name in ["n::top", "'n::top(int)'", "'n::t*'"] {
        let stats = sandbox.ustctl(&format!("stats t --json -e {name}")).json();
        assert_eq!(stats["spans"][0]["name"], "n::top(int)");
    }
}

#[test]
fn a_call_that_is_left_by_longjmp_or_never_has_no_time() {
    let sandbox = nested();
    record_app(&sandbox, "--functions");
    let expected = json!({
        "main": [1, 1], "outer": [1, 0], "quick": [2, 0], "nap": [1, 0], "dive": [4, 3], "leave": [1, 1]
    });
    assert_eq!(counts(&sandbox), expected);
    let functions = functions(&sandbox);
    assert_eq!(functions["main"]["total_ns"], Value::Null);
    let [own, outer, quick, nap] =
        [("outer", "self_ns"), ("outer", "total_ns"), ("quick", "total_ns"), ("nap", "total_ns")]
            .map(|(name, key)| functions[name][key].as_u64().unwrap());
    assert_eq!(own + quick + nap, outer);
}

#[test]
fn a_call_that_lost_an_event_is_never_paired_with_another() {
    let sandbox = nested();
    let line = "record -o t --functions --mode overwrite --buffer-size 64k -- ./app many";
    sandbox.ustctl(line).ok();
    let lossy = sandbox.trace("t").events();
    assert!(sandbox.trace("t").count("overwritten") > 0);
    let mut seen = BTreeMap::<_, u64>::new();
    for event in lossy.iter().filter(|event| event["function"] == "quick") {
        *seen.entry(event["fields"]["call"].as_u64()).or_default() += 1;
    }
    let lone = seen.values().filter(|&&events| events == 1).count();
    assert_eq!(counts(&sandbox)["quick"], json!([seen.len(), lone]));

    for half in ["ust/func_entry", "ust/func_exit"] {
        record_app(&sandbox, &format!("--functions -x {half}"));
        assert!(functions(&sandbox).values().all(|it| it["total_ns"].is_null()), "{half}");
    }
    sandbox.ustctl("record --functions --every 3 -- ./app").fails(2, "--min-duration");
}

#[test]
fn filters_act_in_the_program() {
    let sandbox = nested();
    for (filter, expected) in [
        ("--function 'qu*,nap'", json!({"quick": [2, 0], "nap": [1, 0]})),
        ("--function '*e*' --skip-function '*ve'", json!({"outer": [1, 0]})),
        ("--depth 2", json!({"main": [1, 1], "outer": [1, 0], "dive": [1, 0], "leave": [1, 1]})),
        (
            "--depth 1 --skip-function main",
            json!({"outer": [1, 0], "dive": [1, 0], "leave": [1, 1]}),
        ),
        ("--min-duration 290ms --skip-function dive", json!({"outer": [1, 0], "nap": [1, 0]})),
    ] {
        record_app(&sandbox, &format!("--functions {filter}"));
        assert_eq!(counts(&sandbox), expected, "{filter}");
    }
    assert_eq!(sandbox.trace("t").count("events"), 2);
    let tree = sandbox.ustctl("view --tree t").ok().says("shorter calls are in no count").stdout;
    assert!(tree.contains("\n  outer  [") && tree.contains("\n    nap  ["), "{tree}");
    sandbox.ustctl("record --functions --function nope -- ./app").says("no call was recorded");
}
