//! Every reading command, on traces with random bytes in them.

use std::fs;

use crate::command::*;
use crate::script::*;

#[test]
fn no_damage_makes_a_command_panic() {
    [false, true].into_iter().for_each(damage_at_random);
}

fn damage_at_random(compressed: bool) {
    let mut script = Script::with(|header| header.compressed = compressed);
    script.names("app", "main").locations(&[&["f"]]);
    for id in 0..12 {
        // The long pause gives events whole 64-bit times, for the damage to make absurd.
        script.after(5000 * MS).begin("t/outer", &[id], &[("n", number(id))]).sample(&[0]);
        script.begin("t/inner", &[id + 50, id], &[]).mark("t/all", EVERY_TYPE).switch(true, MS);
        script.after(5000 * MS).end("t/inner", id + 50).end("t/outer", id);
    }
    let (dir, out) = (script.finish(), tempfile::tempdir().unwrap());
    let (trace, dataset) = (dir.path().to_str().unwrap(), out.path().to_str().unwrap());
    let commands: [&[&str]; 9] = [
        &["view"],
        &["view", "--json"],
        &["stats"],
        &["slow"],
        &["slow", "--json"],
        &["diff", trace],
        &["export", "--format", "perfetto", "-o", "-"],
        &["export", "--format", "flamegraph", "-o", "-"],
        &["export", "--format", "parquet", "-o", dataset],
    ];
    let mut failures = 0;
    for round in 0..if compressed { 10 } else { 40 } {
        let path = dir.path().join(if round % 4 == 0 { "ust/journal.jsonl" } else { "stream_0_0" });
        let whole = fs::read(&path).unwrap();
        let mut bytes = whole.clone();
        for seed in 8 * round..=8 * round + round % 7 {
            bytes[scatter(seed, whole.len() as u64) as usize] = scatter(!seed >> 1, 256) as u8;
        }
        fs::write(&path, bytes).unwrap();
        for command in commands {
            let output = ustctl(command, &[dir.path()]).output().unwrap();
            assert!(
                matches!(output.status.code(), Some(0 | 1)),
                "{command:?}: {}",
                stderr(&output)
            );
            failures += u32::from(!output.status.success());
        }
        fs::write(&path, whole).unwrap();
    }
    assert!(failures > 0, "the damage never reached a reader");
}
