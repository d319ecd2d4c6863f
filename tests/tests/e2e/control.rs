//! A running process, by its pid.

use std::fs;

use ust_tests::*;

fn tick_is_listed_as(sandbox: &Sandbox, pid: u32) -> Value {
    let markers = sandbox.ustctl(&format!("list-markers {pid} --json")).json();
    markers.as_array().unwrap().iter().find(|marker| marker["name"] == "test/tick").unwrap().clone()
}

#[test]
fn a_process_is_listed_enabled_recorded_and_disabled_without_privilege_or_threads() {
    let sandbox = Sandbox::unprivileged();
    let mut subject = sandbox.subject();
    let pid = subject.pid();
    let pids = sandbox.ustctl("list-pids --json").json();
    assert!(
        pids.as_array()
            .unwrap()
            .iter()
            .any(|process| process["pid"] == pid && process["bits"] == 64)
    );
    let tick = tick_is_listed_as(&sandbox, pid);
    assert_eq!(
        (&tick["enabled"], &tick["fields"][1]),
        (&json!(false), &json!({"name": "seq", "type": "u64"}))
    );
    let source =
        fs::read_to_string(built::repository().join(tick["file"].as_str().unwrap())).unwrap();
    assert!(
        source
            .lines()
            .nth(tick["line"].as_u64().unwrap() as usize - 1)
            .unwrap()
            .contains("test, tick")
    );

    subject.ask("ticks 1 10");
    sandbox.ustctl(&format!("enable-marker {pid} test/tick")).ok();
    assert_eq!(tick_is_listed_as(&sandbox, pid)["enabled"], true);
    sandbox.ustctl(&format!("start-trace {pid} -o t")).ok();
    assert_eq!(subject.ask("enabled"), "true");
    subject.ask("ticks 1 10");
    subject.ask("tocks 10");
    sandbox.ustctl(&format!("disable-marker {pid} test:tick")).ok();
    assert_eq!(subject.ask("enabled"), "false");
    subject.ask("ticks 1 10");
    assert_eq!(
        sandbox.ustctl(&format!("stop-trace {pid}")).ok().stdout.trim_end(),
        sandbox.join("t").to_str().unwrap()
    );

    assert_eq!(
        sandbox
            .trace("t")
            .events()
            .iter()
            .map(|event| event["fields"]["seq"].as_u64().unwrap())
            .collect::<Vec<_>>(),
        Vec::from_iter(10..20)
    );
    assert_eq!(fs::read_dir(format!("/proc/{pid}/task")).unwrap().count(), 1);
    let recorder = sandbox.attach(pid, "-o u");
    subject.ask("tocks 3");
    recorder.end_with(Signal::SIGINT).ok();
    assert_eq!(sandbox.trace("u").count("events"), 3);
}

#[test]
fn each_path_is_the_one_that_was_asked_for() {
    for (sandbox, name) in Sandbox::both().zip(["rseq", "portable"]) {
        let subject = sandbox.subject();
        assert_eq!(
            sandbox.ustctl(&format!("status {} --json", subject.pid())).json()["processes"][0]["ring"],
            name
        );
    }
}

