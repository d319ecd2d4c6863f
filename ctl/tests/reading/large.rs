//! Traces that are large enough for readers to seek in them, and to divide them among threads.

use std::path::Path;

use serde_json::Value;
use tempfile::TempDir;

use crate::command::*;
use crate::script::*;

const REQUESTS: u64 = 20_000;

/// A request each millisecond on each of two threads, 40 MB in all. Thread 42 is in one span
/// from 9 s to 18 s.
fn requests(compressed: bool) -> TempDir {
    let mut script = Script::with(|header| header.compressed = compressed);
    for n in 0..REQUESTS {
        for tid in [40, 41] {
            let id = 2 * n + u64::from(tid);
            let text = format!("{:1000}", scatter(id, 1 << 30));
            script.on(tid).at(n * MS + u64::from(tid)).begin("t/request", &[id], &[]);
            script.after(300 * US).mark("t/body", &[("text", Arg::Text(text.as_bytes()))]);
            script.after(300 * US).end("t/request", id);
        }
    }
    script.on(42).at(9000 * MS).begin("t/long", &[1], &[]).at(18_000 * MS).end("t/long", 1);
    script.finish()
}

fn between(events: &[Value], since: u64, until: u64) -> Vec<Value> {
    let is_within = |event: &&Value| (since..=until).contains(&event["ts"].as_u64().unwrap());
    events.iter().filter(is_within).cloned().collect()
}

fn bytes_read(arguments: &str, dir: &Path) -> u64 {
    let mut shell = with_deadline("sh");
    shell.args(["-c", &format!("\"$0\" {arguments} \"$1\" >/dev/null && cat /proc/$$/io")]);
    shell.arg(env!("CARGO_BIN_EXE_ustctl")).arg(dir);
    stdout(shell).lines().find_map(|line| line.strip_prefix("rchar: ")?.parse().ok()).unwrap()
}

#[test]
fn a_moment_has_the_events_and_trace_ids_of_a_whole_reading() {
    for compressed in [false, true] {
        let dir = requests(compressed);
        let all = json_lines(&["view"], &[dir.path()]);
        assert_eq!(all.len() as u64, 6 * REQUESTS + 2);
        // The second begins and ends at an event. The third has the end of the long span.
        for (since, until) in [
            (0, MS),
            (15_000 * MS + 300 * US + 41, 15_002 * MS + 40),
            (17_999 * MS + 500 * US, 18_001 * MS),
            (19_998 * MS + 100 * US, 30_000 * MS),
        ] {
            let [from, to] = [since, until].map(|ts| format!("@{ts}"));
            let expected = between(&all, since, until);
            let shown = json_lines(&["view", "--since", &from, "--until", &to], &[dir.path()]);
            assert_eq!(shown, expected, "{from} to {to}");
            let stats = json(&["stats", "--since", &from, "--until", &to], &[dir.path()]);
            assert_eq!(stats["events"], expected.len());
            assert!(expected.len() > 5);
        }
    }
}

#[test]
fn a_moment_is_read_without_the_rest() {
    let dir = requests(false);
    let whole = bytes_read("stats", dir.path());
    for moment in ["view --until 1ms", "view --since 15s --until 15.001s", "stats --since 19.99s"] {
        let part = bytes_read(moment, dir.path());
        assert!(part < whole / 10, "{moment} read {part} bytes of {whole}");
    }
}

#[test]
fn damage_in_other_times_hides_nothing_of_a_moment() {
    let dir = requests(false);
    let moment = ["view", "--json", "--since", "19s", "--until", "19.01s"];
    let expected = text(&moment, &[dir.path()]);
    // A search goes by the first head of each chunk.
    for name in ["stream_0_0", "stream_0_1", "stream_1_1"] {
        let mut bytes = std::fs::read(dir.path().join(name)).unwrap();
        bytes[..200].fill(0xFF);
        std::fs::write(dir.path().join(name), bytes).unwrap();
        let output = ustctl(&moment, &[dir.path()]).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), expected, "{name}");
    }
}

#[test]
fn stats_on_all_cores_is_what_one_pass_gives() {
    let mut script = Script::new();
    script.on(50).at(5).end("t/long", 1).begin("t/long", &[2], &[]).begin("t/long", &[3], &[]);
    for n in 0..250_000 {
        // Each span ends on the other thread, three rounds later.
        let tid = 40 + n as u32 % 2;
        script.on(tid).at(n * 100 * US + scatter(n, 9 * US)).begin("t/span", &[n + 10], &[]);
        script.mark("t/tick", &[]).after(scatter(n + 1, 50 * US)).end("t/span", n + 7);
    }
    script.on(50).end("t/long", 2).mark("t/login", &[("secret", number(1))]);
    let dir = script.finish();
    assert!(ust_ctf::Reader::open(&[dir.path()]).unwrap().slices().unwrap().len() > 2);

    let on_all = json(&["stats"], &[dir.path()]);
    // A reader that redacts takes the events one at a time.
    let on_one = json(&["stats", "--redact", "secret"], &[dir.path()]);
    for key in ["events", "duration_ns", "spans"] {
        assert_eq!(on_all[key], on_one[key], "{key}");
    }
    let tick = named(&on_all["markers"], "t/tick");
    assert_eq!(tick, named(&on_one["markers"], "t/tick"));
    assert_eq!(tick["interval"]["count"], 250_000 - 2);
    let halves = |name| {
        ["count", "unfinished", "begun_before"].map(|key| &named(&on_all["spans"], name)[key])
    };
    assert_eq!([halves("t/span"), halves("t/long")], [[249_997, 3, 3], [1, 1, 1]]);
}
