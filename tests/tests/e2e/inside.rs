//! The hazards within a traced program.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;

use nix::libc;
use ust_tests::*;

#[test]
fn p1_markers_at_the_edges_of_life_are_recorded() {
    for sandbox in Sandbox::both() {
        sandbox.shell("SUBJECT_EDGES=1 $USTCTL record -o t -- $SUBJECT edges").run().ok();
        assert_eq!(
            sandbox.trace("t").values("*", "edge"),
            ["constructor", "thread start", "thread-local destructor", "atexit", "destructor"]
        );
    }
}

#[test]
fn p2_a_handler_on_a_small_stack_and_the_marker_that_it_interrupts_are_both_recorded() {
    for sandbox in Sandbox::both() {
        let ran =
            sandbox.ustctl("record -o t --buffer-size 128M -- $SUBJECT print signals 1500000").ok();
        let (handled, ticks) = (ran.stdout.trim().parse().unwrap(), sandbox.trace("t").ticks());
        assert!(handled > 1);
        assert_eq!(ticks.0.into_values().flatten().collect::<Vec<_>>(), [0..1_500_000, 0..handled]);
    }
}

#[test]
fn p2_a_handler_never_waits_for_the_write_that_it_interrupted() {
    for sandbox in Sandbox::both() {
        let ran = sandbox.ustctl("record -o t -e test/tick --buffer-size 8k --mode block --block-timeout 1h -- $SUBJECT print signals 200000").ok();
        let trace = sandbox.trace("t");
        assert_eq!(
            trace.ticks().count() + trace.count("dropped"),
            200_000 + ran.stdout.trim().parse::<u64>().unwrap()
        );
    }
}

#[test]
fn p3_markers_in_the_allocator_and_in_display_are_recorded() {
    for sandbox in Sandbox::both() {
        sandbox.ustctl("record -o t -- $SUBJECT reenter , ticks 1 10").ok();
        let trace = sandbox.trace("t");
        assert!(trace.values("awkward/alloc", "size").contains(&json!(12345)));
        assert_eq!(
            trace.values("awkward/inner", "text"),
            [format!("{:200}", "inner"), format!("{:200}", "inner")]
        );
        assert_eq!(trace.values("awkward/outer", "text"), [format!("{:200}", "nested")]);
        trace.ticks().assert_whole(1, 10);
    }
}

#[test]
fn recording_never_allocates_and_its_fast_path_makes_no_system_call() {
    for sandbox in Sandbox::both() {
        sandbox.ustctl("record -o a --mode block --filter 'n % 3 != 0 && text == \"t*\"' -- $SUBJECT frugal").ok();
        sandbox.trace("a").ticks().assert_whole(1, 100_000);
        sandbox.ustctl("record -o b -- $SUBJECT no-calls").ok();
        sandbox.trace("b").ticks().assert_whole(1, 1001);
    }
}

#[test]
fn p4_every_kind_of_child_has_its_own_pid_tid_and_rings() {
    for sandbox in Sandbox::both() {
        let children = "fork ticks 1 100 , _Fork ticks 1 100 , clone ticks 1 100 , fork fork ticks 1 100 + raise 0 , spawn ticks 1 100 , fork exec ticks 1 100";
        let line = format!(
            "record -o t --filter 'seq < 100' -- sh -c '$SUBJECT ticks 1 50 , {children} , ticks 1 50 , reap | cat'"
        );
        sandbox.ustctl(&line).ok();
        let trace = sandbox.trace("t");
        trace.ticks_by_both_readers().assert_whole(7, 100);
        assert!(trace.events().iter().all(|event| event["pid"] == event["tid"]));
    }
}

#[test]
fn p4_children_of_a_busy_threaded_program_keep_its_filter_and_repeat_nothing() {
    for sandbox in Sandbox::both() {
        sandbox.ustctl("record -o t --filter 'thread == 0 && seq < 10' -- $SUBJECT spin 3 50 , repeat 50 fork ticks 1 20 , reap , halt").ok();
        sandbox.trace("t").ticks().assert_whole(50, 10);
    }
}

#[test]
fn p4_a_daemon_is_followed_and_an_exec_is_a_new_start() {
    for sandbox in Sandbox::both() {
        sandbox
            .ustctl("record -o a -- sh -c '$SUBJECT ticks 1 10 , daemonize , ticks 1 10 | cat'")
            .ok();
        sandbox.trace("a").ticks().assert_whole(2, 10);
        sandbox.ustctl("record -o b -- $SUBJECT tocks 2 , exec tocks 3").ok();
        assert_eq!(sandbox.trace("b").values("*", "n"), [0, 1, 0, 1, 2]);
    }
}

