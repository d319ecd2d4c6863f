//! Each site's data in the program's own memory, by which its code finds its gate in the segment.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicIsize, AtomicU32, AtomicU64};

use ust_abi::gate::Gate;
use ust_abi::record::Header;

use crate::field::FieldType;

/// Calls its argument with the type of each of a site's fields.
pub type DescribeFields = fn(&mut dyn FnMut(FieldType));

/// A site's assembly, in Rust or in C, defines one as zeros: the gate is then `closed`, and the
/// loader has nothing to relocate.
#[derive(Debug, Default)]
#[repr(C, align(8))]
pub struct State {
    closed: AtomicU32,
    /// From this state to its gate.
    distance: AtomicIsize,
    /// For a span, the place of the thread's id says which field is `traceparent`, from 1.
    header: AtomicU64,
    /// Only for a site with an enum or a struct, which the assembler cannot describe.
    pub(super) describe: Option<DescribeFields>,
}

impl State {
    /// `gate` stays mapped for as long as the site can run.
    pub(super) fn attach(&self, id: usize, traceparent: Option<usize>, gate: &'static AtomicU32) {
        let traceparent = Header::of_tid(traceparent.map_or(0, |field| field as u32 + 1));
        self.header.store((Header::of_site(id) | traceparent).0, Relaxed);
        let (own, gate) = (&raw const *self, gate.as_ptr().expose_provenance());
        // Release, with the fence in `header`.
        self.distance.store(gate.wrapping_sub(own.addr()) as isize, Release);
    }

    #[inline(always)]
    pub(super) fn gate(&self) -> Gate {
        Gate(self.gate_word().load(Relaxed))
    }

    #[inline(always)]
    pub(super) fn gate_word(&self) -> &AtomicU32 {
        let address =
            (&raw const *self).expose_provenance().wrapping_add_signed(self.distance.load(Relaxed));
        // SAFETY: the address is that of `closed`, or of the gate that `attach` was given.
        unsafe { &*std::ptr::with_exposed_provenance(address) }
    }

    #[inline(always)]
    pub(super) fn header(&self) -> Header {
        // With the store in `attach`. A marker that is off does not pay for it.
        std::sync::atomic::fence(Acquire);
        Header(self.header.load(Relaxed))
    }

    /// The header of a span that may have strings, and which of them is `traceparent`.
    #[inline(always)]
    pub(super) fn header_of_span(&self) -> (Header, Option<usize>) {
        let header = self.header();
        let field_from_one = header.tid() as usize;
        (header.site_alone(), field_from_one.checked_sub(1))
    }

    pub(super) fn id(&self) -> Option<usize> {
        (self.distance.load(Relaxed) != 0).then(|| self.header().site())
    }
}
