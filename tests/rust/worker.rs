//! A library with markers, which is built against one version of the tracer or another.

pub fn work(version: &str) {
    let _job = ust::trace_span!(job, run, version);
    for n in 0..100_u32 {
        ust::trace_mark!(job, step, "version %s n %u", version, n);
    }
}

/// Nothing calls it.
#[inline(never)]
pub fn never_called(n: u32) {
    ust::trace_mark!(job, unused, n);
}
