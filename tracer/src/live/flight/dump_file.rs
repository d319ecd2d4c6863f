//! A dump's file. It takes its name only when it is whole.
//!
//! Until then it has no name, so that nothing is left if another thread ends the process meanwhile.
//! Where that cannot be had, it is a hidden draft.

use std::ffi::{CStr, c_int};
use std::io::Write;

use ust_abi::postmortem::{DUMP_MAGIC, END};

use crate::live::os::{self, Descriptor};

/// Its functions fail with an `errno`.
pub struct DumpFile<'a> {
    descriptor: Descriptor,
    path: &'a CStr,
    draft: &'a CStr,
    /// The file has the draft's name.
    is_draft: bool,
    len: u64,
    /// Writing beyond this would raise `SIGXFSZ`.
    limit: u64,
}

impl<'a> DumpFile<'a> {
    /// `scratch` has room for two paths.
    pub fn create(path: &[u8], scratch: &'a mut [u8]) -> Result<Self, c_int> {
        if path.is_empty() || path.contains(&0) {
            return Err(libc::EINVAL);
        }
        let folder = &path[..path.iter().rposition(|&byte| byte == b'/').map_or(0, |at| at + 1)];
        let (for_path, for_draft) = scratch.split_at_mut(scratch.len() / 2);
        let path = c_string(for_path, |out| out.write_all(path))?;
        // Renaming would put the dump in the place of a link, a device or a pipe.
        match os::own_file_type(path) {
            None | Some(libc::S_IFREG) => {}
            Some(libc::S_IFDIR) => return Err(libc::EISDIR),
            Some(libc::S_IFLNK) => return Err(libc::ELOOP),
            Some(_) => return Err(libc::EINVAL),
        }
        let nameless = Descriptor::create_nameless(c_string(for_draft, |out| {
            out.write_all(folder).and_then(|()| out.write_all(b"."))
        })?);
        let draft = c_string(for_draft, |out| {
            out.write_all(folder)?;
            write!(out, ".ust-dump-{}-{}", os::tid(), os::clock_ns(libc::CLOCK_REALTIME))
        })?;
        let descriptor = nameless.or_else(|| Descriptor::create(draft)).ok_or_else(os::errno)?;
        let limit = os::file_size_limit().unwrap_or(u64::MAX);
        let mut file =
            Self { descriptor, path, draft, is_draft: nameless.is_none(), len: 0, limit };
        file.append(DUMP_MAGIC.as_ptr(), DUMP_MAGIC.len())?;
        Ok(file)
    }

    /// Adds `len` bytes that belong at `offset` in the segment. After a failure, the next chunk
    /// takes this one's place.
    pub fn chunk(&mut self, offset: u64, from: *const u8, len: usize) -> Result<(), c_int> {
        let (head, start) = ([offset, len as u64], self.len);
        self.append(head.as_ptr().cast(), size_of_val(&head))?;
        self.append(from, len).inspect_err(|_| self.len = start)
    }

    pub fn chunk_of<T>(&mut self, offset: u64, part: &[T]) -> Result<(), c_int> {
        self.chunk(offset, part.as_ptr().cast(), size_of_val(part))
    }

    pub fn append(&mut self, from: *const u8, len: usize) -> Result<(), c_int> {
        if self.len + len as u64 > self.limit {
            return Err(libc::EFBIG);
        }
        self.descriptor.write(self.len, from, len)?;
        self.len += len as u64;
        Ok(())
    }

    pub fn finish(mut self) -> Result<(), c_int> {
        self.chunk_of::<u8>(END, &[])?;
        // A link cannot replace a file, and a renaming can.
        if !self.is_draft {
            self.descriptor.link(self.draft)?;
        }
        let renamed = os::rename(self.draft, self.path);
        self.is_draft = renamed.is_err();
        renamed
    }
}

impl Drop for DumpFile<'_> {
    fn drop(&mut self) {
        self.descriptor.close();
        if self.is_draft {
            os::remove(self.draft);
        }
    }
}

/// What `fill` writes to `buffer`.
fn c_string(
    buffer: &mut [u8],
    fill: impl FnOnce(&mut &mut [u8]) -> std::io::Result<()>,
) -> Result<&CStr, c_int> {
    let mut rest = &mut *buffer;
    fill(&mut rest).and_then(|()| rest.write_all(b"\0")).map_err(|_| libc::ENAMETOOLONG)?;
    CStr::from_bytes_until_nul(buffer).map_err(|_| libc::EINVAL)
}
