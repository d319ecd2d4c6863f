//! Spans, the flight recorder, triggers, filters, tail and bounded disk.

use std::collections::HashMap;
use std::fs;

use nix::time::ClockId;
use ust_tests::*;

/// Each beginning and instant, as its name and field with the same of its parent. Checks that each
/// end has a beginning of its own name, and gives the spans that never ended.
fn family_tree(events: &[Value]) -> (Vec<String>, Vec<String>) {
    let (mut labels, mut open, mut tree) = (HashMap::new(), HashMap::new(), Vec::new());
    for event in events {
        let name = event["name"].as_str().unwrap().split('/').nth(1).unwrap();
        if event["span"] == "end" {
            assert_eq!(open.remove(&event["span_id"].to_string()), Some(name));
            continue;
        }
        let label = format!(
            "{name}{}",
            event["fields"]
                .as_object()
                .unwrap()
                .values()
                .next()
                .map_or(String::new(), Value::to_string)
        );
        tree.push(
            event.get("parent_id").map_or(label.clone(), |parent| {
                format!("{label} in {}", labels[&parent.to_string()])
            }),
        );
        if let Some(id) = event.get("span_id") {
            assert!(labels.insert(id.to_string(), label).is_none());
            open.insert(id.to_string(), name);
        }
    }
    (tree, open.into_values().map(str::to_owned).collect())
}

#[test]
fn spans_pair_and_nest_through_recursion_panics_and_threads() {
    for sandbox in Sandbox::both() {
        sandbox.ustctl("record -o t -- $SUBJECT spans").ok();
        let (tree, unfinished) = family_tree(&sandbox.trace("t").events());
        assert_eq!(
            tree,
            [
                "recurse2",
                "recurse1 in recurse2",
                "recurse0 in recurse1",
                "panics",
                "sent",
                "first",
                "second in first",
                "endless1"
            ]
        );
        assert_eq!(unfinished, ["endless"]);
        assert_eq!(sandbox.trace("t").named("subject/panics").len(), 2);
    }
}

#[test]
fn spans_follow_futures_between_threads() {
    for sandbox in Sandbox::both() {
        sandbox.ustctl("record -o t -- $SUBJECT futures").ok();
        let (tree, unfinished) = family_tree(&sandbox.trace("t").events());
        let expected = [
            "task1",
            "task2",
            "between",
            "step1 in task1",
            "step2 in task2",
            "between",
            "note1 in step1",
            "note2 in step2",
            "between",
        ];
        assert_eq!((tree, unfinished), (expected.map(str::to_owned).to_vec(), vec![]));
    }
}

#[test]
fn a_span_that_began_in_an_earlier_trace_is_not_paired_in_a_later_one() {
    let sandbox = Sandbox::default();
    let mut subject = sandbox.subject();
    let first = sandbox.attach(subject.pid(), "-o a");
    subject.send("within print pid + raise 19");
    subject.line();
    subject.wait_until_stopped();
    first.end_with(Signal::SIGINT).ok();
    let second = sandbox.attach(subject.pid(), "-o b");
    subject.signal(Signal::SIGCONT);
    subject.line();
    subject.ask("within ticks 1 0");
    second.end_with(Signal::SIGINT).ok();
    assert_eq!(family_tree(&sandbox.trace("a").events()).1, ["outer"]);
    assert_eq!(family_tree(&sandbox.trace("b").events()), (vec!["outer".to_owned()], vec![]));
}

#[test]
fn a_flight_recorder_writes_nothing_until_asked_and_counts_each_event_once() {
    for sandbox in Sandbox::both() {
        let mut recorder = sandbox
            .serve("exec $USTCTL record -o t --mode overwrite --buffer-size 64k -- $SUBJECT");
        let pid = recorder.ask("pid");
        recorder.ask("pin 0");
        recorder.ask("ticks 1 100000");
        assert_eq!(fs::read_dir(sandbox.join("t")).unwrap().count(), 0);
        for _ in 0..3 {
            sandbox.ustctl(&format!("snapshot {pid}")).ok();
            recorder.ask("ticks 1 500");
        }
        recorder.finish().ok();
        let trace = sandbox.trace("t");
        let runs: Vec<_> = trace.ticks().0.into_values().flatten().collect();
        assert!(
            matches!(&runs[..], [run] if *run == (trace.count("overwritten")..101_500)),
            "{runs:?}"
        );
        assert_eq!(fs::read_dir(sandbox.join("t")).unwrap().count(), 4);
    }
}

