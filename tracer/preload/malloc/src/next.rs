//! The allocator that the program would have had without this library: libc's, or another's.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicUsize};

/// Each is looked up at its first call, which may come before any constructor. If there is no such
/// function, it gives the value after `else`.
macro_rules! next {
    ($($name:ident($($argument:ident: $type:ty),+) -> $result:ty, else $failure:expr;)+) => {$(
        /// # Safety
        /// As for libc's.
        #[inline(always)]
        pub unsafe fn $name($($argument: $type),+) -> $result {
            type Function = unsafe extern "C" fn($($type),+) -> $result;
            // Relaxed: it leads to code, which the loader has mapped before any of this runs.
            static FOUND: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
            let name = concat!(stringify!($name), "\0");
            match NonNull::new(FOUND.load(Relaxed)).or_else(|| look_up(name, &FOUND)) {
                // SAFETY: a function of this name has this signature, and the caller vouches for
                // the arguments.
                Some(found) => unsafe {
                    std::mem::transmute::<NonNull<c_void>, Function>(found)($($argument),+)
                },
                None => $failure,
            }
        }
    )+};
}

next! {
    malloc(size: usize) -> *mut c_void, else ptr::null_mut();
    calloc(count: usize, size: usize) -> *mut c_void, else ptr::null_mut();
    realloc(block: *mut c_void, size: usize) -> *mut c_void, else ptr::null_mut();
    memalign(alignment: usize, size: usize) -> *mut c_void, else ptr::null_mut();
    aligned_alloc(alignment: usize, size: usize) -> *mut c_void, else ptr::null_mut();
    valloc(size: usize) -> *mut c_void, else ptr::null_mut();
    pvalloc(size: usize) -> *mut c_void, else ptr::null_mut();
    posix_memalign(out: *mut *mut c_void, alignment: usize, size: usize) -> c_int, else libc::ENOMEM;
    free(block: *mut c_void) -> (), else ();
}

/// Before glibc 2.34, a thread's first `dlsym` calls `calloc`, and manages without if that fails.
/// So a look-up within a look-up finds nothing, where it would recurse without end.
#[cold]
fn look_up(name: &str, found: &AtomicPtr<c_void>) -> Option<NonNull<c_void>> {
    // Relaxed: a thread only asks whether the value is its own. `pthread_create` calls `calloc`,
    // so that is found before there is a second thread to overwrite this.
    static LOOKING: AtomicUsize = AtomicUsize::new(0);
    let name = CStr::from_bytes_with_nul(name.as_bytes()).ok()?;
    // SAFETY: it has no preconditions.
    let thread = unsafe { libc::pthread_self() } as usize;
    let is_nested = LOOKING.swap(thread, Relaxed) == thread;
    if is_nested && name == c"calloc" {
        return None;
    }
    // SAFETY: the name ends with a NUL, and `errno` is this thread's.
    let function = unsafe {
        let errno = *libc::__errno_location();
        let function = libc::dlsym(libc::RTLD_NEXT, name.as_ptr());
        *libc::__errno_location() = errno;
        function
    };
    LOOKING.store(0, Relaxed);
    found.store(function, Relaxed);
    NonNull::new(function)
}
