//! The system calls of the tracer. Any of them may fail, and none may be noticed by the program.
//!
//! What a call is to fill starts as zeros: MemorySanitizer does not know of every call that writes.

mod descriptor;
mod mapping;

use std::ffi::{CStr, c_char, c_int};
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU32;
use std::time::Duration;

// musl's offsets are 64 bits wide everywhere, and it has no separate names for the calls.
#[cfg(not(target_env = "gnu"))]
use libc::{fallocate, fstat, ftruncate, getrlimit, lseek, mmap, pread, pwrite, stat};
#[cfg(target_env = "gnu")]
use libc::{
    fallocate64 as fallocate, fstat64 as fstat, ftruncate64 as ftruncate, getrlimit64 as getrlimit,
    lseek64 as lseek, mmap64 as mmap, pread64 as pread, pwrite64 as pwrite, stat64 as stat,
};

pub use self::descriptor::{Descriptor, close};
pub use self::mapping::Mapping;
use super::checkers::CheckersPaused;

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, old: *mut c_int) -> c_int;
    fn secure_getenv(name: *const c_char) -> *const c_char;
}

const CANCEL_DISABLE: c_int = 1;

/// Puts `errno` back when it is dropped.
pub struct KeepErrno {
    place: *mut c_int,
    saved: c_int,
}

impl KeepErrno {
    #[inline]
    #[allow(clippy::new_without_default, reason = "making one has an effect")]
    pub fn new() -> Self {
        // SAFETY: libc gives a valid pointer to this thread's `errno`.
        unsafe {
            let place = libc::__errno_location();
            Self { place, saved: *place }
        }
    }
}

impl Drop for KeepErrno {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the guard holds a raw pointer, so it is still on the thread that made it.
        unsafe { *self.place = self.saved };
    }
}

pub fn errno() -> c_int {
    KeepErrno::new().saved
}

/// While it lives, the thread is neither cancelled nor interrupted by a signal handler, nor
/// reported by the program's checkers. Afterwards `errno` is as it was.
pub struct NoInterruptions {
    signals: Option<libc::sigset_t>,
    cancel_state: c_int,
    _paused: CheckersPaused,
    _errno: KeepErrno,
}

impl NoInterruptions {
    #[allow(clippy::new_without_default, reason = "making one has an effect")]
    pub fn new() -> Self {
        let (errno, mut cancel_state) = (KeepErrno::new(), 0);
        let paused = CheckersPaused::begin();
        // SAFETY: zeros are a valid signal set, and every pointer is to a live local.
        let signals = unsafe {
            pthread_setcancelstate(CANCEL_DISABLE, &mut cancel_state);
            let (mut blocked, mut old) = std::mem::zeroed();
            libc::sigfillset(&mut blocked);
            // Faults stay unblocked: the kernel kills a thread that causes one while it is blocked.
            for signal in [libc::SIGSYS, libc::SIGSEGV, libc::SIGBUS, libc::SIGTRAP] {
                libc::sigdelset(&mut blocked, signal);
            }
            (libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut old) == 0).then_some(old)
        };
        Self { signals, cancel_state, _paused: paused, _errno: errno }
    }
}

impl Drop for NoInterruptions {
    fn drop(&mut self) {
        // SAFETY: both calls restore what `new` saved.
        unsafe {
            if let Some(signals) = &self.signals {
                libc::pthread_sigmask(libc::SIG_SETMASK, signals, ptr::null_mut());
            }
            pthread_setcancelstate(self.cancel_state, ptr::null_mut());
        }
    }
}

/// A variable's value, unless it is empty or the program is setuid.
pub fn variable(name: &CStr) -> Option<Vec<u8>> {
    // SAFETY: the result is null or a C string, which is copied at once.
    let value = unsafe { CStr::from_ptr(secure_getenv(name.as_ptr()).as_ref()?) };
    (!value.is_empty()).then(|| value.to_bytes().to_vec())
}

/// Whether a variable is set to anything but `0`.
pub fn switch(name: &CStr) -> bool {
    variable(name).is_some_and(|value| value != b"0")
}

#[inline]
pub fn clock_ns(clock: libc::clockid_t) -> u64 {
    let _errno = KeepErrno::new();
    let mut now = MaybeUninit::<libc::timespec>::zeroed();
    // SAFETY: the pointer is to a live local, which stays zero if the call fails.
    let now = unsafe {
        libc::clock_gettime(clock, now.as_mut_ptr());
        now.assume_init()
    };
    (now.tv_sec as u64).wrapping_mul(1_000_000_000).wrapping_add(now.tv_nsec as u64)
}

/// Seconds since the epoch, which no time namespace changes.
#[inline]
pub fn wall_clock_s() -> u64 {
    clock_ns(libc::CLOCK_REALTIME_COARSE) / 1_000_000_000
}

/// The thread's CPU, or `u32::MAX`.
#[inline]
pub fn cpu() -> u32 {
    let _errno = KeepErrno::new();
    // SAFETY: it takes no arguments.
    unsafe { libc::sched_getcpu() as u32 }
}

/// The thread id that libc has cached. It is decoded from the id of the thread's CPU clock, which
/// libc gives without a system call.
#[inline]
pub fn tid() -> u32 {
    let mut clock = 0;
    // SAFETY: the thread is alive, and the pointer is to a live local.
    unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) };
    !(clock >> 3) as u32 & 0x3F_FFFF
}

