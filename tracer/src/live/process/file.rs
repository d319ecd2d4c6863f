//! The file behind a segment: a memfd, or a file under `UST_SHM_DIR`.

use std::ffi::{CStr, c_int};
use std::io::Write;

use ust_abi::leftover;
use ust_abi::ring::Protocol;
use ust_abi::segment::{self, ALIGN, BASE_BYTES, CATALOG_START, HEAP_START, Identity};
use zerocopy::FromZeros;

use super::{OwnSegment, POINTER_BITS, sweep};
use crate::live::arch;
use crate::live::os::{self, Descriptor, Mapping};

/// A file under `UST_SHM_DIR` is shorter than a memfd: people may copy it, with tools that do not
/// skip holes.
const NAMED_FILE_BYTES: u64 = 64 << 30;

pub struct File {
    pub descriptor: Descriptor,
    /// The file's length. It is not kept in shared memory, where it could be changed: a store
    /// beyond the real length raises `SIGBUS`.
    pub bytes: u64,
    /// It is on a file system, which may fill up.
    pub is_named: bool,
}

// Without its lock on a file, consumers and sweeps would conclude that the program has ended.
impl File {
    fn memfd(bytes: u64) -> Option<Self> {
        let descriptor = Descriptor::memfd(segment::NAME)?;
        let ready = (descriptor.set_len(bytes))
            .and_then(|()| descriptor.seal(libc::F_SEAL_SHRINK))
            .and_then(|()| descriptor.lock_byte(segment::OWNER_LOCK));
        if ready.is_none() {
            descriptor.close();
        }
        ready.map(|()| Self { descriptor, bytes, is_named: false })
    }

    /// Fails with an `errno`.
    fn named(folder: &mut Folder, bytes: u64, catalog_bytes: usize) -> Result<Self, c_int> {
        let path = folder.name_new_file().ok_or(libc::ENAMETOOLONG)?;
        let descriptor = Descriptor::create(path).ok_or_else(os::errno)?;
        let ready = (descriptor.lock_byte(segment::OWNER_LOCK))
            .and_then(|()| descriptor.set_len(bytes))
            .and_then(|()| descriptor.reserve(0, BASE_BYTES))
            .and_then(|()| descriptor.reserve(CATALOG_START, catalog_bytes.max(ALIGN as usize)))
            .ok_or_else(os::errno);
        if ready.is_err() {
            descriptor.close();
            os::remove(path);
        }
        ready.map(|()| Self { descriptor, bytes, is_named: true })
    }

    pub fn reserve(&self, offset: u64, len: usize) -> Option<()> {
        match self.is_named {
            true => self.descriptor.is_ours().then(|| self.descriptor.reserve(offset, len))?,
            false => Some(()),
        }
    }
}

/// Where this process makes its segments' files.
pub struct Storage {
    /// `None` for memfds.
    folder: Option<Folder>,
    has_file: bool,
    /// The `errno` that kept the latest file out of `UST_SHM_DIR`, or 0.
    error: c_int,
    /// Where in the folder the next fork's sweep begins. `None` until this process forks.
    sweep_position: Option<u64>,
}

/// The absolute path of `UST_SHM_DIR`, and after it the name of the latest file. It is needed until
/// the process ends, so it is kept off the heap, where a leak checker would list it.
struct Folder {
    path: Mapping,
    len: usize,
}

impl Folder {
    fn new(given: &[u8]) -> Result<Self, c_int> {
        let path = Mapping::anonymous(libc::PATH_MAX as usize).ok_or(libc::ENOMEM)?;
        let mut folder = Self { path, len: 0 };
        // The program may change its directory before it forks.
        if !given.starts_with(b"/") {
            folder.len = os::working_directory(folder.path()).ok_or_else(os::errno)?;
            folder.push(b"/")?;
        }
        folder.push(given)?;
        Ok(folder)
    }

    fn path(&mut self) -> &mut [u8] {
        // SAFETY: the mapping is initialized, and this value's alone.
        unsafe { std::slice::from_raw_parts_mut(self.path.start.as_ptr(), self.path.len) }
    }

    fn push(&mut self, bytes: &[u8]) -> Result<(), c_int> {
        let place = self.len..self.len + bytes.len();
        self.path().get_mut(place).ok_or(libc::ENAMETOOLONG)?.copy_from_slice(bytes);
        self.len += bytes.len();
        Ok(())
    }

    fn name_new_file(&mut self) -> Option<&CStr> {
        let len = self.len;
        let mut rest = self.path().get_mut(len..)?;
        rest.write_all(b"/").ok()?;
        leftover::write_name(&mut rest, os::pid(), os::clock_ns(libc::CLOCK_REALTIME))?;
        rest.write_all(b"\0").ok()?;
        self.latest_file()
    }

