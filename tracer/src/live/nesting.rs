//! Which span encloses what a thread does next.
//!
//! A thread's open spans form a chain: the thread has a [`Link`] to the innermost, and each span
//! keeps one to its parent. A span that ends in its turn, as the innermost, hands its link back to
//! the thread. Any other *ends early*: one within it is still open, or it is on another thread. It
//! cannot reach the link that leads to it, so it leaves a note, which whoever follows that link
//! finds.
//!
//! ```text
//! thread -> C -> B -> A       B ends early, and notes "B: A"
//! thread -> C -> B            C ends; B's note is found
//! thread -> A
//! ```

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::os::Mapping;
use super::span_map::SpanMap;
use super::thread::Thread;
use crate::link::Link;

/// For each span that has ended early, the link to its parent.
static NOTES: SpanMap<2> = SpanMap::new();

/// Tells the note for a span's entered links from that for its own. The map keeps the top bit for itself.
const ENTERED_KEY: u64 = 1 << 62;

fn key(marked_span: u64) -> u64 {
    let span = Link { marked_span, request: 0 }.span();
    if marked_span & Link::ENTERED == 0 { span } else { span | ENTERED_KEY }
}

/// The home of the link's span, if that may have left a note.
#[inline(always)]
fn home_if_suspect(link: Link) -> Option<&'static Thread> {
    let home = Thread::home_of(link.marked_span)?;
    // Acquire, with the update in `end_early`. An id that is marked entered is higher than any other.
    (link.marked_span & !Link::BORROWED <= home.newest_ended_early.load(Acquire)).then_some(home)
}

/// The first span from here outwards that has not ended.
#[inline(always)]
fn first_open(link: Link) -> Link {
    if home_if_suspect(link).is_some() { follow_notes(link) } else { link }
}

#[cold]
#[inline(never)]
fn follow_notes(mut link: Link) -> Link {
    while let Some(home) = home_if_suspect(link) {
        // The chain's owner still needs a note that a borrower reads.
        let parent = match NOTES.get(key(link.marked_span), !link.is_borrowed()) {
            Some([marked_span, request]) => Link { marked_span, request },
            // It may be open, but no parent is better than a wrong one.
            None if link.span() <= home.newest_forgotten.load(Relaxed) => Link::NONE,
            None => break,
        };
        link = if link.is_borrowed() { parent.borrowed() } else { parent };
    }
    link
}

/// `here` is the calling thread, as in all that follows.
#[inline(always)]
pub fn innermost(here: &Thread) -> Link {
    let (marked_span, request) = (here.innermost.load(Relaxed), here.request.load(Relaxed));
    let open = first_open(Link { marked_span, request });
    if open.marked_span != marked_span {
        set_innermost(here, open);
    }
    open
}

/// A signal handler that comes between the two stores finds half of each link, and leaves it so.
#[inline(always)]
pub fn set_innermost(here: &Thread, link: Link) {
    here.innermost.store(link.marked_span, Relaxed);
    here.request.store(link.request, Relaxed);
}

/// Takes a span out of its chain, and says whether a future that is being cancelled held it.
/// `this_thread` is needed only if it is not plainly the innermost.
#[inline(always)]
pub fn unlink(span: u64, parent: Link, this_thread: fn() -> Option<&'static Thread>) -> bool {
    #[cold]
    #[inline(never)]
    fn unlink_elsewhere(span: u64, parent: Link, here: Option<&'static Thread>) -> bool {
        // A future may have carried the chain to this thread.
        if let Some(here) = here.filter(|here| innermost(here).marked_span == span) {
            set_innermost(here, first_open(parent));
            return false;
        }
        end_early(span, parent);
        here.is_some_and(|here| here.is_cancelling.load(Relaxed))
    }

    match Thread::home_of(span) {
        Some(home) if home.is_current() && home.innermost.load(Relaxed) == span => {
            set_innermost(home, first_open(parent));
            false
        }
        _ => unlink_elsewhere(span, parent, this_thread()),
    }
}

/// Makes a span that is about to end the innermost again, if it began on this thread and spans that
/// began there later are still linked.
#[inline(always)]
pub fn unwind_to(own: Link, parent: Link) {
    #[cold]
    fn unwind(home: &Thread, own: Link, parent: Link) {
        // An inner span of another coroutine may yet end, and hand the thread its link to this one.
        // Most never do, so the note is marked as read.
        end_early(own.span(), parent);
        first_open(own);
        set_innermost(home, own);
    }

    let Some(home) = Thread::home_of(own.span()).filter(|home| home.is_current()) else { return };
    let innermost = home.innermost.load(Relaxed);
    if innermost > own.span() && innermost & (Link::ENTERED | Link::BORROWED) == 0 {
        unwind(home, own, parent);
    }
}

/// Reads the notes along a chain that is being thrown away, so that their places can be used again.
#[inline]
pub fn discard(innermost: Link) {
    first_open(innermost);
}

/// `span` is marked entered if the note is for the links that entering it has made.
pub fn end_early(span: u64, parent: Link) {
    // A span with no home was never linked.
    let Some(home) = Thread::home_of(span) else { return };
    let Link { marked_span, request } = first_open(parent);
    let forgotten = NOTES.add(key(span), [marked_span, request]);
    if let Some((forgotten, its_home)) = forgotten.zip(forgotten.and_then(Thread::home_of)) {
        its_home.newest_forgotten.fetch_max(forgotten & !ENTERED_KEY, Relaxed);
    }
    // Release, with the load in `home_if_suspect`.
    home.newest_ended_early.fetch_max(span, Release);
}

pub fn memory() -> Option<Mapping> {
    NOTES.memory()
}

/// # Safety
/// No code of this copy of the tracer runs again.
pub unsafe fn release() {
    // SAFETY: as the caller vouches.
    unsafe { NOTES.release() };
}
