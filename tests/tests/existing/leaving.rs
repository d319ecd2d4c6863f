//! Threads that leave a marker by `siglongjmp`, cancellation or `pthread_exit`.

use ust_tests::*;

use crate::compile::{compile, record_app};

const WAYS: [&str; 3] = ["jump", "cancel", "exit"];

/// Records `leave.c` on one CPU, so that all its threads use one ring.
fn leave(sandbox: &Sandbox, how: &str, options: &str) -> Running {
    let cpu = first_cpu();
    let command = format!("record -o {how} --name t {options} -- taskset -c {cpu} ./app {how}");
    let mut recorder = sandbox.ustctl_command(&command).start();
    assert_eq!(recorder.line(), "left");
    recorder
}

fn first_cpu() -> usize {
    let allowed = nix::sched::sched_getaffinity(nix::unistd::Pid::from_raw(0)).unwrap();
    (0..).find(|&cpu| allowed.is_set(cpu).unwrap()).unwrap()
}

fn ticks_dropped(trace: &Trace) -> u64 {
    let stats = trace.stats();
    let markers = stats["markers"].as_array().unwrap();
    let tick = markers.iter().find(|marker| marker["name"] == "test/tick");
    tick.map_or(0, |tick| tick["dropped"].as_u64().unwrap())
}

#[test]
fn p14_a_ring_goes_on_after_threads_are_torn_out_of_markers() {
    for (sandbox, library) in Sandbox::both().zip(["$STATIC", "$SHARED"]) {
        compile(&sandbox, &format!("gcc -O2 -pthread -o app $C/leave.c {library}"));
        for how in WAYS {
            // The torn markers are thinned, or they would fill the disk.
            let mut recorder = leave(&sandbox, how, "--buffer-size 1M --rate 200000");
            let (trace, mut emitted) = (sandbox.trace(how), 0);
            // More than the ring holds, so it has come round since the last hole.
            wait_until("ticks to be recorded", || {
                for _ in 0..10 {
                    recorder.ask("");
                    emitted += 1000;
                }
                trace.dir.join("metadata").exists() && trace.ticks().count() > 40_000
            });
            assert!(!recorder.finish().ok().stderr.contains("wrote over"));
            assert!(trace.ticks().count() + ticks_dropped(&trace) <= emitted);
            assert_eq!(trace.babeltrace().dropped, trace.count("dropped"));
        }
    }
}

#[test]
fn p14_a_flight_recorder_goes_on_too() {
    let sandbox = Sandbox::on(RingPath::Portable);
    compile(&sandbox, "gcc -O2 -pthread -o app $C/leave.c $SHARED");
    let mut recorder = leave(&sandbox, "jump", "--mode overwrite --buffer-size 64k");
    let (pid, mut emitted) = (ust_control::procfs::family([recorder.pid()]), 0);
    let pid = pid.into_iter().find(|&pid| !ust_control::segments_of(pid).is_empty());
    wait_until("the newest ticks to be in the CPU's own ring", || {
        recorder.ask("");
        emitted += 1000;
        let dir = format!("s{emitted}");
        sandbox.ustctl(&format!("snapshot {} t -o {dir}", pid.unwrap())).ok();
        let ticks = sandbox.trace(&dir).named("test/tick");
        let on_cpu = ticks.iter().filter(|tick| tick["cpu"].is_u64());
        let seqs: Vec<_> = on_cpu.map(|tick| tick["fields"]["seq"].as_u64().unwrap()).collect();
        seqs.len() > 1000 && seqs.last() == Some(&(emitted - 1))
    });
    recorder.finish().ok();
}

#[test]
fn p14_the_end_of_a_block_forgets_the_inner_spans_that_longjmp_left_open() {
    let sandbox = Sandbox::default();
    compile(&sandbox, "gcc -O2 -o app $C/skipped_span.c $SHARED");
    let events = record_app(&sandbox, "");
    let begins: Vec<_> = events.iter().filter(|event| event["span"] == "begin").collect();
    let parents: Vec<_> = begins.iter().map(|begin| &begin["parent_id"]).collect();
    assert_eq!(parents, [&Value::Null, &begins[0]["span_id"], &Value::Null, &begins[2]["span_id"]]);
}

#[test]
fn p14_a_thread_that_goes_on_after_each_jump_holds_up_no_event() {
    let sandbox = Sandbox::on(RingPath::Portable);
    compile(&sandbox, "gcc -O2 -o app $C/timeouts.c $SHARED");
    for mode in ["overwrite", "block"] {
        let options = format!("-o {mode} --mode {mode} --buffer-size 64k");
        sandbox.ustctl(&format!("record {options} -- taskset -c {} ./app", first_cpu())).ok();
        let trace = sandbox.trace(mode);
        let rounds = trace.values("app/timed_out", "round");
        assert_eq!(rounds.last(), Some(&json!(199)), "{mode}");
        assert!(mode == "overwrite" || (rounds.len() == 200 && trace.count("dropped") <= 200));
    }
}
