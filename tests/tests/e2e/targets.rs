//! `record -a`, and `-p` with a name.

use ust_tests::*;

fn record_all(sandbox: &Sandbox, options: &str) -> Running {
    let recorder = sandbox.ustctl_command(&format!("record -a {options}")).start();
    wait_until("the recording to begin", || recorder.stderr().contains("recording all"));
    recorder
}

#[test]
#[cfg_attr(without = "root", ignore = "needs root")]
fn all_of_a_users_programs_are_recorded_from_their_start_and_nobody_elses() {
    let (sandbox, others) = (Sandbox::of_own_user(), Sandbox::default());
    let mut earlier = sandbox.subject();
    let recorder = record_all(&sandbox, "-o t -e test/tick");
    earlier.ask("ticks 1 5");
    sandbox.shell("$SUBJECT ticks 1 5; env -i $SUBJECT ticks 1 5").run().ok();
    others.shell("$SUBJECT ticks 1 5").run().ok();
    recorder.end_with(Signal::SIGINT).ok();
    sandbox.trace("t").ticks().assert_whole(3, 5);
    assert_eq!(sandbox.trace("t").gaps(), [""; 0]);

    // One that is killed leaves no program tracing for nobody.
    record_all(&sandbox, "-o u").end_with(Signal::SIGKILL);
    let later = sandbox.subject();
    wait_until("the trace to go", || sandbox.traces_of(later.pid()).is_empty());
}

#[test]
fn a_process_is_found_by_its_name() {
    let sandbox = Sandbox::default();
    let name = format!("longer-than-15-bytes-{}", std::process::id());
    sandbox.shell(&format!("ln -s $SUBJECT {name}")).run().ok();
    let mut subjects = [(); 2].map(|()| sandbox.serve(&format!("exec ./{name}")));
    let recorder = sandbox.ustctl_command(&format!("record -o t -p {name}")).start();
    for subject in &mut subjects {
        wait_until("the recording", || {
            sandbox.traces_of(subject.pid()).iter().any(|it| it["has_consumer"] == true)
        });
        subject.ask("ticks 1 5");
    }
    recorder.end_with(Signal::SIGINT).ok();
    sandbox.trace("t").ticks().assert_whole(2, 5);
    sandbox.ustctl(&format!("record -p {name}x")).fails(1, &format!("did you mean \"{name}\""));
}
