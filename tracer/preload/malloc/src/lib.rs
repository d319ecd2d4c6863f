//! `malloc` and its relatives, recorded. `ustctl record --malloc` preloads them ahead of the
//! program's allocator, which still does the work.
//!
//! A block is recorded after it is allocated and before it is freed, so a trace shows one owner
//! for an address at a time, whichever threads pass it on. `realloc` does both in one call, and is
//! recorded after it.

#![allow(clippy::missing_safety_doc, reason = "each has the contract of libc's function")]

mod caller;
mod next;
mod own;
mod sanitizer;

use std::ffi::{c_int, c_void};

use ust::trace_mark;
use ust_hooks::{Caller, constructor, export_with_caller};

constructor!(caller::start);

/// Functions that give a block, or null, and are recorded with their arguments. Each is padded to
/// the three words that `export_with_caller` passes.
macro_rules! allocating {
    ($($name:ident($($argument:ident: $type:ty),+; $($padding:tt),+);)+) => {$(
        mod $name {
            use super::*;

            export_with_caller!($name => record);

            unsafe extern "C" fn record($($argument: $type,)+ $($padding: usize,)+ from: &Caller) -> *mut c_void {
                // SAFETY: the caller keeps the same contract.
                let ptr = unsafe { next::$name($($argument),+) };
                if !sanitizer::reports_blocks() {
                    trace_mark!(ust, $name, $($argument,)+ ptr, caller = caller::find(from));
                }
                ptr
            }
        }
    )+};
}

allocating! {
    malloc(size: usize; _, _);
    calloc(nmemb: usize, size: usize; _);
    realloc(in_ptr: *mut c_void, size: usize; _);
    memalign(alignment: usize, size: usize; _);
    aligned_alloc(alignment: usize, size: usize; _);
    valloc(size: usize; _, _);
    pvalloc(size: usize; _, _);
}

export_with_caller!(posix_memalign => record_posix_memalign);

unsafe extern "C" fn record_posix_memalign(
    out: *mut *mut c_void,
    alignment: usize,
    size: usize,
    from: &Caller,
) -> c_int {
    // SAFETY: the caller keeps the same contract, by which a success has filled `out`.
    let (result, ptr) = unsafe {
        let result = next::posix_memalign(out, alignment, size);
        (result, if result == 0 { out.read() } else { std::ptr::null_mut() })
    };
    if !sanitizer::reports_blocks() {
        trace_mark!(ust, posix_memalign, alignment, size, ptr, result, caller = caller::find(from));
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
