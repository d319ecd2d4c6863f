//! Which span is open on which thread.

use std::num::NonZeroU64;
use std::sync::atomic::Ordering::Relaxed;

use ust_abi::gate::Gate;
use ust_abi::record::Header;

use super::record::{self, Audience};
use super::thread::{self, Thread};
use crate::argument::Argument;

#[derive(Debug)]
pub struct OpenSpan {
    id: NonZeroU64,
    parent: u64,
    site: Header,
    ip: usize,
    /// Those who were told of the beginning are told of the end, whatever the gate says by then.
    audience: Audience,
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
            let (id, parent) = (Thread::next_span_id(Some(here)), here.innermost.load(Relaxed));
            if let Some(audience) = record::begin_directly(gate, site, [id.get(), parent], words) {
                here.innermost.store(id.get(), Relaxed);
                return Some(Self { id, parent, site, ip, audience });
            }
        }
        indirectly(gate, site, ip, words)
    }

    pub fn begin(gate: Gate, site: Header, ip: usize, arguments: &[Argument<'_>]) -> Option<Self> {
        let here = Thread::current(record::tid());
        let (id, parent) =
            (Thread::next_span_id(here), here.map_or(0, |here| here.innermost.load(Relaxed)));
        let audience = record::begin(gate, site, ip, [id.get(), parent], arguments);
        // A span that every filter has left out is nobody's parent.
        if audience.is_empty() {
            return None;
        }
        if let Some(here) = here {
            here.innermost.store(id.get(), Relaxed);
        }
        Some(Self { id, parent, site, ip, audience })
    }

    /// The parts travel in registers, so the span need never be copied whole.
    #[inline(always)]
    pub fn end(&self) {
        #[inline(never)]
        fn end(id: u64, parent: u64, site: Header, ip: usize, audience: Audience) {
            detach(id, parent);
            record::end(audience, site, id, ip);
        }

        end(self.id.get(), self.parent, self.site, self.ip, self.audience);
    }

    /// Ceases to enclose what its thread does, and gives its id.
    #[inline(always)]
    pub fn detach(&self) -> u64 {
        detach(self.id.get(), self.parent);
        self.id.get()
    }
}

#[inline(always)]
fn detach(id: u64, parent: u64) {
    match Thread::home_of(id) {
        Some(home) if home.is_current() && home.innermost.load(Relaxed) == id => {
            home.innermost.store(living(parent, home), Relaxed);
        }
        _ => detach_out_of_turn(id, parent),
    }
}

/// The span has been sent to another thread, or one within it is still open.
#[cold]
fn detach_out_of_turn(id: u64, parent: u64) {
    if let Some(here) =
        Thread::current(record::tid()).filter(|here| here.innermost.load(Relaxed) == id)
    {
        return here.innermost.store(living(parent, here), Relaxed);
    }
    let Some(home) = Thread::home_of(id) else { return };
    let parent = living(parent, home);
    if home.innermost.compare_exchange(id, parent, Relaxed, Relaxed).is_err() {
        home.ended_early[1].store(parent, Relaxed);
        home.ended_early[0].store(id, Relaxed);
    }
}

/// A span's parent or, if that has ended early, the parent of that.
#[inline(always)]
fn living(parent: u64, thread: &Thread) -> u64 {
    let [ended, its_parent] = &thread.ended_early;
    if ended.load(Relaxed) == parent { its_parent.load(Relaxed) } else { parent }
}

/// Makes `span` this thread's innermost, and gives the one that was. From then on a thread's
/// events no longer nest by time alone, so instants name their span.
#[inline]
pub fn enter(span: u64) -> u64 {
    if span != 0 {
        record::name_parents();
    }
    let here = thread::any().then(|| Thread::current(record::tid())).flatten();
    here.map_or(0, |here| {
        let outer = here.innermost.load(Relaxed);
        here.innermost.store(span, Relaxed);
        outer
    })
}

/// Polls a future within the spans that it holds open, which `innermost` remembers in between.
#[inline]
pub fn within<T>(innermost: &mut Option<u64>, work: impl FnOnce() -> T) -> T {
    struct Leave<'a> {
        innermost: &'a mut Option<u64>,
        outer: u64,
    }

    impl Drop for Leave<'_> {
        #[inline]
        fn drop(&mut self) {
            let inner = enter(self.outer);
            if inner != self.outer {
                record::name_parents();
            }
            *self.innermost = Some(inner).filter(|&inner| inner != self.outer);
        }
    }

    let outer = match *innermost {
        Some(span) => enter(span),
        None if thread::any() => {
            Thread::current(record::tid()).map_or(0, |here| here.innermost.load(Relaxed))
        }
        None => 0,
    };
    let _leave = Leave { innermost, outer };
    work()
}
