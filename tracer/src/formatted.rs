//! `%` and `?` fields: text that is made without the allocator, and with little stack.

use std::fmt::{self, Debug, Display, Write};

use ust_abi::limits;

use crate::field::{Field, FieldType, Value};
use crate::live::Scratch;

const INLINE: usize = 128;
/// A little more than a field holds, so that text which fills it is seen to be too long.
pub(crate) const SCRATCH_BYTES: usize = limits::FIELD_BYTES + 4;

pub struct Formatted {
    len: usize,
    inline: [u8; INLINE],
    /// Holds all the text, once that has outgrown `inline`.
    scratch: Option<Scratch>,
}

#[inline]
pub fn display(value: &(impl Display + ?Sized)) -> Formatted {
    Formatted::new(format_args!("{value}"))
}

#[inline]
pub fn debug(value: &(impl Debug + ?Sized)) -> Formatted {
    Formatted::new(format_args!("{value:?}"))
}

impl Formatted {
    #[inline(never)]
    fn new(text: fmt::Arguments<'_>) -> Self {
        let mut formatted = Self::empty();
        // A value that fails halfway still leaves the text so far.
        _ = formatted.write_fmt(text);
        formatted
    }

    #[inline(always)]
    pub(crate) fn empty() -> Self {
        Self { len: 0, inline: [0; INLINE], scratch: None }
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.scratch.as_deref().unwrap_or(&self.inline)[..self.len]
    }

    pub(crate) fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Takes as much as there is room for.
    pub(crate) fn push(&mut self, text: &[u8]) {
        if self.len + text.len() > INLINE && self.scratch.is_none() {
            self.scratch = Scratch::take();
            if let Some(scratch) = &mut self.scratch {
                scratch[..INLINE].copy_from_slice(&self.inline);
            }
        }
        let room = &mut self.scratch.as_deref_mut().unwrap_or(&mut self.inline)[self.len..];
        let len = text.len().min(room.len());
        room[..len].copy_from_slice(&text[..len]);
        self.len += len;
    }
}

impl Write for Formatted {
    /// Never fails: some values panic if their formatter does.
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text.as_bytes());
        Ok(())
    }
}

impl Field for Formatted {
    const TYPE: FieldType = str::TYPE;

    #[inline]
    fn value(&self) -> Value<'_> {
        Value::RawStr(self.bytes())
    }
}