#[test]
fn two_hundred_snapshots_under_full_load_hold_only_intact_events_in_order() {
    for sandbox in Sandbox::both() {
        let mut subject = sandbox.subject();
        let _recorder = sandbox.attach(subject.pid(), "-o t --mode overwrite --buffer-size 128k");
        subject.ask("spin 4");
        wait_until("the rings to wrap", || {
            subject.ask("emitted").parse::<u64>().unwrap() > 100_000
        });
        (0..200).for_each(|n| {
            drop(sandbox.ustctl(&format!("snapshot {} -o s{n}", subject.pid())).ok())
        });
        subject.ask("halt");
        let counts: Vec<_> =
            (0..200).map(|n| sandbox.trace(&format!("s{n}")).ticks().count()).collect();
        assert!(counts.iter().all(|&count| count > 0), "{counts:?}");
        assert_eq!(sandbox.trace("s199").ticks_by_both_readers().count(), counts[199]);
    }
}

#[test]
fn the_last_event_before_a_crash_is_in_the_trace() {
    for sandbox in Sandbox::both() {
        for (dir, death, status) in [("segv", "segfault", 139), ("kill", "raise 9", 137)] {
            assert_eq!(sandbox.ustctl(&format!("record -o {dir} --mode overwrite --buffer-size 16k -- $SUBJECT ticks 1 100000 , {death}")).status, status);
            assert_eq!(sandbox.trace(dir).values("test/tick", "seq").pop().unwrap(), 99_999);
        }
    }
}

#[test]
fn recover_gets_the_events_after_both_program_and_consumer_are_killed() {
    for sandbox in Sandbox::both() {
        fs::create_dir(sandbox.join("shm")).unwrap();
        sandbox.shell("UST_SHM_DIR=shm $SUBJECT ticks 1 1; UST_SHM_DIR=shm $USTCTL record -o done -- $SUBJECT ticks 1 1").run().ok();
        sandbox.ustctl("recover shm").fails(1, "holds no segment");
        let (mut subject, daemon) = (
            sandbox.serve("UST_SHM_DIR=shm exec $SUBJECT"),
            sandbox.daemon(sandbox.command(sandbox.program("ust-consumerd"))),
        );
        sandbox.ustctl(&format!("enable-marker {} '*'", subject.pid())).ok();
        sandbox
            .ustctl(&format!(
                "start-trace {} -o t --mode overwrite --buffer-size 1M",
                subject.pid()
            ))
            .ok();
        subject.ask("ticks 2 1000");
        daemon.end_with(Signal::SIGKILL);
        subject.end_with(Signal::SIGKILL);
        sandbox.ustctl("recover shm -o back").ok().says("recovered 2,000 events");
        sandbox.trace("back").ticks_by_both_readers().assert_whole(2, 1000);
    }
}

#[test]
fn three_slow_requests_among_a_hundred_thousand_are_each_caught_whole() {
    for sandbox in Sandbox::both() {
        // The ring wraps, but not between two slow requests: the recorder has a whole sleep to look.
        let trigger = "--trigger 'http/request if duration > 500ms' --after 1ms --buffer-size 8M --max-snapshots 100";
        sandbox
            .ustctl(&format!("record -o t {trigger} -- $SUBJECT requests 100000 10000 50000 90000"))
            .ok()
            .says("fired");
        let mut snapshots: Vec<_> =
            fs::read_dir(sandbox.join("t")).unwrap().map(|entry| entry.unwrap().path()).collect();
        snapshots.sort();
        for id in [10_000, 50_000, 90_000] {
            let holds = |dir: &std::path::PathBuf| {
                let events = sandbox
                    .ustctl(&format!("view {} --json --filter 'id == {id}'", dir.display()))
                    .ok()
                    .json_lines();
                let phases = events.iter().map(|event| event["span"].as_str().unwrap_or("query"));
                phases.collect::<Vec<_>>().ends_with(&["begin", "query", "end"])
            };
            // The last one is the recording's own, which no trigger saved.
            assert!(snapshots[..snapshots.len() - 1].iter().any(holds), "request {id}");
        }
    }
}

