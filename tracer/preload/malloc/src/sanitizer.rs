//! A sanitizer's allocator, which tells us of its blocks through hooks.
//!
//! Preloading our `malloc` is not enough under a sanitizer. If its runtime is linked into the
//! executable, its `malloc` is found before ours. If it is a library, it serves `new` and `strdup`
//! without calling `malloc` at all.

use std::ffi::c_void;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ust::trace_mark;

static REPORTS_BLOCKS: AtomicBool = AtomicBool::new(false);

// After the tracer's constructors, whose own allocations the hooks would take for the program's.
#[used]
#[unsafe(link_section = ".init_array")]
static AFTER_THE_TRACER: extern "C" fn() = {
    extern "C" fn run() {
        REPORTS_BLOCKS.store(ust::__private::watch_sanitizer_heap(on_allocate, on_free), Relaxed);
    }
    run
};

/// Whether the hooks record every block, so that nothing else must.
#[inline(always)]
pub fn reports_blocks() -> bool {
    REPORTS_BLOCKS.load(Relaxed)
}

/// The hook is not told which function the program called, nor from where.
extern "C" fn on_allocate(ptr: *mut c_void, size: usize) {
    trace_mark!(ust, malloc, size, ptr, caller = std::ptr::null::<c_void>());
}

extern "C" fn on_free(ptr: *mut c_void) {
    trace_mark!(ust, free, ptr);
}
