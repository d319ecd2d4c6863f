//! The program's own flight recorder, read from its dumps and from cores.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;

use ust_tests::*;

use crate::compile::{compile, outline, rustc};

const SEGFAULT: i32 = 128 + Signal::SIGSEGV as i32;
/// Of the thread that faults, in `crash.c`.
const TICKS_BEFORE_FAULT: u64 = 50_200;
const GCORE: &str = "gdb -q -batch -ex run -ex 'gcore core' --args";

/// A sandbox with `./app` for each ring path and each width of pointer.
fn crashers() -> impl Iterator<Item = Sandbox> {
    let narrow = cfg!(target_arch = "x86_64").then(|| (Sandbox::default(), "-m32"));
    Sandbox::both().map(|it| (it, "")).chain(narrow).map(|(sandbox, flags)| {
        compile(&sandbox, &format!("gcc {flags} -O2 -pthread $C/crash.c -o app $SHARED"));
        sandbox
    })
}

/// Each thread's numbers. No record is torn, and none is there twice or out of order.
#[track_caller]
fn whole_ticks(events: &[Value]) -> BTreeMap<u64, Vec<u64>> {
    let mut by_thread = BTreeMap::<_, Vec<_>>::new();
    for event in events.iter().filter(|event| event["name"] == "app/tick") {
        let [thread, n] = ["thread", "n"].map(|key| event["fields"][key].as_u64().unwrap());
        let text = char::from(b'a' + (n % 26) as u8).to_string().repeat(n as usize % 16);
        let check = !(n + thread) as u32;
        assert_eq!(
            event["fields"],
            json!({"thread": thread, "n": n, "text": text, "check": check})
        );
        by_thread.entry(thread).or_default().push(n);
    }
    assert!(by_thread.values().all(|numbers| numbers.is_sorted_by(|a, b| a < b)));
    by_thread
}

#[track_caller]
fn assert_has_last_moments(trace: &Trace) {
    let events = trace.events();
    let ticks = whole_ticks(&events);
    assert_eq!(ticks.len(), 4);
    for numbers in ticks.values() {
        let second_stage = Vec::from_iter(numbers.iter().copied().filter(|&n| n >= 50_000));
        assert!(second_stage.len() >= 100);
        assert_eq!(second_stage, Vec::from_iter((50_000..).take(second_stage.len())));
    }
    assert_eq!(ticks[&0].last(), Some(&(TICKS_BEFORE_FAULT - 1)));
    let last = events.iter().find(|event| event["name"] == "app/last").unwrap();
    assert_eq!(last["fields"]["n"], TICKS_BEFORE_FAULT);
    assert_eq!(events.iter().rfind(|event| event["tid"] == last["tid"]), Some(last));
    assert_eq!(outline(&events[..1]), [json!(["app/pool", {"threads": 4}])]);
    assert!(trace.count("overwritten") > 0);
}

/// Reads `file` as it is, and after `recover`, with the program gone.
#[track_caller]
fn assert_recovers(sandbox: &Sandbox, file: &str) {
    fs::remove_file(sandbox.join("app")).unwrap();
    assert_has_last_moments(&sandbox.trace(file));
    sandbox.ustctl(&format!("recover {file} -o t")).ok().says("trace \"flight\" of app");
    assert_eq!(sandbox.trace("t").babeltrace().events, sandbox.trace(file).count("events"));
}

#[test]
fn a_signal_handlers_dump_has_the_last_event_before_the_fault() {
    for sandbox in crashers() {
        assert_eq!(sandbox.shell("ulimit -c 0; ./app dump").run().status, SEGFAULT);
        assert_recovers(&sandbox, "crash.ust");
        assert!(sandbox.ustctl("view --tree crash.ust -e app/last").stdout.contains("writer)"));
        assert_eq!(sandbox.join("crash.ust").metadata().unwrap().mode() & 0o777, 0o600);
        assert!(!sandbox.join("early.ust").exists());
    }
}

#[test]
#[cfg_attr(without = "cores", ignore = "needs the kernel to write cores in the working folder")]
fn the_kernels_core_has_the_last_event_before_the_fault() {
    for sandbox in crashers() {
        let dump = |mode| {
            let line = format!("ulimit -c unlimited; mkdir {mode}; cd {mode}; ../app {mode}");
            assert_eq!(sandbox.shell(&line).run().status, SEGFAULT);
            sandbox.shell(&format!("mv {mode}/* {mode}.core")).run().ok();
            sandbox.join(format!("{mode}.core")).metadata().unwrap().blocks() * 512
        };
        let (bare, with_rings) = (dump("bare"), dump("core"));
        // The four threads may have visited every CPU. Only the pages in use count.
        let cpus = std::thread::available_parallelism().unwrap().get() as u64;
        assert!(with_rings < bare + ((cpus + 4) << 20), "{bare} {with_rings}");
        sandbox.ustctl("recover bare.core").fails(1, "the program had no flight recorder");
        assert_recovers(&sandbox, "core.core");
    }
}

#[test]
fn gcores_core_has_the_last_event_before_the_fault() {
    for sandbox in crashers() {
        sandbox.shell(&format!("{GCORE} ./app core")).run().ok();
        assert_recovers(&sandbox, "core");
    }
}

