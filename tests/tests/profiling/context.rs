//! The counters on each event are the thread's own, and exact.

use ust_tests::*;

use crate::stage::{Stage, count};

const COUNTERS: [&str; 3] = ["task-clock", "page-faults", "context-switches"];

fn record(context: &str) -> (Stage, Ran) {
    let stage = Stage::unprivileged();
    let program = stage.program("examples/self_counting");
    let ran = stage
        .ustctl(&format!("record -o t --context {context} -- {program:?}"))
        .ok()
        .says(" 0 dropped");
    (stage, ran)
}

#[test]
fn eight_threads_on_one_cpu_never_count_backwards_and_match_the_kernel() {
    let (stage, ran) = record(&COUNTERS.join(","));
    let (threads, events) = (ran.json_lines(), stage.trace("t").events());
    assert_eq!(threads.len(), 8);
    for thread in threads {
        let own: Vec<_> = events.iter().filter(|event| event["tid"] == thread["tid"]).collect();
        let counts: Vec<_> =
            own.iter().map(|it| COUNTERS.map(|name| count(&it["context"][name]))).collect();
        assert_eq!(counts.len(), 401);
        for (at, name) in COUNTERS.into_iter().enumerate() {
            assert!(counts.is_sorted_by_key(|counts| counts[at]), "{name} went backwards");
            let kernels = count(&thread["before"][at])..=count(&thread["after"][at]);
            assert!(kernels.contains(&counts[400][at]), "{name}: {:?} in {thread}", counts[400]);
        }
        let used = |at: usize| counts.chunks_exact(2).map(move |span| span[1][at] - span[0][at]);
        // A few spans also pay for the first touch of a page of the ring.
        assert_eq!(used(1).min(), own[0]["fields"]["pages"].as_u64());
        assert!(used(2).sum::<u64>() >= 100, "the thread hardly switched");
    }
}

#[test]
fn the_call_site_is_named_though_the_process_has_ended() {
    let (stage, _) = record("ip");
    let (event, journal) = (&stage.trace("t").named("count/last")[0], stage.journal());
    let ip = u64::from_str_radix(&event["context"]["ip"].as_str().unwrap()[2..], 16).unwrap();
    let location = journal.location_at(count(&event["pid"]) as u32, ip, count(&event["ts"]));
    let site = journal.locations[&location.unwrap()].frames.last().unwrap();
    assert_eq!(site.function, "self_counting::count_myself");
    let source = include_str!("../../examples/self_counting.rs");
    assert!(source.lines().nth(site.line.unwrap() as usize - 1).unwrap().contains("count, last"));
}
