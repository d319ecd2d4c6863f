//! W3C Trace Context's `traceparent`, by which a request goes from one process to the next. The
//! program and the tools must agree on what is valid, and on the id of a request that begins here.

use std::fmt;
use std::num::{NonZeroU64, NonZeroU128};

/// A span with a string field of this name begins a request, or continues one.
pub const FIELD: &str = "traceparent";

/// Names a request in all the processes that it passes through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TraceId(pub NonZeroU128);

impl TraceId {
    /// For a request that continues none. `span` is the id of its outermost span, as a trace has it.
    #[inline]
    pub fn of_root(span: u64) -> Self {
        // Backends sample by the low bits, so those must look random. Each step can be undone, so
        // two spans never get one id.
        let scramble = |word: u64| {
            let word = (word ^ word >> 32).wrapping_mul(0x9E37_79B9_7F4A_7C15);
            let word = (word ^ word >> 29).wrapping_mul(0xD6E8_FEB8_6659_FD93);
            word ^ word >> 32
        };
        let id = u128::from(scramble(!span)) << 64 | u128::from(scramble(span));
        Self(NonZeroU128::new(id).unwrap_or(NonZeroU128::MIN))
    }

    /// In lower-case hexadecimal.
    #[inline]
    pub fn digits(self) -> [u8; 32] {
        let bytes = self.0.get().to_be_bytes();
        std::array::from_fn(|at| {
            b"0123456789abcdef"[usize::from(bytes[at / 2] >> (4 - at % 2 * 4) & 15)]
        })
    }
}

impl fmt::Display for TraceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(str::from_utf8(&self.digits()).unwrap_or_default())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Traceparent {
    pub trace_id: TraceId,
    /// The span that makes the call.
    pub caller: NonZeroU64,
    pub flags: u8,
}

impl Traceparent {
    pub const SAMPLED: u8 = 1;
    /// `sampled` and `random-trace-id`. A flag that is not known may not be passed on.
    const KNOWN_FLAGS: u8 = 3;

    /// Reads `VERSION-TRACE_ID-PARENT_ID-FLAGS`. Versions after 00 may have more parts.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let mut parts = text.trim_ascii().split(|&byte| byte == b'-');
        let mut number = |digits| hex(parts.next().filter(|part| part.len() == digits)?);
        let version = number(2).filter(|&version| version != 0xFF)?;
        let trace_id = TraceId(NonZeroU128::new(number(32)?)?);
        let caller = NonZeroU64::new(number(16)? as u64)?;
        let flags = number(2)? as u8 & Self::KNOWN_FLAGS;
        (version > 0 || parts.next().is_none()).then_some(Self { trace_id, caller, flags })
    }
}

/// The standard allows only lower case.
fn hex(digits: &[u8]) -> Option<u128> {
    digits.iter().try_fold(0, |number, &digit| {
        let value = char::from(digit).to_digit(16).filter(|_| !digit.is_ascii_uppercase())?;
        Some(number << 4 | u128::from(value))
    })
}

impl fmt::Display for Traceparent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "00-{}-{:016x}-{:02x}", self.trace_id, self.caller, self.flags)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VALID: &str = "00-0123456789abcdef0123456789abcdef-00000000000000a7-01";

    fn read(text: &str) -> Option<String> {
        Traceparent::parse(text.as_bytes()).map(|it| it.to_string())
    }

    #[test]
    fn later_versions_and_unknown_flags_are_passed_on_as_version_zero() {
        let later = format!("cc{}-more", &VALID[2..]);
        for text in [VALID, &format!(" {VALID}\t"), &later, &VALID.replace("-01", "-81")[..]] {
            let text = text.replace("-8123", "-0123");
            assert_eq!(read(&text).as_deref(), Some(VALID), "{text}");
        }
    }

    #[test]
    fn what_the_standard_calls_invalid_is_refused() {
        let invalid = [
            String::new(),
            VALID.to_uppercase(),
            format!("{VALID}-more"),
            format!("{VALID}0"),
            format!("ff{}", &VALID[2..]),
            VALID[..54].to_owned(),
            VALID.replace("a7", "00"),
            VALID.replace("0123456789abcdef", "0000000000000000"),
            VALID.replace("a7", "+7"),
            VALID.replace("a7", "é"),
        ];
        assert_eq!(invalid.iter().find_map(|text| read(text)), None);
    }
}
