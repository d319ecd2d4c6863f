//! Times `fork`, in a program that otherwise only waits.

use std::io::stdin;
use std::time::Instant;

use nix::libc::_exit;
use nix::sys::wait::wait;
use nix::unistd::{ForkResult, fork};

use crate::{Job, Report};

/// For each line of input, forks a child for each turn of the job. Returns the number of lines.
pub fn fork_on_request() -> usize {
    println!();
    let mut requests = 0;
    for _ in stdin().lines() {
        let (turns, began) = (Job::from_arguments().turns, Instant::now());
        for _ in 0..turns {
            // SAFETY: the program has one thread, and the child only exits.
            match unsafe { fork() }.expect("there is room for a child") {
                // SAFETY: it may be called at any time.
                ForkResult::Child => unsafe { _exit(0) },
                ForkResult::Parent { .. } => _ = wait(),
            }
        }
        let wall_ns = began.elapsed().as_nanos() as f64 / turns as f64;
        println!("{}", Report { wall_ns, ..Report::default() });
        requests += 1;
    }
    requests
}
