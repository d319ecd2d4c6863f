//! The word in front of a portable ring's record that says that it is committed.
//!
//! ```text
//!  63          40 39                    0
//! | checksum     | position             |  xor the trace's salt
//! ```
//!
//! A mark from an earlier lap or trace does not match, so the ring needs no clearing, and the
//! records behind a hole can be found by looking for marks. The checksum exposes a record that a
//! late writer has spoilt. In ABI version 1 all 64 bits are the position.
//!
//! A *void* mark says that a reservation will never be filled. It has the `VOID` bit flipped, and the
//! record's length in place of the checksum.

const CHECKSUM_SHIFT: u32 = 40;
const CHECKSUM_BITS: u64 = u64::MAX << CHECKSUM_SHIFT;
const VOID: u64 = 2;
const GOLDEN_RATIO: u64 = 0x9E37_79B9_7F4A_7C15;

/// How one trace's marks are made.
#[derive(Clone, Copy, Debug)]
pub struct Marks {
    /// Makes them unlike anything that a field, or fresh memory, would hold by chance.
    salt: u64,
    checksum_bits: u64,
}

impl Marks {
    #[inline(always)]
    pub fn of_trace(first_lane: u32) -> Self {
        // A position is a multiple of 8, so with this bit no mark is zero.
        let salt = u64::from(first_lane).wrapping_mul(GOLDEN_RATIO) | 1;
        Self { salt, checksum_bits: CHECKSUM_BITS }
    }

    /// Those of ABI version 1.
    pub fn unchecked(salt: u64) -> Self {
        Self { salt: salt | 1 << 63, checksum_bits: 0 }
    }

    /// The mark of a record at `position`.
    #[inline(always)]
    pub fn at(self, position: u64, checksum: Checksum) -> u64 {
        position ^ self.salt ^ checksum.0.wrapping_mul(GOLDEN_RATIO) & self.checksum_bits
    }

    /// The mark of a reservation of `words` at `position` that will never be filled.
    pub fn void_at(self, position: u64, words: usize) -> u64 {
        position ^ self.salt ^ VOID ^ (words as u64) << CHECKSUM_SHIFT
    }

    /// The length that `mark` gives, if it is a void one for `position`.
    pub(super) fn void_words(self, mark: u64, position: u64) -> Option<usize> {
        let words = (mark ^ position ^ self.salt) >> CHECKSUM_SHIFT;
        (self.checksum_bits != 0 && self.is_for(mark ^ VOID, position)).then_some(words as usize)
    }

    /// Whether `mark` is that of some record at `position`.
    #[inline(always)]
    pub(super) fn is_for(self, mark: u64, position: u64) -> bool {
        (mark ^ position ^ self.salt) & !self.checksum_bits == 0
    }
}

/// Of a record's words, in order.
#[derive(Clone, Copy, Debug, Default)]
pub struct Checksum(u64);

impl Checksum {
    pub fn of(words: &[u64]) -> Self {
        let mut checksum = Self::default();
        words.iter().for_each(|&word| checksum.add(word));
        checksum
    }

    #[inline(always)]
    pub fn add(&mut self, word: u64) {
        self.0 = self.0.rotate_left(7).wrapping_add(word);
    }
}
