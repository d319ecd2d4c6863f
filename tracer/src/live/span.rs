//! A span from its beginning to its end, and the futures that carry spans between threads.

use std::num::NonZeroU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::panicking;

use ust_abi::gate::Gate;
use ust_abi::record::{Ending, Header};

use super::record::{self, Audience};
use super::state::State;
use super::thread::{self, Thread};
use super::{nesting, request};
use crate::argument::Argument;
use crate::link::Link;

#[derive(Debug)]
pub struct OpenSpan {
    id: NonZeroU64,
    /// As in [`Link::request`].
    request: u64,
    /// [`DETACHED`] once the span is in no chain.
    parent: Link,
    /// The header of its end. The place of the thread's id holds the two flags below.
    site: Header,
    ip: usize,
    /// Those who were told of the beginning are told of the end, whatever the gate says by then.
    audience: Audience,
}

/// It began in a destructor that a panic was running, so that panic is not its own.
const BEGAN_IN_PANIC: Header = Header::of_tid(1);
/// It continues the request of another process.
const CONTINUES: Header = Header::of_tid(2);

#[inline(always)]
fn has_flags(site: Header) -> bool {
    site.tid() != 0
}

const DETACHED: u64 = u64::MAX;

/// All that is needed to add late fields to a span.
#[derive(Clone, Copy, Debug)]
pub struct Recipient {
    id: NonZeroU64,
    site: Header,
    audience: Audience,
}

