//! The programs under test. Each is built, if need be, when a test first asks for it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use crate::Run;

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Where `tests/tools` installs the readers and the cross toolchains.
pub fn tools() -> PathBuf {
    std::env::var_os("UST_TOOLS")
        .map_or_else(|| std::env::home_dir().unwrap().join(".cache/ust-tools"), PathBuf::from)
}

/// The folder of this test's own profile, such as `target/debug`.
fn profile_dir() -> PathBuf {
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned()
}

/// A folder for a build that differs from the tests' own.
pub fn side_dir(name: &str) -> PathBuf {
    profile_dir().with_file_name("variants").join(name)
}

/// Runs a build once in this process, however many tests ask for it.
pub fn once(key: &str, command: impl FnOnce() -> Command) {
    type Outcome = Arc<OnceLock<Result<(), String>>>;
    static BUILDS: LazyLock<Mutex<HashMap<String, Outcome>>> = LazyLock::new(Mutex::default);
    let outcome = Arc::clone(BUILDS.lock().unwrap().entry(key.to_owned()).or_default());
    let build = || {
        let mut command = command();
        let ran = command.current_dir(repository()).run_long();
        if ran.status == 0 { Ok(()) } else { Err(format!("{command:?}: {}", ran.stderr)) }
    };
    outcome
        .get_or_init(build)
        .as_ref()
        .unwrap_or_else(|error| panic!("cannot build {key}: {error}"));
}

/// `cargo`, without the variables that `cargo test` sets. Build scripts watch some of those, and
/// would run again.
pub fn cargo() -> Command {
    without_cargo_variables(Command::new(env!("CARGO")))
}

fn without_cargo_variables(mut command: Command) -> Command {
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_", "CARGO_BIN_", "CARGO_CRATE_", "OUT_DIR"]
            .iter()
            .any(|stem| name.to_string_lossy().starts_with(stem))
        {
            command.env_remove(name);
        }
    }
    command
}

/// A program, library or `examples/NAME` of the workspace. `UST_PREBUILT` names a folder in which
/// the caller has built them all.
pub fn path(name: &str) -> PathBuf {
    if let Some(dir) = std::env::var_os("UST_PREBUILT") {
        return Path::new(&dir).join(name);
    }
    once("the workspace", || {
        let mut cargo = cargo();
        // With the tests, dependencies have the features that they were just built with.
        cargo.args(["build", "--workspace", "--lib", "--bins", "--examples", "--tests"]);
        cargo.args(profile_dir().ends_with("release").then_some("--release"));
        cargo
    });
    profile_dir().join(name)
}

/// `subject` or `ust-consumerd`, with its test points.
pub fn with_test_points(name: &str) -> PathBuf {
    let dir = side_dir("test-points");
    once("test points", || {
        let mut cargo = cargo();
        cargo.args(["build", "-p", "ust-subject", "-p", "ust-consumerd", "--target-dir"]).arg(&dir);
        cargo.env("RUSTFLAGS", "--cfg ust_test_points").env("CARGO_PROFILE_DEV_OPT_LEVEL", "0");
        cargo
    });
    dir.join("debug").join(name)
}

/// The commit of version 0.1.0, whose programs today's tools must trace.
const RELEASED_COMMIT: &str = "44574c6";

/// A file of the released commit's source, or of its build, such as `target/debug/libust.so`.
pub fn released(name: &str) -> PathBuf {
    let dir = side_dir("released");
    once("version 0.1.0, from the repository's history", || {
        let script = r#"mkdir -p "$1" && git archive "$2" | tar -x -C "$1" && cd "$1" &&
            "$3" build --locked --target-dir target -p ust-tracer -p ust-c"#;
        let mut bash = without_cargo_variables(Command::new("bash"));
        bash.args(["-o", "pipefail", "-c", script, "bash"]);
        bash.arg(&dir).args([RELEASED_COMMIT, env!("CARGO")]);
        bash.env("CARGO_PROFILE_DEV_OPT_LEVEL", "0").env("CARGO_PROFILE_DEV_DEBUG", "0");
        // Its dependencies are linked beside today's build of the same ones.
        bash.env("RUSTFLAGS", "-Cmetadata=released");
        bash
    });
    dir.join(name)
}

fn cross(triple: &str, packages: &[&str], name: &str) -> PathBuf {
    // In the tests' own target folder, macros and build scripts are built already.
    let dir = profile_dir().parent().unwrap().to_owned();
    once(triple, || {
        let mut script =
            without_cargo_variables(Command::new(repository().join("tests/tools/cross.sh")));
        script
            .args([triple, "build", "--target-dir"])
            .arg(&dir)
            .args(packages.iter().flat_map(|package| ["-p", package]));
        script
            .env("CARGO_PROFILE_DEV_OPT_LEVEL", "0")
            .env("CARGO_PROFILE_DEV_DEBUG", "0")
            .env_remove("RUSTFLAGS");
        script
    });
    dir.join(triple).join("debug").join(name)
}

pub fn i686(name: &str) -> PathBuf {
    cross("i686-unknown-linux-gnu", &["ust-subject", "ust-c", "ust-consumerd", "ustctl"], name)
}

pub fn aarch64(name: &str) -> PathBuf {
    cross("aarch64-unknown-linux-gnu", &["ust-subject"], name)
}
