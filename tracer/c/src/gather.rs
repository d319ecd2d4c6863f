//! The fields of a hit that has strings, lists, swapped integers or many numbers.

use std::fmt::{self, Write};
use std::{ptr, slice};

use tracer::__private::{Argument, CheckersPaused, display};
use ust_abi::limits;

use crate::plan::{Field, Limit, Plan, Source};

/// Most sites need no more, which spares a signal handler's stack.
const FEW: usize = 8;
/// Enough for the tracer to see that a string is too long, and where its last character begins.
const MOST_BYTES: usize = limits::FIELD_BYTES + 1;
/// What stands for a string whose pointer is null.
const NULL: &[u8] = b"(null)";

/// # Safety
/// The words suit the plan's format.
#[inline(never)]
pub unsafe fn gather<T>(plan: &Plan, words: &[u64], record: impl FnOnce(&[Argument]) -> T) -> T {
    let fields = plan.fields;
    // Copying and comparing text calls libc, where a sanitizer would take the tracer's buffers for
    // uninitialized or raced for. Narrow strings are measured first, and so are still checked.
    let record = |arguments: &[Argument]| {
        let _paused = CheckersPaused::begin();
        record(arguments)
    };
    // SAFETY: as the caller vouches.
    unsafe {
        match (plan.has_wide_text, fields.len() <= FEW) {
            (false, true) => narrow::<FEW, T>(fields, words, record),
            (false, false) => narrow::<{ limits::FIELDS }, T>(fields, words, record),
            (true, true) => wide::<FEW, T>(fields, words, record),
            (true, false) => wide::<{ limits::FIELDS }, T>(fields, words, record),
        }
    }
}

#[inline(never)]
unsafe fn narrow<const N: usize, T>(
    fields: &[Field],
    words: &[u64],
    record: impl FnOnce(&[Argument]) -> T,
) -> T {
    let mut arguments = [Argument::scalar(0); N];
    for (argument, field) in arguments.iter_mut().zip(fields) {
        // SAFETY: as `gather`'s caller vouches.
        *argument = unsafe { field.argument(words) };
    }
    record(&arguments[..fields.len().min(N)])
}

#[cold]
#[inline(never)]
unsafe fn wide<const N: usize, T>(
    fields: &[Field],
    words: &[u64],
    record: impl FnOnce(&[Argument]) -> T,
) -> T {
    // Threads take turns with the buffers for long text.
    let _paused = CheckersPaused::begin();
    let texts: [_; N] = std::array::from_fn(|at| match *fields.get(at)? {
        field @ Field { source: Source::WideText(limit), .. } if field.word(words) != 0 => {
            let start = ptr::with_exposed_provenance(field.word(words) as usize);
            Some(display(&WideText { start, bytes: limit.bytes(words) }))
        }
        _ => None,
    });
    let mut arguments = [Argument::scalar(0); N];
    for ((argument, field), text) in arguments.iter_mut().zip(fields).zip(&texts) {
        // SAFETY: as `gather`'s caller vouches.
        *argument = text.as_ref().map_or_else(|| unsafe { field.argument(words) }, Argument::of);
    }
    record(&arguments[..fields.len().min(N)])
}

impl Limit {
    #[inline(always)]
    fn bytes(self, words: &[u64]) -> usize {
        let bytes = match self {
            Self::Given(bytes) => Some(bytes),
            // A negative precision is none.
            Self::Word(at) => words.get(at).and_then(|&n| (n as i32).try_into().ok()),
        };
        bytes.unwrap_or(MOST_BYTES).min(MOST_BYTES)
    }
}

impl Field {
    /// Too few arguments are only a warning to the compiler.
    #[inline(always)]
    fn word(&self, words: &[u64]) -> u64 {
        words.get(self.at).copied().unwrap_or(0)
    }

    /// A wide string that comes here is null.
    ///
    /// # Safety
    /// A string's word is null, or leads to bytes that end with a NUL or reach its limit. A slice's is
    /// null, or leads to as much as its length says.
    #[inline(always)]
    unsafe fn argument<'a>(&self, words: &'a [u64]) -> Argument<'a> {
        let word = self.word(words);
        match self.source {
            Source::Number(extension) => Argument::scalar(extension.apply(word)),
            Source::Swapped(bytes, extension) => {
                Argument::scalar(extension.apply(word.swap_bytes() >> (64 - 8 * bytes)))
            }
            Source::Narrowed => Argument::scalar((f64::from_bits(word) as f32).to_bits().into()),
            Source::Slice { length_at, width } => {
                let length = words.get(length_at).map_or(0, |&length| length as i64);
                // SAFETY: as the caller vouches.
                unsafe {
                    slice_argument(ptr::with_exposed_provenance(word as usize), length, width)
                }
            }
            Source::Errno => {
                // SAFETY: it is this thread's `errno`.
                Argument::scalar(i64::from(unsafe { *libc::__errno_location() }) as u64)
            }
            Source::Text(limit) if word != 0 => {
                let start = ptr::with_exposed_provenance(word as usize);
                // SAFETY: as the caller vouches.
                Argument::text(unsafe {
                    let len = libc::strnlen(start, limit.bytes(words));
                    slice::from_raw_parts(start.cast(), len)
                })
            }
            // As glibc does, which prints all of the word or none of it.
            Source::Text(limit) | Source::WideText(limit) => {
                Argument::text(if limit.bytes(words) < NULL.len() { b"" } else { NULL })
            }
        }
    }
}

/// `UST_UNTIL_NUL_`. A length that a caller gives, even a negative one, is not this low.
const UNTIL_NUL: std::ops::Range<i64> = i64::MIN..i64::MIN / 2;

/// # Safety
/// `start` is null, or leads to as much as `length` says.
#[inline(always)]
unsafe fn slice_argument<'a>(start: *const u8, length: i64, width: Option<u8>) -> Argument<'a> {
    let at_most = |count: i64| count.clamp(0, MOST_BYTES as i64) as usize;
    let bytes = |len| match start.is_null() {
        true => &[][..],
        // SAFETY: as the caller vouches.
        false => unsafe { slice::from_raw_parts(start, len) },
    };
    match width.map(usize::from) {
        Some(width) => Argument::list(bytes(at_most(length) * width), width),
        None if !UNTIL_NUL.contains(&length) => Argument::text(bytes(at_most(length))),
        None if start.is_null() => Argument::text(NULL),
        // SAFETY: as the caller vouches.
        None => Argument::text(bytes(unsafe {
            libc::strnlen(start.cast(), at_most(length - UNTIL_NUL.start))
        })),
    }
}

/// `%ls`, whose precision counts the bytes of its UTF-8.
struct WideText {
    start: *const u32,
    bytes: usize,
}

impl fmt::Display for WideText {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut next, mut room) = (self.start, self.bytes);
        while room > 0 {
            // SAFETY: the string has neither ended nor reached its precision.
            let character = char::from_u32(unsafe { next.read() });
            let character = character.unwrap_or(char::REPLACEMENT_CHARACTER);
            // One character more than a field holds shows the tracer that the text is cut.
            if character == '\0' || (character.len_utf8() > room && self.bytes < MOST_BYTES) {
                break;
            }
            out.write_char(character)?;
            (next, room) = (next.wrapping_add(1), room.saturating_sub(character.len_utf8()));
        }
        Ok(())
    }
}
