//! What recordings cost a program in address space and memory, and what happens when it has none.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use ust_abi::spec::{Action, Rule, Settings, Shape, Spec, State};
use ust_abi::{host, limits};
use ust_control::attach;
use ust_tests::*;

/// Its address space in KiB, and the number of its mappings.
fn footprint(pid: u32) -> (u64, usize) {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    (status_number(pid, "VmSize:"), maps.lines().count())
}

/// Records 2,000 ticks of thread 0, while other threads may be ticking too.
#[track_caller]
fn record_some(sandbox: &Sandbox, subject: &mut Running, dir: &str, options: &str) -> String {
    let recorder = sandbox.attach(subject.pid(), &format!("-o {dir} --mode block {options}"));
    subject.ask("ticks 1 2000");
    let said = recorder.end_with(Signal::SIGINT).ok().stderr;
    let (trace, main_thread) = (sandbox.trace(dir), (subject.pid().into(), 0));
    let ticks = trace.ticks();
    assert!(ticks.0.values().all(|runs| runs.len() == 1), "{ticks:?}");
    let run = &ticks.0[&main_thread][0];
    assert_eq!((run.end - run.start, trace.count("dropped")), (2000, 0), "{said}");
    said
}

#[test]
fn p15_any_number_of_recordings_leave_the_program_as_the_second_did() {
    for sandbox in Sandbox::both() {
        let mut subject = sandbox.subject();
        subject.ask("spin 3 1000");
        record_some(&sandbox, &mut subject, "first", "");
        // Traces with no consumer come and go faster, and these use up lane ids eight at a time.
        let segment = attach(subject.pid()).unwrap().remove(0);
        let mut settings = Settings::new([1; 16], host::cpus());
        (settings.lane_count, settings.lanes) = (8, [Shape::of_ring(64 << 10); 8]);
        settings.set_clock(host::best_clock());
        settings.set_state(State::Running);
        let rules = vec![Rule::new(Action::Enable, "*")];
        let spec = Spec { settings, name: "brief".into(), rules, ..Spec::default() };
        let come_and_go = |subject: &mut Running| {
            for new in [Some(spec.clone()), None] {
                let replace = |old: &mut Option<Spec>| {
                    *old = new;
                    Ok(())
                };
                segment.edit("brief", replace).unwrap();
                subject.ask("within ticks 1 200");
            }
        };
        come_and_go(&mut subject);
        let early = footprint(subject.pid());
        for round in 0..rounds(limits::LANE_IDS as u64 / 7) {
            come_and_go(&mut subject);
            if round % 200 == 0 {
                record_some(&sandbox, &mut subject, &format!("t{round}"), "");
            }
        }
        record_some(&sandbox, &mut subject, "last", "");
        assert_eq!(footprint(subject.pid()), early);
        subject.finish().ok();
    }
}

#[test]
fn p15_a_span_does_not_end_in_a_later_trace_that_has_the_same_lane_id() {
    for sandbox in Sandbox::both() {
        let mut subject = sandbox.subject();
        let first = sandbox.attach(subject.pid(), "-o first");
        subject.ask("hold");
        first.end_with(Signal::SIGINT).ok();
        let segment = fs::File::options().write(true).open(segment_of(subject.pid())).unwrap();
        for (dir, next_lane) in [("between", 2), ("later", limits::LANE_IDS as u32 + 1)] {
            segment.write_all_at(&next_lane.to_le_bytes(), 136).unwrap();
            let recorder = sandbox.attach(subject.pid(), &format!("-o {dir}"));
            subject.ask("ticks 1 10");
            if dir == "later" {
                subject.ask("let-go");
            }
            recorder.end_with(Signal::SIGINT).ok();
            assert_eq!(sandbox.trace(dir).events().len(), 10);
        }
    }
}

#[test]
fn p15_a_writer_that_is_stopped_in_a_marker_does_not_spoil_the_next_trace() {
    let sandbox = Sandbox::on(RingPath::Portable);
    let mut command = sandbox.command(built::with_test_points("subject"));
    let stop = format!("writer-reserved:50:{}", Signal::SIGSTOP as i32);
    let mut subject = command.env("UST_TEST_POINT", stop).start();
    subject.ask("pin 0");
    let first = sandbox.attach(subject.pid(), "-o first");
    subject.send("ticks 1 100");
    subject.wait_until_stopped();
    first.end_with(Signal::SIGINT).ok();
    let second = sandbox.attach(subject.pid(), "-o second");
    subject.signal(Signal::SIGCONT);
    subject.finish().ok();
    assert_eq!(second.finish().ok().stderr.lines().count(), 2, "a summary, and no warning");
    assert_eq!(sandbox.trace("second").values("test/tick", "seq"), Vec::from_iter(50..100));
}

