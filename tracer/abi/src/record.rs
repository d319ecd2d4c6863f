//! An event in a ring: 64-bit little-endian words.
//!
//! ```text
//! header   time   [span id]   [parent id]   [context value..]   field..   [absence mask]
//!
//!           63     47 46   32 31 30   29   28    27   26      25       24    23 22 21  0
//! header:  | site id | words |  0  | store| ending | late | context | parent | role | tid |
//! ```
//!
//! Late fields have the header of their span's site. Where a parent id would be, they have the id
//! of the site that describes the fields. A site with optional fields ends its records with a
//! mask, which has a bit for each field that has no value.
//!
//! A field is one word: integers are extended by their sign, and floats are their bits. A string
//! or slice has a [`Tail`] for its word, and then its bytes, padded to a word.

use crate::limits;

/// The header and the time.
pub const HEAD_WORDS: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Instant = 0,
    Begin = 1,
    End = 2,
    /// The rest of the sub-buffer is unused.
    Padding = 3,
    /// Fields that are added to a span after its beginning.
    Late = 16,
}

/// How a span's code was left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Plain = 0,
    Panicked = 1,
    /// Its future was dropped before it had finished.
    Cancelled = 2,
}

/// The parts of a header combine with `|`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header(pub u64);

impl Header {
    const TID_BITS: u32 = 22;
    const WORDS_SHIFT: u32 = 32;
    const SITE_SHIFT: u32 = 64 - limits::SITES.ilog2();
    pub const PARENT: Self = Self(1 << 24);
    pub const CONTEXT: Self = Self(1 << 25);
    const ENDING_SHIFT: u32 = 27;
    /// The [state store](crate::state_store) has the event.
    pub const IN_STORE: Self = Self(1 << 29);

    /// Linux has no thread id above 22 bits.
    #[inline(always)]
    pub const fn of_tid(tid: u32) -> Self {
        Self(tid as u64)
    }

    #[inline(always)]
    pub const fn of_role(role: Role) -> Self {
        Self((role as u64) << Self::TID_BITS)
    }

    /// The record's length, with its header.
    #[inline(always)]
    pub const fn of_words(words: usize) -> Self {
        Self((words as u64) << Self::WORDS_SHIFT)
    }

    #[inline(always)]
    pub const fn of_site(id: usize) -> Self {
        Self((id as u64) << Self::SITE_SHIFT)
    }

    #[inline]
    pub const fn tid(self) -> u32 {
        self.0 as u32 & ((1 << Self::TID_BITS) - 1)
    }

    #[inline]
    pub const fn role(self) -> Role {
        match self.0 >> Self::TID_BITS & 3 {
            0 if self.has(Self::of_role(Role::Late)) => Role::Late,
            0 => Role::Instant,
            1 => Role::Begin,
            2 => Role::End,
            _ => Role::Padding,
        }
    }

    #[inline]
    pub const fn words(self) -> usize {
        (self.0 >> Self::WORDS_SHIFT) as usize & (limits::RECORD_BYTES / 8)
    }

    #[inline]
    pub const fn site(self) -> usize {
        (self.0 >> Self::SITE_SHIFT) as usize
    }

    #[inline]
    pub const fn has(self, flag: Self) -> bool {
        self.0 & flag.0 != 0
    }

    /// The site, the role and the flags: all that decides the record's layout.
    #[inline]
    pub const fn layout(self) -> Self {
        Self(self.0 & (u64::MAX << Self::SITE_SHIFT | 0xFF << Self::TID_BITS))
    }

    #[inline]
    pub const fn ending(self) -> Ending {
        match self.0 >> Self::ENDING_SHIFT & 3 {
            1 => Ending::Panicked,
            2 => Ending::Cancelled,
            _ => Ending::Plain,
        }
    }

    #[inline(always)]
    pub const fn with_ending(self, ending: Ending) -> Self {
        Self(self.0 & !(3 << Self::ENDING_SHIFT) | (ending as u64) << Self::ENDING_SHIFT)
    }

    pub const fn without(self, flag: Self) -> Self {
        Self(self.0 & !flag.0)
    }

    pub const fn with_tid(self, tid: u32) -> Self {
        Self(self.0 >> Self::TID_BITS << Self::TID_BITS | tid as u64 & ((1 << Self::TID_BITS) - 1))
    }

    /// Without the rest.
    #[inline(always)]
    pub const fn site_alone(self) -> Self {
        Self::of_site(self.site())
    }
}

impl std::ops::BitOr for Header {
    type Output = Self;

    #[inline(always)]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// Follows each string of a list. UTF-8 never holds it.
pub const END_OF_STRING: u8 = 0xFF;

/// The word of a string or slice: its length in bytes (bits 0-31), whether it was cut (bit 32),
/// and the width of an element, or 0 for text (bits 40-47).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tail(pub u64);

impl Tail {
    #[inline(always)]
    pub const fn new(bytes: usize, element_width: usize, cut: bool) -> Self {
        Self(bytes as u64 | (cut as u64) << 32 | (element_width as u64) << 40)
    }

    #[inline(always)]
    pub const fn bytes(self) -> usize {
        self.0 as u32 as usize
    }

    #[inline(always)]
    pub const fn words(self) -> usize {
        self.bytes().div_ceil(8)
    }

    pub const fn is_cut(self) -> bool {
        self.0 >> 32 & 1 == 1
    }

    pub const fn element_width(self) -> usize {
        (self.0 >> 40) as u8 as usize
    }
}
