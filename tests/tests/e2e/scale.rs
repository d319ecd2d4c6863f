//! What the recorder takes as the number of processes grows.

use std::fs;
use std::os::unix::fs::MetadataExt;

use ust_tests::*;

fn allocated_bytes(pid: u32) -> u64 {
    fs::metadata(segment_of(pid)).unwrap().blocks() * 512
}

#[test]
fn three_hundred_processes_are_followed_by_a_few_threads_and_each_is_heard() {
    let sandbox = Sandbox::default();
    let mut recorder =
        sandbox.serve("exec $USTCTL record -o t --mode block --buffer-size 64k -- $SUBJECT");
    // Each child fills its ring twice, and then waits to be killed.
    recorder.ask("repeat 300 fork ticks 1 3000 ++ sleep 1000000");
    let trace = sandbox.trace("t");
    wait_until("every event", || trace.count("events") == 900_000);
    assert!(status_number(recorder.pid(), "Threads:") <= 16);
    let parent = recorder.ask("pid").parse().unwrap();
    for child in ust_control::procfs::family([parent]).into_iter().skip(1) {
        signal(child, Signal::SIGKILL);
    }
    recorder.finish().ok();
    trace.ticks().assert_whole(300, 3000);
}

#[test]
fn the_recorders_memory_does_not_grow_with_the_rings_that_it_reads() {
    const MOST_KIB: u64 = 150 << 10;
    for mode in ["block", "overwrite"] {
        let sandbox = Sandbox::default();
        let options = format!("-o t --mode {mode} --buffer-size 8M");
        let mut recorder = sandbox.serve(&format!("exec $USTCTL record {options} -- $SUBJECT"));
        // 30 rings are filled, which is 240 MiB. The children stay until all have done so.
        recorder.ask("pin 0");
        recorder.send("repeat 30 fork ticks 1 210000 ++ print pid ++ sleep 1000000");
        let children: Vec<u32> = (0..31).flat_map(|_| recorder.line().parse()).collect();
        children.into_iter().for_each(|child| signal(child, Signal::SIGKILL));
        let has_all = |dir: &str| {
            let ran = sandbox.ustctl(&format!("stats --json {dir}"));
            ran.status == 0 && ran.json()["events"].as_u64().unwrap() > 30 * 200_000
        };
        wait_until("the rings to be saved", || has_all("t"));
        let peak = status_number(recorder.pid(), "VmHWM:");
        assert!(peak < MOST_KIB, "{peak} KiB in {mode} mode");
        recorder.finish().ok();
    }
}

#[test]
fn an_idle_process_gets_its_ring_pages_back_and_can_be_busy_again() {
    for sandbox in Sandbox::both() {
        let mut subject = sandbox.subject();
        let recorder = sandbox.attach(subject.pid(), "-o t --mode block --buffer-size 8M");
        for _ in 0..2 {
            subject.ask("ticks 1 200000");
            wait_until("the pages to go", || allocated_bytes(subject.pid()) < 2 << 20);
        }
        subject.finish().ok();
        recorder.finish().ok();
        sandbox.trace("t").ticks().assert_whole(1, 400_000);
    }
}

#[test]
fn a_child_that_is_forked_before_its_parents_gates_are_set_gets_its_own_set() {
    let sandbox = Sandbox::default();
    let mut subject = sandbox.subject();
    let recorder = sandbox.attach(subject.pid(), "-o t");
    // The spec is published and the gates are shut, as they are for a moment in each attach.
    let segment = ust_control::attach(subject.pid()).unwrap().remove(0);
    let slot = segment.traces().next().unwrap().slot;
    (0..segment.catalog().count()).for_each(|site| segment.base().close_gate(site, slot));
    subject.ask("fork await-enabled + ticks 1 10");
    subject.ask("reap");
    subject.finish().ok();
    recorder.finish().ok();
    sandbox.trace("t").ticks().assert_whole(1, 10);
}
