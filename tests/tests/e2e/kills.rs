//! `kill -9` and `SIGSTOP`, at named places and at random. `UST_ROUNDS=1000` makes a long soak.

use std::fs;
use std::process::Command;

use ust_tests::*;

/// How many ticks each thread had finished when its process died.
fn ledger(sandbox: &Sandbox) -> Vec<u64> {
    fs::read(sandbox.join("ledger"))
        .unwrap()
        .as_chunks()
        .0
        .iter()
        .map(|&bytes| u64::from_le_bytes(bytes))
        .collect()
}

/// A thread may have died after it committed a tick and before it counted that.
#[track_caller]
fn assert_all_committed(sandbox: &Sandbox, dir: &str, pid: u32, context: &str) {
    let ticks = sandbox.trace(dir).ticks();
    for (thread, finished) in (0..).zip(ledger(sandbox)) {
        let runs = ticks.0.get(&(pid.into(), thread)).map_or(&[][..], Vec::as_slice);
        let recorded = if let [run] = runs {
            (run.start == 0).then_some(run.end)
        } else {
            runs.is_empty().then_some(0)
        };
        assert!(
            recorded.is_some_and(|n| n == finished || n == finished + 1),
            "{context}: thread {thread} finished {finished}: {runs:?}"
        );
    }
    assert_eq!(sandbox.trace(dir).babeltrace().events, ticks.count());
}

const BLOCKING: &str = "--mode block --block-timeout 1m --buffer-size 64k";

fn writer_points(path: RingPath) -> &'static [&'static str] {
    match path {
        RingPath::Rseq => &["writer-entering", "writer-entered"],
        RingPath::Portable => &["writer-reserved", "writer-filled", "writer-entered"],
    }
}

fn at_point(sandbox: &Sandbox, program: &str, point: &str, nth: u64, signal: Signal) -> Command {
    let mut command = sandbox.command(built::with_test_points(program));
    command.env("UST_TEST_POINT", format!("{point}:{nth}:{}", signal as i32));
    command
}

#[test]
fn a2_a_writer_killed_or_paused_at_any_step_loses_nothing_that_was_committed() {
    for sandbox in Sandbox::both() {
        for (point, signal) in writer_points(sandbox.ring_path())
            .iter()
            .flat_map(|point| [(point, Signal::SIGKILL), (point, Signal::SIGSTOP)])
        {
            let mut subject = at_point(&sandbox, "subject", point, 50, signal).start();
            subject.ask("ledger ledger");
            let (pid, dir) = (subject.pid(), format!("{point}-{signal}"));
            let recorder = sandbox.attach(pid, &format!("-o {dir} {BLOCKING}"));
            subject.send("ticks 4 5000");
            if signal == Signal::SIGSTOP {
                subject.wait_until_stopped();
                wait_until("what came before the pause", || {
                    sandbox.trace(&dir).count("events") > 0
                });
                subject.signal(Signal::SIGCONT);
            }
            assert_eq!(subject.finish().status, if signal == Signal::SIGKILL { 137 } else { 0 });
            recorder.finish().ok();
            assert_all_committed(&sandbox, &dir, pid, &dir);
        }
    }
}

#[test]
fn a2_a_program_killed_at_random_loses_nothing_that_was_committed() {
    for (seed, sandbox) in (0..rounds(20)).zip(std::iter::repeat_with(Sandbox::both).flatten()) {
        let mut recorder =
            sandbox.serve(&format!("exec $USTCTL record -o t {BLOCKING} -- $SUBJECT"));
        let pid = recorder.ask("pid").parse().unwrap();
        recorder.ask("ledger ledger");
        recorder.ask("spin 4");
        let enough = fastrand::Rng::with_seed(seed).u64(1..20_000);
        spin_until("enough ticks", || ledger(&sandbox).iter().sum::<u64>() >= enough);
        signal(pid, Signal::SIGKILL);
        assert_eq!(recorder.finish().status, 137);
        assert_all_committed(&sandbox, "t", pid, &format!("seed {seed}"));
    }
}

fn start(sandbox: &Sandbox, pid: u32, options: &str) {
    sandbox.ustctl(&format!("enable-marker {pid} test/tick")).ok();
    sandbox.ustctl(&format!("start-trace {pid} -o t {options}")).ok();
}

fn consumerd(sandbox: &Sandbox) -> Running {
    sandbox.daemon(sandbox.command(sandbox.program("ust-consumerd")))
}

#[test]
fn a4_a_daemon_killed_at_any_step_is_resumed_with_no_gap_or_repeat() {
    for point in
        ["consumer-read:20", "consumer-written:20", "consumer-freed:20", "consumer-publishing:2"]
    {
        for sandbox in Sandbox::both() {
            let (point, nth) = point.split_once(':').unwrap();
            let mut subject = sandbox.subject();
            let mut doomed = sandbox.daemon(at_point(
                &sandbox,
                "ust-consumerd",
                point,
                nth.parse().unwrap(),
                Signal::SIGKILL,
            ));
            let started = format!("start-trace {} -o t {BLOCKING}", subject.pid());
            sandbox.ustctl(&format!("enable-marker {} test/tick", subject.pid())).ok();
            sandbox.ustctl(&started).ok();
            subject.send("ticks 2 20000");
            wait_until("the daemon to die", || doomed.has_ended());
            assert_eq!(sandbox.trace("t").babeltrace().events, sandbox.trace("t").ticks().count());
            let _heir = consumerd(&sandbox);
            subject.line();
            sandbox.ustctl(&format!("stop-trace {}", subject.pid())).ok();
            sandbox.trace("t").ticks_by_both_readers().assert_whole(2, 20_000);
        }
    }
}

