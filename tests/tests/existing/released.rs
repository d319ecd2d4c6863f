//! Programs that were built from the released commit, under today's tools.

use std::collections::BTreeMap;
use std::path::Path;

use ust_tests::*;

use crate::compile::{compile, rustc};

/// Checks that the trace holds one `job/run` span for each of `versions` in each of `processes`
/// processes, and within each span the `job/step` events numbered `steps`.
#[track_caller]
pub fn assert_jobs(trace: &Trace, versions: &[&str], processes: usize, steps: &[u64]) {
    let events = trace.events();
    let mut jobs: BTreeMap<_, Vec<Value>> = BTreeMap::new();
    let mut open = BTreeMap::new();
    for event in &events {
        let (pid, version) = (event["pid"].as_u64(), event["fields"]["version"].as_str());
        match event["span"].as_str() {
            Some("begin") => _ = open.insert(pid, (&event["span_id"], version)),
            Some(_) => assert_eq!(open.remove(&pid).unwrap().0, &event["span_id"]),
            None => {
                assert_eq!(open[&pid].1, version, "{event}");
                jobs.entry((pid, version.unwrap())).or_default().push(event["fields"]["n"].clone());
            }
        }
    }
    assert!(open.is_empty(), "{open:?} did not end");
    for version in versions {
        assert_eq!(jobs.keys().filter(|job| job.1 == *version).count(), processes, "{version}");
    }
    assert!(jobs.values().all(|numbers| numbers == steps), "{jobs:?}");
    assert_eq!(events.len(), versions.len() * processes * (steps.len() + 2));
    assert_eq!(trace.babeltrace(), Babeltrace { events: events.len() as u64, dropped: 0 });
}

/// Records a `server.rs` or `server.c` in every way, on both ring paths.
fn exercise(program: &Path, versions: &[&str]) {
    let (program, all) = (program.display(), Vec::from_iter(0..100));
    for sandbox in Sandbox::both() {
        std::fs::write(sandbox.join("input"), "work\nfork\n").unwrap();
        for (dir, options, steps) in [
            ("launched", "", &all[..]),
            ("filtered", "--filter 'n >= 98'", &all[98..]),
            ("overwrite", "--mode overwrite", &all[..]),
        ] {
            sandbox.ustctl(&format!("record -o {dir} {options} -- {program} < input")).ok();
            assert_jobs(&sandbox.trace(dir), versions, 2, steps);
        }

        let mut server = sandbox.serve(&format!("exec {program}"));
        let pid = server.pid();
        let markers =
            |source: String| sandbox.ustctl(&format!("list-markers {source}")).ok().stdout;
        assert_eq!(markers(program.to_string()), markers(pid.to_string()));
        for round in 0..4 {
            let (options, steps) = [("", &all[..]), ("--filter 'n < 3'", &all[..3])][round % 2];
            let recorder = sandbox.attach(pid, &format!("-o attached{round} {options}"));
            wait_until("each copy of the tracer to be recorded", || {
                !markers(pid.to_string()).contains(" off ")
            });
            server.ask("work");
            server.ask("fork");
            recorder.end_with(Signal::SIGINT).ok();
            assert_jobs(&sandbox.trace(&format!("attached{round}")), versions, 2, steps);
            // No trace may hold this.
            server.ask("work");
        }

        sandbox.ustctl(&format!("enable-marker {pid} 'job/*'")).ok();
        sandbox.ustctl(&format!("start-trace {pid} -o controlled")).ok();
        server.ask("work");
        sandbox.ustctl(&format!("stop-trace {pid}")).ok();
        assert_jobs(&sandbox.trace("controlled"), versions, 1, &all);
        server.finish().ok();
    }
}

/// Builds `worker.rs` against the released tracer, and gives the arguments that link it.
fn released_worker(sandbox: &Sandbox) -> String {
    let build = built::released("target/debug");
    let search = format!("--edition 2024 -L dependency={}/deps", build.display());
    let tracer = format!("--extern ust={}/libust.rlib", build.display());
    rustc(sandbox, &format!("{search} {tracer} --crate-type lib --crate-name old $RUST/worker.rs"));
    format!("{search} --cfg old --extern old=libold.rlib")
}

#[test]
fn a_released_rust_program_is_traced() {
    let sandbox = Sandbox::default();
    rustc(&sandbox, &format!("{} $RUST/server.rs", released_worker(&sandbox)));
    exercise(&sandbox.join("server"), &["old"]);
}

#[test]
fn the_released_crate_and_todays_are_both_traced_in_one_program() {
    let sandbox = Sandbox::default();
    let old = released_worker(&sandbox);
    let library = "--edition 2024 --crate-type lib --crate-name new $RUST/worker.rs";
    rustc(&sandbox, &format!("{library} --extern ust=$TRACER"));
    let mut orders = Vec::new();
    for order in ["", "--cfg new_first"] {
        let both = format!("{old} --cfg new --extern new=libnew.rlib {order}");
        rustc(&sandbox, &format!("{both} -Clink-arg=-Wl,-Map=map $RUST/server.rs"));
        let map = std::fs::read_to_string(sandbox.join("map")).unwrap();
        orders.push(map.find("libold.rlib").unwrap() < map.find("libnew.rlib").unwrap());
        exercise(&sandbox.join("server"), &["old", "new"]);
    }
    assert_ne!(orders[0], orders[1], "the libraries were linked in the same order twice");
}

/// Builds `server.c` with the released header and the released `library`.
fn released_c_program(sandbox: &Sandbox, library: &str) {
    let (headers, build) = (built::released("tracer/include"), built::released("target/debug"));
    let search = format!("-I{} -L{}", headers.display(), build.display());
    compile(sandbox, &format!("gcc -O2 {search} $C/server.c -o server {library}"));
}

/// The same with `libust.so`, which at run time is `library`.
fn released_c_program_loading(sandbox: &Sandbox, library: &Path) {
    // Unlike a run path, this kind comes before the `LD_LIBRARY_PATH` that Cargo sets.
    let path = format!("-Wl,--disable-new-dtags,-rpath,{}", library.parent().unwrap().display());
    released_c_program(sandbox, &format!("-lust {path}"));
    let loaded = sandbox.shell("ldd server").run().ok().stdout;
    assert!(loaded.contains(library.to_str().unwrap()), "{loaded}");
}

#[test]
fn a_released_c_program_is_traced() {
    let sandbox = Sandbox::default();
    released_c_program_loading(&sandbox, &built::released("target/debug/libust.so"));
    exercise(&sandbox.join("server"), &["c"]);
    released_c_program(&sandbox, "-l:libust.a");
    exercise(&sandbox.join("server"), &["c"]);
}

#[test]
fn a_released_c_program_runs_with_todays_library() {
    let sandbox = Sandbox::default();
    released_c_program_loading(&sandbox, &built::path("libust.so"));
    exercise(&sandbox.join("server"), &["c"]);
}
