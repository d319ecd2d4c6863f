//! `ustctl export --format perfetto`, as Perfetto's official protos decode it.

use serde_json::{Value, json};
use ust_ctf::journal::Entry;
use ust_ctf::{Class, Scalar};

use crate::command::*;
use crate::script::*;

fn decode<const N: usize>(scripts: [Script; N]) -> Value {
    let (dirs, out) = (scripts.map(Script::finish), tempfile::tempdir().unwrap());
    export("perfetto", &dirs.each_ref().map(|dir| dir.path()), &out.path().join("trace"));
    python(include_str!("decode_perfetto.py"), "trace", out.path())
}

/// These keys of each entry.
fn pick(entries: &Value, keys: &[&str]) -> Value {
    let row = |entry: &Value| keys.iter().map(|&key| entry[key].clone()).collect::<Value>();
    entries.as_array().unwrap().iter().map(row).collect()
}

#[test]
fn nested_spans_and_instants_lie_on_their_named_thread_with_their_fields() {
    let mut script = Script::new();
    script.on(41).names("app", "worker").at(3).end("t/early", 9);
    script.at(10).begin("t/outer", &[1], &[("id", number(0))]).at(20).begin(
        "t/inner",
        &[2, 1],
        &[],
    );
    script.mark("t/all", EVERY_TYPE).at(25).end("t/inner", 2).at(40).end("t/outer", 1);
    let found = decode([script]);
    let thread = "app[40] > worker[41]";
    let slices = json!([
        [thread, "t/outer", 10, 30, null, {"id": 0, "trace_id": "88fab292b2887290d8685893e3d7d0e9"}],
        [thread, "t/inner", 20, 5, "t/outer", {}],
    ]);
    assert_eq!(pick(&found["slices"], &["track", "name", "ts", "dur", "under", "args"]), slices);
    let fields = json!({
        "u8": 255, "u16": 65535, "u32": u32::MAX, "u64": u64::MAX,
        "i8": -128, "i16": -32768, "i32": i32::MIN, "i64": i64::MIN, "f32": 0.25, "f64": -1.5,
        "yes": true, "at": 0xdead_beef_u32, "took": 1500, "text": "größe", "shorts": [1, -1],
        "colour": "Green",
    });
    let instants =
        json!([["t/early (end; begun before the trace)", null, {}], ["t/all", "t/inner", fields]]);
    assert_eq!(pick(&found["instants"], &["name", "under", "args"]), instants);
    assert_eq!(found["clocks"], json!({"1": EPOCH, "6": 0}));
}

#[test]
fn overlapping_roaming_and_unfinished_spans_each_keep_their_own_length() {
    const NAMES: [&str; 3] = ["t/a", "t/b", "t/c"];
    let (mut script, mut open) = (Script::new(), Vec::<(u64, u64)>::new());
    let mut durations = std::collections::BTreeMap::new();
    for step in 1..3000 {
        let dice = |salt, limit| scatter(4 * step + salt, limit);
        let other = (!open.is_empty()).then(|| dice(0, open.len() as u64) as usize);
        script.at(step).on(41 + dice(1, 2) as u32);
        if let Some(other) = other.filter(|_| dice(2, 100) < 48) {
            let (id, began) = open.remove(other);
            script.end(NAMES[id as usize % 3], id);
            durations.insert(id, Some(step - began));
        } else {
            // Only `t/c` has parents, and it may outlive them.
            let parent = other.filter(|_| step % 3 == 2).map(|other| open[other].0);
            let ids: Vec<_> = [step].into_iter().chain(parent).collect();
            script.begin(NAMES[step as usize % 3], &ids, &[]);
            open.push((step, step));
            durations.insert(step, None);
        }
    }
    let expected: Value = durations.iter().map(|(ts, duration)| json!([ts, duration])).collect();
    assert_eq!(pick(&decode([script])["slices"], &["ts", "dur"]), expected);
}

#[test]
fn a_future_s_children_and_instants_follow_it_off_the_thread() {
    let mut script = Script::new();
    script.names("app", "main").begin("t/task", &[1], &[]).at(1).begin("t/task", &[2], &[]);
    script.at(2).begin("t/io", &[3, 1], &[]).at(3).begin("t/io", &[4, 1], &[]);
    script.event(Class { has_parent: true, ..class("t/note") }, &[3], &[]);
    script.at(4).end("t/io", 3).at(5).end("t/io", 4).at(6).end("t/task", 1).at(8).end("t/task", 2);
    let found = decode([script]);
    let (task, io) = ("app[40] > t/task", "app[40] > t/io");
    let slices = json!([[task, null, 6], [task, null, 7], [task, "t/task", 2], [io, null, 2]]);
    assert_eq!(pick(&found["slices"], &["track", "under", "dur"]), slices);
    assert_eq!(pick(&found["instants"], &["track", "under"]), json!([[task, "t/io"]]));
}

#[test]
fn counters_samples_scheduling_and_calls_have_their_own_forms() {
    let mut script = Script::new();
    let function = [("addr", Arg::Bits(Scalar::Pointer, 64))];
    script.names("app", "main").locations(&[&["inlined", "leaf"], &["main"]]);
    script.note(Entry::Address { pid: PID, address: 64, since: 0, location: 1 });
    let counted = Class { context: vec!["page-faults".into()], ..class("queue/depth") };
    script.event(counted, &[7], &[("n", number(0))]).sample(&[0, 1]).sample(&[0, 1]);
    script.mark("ust/func_entry", &function).switch(true, 5).after(2).switch(false, 9);
    script.after(1).mark("ust/func_exit", &function);
    let found = decode([script]);
    let counters = json!([["app[40] > main[40] > page-faults", 7], ["app[40] > queue/depth", 0]]);
    assert_eq!(pick(&found["counters"], &["track", "value"]), counters);
    let sample = json!({"tid": PID, "stack": ["main", "leaf", "inlined"], "image": "bin/app"});
    assert_eq!(found["samples"], json!([sample, sample]));
    let slices =
        json!([["main", 17], ["preempted", 5], ["running", 2], ["blocked", 9], ["running", 1]]);
    assert_eq!(pick(&found["slices"], &["name", "dur"]), slices);
}

#[test]
fn hosts_share_a_clock_and_keep_their_processes_apart() {
    let mut alpha = Script::new();
    let mut beta = Script::with(|it| (it.host, it.epoch_offset_ns) = ("beta".into(), EPOCH - 100));
    alpha.names("app", "main").at(1).mark("t/n", &[]);
    beta.names("app", "main").at(1).mark("t/n", &[]);
    let instants = json!([
        ["app (40 on beta)[4194344] > main[4194344]", 1],
        ["app (40 on alpha)[40] > main[40]", 101],
    ]);
    assert_eq!(pick(&decode([alpha, beta])["instants"], &["track", "ts"]), instants);
}