impl Recipient {
    /// `fields` is the site that describes the arguments.
    #[inline(never)]
    pub fn record(self, fields: &State, ip: usize, arguments: &[Argument<'_>]) {
        // A site for which the catalog had no room cannot be described.
        if let Some(fields) = fields.id() {
            record::late(self.audience, self.site, ip, self.id.get(), fields, arguments);
        }
    }
}

#[inline(always)]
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
            OpenSpan::begin(gate, site, ip, &words.map(Argument::scalar), None)
        }

        if let Some(here) = record::direct_tid(gate).and_then(Thread::known) {
            let (id, parent) = (Thread::next_span_id(Some(here)), nesting::innermost(here));
            let ids = [id.get(), parent.span()];
            if let Some(audience) = record::begin_directly(gate, site, ids, words) {
                let span = Self::new(id, parent, site, ip, audience);
                nesting::set_innermost(here, span.link());
                return Some(span);
            }
        }
        indirectly(gate, site, ip, words)
    }

    /// `traceparent` is the value of the span's field of that name, if it has one.
    pub fn begin(
        gate: Gate,
        site: Header,
        ip: usize,
        arguments: &[Argument<'_>],
        traceparent: Option<&[u8]>,
    ) -> Option<Self> {
        let here = this_thread();
        let (id, parent) =
            (Thread::next_span_id(here), here.map_or(Link::NONE, nesting::innermost));
        let audience = record::begin(gate, site, ip, [id.get(), parent.span()], arguments);
        // A span that every filter has left out is nobody's parent.
        if audience.is_empty() {
            return None;
        }
        let mut span = Self::new(id, parent, site, ip, audience);
        if let Some(header) = traceparent {
            span.request = request::begin(id.get(), header);
            if span.request != id.get() {
                span.site = span.site | CONTINUES;
            }
        }
        if let Some(here) = here {
            nesting::set_innermost(here, span.link());
        }
        Some(span)
    }

    #[inline(always)]
    fn new(id: NonZeroU64, parent: Link, site: Header, ip: usize, audience: Audience) -> Self {
        let request = if parent.span() == 0 { id.get() } else { parent.request };
        let site = if panicking() { site | BEGAN_IN_PANIC } else { site };
        Self { id, request, parent, site, ip, audience }
    }

    #[inline(always)]
    pub fn id(&self) -> u64 {
        self.id.get()
    }

    #[inline(always)]
    fn link(&self) -> Link {
        Link { marked_span: self.id.get(), request: self.request }
    }

    #[inline(always)]
    pub fn recipient(&self) -> Recipient {
        Recipient { id: self.id, site: self.site.site_alone(), audience: self.audience }
    }

    #[inline(always)]
    pub fn set_ending(&mut self, ending: Ending) {
        self.site = self.site.with_ending(ending);
    }

    /// The parts travel in registers, so the span need never be copied whole.
    #[inline(always)]
    pub fn end(&self) {
        #[inline(never)]
        fn end(id: u64, parent: Link, mut site: Header, ip: usize, audience: Audience) {
            if parent.marked_span != DETACHED && nesting::unlink(id, parent, this_thread) {
                site = site.with_ending(Ending::Cancelled);
            }
            if has_flags(site) || panicking() {
                site = act_on_flags(id, site);
            }
            record::end(audience, site, id, ip);
        }

        /// Returns the header without them.
        #[cold]
        fn act_on_flags(id: u64, site: Header) -> Header {
            if site.has(CONTINUES) {
                request::end(id);
            }
            let has_panicked = panicking() && !site.has(BEGAN_IN_PANIC);
            site.site_alone().with_ending(if has_panicked {
                Ending::Panicked
            } else {
                site.ending()
            })
        }

        end(self.id.get(), self.parent, self.site, self.ip, self.audience);
    }

    /// Ceases to enclose what its thread does, and gives what [`enter`] takes.
    #[inline(always)]
    pub fn detach(&mut self) -> Link {
        if self.parent.marked_span != DETACHED {
            nesting::unlink(self.id.get(), self.parent, this_thread);
            self.parent.marked_span = DETACHED;
        }
        Link { marked_span: self.id.get() | Link::ENTERED, request: self.request }
    }

    /// Spans that began within this one, and are still open, cease to enclose anything.
    #[inline(always)]
    pub fn unlink_inner_spans(&self) {
        nesting::unwind_to(self.link(), self.parent);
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

/// Makes a detached span, or no span, this thread's innermost. Gives what to pass to undo that.
/// From then on a thread's events no longer nest by time alone, so instants name their span.
#[inline]
pub fn enter(span: Link) -> Link {
    if span.marked_span != 0 {
        record::name_parents();
    }
    replace_innermost(|_| span)
}

/// One entering of a detached span, for code that may exit its spans in any order.
#[derive(Clone, Copy, Debug, Default)]
pub struct Entry {
    /// Its bit in [`Thread::entries`]. 0 past the 64th, or on a thread that has no spans.
    bit: u64,
}

impl Entry {
    /// As [`enter`].
    pub fn enter(span: Link) -> (Self, Link) {
        let Some(here) = thread::any().then(this_thread).flatten() else {
            return (Self::default(), Link::NONE);
        };
        let entries = here.entries.load(Relaxed);
        let bit = 1_u64.unbounded_shl(u64::BITS - entries.leading_zeros());
        here.entries.store(entries | bit, Relaxed);
        (Self { bit }, enter(span))
    }

    /// `displaced` is what [`Entry::enter`] gave. Gives what to enter the span with the next time.
    pub fn exit(self, span: Option<u64>, displaced: Link) -> Link {
        let Some(here) = thread::any().then(this_thread).flatten() else { return Link::NONE };
        let others = here.entries.load(Relaxed) & !self.bit;
        here.entries.store(others, Relaxed);
        if self.bit == 0 || others < self.bit {
            let inner = replace_innermost(|_| displaced);
            if inner.marked_span != 0 {
                record::name_parents();
            }
            return inner;
        }
        // A span that was entered later still is, and will hand the thread a link to this one.
        let Some(span) = span else { return Link::NONE };
        nesting::end_early(span | Link::ENTERED, displaced);
        Link::NONE
    }
}

/// The spans that a future held open when it last gave way.
#[derive(Debug)]
pub struct HeldSpans {
    /// [`Link::NONE`] if there are none.
    innermost: Link,
    /// Its future is being dropped, and not within the dropping of another.
    has_begun_cancelling: bool,
}

impl HeldSpans {
    #[inline]
    pub fn new(innermost: Option<Link>) -> Self {
        Self { innermost: innermost.unwrap_or(Link::NONE), has_begun_cancelling: false }
    }

    /// For a future that has finished.
    #[inline]
    pub fn forget(&mut self) {
        self.innermost = Link::NONE;
    }

    /// Comes before the future is dropped. The spans that it still holds then end as cancelled.
    #[inline]
    pub fn begin_cancelling(&mut self) {
        if self.innermost.marked_span != 0 {
            self.has_begun_cancelling =
                this_thread().is_some_and(|here| !here.is_cancelling.swap(true, Relaxed));
        }
    }
}

impl Drop for HeldSpans {
    /// The spans of a future that is cancelled end early, just before this.
    #[inline]
    fn drop(&mut self) {
        if self.innermost.marked_span != 0 {
            nesting::discard(self.innermost);
            if let Some(here) = self.has_begun_cancelling.then(this_thread).flatten() {
                here.is_cancelling.store(false, Relaxed);
            }
        }
    }
}

/// Polls a future within the spans that it holds open. One that holds none runs within its caller's.
#[inline]
pub fn within<T>(HeldSpans { innermost, .. }: &mut HeldSpans, work: impl FnOnce() -> T) -> T {
    struct Leave<'a> {
        innermost: &'a mut Link,
        outer: Link,
    }

    impl Drop for Leave<'_> {
        #[inline]
        fn drop(&mut self) {
            let inner = replace_innermost(|_| self.outer);
            let holds_a_span = inner.marked_span != 0 && !inner.is_borrowed();
            if holds_a_span {
                record::name_parents();
            }
            *self.innermost = if holds_a_span { inner } else { Link::NONE };
        }
    }

    let outer = match innermost.marked_span {
        0 => replace_innermost(Link::borrowed),
        _ => enter(*innermost),
    };
    let _leave = Leave { innermost, outer };
    work()
}
