//! A hit as the words of a record.

use ust_abi::record::{HEAD_WORDS, Header};
use ust_abi::ring::Checksum;
use ust_abi::sync::Word;

use crate::argument::Argument;

/// All of a record but its time, its thread and its context.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    /// Its site, role and flags.
    pub header: Header,
    /// Its span and its parent, as far as it has them.
    pub ids: [u64; 2],
    pub id_count: usize,
    pub arguments: &'a [Argument<'a>],
    /// Its length.
    pub words: usize,
    /// Where the stack was when it was made.
    pub frame: usize,
}

impl Record<'_> {
    #[inline(always)]
    pub fn complete_header(&self, tid: u32) -> u64 {
        (self.header | Header::of_words(self.words) | Header::of_tid(tid)).0
    }

    /// Writes it to a portable ring.
    #[inline(always)]
    pub fn store(&self, head: [u64; HEAD_WORDS], context: &[u64], places: &[Word]) -> Checksum {
        let (mut places, mut checksum) = (places.iter(), Checksum::default());
        let mut put = |word: u64| {
            checksum.add(word);
            if let Some(place) = places.next() {
                place.set(word);
            }
        };
        head.into_iter().for_each(&mut put);
        self.ids.into_iter().take(self.id_count).for_each(&mut put);
        context.iter().copied().for_each(&mut put);
        for argument in self.arguments {
            put(argument.word());
            let (whole, rest) = argument.tail().unwrap_or_default().as_chunks();
            whole.iter().for_each(|&bytes| put(u64::from_le_bytes(bytes)));
            if !rest.is_empty() {
                put(rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)));
            }
        }
        checksum
    }
}

/// How many words the fields take.
#[inline(always)]
pub fn field_words(arguments: &[Argument<'_>]) -> usize {
    arguments.len() + arguments.iter().map(tail_words).sum::<usize>()
}

#[inline(always)]
fn tail_words(argument: &Argument<'_>) -> usize {
    argument.tail().map_or(0, |tail| tail.len().div_ceil(8))
}

/// The bytes to which every string and slice must be cut for the fields to fit in `words`.
pub fn tail_limit(arguments: &[Argument<'_>], words: usize) -> usize {
    let room = words.saturating_sub(arguments.len());
    let (mut fits, mut too_long) = (0, room + 1);
    while too_long - fits > 1 {
        let each = fits.midpoint(too_long);
        let total: usize = arguments.iter().map(|argument| tail_words(argument).min(each)).sum();
        if total <= room {
            fits = each;
        } else {
            too_long = each;
        }
    }
    fits * 8
}
