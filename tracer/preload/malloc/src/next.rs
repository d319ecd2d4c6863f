//! The allocator that the program would have had without this library: libc's, or another's.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr};

/// The first call of any, which may come before any constructor, looks them all up. So `dlsym` never
/// runs again to clear the program's `dlerror`. If there is no such function, it gives the value
/// after `else`.
macro_rules! next {
    ($($name:ident($($argument:ident: $type:ty),+) -> $result:ty, else $failure:expr;)+) => {
        struct Found {
            $($name: AtomicPtr<c_void>,)+
        }

        // Relaxed: each leads to code, which the loader has mapped before any of this runs.
        static FOUND: Found = Found { $($name: AtomicPtr::new(ptr::null_mut()),)+ };

        /// `dlsym` may call the allocator, and copes if that fails. So a call from within it gets only what
        /// has been found. `pthread_create` allocates, so this ends before there is a second thread.
        #[cold]
        fn look_up_all() {
            static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
            if !HAS_BEGUN.swap(true, Relaxed) {
                $(FOUND.$name.store(look_up(concat!(stringify!($name), "\0")), Relaxed);)+
            }
        }

        $(
            /// # Safety
            /// As for libc's.
            #[inline(always)]
            pub unsafe fn $name($($argument: $type),+) -> $result {
                type Function = unsafe extern "C" fn($($type),+) -> $result;
                let found = || NonNull::new(FOUND.$name.load(Relaxed));
                match found().or_else(|| (look_up_all(), found()).1) {
                    // SAFETY: a function of this name has this signature, and the caller vouches for
                    // the arguments.
                    Some(found) => unsafe {
                        std::mem::transmute::<NonNull<c_void>, Function>(found)($($argument),+)
                    },
                    None => $failure,
                }
            }
        )+
    };
}

next! {
    free(block: *mut c_void) -> (), else ();
    malloc(size: usize) -> *mut c_void, else ptr::null_mut();
    calloc(count: usize, size: usize) -> *mut c_void, else ptr::null_mut();
    realloc(block: *mut c_void, size: usize) -> *mut c_void, else ptr::null_mut();
    memalign(alignment: usize, size: usize) -> *mut c_void, else ptr::null_mut();
    aligned_alloc(alignment: usize, size: usize) -> *mut c_void, else ptr::null_mut();
    valloc(size: usize) -> *mut c_void, else ptr::null_mut();
    pvalloc(size: usize) -> *mut c_void, else ptr::null_mut();
    posix_memalign(out: *mut *mut c_void, alignment: usize, size: usize) -> c_int, else libc::ENOMEM;
}

fn look_up(name: &str) -> *mut c_void {
    let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { return ptr::null_mut() };
    // SAFETY: the name ends with a NUL, and `errno` is this thread's.
    unsafe {
        let errno = *libc::__errno_location();
        let function = libc::dlsym(libc::RTLD_NEXT, name.as_ptr());
        *libc::__errno_location() = errno;
        function
    }
}