#[test]
fn triggers_test_fields_and_intervals_up_to_their_limit() {
    let sandbox = Sandbox::default();
    let triggers = "--trigger 'other/tock if parity == \"odd\"' --trigger 'test/tick if interval > 50ms' --after 0ms --max-snapshots 2";
    let mut recorder = sandbox.serve(&format!("exec $USTCTL record -o t {triggers} -- $SUBJECT"));
    recorder.ask("tocks 2");
    wait_until("the first", || recorder.stderr().contains("`other/tock if"));
    recorder.ask("repeat 2 ticks 1 1 + sleep 60");
    wait_until("the second", || recorder.stderr().contains("`test/tick if"));
    recorder.ask("tocks 2");
    recorder.finish().ok().says("2 triggered snapshots");
    assert_eq!(fs::read_dir(sandbox.join("t")).unwrap().count(), 3);
}

#[test]
fn a_filter_gives_the_same_in_the_program_and_in_a_reader() {
    let sandbox = Sandbox::default();
    let steps = "$SUBJECT tocks 20 , requests 10 , types";
    sandbox.ustctl(&format!("record -o all -- {steps}")).ok();
    for (marker, filter, count) in [
        ("other/*", "n % 5 == 0 && parity == \"e*\"", 2),
        ("other/*", "n & 0x3 != 0 || $tid != $pid", 15),
        ("http/*", "id >= 7", 6),
        ("value/own", "a == \"Red\" && b != \"Red\"", 1),
        ("value/other", "e > 2.5ms && d == \"é\" && a * 2 == 3 && c", 1),
        ("value/signed", "d > 0", 0),
    ] {
        let recorded = sandbox
            .ustctl(&format!("record --view -e '{marker}' --filter '{filter}' -- {steps}"))
            .ok()
            .stdout;
        let viewed =
            sandbox.ustctl(&format!("view all -e '{marker}' --filter '{filter}'")).ok().stdout;
        assert_eq!((recorded.lines().count(), viewed.lines().count()), (count, count), "{filter}");
    }
    sandbox.ustctl("record -o slow -- $SUBJECT requests 5 3").ok();
    assert_eq!(
        sandbox
            .ustctl("view slow -e 'http/*' --filter 'duration > 500ms && id == 3'")
            .ok()
            .stdout
            .lines()
            .count(),
        2
    );
    sandbox.ustctl("view slow --filter 'di == 3'").fails(1, "did you mean \"id\"");
}

#[test]
fn a11_a_wrong_filter_is_an_error_that_points_at_its_column() {
    let sandbox = Sandbox::default();
    let subject = sandbox.subject();
    for (arguments, status, words) in [
        (
            "test/tick --filter 'seq > 1 && sqe < 5'",
            1,
            "column 12: no marker has a field \"sqe\"; did you mean \"seq\"?",
        ),
        (
            "other/tock --filter 'parity > 1'",
            1,
            "column 8: in \"other/tock\", a string can only be compared",
        ),
        ("value/own --filter 'a == \"Rde\"'", 1, "did you mean \"Red\""),
        ("http/request --filter 'duration > 1ms'", 1, "only triggers and readers"),
        ("test/tick --filter 'seq = 1'", 2, "column 5: write =="),
    ] {
        sandbox
            .ustctl(&format!("enable-marker {} {arguments}", subject.pid()))
            .fails(status, words);
    }
}

#[test]
fn thinning_is_counted_apart_from_drops() {
    let sandbox = Sandbox::default();
    sandbox.ustctl("record -o every --every 10 --filter 'seq < 500' -- $SUBJECT ticks 1 1000 , requests 20").ok();
    let stats = sandbox.trace("every").stats();
    assert_eq!(
        [&stats["events"], &stats["thinned"], &stats["filtered"], &stats["dropped"]],
        [50 + 4 + 2, 450 + 18 + 18, 500, 0]
    );
}

