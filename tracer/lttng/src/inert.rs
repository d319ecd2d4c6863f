//! The other symbols of LTTng-UST's libraries, which programs and LTTng's helpers may link. They tell
//! LTTng of forks, credentials, descriptors and clocks, none of which this tracer needs to hear of.

use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};

/// Each ignores its arguments, which C's calling convention allows.
macro_rules! returning {
    ($result:expr => $($name:ident)+) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> c_int {
            $result
        }
    )+};
}

returning! { 0 =>
    init_usterr lttng_ust_common_alloc_tls lttng_ust_common_ctor lttng_ust_libc_wrapper_malloc_ctor
    lttng_ust_tp_init lttng_ust_tp_exit lttng_ust_tp_probe_prune_release_queue
    lttng_ust_before_fork lttng_ust_after_fork_parent lttng_ust_after_fork_child
    lttng_ust_urcu_before_fork lttng_ust_urcu_after_fork_parent lttng_ust_urcu_after_fork_child
    lttng_ust_after_setns lttng_ust_after_unshare
    lttng_ust_after_setuid lttng_ust_after_seteuid lttng_ust_after_setreuid lttng_ust_after_setresuid
    lttng_ust_after_setgid lttng_ust_after_setegid lttng_ust_after_setregid lttng_ust_after_setresgid
    lttng_ust_context_procname_reset lttng_ust_context_provider_unregister lttng_ust_dl_update
    lttng_ust_cancelstate_disable_push lttng_ust_cancelstate_disable_pop
    lttng_ust_lock_fd_tracker lttng_ust_unlock_fd_tracker lttng_ust_delete_fd_from_tracker
    lttng_ust_urcu_synchronize_rcu lttng_ust_tp_disable_destructors
}

// 0 tells a module not to `dlclose` this library, which stays anyway.
returning! { 0 => lttng_ust_tp_get_destructors_state }

// A program's own probes, clocks and CPU numbers are not supported, and nor is the ABI before 2.13.
returning! { -libc::ENOSYS =>
    lttng_ust_tracepoint_provider_register lttng_ust_tracepoint_provider_unregister
    lttng_ust_tp_probe_register_queue_release lttng_ust_tp_probe_unregister_queue_release
    lttng_ust_enable_trace_clock_override lttng_ust_getcpu_override
    lttng_ust_trace_clock_get_description_cb lttng_ust_trace_clock_set_description_cb
    lttng_ust_trace_clock_get_freq_cb lttng_ust_trace_clock_set_freq_cb
    lttng_ust_trace_clock_get_name_cb lttng_ust_trace_clock_set_name_cb
    lttng_ust_trace_clock_get_read64_cb lttng_ust_trace_clock_set_read64_cb
    lttng_ust_trace_clock_get_uuid_cb lttng_ust_trace_clock_set_uuid_cb
    tracepoint_register_lib
}

#[unsafe(export_name = "lttng_ust_loaded")]
static IS_LOADED: c_int = 1;
#[unsafe(export_name = "lttng_ust_trace_clock")]
static OTHER_CLOCK: usize = 0;
#[unsafe(export_name = "lttng_ust_get_cpu_sym")]
static GET_CPU: unsafe extern "C" fn() -> c_int = libc::sched_getcpu;

/// The result is a handle, which must not be null.
#[unsafe(no_mangle)]
extern "C" fn lttng_ust_context_provider_register(provider: *mut c_void) -> *mut c_void {
    provider
}

#[unsafe(no_mangle)]
extern "C" fn lttng_ust_strerror() -> *const c_char {
    c"ust has taken the place of LTTng-UST".as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn lttng_ust_add_fd_to_tracker(descriptor: c_int) -> c_int {
    descriptor
}

#[unsafe(no_mangle)]
extern "C" fn lttng_ust_safe_close_fd(
    descriptor: c_int,
    close: extern "C" fn(c_int) -> c_int,
) -> c_int {
    close(descriptor)
}

#[unsafe(no_mangle)]
extern "C" fn lttng_ust_safe_fclose_stream(
    stream: *mut c_void,
    close: extern "C" fn(*mut c_void) -> c_int,
) -> c_int {
    close(stream)
}

#[unsafe(no_mangle)]
extern "C" fn lttng_ust_safe_closefrom_fd(
    first: c_int,
    close: extern "C" fn(c_int) -> c_int,
) -> c_int {
    // SAFETY: any key may be asked for.
    let limit = unsafe { libc::sysconf(libc::_SC_OPEN_MAX) };
    for descriptor in first..limit.try_into().unwrap_or(c_int::MAX) {
        close(descriptor);
    }
    0
}

/// The caller has loaded the pointer already.
#[unsafe(no_mangle)]
extern "C" fn lttng_ust_tp_rcu_dereference_sym(pointer: *mut c_void) -> *mut c_void {
    // With the store in `Tracepoint::connect`.
    std::sync::atomic::fence(Acquire);
    pointer
}

#[unsafe(no_mangle)]
extern "C" fn lttng_ust_rcu_dereference_sym(pointer: *mut c_void) -> *mut c_void {
    // With the three functions below.
    std::sync::atomic::fence(Acquire);
    pointer
}

#[unsafe(no_mangle)]
extern "C" fn lttng_ust_rcu_set_pointer_sym(
    place: &AtomicPtr<c_void>,
    new: *mut c_void,
) -> *mut c_void {
    place.store(new, Release);
    new
}

#[unsafe(no_mangle)]
extern "C" fn lttng_ust_rcu_xchg_pointer_sym(
    place: &AtomicPtr<c_void>,
    new: *mut c_void,
) -> *mut c_void {
    place.swap(new, SeqCst)
}

#[unsafe(no_mangle)]
extern "C" fn lttng_ust_rcu_cmpxchg_pointer_sym(
    place: &AtomicPtr<c_void>,
    old: *mut c_void,
    new: *mut c_void,
) -> *mut c_void {
    place.compare_exchange(old, new, SeqCst, SeqCst).unwrap_or_else(|found| found)
}
