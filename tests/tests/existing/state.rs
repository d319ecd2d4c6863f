//! State markers: their events are in every trace, once, however late it begins.

use ust_tests::*;

use crate::compile::{compile, outline};

fn start(sandbox: &Sandbox, variables: &str) -> Running {
    compile(sandbox, "gcc $C/state.c -o app $SHARED");
    let mut app = sandbox.shell(&format!("{variables} exec ./app")).start();
    app.line();
    app
}

/// Attaches to `pid` while the program takes these steps.
fn attach(sandbox: &Sandbox, app: &mut Running, pid: u32, options: &str, steps: &str) -> Value {
    _ = std::fs::remove_dir_all(sandbox.join("t"));
    let recorder = sandbox.attach(pid, &format!("-o t {options}"));
    steps.split_whitespace().for_each(|step| _ = app.ask(step));
    recorder.end_with(Signal::SIGINT).ok();
    json!(outline(&sandbox.trace("t").events()))
}

fn pool() -> Value {
    json!(["db/pool", {"name": "primary", "size": 16}])
}

fn fact(n: u32) -> Value {
    json!(["db/fact", {"n": n}])
}

#[test]
fn each_later_trace_has_each_state_event_once() {
    for sandbox in Sandbox::both() {
        let mut app = start(&sandbox, "");
        let (pid, tick) = (app.pid(), json!(["app/tick", {"n": 0}]));
        assert_eq!(attach(&sandbox, &mut app, pid, "", "s m"), json!([pool(), fact(0), tick]));
        assert_eq!(sandbox.trace("t").babeltrace(), Babeltrace { events: 3, dropped: 0 });
        app.ask("s");
        let events = attach(&sandbox, &mut app, pid, "-e app/tick", "m s");
        assert_eq!(events, json!([pool(), fact(0), fact(1), tick, fact(2)]));
        assert_eq!(attach(&sandbox, &mut app, pid, "-x db/fact", "s m"), json!([pool(), tick]));
    }
}

#[test]
fn record_where_keeps_them_and_does_not_take_their_age_for_its_own() {
    let sandbox = Sandbox::default();
    let mut app = start(&sandbox, "");
    let pid = app.pid();
    assert_eq!(attach(&sandbox, &mut app, pid, "--where 'n > 5'", "m"), json!([pool()]));
    let account = sandbox.shell("cat t/ust/account.json").run().json();
    let state_ts = sandbox.trace("t").events()[0]["ts"].as_u64().unwrap();
    assert!(account["requests"]["period"]["start"].as_u64().unwrap() > state_ts, "{account}");
}

#[test]
fn a_snapshot_of_a_wrapped_ring_has_them() {
    for sandbox in Sandbox::both() {
        let mut app = start(&sandbox, "");
        ["r", "s", "w", "s"].iter().for_each(|step| _ = app.ask(step));
        sandbox.ustctl(&format!("snapshot {} -o t", app.pid())).ok();
        let trace = sandbox.trace("t");
        assert_eq!(outline(&trace.named("db/*")), [pool(), fact(0), fact(1)]);
        let overwritten = trace.count("overwritten");
        assert!(overwritten > 0);
        assert_eq!(overwritten + trace.named("app/tick").len() as u64, 100_000);
    }
}

#[test]
fn a_forked_child_has_its_parents() {
    let sandbox = Sandbox::default();
    let mut app = start(&sandbox, "");
    app.ask("s");
    let child = app.ask("f").parse().unwrap();
    app.ask("s");
    assert_eq!(attach(&sandbox, &mut app, child, "", ""), json!([pool(), fact(0), fact(1)]));
}

#[test]
fn the_core_of_a_child_with_no_hit_has_its_parents() {
    let sandbox = Sandbox::default();
    let mut app = start(&sandbox, "");
    app.ask("r");
    sandbox.shell(&format!("gdb -q -batch -ex 'gcore core' -p {}", app.ask("f"))).run().ok();
    assert_eq!(outline(&sandbox.trace("core").events()), [pool()]);
}

#[test]
fn the_variable_makes_state_markers_of_others() {
    let sandbox = Sandbox::default();
    for list in ["db/opened", "'x/y, db:open*'"] {
        let mut app = start(&sandbox, &format!("UST_STATE={list}"));
        app.ask("m");
        let (pid, opened) = (app.pid(), json!(["db/opened", {"port": 5432}]));
        assert_eq!(attach(&sandbox, &mut app, pid, "", ""), json!([pool(), opened]));
    }
}

#[test]
fn a_full_store_keeps_the_oldest_and_the_trace_says_so() {
    const FULL: &str = "more state events than it can keep";
    let sandbox = Sandbox::default();
    let mut app = start(&sandbox, "");
    let pid = app.pid();
    attach(&sandbox, &mut app, pid, "-e app/tick", "S");
    sandbox.ustctl("view t -e db/pool").says(FULL);
    std::fs::remove_dir_all(sandbox.join("t")).unwrap();
    let ran = sandbox.ustctl(&format!("record -o t --duration 10ms -p {}", app.pid()));
    let facts = sandbox.trace("t").values("db/fact", "n");
    assert!((1000..100_000).contains(&facts.len()), "{}", facts.len());
    assert_eq!(facts, Vec::from_iter((0..facts.len()).map(Value::from)));
    assert_eq!(outline(&sandbox.trace("t").named("db/pool")), [pool()]);
    ran.says(FULL);
}
