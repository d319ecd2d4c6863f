//! A span from its beginning to its end, and the futures that carry spans between threads.

use std::num::NonZeroU64;

use ust_abi::gate::Gate;
use ust_abi::record::Header;

use super::nesting::{self, Link};
use super::record::{self, Audience};
use super::thread::{self, Thread};
use crate::argument::Argument;

#[derive(Debug)]
pub struct OpenSpan {
    id: NonZeroU64,
    /// [`DETACHED`] once the span is in no chain.
    parent: Link,
    site: Header,
    ip: usize,
    /// Those who were told of the beginning are told of the end, whatever the gate says by then.
    audience: Audience,
}

const DETACHED: Link = Link(u64::MAX);

fn this_thread() -> Option<&'static Thread> {
    Thread::current(record::tid())
}

impl OpenSpan {
    #[inline(never)]
    pub fn begin_with_words<const N: usize>(
        gate: Gate,
        site: Header,
        ip: usize,
        words: [u64; N],
    ) -> Option<Self> {
        #[inline(never)]
        fn indirectly<const N: usize>(
            gate: Gate,
            site: Header,
            ip: usize,
            words: [u64; N],
        ) -> Option<OpenSpan> {
            OpenSpan::begin(gate, site, ip, &words.map(Argument::scalar))
        }

        if let Some(here) = record::direct_tid(gate).and_then(Thread::known) {
            let (id, parent) = (Thread::next_span_id(Some(here)), nesting::innermost(here));
            let ids = [id.get(), parent.span()];
            if let Some(audience) = record::begin_directly(gate, site, ids, words) {
                nesting::set_innermost(here, Link(id.get()));
                return Some(Self { id, parent, site, ip, audience });
            }
        }
        indirectly(gate, site, ip, words)
    }

    pub fn begin(gate: Gate, site: Header, ip: usize, arguments: &[Argument<'_>]) -> Option<Self> {
        let here = this_thread();
        let (id, parent) =
            (Thread::next_span_id(here), here.map_or(Link::NONE, nesting::innermost));
        let audience = record::begin(gate, site, ip, [id.get(), parent.span()], arguments);
        // A span that every filter has left out is nobody's parent.
        if audience.is_empty() {
            return None;
        }
        if let Some(here) = here {
            nesting::set_innermost(here, Link(id.get()));
        }
        Some(Self { id, parent, site, ip, audience })
    }

    #[inline(always)]
    pub fn id(&self) -> u64 {
        self.id.get()
    }

    /// The parts travel in registers, so the span need never be copied whole.
    #[inline(always)]
    pub fn end(&self) {
        #[inline(never)]
        fn end(id: u64, parent: Link, site: Header, ip: usize, audience: Audience) {
            if parent != DETACHED {
                nesting::unlink(id, parent, this_thread);
            }
            record::end(audience, site, id, ip);
        }

        end(self.id.get(), self.parent, self.site, self.ip, self.audience);
    }

    /// Ceases to enclose what its thread does, and gives what [`enter`] takes.
    #[inline(always)]
    pub fn detach(&mut self) -> u64 {
        if self.parent != DETACHED {
            nesting::unlink(self.id.get(), self.parent, this_thread);
            self.parent = DETACHED;
        }
        Link::entered(self.id.get()).0
    }

    /// Spans that began within this one, and are still open, cease to enclose anything.
    #[inline(always)]
    pub fn unlink_inner_spans(&self) {
        nesting::unwind_to(self.id.get(), self.parent);
    }
}

/// Puts `link` in place of the thread's innermost span, and gives what was there.
#[inline]
fn replace_innermost(link: impl FnOnce(Link) -> Link) -> Link {
    let Some(here) = thread::any().then(this_thread).flatten() else { return Link::NONE };
    let old = nesting::innermost(here);
    nesting::set_innermost(here, link(old));
    old
}

/// Makes a detached span, or with 0 no span, this thread's innermost. Gives what to pass to undo
/// that. From then on a thread's events no longer nest by time alone, so instants name their span.
#[inline]
pub fn enter(span: u64) -> u64 {
    if span != 0 {
        record::name_parents();
    }
    replace_innermost(|_| Link(span)).0
}

/// The id of the span for which [`enter`] takes `token`.
#[inline]
pub fn span_of(token: u64) -> u64 {
    Link(token).span()
}

/// The innermost span that a future held open when it last gave way, if any.
#[derive(Debug)]
pub struct HeldSpans(pub Option<u64>);

impl Drop for HeldSpans {
    /// The spans of a future that is cancelled end early, just before this.
    #[inline]
    fn drop(&mut self) {
        if let Some(innermost) = self.0 {
            nesting::discard(Link(innermost));
        }
    }
}

/// Polls a future within the spans that it holds open. One that holds none runs within its caller's.
#[inline]
pub fn within<T>(HeldSpans(innermost): &mut HeldSpans, work: impl FnOnce() -> T) -> T {
    struct Leave<'a> {
        innermost: &'a mut Option<u64>,
        outer: Link,
    }

    impl Drop for Leave<'_> {
        #[inline]
        fn drop(&mut self) {
            let inner = replace_innermost(|_| self.outer);
            let holds_a_span = inner != Link::NONE && !inner.is_borrowed();
            if holds_a_span {
                record::name_parents();
            }
            *self.innermost = holds_a_span.then_some(inner.0);
        }
    }

    let outer = match *innermost {
        Some(span) => Link(enter(span)),
        None => replace_innermost(Link::borrowed),
    };
    let _leave = Leave { innermost, outer };
    work()
}
