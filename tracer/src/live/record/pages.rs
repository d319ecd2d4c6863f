//! Makes sure of an area's pages before writers touch them. Touching one that the kernel refuses
//! raises `SIGBUS`, while asking for it only fails.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;

use ust_abi::area::Area;
use ust_abi::ring::Ring;
use ust_abi::spec::Flag;

use crate::live::os::{self, Mapping};

/// Gets the pages that writers need besides the rings: the cursors, and where memory is tight the
/// counters of the first `sites` sites. Says whether that worked.
pub fn prepare(area: &Area<'_>, sites: usize) -> bool {
    let tallies = |ring| &area.tallies(ring)[..sites.min(area.tallies(ring).len())];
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
    // Most rings of most processes never fill a page, so the first sub-buffer is taken page by page.
    if has_pages || (boundary == 0 && !settings.is_memory_tight()) {
        return true;
    }
    let is_own = since_release < u64::from(settings.own_subbufs) * ring.subbuf_bytes();
    if settings.is_rationed() && !is_own && boundary >= consumer.allocated.load(Relaxed) {
        return false;
    }
    // One call is also far cheaper than a fault for each page.
    ring.words_at(boundary).get(..ring.subbuf_bytes() as usize / 8).is_none_or(populate)
}

/// Says false only if the kernel refuses the pages.
fn populate<T>(memory: &[T]) -> bool {
    let start = NonNull::from(memory).cast::<u8>();
    let into_page = start.addr().get() % os::page_bytes();
    let Some(start) = NonNull::new(start.as_ptr().wrapping_sub(into_page)) else { return true };
    let ask = |len| Mapping { start, len }.advise(libc::MADV_POPULATE_READ).is_some();
    // Where asking for no pages fails too, the advice is unknown (before Linux 5.14) or forbidden.
    ask(into_page + size_of_val(memory)) || !ask(0)
}
