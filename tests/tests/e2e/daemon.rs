//! `ust-consumerd` as a service.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use ust_tests::*;

/// A `subject` that begins a trace of its own, and comes to the daemon's inbox.
const ON_HOST: &str = "UST_TRACE=1 UST_AUTOPROBE=1 exec $SUBJECT";
/// The same in another network namespace, which has the daemon's socket under another path.
const IN_CONTAINER: &str = "touch inside; exec unshare -rmn sh -ec 'mount --bind daemon inside
    UST_DAEMON_SOCKET=$PWD/inside UST_TRACE=1 UST_AUTOPROBE=1 exec $SUBJECT'";

/// Runs a program that forks a child, and that ends with it. Each of the two has five ticks.
fn run_family(mut parent: Running) {
    parent.ask("ticks 1 5");
    parent.ask("fork ticks 1 5");
    parent.ask("reap");
    parent.finish().ok();
}

/// Waits for the daemon to close the trace that `pid` began, which must hold all of [`run_family`].
#[track_caller]
fn assert_closed_with_whole_family(sandbox: &Sandbox, pid: u32) {
    let name = wait_for("the trace's folder", || {
        let entries = fs::read_dir(sandbox.join(".usttraces")).ok()?;
        let mut names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        names.find(|name| name.ends_with(&format!("-{pid}")))
    });
    let dir = format!(".usttraces/{name}");
    wait_until("the trace to be closed", || ust_ctf::is_closed(&sandbox.join(&dir)));
    assert_eq!(sandbox.trace(&dir).gaps(), [""; 0]);
    sandbox.trace(&dir).ticks().assert_whole(2, 5);
}

#[test]
fn a_daemon_comes_on_demand_and_goes_when_idle() {
    let sandbox = Sandbox::default();
    let subject = sandbox.subject();
    assert_eq!(sandbox.daemon_pid(), None);
    sandbox.ustctl(&format!("start-trace {}", subject.pid())).ok();
    let daemon = sandbox.daemon_pid().unwrap();
    subject.finish().ok();
    wait_until("the daemon to go", || !is_alive(daemon));
    assert!(!sandbox.join("daemon").exists());
}

#[test]
fn a_second_daemon_is_refused_and_sigterm_drains_the_first() {
    let sandbox = Sandbox::default();
    let (mut subject, consumerd) = (sandbox.subject(), sandbox.program("ust-consumerd"));
    sandbox.command(&consumerd).args(["-d", "-o", "root", "--pidfile", "pid"]).run().ok();
    let daemon = fs::read_to_string(sandbox.join("pid")).unwrap().trim().parse().unwrap();
    sandbox.command(&consumerd).run().fails(1, "already running");
    sandbox.ustctl(&format!("enable-marker {} '*'", subject.pid())).ok();
    sandbox.ustctl(&format!("start-trace {}", subject.pid())).ok();
    subject.ask("ticks 1 100");
    signal(daemon, Signal::SIGTERM);
    wait_until("the daemon to go", || !is_alive(daemon));
    sandbox.trace("root").ticks_by_both_readers().assert_whole(1, 100);
    assert!(!sandbox.join("pid").exists());

    subject.ask("ticks 1 100");
    sandbox.ustctl(&format!("stop-trace {}", subject.pid())).ok();
    sandbox.trace("root").ticks_by_both_readers().assert_whole(1, 200);
}

#[test]
fn a_daemon_in_the_background_keeps_no_descriptor_of_its_caller() {
    let sandbox = Sandbox::default();
    sandbox.shell("$USTCTL consumerd -d -o root --pidfile pid 3>left-open 9>left-open").run().ok();
    let daemon = fs::read_to_string(sandbox.join("pid")).unwrap().trim().parse().unwrap();
    let open = sandbox.shell(&format!("ls -l /proc/{daemon}/fd")).run().stdout;
    signal(daemon, Signal::SIGTERM);
    wait_until("the daemon to go", || !is_alive(daemon));
    assert!(open.contains("socket:") && !open.contains("left-open"), "{open}");
}

#[test]
fn two_hundred_processes_are_held_despite_a_stopped_one_and_bad_clients() {
    let sandbox = Sandbox::default();
    let daemon = sandbox.daemon(sandbox.shell("exec $USTCTL consumerd -o all --pidfile pidfile"));
    let (_silent, mut rude) = (
        UnixStream::connect(sandbox.join("daemon")).unwrap(),
        UnixStream::connect(sandbox.join("daemon")).unwrap(),
    );
    rude.write_all(b"USTD\x01\0\0\0\xff\xff\xff\xff").unwrap();
    rude.set_read_timeout(Some(DEADLINE)).unwrap();
    let mut reply = Vec::new();
    rude.read_to_end(&mut reply).unwrap();
    assert!(String::from_utf8_lossy(&reply).contains("longer than"));

    let mut subjects: Vec<_> = (0..200).map(|_| sandbox.serve(ON_HOST)).collect();
    subjects[0].ask("ticks 1 10");
    subjects[0].stop();
    subjects[1..].iter_mut().for_each(|subject| drop(subject.ask("ticks 1 10")));
    wait_until("every process's events", || {
        sandbox.ustctl("stats all --json").json()["events"] == 2000
    });
    daemon.end_with(Signal::SIGTERM).ok();
    sandbox.trace("all").ticks().assert_whole(200, 10);
}

