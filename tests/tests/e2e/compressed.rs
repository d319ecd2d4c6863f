//! `--compress` keeps every guarantee of a plain trace.

use ust_tests::*;

const BLOCKING: &str = "--compress --mode block --block-timeout 1m --buffer-size 64k";

/// Of a plain copy, which `babeltrace2` can read too.
#[track_caller]
fn ticks(sandbox: &Sandbox) -> Ticks {
    sandbox.ustctl("export t --format ctf -o plain").ok();
    let ticks = sandbox.trace("plain").ticks_by_both_readers();
    assert_eq!(ticks, sandbox.trace("t").ticks());
    ticks
}

#[test]
fn it_is_small_and_readable_while_it_is_written() {
    let sandbox = Sandbox::default();
    let mut recorder = sandbox.serve("exec $USTCTL record -o t --compress -- $SUBJECT");
    recorder.ask("ticks 2 50000");
    wait_until("the events to be on disk", || sandbox.trace("t").count("events") == 100_000);
    recorder.finish().ok().says("recorded 100,000 events");
    ticks(&sandbox).assert_whole(2, 50_000);
    let bytes = |dir| sandbox.shell(&format!("cat {dir}/stream_* | wc -c")).run().json().as_u64();
    assert!(bytes("t").unwrap() < bytes("plain").unwrap() / 8);
    assert_ne!(sandbox.command("babeltrace2").arg("t").run().status, 0);
}

#[test]
fn a4_a_daemon_that_is_killed_leaves_a_compressed_trace_for_the_next() {
    for point in ["consumer-written:20", "consumer-publishing:2"] {
        let sandbox = Sandbox::default();
        let mut subject = sandbox.subject();
        let mut command = sandbox.command(built::with_test_points("ust-consumerd"));
        command.env("UST_TEST_POINT", format!("{point}:{}", Signal::SIGKILL as i32));
        let (mut doomed, pid) = (sandbox.daemon(command), subject.pid());
        sandbox.ustctl(&format!("enable-marker {pid} test/tick")).ok();
        sandbox.ustctl(&format!("start-trace {pid} -o t {BLOCKING}")).ok();
        subject.send("ticks 2 20000");
        wait_until("the daemon to die", || doomed.has_ended());
        assert_eq!(sandbox.trace("t").ticks().count(), sandbox.trace("t").count("events"));
        let _heir = sandbox.daemon(sandbox.command(sandbox.program("ust-consumerd")));
        subject.line();
        sandbox.ustctl(&format!("stop-trace {pid}")).ok();
        ticks(&sandbox).assert_whole(2, 20_000);
    }
}

#[test]
fn a16_a_bounded_compressed_trace_keeps_the_newest_and_counts_the_rest() {
    let sandbox = Sandbox::default();
    // Small sub-buffers make many packets, whose heads fill the trace.
    let options = "--compress --mode block --subbuf-size 4k --subbuf-num 64 --max-size 1M";
    let mut recorder = sandbox.serve(&format!("exec $USTCTL record -o t {options} -- $SUBJECT"));
    let watch = SizeWatch::start(sandbox.join("t"));
    recorder.ask("pin 0");
    recorder.ask("ticks 1 500000");
    recorder.finish().ok();
    assert!(watch.peak() <= 1 << 20);
    let (kept, overwritten) = (ticks(&sandbox), sandbox.trace("t").count("overwritten"));
    assert!(overwritten > 0);
    assert_eq!(Vec::from_iter(kept.0.into_values().flatten()), vec![overwritten..500_000; 1]);
}

#[test]
fn a_flight_recorders_snapshots_are_compressed_and_overlap_as_ever() {
    let sandbox = Sandbox::default();
    let mut subject = sandbox.subject();
    let recorder = sandbox.attach(subject.pid(), "-o t --compress --mode overwrite");
    subject.ask("ticks 2 3000");
    sandbox.ustctl(&format!("snapshot {} record-{}", subject.pid(), recorder.pid())).ok();
    recorder.end_with(Signal::SIGINT);
    assert_eq!(sandbox.shell("ls t | wc -l; find t -name metadata").run().stdout, "2\n");
    ticks(&sandbox).assert_whole(2, 3000);
}
