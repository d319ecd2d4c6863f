//! What a marker's code calls.

use std::marker::PhantomData;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;

use ust_abi::catalog;
use ust_abi::gate::Gate;

use super::record;
use super::span::OpenSpan;
use super::state::State;
use super::template::{Fields, here};
use super::{life, table};
use crate::argument::Argument;
use crate::span::Span;

/// One pass through a compiled site.
pub struct Site<List> {
    state: &'static State,
    gate: Gate,
    semaphore: &'static AtomicU16,
    fields: PhantomData<List>,
}

impl<List: Fields> Site<List> {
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
    pub fn mark<const N: usize>(&self, arguments: [Argument<'_>; N]) {
        self.mark_from(here(), arguments);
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
    pub fn begin<const N: usize>(&self, arguments: [Argument<'_>; N]) -> Span {
        self.begin_from(here(), arguments)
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
    Span(OpenSpan::begin(state.gate(), state.header(), ip, arguments))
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

    pub fn mark(&self, arguments: &[Argument<'_>]) {
        mark_at(&self.0, 0, arguments);
    }

    pub fn begin(&self, arguments: &[Argument<'_>]) -> Option<OpenSpan> {
        OpenSpan::begin(self.0.gate(), self.0.header(), 0, arguments)
    }
}

impl Drop for RuntimeSite {
    fn drop(&mut self) {
        if let Some(id) = self.0.id() {
            table::remove_site(id);
        }
    }
}
