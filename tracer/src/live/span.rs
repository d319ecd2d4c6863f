//! Which span is open on which thread.

use std::num::NonZeroU64;
use std::sync::atomic::Ordering::Relaxed;

use ust_abi::gate::Gate;
use ust_abi::record::{Header, Role};

use super::record::{self, Audience, Hit};
use super::thread::{self, Thread};
use crate::argument::Argument;

#[derive(Debug)]
pub struct OpenSpan {
    id: NonZeroU64,
    parent: u64,
    header: Header,
    ip: usize,
    /// Those who were told of the beginning are told of the end, whatever the gate says by then.
    audience: Audience,
    /// Where it began.
    home: Option<&'static Thread>,
}

impl OpenSpan {
    #[inline(never)]
    pub fn begin_with_words<const N: usize>(
        gate: Gate,
        header: Header,
        ip: usize,
        words: [u64; N],
    ) -> Option<Self> {
        Self::open(header, ip, |id, parent| record::begin(gate, header, id, parent, ip, words))
    }

    pub fn begin(
        gate: Gate,
        header: Header,
        ip: usize,
        arguments: &[Argument<'_>],
    ) -> Option<Self> {
        Self::open(header, ip, |span, parent| {
            record::hit(
                gate,
                &Hit { header: header | Header::of_role(Role::Begin), span, parent, ip, arguments },
            )
        })
    }

    #[inline(always)]
    fn open(header: Header, ip: usize, record: impl FnOnce(u64, u64) -> Audience) -> Option<Self> {
        let home = Thread::current(record::tid());
        let (id, parent) =
            (Thread::next_span_id(home), home.map_or(0, |home| home.innermost.load(Relaxed)));
        let audience = record(id, parent);
        // A span that every filter has left out is nobody's parent.
        let id = NonZeroU64::new(id).filter(|_| !audience.is_empty())?;
        if let Some(home) = home {
            home.innermost.store(id.get(), Relaxed);
        }
        Some(Self { id, parent, header, ip, audience, home })
    }

    #[inline(never)]
    pub fn end(&self) {
        self.detach();
        record::end(self.audience, self.header, self.id.get(), self.ip);
    }

    /// Ceases to enclose what its thread does, and gives its id.
    #[inline(always)]
    pub fn detach(&self) -> u64 {
        let id = self.id.get();
        match Thread::current(record::tid()) {
            Some(here) if here.innermost.load(Relaxed) == id => {
                here.innermost.store(self.living_parent(here), Relaxed)
            }
            _ => self.detach_out_of_turn(),
        }
        id
    }

    #[inline(always)]
    fn living_parent(&self, thread: &Thread) -> u64 {
        let [ended, its_parent] = &thread.ended_early;
        if ended.load(Relaxed) == self.parent { its_parent.load(Relaxed) } else { self.parent }
    }

    /// The span has been sent to another thread, or one within it is still open.
    #[cold]
    fn detach_out_of_turn(&self) {
        let Some(home) = self.home else { return };
        let (id, parent) = (self.id.get(), self.living_parent(home));
        if home.innermost.compare_exchange(id, parent, Relaxed, Relaxed).is_err() {
            home.ended_early[1].store(parent, Relaxed);
            home.ended_early[0].store(id, Relaxed);
        }
    }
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
