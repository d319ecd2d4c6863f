//! Each snapshot of a flight recorder explains its slow spans by itself.

use ust_tests::*;

use crate::stage::{Stage, Way, assert_janitor_is_blamed};

const TRIGGER: &str = "--explain --trigger 'app/request if duration > 40ms' --after 5ms";

/// Moves the snapshot away from the others first.
#[track_caller]
fn assert_stands_alone(stage: &Stage, snapshot: &str) {
    std::fs::rename(stage.join(snapshot), stage.join("alone")).unwrap();
    assert_janitor_is_blamed(&stage.slow("alone"));
    assert!(stage.trace("alone").babeltrace_text().contains("sched:wait"));
    std::fs::remove_dir_all(stage.join("alone")).unwrap();
}

#[test]
fn a_triggered_snapshot_of_record_names_the_holder() {
    let stage = Stage::new(Way::Launched);
    stage.record("c-mutex", TRIGGER);
    assert_stands_alone(&stage, "t/snapshot-0002");
    assert_stands_alone(&stage, "t/snapshot-0001");
}

#[test]
#[cfg_attr(without = "root", ignore = "needs root")]
fn the_daemons_snapshots_name_the_holder_when_triggered_and_when_asked_for() {
    require_root();
    let stage = Stage::new(Way::Attached);
    let mut program = stage.start("mutex");
    let pid = program.pid();
    stage.ustctl(&format!("create-trace {pid} -o t {TRIGGER}")).ok();
    stage.ustctl(&format!("enable-marker {pid} 'app/*'")).ok();
    stage.ustctl(&format!("start-trace {pid}")).ok();
    assert_eq!(program.ask("go"), "done");
    stage.ustctl(&format!("snapshot {pid} -o asked")).ok();
    stage.ustctl(&format!("destroy-trace {pid}")).ok();
    assert_stands_alone(&stage, "t/snapshot-0001");
    assert_stands_alone(&stage, "asked");
}

#[test]
fn without_switches_a_blocked_span_is_unknown_and_never_running() {
    let stage = Stage::new(Way::Launched);
    stage.record("c-mutex", "--trigger 'app/request if duration > 40ms'");
    let slowest = &stage.slow("t/snapshot-0001")[0];
    assert_eq!(slowest["cause"]["kind"], "unknown");
    assert!(slowest["cause"]["detail"]["missing"].as_str().unwrap().contains("--explain"));
    assert_eq!(slowest.get("running_ns"), None);
}

#[test]
fn with_switches_alone_a_triggered_snapshot_shows_the_span_as_blocked() {
    let stage = Stage::new(Way::Launched);
    stage.record("c-timeout", "--sched --trigger 'app/request if duration > 40ms'");
    let entries = stage.slow("t/snapshot-0001");
    let stalled = entries.iter().find(|it| it["fields"]["key"] == 7).unwrap();
    assert!(stalled["blocked_ns"].as_u64() > stalled["running_ns"].as_u64(), "{stalled}");
    assert_eq!(stalled["cause"]["kind"], "unknown");
}
