//! The system calls of the tracer. Any of them may fail, and none may be noticed by the program.
//!
//! What a call is to fill starts as zeros: MemorySanitizer does not know of every call that writes.

use std::ffi::{CStr, c_char, c_int, c_void};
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

use super::checkers::{self, CheckersPaused};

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
    std::process::id()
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

pub fn inode_of(path: &CStr) -> Option<u64> {
    let mut status = MaybeUninit::zeroed();
    // SAFETY: the call fills the local if it succeeds.
    unsafe { (stat(path.as_ptr(), status.as_mut_ptr()) == 0).then(|| status.assume_init().st_ino) }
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

/// A descriptor that the tracer opened. The program may close it and reuse its number at any time,
/// so after set-up it is used only if [`Descriptor::is_ours`].
#[derive(Clone, Copy, Debug)]
pub struct Descriptor {
    pub number: c_int,
    device: u64,
    pub inode: u64,
}

impl Descriptor {
    pub fn memfd(name: &CStr) -> Option<Self> {
        // SAFETY: the name is a C string.
        Self::adopt(unsafe {
            libc::memfd_create(name.as_ptr(), libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING)
        })
    }

    pub fn create(path: &CStr) -> Option<Self> {
        let flags =
            libc::O_RDWR | libc::O_CREAT | libc::O_EXCL | libc::O_CLOEXEC | libc::O_LARGEFILE;
        // SAFETY: the path is a C string.
        Self::adopt(unsafe { libc::open(path.as_ptr(), flags, 0o600) })
    }

    pub fn open_folder(path: &CStr) -> Option<Self> {
        let flags = libc::O_RDONLY | libc::O_DIRECTORY | libc::O_CLOEXEC;
        // SAFETY: the path is a C string.
        Self::adopt(unsafe { libc::open(path.as_ptr(), flags) })
    }

    /// Opens a file in this folder for reading. It follows no link, and waits for no pipe.
    pub fn open_within(self, name: &CStr) -> Option<Self> {
        let careful = libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY;
        let flags = libc::O_RDONLY | libc::O_CLOEXEC | libc::O_LARGEFILE | careful;
        // SAFETY: the name is a C string.
        Self::adopt(unsafe { libc::openat(self.number, name.as_ptr(), flags) })
    }

    pub fn remove_within(self, name: &CStr) {
        // SAFETY: the name is a C string.
        unsafe { libc::unlinkat(self.number, name.as_ptr(), 0) };
    }

    /// As many of this folder's names from `position` on as fit in `buffer`, each with the position
    /// of the next. libc's `readdir` would allocate.
    pub fn list(self, position: u64, buffer: &mut [u8]) -> impl Iterator<Item = (&CStr, u64)> {
        // SAFETY: the call writes no more than it is told to.
        let len = unsafe {
            match lseek(self.number, position as i64, libc::SEEK_SET) {
                -1 => 0,
                _ => libc::syscall(
                    libc::SYS_getdents64,
                    self.number,
                    buffer.as_mut_ptr(),
                    buffer.len(),
                ),
            }
        };
        let mut rest = buffer.get(..len.max(0) as usize).unwrap_or_default();
        // Each is a `struct linux_dirent64`: inode, next position, length, type and name.
        std::iter::from_fn(move || {
            let next = u64::from_ne_bytes(*rest.get(8..)?.first_chunk()?);
            let len = u16::from_ne_bytes(*rest.get(16..)?.first_chunk()?);
            let entry = rest.split_off(..usize::from(len))?;
            Some((CStr::from_bytes_until_nul(entry.get(19..)?).ok()?, next))
        })
    }

    /// Takes a new descriptor, moving it above 2: a program that starts with those closed would
    /// print into it.
    pub fn adopt(mut number: c_int) -> Option<Self> {
        if (0..=2).contains(&number) {
            // SAFETY: the descriptor was opened a moment ago.
            let high = unsafe { libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 3) };
            close(std::mem::replace(&mut number, high));
        }
        let identity = Self::identify(number);
        if identity.is_none() && number >= 0 {
            close(number);
        }
        identity.map(|(device, inode)| Self { number, device, inode })
    }

    fn status(number: c_int) -> Option<stat> {
        let mut status = MaybeUninit::zeroed();
        // SAFETY: the call fills the local if it succeeds.
        unsafe {
            (number >= 0 && fstat(number, status.as_mut_ptr()) == 0).then(|| status.assume_init())
        }
    }

    fn identify(number: c_int) -> Option<(u64, u64)> {
        Self::status(number).map(|status| (status.st_dev, status.st_ino))
    }

    /// Its length, if it belongs to this user and no other can read or write it.
    pub fn len_if_private(self) -> Option<usize> {
        let status =
            Self::status(self.number).filter(|it| it.st_uid == uid() && it.st_mode & 0o077 == 0)?;
        status.st_size.try_into().ok()
    }

    pub fn is_ours(self) -> bool {
        Self::identify(self.number) == Some((self.device, self.inode))
    }

    pub fn close(self) {
        if self.is_ours() {
            close(self.number);
        }
    }

    pub fn set_len(self, len: u64) -> Option<()> {
        // SAFETY: it takes no pointers.
        (unsafe { ftruncate(self.number, len as i64) } == 0).then_some(())
    }

    /// Takes disk space now, so that a later store cannot raise `SIGBUS`.
    pub fn reserve(self, offset: u64, len: usize) -> Option<()> {
        // SAFETY: it takes no pointers.
        (unsafe { fallocate(self.number, 0, offset as i64, len as i64) } == 0).then_some(())
    }

    pub fn seal(self, seals: c_int) -> Option<()> {
        // SAFETY: it takes no pointers.
        (unsafe { libc::fcntl(self.number, libc::F_ADD_SEALS, seals | libc::F_SEAL_SEAL) } == 0)
            .then_some(())
    }

    /// Locks one byte for as long as the open file lives.
    pub fn lock_byte(self, offset: u64) -> Option<()> {
        self.byte_lock(libc::F_OFD_SETLK, offset).map(drop)
    }

    /// Whether another open file has a lock on the byte.
    pub fn is_byte_locked(self, offset: u64) -> Option<bool> {
        self.byte_lock(libc::F_OFD_GETLK, offset).map(|kind| kind != libc::F_UNLCK)
    }

    /// Runs `command` for a write lock on one byte, and gives the lock's type afterwards.
    fn byte_lock(self, command: c_int, offset: u64) -> Option<c_int> {
        #[cfg(not(target_pointer_width = "32"))]
        use libc::{SYS_fcntl as FCNTL, flock};
        #[cfg(target_pointer_width = "32")]
        use libc::{SYS_fcntl64 as FCNTL, flock64 as flock};
        let mut lock = flock {
            l_type: libc::F_WRLCK as _,
            l_whence: 0,
            l_start: offset as _,
            l_len: 1,
            l_pid: 0,
        };
        // SAFETY: the pointer is to a live local of the layout that the call takes.
        let status = unsafe { libc::syscall(FCNTL, self.number, command, &raw mut lock) };
        (status == 0).then_some(lock.l_type.into())
    }

    /// Fills as much of `buffer` as the file has.
    pub fn read(self, offset: u64, buffer: &mut [u8]) -> Option<()> {
        let (to, len) = (buffer.as_mut_ptr().cast(), buffer.len());
        // SAFETY: the call writes no more than it is told to.
        (unsafe { pread(self.number, to, len, offset as i64) } >= 0).then_some(())
    }

    /// Copies from memory. The kernel checks `from`, so a stale address is only an error.
    pub fn write(self, offset: u64, from: *const u8, len: usize) -> Option<()> {
        // SAFETY: the kernel only reads the memory.
        (len == 0
            || unsafe { pwrite(self.number, from.cast(), len, offset as i64) } == len as isize)
            .then_some(())
    }
}

