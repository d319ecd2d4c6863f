//! `ustctl record`, as its user meets it.

use std::fs;

use ust_tests::*;

#[test]
fn the_default_folder_is_fresh_and_readers_find_the_latest() {
    let sandbox = Sandbox::default();
    sandbox
        .ustctl("record -- $SUBJECT ticks 1 2")
        .ok()
        .says("recorded 2 events")
        .says("next: ustctl view ");
    sandbox.ustctl("record -- $SUBJECT ticks 1 3").ok();
    assert_eq!(fs::read_dir(sandbox.join(".usttraces")).unwrap().count(), 2);
    assert_eq!(sandbox.ustctl("view").ok().says(".usttraces").stdout.lines().count(), 3);
}

#[test]
fn markers_are_chosen_by_pattern() {
    let sandbox = Sandbox::default();
    let shown = sandbox
        .ustctl(
            "record --view -e 'test:*' -e 'other/*' -x '*/tick' -- $SUBJECT ticks 1 5 , tocks 2",
        )
        .ok()
        .stdout;
    assert_eq!((shown.lines().count(), shown.matches("other/tock").count()), (2, 2));
}

#[test]
fn the_commands_status_is_ours() {
    let sandbox = Sandbox::default();
    assert_eq!(sandbox.ustctl("record -o a -- $SUBJECT ticks 1 1 , exit 7").status, 7);
    assert_eq!(sandbox.ustctl("record -o b -- $SUBJECT raise 9").status, 137);
    sandbox.ustctl("record -o c -- ./absent").fails(127, "./absent");
    assert!(!sandbox.join("c").exists());
}

#[test]
fn signals_are_passed_on_and_the_trace_is_whole() {
    for signal in
        [Signal::SIGTERM, Signal::SIGHUP, Signal::SIGUSR1, Signal::SIGUSR2, Signal::SIGINT]
    {
        let sandbox = Sandbox::default();
        let mut recorder =
            sandbox.serve("exec env --default-signal $USTCTL record -o t -- $SUBJECT");
        recorder.ask("ticks 1 10");
        assert_eq!(recorder.end_with(signal).status, 128 + signal as i32);
        sandbox.trace("t").ticks().assert_whole(1, 10);
    }
}

#[test]
fn a_duration_ends_the_recording_and_not_the_command() {
    let sandbox = Sandbox::default();
    let mut recorder = sandbox.serve("exec $USTCTL record -o t --duration 100ms -- $SUBJECT");
    wait_until("the summary", || recorder.stderr().contains("recorded"));
    assert_eq!(recorder.ask("enabled"), "false");
    recorder.ask("spawn ticks 1 5");
    recorder.send("exit 3");
    assert_eq!((recorder.finish().status, sandbox.trace("t").count("events")), (3, 0));
}

#[test]
fn events_are_readable_while_the_program_runs() {
    let sandbox = Sandbox::default();
    let mut recorder = sandbox.serve("exec $USTCTL record -o t -- $SUBJECT");
    for round in 1..=2 {
        recorder.ask("ticks 1 3");
        wait_until("the events to be on disk", || {
            sandbox.trace("t").babeltrace().events == 3 * round
        });
    }
    recorder.finish().ok();
}

#[test]
fn a_terminal_shows_progress_and_colour() {
    let sandbox = Sandbox::default();
    let mut terminal = sandbox
        .shell("TERM=xterm exec script -qfec '$USTCTL record --view -- $SUBJECT' screen")
        .start();
    terminal.send("ticks 1 5");
    let screen = || fs::read_to_string(sandbox.join("screen")).unwrap_or_default();
    wait_until("the count", || screen().contains("recording 5 events"));
    terminal.send("exit 0");
    terminal.finish().ok();
    assert!(
        screen().lines().any(|line| line.contains("test/tick") && line.contains("\x1b[")),
        "{}",
        screen()
    );
}

#[test]
fn view_ends_quietly_on_a_closed_pipe() {
    let sandbox = Sandbox::default();
    sandbox.ustctl("record -o t --mode block -- $SUBJECT ticks 1 100000").ok();
    let ran = sandbox.shell("($USTCTL view t; echo status $? >&2) | head -1").run();
    assert_eq!(ran.stderr, "status 0\n");
}

