//! Runs a bound filter.
//!
//! An instruction is a word: an [`Op`] in bits 0-7, and arguments in bits 8-15 and 16-31. Integers
//! are 128 bits wide, so every comparison of 64-bit fields is exact. A program lives in shared
//! memory, so one that makes no sense passes the event.

use super::expr::{Binary, Unary, Variable, WILDCARD};
use super::{DEPTH, TERMS, TEXT_BYTES};

/// The event under test.
pub trait Inputs {
    /// A field as a record holds it.
    fn word(&self, field: usize) -> u64;
    fn text(&self, field: usize) -> &[u8];
    fn variable(&self, variable: Variable) -> u32;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Op {
    Return = 1,
    /// Followed by the lowest word that passes, and how far above it the highest is.
    Within,
    /// Followed by the value, in two words.
    Constant,
    Unsigned,
    Signed,
    F32,
    Variable,
    ToFloat,
    NegateFloat,
    Unary,
    Integer,
    Float,
    SameText,
    /// Followed by the pattern.
    Glob,
    /// A field of 128 bits. For an unsigned one, the second argument says how it is made to fit.
    Wide,
    /// Followed by a mask. Makes the value on the stack false if the field has any of its bits.
    UnlessAbsent,
}

/// The top bit is flipped, so that unsigned values compare as signed ones do.
pub(super) const WIDE_FLIPPED: usize = 1;
/// Values above the greatest signed one become that.
pub(super) const WIDE_CAPPED: usize = 2;

impl Op {
    #[inline]
    fn of(instruction: u64) -> Option<Self> {
        use Op::*;
        const ALL: [Op; 16] = [
            Return,
            Within,
            Constant,
            Unsigned,
            Signed,
            F32,
            Variable,
            ToFloat,
            NegateFloat,
            Unary,
            Integer,
            Float,
            SameText,
            Glob,
            Wide,
            UnlessAbsent,
        ];
        ALL.get(usize::from(instruction as u8).wrapping_sub(1)).copied()
    }
}

pub(super) fn instruction(op: Op, first: usize, second: usize) -> u64 {
    op as u64 | (first as u64) << 8 | (second as u64) << 16
}

/// Whether the event passes the program whose words `code` gives.
#[inline(always)]
pub fn run(code: impl Fn(usize) -> Option<u64>, inputs: &impl Inputs) -> bool {
    // A lone comparison needs no stack.
    if let (Some(last), Some(first), Some(low), Some(span)) = (code(3), code(0), code(1), code(2))
        && (first as u8, last) == (Op::Within as u8, Op::Return as u64)
    {
        return inputs.word(usize::from((first >> 8) as u8)).wrapping_sub(low) <= span;
    }
    interpret(code, inputs).unwrap_or(true)
}

#[inline(never)]
fn interpret(code: impl Fn(usize) -> Option<u64>, inputs: &impl Inputs) -> Option<bool> {
    // An enum test that names several labels holds one value more than its expression does.
    let (mut stack, mut depth, mut at) = ([0_i128; DEPTH + 1], 0_usize, 0);
    let of_float = |value: f64| i128::from(value.to_bits());
    let to_float = |value: i128| f64::from_bits(value as u64);
    for _ in 0..TERMS * 8 {
        let word = code(at)?;
        let (first, second) = (usize::from((word >> 8) as u8), usize::from((word >> 16) as u16));
        at += 1;
        let mut next = || {
            at += 1;
            code(at - 1)
        };
        let mut pop = || {
            depth = depth.checked_sub(1)?;
            stack.get(depth).copied()
        };
        let value = match Op::of(word)? {
            Op::Return => return Some(pop()? != 0),
            Op::Within => (inputs.word(first).wrapping_sub(next()?) <= next()?).into(),
            Op::Constant => i128::from(next()?) | i128::from(next()?) << 64,
            Op::Unsigned => inputs.word(first).into(),
            Op::Signed => (inputs.word(first) as i64).into(),
            Op::F32 => of_float(f32::from_bits(inputs.word(first) as u32).into()),
            Op::Variable => inputs.variable(*Variable::ALL.get(first)?).into(),
            Op::ToFloat => of_float(pop()? as f64),
            Op::NegateFloat => of_float(-to_float(pop()?)),
            Op::Unary => match Unary::ALL.get(first)? {
                Unary::Not => (pop()? == 0).into(),
                Unary::Negate => pop()?.wrapping_neg(),
                Unary::Complement => !pop()?,
            },
            Op::Integer => {
                let (right, left) = (pop()?, pop()?);
                integer(*Binary::ALL.get(first)?, left, right)
            }
            Op::Float => {
                let (right, left) = (to_float(pop()?), to_float(pop()?));
                match *Binary::ALL.get(first)? {
                    Binary::Add => of_float(left + right),
                    Binary::Sub => of_float(left - right),
                    Binary::Mul => of_float(left * right),
                    Binary::Div => of_float(left / right),
                    Binary::Rem => of_float(left % right),
                    operator => compare(operator, left, right).into(),
                }
            }
            Op::Wide => {
                match i128::from_le_bytes(*inputs.text(first).first_chunk().unwrap_or(&[0; 16])) {
                    bits if second == WIDE_FLIPPED => bits ^ i128::MIN,
                    ..0 if second == WIDE_CAPPED => i128::MAX,
                    bits => bits,
                }
            }
            Op::UnlessAbsent => ((inputs.word(first) & next()? == 0) & (pop()? != 0)).into(),
            Op::SameText => (inputs.text(first) == inputs.text(second)).into(),
            Op::Glob => {
                let (start, len) = (at, second.min(TEXT_BYTES));
                at += len.div_ceil(8);
                let byte = |n: usize| (code(start + n / 8).unwrap_or(0) >> (n % 8 * 8)) as u8;
                crate::pattern::glob_by(len, byte, WILDCARD, inputs.text(first)).into()
            }
        };
        *stack.get_mut(depth)? = value;
        depth += 1;
    }
    None
}

/// Dividing by zero gives zero, and so does a shift by more than 127.
fn integer(operator: Binary, left: i128, right: i128) -> i128 {
    let distance = u32::try_from(right).unwrap_or(u32::MAX);
    match operator {
        Binary::Or => (left != 0 || right != 0).into(),
        Binary::And => (left != 0 && right != 0).into(),
        Binary::Add => left.wrapping_add(right),
        Binary::Sub => left.wrapping_sub(right),
        Binary::Mul => left.wrapping_mul(right),
        Binary::Div => left.checked_div(right).unwrap_or(0),
        Binary::Rem => left.checked_rem(right).unwrap_or(0),
        Binary::BitAnd => left & right,
        Binary::BitOr => left | right,
        Binary::BitXor => left ^ right,
        Binary::Shl => left.checked_shl(distance).unwrap_or(0),
        Binary::Shr => left.checked_shr(distance).unwrap_or(0),
        _ => compare(operator, left, right).into(),
    }
}

fn compare<T: PartialOrd>(operator: Binary, left: T, right: T) -> bool {
    match operator {
        Binary::Eq => left == right,
        Binary::Ne => left != right,
        Binary::Lt => left < right,
        Binary::Le => left <= right,
        Binary::Gt => left > right,
        _ => left >= right,
    }
}