#[test]
fn p16_rings_leave_a_program_most_of_its_address_space() {
    const LIMIT_KIB: u64 = 200_000;
    let sandbox = Sandbox::default();
    let mut subject = sandbox.serve(&format!("ulimit -v {LIMIT_KIB}; exec $SUBJECT"));
    let before = footprint(subject.pid()).0;
    for (dir, options, share) in [("default", "", 8), ("chosen", "--buffer-size 1G", 3)] {
        assert!(record_some(&sandbox, &mut subject, dir, options).contains("each CPU's ring is"));
        assert!(footprint(subject.pid()).0 - before < (LIMIT_KIB - before) / share);
    }
    let launch = format!("record -o t -- sh -c 'ulimit -v {LIMIT_KIB}; exec $SUBJECT'");
    let mut recorder = sandbox.serve(&format!("exec $USTCTL {launch}"));
    recorder.ask("ticks 1 1000");
    assert!(footprint(recorder.ask("pid").parse().unwrap()).0 - before < LIMIT_KIB / 8);
    recorder.finish().ok();
    sandbox.trace("t").ticks().assert_whole(1, 1000);
}

#[test]
fn p16_a_page_that_cannot_be_had_is_a_counted_drop() {
    for sandbox in Sandbox::both() {
        let mut subject = sandbox.serve("UST_SHM_DIR=. exec $SUBJECT");
        subject.ask("pin 0");
        let recorder = sandbox.attach(subject.pid(), "-o t --buffer-size 1M");
        subject.ask("ticks 1 1");
        // Touching a page past the end of a file raises `SIGBUS`, as a refused one does.
        let segment = attach(subject.pid()).unwrap().remove(0);
        let area = segment.area(&segment.traces().next().unwrap().spec.settings).unwrap();
        let mut rings = (0..area.get().ring_count()).map(|index| area.get().ring(0, index));
        let ring = rings.find(|ring| ring.head() > 0).unwrap();
        let file = fs::File::options().write(true).open(segment_of(subject.pid())).unwrap();
        file.set_len(area.get().offset_of(ring.words_at(0)) + 2 * ring.subbuf_bytes()).unwrap();
        subject.ask("ticks 1 9999");
        subject.finish().ok();
        recorder.finish().ok().says("get memory for them");
        let (events, dropped) =
            (sandbox.trace("t").ticks().count(), sandbox.trace("t").count("dropped"));
        assert!(
            events > 2000 && dropped > 2000 && events + dropped == 10_000,
            "{events} {dropped}"
        );
    }
}

/// A memory cgroup below the tests' own, which is removed when this is dropped.
struct Cgroup(PathBuf);

impl Cgroup {
    fn limited_to(bytes: u64) -> Self {
        Self::try_limited_to(bytes).expect(
            "this test needs to make a memory cgroup; \
             to have it ignored, set UST_TESTS_WITHOUT=cgroup as tests/run does",
        )
    }

    fn try_limited_to(bytes: u64) -> Option<Self> {
        let membership = fs::read_to_string("/proc/self/cgroup").ok()?;
        let own = |key: &str| membership.lines().find_map(|line| Some(line.split_once(key)?.1));
        let (parent, limit) = match own(":memory:/") {
            Some(path) => (format!("/sys/fs/cgroup/memory/{path}"), "memory.limit_in_bytes"),
            None => (format!("/sys/fs/cgroup/{}", own("0::/")?), "memory.max"),
        };
        let group = Self(PathBuf::from(format!("{parent}/ust-test-{}", fastrand::u32(..))));
        fs::create_dir(&group.0).ok()?;
        fs::write(group.0.join(limit), bytes.to_string()).ok().map(|()| group)
    }

    /// A shell's command that moves it into the group.
    fn enter(&self) -> String {
        format!("echo $$ >{}/cgroup.procs", self.0.display())
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        wait_until("the cgroup to empty", || fs::remove_dir(&self.0).is_ok() || !self.0.exists());
    }
}

#[test]
#[cfg_attr(without = "cgroup", ignore = "needs to make a memory cgroup")]
fn p16_rings_do_not_take_a_program_or_its_children_past_their_cgroups_limit() {
    const WORK: &str = "repeat 12 fork ticks 2 100000 , ticks 2 400000 , reap";
    for (sandbox, mode) in Sandbox::both().zip(["overwrite", "discard"]) {
        let group = Cgroup::limited_to(48 << 20);
        let (enter, options) = (group.enter(), format!("--mode {mode} --buffer-size 256M"));
        let outside =
            format!("$USTCTL record -o outside {options} -- sh -c '{enter}; exec $SUBJECT {WORK}'");
        sandbox.shell(&outside).run().ok().says("little memory");
        if mode == "discard" {
            let trace = sandbox.trace("outside");
            assert!(trace.count("events") > 100_000);
            assert_eq!(trace.count("events") + trace.count("dropped"), 3_200_000);
        }
        let group = Cgroup::limited_to(128 << 20);
        let enter = group.enter();
        sandbox
            .shell(&format!("{enter}; $USTCTL record -o inside {options} -- $SUBJECT {WORK}"))
            .run()
            .ok();
    }
}
