//! A loop that should tick every 10 ms, and overruns when other processes compete for its CPU.
//! `ustctl diff` explains it from one trace of each state.
//!
//! ```sh
//! ustctl record --sched -o good -- target/release/examples/overrun
//! ustctl record --sched -o bad -- target/release/examples/overrun 4    # with 4 competitors
//! ustctl diff good bad
//! ```

use std::error::Error;
use std::io;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use ust::{trace_mark, trace_span};

const PERIOD: Duration = Duration::from_millis(10);
/// The CPU time that each tick needs.
const WORK: Duration = Duration::from_millis(4);
const RUN_TIME: Duration = Duration::from_secs(2);
/// Waits for the end of its input, then spins for as long as this process lives.
const COMPETITOR: &str = "read line; while kill -0 $PPID; do :; done 2>&-";

fn main() -> Result<(), Box<dyn Error>> {
    let count: u32 = std::env::args().nth(1).map_or(Ok(0), |text| text.parse())?;
    stay_on_this_cpu()?;
    let spawn = |_| Command::new("sh").args(["-c", COMPETITOR]).stdin(Stdio::piped()).spawn();
    let mut competitors = (0..count).map(spawn).collect::<io::Result<Vec<_>>>()?;
    // They start together, so that the first do not hold up the spawning of the rest.
    competitors.iter_mut().for_each(|competitor| competitor.stdin = None);

    let (start, mut due) = (Instant::now(), Instant::now());
    while start.elapsed() < RUN_TIME {
        trace_mark!(control, tick);
        solve();
        due += PERIOD;
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
    }

    competitors.iter_mut().try_for_each(Child::kill)?;
    for mut competitor in competitors {
        competitor.wait()?;
    }
    Ok(())
}

fn solve() {
    let _solve = trace_span!(control, solve);
    let done = cpu_time() + WORK;
    while cpu_time() < done {
        (0..1000).for_each(|step| _ = std::hint::black_box(step));
    }
}

fn cpu_time() -> Duration {
    let mut time = libc::timespec::default();
    // SAFETY: `time` is a valid place for the result.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Children inherit this, so they compete however many CPUs the machine has.
fn stay_on_this_cpu() -> io::Result<()> {
    // SAFETY: all zeros are an empty set, and the size given is the set's own.
    let status = unsafe {
        let mut set = std::mem::zeroed();
        libc::CPU_SET(libc::sched_getcpu().max(0) as usize, &mut set);
        libc::sched_setaffinity(0, size_of_val(&set), &set)
    };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
