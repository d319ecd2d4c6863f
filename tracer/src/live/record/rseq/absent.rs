//! Stands in for `registration` and `sequences` on architectures where every ring is portable.

use std::ops::Range;

use ust_abi::record::Header;
use ust_abi::ring::Ring;

use crate::argument::Argument;
pub use crate::live::os::{cpu, tid};
use crate::live::record::lanes::Lane;
use crate::live::record::layout::Record;

pub fn offset() -> usize {
    0
}

#[inline(always)]
pub fn tid_on(_: &Lane) -> Option<u32> {
    None
}

pub fn detect() -> bool {
    false
}

#[inline(always)]
pub fn write_record<const IS_ORPHAN: bool>(_: &Lane, _: &Record<'_>) -> bool {
    false
}

#[inline(always)]
pub fn write_words<const N: usize, const IS_ORPHAN: bool>(
    _: &Lane,
    _: Header,
    _: [u64; 5],
) -> bool {
    false
}

/// # Safety
/// It does nothing.
pub unsafe fn write(_: &Ring<'_>, _: u32, _: Range<u64>, _: &[u64], _: &[Argument<'_>]) -> bool {
    false
}

/// # Safety
/// It does nothing.
pub unsafe fn enter(_: &Ring<'_>, _: u32, _: u64, _: u64, _: u64) -> bool {
    false
}
