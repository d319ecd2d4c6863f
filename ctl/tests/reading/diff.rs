//! `ustctl diff`.

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::command::*;
use crate::script::*;

/// A loop of 1,000 ticks. Each works for about 2 ms, then sleeps until 10 ms have passed.
#[derive(Clone, Copy, Default)]
struct Run {
    seed: u64,
    preempted_ns: u64,
    /// Every this many ticks, the work takes 6 ms more.
    stall_every: Option<u64>,
    retries: u64,
    hot_location: u32,
}

impl Run {
    fn trace(self) -> TempDir {
        let mut script = Script::new();
        script.names("app", "control").locations(&[&["solve"], &["copy"], &["log"]]);
        for n in 0..1000 {
            let (due, noise) =
                (script.ts + 10 * MS, |salt, limit| scatter(self.seed + 3 * n + salt, limit));
            script
                .mark("loop/tick", &[])
                .begin("loop/work", &[n], &[])
                .after(1500 * US + noise(0, MS));
            script.sample(&[if noise(1, 10) < 7 { self.hot_location } else { 1 }]);
            script.after(if self.stall_every.is_some_and(|every| n % every == 0) {
                6 * MS
            } else {
                0
            });
            (0..self.retries).for_each(|_| _ = script.mark("net/retry", &[]));
            script.switch(true, self.preempted_ns).end("loop/work", n);
            script.switch(false, due.saturating_sub(script.ts) + noise(2, 100 * US));
        }
        script.finish()
    }
}

fn diff(after: Run) -> Value {
    json(&["diff"], &[Run::default().trace().path(), after.trace().path()])
}

fn changes(diff: &Value) -> Vec<[&Value; 2]> {
    diff["changes"].as_array().unwrap().iter().map(|it| [&it["kind"], &it["name"]]).collect()
}

#[test]
fn two_runs_of_the_same_thing_have_no_notable_change() {
    let good = Run::default().trace();
    for seed in [10_000, 20_000, 30_000] {
        let again = Run { seed, ..Run::default() }.trace();
        let dirs = [good.path(), again.path()];
        assert_eq!(json(&["diff"], &dirs), json!({"notable": false, "changes": []}));
        assert_eq!(text(&["diff"], &dirs), "no notable change\n");
    }
}

#[test]
fn an_overrun_shows_as_longer_intervals_and_preemption_largest_first() {
    let diff = diff(Run { preempted_ns: 14 * MS, ..Run::default() });
    let expected = [
        ["latency", "loop/work"],
        ["preempted", "app/control"],
        ["blocked", "app/control"],
        ["interval", "loop/work"],
        ["interval", "loop/tick"],
    ];
    let (mut found, mut expected) = (changes(&diff), expected);
    // The tick and the work begin together, so their intervals tie.
    found[3..].sort_by_key(|change| change[1].as_str());
    expected[3..].sort();
    assert_eq!(found, expected);
    let tick = named(&diff["changes"], "loop/tick");
    let ms = ["before", "after"].map(|key| (tick[key].as_f64().unwrap() / 1e6).round());
    assert_eq!((ms, &diff["notable"]), ([10.0, 16.0], &json!(true)));
}

#[test]
fn a_slower_tail_is_found_when_the_median_stays() {
    let diff = diff(Run { stall_every: Some(25), ..Run::default() });
    assert_eq!(changes(&diff), [["latency", "loop/work"]]);
    assert_eq!(diff["changes"][0]["percentile"], "p99");
}

#[test]
fn a_new_marker_and_a_moved_hot_spot_are_found() {
    let diff = diff(Run { retries: 2, hot_location: 2, ..Run::default() });
    assert_eq!(changes(&diff), [["function", "log"], ["function", "solve"], ["rate", "net/retry"]]);
}

#[test]
fn a_lone_span_must_differ_grossly() {
    let lone = |ns| {
        let mut script = Script::new();
        script.begin("t/main", &[1], &[]).after(ns).end("t/main", 1);
        script.finish()
    };
    let notable = |ns| json(&["diff"], &[lone(20 * MS).path(), lone(ns).path()])["notable"].clone();
    assert_eq!([notable(35 * MS), notable(200 * MS)], [false, true]);
}
