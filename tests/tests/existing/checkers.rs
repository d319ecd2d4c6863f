//! A program's own checkers have nothing to say about the tracer: sanitizers, Valgrind and seccomp.

use std::fs;

use ust_tests::*;

use crate::compile::{compile, record_app};

/// One library that uses `libust.so`, and one with a copy of the tracer, which goes when it does.
const PLUGINS: &str = "./shared.so ./static.so";
const AUTOMATIC: &str = "UST_SHM_DIR=. UST_TRACE=1 UST_AUTOPROBE='/t.*'";
const LEAK_CHECK: &str = "valgrind -q --error-exitcode=9 --leak-check=full";
const HELGRIND: &str = "valgrind -q --error-exitcode=9 --tool=helgrind";
const DRD: &str = "valgrind -q --error-exitcode=9 --tool=drd";

/// Builds `./shared` and `./static` from `source`, and the [`PLUGINS`].
fn build(sandbox: &Sandbox, compiler: &str, source: &str) {
    // The archive's debug information takes the linker, and Valgrind, most of their time.
    for (name, library) in [("shared", "$SHARED"), ("static", "$STATIC -Wl,-S")] {
        compile(sandbox, &format!("{compiler} $C/{source} -o {name} {library}"));
        let plugin = "-fPIC -shared -Wl,--exclude-libs,ALL $C/plugin.c";
        compile(sandbox, &format!("{compiler} {plugin} -o {name}.so {library}"));
    }
}

#[track_caller]
fn assert_quiet(sandbox: &Sandbox, line: &str) {
    println!("{line}");
    assert_eq!(sandbox.shell(line).run().ok().stderr, "");
}

/// Runs a command with no trace, with one that it starts itself, and under `ustctl record`.
#[track_caller]
fn assert_quiet_and_recorded(sandbox: &Sandbox, command: &str, ticks: u64) {
    assert_quiet(sandbox, command);
    assert_quiet(sandbox, &format!("{AUTOMATIC} {command}"));
    _ = fs::remove_dir_all(sandbox.join("t"));
    // The filter compares text, for which it calls libc. It lets everything pass.
    let options = "--buffer-size 256k --filter 'brief != \"grief\"'";
    let ran = sandbox.ustctl(&format!("record -o t {options} -- {command}")).ok();
    // Each checker puts `==` in its reports.
    assert!(!ran.stderr.contains("=="), "{}", ran.stderr);
    assert_eq!(sandbox.trace("t").named("test/tick").len() as u64, ticks);
}

/// What `checked.c` records by itself, and in the [`PLUGINS`].
const OWN_TICKS: u64 = 5 * 4;
const ALL_TICKS: u64 = OWN_TICKS + 2 * 3;

fn assert_sanitizer_is_quiet(compiler: &str) {
    let sandbox = Sandbox::default();
    build(&sandbox, compiler, "checked.c");
    let portable = "env GLIBC_TUNABLES=glibc.pthread.rseq=0";
    for program in ["./shared", "./static", &format!("{portable} ./shared")] {
        assert_quiet_and_recorded(&sandbox, &format!("{program} {PLUGINS}"), ALL_TICKS);
    }
}

#[test]
fn memory_sanitizer_is_quiet() {
    assert_sanitizer_is_quiet("clang -fsanitize=memory");
}

#[test]
fn thread_sanitizer_is_quiet() {
    assert_sanitizer_is_quiet("clang -fsanitize=thread");
    assert_sanitizer_is_quiet("gcc -fsanitize=thread");
}

#[test]
fn address_and_leak_sanitizer_are_quiet() {
    assert_sanitizer_is_quiet("clang -fsanitize=address");
    assert_sanitizer_is_quiet("gcc -fsanitize=address");
}

#[test]
fn memcheck_finds_no_block_left_of_any_kind() {
    let sandbox = Sandbox::default();
    build(&sandbox, "gcc", "checked.c");
    let strict = format!("{LEAK_CHECK} --show-leak-kinds=all --errors-for-leak-kinds=all");
    assert_quiet_and_recorded(&sandbox, &format!("{strict} ./shared {PLUGINS}"), ALL_TICKS);
    assert_quiet(&sandbox, &format!("{strict} ./static"));
    // It exits 0 whatever it finds, and lists the descriptors that the test's own parent left open.
    let listed = sandbox.shell("valgrind --track-fds=yes ./shared").run().says("FILE DESCRIPTORS");
    assert!(!listed.stderr.contains("ust-segment"), "{}", listed.stderr);
}

#[test]
fn memcheck_finds_nothing_lost_in_a_rust_program_or_in_a_child_that_runs_no_destructor() {
    let command = format!("{LEAK_CHECK} $SUBJECT fork pthreads , reap , pthreads probed");
    assert_quiet_and_recorded(&Sandbox::default(), &command, 2 * 4 * 4);
}

