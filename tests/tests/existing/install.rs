//! The ways to install, each tried outside the checkout.

use std::fs;
use std::path::Path;
use std::process::Command;

use ust_tests::*;

/// A shell that has `bin` of this prefix on its path, and knows nothing else of the build.
fn user(sandbox: &Sandbox, prefix: &str, line: &str) -> Command {
    let (mut shell, prefix) = (sandbox.command("bash"), sandbox.join(prefix));
    let path = format!("{}/bin:{}", prefix.display(), std::env::var("PATH").unwrap());
    shell.args(["-ec", line]).env("PATH", path).env_remove("LD_LIBRARY_PATH");
    shell
        .env("PKG_CONFIG_PATH", prefix.join("lib/pkgconfig"))
        .env("MANPATH", prefix.join("share/man"));
    shell
}

fn dist(sandbox: &Sandbox, script: &str) -> Command {
    let mut command = sandbox.command(built::repository().join("ctl/dist").join(script));
    command.arg("--from").arg(built::path("ustctl").parent().unwrap());
    command
}

fn copy_hello(sandbox: &Sandbox) {
    fs::copy(built::repository().join("tests/c/hello.c"), sandbox.join("hello.c")).unwrap();
}

/// Builds `hello.c` with each of our CMake targets, and records both programs.
fn assert_cmake_finds_us(sandbox: &Sandbox, prefix: &str) {
    let project = "cmake_minimum_required(VERSION 3.10)\nproject(hello C)\n\
        find_package(ust 0.1 REQUIRED)\nfind_package(ust)\n\
        add_executable(shared hello.c)\ntarget_link_libraries(shared PRIVATE ust::ust)\n\
        add_executable(static hello.c)\ntarget_link_libraries(static PRIVATE ust::static -static)\n";
    fs::write(sandbox.join("CMakeLists.txt"), project).unwrap();
    assert_eq!(user(sandbox, prefix, "cmake -B build; cmake --build build").run().ok().stderr, "");
    user(sandbox, prefix, "ustctl record -o cmake -- sh -c 'build/shared; build/static'")
        .run()
        .ok();
    assert_eq!(sandbox.trace("cmake").values("ust/newevent", "ret"), [100, 100]);
}

#[test]
fn a_prefix_has_all_that_a_user_needs() {
    let sandbox = Sandbox::default();
    dist(&sandbox, "install").args(["--prefix", "opt"]).run().ok();
    let run = |line: &str| user(&sandbox, "opt", line).run().ok().stdout;
    copy_hello(&sandbox);
    run("cc hello.c -o shared $(pkg-config --cflags --libs ust)");
    let link = "cc -static hello.c -o static $(pkg-config --static --cflags --libs ust) 2>&1";
    assert_eq!(run(link), "");
    assert_eq!(
        run("nm -gj --defined-only opt/lib/libust.a"),
        run("nm -Dj --defined-only opt/lib/libust.so")
    );
    assert_cmake_finds_us(&sandbox, "opt");
    run("test -f opt/lib/ust/lttng/liblttng-ust-tracepoint.so.1");
    assert!(run("ldd shared").contains(sandbox.join("opt/lib/libust.so").to_str().unwrap()));
    run(&format!(
        "usttrace -m -o t sh -c './shared; ./static; {}'",
        built::path("examples/hello").display()
    ));
    let trace = sandbox.trace("t");
    assert_eq!(trace.values("ust/newevent", "ret"), [100, 100]);
    assert_eq!(trace.values("db/query", "rows"), [2, 4]);
    assert!(trace.babeltrace_text().contains("ust:malloc"));

    assert_eq!(run("pkg-config --modversion ust").trim(), env!("CARGO_PKG_VERSION"));
    for (page, words) in [
        ("ustctl", "list-markers"),
        ("ustctl-record", "--malloc"),
        ("usttrace", "-W"),
        ("ust-consumerd", "--pidfile"),
    ] {
        assert!(run(&format!("LC_ALL=C man {page}")).contains(words), "{page}");
    }
    let complete = ". opt/share/bash-completion/completions/ustctl; COMP_WORDS=(ustctl record --mal); \
        COMP_CWORD=2; _ustctl ustctl --mal record; echo $COMPREPLY";
    assert_eq!(run(complete), "--malloc\n");
    run(
        "grep -q malloc opt/share/zsh/site-functions/_ustctl; grep -q malloc opt/share/fish/vendor_completions.d/ustctl.fish",
    );
    let daemon =
        run("$(sed -n 's/^ExecStart=//p' opt/share/systemd/user/ust-consumerd.service) --version");
    assert!(daemon.starts_with("ust-consumerd "));
}

