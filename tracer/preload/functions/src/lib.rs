//! The hooks that `-finstrument-functions` calls. `ustctl record --functions` preloads them ahead
//! of libc's, which do nothing.

use std::ffi::c_void;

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

/// `call_site` is where `addr` will return to.
#[unsafe(no_mangle)]
pub extern "C" fn __cyg_profile_func_enter(addr: *const c_void, call_site: *const c_void) {
    trace_mark!(ust, func_entry, addr, call_site);
}

#[unsafe(no_mangle)]
pub extern "C" fn __cyg_profile_func_exit(addr: *const c_void, _call_site: *const c_void) {
    trace_mark!(ust, func_exit, addr);
}
