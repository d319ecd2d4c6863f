//! The place that a program tests, and calls through.

use std::ffi::{CStr, c_char};
use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicPtr};

/// `struct lttng_ust_tracepoint_probe`. A list of them ends with a `function` of 0.
#[repr(C)]
pub struct Probe {
    pub function: usize,
    pub data: *const (),
}

/// `struct lttng_ust_tracepoint`.
#[repr(C)]
pub struct Tracepoint {
    size: u32,
    provider: *const c_char,
    event: *const c_char,
    /// While it is 0, the program does not even evaluate the arguments. It is in the program's private
    /// memory, where no controller can store.
    state: AtomicI32,
    probes: AtomicPtr<Probe>,
    provider_reference: *const (),
    signature: *const c_char,
}

// SAFETY: only the atomics ever change, and the texts are constants.
unsafe impl Sync for Tracepoint {}

impl Tracepoint {
    /// For a tracepoint whose callers use only its state.
    pub const fn unnamed() -> Self {
        Self {
            size: size_of::<Self>() as u32,
            provider: c"".as_ptr(),
            event: c"".as_ptr(),
            state: AtomicI32::new(0),
            probes: AtomicPtr::new(ptr::null_mut()),
            provider_reference: ptr::null(),
            signature: c"".as_ptr(),
        }
    }

    /// `provider/event`, and the types and names of its arguments.
    pub fn name_and_signature(&self) -> (String, String) {
        // SAFETY: each is a C string that lives as long as the tracepoint.
        let [provider, event, signature] = [self.provider, self.event, self.signature]
            .map(|text| unsafe { CStr::from_ptr(text) }.to_string_lossy());
        (format!("{provider}/{event}"), signature.into_owned())
    }

    pub fn set_state(&self, is_on: bool) {
        self.state.store(is_on.into(), Relaxed);
    }

    /// Null turns it off.
    pub fn connect(&self, probes: *const Probe) {
        // Release, with the caller's `rcu_dereference`.
        self.probes.store(probes.cast_mut(), Release);
        self.set_state(!probes.is_null());
    }
}
