//! Takes the place of LTTng-UST's three libraries, so that a program which was built for them records
//! its tracepoints as markers. The loader finds this one file under all three names.
//!
//! A program has *tracepoints*, the places that it tests and calls, and *providers*, which describe
//! each event and have a *probe* function that writes its fields. Either may come first, in any module.
//!
//! - `registry` connects each tracepoint to its provider's probe.
//! - `event` is what a probe is given, and `payload` gathers what it writes.
//! - `grace` lets a provider be unloaded while threads are in its probes.
//! - `logging` is `tracef` and `tracelog`, and `inert` is the rest of the symbols.

mod event;
mod grace;
mod inert;
mod logging;
mod payload;
mod registry;
mod tracepoint;

use std::ffi::c_int;
use std::ptr::NonNull;
use std::slice;

use self::tracepoint::Tracepoint;

/// After the tracer's own constructor, and before those of the modules that link this library.
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = construct;

extern "C" fn construct() {
    ust_cancel::link();
    grace::start();
    registry::start();
    logging::start();
}

/// Adds a provider. It aborts its program on a null result, so even a refusal gives another.
///
/// # Safety
/// `provider` is a `struct lttng_ust_probe_desc`, which stays until it is unregistered.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lttng_ust_probe_register(provider: NonNull<u8>) -> NonNull<u8> {
    // SAFETY: as the caller vouches.
    unsafe { registry::add_provider(provider.as_ptr().expose_provenance()) };
    provider
}

/// Returns once no thread is in the provider's probes.
#[unsafe(no_mangle)]
pub extern "C" fn lttng_ust_probe_unregister(provider: *const u8) {
    registry::remove_provider(provider.addr());
}

/// Adds the tracepoints of an executable or library.
///
/// # Safety
/// There are `count` pointers, which stay with their tracepoints until they are unregistered.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lttng_ust_tracepoint_module_register(
    first: *const Option<&'static Tracepoint>,
    count: c_int,
) -> c_int {
    if count > 0 {
        // SAFETY: as the caller vouches.
        registry::add_module(unsafe { slice::from_raw_parts(first, count as usize) });
    }
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn lttng_ust_tracepoint_module_unregister(first: *const u8) -> c_int {
    registry::remove_module(first.addr());
    0
}
