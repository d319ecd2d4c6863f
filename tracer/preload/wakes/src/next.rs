//! The functions that the program would have called without this library.

#![allow(non_upper_case_globals, reason = "each is named after its function")]

use std::ffi::{CStr, c_int, c_long, c_void};
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

pub struct Next {
    name: &'static CStr,
    /// Where glibc has an older function of this name too, the version of today's. Before 2.36,
    /// `dlsym` gives the older one.
    version: Option<&'static CStr>,
    /// Relaxed: it leads to code, which the loader has mapped before any of this runs.
    found: AtomicPtr<c_void>,
}

pub static pthread_cond_signal: Next = Next::new(c"pthread_cond_signal", Some(c"GLIBC_2.3.2"));
pub static pthread_cond_broadcast: Next =
    Next::new(c"pthread_cond_broadcast", Some(c"GLIBC_2.3.2"));
pub static pthread_rwlock_unlock: Next = Next::new(c"pthread_rwlock_unlock", None);
pub static sem_post: Next = Next::new(c"sem_post", Some(c"GLIBC_2.1"));
static SYSCALL: Next = Next::new(c"syscall", None);

/// So that `dlsym` never runs later, in a signal handler or to clear the program's `dlerror`.
pub fn look_up_all() {
    for next in
        [&SYSCALL, &pthread_cond_signal, &pthread_cond_broadcast, &pthread_rwlock_unlock, &sem_post]
    {
        next.get();
    }
}

impl Next {
    const fn new(name: &'static CStr, version: Option<&'static CStr>) -> Self {
        Self { name, version, found: AtomicPtr::new(ptr::null_mut()) }
    }

    fn get(&self) -> *mut c_void {
        if self.found.load(Relaxed).is_null() {
            self.found.store(self.look_up(), Relaxed);
        }
        self.found.load(Relaxed)
    }

    #[cold]
    fn look_up(&self) -> *mut c_void {
        let name = self.name.as_ptr();
        // SAFETY: the strings end with a NUL, and `errno` is this thread's.
        unsafe {
            let errno = *libc::__errno_location();
            let versioned = self.version.map(|it| libc::dlvsym(libc::RTLD_NEXT, name, it.as_ptr()));
            // A success also clears the error that a missing version has left for `dlerror`.
            let plain = libc::dlsym(libc::RTLD_NEXT, name);
            *libc::__errno_location() = errno;
            versioned.filter(|function| !function.is_null()).unwrap_or(plain)
        }
    }

    /// # Safety
    /// As for libc's function, which takes one pointer.
    pub unsafe fn call(&self, object: *mut c_void) -> c_int {
        type Function = unsafe extern "C" fn(*mut c_void) -> c_int;
        // SAFETY: a function of this name has this signature, and the caller vouches for the rest.
        unsafe {
            let function = std::mem::transmute::<*mut c_void, Option<Function>>(self.get());
            function.map_or(libc::ENOSYS, |function| function(object))
        }
    }
}

/// An allocator may call this as it starts, when `dlsym` would call the allocator. So until the
/// constructor has run, it goes straight to the kernel.
///
/// # Safety
/// As for libc's.
pub unsafe fn syscall(number: c_long, [a, b, c, d, e, f]: [usize; 6]) -> c_long {
    type Function = unsafe extern "C-unwind" fn(c_long, ...) -> c_long;
    let found = SYSCALL.found.load(Relaxed);
    // SAFETY: libc's function has this signature, the caller vouches for the arguments, and `errno`
    // is this thread's.
    unsafe {
        if let Some(function) = std::mem::transmute::<*mut c_void, Option<Function>>(found) {
            return function(number, a, b, c, d, e, f);
        }
        match syscalls::raw::syscall6(number as usize, a, b, c, d, e, f) as c_long {
            failure @ -4095..0 => {
                *libc::__errno_location() = -failure as c_int;
                -1
            }
            result => result,
        }
    }
}