pub fn close(number: c_int) {
    // SAFETY: every caller has just made or checked the descriptor.
    unsafe { libc::close(number) };
}

/// Memory that the tracer mapped. Dropping it unmaps nothing.
#[derive(Clone, Copy, Debug)]
pub struct Mapping {
    pub start: NonNull<u8>,
    pub len: usize,
}

// SAFETY: it is only an address.
unsafe impl Send for Mapping {}

const READ_WRITE: c_int = libc::PROT_READ | libc::PROT_WRITE;

impl Mapping {
    fn checked(start: *mut c_void, len: usize) -> Option<Self> {
        let start = NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED)?;
        checkers::ignore_races_in(start.as_ptr(), len);
        Some(Self { start, len })
    }

    /// Zeroed private memory.
    pub fn anonymous(len: usize) -> Option<Self> {
        let _errno = KeepErrno::new();
        // SAFETY: the kernel chooses an unused place.
        Self::checked(
            unsafe {
                mmap(
                    ptr::null_mut(),
                    len,
                    READ_WRITE,
                    libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
                    -1,
                    0,
                )
            },
            len,
        )
    }

    pub fn shared(file: c_int, offset: u64, len: usize) -> Option<Self> {
        // SAFETY: the kernel chooses an unused place.
        Self::checked(
            unsafe {
                mmap(ptr::null_mut(), len, READ_WRITE, libc::MAP_SHARED, file, offset as i64)
            },
            len,
        )
    }

    pub fn read_only(file: c_int, len: usize) -> Option<Self> {
        // SAFETY: the kernel chooses an unused place.
        Self::checked(
            unsafe { mmap(ptr::null_mut(), len, libc::PROT_READ, libc::MAP_PRIVATE, file, 0) },
            len,
        )
    }

    /// Puts part of another file, or else zeroed private memory, at the same addresses.
    ///
    /// # Safety
    /// The memory is still mapped, and is reached only as atomics.
    pub unsafe fn replace(self, file: Option<Descriptor>, offset: u64) -> Option<()> {
        let (flags, number, offset) = match file {
            Some(file) => (libc::MAP_SHARED, file.number, offset as i64),
            None => (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE, -1, 0),
        };
        // SAFETY: the caller vouches that the place is ours.
        let start = unsafe {
            mmap(
                self.start.as_ptr().cast(),
                self.len,
                READ_WRITE,
                flags | libc::MAP_FIXED,
                number,
                offset,
            )
        };
        Self::checked(start, self.len).map(drop)
    }

    /// Extends the mapping further into its file, which needs no descriptor.
    ///
    /// # Safety
    /// Nothing points into the memory, since it may move.
    pub unsafe fn grow(&mut self, len: usize) -> Option<()> {
        // SAFETY: the caller vouches for the mapping. Under `mlockall`, growing a locked one would
        // make all of it resident, and use up the program's allowance.
        let start = unsafe {
            libc::munlock(self.start.as_ptr().cast(), self.len);
            libc::mremap(self.start.as_ptr().cast(), self.len, len, libc::MREMAP_MAYMOVE)
        };
        *self = Self::checked(start, len)?;
        Some(())
    }

    /// Splits off the first `len` bytes.
    pub fn take_front(&mut self, len: usize) -> Self {
        let front = Self { start: self.start, len };
        *self = Self {
            start: self.start.map_addr(|start| start.saturating_add(len)),
            len: self.len - len,
        };
        front
    }

    /// Brings all its pages into memory, and keeps them there.
    pub fn lock(self) -> Option<()> {
        let _errno = KeepErrno::new();
        // SAFETY: it changes nothing that the program can see.
        (unsafe { libc::mlock(self.start.as_ptr().cast(), self.len) } == 0).then_some(())
    }

    /// For advice that leaves the contents as they are.
    pub fn advise(self, advice: c_int) -> Option<()> {
        let _errno = KeepErrno::new();
        if advice == libc::MADV_WIPEONFORK {
            // Such memory may be a static, which has not passed through `checked`.
            checkers::ignore_races_in(self.start.as_ptr(), self.len);
        }
        // SAFETY: such advice changes nothing that the program can see.
        (unsafe { libc::madvise(self.start.as_ptr().cast(), self.len, advice) } == 0).then_some(())
    }

    /// # Safety
    /// Nothing uses the memory again.
    pub unsafe fn unmap(self) {
        let _errno = KeepErrno::new();
        // SAFETY: as the caller vouches.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.len) };
    }
}
