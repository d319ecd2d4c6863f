//! The ring in which the kernel leaves records.

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::{perf_event_header, perf_event_mmap_page};

use super::Counter;

/// A control page, then `len` bytes of records. The kernel moves the head and we move the tail.
#[derive(Debug)]
pub struct Ring {
    owner: Counter,
    map: MmapRaw,
    len: usize,
    tail: u64,
}

impl Ring {
    /// Maps a ring of `len` bytes, which is a power of two, or of one page if that is more.
    pub fn map(owner: Counter, len: usize) -> io::Result<Self> {
        // SAFETY: the call has no preconditions.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let len = len.max(page);
        let map = MmapOptions::new().len(page + len).map_raw(owner.as_fd().as_raw_fd())?;
        Ok(Self { owner, map, len, tail: 0 })
    }

    fn position(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: callers pass the offset of an aligned 64-bit field of the control page, which is
        // mapped for as long as `self` lives and which we access only atomically.
        unsafe { AtomicU64::from_ptr(self.map.as_mut_ptr().add(offset).cast()) }
    }

    /// Moves the oldest record to `record`, if there is one.
    pub fn pop(&mut self, record: &mut Vec<u8>) -> bool {
        // Pairs with the barrier that the kernel puts between a record and its store to the head.
        let head =
            self.position(offset_of!(perf_event_mmap_page, data_head)).load(Ordering::Acquire);
        // A 32-bit kernel wraps its positions at 32 bits.
        let filled = head.wrapping_sub(self.tail) as u32 as usize;
        if filled == 0 {
            return false;
        }
        self.copy(size_of::<perf_event_header>().min(filled), record);
        let size = record.last_chunk().map_or(0, |&size| u16::from_ne_bytes(size).into());
        let size = usize::max(size, record.len()).min(filled);
        self.copy(size, record);
        self.tail += size as u64;
        // Pairs with the kernel's load of the tail, which precedes its writes to the freed space.
        let tail = self.position(offset_of!(perf_event_mmap_page, data_tail));
        tail.store(self.tail, Ordering::Release);
        true
    }

    /// Copies `count` bytes that the kernel has published, from the tail on.
    fn copy(&self, count: usize, to: &mut Vec<u8>) {
        assert!(count <= self.len);
        let start = self.tail as usize & (self.len - 1);
        let first = count.min(self.len - start);
        to.clear();
        for (start, count) in [(start, first), (0, count - first)] {
            // SAFETY: the range is within the records, which end the mapping. It lies between the
            // tail and the head, where the kernel does not write.
            to.extend_from_slice(unsafe {
                let records = self.map.as_ptr().add(self.map.len() - self.len);
                std::slice::from_raw_parts(records.add(start), count)
            });
        }
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.owner.as_fd()
    }
}
