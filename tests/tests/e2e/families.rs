//! Daemons, prefork servers and containers: which processes a recording reaches, and for how long.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use ust_tests::*;

#[test]
fn follow_lasts_until_the_last_descendant_has_ended() {
    for sandbox in Sandbox::both() {
        let steps = "daemonize , sleep 300 , ticks 1 5 , daemonize , sleep 300 , exec ticks 1 7";
        sandbox.ustctl(&format!("record --follow -o t -- $SUBJECT {steps}")).ok();
        assert_eq!(sandbox.trace("t").count("events"), 12);

        // For a while no process of the family has the tracer.
        let line = "record --follow -o u -- sh -c '(sleep 0.5; $SUBJECT ticks 1 3) & exit 0'";
        sandbox.ustctl(line).ok();
        sandbox.trace("u").ticks().assert_whole(1, 3);
    }
}

#[test]
fn follow_stays_with_the_children_of_an_attached_process() {
    let sandbox = Sandbox::default();
    let mut subject = sandbox.subject();
    let recorder = sandbox.attach(subject.pid(), "--follow -o t");
    subject.ask("fork sleep 1000 + ticks 1 9");
    subject.finish().ok();
    recorder.finish().ok();
    sandbox.trace("t").ticks().assert_whole(1, 9);
}

#[test]
fn without_follow_a_daemon_that_outlives_the_command_is_named() {
    for _ in 0..rounds(5) {
        let sandbox = Sandbox::default();
        let line = "record -o t -- sh -c 'exec $SUBJECT daemonize , print pid , sleep 100000 >pid'";
        let said = sandbox.ustctl(line).ok().says("--follow").stderr;
        let pid = wait_for("its pid", || {
            fs::read_to_string(sandbox.join("pid")).ok()?.trim().parse().ok()
        });
        assert!(sandbox.traces_of(pid).is_empty());
        signal(pid, Signal::SIGKILL);
        assert!(
            said.split(|c: char| !c.is_ascii_digit()).any(|word| word == pid.to_string()),
            "{said}"
        );
    }
}

#[test]
fn start_trace_on_a_master_reaches_its_workers_and_so_does_stop_trace() {
    for sandbox in Sandbox::both() {
        let mut master = sandbox.subject();
        let fork = |_| master.ask("fork await-enabled + ticks 1 50 + print pid + sleep 100000");
        let workers: Vec<String> = (0..3).map(fork).collect();
        let pid = master.pid();
        sandbox.ustctl(&format!("enable-marker {pid} test/tick")).ok();
        sandbox.ustctl(&format!("start-trace {pid} -o t")).ok();
        workers.iter().for_each(|_| _ = master.line());
        sandbox.ustctl(&format!("destroy-trace {pid}")).ok();
        sandbox.trace("t").ticks().assert_whole(3, 50);
        assert!(sandbox.trace("t").gaps().is_empty());
        assert!(workers.iter().all(|pid| sandbox.traces_of(pid.parse().unwrap()).is_empty()));
    }
}

#[test]
#[cfg_attr(without = "root", ignore = "needs root")]
fn children_in_another_network_namespace_are_recorded_in_full() {
    require_root();
    let sandbox = Sandbox::default();
    let steps = "withdraw network , repeat 10 fork ticks 1 5 , spawn ticks 1 5 , reap";
    sandbox.ustctl(&format!("record -o t -- $SUBJECT {steps}")).ok();
    sandbox.trace("t").ticks().assert_whole(11, 5);
}

#[test]
#[cfg_attr(without = "root", ignore = "needs root")]
fn a10_root_records_descendants_of_other_users_and_turns_strangers_away() {
    require_root();
    let (sandbox, other) = (Sandbox::default(), Sandbox::unprivileged());
    let subject = other.program("subject");
    fs::set_permissions(sandbox.join("."), fs::Permissions::from_mode(0o755)).unwrap();
    let as_nobody = format!("setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups");
    let line = format!(
        "record -o t -- {as_nobody} {} ticks 1 5 , fork ticks 1 5 , reap , sleep 100",
        subject.display()
    );
    sandbox.ustctl(&line).ok();
    sandbox.trace("t").ticks().assert_whole(2, 5);

    // The stranger has come by the variable that lets a program join.
    let mut recorder = sandbox.serve("exec $USTCTL record -o u -- $SUBJECT");
    let environment = fs::read_to_string(format!("/proc/{}/environ", recorder.ask("pid"))).unwrap();
    let join = environment.split('\0').find_map(|entry| entry.strip_prefix("UST_JOIN=")).unwrap();
    let mut stranger = other.command(&subject).env("UST_JOIN", join).start();
    wait_until("it to be turned away", || stranger.ask("enabled") == "false");
    stranger.ask("ticks 1 100");
    recorder.ask("ticks 1 5");
    recorder.finish().ok().says("was turned away");
    sandbox.trace("u").ticks().assert_whole(1, 5);
}

#[test]
fn a_worker_that_cannot_take_the_trace_is_named_and_the_rest_are_recorded() {
    let sandbox = Sandbox::default();
    let mut master = sandbox.subject();
    let (pid, worker) = (master.pid(), master.ask("fork sleep 100000"));
    wait_until("the worker to have a segment", || {
        sandbox.ustctl(&format!("alloc-trace {worker}")).status == 0
    });
    sandbox.ustctl(&format!("enable-marker {pid} test/tick")).ok();
    sandbox
        .ustctl(&format!("start-trace {pid} -o t"))
        .ok()
        .says(&format!("process {worker} is left out"));
    master.ask("ticks 1 5");
    sandbox
        .ustctl(&format!("stop-trace {pid}"))
        .fails(1, &format!("process {worker} is not recorded"));
    sandbox.trace("t").ticks().assert_whole(1, 5);
}

#[test]
#[cfg_attr(without = "root", ignore = "needs root")]
fn root_creates_and_then_starts_a_trace_whose_workers_are_another_users() {
    require_root();
    let sandbox = Sandbox::default();
    let mut master = sandbox.subject();
    let pid = master.pid();
    master.ask("fork withdraw setuid + print pid + await-enabled + ticks 1 5 + print pid");
    master.line();
    for command in ["create-trace PID -o t", "enable-marker PID test/tick", "start-trace PID"] {
        sandbox.ustctl(&command.replace("PID", &pid.to_string())).ok();
    }
    master.line();
    sandbox.ustctl(&format!("stop-trace {pid}")).ok();
    sandbox.trace("t").ticks().assert_whole(1, 5);
}

#[test]
fn a_child_that_is_forked_while_the_trace_is_stopped_is_not_missed() {
    let sandbox = Sandbox::default();
    let mut subject = sandbox.subject();
    let recorder = sandbox.attach(subject.pid(), "-o t");
    sandbox.ustctl(&format!("stop-trace {} record-{}", subject.pid(), recorder.pid())).ok();
    subject.ask("fork print pid + sleep 100000");
    subject.line();
    recorder.end_with(Signal::SIGINT).ok();
}