#[test]
fn a_trigger_whose_event_is_overwritten_before_the_copy_says_so() {
    for sandbox in Sandbox::both() {
        for (later_ticks, is_lapped) in [(100, false), (50_000, true)] {
            let (mut subject, dir) = (sandbox.subject(), format!("t{later_ticks}"));
            let pid = subject.pid();
            subject.ask("pin 0");
            let stopping =
                at_point(&sandbox, "ust-consumerd", "consumer-fired", 1, Signal::SIGSTOP);
            let daemon = sandbox.daemon(stopping);
            let options = format!("-o {dir} --buffer-size 64K --trigger other/tock --after 0ms");
            sandbox.ustctl(&format!("enable-marker {pid} test/tick other/tock")).ok();
            sandbox.ustctl(&format!("start-trace {pid} {options}")).ok();
            subject.ask("tocks 1");
            daemon.wait_until_stopped();
            subject.ask(&format!("ticks 1 {later_ticks}"));
            daemon.signal(Signal::SIGCONT);
            sandbox.ustctl(&format!("stop-trace {pid}")).ok();
            let said = daemon.end_with(Signal::SIGTERM).ok().stderr;
            let tocks = sandbox.trace(&format!("{dir}/snapshot-0001")).values("other/tock", "n");
            let outcome = (tocks.is_empty(), said.contains("overwrote events"));
            assert_eq!(outcome, (is_lapped, is_lapped), "{said}");
        }
    }
}

#[test]
fn a4_daemons_killed_at_random_leave_one_whole_trace() {
    const KILLS: u64 = 10;
    for (seed, sandbox) in
        (0..rounds(40) / KILLS).zip(std::iter::repeat_with(Sandbox::both).flatten())
    {
        let (mut subject, mut daemon, mut rng) =
            (sandbox.subject(), consumerd(&sandbox), fastrand::Rng::with_seed(seed));
        // Half of the rounds drop events, whose counts must carry over too.
        start(
            &sandbox,
            subject.pid(),
            if seed / 2 % 2 == 0 { BLOCKING } else { "--buffer-size 64k" },
        );
        subject.ask("spin 2 200");
        for _ in 0..KILLS {
            let enough = subject.ask("emitted").parse::<u64>().unwrap() + rng.u64(..10_000);
            spin_until("enough ticks", || subject.ask("emitted").parse::<u64>().unwrap() >= enough);
            daemon.end_with(Signal::SIGKILL);
            sandbox.command("babeltrace2").args(["t", "-o", "dummy"]).run().ok();
            daemon = consumerd(&sandbox);
        }
        subject.ask("halt");
        sandbox.ustctl(&format!("stop-trace {}", subject.pid())).ok();
        let (trace, emitted) = (sandbox.trace("t"), subject.ask("emitted").parse::<u64>().unwrap());
        let (events, dropped) = (trace.ticks().count(), trace.count("dropped"));
        assert_eq!(
            (events + dropped, trace.babeltrace()),
            (emitted, Babeltrace { events, dropped }),
            "seed {seed}"
        );
        assert!(dropped == 0 || seed / 2 % 2 == 1, "seed {seed}");
    }
}

#[test]
fn a4_a_killed_recorder_or_tail_leaves_no_marker_on_and_no_event_behind() {
    for sandbox in Sandbox::both() {
        let mut subject = sandbox.subject();
        let recorder = sandbox.attach(subject.pid(), "-o t");
        recorder.stop();
        subject.ask("ticks 1 1000");
        recorder.end_with(Signal::SIGKILL);
        wait_until("the trace to go", || sandbox.traces_of(subject.pid()).is_empty());
        sandbox.trace("t").ticks_by_both_readers().assert_whole(1, 1000);

        let tail = sandbox.ustctl_command(&format!("tail -p {}", subject.pid())).start();
        wait_until("the marker to be on", || subject.ask("enabled") == "true");
        tail.end_with(Signal::SIGKILL);
        wait_until("the marker to be off", || subject.ask("enabled") == "false");
    }
}

#[test]
fn a12_a_controller_killed_in_mid_command_leaves_no_lock_and_nothing_half_written() {
    for point in ["spec-written", "spec-published"] {
        let sandbox = Sandbox::default();
        let mut subject = sandbox.subject();
        // The daemon is the controller that starts a trace, and the command finds it a successor.
        let mut doomed =
            sandbox.daemon(at_point(&sandbox, "ust-consumerd", point, 1, Signal::SIGKILL));
        start(&sandbox, subject.pid(), "");
        assert!(doomed.has_ended());
        subject.ask("ticks 1 10");
        sandbox.ustctl(&format!("destroy-trace {}", subject.pid())).ok();
        sandbox.trace("t").ticks().assert_whole(1, 10);
    }
}
