//! Eight threads share one CPU, and are made to switch in the middle of each of their spans.
//!
//! In each span, thread `n` touches `n + 1` fresh pages. At its end it prints, as JSON, what
//! `/proc` said of it just before and just after its last marker.

use std::fs;

use memmap2::{Advice, MmapMut};
use nix::sched::{CpuSet, sched_getcpu, sched_setaffinity};
use nix::unistd::{Pid, gettid};
use ust::{trace_mark, trace_span};

const THREADS: usize = 8;
const ROUNDS: usize = 200;
/// No smaller than any machine's page.
const STRIDE: usize = 64 << 10;

/// CPU time, page faults and context switches.
fn kernel_totals() -> [u64; 3] {
    // The time in `/proc` is that of the thread's last visit to the scheduler.
    std::thread::yield_now();
    let read = |file| fs::read_to_string(format!("/proc/thread-self/{file}")).unwrap();
    let number = |text: &str, at| text.split_whitespace().nth(at).unwrap().parse::<u64>().unwrap();
    let (stat, status) = (read("stat"), read("status"));
    let after_name = stat.rsplit_once(')').unwrap().1;
    let switches = status.lines().filter(|line| line.contains("ctxt_switches"));
    [
        number(&read("schedstat"), 0),
        number(after_name, 7) + number(after_name, 9),
        switches.map(|line| number(line, 1)).sum(),
    ]
}

#[inline(never)]
fn count_myself(pages: usize) {
    for _ in 0..ROUNDS {
        let mut memory = MmapMut::map_anon(pages * STRIDE).unwrap();
        _ = memory.advise(Advice::NoHugePage);
        let _span = trace_span!(count, round, pages);
        for page in memory.chunks_mut(STRIDE) {
            page[0] = 1;
            std::hint::black_box(page);
        }
        std::thread::sleep(std::time::Duration::from_micros(50));
    }
    let before = kernel_totals();
    trace_mark!(count, last);
    let after = kernel_totals();
    println!(r#"{{"tid":{},"before":{before:?},"after":{after:?}}}"#, gettid());
}

fn main() {
    let mut one = CpuSet::new();
    one.set(sched_getcpu().unwrap()).unwrap();
    sched_setaffinity(Pid::from_raw(0), &one).unwrap();
    std::thread::scope(|scope| {
        (1..=THREADS).for_each(|pages| _ = scope.spawn(move || count_myself(pages)));
    });
}
