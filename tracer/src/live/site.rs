//! What a marker's code calls.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU16, AtomicU32};

use ust_abi::gate::Gate;
use ust_abi::{catalog, limits};

use super::record;
use super::span::{OpenSpan, Recipient};
use super::state::{DescribeFields, State};
use super::template::{Fields, here};
use super::{life, process, table};
use crate::argument::Argument;
use crate::composite::{Arguments, with_leaves};
use crate::span::{Span, SpanHandle};

/// One pass through a compiled site.
pub struct Site<List> {
    state: &'static State,
    gate: Gate,
    semaphore: &'static AtomicU16,
    fields: PhantomData<List>,
}

impl<List: Fields> Site<List> {
    const TYPES: DescribeFields = {
        assert!(
            List::LEAVES <= limits::FIELDS,
            "a marker has at most 64 fields, and each member of a struct counts as one"
        );
        List::describe
    };

    /// # Safety
    /// `state` is the address of a site's [`State`].
    #[inline(always)]
    pub unsafe fn new(state: usize, semaphore: &'static AtomicU16) -> Self {
        // SAFETY: as the caller vouches.
        let state = unsafe { &*std::ptr::with_exposed_provenance::<State>(state) };
        Self { state, gate: state.gate(), semaphore, fields: PhantomData }
    }

    #[inline(always)]
    pub fn is_on(&self) -> bool {
        self.gate.0 | u32::from(self.semaphore.load(Relaxed)) != 0
    }

    #[inline(always)]
    pub fn has_usdt_client(&self) -> bool {
        self.semaphore.load(Relaxed) != 0
    }

    #[inline(always)]
    pub fn mark<const N: usize>(&self, arguments: Arguments<'_, N>) {
        let (state, ip) = (self.state, here());
        match arguments {
            Arguments::Plain(arguments) => self.mark_from(ip, arguments),
            Arguments::Composite(values) => {
                with_leaves(Self::TYPES, &values, |leaves| mark_at(state, ip, leaves));
            }
        }
    }

    /// Adds the site's fields to a span.
    #[inline(always)]
    pub fn record<const N: usize>(&self, span: SpanHandle, arguments: Arguments<'_, N>) {
        let (state, ip, Some(span)) = (self.state, here(), span.0) else { return };
        match arguments {
            Arguments::Plain(arguments) => span.record(state, ip, &arguments),
            Arguments::Composite(values) => {
                with_leaves(Self::TYPES, &values, |leaves| span.record(state, ip, leaves));
            }
        }
    }

    /// For a site whose code is elsewhere, at `ip`.
    #[inline(always)]
    pub fn mark_from<const N: usize>(&self, ip: usize, arguments: [Argument<'_>; N]) {
        // The gate is read again, since a field's expression may have awaited for any time.
        let (gate, header) = (self.state.gate(), self.state.header());
        let word = |at: usize| arguments[at].word();
        // With a function for each count, the words travel in registers.
        match N {
            _ if List::HAS_TAIL => mark_at(self.state, ip, &arguments),
            0 => record::mark::<0>(gate, header, 0, 0, 0, 0, ip),
            1 => record::mark::<1>(gate, header, word(0), 0, 0, 0, ip),
            2 => record::mark::<2>(gate, header, word(0), word(1), 0, 0, ip),
            3 => record::mark::<3>(gate, header, word(0), word(1), word(2), 0, ip),
            4 => record::mark::<4>(gate, header, word(0), word(1), word(2), word(3), ip),
            _ => mark_at(self.state, ip, &arguments),
        }
    }

    #[inline(always)]
    pub fn begin<const N: usize>(&self, arguments: Arguments<'_, N>) -> Span {
        let (state, ip) = (self.state, here());
        match arguments {
            Arguments::Plain(arguments) => self.begin_from(ip, arguments),
            Arguments::Composite(values) => {
                with_leaves(Self::TYPES, &values, |leaves| begin_at(state, ip, leaves))
            }
        }
    }

    /// For a site whose code is elsewhere, at `ip`.
    #[inline(always)]
    pub fn begin_from<const N: usize>(&self, ip: usize, arguments: [Argument<'_>; N]) -> Span {
        if List::HAS_TAIL || N > 3 {
            return begin_at(self.state, ip, &arguments);
        }
        Span(OpenSpan::begin_with_words(
            self.state.gate(),
            self.state.header(),
            ip,
            arguments.map(|argument| argument.word()),
        ))
    }
}

/// Records an instant at any site, whose code is at `ip`.
///
/// Where this is inlined into a site, the length of the fields costs next to nothing.
#[inline(always)]
pub fn mark_at(state: &State, ip: usize, arguments: &[Argument<'_>]) {
    record::instant(state.gate(), state.header(), ip, arguments, record::field_words(arguments));
}

/// Begins a span at any site, whose code is at `ip`.
#[inline(never)]
pub fn begin_at(state: &State, ip: usize, arguments: &[Argument<'_>]) -> Span {
    let (gate, (site, traceparent)) = (state.gate(), state.header_of_span());
    let traceparent = traceparent.and_then(|field| arguments.get(field)?.tail());
    Span(OpenSpan::begin(gate, site, ip, arguments, traceparent))
}

/// Adds the fields of any site, whose code is at `ip`, to a span.
pub fn record_at(state: &State, ip: usize, span: SpanHandle, arguments: &[Argument<'_>]) {
    if let Some(span) = span.0 {
        span.record(state, ip, arguments);
    }
}

/// A site that no section describes.
#[derive(Debug)]
pub struct RuntimeSite(Box<State>);

impl RuntimeSite {
    /// `None` if the catalog is full. Without a segment, the site is simply never on.
    pub fn new(site: &catalog::Site) -> Option<Self> {
        let state = Box::<State>::default();
        (!life::start() || table::add_site(&state, &site.encode())).then_some(Self(state))
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        self.0.gate().0 != 0
    }

    /// For code that tests it without a call. It is not zero while the site is on.
    pub fn gate(&self) -> &AtomicU32 {
        self.0.gate_word()
    }

    /// Tells the tools that the site's code will not call us, even if its gate is open.
    pub fn set_dormant(&self, is_dormant: bool) {
        if let Some(id) = self.0.id() {
            table::set_dormant(id, is_dormant);
        }
    }

    /// `ip` is the address of the site's code, or 0.
    #[inline]
    pub fn mark(&self, ip: usize, arguments: &[Argument<'_>]) {
        // A marker that was built as a span may emit instants too.
        let (gate, (site, _)) = (self.0.gate(), self.0.header_of_span());
        record::instant(gate, site, ip, arguments, record::field_words(arguments));
    }

    /// Counts a hit for whose fields there was no memory.
    #[cold]
    pub fn count_as_dropped(&self) {
        let Some(base) = process::base_for_writing() else { return };
        for (slot, _) in self.0.gate().routes() {
            base.slots[slot].unreached.fetch_add(1, Relaxed);
        }
    }

    pub fn record(&self, span: Recipient, arguments: &[Argument<'_>]) {
        span.record(&self.0, 0, arguments);
    }

    pub fn begin(&self, arguments: &[Argument<'_>]) -> Span {
        begin_at(&self.0, 0, arguments)
    }
}

impl Drop for RuntimeSite {
    fn drop(&mut self) {
        if let Some(id) = self.0.id() {
            table::remove_site(id);
        }
    }
}
