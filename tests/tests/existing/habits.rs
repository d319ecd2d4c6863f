//! UST's environment variables, older spellings and `usttrace`.

use ust_tests::*;

use crate::compile::compile;

fn usttrace(sandbox: &Sandbox, arguments: &str) -> Ran {
    sandbox
        .shell(&format!("$USTTRACE {arguments}"))
        .env("USTTRACE", sandbox.program("usttrace"))
        .run()
}

fn daemon(sandbox: &Sandbox) -> Running {
    let mut command = sandbox.command(sandbox.program("ust-consumerd"));
    command.args(["-o", "root"]);
    sandbox.daemon(command)
}

#[test]
fn usttrace_takes_usts_flags_and_leaves_the_rest_to_the_command() {
    let sandbox = Sandbox::default();
    usttrace(&sandbox, "-W").fails(1, "no trace");
    usttrace(&sandbox, "").fails(2, "CMD");
    usttrace(&sandbox, "-N x true").fails(2, "x");
    usttrace(&sandbox, "no-such-program").fails(127, "no-such-program");
    assert_eq!(usttrace(&sandbox, "echo -m -W --help").ok().stdout, "-m -W --help\n");
    assert_eq!(
        usttrace(&sandbox, "-f $SUBJECT fork ticks 1 5 , ticks 1 5 , reap , exit 3").status,
        3
    );
    sandbox
        .trace(usttrace(&sandbox, "-W").ok().stdout.trim_end())
        .ticks_by_both_readers()
        .assert_whole(2, 5);

    // The shell has the tracer only because of `-l`.
    let status =
        usttrace(&sandbox, "-l -S 8192 -N 4 -o t sh -c '$USTCTL status $$ --json; true'").json();
    assert_eq!(status["processes"][0]["traces"][0]["buffer_size"], 4 * 8192);
}

#[test]
fn ust_trace_records_from_the_start_through_a_running_daemon() {
    let sandbox = Sandbox::default();
    let daemon = daemon(&sandbox);
    compile(&sandbox, "gcc $C/hello.c -o app $SHARED");
    sandbox.shell("export UST_TRACE=1 UST_AUTOPROBE=1; ./app && $SUBJECT ticks 2 100").run().ok();
    let has_all = || sandbox.ustctl("view root --json").stdout.lines().count() == 201;
    wait_until("the events", has_all);
    daemon.end_with(Signal::SIGTERM).ok();
    assert_eq!(sandbox.trace("root").values("ust/newevent", "ret"), [100]);
    sandbox.trace("root").ticks().assert_whole(2, 100);
}

#[test]
fn ust_trace_buffers_until_a_daemon_comes() {
    for sandbox in Sandbox::both() {
        let mut subject = sandbox.serve("UST_TRACE=1 UST_AUTOPROBE=1 exec $SUBJECT");
        subject.ask("ticks 1 100");
        let _daemon = daemon(&sandbox);
        wait_until("the daemon to find it", || {
            sandbox.traces_of(subject.pid())[0]["has_consumer"] == true
        });
        subject.ask("ticks 1 100");
        sandbox.ustctl(&format!("stop-trace {}", subject.pid())).ok();
        sandbox.trace("root").ticks_by_both_readers().assert_whole(1, 200);
    }
}

#[test]
fn ust_autoprobe_enables_the_markers_that_its_expression_matches() {
    let sandbox = Sandbox::default();
    let enabled = |variables: &str| {
        let subject = sandbox.serve(&format!("{variables} exec $SUBJECT"));
        let listed = sandbox.ustctl(&format!("list-markers {} --json", subject.pid())).json();
        let on = listed.as_array().unwrap().iter().filter(|site| site["enabled"] == true);
        std::collections::BTreeSet::from_iter(
            on.map(|site| site["name"].as_str().unwrap().to_owned()),
        )
    };
    assert_eq!(Vec::from_iter(enabled("UST_AUTOPROBE='/^t[io]ck$'")), ["other/tock", "test/tick"]);
    assert_eq!(Vec::from_iter(enabled("UST_TRACE=1 UST_AUTOPROBE=/other/to")), ["other/tock"]);
    assert!(enabled("UST_AUTOPROBE=1").len() > 20);
    assert!(enabled("UST_TRACE=1").is_empty() && enabled("UST_AUTOPROBE='/('").is_empty());

    let mut subject = sandbox.serve("UST_AUTOPROBE=/tick exec $SUBJECT");
    subject.ask("ticks 1 5");
    sandbox.ustctl(&format!("start-trace {} -o t", subject.pid())).ok();
    _ = ["ticks 1 3", "tocks 3"].map(|step| subject.ask(step));
    sandbox.ustctl(&format!("stop-trace {}", subject.pid())).ok();
    assert_eq!(sandbox.trace("t").values("*", "seq"), [5, 6, 7]);
}

#[test]
fn ust_overwrite_and_the_sub_buffer_variables_shape_the_rings() {
    let sandbox = Sandbox::default();
    let variables =
        "UST_TRACE=1 UST_AUTOPROBE=1 UST_OVERWRITE=1 UST_SUBBUF_SIZE=4096 UST_SUBBUF_NUM=4";
    let mut subject = sandbox.serve(&format!("{variables} exec $SUBJECT"));
    let trace = sandbox.traces_of(subject.pid()).remove(0);
    assert_eq!(
        json!([trace["name"], trace["mode"], trace["buffer_size"]]),
        json!(["auto", "overwrite", 16384])
    );
    subject.ask("ticks 1 10000");
    sandbox.ustctl(&format!("snapshot {} -o t", subject.pid())).ok();
    let kept = sandbox.trace("t").values("test/tick", "seq");
    assert!(kept.len() < 5000 && kept[kept.len() - 1] == 9999);
}

#[test]
fn the_older_spellings_take_traces_through_their_lives() {
    let sandbox = Sandbox::default();
    let mut subjects = [sandbox.subject(), sandbox.subject()];
    let [a, b] = subjects.each_ref().map(Running::pid);
    let ctl = |words: &str| sandbox.ustctl(&format!("{words} {a} {b}")).ok().stdout;
    let mut tick = || subjects.each_mut().map(|subject| subject.ask("ticks 1 5"));
    let are_listed = |state: u8| {
        let listed = ctl("--list-markers");
        let line =
            |pid| format!("{{PID: {pid}, channel/marker: test/tick, state: {state}, fmt: \"");
        assert!(listed.contains(&line(a)) && listed.contains(&line(b)), "{listed}");
    };
    are_listed(0);
    ctl("--enable-marker test/tick");
    are_listed(1);
    _ = [
        "--create-trace",
        "--set-subbuf-size test/8192",
        "--set-subbuf-num=test/4",
        "--alloc-trace",
    ]
    .map(ctl);
    assert_eq!(
        [ctl("--get-subbuf-size test"), ctl("--get-subbuf-num test")],
        ["8192\n8192\n", "4\n4\n"]
    );
    ctl("--start-trace");
    tick();
    _ = ["--force-switch", "--disable-marker test/tick"].map(ctl);
    tick();
    _ = ["--stop-trace", "--destroy-trace"].map(ctl);
    sandbox.trace(".usttraces").ticks().assert_whole(2, 5);
    assert!(sandbox.traces_of(a).is_empty());
    sandbox
        .ustctl(&format!("--enable-marker test/tikc {a}"))
        .fails(1, "did you mean \"test/tick\"");
    sandbox.ustctl("--start-trace").fails(2, "PID");
}
