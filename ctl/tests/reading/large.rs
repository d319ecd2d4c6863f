//! Traces that are large enough for readers to seek in them, and to divide them among threads.

use std::path::Path;

use serde_json::Value;
use tempfile::TempDir;

use crate::command::*;
use crate::script::*;

const REQUESTS: u64 = 20_000;

/// A request each millisecond on each of two threads, 40 MB in all. Thread 42 is in one span
/// from 9 s to 18 s, and thread 43 in one from 16 s on.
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
    script.on(43).at(16_000 * MS).begin("t/job", &[2], &[]).at(17_000 * MS).mark("t/step", &[]);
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
        assert_eq!(all.len() as u64, 6 * REQUESTS + 4);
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

/// A packet for each request, one a second. The first lasts 2.5 s and fails.
fn few_requests() -> TempDir {
    let mut script = Script::new();
    script.on(40).at(1000 * MS).begin("t/request", &[1], &[]);
    for n in 2..=9 {
        if n == 4 {
            let failed = [("status", number(500))];
            script.on(40).at(3500 * MS).mark("t/reply", &failed).end("t/request", 1);
        }
        script.on(40).at(n * 1000 * MS).begin("t/request", &[n], &[]);
        script.after(MS).end("t/request", n).flush();
    }
    script.finish()
}

/// Gives the packet at `index` of the only stream this time, for both its ends.
fn spoil_times(dir: &Path, index: usize, ts: u64) {
    let (path, mut at) = (dir.join("stream_0_0"), 0);
    let mut bytes = std::fs::read(&path).unwrap();
    for _ in 0..index {
        at += u64::from_le_bytes(*bytes[at + 88..].first_chunk().unwrap()) as usize / 8;
    }
    bytes[at + 64..at + 80].copy_from_slice([ts.to_le_bytes(); 2].as_flattened());
    std::fs::write(path, bytes).unwrap();
}

#[test]
fn slow_follows_a_span_past_the_chosen_time_and_compares_it_with_all_its_peers() {
    let dir = few_requests();
    let slowest = &json(&["slow", "--until", "1.5s"], &[dir.path()])[0];
    assert_eq!([&slowest["duration_ns"], &slowest["peers"]], [2500 * MS, 9]);
}

#[test]
fn a_head_with_a_wrong_time_is_reported_and_hides_no_other_packet() {
    for ts in [0, u64::MAX / 8] {
        let dir = few_requests();
        spoil_times(dir.path(), 4, ts);
        let view = ["view", "--json", "--since", "4.5s", "--until", "8.5s"];
        let output = ustctl(&view, &[dir.path()]).output().unwrap();
        assert!(stderr(&output).contains("is damaged") && !output.status.success(), "{output:?}");
        let shown = String::from_utf8(output.stdout).unwrap();
        for second in [5, 7, 8] {
            assert!(shown.contains(&format!("\"ts\":{second}000000000")), "{ts}: {shown}");
        }
    }
}

#[test]
fn damage_is_reported_once_even_if_only_an_earlier_pass_has_met_it() {
    let dir = few_requests();
    spoil_times(dir.path(), 6, 0);
    for until in ["2.5s", "20s"] {
        let view = ["view", "--where", "status == 500", "--until", until];
        let output = ustctl(&view, &[dir.path()]).output().unwrap();
        assert!(stderr(&output).contains("damage in 1 place;"), "{output:?}");
    }
}

#[test]
fn an_instant_gets_the_trace_id_of_a_span_that_began_a_while_before() {
    let dir = requests(false);
    let shown = json_lines(&["view", "--since", "16.9s", "-e", "t/step"], &[dir.path()]);
    assert!(shown.len() == 1 && shown[0]["trace_id"].is_string(), "{shown:?}");
}

#[test]
fn a_time_without_events_is_said_to_be_so() {
    let dir = few_requests();
    for (until, words) in
        [("1s", "--since is later than --until"), ("2h", "no event in the chosen")]
    {
        let view = ["view", "--since", "1h", "--until", until];
        let output = ustctl(&view, &[dir.path()]).output().unwrap();
        assert!(output.status.success() && stderr(&output).contains(words), "{output:?}");
    }
}
