//! A filter before it meets a site.

use crate::wire::{self, Input};

/// Stands for `*` in a text literal. UTF-8 never holds it.
pub const WILDCARD: u8 = 0xFF;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variable {
    Tid,
    Pid,
    Cpu,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unary {
    Not,
    Negate,
    Complement,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    Or,
    And,
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    BitAnd,
    BitOr,
    BitXor,
    Shl,
    Shr,
}

// Each is stored as its place in these lists.
impl Variable {
    pub const ALL: [Self; 3] = [Self::Tid, Self::Pid, Self::Cpu];
}

impl Unary {
    pub const ALL: [Self; 3] = [Self::Not, Self::Negate, Self::Complement];
}

impl Binary {
    pub const ALL: [Self; 18] = {
        use Binary::*;
        [Or, And, Eq, Ne, Lt, Le, Gt, Ge, Add, Sub, Mul, Div, Rem, BitAnd, BitOr, BitXor, Shl, Shr]
    };

    pub(super) fn compares(self) -> bool {
        matches!(self, Self::Eq | Self::Ne | Self::Lt | Self::Le | Self::Gt | Self::Ge)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Term {
    Integer(u128),
    Float(f64),
    Text(Vec<u8>),
    Field(String),
    Variable(Variable),
    Unary(Unary),
    Binary(Binary),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Expr {
    /// As the user typed it.
    pub text: String,
    /// In postfix order, each with its byte offset in the text.
    pub terms: Vec<(Term, u32)>,
}

impl Expr {
    /// The fields that it names, each with its offset in the text. A name may come several times.
    pub fn fields(&self) -> impl Iterator<Item = (&str, u32)> + Clone {
        self.terms.iter().filter_map(|(term, offset)| match term {
            Term::Field(name) => Some((name.as_str(), *offset)),
            _ => None,
        })
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        wire::put_counted(out, self.text.as_bytes());
        wire::put_count(out, self.terms.len());
        for (term, offset) in &self.terms {
            let (tag, bytes) = match term {
                // Version 1 reads only 8 bytes.
                Term::Integer(value) if value >> 64 == 0 => (0, &value.to_le_bytes()[..8]),
                Term::Integer(value) => (7, &value.to_le_bytes()[..]),
                Term::Float(value) => (1, &value.to_le_bytes()[..]),
                Term::Text(bytes) => (2, &bytes[..]),
                Term::Field(name) => (3, name.as_bytes()),
                Term::Variable(variable) => (4, &[*variable as u8][..]),
                Term::Unary(operator) => (5, &[*operator as u8][..]),
                Term::Binary(operator) => (6, &[*operator as u8][..]),
            };
            out.push(tag);
            wire::put_counted(out, bytes);
            out.extend(offset.to_le_bytes());
        }
    }

    pub(crate) fn decode(input: &mut Input<'_>) -> Option<Self> {
        let text = input.counted_text()?;
        let terms = input.list(|input| {
            let term = match (input.u8()?, input.counted()?) {
                (0, bytes) => Term::Integer(u64::from_le_bytes(bytes.try_into().ok()?).into()),
                (7, bytes) => Term::Integer(u128::from_le_bytes(bytes.try_into().ok()?)),
                (1, bytes) => Term::Float(f64::from_le_bytes(bytes.try_into().ok()?)),
                (2, bytes) if bytes.len() <= super::TEXT_BYTES => Term::Text(bytes.to_vec()),
                (3, bytes) => Term::Field(String::from_utf8(bytes.to_vec()).ok()?),
                (4, &[code]) => Term::Variable(*Variable::ALL.get(usize::from(code))?),
                (5, &[code]) => Term::Unary(*Unary::ALL.get(usize::from(code))?),
                (6, &[code]) => Term::Binary(*Binary::ALL.get(usize::from(code))?),
                _ => return None,
            };
            Some((term, input.u32()?))
        })?;
        (terms.len() <= super::TERMS).then_some(Self { text, terms })
    }
}
