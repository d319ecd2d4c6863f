//! The functions that the C headers declare. Since programs are compiled against those, none of them
//! ever changes.

mod detached;
mod flight_recorder;
mod gather;
mod plan;
mod plans;
mod runtime;
mod site;

use std::ffi::c_int;
use std::io::Write;
use std::mem::MaybeUninit;
use std::slice;

use tracer::__private::{CheckersPaused, register_module, start, unregister_module};
use tracer::Span;

use crate::site::Site;

/// `struct ust_scope`.
#[repr(C, align(8))]
pub struct ScopedSpan {
    is_open: u64,
    span: MaybeUninit<Span>,
}

const _: () = assert!(size_of::<ScopedSpan>() <= 64);

/// Adds the sites of an executable or library. Each of its files calls this.
///
/// # Safety
/// The pointers are the bounds of its `ust_c_sites` section, or null if it has none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ust_register_sites(section: *const u8, end: *const u8) {
    ust_cancel::link();
    if section.is_null() || !start() {
        return;
    }
    let _paused = CheckersPaused::begin();
    // SAFETY: as the caller vouches.
    unsafe {
        site::prepare_all(slice::from_raw_parts(section, end.addr() - section.addr()));
        register_module(section, end);
    }
}

/// Undoes one [`ust_register_sites`].
#[unsafe(no_mangle)]
pub extern "C" fn ust_unregister_sites(section: *const u8) {
    unregister_module(section);
}

/// Records an instant at the site whose code is at `ip`.
///
/// # Safety
/// There are `count` words, and each suits its field, or its place in the format as it would for `printf`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ust_mark(site: &'static Site, words: *const u64, count: usize, ip: usize) {
    // SAFETY: as the caller vouches.
    unsafe { site.mark(ip, slice::from_raw_parts(words, count)) }
}

/// Begins a span.
///
/// # Safety
/// As for [`ust_mark`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ust_begin_span(
    site: &'static Site,
    words: *const u64,
    count: usize,
    ip: usize,
    scoped: &mut ScopedSpan,
) {
    // SAFETY: as the caller vouches.
    scoped.span.write(unsafe { site.begin(ip, slice::from_raw_parts(words, count)) });
    scoped.is_open = 1;
}

/// Ends a span.
///
/// # Safety
/// [`ust_begin_span`] has begun it, and it has not ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ust_end_span(scoped: &mut ScopedSpan) {
    // SAFETY: as the caller vouches.
    unsafe {
        scoped.span.assume_init_ref().unlink_inner_spans();
        scoped.span.assume_init_drop();
    }
}

/// `UST_TRACEPARENT_SIZE`.
const TRACEPARENT_SIZE: usize = 56;

/// Writes the current span's `traceparent` and returns 1, or writes an empty string and returns 0.
#[unsafe(no_mangle)]
pub extern "C" fn ust_traceparent(out: &mut MaybeUninit<[u8; TRACEPARENT_SIZE]>) -> c_int {
    let mut text = &mut out.write([0; TRACEPARENT_SIZE])[..];
    tracer::traceparent().is_some_and(|value| write!(text, "{value}").is_ok()).into()
}