#[test]
fn a_disabled_tracer_makes_no_segment() {
    let sandbox = Sandbox::default();
    let subject = sandbox.serve("UST_DISABLE=1 exec $SUBJECT");
    assert!(
        !fs::read_to_string(format!("/proc/{}/maps", subject.pid()))
            .unwrap()
            .contains("ust-segment")
    );
    sandbox.ustctl(&format!("list-markers {}", subject.pid())).fails(1, "has no ust tracer");
}

#[test]
fn bad_input_is_named_and_changes_nothing() {
    let sandbox = Sandbox::default();
    let subject = sandbox.subject();
    let pid = subject.pid();
    sandbox.ustctl("record -o old -- $SUBJECT ticks 1 1").ok();
    fs::create_dir(sandbox.join("empty")).unwrap();
    for (arguments, status, words) in [
        ("record -o t -p 4194000", 1, "there is no process 4194000"),
        (
            "record -o t -p PID -e test/tikc",
            1,
            r#"has no marker "test/tikc"; did you mean "test/tick"?"#,
        ),
        ("record -o t -p PID --buffer-size 4Q", 2, "a size is"),
        ("record -o t -p PID --buffer-size 0", 2, "from 4k to 1G"),
        ("record -o t -p PID --duration 5", 2, "needs a unit"),
        ("record -o t -p PID --trigger test/tick --mode block", 2, "--mode overwrite"),
        ("record -o old -p PID", 1, "already holds a trace"),
        ("record -o /proc/t -p PID", 1, "/proc/t"),
        ("start-trace PID -o old", 1, "already holds a trace"),
        ("start-trace PID -o /proc/t", 1, "/proc/t"),
        ("start-trace PID a/b", 2, "no '/'"),
        ("stop-trace PID", 1, r#"has no trace "auto""#),
        ("enable-marker PID test/tikc", 1, "did you mean"),
        ("enable-marker PID tick", 2, "CHANNEL/EVENT"),
        ("set-subbuf-size PID tset/4096", 1, r#"did you mean "test""#),
        ("set-subbuf-size PID test/1G", 1, "from 4k to 16M"),
        ("list-markers /bin/sh", 1, "has no ust markers"),
        ("list-markers /etc/passwd", 1, "not an ELF"),
        ("view empty", 1, "holds no trace"),
    ] {
        sandbox.ustctl(&arguments.replace("PID", &pid.to_string())).fails(status, words);
        assert!(!sandbox.join("t").exists(), "{arguments}");
        assert!(sandbox.traces_of(pid).is_empty(), "{arguments}");
    }
    sandbox.trace("old").ticks().assert_whole(1, 1);
}

#[test]
fn a11_a_command_that_misses_its_markers_is_warned_of() {
    let sandbox = Sandbox::default();
    sandbox
        .ustctl("record -e test/tikc -- $SUBJECT ticks 1 1")
        .ok()
        .says(r#"did you mean "test/tick""#)
        .says("holds no events");
    sandbox
        .ustctl("record --filter 'sqe > 1' -- $SUBJECT ticks 1 1")
        .ok()
        .says(r#"did you mean "seq""#);
    sandbox.ustctl("record -- true").ok().says("no process of the command has the ust tracer");
}

#[test]
fn a_service_that_crashes_ten_times_leaves_ten_traces() {
    let sandbox = Sandbox::default();
    (0..10).for_each(|_| {
        assert_eq!(
            sandbox.ustctl("record --output-root all -- $SUBJECT ticks 1 100 , segfault").status,
            139
        )
    });
    assert_eq!(fs::read_dir(sandbox.join("all")).unwrap().count(), 10);
    sandbox.trace("all").ticks().assert_whole(10, 100);
    assert_eq!(sandbox.trace("all").babeltrace().events, 1000);
}

#[test]
fn a11_a_command_that_runs_on_is_warned_of_before_it_ends() {
    let sandbox = Sandbox::default();
    let recorder =
        sandbox.serve("exec $USTCTL record --trigger 'http/request if duraton > 5ms' -- $SUBJECT");
    wait_until("the warning", || recorder.stderr().contains(r#"did you mean "duration""#));
    recorder.finish().ok();
}

#[test]
fn an_empty_trace_is_not_compared() {
    let sandbox = Sandbox::default();
    sandbox.ustctl("record -o full -- $SUBJECT ticks 1 1").ok();
    sandbox.ustctl("record -o empty -- true").ok();
    sandbox.ustctl("diff full empty").fails(1, "\"empty\" holds no events");
}