#[test]
fn p4_a_forked_child_can_be_attached_and_an_execd_one_is_found_with_its_gap_reported() {
    let sandbox = Sandbox::default();
    let mut subject = sandbox.subject();
    let child: u32 = subject.ask("fork repeat 100000 ticks 1 1 + sleep 1").parse().unwrap();
    let recorder = sandbox.attach(child, "-o a");
    wait_until("the child's events", || sandbox.trace("a").count("events") > 0);
    signal(child, Signal::SIGKILL);
    recorder.finish().ok();
    assert!(sandbox.trace("a").events().iter().all(|event| event["pid"] == child));

    let recorder = sandbox.attach(subject.pid(), "-o b");
    subject.send("exec serve");
    wait_until("the gap to be reported", || {
        recorder.stderr().contains("could not join the trace by itself")
    });
    subject.ask("ticks 1 5");
    recorder.end_with(Signal::SIGINT).fails(1, "the trace is incomplete");
    sandbox.trace("b").ticks().assert_whole(1, 5);
}

#[test]
fn a_thousand_short_lived_children_are_all_recorded_with_flat_resources() {
    let sandbox = Sandbox::default();
    let batch = "for i in $(seq 500); do $SUBJECT ticks 1 10; done; echo; read _";
    let mut recorder =
        sandbox.ustctl_command(&format!("record -o t -- sh -c '{batch}; {batch}'")).start();
    let pid = recorder.pid();
    let [first, second] = [(); 2].map(|()| {
        recorder.line();
        wait_until("the followers to leave", || {
            let open = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
            // It has a perf event for each CPU, by which it hears of threads' names.
            let targets = open.filter_map(|it| fs::read_link(it.path()).ok());
            targets.filter(|it| it.as_os_str() != "anon_inode:[perf_event]").count() < 18
        });
        let resident_kib = status_number(pid, "RssAnon:");
        recorder.send("");
        resident_kib
    });
    assert!(second < first + 8192, "{first} KiB, then {second} KiB");
    recorder.finish().ok();
    // Each has its own numbers even if a pid came round again.
    assert_eq!(sandbox.trace("t").values("*", "seq").iter().filter(|seq| **seq == 9).count(), 1000);
    assert_eq!(sandbox.trace("t").babeltrace(), Babeltrace { events: 10_000, dropped: 0 });
}

#[test]
fn p5_a_program_that_reuses_our_descriptor_keeps_its_file_and_its_trace() {
    for sandbox in Sandbox::both() {
        sandbox.ustctl("record -o t --mode block -- $SUBJECT close-all , open mine 20 , ticks 1 20000 , fork ticks 1 20000 , reap").ok();
        sandbox.trace("t").ticks().assert_whole(2, 20_000);
        assert_eq!(fs::metadata(sandbox.join("mine")).unwrap().len(), 0);
        sandbox
            .ustctl("record -o u -- sh -c 'exec $SUBJECT print pid , ticks 1 10 <&- >&- 2>&-'")
            .ok();
        sandbox.trace("u").ticks().assert_whole(1, 10);
    }
}

#[test]
fn p5_once_the_descriptor_is_closed_a_user_attaches_only_through_a_shared_folder() {
    let sandbox = Sandbox::unprivileged();
    let (mut closed, mut filed) = (sandbox.subject(), sandbox.serve("UST_SHM_DIR=. exec $SUBJECT"));
    closed.ask("close-all");
    filed.ask("close-all");
    sandbox.ustctl(&format!("list-markers {}", closed.pid())).fails(1, "only root can attach");
    sandbox.ustctl(&format!("list-markers {}", filed.pid())).ok();
}

#[test]
#[cfg_attr(without = "root", ignore = "needs root")]
fn p5_root_attaches_even_once_the_descriptor_is_closed() {
    require_root();
    let (root, user) = (Sandbox::default(), Sandbox::unprivileged());
    let mut closed = user.subject();
    closed.ask("close-all");
    let recorder = root.attach(closed.pid(), "-o t");
    closed.ask("ticks 1 5");
    recorder.end_with(Signal::SIGINT).ok();
    root.trace("t").ticks().assert_whole(1, 5);
    assert_eq!(closed.ask("enabled"), "false");
}

