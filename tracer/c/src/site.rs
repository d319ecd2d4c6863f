//! A site in C, and the way from its words to the tracer.

use std::mem::offset_of;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicPtr, AtomicU16};

use tracer::__private::{self, Argument, State, begin_at, mark_at, record_at};
use tracer::{Span, SpanHandle};
use ust_abi::catalog;

use crate::gather::gather;
use crate::plan::{Extension, Plan};
use crate::plans;

/// `struct ust_site`, which the header's assembly defines as zeros.
#[repr(C)]
pub struct Site {
    state: State,
    _padding: [u8; 32 - size_of::<State>()],
    plan: AtomicPtr<Plan<'static>>,
    _rest_of_word: [u8; 8 - size_of::<usize>()],
    semaphore: AtomicU16,
}

const _: () = assert!(size_of::<Site>() == 48 && offset_of!(Site, semaphore) == 40);

/// Gives each site its plan, unless another file of the module has seen to that.
///
/// # Safety
/// `section` is a module's `ust_c_sites`.
pub unsafe fn prepare_all(section: &[u8]) {
    let address = section.as_ptr().expose_provenance();
    let mut fields = Vec::new();
    for (distance, entry) in catalog::section_entries(section) {
        let site = ptr::with_exposed_provenance::<Site>(address.wrapping_add_signed(distance));
        // SAFETY: each entry of the section leads to its site.
        let site = unsafe { &*site };
        if site.plan().is_some() {
            return;
        }
        let plan = plans::share(match catalog::c_format(entry) {
            Some(format) => Plan::of_format(&format, &mut fields),
            None => Plan::of_kinds(catalog::kinds(entry), &mut fields),
        });
        // Release, with the load in `plan`.
        site.plan.store(ptr::from_ref(plan).cast_mut(), Release);
    }
}

impl Site {
    /// A site that is not registered has none. Only a debugger can turn such a site on.
    #[inline(always)]
    fn plan(&self) -> Option<&'static Plan<'static>> {
        // SAFETY: a plan is never freed. Acquire, with the store in `prepare_all`.
        unsafe { self.plan.load(Acquire).as_ref() }
    }

    /// # Safety
    /// The words suit the site.
    #[inline(always)]
    pub unsafe fn mark(&'static self, ip: usize, words: &[u64]) {
        let Some(plan) = self.plan() else { return };
        let (site, extensions) = (self.of_numbers(), &plan.direct);
        match plan.fields.len() {
            _ if words.len() != plan.direct_words => {
                // SAFETY: as the caller vouches.
                unsafe { gather(plan, words, |arguments| mark_at(&self.state, ip, arguments)) }
            }
            0 => site.mark_from::<0>(ip, extend(extensions, words)),
            1 => site.mark_from::<1>(ip, extend(extensions, words)),
            2 => site.mark_from::<2>(ip, extend(extensions, words)),
            3 => site.mark_from::<3>(ip, extend(extensions, words)),
            _ => site.mark_from::<4>(ip, extend(extensions, words)),
        }
    }

    /// # Safety
    /// The words suit the site.
    #[inline(always)]
    pub unsafe fn begin(&'static self, ip: usize, words: &[u64]) -> Span {
        let Some(plan) = self.plan() else { return Span::none() };
        let (site, extensions) = (self.of_numbers(), &plan.direct);
        match (words.len() == plan.direct_words).then_some(plan.fields.len()) {
            Some(0) => site.begin_from::<0>(ip, extend(extensions, words)),
            Some(1) => site.begin_from::<1>(ip, extend(extensions, words)),
            Some(2) => site.begin_from::<2>(ip, extend(extensions, words)),
            Some(3) => site.begin_from::<3>(ip, extend(extensions, words)),
            // SAFETY: as the caller vouches.
            _ => unsafe { gather(plan, words, |arguments| begin_at(&self.state, ip, arguments)) },
        }
    }

    /// # Safety
    /// The words suit the site.
    pub unsafe fn add_fields(&self, span: SpanHandle, words: &[u64]) {
        if let Some(plan) = self.plan() {
            // SAFETY: as the caller vouches.
            unsafe { gather(plan, words, |arguments| record_at(&self.state, 0, span, arguments)) }
        }
    }

    /// As a Rust site that has no strings.
    #[inline(always)]
    fn of_numbers(&'static self) -> __private::Site<()> {
        // SAFETY: it is the address of a site's state.
        unsafe {
            __private::Site::new(ptr::from_ref(&self.state).expose_provenance(), &self.semaphore)
        }
    }
}

#[inline(always)]
fn extend<const N: usize>(extensions: &[Extension], words: &[u64]) -> [Argument<'static>; N] {
    std::array::from_fn(|at| Argument::scalar(extensions[at].apply(words[at])))
}
