//! `ustctl stats`.

use crate::command::*;
use crate::script::*;

#[test]
fn counts_rates_bytes_and_drops_are_per_marker() {
    let mut script = Script::new();
    for n in 0..=1000 {
        script.at(n * 2 * MS).mark("db/query", &[("rows", number(n))]);
    }
    script.dropped("db/query", 3).dropped("db/never", 4);
    let dir = script.finish();
    let stats = json(&["stats"], &[dir.path()]);
    assert_eq!([&stats["events"], &stats["dropped"], &stats["overwritten"]], [1001, 7, 0]);
    let (query, never) =
        (named(&stats["markers"], "db/query"), named(&stats["markers"], "db/never"));
    assert_eq!([&query["count"], &query["dropped"], &query["bytes"]], [1001, 3, 17 * 1001]);
    assert_eq!(query["per_second"], 500.5);
    assert_eq!([&never["count"], &never["dropped"]], [0, 4]);
    let output = ustctl(&["stats"], &[dir.path()]).output().unwrap();
    assert!(output.stdout.starts_with(b"1,001 events in 2.00s, 7 dropped\n"));
    assert!(stderr(&output).contains("db/never 4, db/query 3"));
}

#[test]
fn percentiles_are_within_one_percent_of_an_exact_sort() {
    let mut script = Script::new();
    let mut durations: Vec<_> = (0..20_000).map(|n| (200 + scatter(n, 999)) << (n % 17)).collect();
    for (id, &duration) in (0..).zip(&durations) {
        script.begin("t/span", &[id], &[]).after(duration).end("t/span", id);
    }
    durations.sort_unstable();
    let dir = script.finish();
    let span = &json(&["stats"], &[dir.path()])["spans"][0];
    for (key, permille) in [("p50_ns", 500), ("p90_ns", 900), ("p99_ns", 990), ("p999_ns", 999)] {
        let exact = durations[durations.len() * permille / 1000 - 1];
        assert!(span[key].as_u64().unwrap().abs_diff(exact) <= exact / 100, "{key}: {span}");
    }
    assert_eq!([&span["count"], &span["max_ns"]], [20_000, durations[19_999]]);

    let report = text(&["stats"], &[dir.path()]);
    let rows = report.lines().filter_map(|line| line.strip_prefix("  >="));
    let counts = rows.map(|row| row.split_whitespace().nth(1).unwrap().replace(',', ""));
    assert_eq!(counts.map(|count| count.parse::<u64>().unwrap()).sum::<u64>(), 20_000);
}

#[test]
fn spans_pair_across_threads_and_halves_are_counted_apart() {
    let mut script = Script::new();
    script.at(5).end("t/span", 1).begin("t/span", &[2], &[]).begin("t/span", &[3], &[]);
    script.begin("t/span", &[4], &[]).on(41).at(105).end("t/span", 2);
    // The same ids in another recording are other spans.
    let mut other = Script::new();
    other.at(50).end("t/span", 3);
    let span = &json(&["stats"], &[script.finish().path(), other.finish().path()])["spans"][0];
    let figures = ["count", "max_ns", "unfinished", "begun_before"].map(|key| &span[key]);
    assert_eq!(figures, [1, 100, 2, 2]);
}

#[test]
fn only_a_periodic_marker_has_an_interval_and_it_is_per_thread() {
    let mut script = Script::new();
    for tid in [41, 42, 49] {
        for n in 0..=100 {
            script.on(tid).at(n * 10 * MS + n % 2 * 50 * US + u64::from(tid)).mark("t/tick", &[]);
        }
    }
    script.on(43).at(0);
    (0..100).for_each(|n| _ = script.after(scatter(n, 20 * MS)).mark("t/random", &[]));
    let markers = &json(&["stats"], &[script.finish().path()])["markers"];
    let interval = &named(markers, "t/tick")["interval"];
    assert_eq!([&interval["mean_ns"], &interval["jitter_ns"]], [10 * MS, 50 * US]);
    assert!(named(markers, "t/random").get("interval").is_none());
}