#[test]
fn p6_a_library_is_loaded_a_thousand_times_while_markers_are_toggled() {
    for sandbox in Sandbox::both() {
        let mut subject = sandbox.subject();
        let (pid, library) = (subject.pid(), sandbox.program("libplugin.so").display().to_string());
        let recorder = sandbox.attach(pid, "-o t -e 'plugin/*'");
        let before = (subject.ask(&format!("dlopen {library} 10")), status_number(pid, "RssAnon:"));
        // A second controller records again and again, until a recording fails or it is told to stop.
        let toggle = format!("$USTCTL record --output-root toggled --duration 1ms -p {pid}");
        let toggle_until_told = format!("until [ -e enough ]; do {toggle} || exit; echo; done");
        let mut toggler = sandbox.shell(&toggle_until_told).start();
        toggler.line();
        let after =
            (subject.ask(&format!("dlopen {library} 1000")), status_number(pid, "RssAnon:"));
        fs::write(sandbox.join("enough"), "").unwrap();
        toggler.finish().ok();
        assert!(before.0 == after.0 && after.1 < before.1 + 512, "{before:?} {after:?}");
        recorder.end_with(Signal::SIGINT).ok();
        assert!(
            sandbox
                .trace("t")
                .values("plugin/hit", "n")
                .into_iter()
                .eq((0..10).chain(0..1000).map(Value::from))
        );
    }
}

#[test]
fn two_copies_of_the_tracer_are_one_process_to_the_tools() {
    let sandbox = Sandbox::default();
    let mut subject = sandbox.subject();
    let (pid, load) =
        (subject.pid(), format!("load {}", sandbox.program("libplugin.so").display()));
    subject.ask(&load);
    sandbox.ustctl(&format!("enable-marker {pid} plugin/hit")).ok();
    sandbox.ustctl(&format!("start-trace {pid} -o t")).ok();
    subject.ask(&load);
    subject.ask("types");
    sandbox.ustctl(&format!("stop-trace {pid}")).ok();
    assert_eq!(sandbox.trace("t").values("*", "n"), [0, 4]);
}

#[test]
fn p7_a_program_withdraws_as_it_would_without_the_tracer() {
    for sandbox in Sandbox::both() {
        for how in ["unshare", "sigwait", "chroot", "setuid", "mlockall"] {
            let steps = format!(
                "$SUBJECT print withdraw {how} , ticks 1 20000 , fork ticks 1 20000 + serve , reap"
            );
            let untraced = sandbox.shell(&format!("UST_DISABLE=1 {steps}")).run().ok().stdout;
            let mut recorder =
                sandbox.ustctl_command(&format!("record -o {how} -- {steps}")).start();
            assert_eq!(recorder.line(), untraced.trim_end(), "{how}");
            if how == "setuid" {
                // Another user's child must live until a busy recorder has checked its descent.
                wait_until("the child's events", || sandbox.trace(how).count("events") == 40_000);
            }
            recorder.finish().ok();
            sandbox.trace(how).ticks().assert_whole(2, 20_000);
        }
    }
}

#[test]
fn p8_any_call_of_the_tracer_may_fail() {
    use libc::*;
    const ROUNDS: u64 = 3000;
    // A round is a tick, and both ends of a span.
    const EACH: u64 = 3 * ROUNDS;
    let (nobody, parent, all) = (0..=0, EACH..=EACH, 3 * EACH..=3 * EACH);
    // How many hits are recorded or counted, of a parent and two children, if the call fails from
    // before start-up, and if it fails from `main` on. The loader itself needs some of the calls.
    let cases = [
        (&[SYS_madvise, SYS_mremap, SYS_munlock, SYS_munmap, SYS_futex][..], Some(&all), &all),
        (&[SYS_rt_sigprocmask, SYS_getpid, SYS_geteuid], Some(&all), &all),
        (&[SYS_close], None, &all),
        // A new process can make no segment.
        (&[SYS_memfd_create, SYS_ftruncate, SYS_fcntl, SYS_prlimit64], Some(&nobody), &parent),
        (&[SYS_mmap, SYS_newfstatat, SYS_pwrite64], None, &parent),
        // It cannot hand its segment over, and is recorded only if it lives to be found.
        (
            &[SYS_socket, SYS_connect, SYS_getsockopt, SYS_sendmsg],
            Some(&(0..=3 * EACH)),
            &(EACH..=3 * EACH),
        ),
    ];
    let work = format!("errno {ROUNDS} , fork errno {ROUNDS} , clone errno {ROUNDS} , reap");
    for sandbox in Sandbox::both() {
        let accounted_for = |steps: String| {
            println!("{steps}");
            _ = std::fs::remove_dir_all(sandbox.join("t"));
            let options = "--mode block --buffer-size 64k --block-timeout 10ms";
            let ran = sandbox.ustctl(&format!("record -o t {options} -- $SUBJECT {steps}"));
            let trace = sandbox.trace("t");
            let hits = trace.count("events") + trace.count("dropped");
            assert_eq!(ran.status, i32::from(!trace.gaps().is_empty()), "{ran:?}");
            // Nobody can tell of a family of which no process was heard from.
            assert!(hits == 0 || (ran.status == 0) == (hits == 3 * EACH), "{hits} hits: {ran:?}");
            hits
        };
        for (calls, from_start, from_main) in cases {
            for call in calls {
                if let Some(expected) = from_start {
                    let hits =
                        accounted_for(format!("deny {call} , exec {}", work.replace(',', "+")));
                    assert!(expected.contains(&hits), "{hits} hits, not {expected:?}");
                }
                let hits = accounted_for(format!("deny {call} , {work}"));
                assert!(from_main.contains(&hits), "{hits} hits, not {from_main:?}");
            }
        }
    }
}

