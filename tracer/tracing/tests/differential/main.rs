//! Random programs run under random subscribers, with ust and without, and must write the same.
//!
//! Each run is a process of its own, since the subscriber, the logger and the callsites' interest
//! are global. To see one: `UST_DIFFERENTIAL=17,Probed cargo test -p ust-tracing --test differential
//! -- --nocapture the_wrapper`.

mod program;
mod subscriber;

use std::process::Command;
use std::time::Duration;

use fastrand::Rng;

const SEEDS: u64 = 400;
const DEADLINE: Duration = Duration::from_secs(30);
const HAS_HUNG: i32 = 3;
const RUN: &str = "UST_DIFFERENTIAL";
/// The test that a child process runs.
const TEST: &str = "the_wrapper_changes_nothing_that_a_program_or_its_layers_see";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    Alone,
    Wrapped,
    /// Wrapped, while probes come and go.
    Probed,
    Layered,
    LayeredAndProbed,
}

/// A line of the transcript that has to be the same in every mode.
const ALWAYS: &str = "= ";
/// One that shows whether a callsite is enabled, and so differs while its marker is on.
const WHILE_OFF: &str = "~ ";
/// A probe was called.
const RECORDED: &str = "! ";

fn write(kind: &str, text: impl std::fmt::Display) {
    for line in text.to_string().lines() {
        println!("{kind}{line}");
    }
}

struct Transcript {
    text: String,
    has_succeeded: bool,
}

impl Transcript {
    fn of(seed: u64, mode: Mode) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", TEST, "--nocapture", "--quiet"]).env("RUST_BACKTRACE", "0");
        let output = command.env(RUN, format!("{seed},{mode:?}")).output().unwrap();
        assert_ne!(output.status.code(), Some(HAS_HUNG), "{RUN}={seed},{mode:?} hangs");
        let text = String::from_utf8(output.stdout).unwrap();
        Self { text, has_succeeded: output.status.success() }
    }

    fn lines(&self, kinds: &[&str]) -> Vec<&str> {
        self.text.lines().filter(|line| kinds.iter().any(|kind| line.starts_with(kind))).collect()
    }

    fn first_difference(&self, alone: &Self, kinds: &[&str]) -> Option<String> {
        let (ours, theirs) = (self.lines(kinds), alone.lines(kinds));
        let at = (0..ours.len().max(theirs.len())).find(|&at| ours.get(at) != theirs.get(at))?;
        Some(format!("line {at} is {:?}, and alone {:?}", ours.get(at), theirs.get(at)))
    }
}

fn run_as_child(run: &str) {
    use Mode::*;
    std::thread::spawn(|| {
        std::thread::sleep(DEADLINE);
        std::process::exit(HAS_HUNG);
    });
    let (seed, mode) = run.split_once(',').unwrap();
    let mut modes = [Alone, Wrapped, Probed, Layered, LayeredAndProbed].into_iter();
    let mode = modes.find(|it| format!("{it:?}") == mode).unwrap();
    let mut rng = Rng::with_seed(seed.parse().unwrap());
    let reloads = subscriber::install(&mut rng, mode);
    program::run(rng, reloads, matches!(mode, Probed | LayeredAndProbed));
}

#[test]
fn the_wrapper_changes_nothing_that_a_program_or_its_layers_see() {
    if let Ok(run) = std::env::var(RUN) {
        return run_as_child(&run);
    }
    let (mut finished, mut lines, mut recorded) = (0, 0, 0);
    for seed in 0..SEEDS {
        let alone = Transcript::of(seed, Mode::Alone);
        for (mode, kinds) in [(Mode::Wrapped, &[ALWAYS, WHILE_OFF][..]), (Mode::Probed, &[ALWAYS])]
        {
            let ours = Transcript::of(seed, mode);
            assert_eq!(ours.first_difference(&alone, kinds), None, "{RUN}={seed},{mode:?}");
            assert_eq!(ours.has_succeeded, alone.has_succeeded, "{RUN}={seed},{mode:?}");
            recorded += ours.lines(&[RECORDED]).len() as u64;
        }
        finished += u64::from(alone.has_succeeded);
        lines += alone.lines(&[ALWAYS]).len() as u64;
    }
    // `tracing-subscriber`'s own debug assertions end a few programs, with ust or without.
    println!("{finished} of {SEEDS} programs finished, with {lines} lines and {recorded} hits");
    assert!(finished > SEEDS * 9 / 10 && lines > SEEDS * 100 && recorded > SEEDS * 20);
}

/// That the layer changes something also shows that the comparison can fail.
#[test]
fn the_layer_changes_some_programs_and_ends_none() {
    let mut changed = 0;
    for seed in 0..SEEDS / 4 {
        let alone = Transcript::of(seed, Mode::Alone);
        for mode in [Mode::Layered, Mode::LayeredAndProbed] {
            let ours = Transcript::of(seed, mode);
            assert!(ours.has_succeeded || !alone.has_succeeded, "{RUN}={seed},{mode:?}");
            changed += usize::from(ours.first_difference(&alone, &[ALWAYS]).is_some());
        }
    }
    assert!(changed > 0);
}
