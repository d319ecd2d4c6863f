//! The tracer's memory, none of which comes from the program's allocator.

use std::ffi::{c_int, c_void};
use std::ptr::{self, NonNull};

use super::{Descriptor, KeepErrno, mmap, page_bytes};
use crate::live::checkers;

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

    /// From the start of the page in which `part` begins, to its end.
    pub fn of_pages<T>(part: &[T]) -> Self {
        let start = NonNull::from(part).cast::<u8>();
        let into_page = start.addr().get() % page_bytes();
        let page = NonNull::new(start.as_ptr().wrapping_sub(into_page));
        Self { start: page.unwrap_or(start), len: into_page + size_of_val(part) }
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

    /// Gives the pages of private memory back to the kernel.
    ///
    /// # Safety
    /// Nothing depends on what they hold.
    pub unsafe fn discard(self) {
        self.advise(libc::MADV_DONTNEED);
    }

    /// # Safety
    /// Nothing uses the memory again.
    pub unsafe fn unmap(self) {
        let _errno = KeepErrno::new();
        // SAFETY: as the caller vouches.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.len) };
    }
}