#[test]
fn p8_tight_limits_cost_only_events_and_those_are_counted() {
    for sandbox in Sandbox::both() {
        for limit in ["-f 1", "-n 4", "-n 5"] {
            sandbox.ustctl(&format!("record --output-root all -- sh -c 'ulimit {limit}; exec $SUBJECT errno 100 , fork errno 100 , reap'")).ok();
        }
        sandbox
            .ustctl("record -- sh -c 'ulimit -f 80000; exec $SUBJECT errno 100'")
            .fails(1, "no room for the rings");
        sandbox.ustctl("record -o t -e test/tick --buffer-size 1G -- sh -c 'ulimit -v 500000; exec $SUBJECT errno 100'").ok().says("each CPU's ring is");
        assert_eq!(sandbox.trace("t").count("events"), 100);
        // A limit that comes after the rings were sized.
        let mut subject = sandbox.subject();
        let recorder = sandbox.attach(subject.pid(), "-o late -e test/tick --buffer-size 1G");
        sandbox.shell(&format!("prlimit --as=500000000 -p {}", subject.pid())).run().ok();
        subject.ask("errno 100");
        subject.finish().ok();
        recorder.finish().ok().says("could not map");
        assert_eq!(sandbox.trace("late").count("dropped"), 100);
        assert_eq!(sandbox.trace("late").babeltrace().dropped, 100);
    }
}

#[test]
fn p9_memory_follows_the_cpus_in_use_and_any_cpu_has_a_ring() {
    for sandbox in Sandbox::both() {
        for (dir, online) in [("many", "0-1,511"), ("few", "0")] {
            let pretend = format!(
                "echo {online} >online; mount --bind online /sys/devices/system/cpu/online"
            );
            let mut recorder = sandbox.serve(&format!("exec unshare -rm sh -c '{pretend}; ulimit -n $(ulimit -Hn); exec $USTCTL record -o {dir} -- $SUBJECT'"));
            recorder.ask("repeat 50 pin 0 + ticks 1 10 + pin 1 + ticks 1 10");
            wait_until("the events", || sandbox.trace(dir).count("events") == 1000);
            let segment = fs::metadata(segment_of(recorder.ask("pid").parse().unwrap())).unwrap();
            assert!(segment.blocks() * 512 < 2 << 20, "{}", segment.blocks());
            recorder.finish().ok();
            sandbox.trace(dir).ticks_by_both_readers().assert_whole(1, 1000);
        }
    }
}

#[test]
fn p13_times_are_right_after_silence_and_across_cpus() {
    let check = |sandbox: Sandbox| {
        sandbox.ustctl("record -o t -- $SUBJECT stamp , sleep 10000 , repeat 200 pin 0 + stamp + pin 1 + stamp").ok();
        let times = |event: &Value| {
            (event["fields"]["before"].as_u64().unwrap(), event["ts"].as_u64().unwrap())
        };
        let events = sandbox.trace("t").events();
        assert_eq!(events.len(), 802);
        // An event's time lies between the clock readings on each side of it, give or take the
        // error of an anchor on a busy machine.
        const SLACK_NS: u64 = 20_000;
        for pair in events.windows(2) {
            let ((before, ts), (after, _)) = (times(&pair[0]), times(&pair[1]));
            assert!(
                before <= after && before < ts + SLACK_NS && ts < after + SLACK_NS,
                "{pair:#?}"
            );
        }
        let cpus: BTreeSet<_> = events.iter().map(|event| event["cpu"].as_u64()).collect();
        assert!(cpus.len() >= std::thread::available_parallelism().unwrap().get().min(2));
    };
    std::thread::scope(|scope| {
        Sandbox::both().for_each(|sandbox| _ = scope.spawn(move || check(sandbox)))
    });
}
