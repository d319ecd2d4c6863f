//! Records the programs `tests/stalls` and `stalls.c`, one at a time.

use std::fs;
use std::ops::Deref;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tempfile::TempDir;
use ust_tests::*;

/// Another test's work would be a true cause of slow requests.
static QUIET: Mutex<()> = Mutex::new(());

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// As the user who runs the tests.
    Attached,
    /// Without privileges.
    Launched,
    /// The same, and perf events are forbidden.
    WithoutPerf,
}

/// A sandbox whose trace is `t`.
pub struct Stage {
    sandbox: Sandbox,
    way: Way,
    /// `/tmp` may be in memory, where `fsync` does not wait.
    disk: TempDir,
    _quiet: MutexGuard<'static, ()>,
}

impl Deref for Stage {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Stage {
    pub fn new(way: Way) -> Self {
        let quiet = QUIET.lock().unwrap_or_else(PoisonError::into_inner);
        let sandbox =
            if way == Way::Attached { Sandbox::default() } else { Sandbox::unprivileged() };
        let disk = tempfile::tempdir_in("/var/tmp").unwrap();
        fs::set_permissions(disk.path(), fs::Permissions::from_mode(0o777)).unwrap();
        // `ustctl` preloads it from its own folder.
        sandbox.program("libust_wakes.so");
        let stage = Self { sandbox, way, disk, _quiet: quiet };
        stage.compile("without_perf");
        stage.compile("stalls");
        stage
    }

    fn compile(&self, name: &str) {
        let (root, mut gcc) = (built::repository(), Command::new("gcc"));
        gcc.args(["-O2", "-g", "-fno-optimize-sibling-calls", "-pthread", "-I"]);
        gcc.arg(root.join("tracer/include"));
        gcc.arg(root.join(format!("tests/tests/explaining/{name}.c")));
        gcc.arg(self.program("libust.so")).arg("-Wl,-rpath,$ORIGIN");
        gcc.arg(format!("-Wl,-rpath,{}", self.program("libust.so").parent().unwrap().display()));
        gcc.arg("-o").arg(self.join(format!("c-{name}"))).run().ok();
    }

    /// The cases whose names begin with `c-` are those of `stalls.c`.
    fn command_line(&self, case: &str) -> String {
        match case.strip_prefix("c-") {
            Some(case) => format!("./c-stalls {case}"),
            None => format!("{} {case}", self.program("stalls").display()),
        }
    }

    fn shell_with_disk(&self, line: &str) -> Command {
        let mut shell = self.shell(line);
        shell.env("STALLS_DISK", self.disk.path());
        shell
    }

    /// Starts a case, which then waits for a line.
    #[track_caller]
    pub fn start(&self, case: &str) -> Running {
        let mut program =
            self.shell_with_disk(&format!("exec {}", self.command_line(case))).start();
        assert_eq!(program.line(), "ready");
        program
    }

    /// Gives what the recorder said.
    #[track_caller]
    pub fn record(&self, case: &str, options: &str) -> Ran {
        _ = fs::remove_dir_all(self.join("t"));
        let wrapper = match self.way {
            Way::Attached => {
                let program = self.start(case);
                let recorder = self.attach(program.pid(), &format!("-o t {options}"));
                program.finish().ok();
                return recorder.finish().ok();
            }
            Way::Launched => "",
            Way::WithoutPerf => "./c-without_perf",
        };
        let line =
            format!("{wrapper} $USTCTL record -o t {options} -- {}", self.command_line(case));
        self.shell_with_disk(&line).run().ok()
    }

    /// The entries of `slow --json` for the requests in a trace.
    #[track_caller]
    pub fn slow(&self, trace: &str) -> Vec<Value> {
        let entries = self.ustctl(&format!("slow {trace} -e app/request -n 100 --json")).json();
        entries.as_array().unwrap().clone()
    }
}

/// A cause, its culprit, that one's culprit, and so on.
pub fn chain(cause: &Value) -> impl Iterator<Item = &Value> {
    std::iter::successors(Some(cause), |cause| cause.get("culprit"))
}

/// Whether the cause's stack has a function of this name, in any module.
pub fn is_in(cause: &Value, function: &str) -> bool {
    let mut stack = cause["stack"].as_array().unwrap().iter().map(|it| it.as_str().unwrap());
    stack.any(|frame| frame.split(['<', ':']).any(|part| part == function))
}

/// For the cases named `mutex`.
#[track_caller]
pub fn assert_janitor_is_blamed(entries: &[Value]) {
    let is_blamed = |entry: &Value| {
        let (cause, culprit) = (&entry["cause"], &entry["cause"]["culprit"]);
        cause["kind"] == "lock"
            && is_in(cause, "look_up")
            && culprit["thread"] == "janitor"
            && is_in(culprit, "compress")
    };
    assert!(entries.iter().any(is_blamed), "{:#}", entries[0]["cause"]);
}
