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

mod notes;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

pub use self::notes::release;
use super::thread::Thread;

/// A span's id, or 0 for none, and how it came to be in the chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link(pub u64);

impl Link {
    pub const NONE: Self = Self(0);
    /// The span has left the chain in which it began, and someone who holds it has entered it. It
    /// stays until that is undone.
    const ENTERED: u64 = 1 << 63;
    /// The span belongs to the chain of the code that is polling a future.
    const BORROWED: u64 = 1 << 62;

    #[inline(always)]
    pub fn entered(span: u64) -> Self {
        Self(span | Self::ENTERED)
    }

    #[inline(always)]
    pub fn borrowed(self) -> Self {
        Self(self.0 | Self::BORROWED)
    }

    #[inline(always)]
    pub fn is_borrowed(self) -> bool {
        self.0 & Self::BORROWED != 0
    }

    #[inline(always)]
    pub fn span(self) -> u64 {
        self.0 & !(Self::ENTERED | Self::BORROWED)
    }

    /// The home of its span, if that may have left a note.
    #[inline(always)]
    fn home_if_suspect(self) -> Option<&'static Thread> {
        let home = Thread::home_of(self.0)?;
        // Acquire, with the update in `end_early`. No id is as high as one that is marked entered.
        (self.0 & !Self::BORROWED <= home.newest_ended_early.load(Acquire)).then_some(home)
    }

    /// The first span from here outwards that has not ended.
    #[inline(always)]
    fn first_open(self) -> Self {
        if self.home_if_suspect().is_some() { self.follow_notes() } else { self }
    }

    #[cold]
    #[inline(never)]
    fn follow_notes(mut self) -> Self {
        while let Some(home) = self.home_if_suspect() {
            // The chain's owner still needs a note that a borrower reads.
            let parent = match notes::parent_of(self.span(), !self.is_borrowed()) {
                Some(parent) => Self(parent),
                // It may be open, but no parent is better than a wrong one.
                None if self.span() <= home.newest_forgotten.load(Relaxed) => Self::NONE,
                None => break,
            };
            self = if self.is_borrowed() { parent.borrowed() } else { parent };
        }
        self
    }
}

/// `here` is the calling thread, as in all that follows.
#[inline(always)]
pub fn innermost(here: &Thread) -> Link {
    let link = Link(here.innermost.load(Relaxed));
    let open = link.first_open();
    if open != link {
        set_innermost(here, open);
    }
    open
}

#[inline(always)]
pub fn set_innermost(here: &Thread, link: Link) {
    here.innermost.store(link.0, Relaxed);
}

/// Takes a span out of its chain. `this_thread` is needed only if it is not plainly the innermost.
#[inline(always)]
pub fn unlink(span: u64, parent: Link, this_thread: fn() -> Option<&'static Thread>) {
    #[cold]
    #[inline(never)]
    fn unlink_elsewhere(span: u64, parent: Link, this_thread: fn() -> Option<&'static Thread>) {
        // A future may have carried the chain to this thread.
        match this_thread().filter(|here| innermost(here) == Link(span)) {
            Some(here) => set_innermost(here, parent.first_open()),
            None => end_early(span, parent),
        }
    }

    match Thread::home_of(span) {
        Some(home) if home.is_current() && home.innermost.load(Relaxed) == span => {
            set_innermost(home, parent.first_open());
        }
        _ => unlink_elsewhere(span, parent, this_thread),
    }
}

/// Makes a span that is about to end the innermost again, if it began on this thread and spans that
/// began there later are still linked.
#[inline(always)]
pub fn unwind_to(span: u64, parent: Link) {
    #[cold]
    fn unwind(home: &Thread, span: u64, parent: Link) {
        // An inner span of another coroutine may yet end, and hand the thread its link to this one.
        // Most never do, so the note is marked as read.
        end_early(span, parent);
        Link(span).first_open();
        set_innermost(home, Link(span));
    }

    let Some(home) = Thread::home_of(span).filter(|home| home.is_current()) else { return };
    let link = Link(home.innermost.load(Relaxed));
    if link.0 > span && link.0 == link.span() {
        unwind(home, span, parent);
    }
}

/// Reads the notes along a chain that is being thrown away, so that their places can be used again.
#[inline]
pub fn discard(innermost: Link) {
    innermost.first_open();
}

fn end_early(span: u64, parent: Link) {
    // A span with no home was never linked.
    let Some(home) = Thread::home_of(span) else { return };
    let forgotten = notes::add(span, parent.first_open().0);
    if let Some((forgotten, its_home)) = forgotten.zip(forgotten.and_then(Thread::home_of)) {
        its_home.newest_forgotten.fetch_max(forgotten, Relaxed);
    }
    // Release, with the load in `home_if_suspect`.
    home.newest_ended_early.fetch_max(span, Release);
}
