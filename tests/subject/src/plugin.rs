//! A library with markers, for the tests to load and to link.

#[unsafe(no_mangle)]
pub extern "C" fn plugin_hit(n: u64) {
    let _span = ust::trace_span!(plugin, call);
    ust::trace_mark!(plugin, hit, n);
}
