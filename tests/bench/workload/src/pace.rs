//! Runs a job's threads, and times them.

use std::arch::x86_64::{_mm_lfence, _rdtsc};
use std::hint::black_box;
use std::io::stdin;
use std::ops::Range;
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::time::ClockId;
use nix::unistd::Pid;

use crate::{Emit, Job, Report};

const THIS_THREAD: Pid = Pid::from_raw(0);
/// A longer turn counts as this long.
const LONGEST_TICKS: usize = 1 << 20;
const CACHE_LINE_BYTES: usize = 64;

/// The CPUs that this thread may run on.
pub fn cpus() -> Vec<usize> {
    let allowed = sched_getaffinity(THIS_THREAD).expect("a thread can read its affinity");
    (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)).collect()
}

/// Does the job when the benchmark says so, and returns when it is dismissed.
pub fn perform(job: Job, emit: Emit) {
    let (cpus, start) = (cpus(), Barrier::new(job.threads as usize));
    let ticks_per_ns = (job.rate > 0 || job.work_bytes > 0).then(calibrate);
    let work = |index: usize| {
        // Where threads outnumber CPUs, their migrations are part of what is measured.
        if job.threads as usize <= cpus.len() {
            pin(cpus[cpus.len() - 1 - index]);
        }
        emit(0..job.warm_up);
        start.wait();
        time(job, black_box(emit), ticks_per_ns)
    };

    on_request(|| {
        let reports: Vec<Report> = thread::scope(|scope| {
            let threads: Vec<_> =
                (0..job.threads as usize).map(|index| scope.spawn(move || work(index))).collect();
            threads.into_iter().map(|thread| thread.join().expect("no thread panics")).collect()
        });
        let cpu_ns = reports.iter().map(|report| report.cpu_ns).sum::<f64>() / job.threads as f64;
        Report { cpu_ns, ..reports[0] }
    });
}

/// As [`perform`], for one thread that also does each turn without its markers. The two take turns
/// in short blocks, so that a change in the machine's speed touches both alike.
pub fn compare(job: Job, marked: Emit, unmarked: Emit) {
    const BLOCK_TURNS: u64 = 500;
    pin(*cpus().last().expect("there is a CPU"));
    unmarked(0..BLOCK_TURNS);
    on_request(|| {
        let mut times = [Duration::ZERO; 2];
        for (block, first) in (0..job.turns).step_by(BLOCK_TURNS as usize).enumerate() {
            for side in [block % 2, 1 - block % 2] {
                let before = cpu_time();
                [marked, unmarked][side](first..job.turns.min(first + BLOCK_TURNS));
                times[side] += cpu_time() - before;
            }
        }
        let [cpu_ns, unmarked_ns] = times.map(|time| time.as_nanos() as f64 / job.turns as f64);
        Report { cpu_ns, unmarked_ns, ..Report::default() }
    });
}

fn on_request(work: impl FnOnce() -> Report) {
    println!();
    stdin().lines().next();
    println!("{}", work());
    stdin().lines().next();
}

/// With `ticks_per_ns`, each turn is timed by itself too.
fn time(job: Job, emit: Emit, ticks_per_ns: Option<f64>) -> Report {
    let numbers = job.warm_up..job.warm_up + job.turns;
    let (began, cpu_before) = (Instant::now(), cpu_time());
    let turn_ns = match ticks_per_ns {
        None => {
            emit(numbers);
            [0.0; 3]
        }
        Some(ticks_per_ns) => {
            let histogram = one_by_one(job, emit, numbers, ticks_per_ns);
            [0.5, 0.99, 0.999].map(|share| quantile(&histogram, share) as f64 / ticks_per_ns)
        }
    };
    let [cpu_ns, wall_ns] = [cpu_time() - cpu_before, began.elapsed()]
        .map(|time| time.as_nanos() as f64 / job.turns as f64);
    Report { cpu_ns, wall_ns, turn_ns, ..Report::default() }
}

/// Counts the turns that took each number of ticks. Each waits for the job's other work, and for its
/// place in a fixed schedule. After a delay it catches up, so the mean rate holds.
fn one_by_one(job: Job, emit: Emit, numbers: Range<u64>, ticks_per_ns: f64) -> Vec<u64> {
    let period_ticks = if job.rate == 0 { 0.0 } else { ticks_per_ns * 1e9 / job.rate as f64 };
    let mut histogram = vec![0; LONGEST_TICKS + 1];
    let mut memory = vec![0_u8; job.work_bytes as usize];
    let origin = ticks();
    for (turn, number) in numbers.enumerate() {
        for byte in black_box(&mut memory).iter_mut().step_by(CACHE_LINE_BYTES) {
            *byte = byte.wrapping_add(1);
        }
        let due = origin + (turn as f64 * period_ticks) as u64;
        let mut before = ticks();
        while before < due {
            before = ticks();
        }
        emit(number..number + 1);
        histogram[((ticks() - before) as usize).min(LONGEST_TICKS)] += 1;
    }
    histogram
}

fn quantile(histogram: &[u64], share: f64) -> usize {
    let rank = (histogram.iter().sum::<u64>() as f64 * share).ceil() as u64;
    let mut seen = 0;
    let reaches_rank = |count: &u64| {
        seen += count;
        seen >= rank
    };
    histogram.iter().position(reaches_rank).unwrap_or(LONGEST_TICKS)
}

/// The TSC, fenced so that what is timed neither starts early nor ends late.
fn ticks() -> u64 {
    // SAFETY: every x86-64 processor has both instructions, and they touch no memory.
    unsafe {
        _mm_lfence();
        let now = _rdtsc();
        _mm_lfence();
        now
    }
}

/// Ticks in a nanosecond.
fn calibrate() -> f64 {
    let (began, before) = (Instant::now(), ticks());
    thread::sleep(Duration::from_millis(50));
    (ticks() - before) as f64 / began.elapsed().as_nanos() as f64
}

fn cpu_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().expect("Linux has this clock").into()
}

fn pin(cpu: usize) {
    let mut set = CpuSet::new();
    set.set(cpu).and_then(|()| sched_setaffinity(THIS_THREAD, &set)).expect("the CPU is allowed");
}
