//! A dump's private copy of the rings. It is made before the file is opened, since writers go on,
//! and may lap a ring in the time that a disk takes to answer.

use std::mem::offset_of;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicU64};

use ust_abi::area::Area;
use ust_abi::ring::{Cursors, Protocol, WriterCursors};
use ust_abi::sync::Word;

use crate::live::os::{self, Mapping};

const CURSOR_WORDS: usize = size_of::<Cursors>() / 8;
const HEAD: usize = offset_of!(WriterCursors, head) / 8;
const COUNT: usize = offset_of!(WriterCursors, count) / 8;
/// A chunk begins with its offset and its length.
const CHUNK_HEAD_WORDS: usize = 2;
/// For paths and lists of threads. A signal handler's stack may be too small for them.
pub const SCRATCH_BYTES: usize = 16 << 10;

/// Address space for one copy, so that a process which has run out of it can still dump. Its first
/// word is its length.
static RESERVED: AtomicPtr<usize> = AtomicPtr::new(ptr::null_mut());

/// The most that a copy of the area takes.
fn bytes_for(area: &Area<'_>) -> usize {
    let of_lane = |shape: &ust_abi::spec::Shape| {
        let chunk_heads = shape.subbufs as usize * CHUNK_HEAD_WORDS * 8;
        area.ring_count() * (size_of::<Cursors>() + chunk_heads + shape.ring_bytes() as usize)
    };
    let lanes: usize = area.settings.shapes().iter().map(of_lane).sum();
    SCRATCH_BYTES + CHUNK_HEAD_WORDS * 8 + lanes
}

pub fn reserve_memory(area: &Area<'_>) {
    drop(Memory::take(area));
}

/// Frees the reserved memory, for a library that is being unloaded.
pub fn release() {
    replace_reserved(None);
}

/// Unmaps what was reserved before.
fn replace_reserved(memory: Option<Mapping>) {
    if let Some(old) = swap_reserved(memory) {
        // SAFETY: the swap has made it ours alone.
        unsafe { old.unmap() };
    }
}

fn swap_reserved(memory: Option<Mapping>) -> Option<Mapping> {
    let start = memory.map_or(ptr::null_mut(), |memory| {
        let start = memory.start.cast::<usize>();
        // SAFETY: the mapping is the caller's alone, and is aligned.
        unsafe { start.write(memory.len) };
        start.as_ptr()
    });
    // AcqRel, with the same swap on another thread.
    let old = NonNull::new(RESERVED.swap(start, AcqRel))?;
    // SAFETY: whoever put it there wrote its length first.
    Some(Mapping { start: old.cast(), len: unsafe { old.read() } })
}

/// Room for one copy. It is reserved again when it is dropped.
pub struct Memory(Mapping);

impl Memory {
    /// The reserved memory, or new memory if another thread is dumping too.
    pub fn take(area: &Area<'_>) -> Option<Self> {
        let bytes = bytes_for(area);
        let reserved = swap_reserved(None).map(Self).filter(|memory| memory.0.len >= bytes);
        reserved.or_else(|| {
            let fresh = Mapping::anonymous(bytes)?;
            fresh.advise(libc::MADV_DONTDUMP);
            Some(Self(fresh))
        })
    }

    /// Copies the cursors and the rings of a trace with one lane, as a dump's chunks. Gives those,
    /// and [`SCRATCH_BYTES`] of scratch space.
    pub fn copy(&mut self, area: &Area<'_>) -> (&[u64], &mut [u8]) {
        // SAFETY: the mapping is initialized, aligned, and this value's alone.
        let words = unsafe {
            std::slice::from_raw_parts_mut(self.0.start.cast::<u64>().as_ptr(), self.0.len / 8)
        };
        let (scratch, chunks) = words.split_at_mut(SCRATCH_BYTES / 8);
        let len = copy_rings(area, chunks);
        (&chunks[..len], zerocopy::IntoBytes::as_mut_bytes(scratch))
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: the copy is done with.
        unsafe { self.0.discard() };
        replace_reserved(Some(self.0));
    }
}

/// All heads are read first, so that the copy ends at one moment. Then come the newest sub-buffers of
/// all rings, beginning with this CPU's, then the next older ones. Gives the number of words.
fn copy_rings(area: &Area<'_>, out: &mut [u64]) -> usize {
    let (rings, own) = (area.ring_count(), os::cpu() as usize % area.ring_count());
    let shared = &area.all_cursors()[..rings];
    let (cursors, out) = out.split_at_mut(CHUNK_HEAD_WORDS + rings * CURSOR_WORDS);
    let (chunk_head, cursors) = cursors.split_at_mut(CHUNK_HEAD_WORDS);
    chunk_head.copy_from_slice(&[area.offset_of(shared), size_of_val(shared) as u64]);
    for (index, copy) in cursors.chunks_exact_mut(CURSOR_WORDS).enumerate() {
        // SAFETY: cursors are that many aligned words, all atomics or padding in a mapped file.
        let words: &[AtomicU64; CURSOR_WORDS] = unsafe { &*ptr::from_ref(&shared[index]).cast() };
        copy.iter_mut().zip(words).for_each(|(place, word)| *place = word.load(Relaxed));
        // Again, with the ordering that makes the records before it visible.
        copy[HEAD] = area.ring(0, index).head() & !7;
    }

    let mut len = 0;
    for age in 0..u64::from(area.settings.lanes[0].subbufs) {
        for index in (own..rings).chain(0..own) {
            let (ring, cursors) = (area.ring(0, index), &mut cursors[index * CURSOR_WORDS..]);
            let newest = cursors[HEAD].checked_sub(1).map(|last| ring.subbuf_start(last));
            let Some(start) = newest.and_then(|it| it.checked_sub(age * ring.subbuf_bytes()))
            else {
                continue;
            };
            let bytes = ring.subbuf_bytes().min(cursors[HEAD] - start);
            let words = &ring.words_at(start)[..bytes as usize / 8];
            let chunk_head = [area.offset_of(words), bytes];
            let chunk = chunk_head.into_iter().chain(words.iter().map(Word::get));
            out[len..].iter_mut().zip(chunk).for_each(|(place, word)| *place = word);
            if !ring.has_lapped(start) {
                len += CHUNK_HEAD_WORDS + words.len();
            } else if ring.protocol == Protocol::Portable {
                // What is left out must count as overwritten.
                cursors[COUNT] = ring.cursors.writer.count.load(Relaxed);
            }
        }
    }
    CHUNK_HEAD_WORDS + rings * CURSOR_WORDS + len
}