pub fn pid() -> u32 {
    // SAFETY: it takes no arguments.
    unsafe { libc::getpid() as u32 }
}

/// False for a thread of this process that is alive, and if the kernel will not say.
pub fn has_thread_ended(tid: u32) -> bool {
    let _errno = KeepErrno::new();
    // SAFETY: it takes no pointers, and signal 0 is never delivered.
    let is_gone = |tid: u32| unsafe { libc::syscall(libc::SYS_tgkill, pid(), tid, 0) } != 0;
    is_gone(tid) && errno() == libc::ESRCH && !is_gone(self::tid())
}

pub fn uid() -> u32 {
    // SAFETY: it takes no arguments.
    unsafe { libc::geteuid() }
}

pub fn is_setuid() -> bool {
    // SAFETY: any key may be asked for.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

pub fn page_bytes() -> usize {
    // SAFETY: any key may be asked for.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
}

/// The longest file that can be made without a fatal `SIGXFSZ`.
pub fn file_size_limit() -> Option<u64> {
    limit_on(libc::RLIMIT_FSIZE as _)
}

/// How many bytes the process may lock.
pub fn locking_limit() -> Option<u64> {
    if uid() == 0 { Some(u64::MAX) } else { limit_on(libc::RLIMIT_MEMLOCK as _) }
}

pub fn descriptor_limit() -> Option<u64> {
    limit_on(libc::RLIMIT_NOFILE as _)
}

fn limit_on(resource: c_int) -> Option<u64> {
    let mut limit = MaybeUninit::zeroed();
    // SAFETY: the call fills the local if it succeeds.
    unsafe {
        (getrlimit(resource as _, limit.as_mut_ptr()) == 0).then(|| limit.assume_init().rlim_cur)
    }
}

fn status_of(path: &CStr) -> Option<stat> {
    let mut status = MaybeUninit::zeroed();
    // SAFETY: the call fills the local if it succeeds.
    unsafe { (stat(path.as_ptr(), status.as_mut_ptr()) == 0).then(|| status.assume_init()) }
}

pub fn inode_of(path: &CStr) -> Option<u64> {
    status_of(path).map(|status| status.st_ino)
}

/// One of `S_IFREG` and its relatives. A link is not followed.
pub fn own_file_type(path: &CStr) -> Option<libc::mode_t> {
    // SAFETY: the path is a C string, and the buffer has that length.
    let is_link = unsafe { libc::readlink(path.as_ptr(), [0].as_mut_ptr(), 1) } >= 0;
    if is_link { Some(libc::S_IFLNK) } else { Some(status_of(path)?.st_mode & libc::S_IFMT) }
}

/// Fails with an `errno`.
pub fn rename(from: &CStr, to: &CStr) -> Result<(), c_int> {
    // SAFETY: both paths are C strings.
    checked(unsafe { libc::rename(from.as_ptr(), to.as_ptr()) })
}

fn checked(status: c_int) -> Result<(), c_int> {
    if status == 0 { Ok(()) } else { Err(errno()) }
}

/// The machine's name, padded with zeros.
pub fn host_name() -> [u8; 64] {
    let mut name = [0; 64];
    // SAFETY: the call writes no more than it is told to.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len()) };
    name
}

/// Puts the start of a file at the front of `buffer`, and gives its length.
pub fn read_start(path: &CStr, buffer: &mut [u8]) -> Option<usize> {
    // SAFETY: the path is a C string.
    let number = unsafe { libc::open(path.as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC) };
    if number < 0 {
        return None;
    }
    // SAFETY: the call writes no more than it is told to.
    let len = unsafe { libc::read(number, buffer.as_mut_ptr().cast(), buffer.len()) };
    close(number);
    len.try_into().ok()
}

/// Puts the working directory at the front of `buffer`, and gives its length.
pub fn working_directory(buffer: &mut [u8]) -> Option<usize> {
    // SAFETY: the call writes no more than it is told to.
    NonNull::new(unsafe { libc::getcwd(buffer.as_mut_ptr().cast(), buffer.len()) })?;
    Some(CStr::from_bytes_until_nul(buffer).ok()?.count_bytes())
}

pub fn remove(path: &CStr) {
    // SAFETY: the path is a C string.
    unsafe { libc::unlink(path.as_ptr()) };
}

/// Sleeps while `word` is `expected`, for `timeout` at most.
pub fn futex_wait(word: &AtomicU32, expected: u32, timeout: Duration) {
    let _errno = KeepErrno::new();
    // The call's own `timespec`, whatever libc's `time_t` is.
    let timeout = [timeout.as_secs() as libc::c_long, timeout.subsec_nanos() as libc::c_long];
    // SAFETY: both pointers are valid for the call.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAIT, expected, &timeout) };
}

pub fn sleep(time: Duration) {
    futex_wait(&AtomicU32::new(0), 0, time);
}

pub fn futex_wake(word: &AtomicU32) {
    let _errno = KeepErrno::new();
    // SAFETY: the pointer is valid.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAKE, c_int::MAX) };
}

/// Whether `futex` works, which it does unless seccomp forbids it.
pub fn is_futex_allowed() -> bool {
    let (_errno, word) = (KeepErrno::new(), 0_u32);
    let wake = libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: the pointer is to a live local, on which nobody waits.
    unsafe { libc::syscall(libc::SYS_futex, &word, wake, 1) >= 0 }
}
