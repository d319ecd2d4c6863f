//! One pass through a marker that is on, and those who take it.

use ust_abi::gate::Gate;
use ust_abi::record::{HEAD_WORDS, Header, Role};

use super::layout::{self, Record};
use super::rseq;
use crate::argument::Argument;
use crate::live::nesting;
use crate::live::thread::{self, Thread};

/// An event before it has a time, a thread or a ring.
#[derive(Clone, Copy)]
pub struct Hit<'a> {
    pub site: Header,
    pub role: Role,
    pub span: u64,
    pub parent: u64,
    /// The site that describes its arguments. Only late fields have another than `site`.
    pub fields_site: usize,
    /// The marker's address, or 0 if it has none.
    pub ip: usize,
    pub arguments: &'a [Argument<'a>],
    pub field_words: usize,
}

impl<'a> Hit<'a> {
    #[inline(always)]
    pub fn instant(site: Header, ip: usize, arguments: &'a [Argument<'a>]) -> Self {
        let field_words = layout::field_words(arguments);
        Self {
            site,
            role: Role::Instant,
            span: 0,
            parent: 0,
            fields_site: site.site(),
            ip,
            arguments,
            field_words,
        }
    }

    /// Gives an instant the span around it, if that is wanted.
    #[inline(always)]
    pub fn with_parent(mut self, is_wanted: bool) -> Self {
        if is_wanted && self.role == Role::Instant && thread::any() {
            let here = Thread::current(rseq::tid());
            self.parent = here.map_or(0, |here| nesting::innermost(here).span());
        }
        self
    }

    #[inline(always)]
    pub fn record(&self) -> Record<'a> {
        let (has_span, has_parent) = (self.role != Role::Instant, self.parent != 0);
        let is_late = self.role == Role::Late;
        let id_count = usize::from(has_span) + usize::from(has_parent || is_late);
        let second_id = if is_late { self.fields_site as u64 } else { self.parent };
        let parent_flag = if has_parent { Header::PARENT } else { Header(0) };
        Record {
            header: self.site | Header::of_role(self.role) | parent_flag,
            ids: [if has_span { self.span } else { self.parent }, second_id],
            id_count,
            arguments: self.arguments,
            words: HEAD_WORDS + id_count + self.field_words,
            frame: thread::stack_position(),
        }
    }
}

/// The traces and probes that get a hit. A span keeps those that took its beginning.
#[derive(Clone, Copy, Debug)]
pub struct Audience {
    pub(super) gate: Gate,
    /// Traces with a first lane above this started after the span began, so they must not get its
    /// end.
    pub(super) newest_trace: u32,
}

impl Audience {
    pub(super) const NOBODY: Self = Self { gate: Gate(0), newest_trace: 0 };

    #[inline(always)]
    pub(super) fn up_to(gate: Gate, newest_trace: u32) -> Self {
        Self { gate, newest_trace }
    }

    #[inline(always)]
    pub(super) fn everyone(gate: Gate) -> Self {
        Self::up_to(gate, u32::MAX)
    }

    /// Whether the trace whose lanes begin at `first_lane` is old enough to be among them.
    #[inline(always)]
    pub(super) fn includes(self, first_lane: u32) -> bool {
        first_lane <= self.newest_trace
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.gate.0 == 0
    }
}
