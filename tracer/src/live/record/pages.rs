//! Makes sure of an area's pages before writers touch them. Touching one that the kernel refuses
//! raises `SIGBUS`, while asking for it only fails.

use std::hint::black_box;
use std::sync::atomic::Ordering::Relaxed;

use ust_abi::area::Area;
use ust_abi::ring::Ring;
use ust_abi::spec::{Flag, Mode};

use crate::live::os::Mapping;
use crate::live::process;

/// Gets the pages that writers need besides the rings: the cursors, and where memory is tight the
/// counters of the first `sites` sites. Says whether that worked.
pub fn prepare(area: &Area<'_>, sites: usize) -> bool {
    let tallies = |ring| area.tallies_of_first(ring, sites);
    let is_tight = area.settings.is_memory_tight();
    populate(area.all_cursors())
        && (!is_tight || (0..area.ring_count()).all(|ring| populate(tallies(ring))))
}

/// Says whether the head may enter the sub-buffer at `boundary`.
#[cold]
#[inline(never)]
pub fn obtain(area: &Area<'_>, ring: &Ring<'_>, boundary: u64) -> bool {
    let (settings, consumer) = (&area.settings, &ring.cursors.consumer);
    let since_release = boundary.saturating_sub(consumer.released.load(Relaxed));
    let has_pages = since_release >= ring.bytes() || settings.has(Flag::Realtime);
    let subbuf =
        ring.words_at(boundary).get(..ring.subbuf_bytes() as usize / 8).unwrap_or_default();
    if !has_pages && settings.mode() == Mode::Overwrite {
        process::add_to_core(subbuf);
    }
    // The first sub-buffer is left to `extend`.
    if has_pages || (boundary == 0 && !settings.is_memory_tight()) {
        return true;
    }
    let is_own = since_release < u64::from(settings.own_subbufs) * ring.subbuf_bytes();
    if settings.is_rationed() && !is_own && boundary >= consumer.allocated.load(Relaxed) {
        return false;
    }
    // One call is also far cheaper than a fault for each page.
    populate(subbuf)
}

/// Gets the pages of a ring's first sub-buffer as far as a record of `words` needs them, and beyond.
///
/// Most rings of most processes never fill a page, so they get one. But a fault at each further page
/// would make one event in a hundred slow, so the rest come in steps that grow eightfold. They are
/// touched and not asked for, because an event within a sub-buffer makes no system call.
#[inline]
pub fn extend(area: &Area<'_>, ring: &Ring<'_>, words: usize) {
    /// No page is smaller.
    const FIRST_STEP_BYTES: u64 = 4096;
    let mask = &ring.cursors.writer.pages_mask;
    if mask.load(Relaxed) == u32::MAX {
        return;
    }
    // The record may have a word in front, and the direct way wants two to spare.
    let (head, subbuf_bytes) = (ring.head(), ring.subbuf_bytes());
    let end = head.saturating_add((words as u64 + 3) * 8).min(subbuf_bytes);
    let has_all = area.settings.has(Flag::Realtime) || area.settings.is_memory_tight();
    let mut ready = if has_all { subbuf_bytes } else { FIRST_STEP_BYTES.min(subbuf_bytes) };
    while ready < end {
        ready = subbuf_bytes.min(8 * ready);
    }
    let new_mask = if ready == subbuf_bytes { u32::MAX } else { ready as u32 - 1 };
    if mask.fetch_max(new_mask, Relaxed) < new_mask && !has_all && ready > FIRST_STEP_BYTES {
        // In shared memory, a load is enough to get a page that can be written.
        let words = ring.words_at(0).iter().take(ready as usize / 8);
        for word in words.step_by(FIRST_STEP_BYTES as usize / 8) {
            black_box(word.get());
        }
    }
}

/// Says false only if the kernel refuses the pages.
fn populate<T>(memory: &[T]) -> bool {
    let pages = Mapping::of_pages(memory);
    let ask = |len| Mapping { len, ..pages }.advise(libc::MADV_POPULATE_WRITE).is_some();
    // Where asking for no pages fails too, the advice is unknown (before Linux 5.14) or forbidden.
    ask(pages.len) || !ask(0)
}