#[test]
fn commands_on_a_trace_reach_the_children_that_inherited_it() {
    let sandbox = Sandbox::default();
    let mut subject = sandbox.subject();
    let pid = subject.pid();
    sandbox.ustctl(&format!("enable-marker {pid} test/tick")).ok();
    sandbox.ustctl(&format!("start-trace {pid} -o t")).ok();
    subject.send("fork ticks 1 10 + print pid + sleep 100000");
    let (child, again) = (subject.line(), subject.line());
    assert_eq!(child, again);
    sandbox.ustctl(&format!("destroy-trace {pid}")).ok();
    sandbox.trace("t").ticks().assert_whole(1, 10);
    assert!(sandbox.traces_of(child.parse().unwrap()).is_empty());
}

#[test]
fn a_container_reaches_the_daemon_by_the_path_that_it_is_given() {
    let sandbox = Sandbox::default();
    let _daemon = sandbox.daemon(sandbox.command(sandbox.program("ust-consumerd")));
    let parent = sandbox.serve(IN_CONTAINER);
    let pid = parent.pid();
    run_family(parent);
    assert_closed_with_whole_family(&sandbox, pid);
}

#[test]
fn a_recording_stays_open_for_a_child_that_is_queued_behind_a_slow_process() {
    for program in [ON_HOST, IN_CONTAINER] {
        let sandbox = Sandbox::default();
        let daemon = sandbox.daemon(sandbox.command(sandbox.program("ust-consumerd")));
        daemon.stop();
        let (parent, slow) = (sandbox.serve(program), sandbox.serve(program));
        // A controller's lock. The daemon waits some seconds for it, between parent and child.
        let segment = File::open(segment_of(slow.pid())).unwrap();
        segment.lock().unwrap();
        let pid = parent.pid();
        run_family(parent);
        daemon.signal(Signal::SIGCONT);
        assert_closed_with_whole_family(&sandbox, pid);
    }
}

#[test]
fn sigterm_saves_the_processes_that_are_still_queued() {
    for program in [ON_HOST, IN_CONTAINER] {
        let sandbox = Sandbox::default();
        let daemon = sandbox.daemon(sandbox.command(sandbox.program("ust-consumerd")));
        daemon.stop();
        run_family(sandbox.serve(program));
        daemon.signal(Signal::SIGTERM);
        daemon.end_with(Signal::SIGCONT).ok();
        assert!(sandbox.trace(".usttraces").gaps().is_empty());
        sandbox.trace(".usttraces").ticks().assert_whole(2, 5);
    }
}

#[test]
fn a_trace_that_starts_just_as_the_daemon_falls_idle_is_recorded() {
    let sandbox = Sandbox::default();
    let subject = sandbox.subject();
    let pid = subject.pid();
    sandbox.ustctl(&format!("enable-marker {pid} test/tick")).ok();
    let daemon =
        sandbox.daemon(sandbox.shell("exec $USTCTL consumerd --exit-when-idle --pidfile pidfile"));
    // Once it has answered, its idle time is running.
    sandbox.daemon_pid();
    daemon.signal(Signal::SIGSTOP);
    let start = sandbox.ustctl_command(&format!("start-trace {pid}")).start();
    // Longer than an idle daemon stays.
    std::thread::sleep(Duration::from_millis(2200));
    daemon.signal(Signal::SIGCONT);
    start.finish().ok();
    run_family(subject);
    assert_closed_with_whole_family(&sandbox, pid);
}

#[test]
fn a_trace_is_started_again_at_once_after_its_folder_was_moved_away() {
    let sandbox = Sandbox::default();
    let mut subject = sandbox.subject();
    let pid = subject.pid();
    sandbox.ustctl(&format!("enable-marker {pid} test/tick")).ok();
    sandbox.ustctl(&format!("start-trace {pid} -o t")).ok();
    subject.ask("ticks 1 5");
    sandbox.ustctl(&format!("stop-trace {pid}")).ok();
    fs::rename(sandbox.join("t"), sandbox.join("moved")).unwrap();

    sandbox.ustctl(&format!("start-trace {pid}")).ok();
    subject.ask("ticks 1 3");
    sandbox.ustctl(&format!("stop-trace {pid}")).fails(1, "moved or deleted");
    assert_eq!(sandbox.trace("moved").count("events"), 5);
    assert_eq!(sandbox.trace("t").count("events"), 3);
}
