//! An open ELF file.
//!
//! It is read, not mapped: someone may cut it short or write over it while we hold it, and that
//! must neither kill us nor give us another program's names.

use std::cell::Cell;
use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use gimli::{EndianArcSlice, NativeEndian};
use nix::sys::memfd::{MFdFlags, memfd_create};
use object::{Object, ObjectSection, ReadCache, ReadRef};

/// At most this much is read from a file at a time, and no section is unpacked to more. A sparse
/// file's tables may claim terabytes.
pub const MAX_READ_BYTES: u64 = 2 << 30;

pub type Elf<'a, 'file> = object::File<'a, &'a Parts<'file>>;
/// A section's bytes, decompressed.
pub type Bytes = EndianArcSlice<NativeEndian>;

/// Changes when the contents do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version {
    device: u64,
    pub inode: u64,
    pub len: u64,
    pub modified: Option<SystemTime>,
}

impl From<Metadata> for Version {
    fn from(file: Metadata) -> Self {
        Self {
            device: file.dev(),
            inode: file.ino(),
            len: file.len(),
            modified: file.modified().ok(),
        }
    }
}

#[derive(Debug)]
pub struct ElfFile {
    file: File,
    pub version: Version,
}

impl ElfFile {
    /// Opens only a plain file: the watched process chooses the path.
    pub fn open(path: &Path) -> Option<Self> {
        Self::new(ust_ctf::open_regular(path).ok()?)
    }

    pub fn new(file: File) -> Option<Self> {
        let version = file.metadata().ok().filter(Metadata::is_file)?.into();
        Some(Self { file, version })
    }

    pub fn in_memory(mut contents: impl Read) -> Option<Self> {
        let mut file = File::from(memfd_create(c"elf", MFdFlags::MFD_CLOEXEC).ok()?);
        io::copy(&mut contents, &mut file).ok()?;
        Self::new(file)
    }

    pub fn is_unchanged(&self) -> bool {
        self.file.metadata().is_ok_and(|now| self.version == now.into())
    }

    pub fn cursor(&self) -> Cursor<'_> {
        Cursor { file: self, position: 0 }
    }

    /// What `read` makes of the file, provided that it is still the file that was opened.
    pub fn parse<T>(&self, read: impl FnOnce(&Elf<'_, '_>) -> Option<T>) -> Option<T> {
        let parts =
            Parts { cache: ReadCache::new(self.cursor()), bytes_left: MAX_READ_BYTES.into() };
        read(&object::File::parse(&parts).ok()?).filter(|_| self.is_unchanged())
    }
}

pub fn build_id(elf: &Elf<'_, '_>) -> Option<Vec<u8>> {
    Some(elf.build_id().ok()??.to_vec())
}

/// A section that is absent, damaged or too large is empty.
pub fn section(elf: &Elf<'_, '_>, name: &str) -> Bytes {
    let read = || {
        let packed = elf.section_by_name(name)?.compressed_data().ok()?;
        let data =
            (packed.uncompressed_size <= MAX_READ_BYTES).then(|| packed.decompress())?.ok()?;
        // `Arc` aborts if it finds no memory for its copy, so ask for as much first.
        Vec::<u8>::new().try_reserve_exact(data.len()).ok()?;
        Some(data)
    };
    bytes(&read().unwrap_or_default())
}

pub fn bytes(data: &[u8]) -> Bytes {
    Bytes::new(Arc::from(data), NativeEndian::default())
}

/// The parts of a file that have been read, up to [`MAX_READ_BYTES`].
#[derive(Debug)]
pub struct Parts<'file> {
    cache: ReadCache<Cursor<'file>>,
    bytes_left: Cell<u64>,
}

impl Parts<'_> {
    fn spend(&self, bytes: u64) -> Result<(), ()> {
        self.bytes_left.set(self.bytes_left.get().checked_sub(bytes).ok_or(())?);
        Ok(())
    }
}

impl<'a> ReadRef<'a> for &'a Parts<'_> {
    fn len(self) -> Result<u64, ()> {
        self.cache.len()
    }

    fn read_bytes_at(self, offset: u64, size: u64) -> Result<&'a [u8], ()> {
        self.spend(size)?;
        self.cache.read_bytes_at(offset, size)
    }

    fn read_bytes_at_until(self, range: Range<u64>, delimiter: u8) -> Result<&'a [u8], ()> {
        let bytes = self.cache.read_bytes_at_until(range, delimiter)?;
        self.spend(bytes.len() as u64)?;
        Ok(bytes)
    }
}

/// A position of its own in a file that two threads read.
#[derive(Debug)]
pub struct Cursor<'a> {
    file: &'a ElfFile,
    position: u64,
}

impl Read for Cursor<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let count = self.file.file.read_at(bytes, self.position)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Cursor<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = match to {
            SeekFrom::Start(position) => position,
            SeekFrom::End(by) => self.file.version.len.saturating_add_signed(by),
            SeekFrom::Current(by) => self.position.saturating_add_signed(by),
        };
        Ok(self.position)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The length that is read of a section which claims `len` bytes of a sparse file.
    fn length_read(len: u64) -> Option<usize> {
        let file = File::from(memfd_create(c"elf", MFdFlags::MFD_CLOEXEC).unwrap());
        let put = |at: u64, word: u64| file.write_all_at(&word.to_le_bytes(), at).unwrap();
        file.write_all_at(b"\x7fELF\x02\x01\x01", 0).unwrap();
        // Two section headers at 1024. The second is of a section at 512 that holds its own name.
        put(40, 1024);
        put(56, 64 << 16 | 2 << 32 | 1 << 48);
        put(1088, 1 | 3 << 32);
        put(1088 + 24, 512);
        put(1088 + 32, len);
        file.write_all_at(b"\0.big\0", 512).unwrap();
        file.set_len(1 << 40).unwrap();
        ElfFile::new(file)?.parse(|elf| Some(section(elf, ".big").len()))
    }

    #[test]
    fn a_section_past_the_limit_is_not_read() {
        assert_eq!(length_read(100), Some(100));
        assert_eq!(length_read(MAX_READ_BYTES + 1).unwrap_or(0), 0);
    }
}
