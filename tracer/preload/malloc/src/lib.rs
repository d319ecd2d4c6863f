//! `malloc` and its relatives, recorded. `ustctl record --malloc` preloads them ahead of the
//! program's allocator, which still does the work.
//!
//! A block is recorded after it is allocated and before it is freed, so a trace shows one owner
//! for an address at a time, whichever threads pass it on. `realloc` does both in one call, and is
//! recorded after it.

#![allow(clippy::missing_safety_doc, reason = "each has the contract of libc's function")]

mod next;
mod own;
mod sanitizer;

use std::ffi::{c_int, c_void};

use ust::trace_mark;

// The program's `vfork` children run these hooks too.
#[used]
#[unsafe(link_section = ".init_array.00095")]
static BEFORE_THE_TRACER: extern "C" fn() = {
    extern "C" fn run() {
        ust::__private::avoid_rseq();
    }
    run
};

/// Functions that give a block, or null, and are recorded with their arguments.
macro_rules! allocating {
    ($($name:ident($($argument:ident: $type:ty),+);)+) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: $type),+) -> *mut c_void {
            // SAFETY: the caller keeps the same contract.
            let ptr = unsafe { next::$name($($argument),+) };
            if !sanitizer::reports_blocks() {
                trace_mark!(ust, $name, $($argument,)+ ptr);
            }
            ptr
        }
    )+};
}

allocating! {
    malloc(size: usize);
    calloc(nmemb: usize, size: usize);
    realloc(in_ptr: *mut c_void, size: usize);
    memalign(alignment: usize, size: usize);
    aligned_alloc(alignment: usize, size: usize);
    valloc(size: usize);
    pvalloc(size: usize);
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn posix_memalign(
    out: *mut *mut c_void,
    alignment: usize,
    size: usize,
) -> c_int {
    // SAFETY: the caller keeps the same contract, by which a success has filled `out`.
    let (result, ptr) = unsafe {
        let result = next::posix_memalign(out, alignment, size);
        (result, if result == 0 { out.read() } else { std::ptr::null_mut() })
    };
    if !sanitizer::reports_blocks() {
        trace_mark!(ust, posix_memalign, alignment, size, ptr, result);
    }
    result
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn free(ptr: *mut c_void) {
    if !sanitizer::reports_blocks() {
        trace_mark!(ust, free, ptr);
    }
    // SAFETY: the caller keeps the same contract.
    unsafe { next::free(ptr) }
}
