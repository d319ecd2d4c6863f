//! The tracer's files.

use std::ffi::{CStr, c_int};
use std::io::Write;
use std::mem::MaybeUninit;

use super::{checked, errno, fallocate, fstat, ftruncate, lseek, pread, pwrite, stat, uid};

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

    /// A file in `folder` that can be given a name by [`Descriptor::link`]. `None` without `/proc`,
    /// and on a file system such as NFS.
    pub fn create_nameless(folder: &CStr) -> Option<Self> {
        super::inode_of(c"/proc/thread-self/fd")?;
        let flags = libc::O_RDWR | libc::O_TMPFILE | libc::O_CLOEXEC | libc::O_LARGEFILE;
        // SAFETY: the path is a C string.
        Self::adopt(unsafe { libc::open(folder.as_ptr(), flags, 0o600) })
    }

    /// Fails with an `errno`.
    pub fn link(self, path: &CStr) -> Result<(), c_int> {
        let (mut own, here) = ([0_u8; 40], libc::AT_FDCWD);
        write!(&mut own[..], "/proc/thread-self/fd/{}", self.number).map_err(|_| libc::EBADF)?;
        // SAFETY: both paths are C strings, since the buffer is longer than its text.
        super::checked(unsafe {
            libc::linkat(here, own.as_ptr().cast(), here, path.as_ptr(), libc::AT_SYMLINK_FOLLOW)
        })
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

    /// Fails with an `errno`.
    pub fn flock(self, operation: c_int) -> Result<(), c_int> {
        // SAFETY: it takes no pointers.
        checked(unsafe { libc::flock(self.number, operation) })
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

    /// Copies from memory, or fails with an `errno`. The kernel checks `from`, so a stale address is
    /// only an error.
    pub fn write(self, offset: u64, from: *const u8, len: usize) -> Result<(), c_int> {
        let mut done = 0;
        while done < len {
            let (rest, offset) = (from.wrapping_add(done).cast(), (offset + done as u64) as i64);
            // SAFETY: the kernel only reads the memory.
            match unsafe { pwrite(self.number, rest, len - done, offset) } {
                written @ 1.. => done += written as usize,
                0 => return Err(libc::EIO),
                _ => return Err(errno()),
            }
        }
        Ok(())
    }
}

pub fn close(number: c_int) {
    // SAFETY: every caller has just made or checked the descriptor.
    unsafe { libc::close(number) };
}
