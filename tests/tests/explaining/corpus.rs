//! `slow` names the cause that was planted, or says that it does not know. It never names another.

use ust_tests::*;

use crate::stage::{Stage, Way, chain, is_in};

/// Each case, and its chain of causes. A link is a kind, then a function or a span (with `/`), then
/// `@thread` and `:call` where those matter.
const TRUTHS: &[(&str, &[&str])] = &[
    ("cpu", &["cpu compress"]),
    ("sleep", &["sleep back_off"]),
    ("fsync", &["io flush_journal :fsync"]),
    ("faults", &["page_faults grow_table"]),
    ("mutex", &["lock look_up", "cpu compress @janitor"]),
    ("mutex-sleep", &["lock look_up", "sleep back_off @janitor"]),
    ("mutex-fsync", &["lock look_up", "io flush_journal @janitor :fsync"]),
    ("rwlock", &["lock find_route", "cpu compress @reloader"]),
    ("chain", &["lock look_up", "lock write_log @janitor", "cpu compress @rotator"]),
    ("condition", &["lock take_connection", "sleep back_off @connector"]),
    ("condition-in-vain", &["lock take_connection", "sleep back_off @connector"]),
    ("timeout", &["sleep wait_for_quorum"]),
    ("channel", &["lock ask_encoder", "cpu compress @encoder"]),
    ("join", &["lock fork_and_join", "cpu compress @helper"]),
    ("pipe", &["io read_reply :read"]),
    ("socket", &["io read_reply :recvfrom"]),
    ("preemption", &["preempted app/request"]),
    ("tokio-cpu", &["cpu compress"]),
    ("tokio-timer", &["await app/retry"]),
    ("tokio-timer-beside-job", &["await app/retry"]),
    ("tokio-peer", &["await db/query"]),
    ("tokio-hog-cpu", &["worker_busy", "cpu compress"]),
    ("tokio-hog-local", &["worker_busy", "cpu compress"]),
    ("tokio-hog-sleep", &["worker_busy", "sleep back_off"]),
    ("tokio-hog-fsync", &["worker_busy", "io flush_journal :fsync"]),
    ("tokio-blocking-pool", &["cpu compress"]),
    ("tokio-std-mutex", &["lock look_up", "cpu compress @janitor"]),
    ("tokio-mutex", &["lock sessions/find", "await sessions/refresh"]),
    ("c-cpu", &["cpu compress"]),
    ("c-fsync", &["io flush_journal :fdatasync"]),
    ("c-faults", &["page_faults grow_table"]),
    ("c-timeout", &["sleep wait_for_quorum"]),
    ("c-mutex", &["lock look_up", "cpu compress @janitor"]),
    ("c-rwlock", &["lock find_route", "cpu compress @reloader"]),
    ("c-condition", &["lock take_connection", "sleep back_off @connector"]),
    ("c-semaphore", &["lock take_slot", "cpu compress @encoder"]),
    ("c-pipe", &["io read_reply :read"]),
    ("c-chain", &["lock look_up", "lock write_log @auditor", "sleep back_off @rotator"]),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Grade {
    Right,
    /// True as far as it goes, and it says that it goes no further.
    Partial,
    Wrong,
}

fn grade_link(cause: &Value, truth: &str) -> Grade {
    let mut words = truth.split(' ');
    let (kind, admits_a_lack) = (words.next().unwrap(), cause["detail"]["missing"].is_string());
    let grade = |word: &str| match word.split_at(1) {
        ("@", thread) if cause["thread"] == thread => Grade::Right,
        (":", call) if cause["detail"]["call"] == call => Grade::Right,
        _ if cause["span"] == word || is_in(cause, word) => Grade::Right,
        ("@", _) => Grade::Wrong,
        _ if admits_a_lack => Grade::Partial,
        _ => Grade::Wrong,
    };
    match cause["kind"].as_str().unwrap() {
        "unknown" => Grade::Partial,
        "cpu" if kind == "page_faults" && admits_a_lack => Grade::Partial,
        found if found == kind => words.map(grade).max().unwrap_or(Grade::Right),
        _ => Grade::Wrong,
    }
}

/// By the typical member of the verdict's first group.
fn grade(entries: &[Value], truth: &[&str]) -> Grade {
    let grade_entry = |entry: &Value| {
        let found = Vec::from_iter(chain(&entry["cause"]));
        let links = found.iter().zip(truth).map(|(cause, truth)| grade_link(cause, truth));
        let is_cut_short = found.len() < truth.len();
        let end = match found.last().unwrap()["detail"]["missing"].is_string() {
            _ if !is_cut_short => Grade::Right,
            true => Grade::Partial,
            false => Grade::Wrong,
        };
        links.chain([end]).max().unwrap()
    };
    // A busy machine may truly have held up some other request, so only the planted ones count.
    let planted = entries.iter().filter(|entry| entry["fields"]["key"] == 7);
    let mut grades = Vec::from_iter(
        planted
            .filter(|it| it["verdict"]["rank"].is_u64())
            .map(|it| (it["verdict"]["rank"].as_u64(), grade_entry(it))),
    );
    grades.sort_unstable();
    grades.retain({
        let first = grades.first().map(|it| it.0);
        move |it| Some(it.0) == first
    });
    grades.get(grades.len() / 2).map_or(Grade::Wrong, |it| it.1)
}

/// Gives how many are right.
fn run_corpus(way: Way) -> usize {
    let stage = Stage::new(way);
    let grades = Vec::from_iter(TRUTHS.iter().map(|&(case, truth)| {
        stage.record(case, "--explain");
        let grade = grade(&stage.slow("t"), truth);
        let text = stage.ustctl("slow t -e app/request -n 1").ok().stdout;
        let verdict = text.lines().skip(1).take_while(|line| !line.is_empty());
        println!("{grade:?}: {case}\n{}", verdict.collect::<Vec<_>>().join("\n"));
        (case, grade)
    }));
    let with = |wanted| Vec::from_iter(grades.iter().filter(|it| it.1 == wanted).map(|it| it.0));
    println!("{way:?}: {} of {} are right", with(Grade::Right).len(), grades.len());
    assert_eq!(with(Grade::Wrong), [""; 0]);
    with(Grade::Right).len()
}

#[test]
#[cfg_attr(without = "root", ignore = "needs root")]
fn attached_as_root_nine_in_ten_are_right_and_none_is_wrong() {
    require_root();
    assert!(run_corpus(Way::Attached) * 10 >= TRUTHS.len() * 9);
}

#[test]
fn launched_without_privileges_nine_in_ten_are_right_and_none_is_wrong() {
    assert!(run_corpus(Way::Launched) * 10 >= TRUTHS.len() * 9);
}

/// Running code has no stacks then, which leaves the cases that are made of waits alone.
#[test]
fn without_perf_waits_are_explained_and_none_is_wrong() {
    assert!(run_corpus(Way::WithoutPerf) >= 10);
}
