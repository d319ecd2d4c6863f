//! Runs `ustctl` and the readers that we did not write.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;

/// A command that is ended after two minutes, and then has the status 124.
pub fn with_deadline(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new("timeout");
    command.args(["--foreground", "--kill-after=10", "120"]).arg(program);
    command
}

pub fn ustctl(arguments: &[&str], dirs: &[&Path]) -> Command {
    let mut command = with_deadline(env!("CARGO_BIN_EXE_ustctl"));
    command.args(arguments).args(dirs);
    command
}

pub fn stderr(output: &Output) -> &str {
    str::from_utf8(&output.stderr).unwrap()
}

/// The output of a command that must succeed.
pub fn stdout(mut command: Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", stderr(&output));
    String::from_utf8(output.stdout).unwrap()
}

pub fn text(arguments: &[&str], dirs: &[&Path]) -> String {
    stdout(ustctl(arguments, dirs))
}

/// Each line that the command prints with `--json`.
pub fn json_lines(arguments: &[&str], dirs: &[&Path]) -> Vec<Value> {
    let lines = text(&[arguments, &["--json"]].concat(), dirs);
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn json(arguments: &[&str], dirs: &[&Path]) -> Value {
    let [document] = json_lines(arguments, dirs).try_into().unwrap();
    document
}

/// The entry of a JSON array that has this name.
pub fn named<'a>(entries: &'a Value, name: &str) -> &'a Value {
    let found = entries.as_array().unwrap().iter().find(|entry| entry["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {entries}"))
}

/// Exports `dirs` to `output`.
pub fn export(format: &str, dirs: &[&Path], output: &Path) {
    text(&["export", "--format", format, "-o", output.to_str().unwrap()], dirs);
}

/// A program that `tests/tools/readers.sh` installs.
pub fn tool(path: &str) -> Command {
    let default = || std::env::home_dir().unwrap().join(".cache/ust-tools");
    let path = std::env::var_os("UST_TOOLS").map_or_else(default, PathBuf::from).join(path);
    assert!(path.exists(), "{path:?} is missing; run tests/tools/readers.sh");
    with_deadline(path)
}

/// Runs a Python program in `dir`, and takes what it prints for JSON.
pub fn python(program: &str, argument: &str, dir: &Path) -> Value {
    let mut command = tool("venv/bin/python");
    command.args(["-c", program, argument]).current_dir(dir);
    serde_json::from_str(&stdout(command)).unwrap()
}
