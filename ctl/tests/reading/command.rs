//! Runs `ustctl` and the readers that we did not write.

use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;

pub fn ustctl(arguments: &[&str], dirs: &[&Path]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ustctl"));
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
