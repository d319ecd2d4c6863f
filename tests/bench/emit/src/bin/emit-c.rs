//! The workload for `libust.so`. The loop is in `c/ust.c`.

use workload::{Job, Payload};

unsafe extern "C" {
    safe fn emit_pairs(first: u64, end: u64);
}

fn main() {
    let job = Job::from_arguments();
    assert_eq!(job.payload, Payload::Pair);
    workload::perform(job, |numbers| emit_pairs(numbers.start, numbers.end));
}
