//! Programs and traces of LTTng-UST. Their sources are in `tests/lttng`.

mod drop_in;
mod import;

use ust_tests::*;

/// A sandbox with `app` and its sources. Root's session daemon would be the whole system's, so its
/// user is never root.
fn with_app(flags: &str) -> Sandbox {
    let sandbox = Sandbox::unprivileged();
    for name in ["provider.h", "provider.c", "app.c", "plugins.c"] {
        std::fs::copy(built::repository().join("tests/lttng").join(name), sandbox.join(name))
            .unwrap();
    }
    sandbox.program("libust_lttng.so");
    run(&sandbox, &format!("gcc -I. {flags} app.c provider.c -o app -llttng-ust"));
    sandbox
}

#[track_caller]
fn run(sandbox: &Sandbox, line: &str) -> String {
    sandbox.shell(line).run().ok().stdout
}

/// Records a command with LTTng itself, to the folder `theirs`.
fn record_with_lttng(sandbox: &Sandbox, channel_options: &str, command: &str) {
    let mut daemon = sandbox.command("lttng-sessiond");
    let daemon = daemon.arg("--no-kernel").env("LTTNG_HOME", sandbox.join("")).start();
    // A member of the group `tracing` would be sent to the system's daemon.
    let prelude = "set -e; export LTTNG_HOME=$HOME; l='lttng --no-sessiond --group=ust-tests'";
    wait_until("LTTng's daemon", || {
        sandbox.shell(&format!("{prelude}; $l list")).run().status == 0
    });
    let line = format!(
        "{prelude}; $l create -o theirs; $l enable-channel -u {channel_options} ring
        $l enable-event -u -c ring 'kinds:*,lttng_ust_trace*'; $l add-context -u -t vpid -t vtid -t procname
        $l start; export LTTNG_UST_REGISTER_TIMEOUT=100000; {command}; $l destroy"
    );
    run(sandbox, &line);
    daemon.end_with(Signal::SIGTERM);
}

/// The events of a folder by `babeltrace2`, and how many it says were lost.
fn by_babeltrace(sandbox: &Sandbox, folder: &str) -> (Vec<Value>, u64) {
    let script = built::repository().join("tests/tools/babeltrace_events.py");
    let mut python = std::process::Command::new("/usr/bin/python3");
    let mut lines = python.arg(script).arg(sandbox.join(folder)).run().ok().json_lines();
    let lost = lines.pop().unwrap().as_u64().unwrap();
    (lines, lost)
}

/// An event's name and fields. A `float` is compared by its value, however many digits it is given.
fn content(event: &Value) -> Value {
    let mut fields = event["fields"].clone();
    if let Some(single) = fields.get_mut("single") {
        *single = json!(single.as_f64().unwrap() as f32);
    }
    json!([event["name"], fields])
}
