//! Lets a C program cancel a thread, or exit it from a signal handler, while it is in a marker.
//!
//! glibc ends such a thread by a *forced unwind*, which may begin at any instruction. For each
//! frame, the unwinder asks the *personality routine* of its language what to do, and Rust's aborts
//! the process unless the frame is at a call that may panic. The tracer bears being left at any
//! instruction, as by `siglongjmp`, so this routine tells a forced unwind to pass its frames by.
//!
//! Compilers reach the routine through a weak pointer, `DW.ref.rust_eh_personality`, which the
//! definition here overrides. It needs a crate of its own, since no object file can have both.

#![no_std]

use core::ffi::{c_int, c_void};

const FORCED_UNWIND: c_int = 8;
const CONTINUE_UNWINDING: c_int = 8;

type Personality = unsafe extern "C" fn(c_int, c_int, u64, *mut c_void, *mut c_void) -> c_int;

unsafe extern "C" {
    fn rust_eh_personality(
        version: c_int,
        actions: c_int,
        class: u64,
        exception: *mut c_void,
        frame: *mut c_void,
    ) -> c_int;

    #[link_name = "ust_personality"]
    safe static PERSONALITY: Personality;
}

unsafe extern "C" fn personality(
    version: c_int,
    actions: c_int,
    class: u64,
    exception: *mut c_void,
    frame: *mut c_void,
) -> c_int {
    if actions & FORCED_UNWIND != 0 {
        return CONTINUE_UNWINDING;
    }
    // SAFETY: these are the unwinder's own arguments.
    unsafe { rust_eh_personality(version, actions, class, exception, frame) }
}

core::arch::global_asm!(
    ".pushsection .data.rel.ro.ust_personality, \"aw\"",
    ".balign 8",
    ".globl DW.ref.rust_eh_personality, ust_personality",
    ".hidden DW.ref.rust_eh_personality, ust_personality",
    "DW.ref.rust_eh_personality:",
    "ust_personality: .dc.a {}",
    ".popsection",
    sym personality,
);

/// Call this from code that is always linked: a linker takes from a static library only what is
/// referred to.
#[inline(always)]
pub fn link() {
    core::hint::black_box(&PERSONALITY);
}