#[test]
fn the_installer_names_what_is_wrong() {
    let sandbox = Sandbox::default();
    let install = |arguments: &[&str]| dist(&sandbox, "install").args(arguments).run();
    install(&["--prefix"]).fails(2, "--prefix needs a folder");
    install(&["--prefx=opt"]).fails(2, "unknown argument \"--prefx=opt\"");
    install(&["--prefix=a b"]).fails(2, "LD_PRELOAD");
    install(&["--prefix=opt", "--from=."]).fails(1, "has no ustctl");
    fs::write(sandbox.join("file"), "").unwrap();
    install(&["--prefix=file"]).fails(1, "cannot write to");
}

#[test]
fn the_debian_package_holds_a_working_copy() {
    let sandbox = Sandbox::default();
    let mut deb = dist(&sandbox, "deb");
    let package =
        deb.args(["--output", "."]).env("DPKG_DEB_COMPRESSOR_TYPE", "none").run().ok().stdout;
    let run = |line: &str| {
        user(&sandbox, "root/usr", line).env("DEB", package.trim_end()).run().ok().stdout
    };
    assert!(run("dpkg-deb --field $DEB Depends").contains("libc6 (>= "));
    run("dpkg-deb --raw-extract $DEB root; cd root; md5sum --quiet -c DEBIAN/md5sums");
    assert_eq!(run("pkg-config --libs ust").trim(), "-lust");
    copy_hello(&sandbox);
    run(
        "cc hello.c -Iroot/usr/include root/usr/lib/libust.a -o app; ustctl record --malloc -o t -- ./app",
    );
    assert_eq!(sandbox.trace("t").values("ust/newevent", "ret"), [100]);
    assert_cmake_finds_us(&sandbox, "root/usr");
    run("test -f root/usr/lib/ust/lttng/liblttng-ust.so.1");
    assert!(run("man -w ustctl-record").ends_with("ustctl-record.1.gz\n"));
}

const PUBLISHED: [&str; 13] = [
    "ust-abi",
    "ust-analysis",
    "ust-capture",
    "ust-consumerd",
    "ust-control",
    "ust-ctf",
    "ust-filter",
    "ust-macros",
    "ust-perf",
    "ust-requests",
    "ust-tracer",
    "ust-tracing",
    "ustctl",
];

fn package(sandbox: &Sandbox, options: &[&str]) {
    let mut cargo = built::cargo();
    cargo.current_dir(built::repository()).args([
        "package",
        "--workspace",
        "--locked",
        "--allow-dirty",
        // They are not published, and nor is a crate that they need.
        "--exclude=ust-c",
        "--exclude=ust-lttng",
        "--exclude=ust-functions",
        "--exclude=ust-malloc",
    ]);
    succeed(cargo.args(options).arg("--target-dir").arg(sandbox.join("target")));
}

fn succeed(cargo: &mut Command) {
    cargo.env("CARGO_PROFILE_DEV_DEBUG", "false").run_long().ok();
}

