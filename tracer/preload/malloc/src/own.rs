//! The tracer's own allocations, which are not the program's and so are not recorded.

use std::alloc::{GlobalAlloc, Layout};

use crate::next;

struct Unrecorded;

#[global_allocator]
static ALLOCATOR: Unrecorded = Unrecorded;

// SAFETY: `posix_memalign` gives a block of the layout or leaves the null, and `free` takes it back.
unsafe impl GlobalAlloc for Unrecorded {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (mut block, alignment) = (std::ptr::null_mut(), layout.align().max(size_of::<usize>()));
        // SAFETY: the alignment is a power of two, and at least a pointer's size.
        unsafe { next::posix_memalign(&raw mut block, alignment, layout.size()) };
        block.cast()
    }

    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        // SAFETY: the block is from `alloc`.
        unsafe { next::free(block.cast()) }
    }
}
