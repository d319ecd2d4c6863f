//! `idle`, without its markers and without the tracer.

fn main() {
    std::hint::black_box(workload::fork_on_request());
}
