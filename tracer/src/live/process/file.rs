//! The file behind a segment: a memfd, or a file under `UST_SHM_DIR`.

use std::ffi::{CStr, OsStr};
use std::io::Write;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use ust_abi::ring::Protocol;
use ust_abi::segment::{self, ALIGN, BASE_BYTES, HEAP_START, Identity};
use zerocopy::FromZeros;

use super::POINTER_BITS;
use crate::live::arch;
use crate::live::os::{self, Descriptor};

/// A file that people may copy is kept to a length that their tools can bear.
const NAMED_FILE_BYTES: u64 = 64 << 30;

pub struct File {
    pub descriptor: Descriptor,
    /// Kept private, since a store beyond it would raise `SIGBUS`.
    pub bytes: u64,
    /// It is on a file system, which may fill up.
    pub is_named: bool,
}

impl File {
    pub fn reserve(&self, offset: u64, len: usize) -> Option<()> {
        if self.is_named { self.descriptor.reserve(offset, len) } else { Some(()) }
    }
}

/// Where segments are made.
pub struct Home {
    /// The folder, and room after it for the name of the latest file. Empty for memfds.
    path: Box<[u8]>,
    folder_len: usize,
    has_file: bool,
}

impl Home {
    pub fn new(folder: Option<Vec<u8>>) -> Self {
        // The program may change its directory before it forks.
        let folder = folder.and_then(|folder| std::path::absolute(OsStr::from_bytes(&folder)).ok());
        let mut path = folder.map(|folder| folder.into_os_string().into_vec()).unwrap_or_default();
        let folder_len = path.len();
        path.resize(if folder_len == 0 { 0 } else { folder_len + 64 }, 0);
        Self { path: path.into(), folder_len, has_file: false }
    }

    /// A folder that cannot be used costs only the file: the segment is then a memfd.
    pub fn create_file(&mut self) -> Option<File> {
        self.has_file = false;
        let limit = os::file_size_limit()?.min(segment::file_bytes(POINTER_BITS)) / ALIGN * ALIGN;
        if limit <= HEAP_START {
            return None;
        }
        let file = self.create_named(limit.min(NAMED_FILE_BYTES)).or_else(|| {
            let descriptor = Descriptor::memfd(segment::NAME)?;
            let sized =
                descriptor.set_len(limit).and_then(|()| descriptor.seal(libc::F_SEAL_SHRINK));
            if sized.is_none() {
                descriptor.close();
            }
            sized.map(|()| File { descriptor, bytes: limit, is_named: false })
        })?;
        // A consumer takes a segment without this lock for one that its program has left.
        if file.descriptor.lock_byte(segment::OWNER_LOCK).is_none() {
            file.descriptor.close();
            self.remove_file();
            return None;
        }
        Some(file)
    }

    fn create_named(&mut self, bytes: u64) -> Option<File> {
        let mut name = self.path.get_mut(self.folder_len..).filter(|room| !room.is_empty())?;
        let (now, extension) = (os::clock_ns(libc::CLOCK_REALTIME), segment::NAME.to_str().ok()?);
        write!(name, "/{}-{now}.{extension}\0", os::pid()).ok()?;
        let descriptor = Descriptor::create(CStr::from_bytes_until_nul(&self.path).ok()?)?;
        self.has_file = true;
        if descriptor.set_len(bytes).and_then(|()| descriptor.reserve(0, BASE_BYTES)).is_none() {
            descriptor.close();
            self.remove_file();
            return None;
        }
        Some(File { descriptor, bytes, is_named: true })
    }

    pub fn remove_file(&mut self) {
        if let (true, Ok(path)) =
            (std::mem::take(&mut self.has_file), CStr::from_bytes_until_nul(&self.path))
        {
            os::remove(path);
        }
    }
}

/// That of a segment that this process makes now.
pub fn identity(protocol: Protocol) -> Identity {
    let mut identity = Identity {
        magic: segment::MAGIC,
        byte_order: segment::BYTE_ORDER,
        abi_version: segment::ABI_VERSION,
        pid_namespace: os::inode_of(c"/proc/self/ns/pid").unwrap_or(0),
        created_ns: os::clock_ns(libc::CLOCK_BOOTTIME),
        pid: os::pid(),
        pointer_bits: POINTER_BITS,
        uses_rseq: (protocol == Protocol::Rseq).into(),
        reads_tsc: arch::HAS_TSC.into(),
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
