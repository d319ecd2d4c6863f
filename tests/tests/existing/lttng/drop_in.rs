//! `--lttng`.

use std::collections::BTreeSet;

use ust_tests::*;

use super::{by_babeltrace, content, record_with_lttng, run, with_app};
use crate::compile::record_app;

fn names(events: &[Value]) -> BTreeSet<&str> {
    events.iter().map(|event| event["name"].as_str().unwrap()).collect()
}

#[test]
fn every_kind_of_field_has_the_value_that_lttng_records() {
    let sandbox = with_app("");
    record_with_lttng(&sandbox, "", "./app");
    let theirs = Vec::from_iter(by_babeltrace(&sandbox, "theirs").0.iter().map(content));
    assert_eq!(theirs.len(), 29);
    for build in ["gcc -O2", "gcc -O2 -D_LGPL_SOURCE", "clang -no-pie", "g++ -xc++ -Wno-narrowing"]
    {
        run(
            &sandbox,
            &format!("{build} -I. app.c provider.c -o app -llttng-ust -llttng-ust-common"),
        );
        let ours = record_app(&sandbox, "--lttng");
        assert_eq!(Vec::from_iter(ours.iter().map(content)), theirs, "{build}");
        assert_eq!(sandbox.trace("t").babeltrace(), Babeltrace { events: 29, dropped: 0 });
    }
}

#[test]
fn a_tracepoint_is_chosen_filtered_and_triggered_as_a_marker_is() {
    let sandbox = with_app("");
    let events =
        record_app(&sandbox, "--lttng --level warn -e 'kinds:f*' -e 'lttng_ust_tracelog/*'");
    let expected = ["kinds/floats", "lttng_ust_tracelog/LTTNG_UST_TRACEPOINT_LOGLEVEL_ERR"];
    assert_eq!(names(&events), expected.into());
    assert_eq!(
        record_app(&sandbox, "--lttng -e kinds/labels --filter 'size == \"SOME\"'").len(),
        9
    );
    assert_eq!(record_app(&sandbox, "--lttng -e kinds/integers --filter 'net16 == -2'").len(), 1);
    let events = record_app(&sandbox, "--lttng --trigger 'kinds/floats if twice < 0'");
    assert!(names(&events).contains("kinds/integers"));
}

#[test]
fn a_forked_child_is_recorded_and_errno_is_kept() {
    let sandbox = with_app("");
    sandbox.ustctl("record --lttng -o t -- ./app fork").ok();
    let events = sandbox.trace("t").events();
    let pids = BTreeSet::from_iter(events.iter().map(|event| event["pid"].as_u64()));
    assert_eq!((events.len(), pids.len()), (4, 2));
}

#[test]
fn a_provider_may_be_unloaded_while_threads_are_in_it() {
    let sandbox = with_app("");
    run(&sandbox, "gcc -I. -shared -fPIC provider.c -o libprovider.so -llttng-ust");
    for flags in ["", "-D_LGPL_SOURCE -llttng-ust-common"] {
        run(&sandbox, &format!("rm -rf t; gcc -I. -O2 plugins.c -o app {flags}"));
        sandbox.ustctl("record --lttng --filter 'after != 7' -o t -- ./app").ok();
        assert_eq!(sandbox.trace("t").values("kinds/start", "id"), Vec::from_iter(0..50));
    }
}

#[test]
fn a_fork_during_an_unloading_leaves_no_lock_held_in_the_child() {
    let sandbox = with_app("");
    run(&sandbox, "gcc -I. -shared -fPIC provider.c -o libprovider.so -llttng-ust");
    // The executable's tracepoints are the library's too.
    run(&sandbox, "gcc -I. -O2 -rdynamic plugins.c -o app");
    sandbox.ustctl("record --lttng --filter 'after != 7' -o t -- ./app fork").ok();
    assert_eq!(sandbox.trace("t").values("kinds/start", "id"), Vec::from_iter(0..50));
}

#[test]
fn a_service_with_the_library_on_its_path_has_one_thread_and_can_be_attached() {
    let sandbox = with_app("");
    sandbox.ustctl("record --lttng -o first -- true").ok();
    let mut service = sandbox.serve("LD_LIBRARY_PATH=lttng exec ./app serve");
    assert_eq!(status_number(service.pid(), "Threads:"), 1);
    let recorder = sandbox.attach(service.pid(), "-o t");
    assert_eq!(service.ask(""), "1");
    recorder.end_with(Signal::SIGINT).ok();
    assert_eq!(service.ask(""), "2");
    let events = Vec::from_iter(sandbox.trace("t").events().iter().map(content));
    assert_eq!(
        json!(events),
        json!([["kinds/start", {"id": 1}], ["lttng_ust_tracef/event", {"msg": "line 1"}]])
    );
}

#[test]
fn an_unknown_abi_is_refused_by_name_and_the_program_runs_on() {
    let sandbox = with_app("");
    let later = "#include <lttng/ust-events.h>\n#undef LTTNG_UST_PROVIDER_MAJOR\n#define LTTNG_UST_PROVIDER_MAJOR 9\n";
    std::fs::write(sandbox.join("later.h"), later).unwrap();
    run(&sandbox, "gcc -I. -include later.h app.c provider.c -o app -llttng-ust");
    sandbox
        .ustctl("record --lttng -o t -- ./app")
        .says("kinds/*")
        .says("version 9.0 of LTTng's provider ABI");
    assert_eq!(sandbox.trace("t").events().len(), 3);
}

#[test]
fn without_the_flag_the_user_is_told_of_it() {
    let sandbox = with_app("");
    sandbox.ustctl("record -o t -- ./app").says("--lttng");
    let service = sandbox.serve("exec ./app serve");
    sandbox.ustctl(&format!("record -p {}", service.pid())).fails(1, "--lttng");
}

#[test]
fn the_tracepoints_of_a_stripped_file_are_listed_with_their_fields() {
    for flags in ["-s", "-s -no-pie"] {
        let listed = with_app(flags).ustctl("list-markers ./app --json").json();
        let listed = listed.as_array().unwrap();
        assert_eq!(names(listed).len(), 8, "{listed:?}");
        let floats = listed.iter().find(|site| site["name"] == "kinds/floats").unwrap();
        assert_eq!(
            floats["fields"],
            json!([{"name": "single", "type": "f32"}, {"name": "twice", "type": "f64"}])
        );
    }
}

#[test]
fn the_library_has_every_symbol_of_those_that_it_replaces() {
    let sandbox = with_app("");
    // The linker's `__start_` and `__stop_` are no part of the interface.
    let symbols = |file: &str| {
        let listed = run(&sandbox, &format!("nm -Dj --defined-only {file}"));
        BTreeSet::from_iter(listed.lines().filter(|it| !it.starts_with("__st")).map(str::to_owned))
    };
    let ours = symbols("libust_lttng.so");
    for library in ["", "-common", "-tracepoint"] {
        let theirs = symbols(&format!("$(gcc -print-file-name=liblttng-ust{library}.so.1)"));
        assert!(theirs.len() > 10);
        assert_eq!(Vec::from_iter(theirs.difference(&ours)), [""; 0]);
    }
}
