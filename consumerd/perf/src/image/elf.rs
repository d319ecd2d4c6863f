//! An open ELF file.
//!
//! It is read, not mapped: someone may cut it short or write over it while we hold it, and that
//! must neither kill us nor give us another program's names.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use gimli::{EndianArcSlice, NativeEndian};
use object::{Object, ObjectSection, ReadCache};

pub type Elf<'a, 'file> = object::File<'a, &'a ReadCache<Cursor<'file>>>;
/// A section's bytes, decompressed.
pub type Bytes = EndianArcSlice<NativeEndian>;

/// Changes when the contents do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version {
    device: u64,
    pub inode: u64,
    len: u64,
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
        fs::metadata(path).ok().filter(Metadata::is_file)?;
        Self::new(File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?)
    }

    pub fn new(file: File) -> Option<Self> {
        let version = file.metadata().ok().filter(Metadata::is_file)?.into();
        Some(Self { file, version })
    }

    pub fn is_unchanged(&self) -> bool {
        self.file.metadata().is_ok_and(|now| self.version == now.into())
    }

    pub fn cursor(&self) -> Cursor<'_> {
        Cursor { file: self, position: 0 }
    }

    /// What `read` makes of the file, provided that it is still the file that was opened.
    pub fn parse<T>(&self, read: impl FnOnce(&Elf<'_, '_>) -> Option<T>) -> Option<T> {
        let cache = ReadCache::new(self.cursor());
        read(&object::File::parse(&cache).ok()?).filter(|_| self.is_unchanged())
    }
}

pub fn build_id(elf: &Elf<'_, '_>) -> Option<Vec<u8>> {
    Some(elf.build_id().ok()??.to_vec())
}

/// A section that is absent or damaged is empty.
pub fn section(elf: &Elf<'_, '_>, name: &str) -> Bytes {
    let data = elf.section_by_name(name).and_then(|section| section.uncompressed_data().ok());
    bytes(&data.unwrap_or_default())
}

pub fn bytes(data: &[u8]) -> Bytes {
    Bytes::new(Arc::from(data), NativeEndian::default())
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