    fn latest_file(&mut self) -> Option<&CStr> {
        CStr::from_bytes_until_nul(self.path()).ok()
    }

    /// Calls `work` with the folder's own path, by cutting the file's name off meanwhile.
    fn with_own_path<T>(&mut self, work: impl FnOnce(&CStr) -> T) -> Option<T> {
        let (len, path) = (self.len, self.path());
        let separator = std::mem::take(path.get_mut(len)?);
        let result = CStr::from_bytes_until_nul(path).ok().map(work);
        path[len] = separator;
        result
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's alone.
        unsafe { self.path.unmap() };
    }
}

impl Storage {
    pub fn new(folder: Option<Vec<u8>>) -> Self {
        let (mut folder, error) = match folder.map(|folder| Folder::new(&folder)).transpose() {
            Ok(folder) => (folder, 0),
            Err(error) => (None, error),
        };
        if let Some(folder) = &mut folder {
            // Before our own file is made, which may need the room.
            folder.with_own_path(sweep::full);
        }
        Self { folder, has_file: false, error, sweep_position: None }
    }

    /// A file with room for a catalog of `catalog_bytes`. If `UST_SHM_DIR` cannot be used, it is a
    /// memfd instead, and the segment's identity says why.
    pub fn create_file(&mut self, catalog_bytes: usize) -> Option<File> {
        (self.has_file, self.sweep_position) = (false, None);
        let limit = os::file_size_limit()?.min(segment::file_bytes(POINTER_BITS)) / ALIGN * ALIGN;
        if limit <= HEAP_START {
            return None;
        }
        if let Some(folder) = &mut self.folder {
            let named = File::named(folder, limit.min(NAMED_FILE_BYTES), catalog_bytes);
            (self.has_file, self.error) = (named.is_ok(), named.as_ref().err().map_or(0, |&it| it));
            if let Ok(file) = named {
                return Some(file);
            }
        }
        File::memfd(limit)
    }

    /// Earlier children may have exec'd or been killed since, and so left their files.
    pub fn sweep_before_fork(&mut self) {
        let position = self.sweep_position.unwrap_or(0);
        let folder = self.folder.as_mut();
        self.sweep_position =
            folder.and_then(|it| it.with_own_path(|path| sweep::step(path, position)));
    }

    /// Only a process that has had children sweeps. The others make as few system calls as they can.
    pub fn sweep_at_exit(&mut self) {
        if let Some(folder) = self.folder.as_mut().filter(|_| self.sweep_position.is_some()) {
            folder.with_own_path(sweep::full);
        }
    }

    pub fn remove_file(&mut self) {
        let has_file = std::mem::take(&mut self.has_file);
        if let Some(path) = self.folder.as_mut().filter(|_| has_file).and_then(Folder::latest_file)
        {
            os::remove(path);
        }
    }
}

impl OwnSegment {
    /// Running traces go on, as they do when the program closes the descriptors.
    pub fn close_descriptors(&self) {
        self.file.descriptor.close();
        self.catalog.close_descriptor();
    }
}

/// The identity for a segment that this process makes now.
pub fn identity(segment: &OwnSegment) -> Identity {
    let mut identity = Identity {
        magic: segment::MAGIC,
        byte_order: segment::BYTE_ORDER,
        abi_version: segment::ABI_VERSION,
        pid_namespace: os::inode_of(c"/proc/thread-self/ns/pid").unwrap_or(0),
        created_ns: os::clock_ns(libc::CLOCK_BOOTTIME),
        pid: os::pid(),
        pointer_bits: POINTER_BITS,
        uses_rseq: (segment.protocol == Protocol::Rseq).into(),
        reads_tsc: arch::HAS_TSC.into(),
        shm_dir_error: segment.storage.error as u8,
        time_offset_ns: segment
            .time_namespace
            .map_or(segment::UNKNOWN_TIME_OFFSET, |it| it.offset_ns),
        ..Identity::new_zeroed()
    };
    // SAFETY: the kernel gives null, or a C string that lives as long as the process.
    let path = unsafe {
        (libc::getauxval(libc::AT_EXECFN) as *const libc::c_char)
            .as_ref()
            .map(|path| CStr::from_ptr(path))
    };
    let name = path.and_then(|path| path.to_bytes().rsplit(|&byte| byte == b'/').next());
    identity.name.iter_mut().zip(name.unwrap_or_default()).for_each(|(place, &byte)| *place = byte);
    identity
}