#[test]
fn a_rate_keeps_exactly_the_first_hits_of_each_second() {
    const BURST: u64 = 10_000;
    // The clock by which the tracer counts.
    let second = || ClockId::CLOCK_MONOTONIC_COARSE.now().unwrap().tv_sec();
    let sandbox = Sandbox::default();
    let mut recorder = sandbox.serve("exec $USTCTL record -o t --rate 100 -- $SUBJECT");
    let (mut emitted, mut last_used) = (0, 0);
    // Two bursts that each had one second to themselves. On a busy machine that may take a few tries.
    let first_ticks = [(); 2].map(|()| {
        wait_for("a burst within one second", || {
            let began = Some(second()).filter(|&now| now > last_used)?;
            recorder.ask(&format!("ticks 1 {BURST}"));
            emitted += BURST;
            last_used = second();
            (last_used == began).then_some(emitted - BURST)
        })
    });
    recorder.finish().ok();

    let trace = sandbox.trace("t");
    let kept = Vec::from_iter(trace.values("test/tick", "seq").iter().flat_map(Value::as_u64));
    for first in first_ticks {
        let of_burst = kept.iter().copied().filter(|seq| (first..first + BURST).contains(seq));
        assert_eq!(Vec::from_iter(of_burst), Vec::from_iter(first..first + 100));
    }
    assert_eq!((trace.count("thinned"), trace.count("dropped")), (emitted - kept.len() as u64, 0));
}

#[test]
fn tail_prints_live_in_order_and_leaves_nothing_behind() {
    let sandbox = Sandbox::default();
    let mut subject = sandbox.subject();
    let mut tail =
        sandbox.ustctl_command(&format!("tail --json -e test/tick -p {}", subject.pid())).start();
    wait_until("the marker to be on", || subject.ask("enabled") == "true");
    subject.ask("repeat 50 pin 0 + ticks 1 1 + pin 1 + ticks 1 1");
    for seq in 0..100 {
        assert_eq!(tail.line().parse::<Value>().unwrap()["fields"]["seq"], seq);
    }
    tail.end_with(Signal::SIGHUP).ok();
    assert_eq!(
        (subject.ask("enabled").as_str(), fs::read_dir(sandbox.join("")).unwrap().count()),
        ("false", 0)
    );

    let ran = sandbox.ustctl("tail --json -- $SUBJECT print ticks 1 3 , exit 4").fails(4, "done");
    assert_eq!(ran.json_lines().len(), 3);
}

#[test]
fn a_terminal_that_does_not_read_costs_counted_drops_and_not_the_programs_time() {
    let sandbox = Sandbox::default();
    let mut subject = sandbox.subject();
    let mut tail = sandbox
        .shell(&format!("mkfifo go; $USTCTL tail -p {} | (read _ <go; wc -l)", subject.pid()))
        .start();
    wait_until("the marker to be on", || subject.ask("enabled") == "true");
    subject.ask("ticks 1 3000000");
    subject.finish().ok();
    fs::write(sandbox.join("go"), "\n").unwrap();
    let shown: u64 = tail.line().trim().parse().unwrap();
    let notes = tail.finish().ok().stderr.replace(',', "");
    let dropped: u64 =
        notes.lines().map(|line| line.split(' ').nth(1).unwrap().parse::<u64>().unwrap()).sum();
    assert!(dropped > 0 && shown + dropped == 3_000_000, "{shown} {notes}");
}

#[test]
fn max_size_keeps_the_newest_within_the_size_and_readable() {
    let sandbox = Sandbox::default();
    let bytes = || {
        sandbox
            .shell("find all -type f -printf '%s\\n'")
            .run()
            .stdout
            .lines()
            .map(|len| len.parse::<u64>().unwrap())
            .sum::<u64>()
    };
    for _ in 0..3 {
        let mut recorder = sandbox.serve("exec $USTCTL record --output-root all --max-size 4M --mode block --buffer-size 256k -- $SUBJECT");
        for _ in 0..4 {
            recorder.ask("ticks 1 100000");
            sandbox.ustctl("stats all").ok();
            assert!(bytes() <= 4 << 20, "{}", bytes());
        }
        recorder.finish().ok();
        assert!((2 << 20..=4 << 20).contains(&bytes()), "{}", bytes());
    }
    let trace = sandbox.trace("all");
    let ticks = trace.ticks_by_both_readers();
    assert_eq!(
        (
            ticks.0.values().flatten().last().unwrap().end,
            ticks.count() + trace.count("overwritten")
        ),
        (400_000, 400_000)
    );
}