#[test]
fn a_file_lists_what_its_process_does() {
    let sandbox = Sandbox::default();
    let subject = sandbox.subject();
    let list =
        |what: &str| sandbox.ustctl(&format!("list-markers {what} --json")).json().to_string();
    let members = r#"{"name":"user.id","type":"u32?"},{"name":"user.name","type":"string?"}"#;
    assert_eq!(
        list("$SUBJECT").replace(r#"{"name":"user","type":"struct?"}"#, members),
        list(&subject.pid().to_string())
    );
    let classic = sandbox.ustctl(&format!("list-markers {} --classic", subject.pid())).ok().stdout;
    let line = format!(
        "{{PID: {}, channel/marker: value/format, state: 0, fmt: \"ret is %d,",
        subject.pid()
    );
    assert!(classic.contains(&line), "{classic}");
}

#[test]
fn ust_verbs_take_a_trace_through_its_life() {
    let sandbox = Sandbox::default();
    let mut subject = sandbox.subject();
    let pid = subject.pid();
    let ctl = |words: &str| sandbox.ustctl(&words.replace("PID", &pid.to_string())).ok().stdout;
    let state = || {
        sandbox.ustctl(&format!("status {pid} --json")).json()["processes"][0]["traces"][0]["state"]
            .clone()
    };
    ctl("enable-marker PID mine 'test/*'");
    for (verb, reached) in [
        ("create-trace PID mine -o t", "created"),
        ("alloc-trace PID mine", "allocated"),
        ("start-trace PID mine", "running"),
    ] {
        ctl(verb);
        assert_eq!(state(), reached);
    }
    subject.ask("ticks 1 5");
    ctl("force-subbuf-switch PID mine");
    assert_eq!(sandbox.trace("t").count("events"), 5);
    ctl("stop-trace PID mine");
    subject.ask("ticks 1 5");
    ctl("start-trace PID mine");
    subject.ask("ticks 1 5");
    ctl("destroy-trace PID mine");
    assert_eq!(state(), Value::Null);
    assert_eq!(sandbox.trace("t").ticks_by_both_readers().0[&(pid.into(), 0)], [0..5, 10..15]);
}

#[test]
fn a_channel_with_rings_of_its_own_does_not_suffer_from_a_noisy_one() {
    for sandbox in Sandbox::both() {
        let mut subject = sandbox.subject();
        let pid = subject.pid();
        let ctl = |words: &str| sandbox.ustctl(&words.replace("PID", &pid.to_string())).ok().stdout;
        let daemon = sandbox.daemon(sandbox.command(sandbox.program("ust-consumerd")));
        _ = [
            "set-subbuf-size PID test/4096",
            "set-subbuf-num PID test/2",
            "enable-marker PID '*'",
            "start-trace PID -o t",
        ]
        .map(ctl);
        assert_eq!(
            [ctl("get-subbuf-size PID test"), ctl("get-subbuf-num PID auto test")],
            ["4096\n", "2\n"]
        );
        daemon.stop();
        subject.ask("ticks 1 10000");
        subject.ask("tocks 10000");
        daemon.signal(Signal::SIGCONT);
        ctl("stop-trace PID");
        let markers = sandbox.trace("t").stats()["markers"].take();
        let counts = |name| {
            markers
                .as_array()
                .unwrap()
                .iter()
                .find(|m| m["name"] == name)
                .map(|m| [&m["count"], &m["dropped"]].map(|n| n.as_u64().unwrap()))
        };
        assert_eq!(counts("other/tock"), Some([10_000, 0]));
        assert!(
            counts("test/tick")
                .is_some_and(|[count, dropped]| count < 1000 && count + dropped == 10_000)
        );
    }
}

#[test]
fn a12_six_traces_are_independent_and_a_seventh_is_refused() {
    for sandbox in Sandbox::both() {
        let mut subject = sandbox.subject();
        let pid = subject.pid();
        let attach =
            |n| sandbox.attach(pid, &format!("-o t{n} -e test/tick --filter 'seq % 6 <= {n}'"));
        let recorders: Vec<_> = std::thread::scope(|scope| {
            [0, 1, 2, 3, 4, 5]
                .map(|n| scope.spawn(move || attach(n)))
                .map(|thread| thread.join().unwrap())
                .into()
        });
        sandbox.ustctl(&format!("record -o t6 -p {pid}")).fails(1, "has 6 traces");
        for (n, recorder) in (0..).zip(recorders) {
            subject.ask("ticks 1 60");
            recorder.end_with(Signal::SIGTERM).ok();
            assert_eq!(sandbox.trace(&format!("t{n}")).ticks().count(), (n + 1) * (n + 1) * 10);
        }
        assert_eq!(subject.ask("enabled"), "false");
    }
}

#[test]
fn traces_come_and_go_under_load_and_give_their_memory_back() {
    use std::os::unix::fs::MetadataExt;
    for sandbox in Sandbox::both() {
        let mut subject = sandbox.subject();
        subject.ask("spin 3 100");
        for round in 0..4 {
            // Two controllers overlap. The main thread ticks once while both record, and once more
            // for the second alone. No event is dropped, so each trace must have exactly its ticks.
            let dirs = [format!("first{round}"), format!("second{round}")];
            let options = |dir| format!("-o {dir} --mode block --block-timeout 1m");
            let recorders = dirs.each_ref().map(|dir| sandbox.attach(subject.pid(), &options(dir)));
            for recorder in recorders {
                subject.ask("ticks 1 10");
                recorder.end_with(Signal::SIGINT).ok();
            }
            for (dir, count) in dirs.iter().zip([10, 20]) {
                let ticks = sandbox.trace(dir).ticks();
                let expected = 20 * round..20 * round + count;
                assert_eq!(ticks.0[&(subject.pid().into(), 0)], [expected], "{dir}");
            }
        }
        subject.ask("halt");
        assert!(fs::metadata(segment_of(subject.pid())).unwrap().blocks() * 512 < 1 << 20);
        subject.finish().ok();
    }
}

#[test]
fn a_pending_marker_is_recorded_when_its_library_comes() {
    let sandbox = Sandbox::default();
    let mut subject = sandbox.subject();
    let recorder = sandbox.attach(subject.pid(), "-o t -e many/m1 --pending");
    subject.ask("many 3");
    recorder.end_with(Signal::SIGINT).ok();
    assert_eq!(sandbox.trace("t").values("*", "n"), [1]);
}

#[test]
fn fifty_thousand_markers_work_in_a_forked_child_too_and_the_limit_is_a_clear_refusal() {
    let sandbox = Sandbox::default();
    let mut recorder =
        sandbox.serve("exec $USTCTL record -o t -e 'many/m4999*' -e test/tick -- $SUBJECT");
    assert_eq!(recorder.ask("many 50000"), "done");
    let child: u32 = recorder
        .ask("fork ticks 1 1 + many 50000 + fork close-all + fork ticks 1 1 + raise 0")
        .parse()
        .unwrap();
    recorder.ask("reap");
    let sleeper: u32 = recorder.ask("fork sleep 100000").parse().unwrap();
    assert!(
        sandbox.ustctl(&format!("list-markers {sleeper}")).ok().stdout.lines().count() > 50_000
    );
    // It has inherited the catalog, and not copied it.
    assert!(
        std::os::unix::fs::MetadataExt::blocks(&fs::metadata(segment_of(sleeper)).unwrap()) * 512
            < 1 << 20
    );
    signal(sleeper, Signal::SIGKILL);
    assert!(recorder.ask("many 140000").contains("at most 131072 markers"));
    recorder.finish().fails(1, "more markers than a catalog holds");
    let events = sandbox.trace("t").named("many/m49999");
    assert!(events.len() == 3 && events.iter().any(|event| event["pid"] == child));
}

#[test]
fn a_stop_saves_a_flight_recorder_once() {
    let sandbox = Sandbox::default();
    let mut subject = sandbox.subject();
    let pid = subject.pid();
    sandbox.ustctl(&format!("enable-marker {pid} test/tick")).ok();
    for stops in 1..=4 {
        sandbox.ustctl(&format!("start-trace {pid} -o t --mode overwrite")).ok();
        subject.ask("ticks 1 10");
        sandbox.ustctl(&format!("stop-trace {pid}")).ok();
        assert_eq!(fs::read_dir(sandbox.join("t")).unwrap().count() as u64, stops);
        let last = sandbox.trace(&format!("t/snapshot-000{stops}"));
        assert_eq!(last.babeltrace().events, 10 * stops);
    }
    sandbox.trace("t").ticks().assert_whole(1, 40);
}

#[test]
fn a_child_that_is_stopped_and_started_reports_its_drops_once() {
    let sandbox = Sandbox::default();
    let mut subject = sandbox.subject();
    let (pid, ctl) = (subject.pid(), |words: String| sandbox.ustctl(&words).ok());
    ctl(format!("enable-marker {pid} test/tick"));
    ctl(format!("start-trace {pid} -o t --buffer-size 8k"));
    subject.send("fork ticks 1 200000 + print pid + sleep 100000");
    let (child, _) = (subject.line(), subject.line());
    _ = ["stop", "start", "stop", "start"].map(|verb| ctl(format!("{verb}-trace {child}")));
    ctl(format!("stop-trace {pid}"));
    let (events, dropped) =
        (sandbox.trace("t").ticks().count(), sandbox.trace("t").count("dropped"));
    assert!(dropped > 0 && events + dropped == 200_000);
    assert_eq!(sandbox.trace("t").babeltrace(), Babeltrace { events, dropped });
}
