//! Named places where a test can kill or stop a process. They exist only under
//! `--cfg ust_test_points`.
//!
//! `UST_TEST_POINT=NAME:N:SIGNAL` raises the signal the Nth time that the place is reached.

#[inline(always)]
pub fn reach(name: &'static str) {
    #[cfg(ust_test_points)]
    armed::reach(name);
    #[cfg(not(ust_test_points))]
    let _ = name;
}

#[cfg(ust_test_points)]
mod armed {
    use std::ffi::{CStr, c_char, c_int};
    use std::sync::atomic::{AtomicU32, Ordering};

    unsafe extern "C" {
        fn getenv(name: *const c_char) -> *const c_char;
        safe fn raise(signal: c_int) -> c_int;
    }

    static HITS: AtomicU32 = AtomicU32::new(0);

    pub fn reach(name: &str) {
        if let Some((nth, signal)) = setting(name)
            && HITS.fetch_add(1, Ordering::Relaxed) + 1 == nth
        {
            raise(signal);
        }
    }

    /// Allocates nothing, since writers reach their places from allocators and signal handlers.
    fn setting(name: &str) -> Option<(u32, c_int)> {
        // SAFETY: `getenv` gives null or a C string, and tests do not change their environment.
        let value = unsafe { CStr::from_ptr(getenv(c"UST_TEST_POINT".as_ptr()).as_ref()?) };
        let (nth, signal) =
            value.to_str().ok()?.strip_prefix(name)?.strip_prefix(':')?.split_once(':')?;
        Some((nth.parse().ok()?, signal.parse().ok()?))
    }
}