#[test]
fn a_crash_in_the_allocator_is_dumped_while_another_thread_forks() {
    let sandbox = Sandbox::default();
    compile(&sandbox, "gcc -fno-builtin -pthread $C/double_free.c -o app $SHARED");
    sandbox.shell("./app").run().ok();
    assert_eq!(outline(&sandbox.trace("crash.ust").events()), [json!(["app/last", {}])]);
}

#[test]
fn dumps_among_writers_at_full_speed_have_no_torn_record() {
    for sandbox in crashers() {
        sandbox.shell("./app often").run().ok();
        assert_eq!(fs::read_dir(sandbox.join("")).unwrap().count(), 11, "the app and its dumps");
        let ticks = |dump| whole_ticks(&sandbox.trace(&format!("{dump}.ust")).events());
        let counts = Vec::from_iter((0..10).map(|dump| ticks(dump).values().flatten().count()));
        // A dump whose thread is preempted finds these small rings overwritten.
        assert!(counts.iter().filter(|&&count| count > 100).count() >= 5, "{counts:?}");
    }
}

#[test]
fn a_cut_file_gives_what_it_has_and_says_so() {
    let sandbox = crashers().next().unwrap();
    sandbox.shell(&format!("ulimit -c 0; ./app dump; {GCORE} ./app core")).run().ok();
    for file in ["crash.ust", "core"] {
        let (bytes, all) = (fs::read(sandbox.join(file)).unwrap(), sandbox.trace(file).events());
        // Within the last tick of the thread that faults.
        let needle = (TICKS_BEFORE_FAULT as u32 - 1).to_le_bytes();
        let within = bytes.windows(4).position(|window| window == needle).unwrap();
        for len in [3, 100, 5000, bytes.len() / 2, within, bytes.len() - 1] {
            fs::write(sandbox.join("cut"), &bytes[..len]).unwrap();
            _ = fs::remove_dir_all(sandbox.join("t"));
            let ran = sandbox.ustctl("recover cut -o t");
            // A core ends with notes that are not needed.
            if ran.status == 0 {
                assert_eq!((file, sandbox.trace("t").count("events")), ("core", all.len() as u64));
                continue;
            }
            ran.fails(1, if len > 3 { "cut" } else { "not a folder, a ust dump or a core" });
            if sandbox.join("t").exists() {
                whole_ticks(&sandbox.trace("t").events());
                assert_eq!(sandbox.trace("t").gaps(), ["files_damaged"], "{file} {len}");
                assert_eq!(sandbox.trace("t").count("overwritten"), 0);
            }
        }
    }
    sandbox.shell("head -c -100000 crash.ust > cut").run().ok();
    let kept = sandbox.trace("cut").count("events");
    assert!((1000..sandbox.trace("crash.ust").count("events")).contains(&kept), "{kept}");
}

#[test]
fn a_foreign_file_is_refused_by_what_it_is() {
    let sandbox = Sandbox::default();
    let line = "touch empty; echo words > text; gdb -q -batch -ex starti -ex 'gcore core' true";
    sandbox.shell(line).run().ok();
    for (file, why) in [
        ("empty", "it is empty"),
        ("text", "not a folder, a ust dump or a core"),
        ("$USTCTL", "a program or a library, and not a core"),
        ("core", "none of ust's memory"),
    ] {
        sandbox.ustctl(&format!("recover {file} -o t")).fails(1, why);
        sandbox.ustctl(&format!("view {file}")).fails(1, why);
        assert!(!sandbox.join("t").exists());
    }
}

/// Those of `panics.rs`.
#[track_caller]
fn assert_has_last_words(events: &[Value]) {
    let expected = json!([
        ["app/config", {"name": "primary", "size": 16}],
        ["+app/request", {"id": 7}],
        ["app/last", {"words": "about to fail"}],
    ]);
    assert_eq!(json!(outline(events)), expected);
}

#[test]
fn a_stored_dump_opens_on_any_machine_with_its_own_times() {
    let (sandbox, fixture) =
        (Sandbox::default(), built::repository().join("tests/fixtures/dump-2"));
    let events = sandbox.trace(fixture.to_str().unwrap()).events();
    assert_has_last_words(&events);
    assert_eq!(events[2]["wall_ns"].as_u64().unwrap() / 1_000_000, 1_798_576_775_775);
}

#[test]
fn a_panic_hooks_dump_opens_in_every_reader() {
    let sandbox = Sandbox::default();
    rustc(&sandbox, "--edition 2024 --extern ust=$TRACER $RUST/panics.rs");
    assert_eq!(sandbox.shell("./panics panic.ust").run().fails(101, "").stderr, "");
    assert_has_last_words(&sandbox.trace("panic.ust").events());
    for reader in
        ["view --tree", "stats", "slow", "diff panic.ust", "export --format perfetto -o a"]
    {
        sandbox.ustctl(&format!("{reader} panic.ust")).ok();
    }

    sandbox.shell("./panics missing/panic.ust").run().fails(101, "No such file");
    sandbox.shell("ln -s panic.ust link; ./panics link").run().fails(101, "symbolic links");
    sandbox.shell("UST_DISABLE=1 ./panics off.ust").run().fails(101, "not supported");
    assert!(!sandbox.join("off.ust").exists());
}