#[test]
fn each_published_crate_is_packed_with_its_readme_and_licences() {
    let (sandbox, mut cargo) = (Sandbox::default(), built::cargo());
    let metadata = cargo
        .current_dir(built::repository())
        .args(["metadata", "--format-version=1", "--no-deps"])
        .run()
        .json();
    let published =
        metadata["packages"].as_array().unwrap().iter().filter(|it| it["publish"].is_null());
    let mut names = Vec::from_iter(published.map(|it| it["name"].as_str().unwrap()));
    names.sort_unstable();
    assert_eq!(names, PUBLISHED);
    package(&sandbox, &["--no-verify"]);
    for name in PUBLISHED {
        let stem = format!("{name}-{}", env!("CARGO_PKG_VERSION"));
        let files =
            format!("{stem}/README.md {stem}/LICENSE-MIT {stem}/LICENSE-APACHE {stem}/src/lib.rs");
        sandbox.shell(&format!("tar tf target/package/{stem}.crate {files}")).run().ok();
    }
}

#[test]
#[ignore = "compiles every dependency again, which takes minutes"]
fn each_published_crate_builds_from_its_package() {
    package(&Sandbox::default(), &[]);
}

/// Makes the working tree a repository of its own, and gives its URL.
fn publish_to_git(sandbox: &Sandbox) -> String {
    let line = "mkdir ust; (cd \"$TREE\"; tar c --exclude={./target,'./tests/*/target',./.git} .) | \
        tar x -C ust; cd ust; git init -q; \
        git add -A; git -c user.name=test -c user.email=test@localhost commit -qm all";
    user(sandbox, "opt", line).env("TREE", built::repository()).run().ok();
    format!("file://{}", sandbox.join("ust").display())
}

fn cargo_in(dir: &Path, arguments: &[&str]) {
    let mut cargo = built::cargo();
    succeed(cargo.current_dir(dir).args(arguments).env("CARGO_TARGET_DIR", built::side_dir("git")));
}

/// Installs `mine`, a new project whose one dependency is `ust-tracer` from git.
fn install_user_program(sandbox: &Sandbox, url: &str) {
    let dir = sandbox.join("");
    cargo_in(&dir, &["init", "--name=mine", "--vcs=none", "mine"]);
    cargo_in(&dir.join("mine"), &["add", "ust-tracer", "--git", url]);
    fs::write(dir.join("mine/src/main.rs"), "fn main() { ust::trace_mark!(mine, hello, n = 7); }")
        .unwrap();
    cargo_in(&dir.join("mine"), &["install", "--debug", "--path=.", "--root=../opt"]);
}

#[test]
fn the_tracer_works_as_a_git_dependency() {
    let sandbox = Sandbox::default();
    install_user_program(&sandbox, &publish_to_git(&sandbox));
    sandbox.ustctl("record -o t -- opt/bin/mine").ok();
    assert_eq!(sandbox.trace("t").values("mine/hello", "n"), [7]);
}

#[test]
#[ignore = "compiles every dependency again, which takes minutes"]
fn ustctl_installed_from_git_is_enough_to_record_and_to_run_the_daemon() {
    let sandbox = Sandbox::default();
    let url = publish_to_git(&sandbox);
    cargo_in(&sandbox.join(""), &["install", "--debug", "--root=opt", "--git", &url, "ustctl"]);
    install_user_program(&sandbox, &url);
    user(&sandbox, "opt", "usttrace -o t mine").run().ok();
    assert_eq!(sandbox.trace("t").values("mine/hello", "n"), [7]);

    let mut subject = sandbox.subject();
    let ctl =
        |words: &str| user(&sandbox, "opt", &words.replace("PID", &subject.pid().to_string()));
    let (mut start, mut stop) = (
        ctl("ustctl enable-marker PID '*'; ustctl start-trace PID -o u"),
        ctl("ustctl stop-trace PID"),
    );
    start.run().ok();
    subject.ask("ticks 1 5");
    stop.run().ok();
    sandbox.trace("u").ticks().assert_whole(1, 5);
}
