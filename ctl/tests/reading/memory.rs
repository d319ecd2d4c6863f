//! The readers' memory stays bounded with very many markers.

use std::path::Path;
use std::process::Stdio;

use nix::sys::resource::{UsageWho, getrusage};

use crate::command::*;
use crate::script::*;

const LIMIT_KIB: i64 = 200 << 10;
/// Set, to a command's arguments, in the copy of this test that runs the command.
const MEASURED: &str = "UST_TEST_MEASURED";

/// Has a copy of the current test run `ustctl`, so that the peak among that copy's children is the
/// command's own. The copy calls [`is_measuring`].
fn assert_bounded(arguments: &str, dir: &Path) {
    let mut copy = std::process::Command::new(std::env::current_exe().unwrap());
    copy.args(["--exact", std::thread::current().name().unwrap()]);
    copy.env(MEASURED, arguments).current_dir(dir);
    let output = copy.output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("ok. 1 passed"), "{report}");
}

fn is_measuring() -> bool {
    let Ok(arguments) = std::env::var(MEASURED) else { return false };
    let mut command = ustctl(&Vec::from_iter(arguments.split(' ')), &[]);
    command.stdout(Stdio::null());
    stdout(command);
    let peak = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap().max_rss();
    assert!(peak < LIMIT_KIB, "ustctl {arguments} took {peak} KiB");
    true
}

#[test]
fn a_hundred_thousand_markers_are_read_in_200_mib() {
    if is_measuring() {
        return;
    }
    let mut script = Script::new();
    for n in 0..100_000 {
        script.after(US).mark(&format!("many/m{n}"), &[("n", number(n))]);
    }
    let dir = script.finish();
    for arguments in ["stats --json .", "diff . .", "slow ."] {
        assert_bounded(arguments, dir.path());
    }
}
