//! Other architectures, and other ways to compile and link.

use std::path::{Path, PathBuf};

use ust_tests::*;

use crate::values::assert_types;

/// Records with `ustctl` what `subject`, a command line, emits: every type, load, and a fork.
fn exercise(sandbox: &Sandbox, ustctl: &Path, subject: &str, name: &str) {
    let record = |dir: &str, rest: String| {
        sandbox.shell(&format!("{} record -o {name}-{dir} {rest}", ustctl.display())).run().ok()
    };
    record("types", format!("-- {subject} types"));
    assert_types(&sandbox.trace(&format!("{name}-types")));
    record(
        "block",
        format!(
            "--mode block --block-timeout 1m --buffer-size 64k -- {subject} fork ticks 1 10000 , ticks 4 10000 , reap"
        ),
    );
    sandbox.trace(&format!("{name}-block")).ticks_by_both_readers().assert_whole(5, 10_000);
    record(
        "discard",
        format!("--buffer-size 8k --filter 'seq % 2 == 0' -- {subject} ticks 4 10000"),
    );
    let trace = sandbox.trace(&format!("{name}-discard"));
    assert_eq!(
        (trace.ticks().count() + trace.count("dropped"), trace.count("filtered")),
        (20_000, 20_000)
    );
    record("overwrite", format!("--mode overwrite --buffer-size 16k -- {subject} ticks 1 10000"));
    let trace = sandbox.trace(&format!("{name}-overwrite"));
    assert_eq!(trace.ticks().count() + trace.count("overwritten"), 10_000);
}

#[test]
fn all_four_pairings_of_32_and_64_bits_work() {
    let sandbox = Sandbox::default();
    let builds = [("64", built::path as fn(&str) -> PathBuf), ("32", built::i686)];
    for ((tool_bits, tool), (program_bits, program)) in
        builds.iter().flat_map(|tool| builds.iter().map(move |program| (tool, program)))
    {
        let (name, subject) =
            (format!("{tool_bits}-{program_bits}"), program("subject").display().to_string());
        exercise(&sandbox, &tool("ustctl"), &subject, &name);

        let mut running = sandbox.serve(&format!("exec {subject}"));
        let daemon = sandbox.daemon(sandbox.command(tool("ust-consumerd")));
        let ctl = |words: String| {
            sandbox.shell(&format!("{} {words}", tool("ustctl").display())).run().ok().stdout
        };
        let pid = running.pid();
        // Only a process knows the members of a struct.
        let list = |what: String| ctl(format!("list-markers {what} | grep -v natural/optional"));
        assert_eq!(list(subject.clone()), list(pid.to_string()));
        ctl(format!("enable-marker {pid} '*'"));
        // The daemon's messages do not depend on the width either.
        sandbox.ustctl(&format!("start-trace {pid} -o {name}")).ok();
        running.ask("types");
        ctl(format!("stop-trace {pid}"));
        assert_types(&sandbox.trace(&name));
        assert_eq!(
            ctl(format!("view {name} --json")),
            sandbox.ustctl(&format!("view {name} --json")).stdout
        );
        daemon.end_with(Signal::SIGTERM).ok();
    }
}

#[test]
fn one_trace_holds_32_and_64_bit_programs() {
    let (sandbox, narrow) = (Sandbox::default(), built::i686("subject"));
    assert_eq!(std::fs::read(&narrow).unwrap()[4], 1, "it is an ELF32");
    sandbox
        .ustctl(&format!(
            "record -o t -- sh -c '$SUBJECT ticks 2 1000 & {} ticks 2 1000; wait'",
            narrow.display()
        ))
        .ok();
    sandbox.trace("t").ticks_by_both_readers().assert_whole(4, 1000);
}

#[test]
fn an_aarch64_program_is_drained_by_this_consumer() {
    let (subject, libc) =
        (built::aarch64("subject"), built::tools().join("aarch64/usr/aarch64-linux-gnu"));
    exercise(
        &Sandbox::default(),
        &built::path("ustctl"),
        &format!("qemu-aarch64 -L {} {}", libc.display(), subject.display()),
        "arm",
    );
}

#[test]
fn a_program_under_valgrind_is_recorded_and_clean() {
    let sandbox = Sandbox::default();
    sandbox.ustctl("record -o t -- valgrind -q --error-exitcode=9 $SUBJECT types").ok();
    assert_types(&sandbox.trace("t"));
}

fn build(name: &str, cargo_flags: &[&str], rustc_flags: &[&str]) -> PathBuf {
    // The builds share a folder, and so their dependencies.
    static FOLDER: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let (_turn, dir) = (FOLDER.lock(), built::side_dir("linked"));
    built::once(name, || {
        let mut cargo = built::cargo();
        cargo
            .args(["rustc", "--release", "-p", "ust-subject", "--bin", "subject", "--target-dir"])
            .arg(&dir)
            .args(cargo_flags)
            .arg("--")
            .args(rustc_flags);
        cargo.env("CARGO_PROFILE_RELEASE_LTO", (name == "lto").to_string()).env_remove("RUSTFLAGS");
        cargo
    });
    std::process::Command::new("cp")
        .arg(dir.join("release/subject"))
        .arg(dir.join(name))
        .run()
        .ok();
    dir.join(name)
}

#[test]
fn p10_every_way_to_link_gives_the_same_markers_and_events() {
    let sandbox = Sandbox::default();
    let expected = sandbox.ustctl("list-markers $SUBJECT").ok().stdout;
    assert_eq!(
        (expected.matches("value/twin").count(), expected.matches("value/generic").count()),
        (1, 2)
    );
    for (name, flags) in [
        ("lld", &["-Cstrip=symbols", "-Clink-arg=-fuse-ld=lld"][..]),
        ("bfd", &["-Clink-arg=-fuse-ld=bfd", "-Crelocation-model=static", "-Copt-level=0"]),
        ("static", &["-Ctarget-feature=+crt-static", "-Copt-level=s"]),
        ("lto", &["-Ccodegen-units=1"]),
    ] {
        let subject = build(name, &[], flags).display().to_string();
        assert_eq!(
            sandbox.ustctl(&format!("list-markers {subject}")).ok().stdout,
            expected,
            "{name}"
        );
        exercise(&sandbox, &built::path("ustctl"), &subject, name);
    }
}

#[test]
fn the_off_feature_leaves_no_marker_and_no_constructor() {
    let (sandbox, subject) =
        (Sandbox::default(), build("off", &["--features", "off"], &["-Copt-level=0"]));
    sandbox.ustctl(&format!("list-markers {}", subject.display())).fails(1, "has no ust markers");
    sandbox
        .ustctl(&format!("record -- {} types , spans , futures", subject.display()))
        .ok()
        .says("no process of the command has the ust tracer");
}
