//! The workload for the rows on scale. It talks to the benchmark as `workload` describes.
//!
//! Each of the job's processes hits each of its markers `turns` times, and then stays, idle. Nothing
//! is timed.

use std::error::Error;
use std::io::{self, Read, Write};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::wait::wait;
use nix::unistd::{ForkResult, fork};
use ust::{Field, Marker, MarkerError, Value};
use workload::{Job, Report};

const ATTACH_TIMEOUT: Duration = Duration::from_secs(120);

fn main() -> Result<(), Box<dyn Error>> {
    let job = Job::from_arguments();
    let markers = (0..job.markers).map(marker).collect::<Result<Vec<_>, _>>()?;
    println!();
    io::stdin().lines().next();
    wait_for_recorder(&markers);

    // All begin together, when the first pipe is closed. Each writes a byte to the second when done.
    let (mut start_reader, start_writer) = io::pipe()?;
    let (mut done_reader, mut done_writer) = io::pipe()?;
    let is_parent = fork_children(job.processes - 1)?;
    drop(start_writer);
    start_reader.read_to_end(&mut Vec::new())?;
    for seq in 0..job.turns {
        for marker in &markers {
            marker.emit(&[Value::Unsigned(seq), Value::Unsigned(!seq)]);
        }
    }
    done_writer.write_all(&[0])?;
    drop(done_writer);

    if is_parent {
        done_reader.read_exact(&mut vec![0; job.processes as usize])?;
        println!("{}", Report::default());
    }
    io::stdin().lines().next();
    while wait().is_ok() {}
    Ok(())
}

fn marker(index: u64) -> Result<Marker, MarkerError> {
    let named = Marker::builder("many", &format!("event{index}"));
    named.field("seq", u64::TYPE).field("value", u64::TYPE).build()
}

fn wait_for_recorder(markers: &[Marker]) {
    let began = Instant::now();
    while !markers.iter().all(Marker::is_enabled) {
        assert!(began.elapsed() < ATTACH_TIMEOUT, "no recorder has enabled the markers");
        sleep(Duration::from_millis(10));
    }
}

/// Returns true in the parent, and false in each child.
fn fork_children(count: u64) -> nix::Result<bool> {
    for _ in 0..count {
        // SAFETY: this program has one thread.
        if let ForkResult::Child = unsafe { fork() }? {
            return Ok(false);
        }
        // These rows measure what it costs to hold processes, and not how fast they can join.
        sleep(Duration::from_millis(2));
    }
    Ok(true)
}