#[test]
fn helgrind_and_drd_find_no_race() {
    let sandbox = Sandbox::default();
    build(&sandbox, "gcc", "checked.c");
    for tool in [HELGRIND, DRD] {
        assert_quiet_and_recorded(&sandbox, &format!("{tool} ./shared {PLUGINS}"), ALL_TICKS);
        assert_quiet_and_recorded(&sandbox, &format!("{tool} $SUBJECT pthreads probed"), 4 * 4);
    }
}

#[test]
fn each_checker_still_finds_the_programs_own_fault() {
    let sandbox = Sandbox::default();
    for (compiler, checker, report) in [
        ("clang -fsanitize=memory", "", "use-of-uninitialized-value"),
        ("clang -fsanitize=thread", "", "data race"),
        ("gcc", LEAK_CHECK, "64 bytes in 1 blocks are definitely lost"),
        ("gcc", HELGRIND, "unguarded"),
        ("gcc", DRD, "Conflicting"),
    ] {
        compile(&sandbox, &format!("{compiler} -fno-builtin $C/faulty.c -o app $SHARED"));
        sandbox.ustctl(&format!("record --output-root all -- {checker} ./app")).says(report);
    }
}

#[test]
fn a_program_runs_on_whichever_call_fails_with_whichever_errno() {
    use nix::libc::*;
    let sandbox = Sandbox::default();
    build(&sandbox, "gcc", "confined.c");
    // The loader cannot start a program without these.
    let of_the_loader = [SYS_mmap, SYS_close, SYS_newfstatat, SYS_openat, SYS_read, SYS_pread64];
    let others = [
        [SYS_memfd_create, SYS_ftruncate, SYS_fallocate, SYS_fcntl, SYS_prlimit64, SYS_pwrite64],
        [SYS_madvise, SYS_mremap, SYS_munlock, SYS_munmap, SYS_futex, SYS_rt_sigprocmask],
        [SYS_socket, SYS_connect, SYS_getpid, SYS_geteuid, SYS_getcwd, SYS_unlink],
        [SYS_getdents64, SYS_readlink, SYS_statx, SYS_getrandom, SYS_clock_gettime, SYS_getcpu],
    ];
    let from_start = others.as_flattened().iter().map(|call| format!("start {call}"));
    let all = others.as_flattened().iter().chain(&of_the_loader);
    for denial in from_start.chain(all.map(|call| format!("main {call}"))) {
        // Some of these mean "try again", or "try with more room".
        let runs = [EPERM, ENOSYS, EINTR, EAGAIN, EBADF, ERANGE].map(|errno| {
            let command = format!("./shared {denial} {errno} $PWD/static.so");
            format!("{command} && {AUTOMATIC} {command}")
        });
        assert_quiet(&sandbox, &format!("{} && rm -f *.ust-segment", runs.join(" && ")));
    }
}

#[test]
fn the_tracer_makes_no_system_call_at_exit() {
    let sandbox = Sandbox::default();
    build(&sandbox, "gcc", "confined.c");
    for program in ["./shared", "./static"] {
        for plugin in PLUGINS.split(' ') {
            let command = format!("{program} exit 0 0 {plugin}");
            assert_quiet(&sandbox, &command);
            _ = fs::remove_dir_all(sandbox.join("t"));
            sandbox.ustctl(&format!("record -o t --malloc -- {command}")).ok();
            assert_eq!(sandbox.trace("t").named("test/tick").len(), 2 * 10 + 2);
        }
    }
}

#[test]
fn a_sanitized_programs_blocks_are_each_recorded_once() {
    let sandbox = Sandbox::default();
    let exported =
        "gcc -fsanitize=address -static-libasan '-Wl,--export-dynamic-symbol=__sanitizer_*'";
    for compiler in [
        "gcc -fsanitize=address",
        "gcc -fsanitize=thread",
        "gcc -fsanitize=undefined",
        "clang -fsanitize=address",
        "clang -fsanitize=memory",
        exported,
    ] {
        compile(&sandbox, &format!("{compiler} -fno-builtin $C/one_block.c -o app"));
        let events = record_app(&sandbox, "--malloc");
        let is_ours = |event: &&Value| event["fields"]["size"] == 1001;
        let block = &events.iter().find(is_ours).unwrap()["fields"]["ptr"];
        let of_block = events.iter().filter(|event| event["fields"]["ptr"] == *block);
        assert_eq!(Vec::from_iter(of_block.map(|it| &it["name"])), ["ust/malloc", "ust/free"]);
    }
}

#[test]
fn a_sanitizer_that_hides_its_allocator_is_named() {
    let sandbox = Sandbox::default();
    compile(&sandbox, "gcc -fsanitize=address -static-libasan $C/one_block.c -o app");
    sandbox.ustctl("record -o t --malloc -- ./app").ok().says("from a sanitizer");
    compile(&sandbox, "clang -fsanitize=address $C/one_block.c -o app");
    assert!(!sandbox.ustctl("record -o u --malloc -- ./app").ok().stderr.contains("warning"));
}
