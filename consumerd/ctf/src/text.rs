//! Any bytes as a CTF string, and back.
//!
//! A CTF string is UTF-8 and ends at its first NUL. So a NUL, and each byte that is not UTF-8, is
//! stored as the private-use character U+EF00 plus the byte. Text that already holds such a
//! character has each of its bytes stored that way, which keeps the mapping reversible.

use std::borrow::Cow;

const ESCAPES: u32 = 0xEF00;
/// How every escape begins in UTF-8.
const LEAD: u8 = 0xEE;

fn escaped_byte(c: char) -> Option<u8> {
    u8::try_from(u32::from(c).checked_sub(ESCAPES)?).ok()
}

/// The stored form of `bytes`, without its terminator.
#[inline]
pub(crate) fn encode(bytes: &[u8]) -> Cow<'_, [u8]> {
    let is_plain = bytes.iter().fold(true, |plain, byte| plain & matches!(byte, 1..=0x7F));
    if is_plain { bytes.into() } else { with_escapes(bytes).into() }
}

fn with_escapes(bytes: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(bytes.len());
    let escape = |byte: &u8| [LEAD, 0xBC | (byte >> 6), 0x80 | (byte & 0x3F)];
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            let mut buffer = [0; 4];
            let utf8 = c.encode_utf8(&mut buffer).as_bytes();
            if c == '\0' || escaped_byte(c).is_some() {
                out.extend(utf8.iter().flat_map(escape));
            } else {
                out.extend_from_slice(utf8);
            }
        }
        out.extend(chunk.invalid().iter().flat_map(escape));
    }
    out
}

/// A string field as it is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Text<'a>(pub(crate) &'a [u8]);

impl<'a> Text<'a> {
    /// The bytes that the program gave.
    pub fn bytes(self) -> Cow<'a, [u8]> {
        if !self.0.contains(&LEAD) {
            return Cow::Borrowed(self.0);
        }
        let mut bytes = Vec::with_capacity(self.0.len());
        for c in String::from_utf8_lossy(self.0).chars() {
            match escaped_byte(c) {
                Some(byte) => bytes.push(byte),
                None => bytes.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes()),
            }
        }
        Cow::Owned(bytes)
    }

    /// The text, with U+FFFD for what is not UTF-8.
    pub fn lossy(self) -> Cow<'a, str> {
        match self.bytes() {
            Cow::Borrowed(bytes) => String::from_utf8_lossy(bytes),
            Cow::Owned(bytes) => Cow::Owned(String::from_utf8_lossy(&bytes).into_owned()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_come_back_from_a_valid_string() {
        let cases: [&[u8]; 5] =
            [b"", b"a\0b", b"\xff\xee\xbc", "größe".as_bytes(), "\u{ef00}\u{efff}".as_bytes()];
        for bytes in cases {
            let stored = encode(bytes);
            assert!(!stored.contains(&0) && str::from_utf8(&stored).is_ok());
            assert_eq!(Text(&stored).bytes(), bytes);
        }
    }
}
