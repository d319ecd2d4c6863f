//! Checks a filter against a site's fields, and compiles it.

use super::expr::{Binary, Expr, Term, Unary, WILDCARD};
use super::run::{Op, instruction};
use crate::catalog::{Kind, Scalar, Site};

/// What a filter can do with a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape<'a> {
    Unsigned,
    Signed,
    F32,
    F64,
    Char,
    Enum(&'a [(String, i64)]),
    Text,
    List,
}

/// Names and shapes. A field's place here is its index for [`super::Inputs`].
#[derive(Clone, Debug, Default)]
pub struct Schema<'a>(pub Vec<(&'a str, Shape<'a>)>);

impl<'a> Schema<'a> {
    pub fn of_site(site: &'a Site) -> Self {
        let fields = site.fields.iter().map(|field| {
            let shape = match field.kind {
                Kind::Scalar(Scalar::F32) => Shape::F32,
                Kind::Scalar(Scalar::F64) => Shape::F64,
                Kind::Scalar(scalar) if scalar.is_signed() => Shape::Signed,
                Kind::Scalar(_) => Shape::Unsigned,
                Kind::Char => Shape::Char,
                Kind::Enum => Shape::Enum(&field.labels),
                Kind::Text => Shape::Text,
                Kind::List(_) => Shape::List,
            };
            (field.name.as_str(), shape)
        });
        Self(fields.collect())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Problem {
    NoSuchField(String),
    NoSuchLabel { label: String, known: Vec<String> },
    Mismatch(&'static str),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BindError {
    pub problem: Problem,
    /// In bytes, from the start of the filter's text.
    pub offset: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Program(Vec<u64>);

/// An operand: its type, and the code that leaves it on the stack.
enum Operand<'a> {
    Integer(Vec<u64>),
    Float(Vec<u64>),
    // These have no code until it is known how they are used.
    Constant(i128),
    Literal(&'a [u8]),
    Field(usize, Shape<'a>),
}

use Operand::{Constant, Field, Float, Integer, Literal};

impl Program {
    pub fn bind(expr: &Expr, schema: &Schema<'_>) -> Result<Self, BindError> {
        let place = |name: &str| schema.0.iter().position(|field| field.0 == name);
        // A missing field outranks a mismatch: the filter was not meant for this site.
        for (term, offset) in &expr.terms {
            if let Term::Field(name) = term
                && place(name).is_none()
            {
                return Err(BindError {
                    problem: Problem::NoSuchField(name.clone()),
                    offset: *offset,
                });
            }
        }
        const MALFORMED: Problem = Problem::Mismatch("the expression is too deep");
        let mut stack = Vec::new();
        for (term, offset) in &expr.terms {
            let mut pop = || stack.pop().ok_or(MALFORMED);
            let operand = match term {
                Term::Integer(value) => Ok(Constant((*value).into())),
                Term::Float(value) => Ok(Float(constant(value.to_bits().into()))),
                Term::Text(bytes) => Ok(Literal(bytes)),
                Term::Field(name) => {
                    place(name).map(|at| Field(at, schema.0[at].1)).ok_or(MALFORMED)
                }
                Term::Variable(variable) => {
                    Ok(Integer(vec![instruction(Op::Variable, *variable as usize, 0)]))
                }
                Term::Unary(operator) => pop().and_then(|operand| unary(*operator, operand)),
                Term::Binary(operator) => pop().and_then(|right| binary(*operator, pop()?, right)),
            };
            let operand = operand
                .and_then(|o| if stack.len() < super::DEPTH { Ok(o) } else { Err(MALFORMED) });
            stack.push(operand.map_err(|problem| BindError { problem, offset: *offset })?);
        }
        let code = stack.pop().ok_or(MALFORMED).and_then(Operand::truth);
        let mut code = code.map_err(|problem| BindError { problem, offset: 0 })?;
        code.push(instruction(Op::Return, 0, 0));
        Ok(Self(code))
    }

    pub fn words(&self) -> &[u64] {
        &self.0
    }

    pub fn run(&self, inputs: &impl super::Inputs) -> bool {
        super::run(|at| self.0.get(at).copied(), inputs)
    }
}

fn constant(value: i128) -> Vec<u64> {
    vec![instruction(Op::Constant, 0, 0), value as u64, (value >> 64) as u64]
}

fn then(mut code: Vec<u64>, op: Op, argument: usize) -> Vec<u64> {
    code.push(instruction(op, argument, 0));
    code
}

impl Operand<'_> {
    fn is_float(&self) -> bool {
        matches!(self, Float(_) | Field(_, Shape::F32 | Shape::F64))
    }

    fn integer(self) -> Result<Vec<u64>, Problem> {
        match self {
            Integer(code) => Ok(code),
            Constant(value) => Ok(constant(value)),
            Field(at, Shape::Unsigned | Shape::Char) => Ok(then(vec![], Op::Unsigned, at)),
            Field(at, Shape::Signed | Shape::Enum(_)) => Ok(then(vec![], Op::Signed, at)),
            Float(_) | Field(_, Shape::F32 | Shape::F64) => {
                Err(Problem::Mismatch("this takes whole numbers"))
            }
            Literal(_) | Field(_, Shape::Text) => {
                Err(Problem::Mismatch("a string can only be compared with a string, by == or !="))
            }
            Field(_, Shape::List) => Err(Problem::Mismatch("a filter cannot test a slice")),
        }
    }

    fn float(self) -> Result<Vec<u64>, Problem> {
        match self {
            Float(code) => Ok(code),
            Field(at, Shape::F32) => Ok(then(vec![], Op::F32, at)),
            Field(at, Shape::F64) => Ok(then(vec![], Op::Unsigned, at)),
            other => Ok(then(other.integer()?, Op::ToFloat, 0)),
        }
    }

    /// Code that leaves zero for false.
    fn truth(self) -> Result<Vec<u64>, Problem> {
        if self.is_float() {
            Err(Problem::Mismatch("a float is not a condition; compare it with something"))
        } else {
            self.integer()
        }
    }
}

fn unary(operator: Unary, operand: Operand<'_>) -> Result<Operand<'_>, Problem> {
    Ok(match (operator, operand) {
        (Unary::Negate, Constant(value)) => Constant(-value),
        (Unary::Negate, operand) if operand.is_float() => {
            Float(then(operand.float()?, Op::NegateFloat, 0))
        }
        (Unary::Not, operand) => Integer(then(operand.truth()?, Op::Unary, operator as usize)),
        (_, operand) => Integer(then(operand.integer()?, Op::Unary, operator as usize)),
    })
}

fn binary<'a>(
    operator: Binary,
    left: Operand<'a>,
    right: Operand<'a>,
) -> Result<Operand<'a>, Problem> {
    use Binary::*;
    let join = |left: Vec<u64>, right, op| then([left, right].concat(), op, operator as usize);
    let equality = |code| {
        Integer(if operator == Ne { then(code, Op::Unary, Unary::Not as usize) } else { code })
    };
    Ok(match (operator, left, right) {
        (Eq | Ne, Field(at, shape), Literal(text)) | (Eq | Ne, Literal(text), Field(at, shape)) => {
            equality(matches_text(at, shape, text)?)
        }
        (Eq | Ne, Field(a, Shape::Text), Field(b, Shape::Text)) => {
            equality(vec![instruction(Op::SameText, a, b)])
        }
        (
            Eq | Ne | Lt | Le | Gt | Ge,
            Field(at, shape @ (Shape::Unsigned | Shape::Signed)),
            Constant(value),
        ) => Integer(compare_with_constant(operator, at, shape, value)),
        (Or | And, left, right) => Integer(join(left.truth()?, right.truth()?, Op::Integer)),
        (Eq | Ne | Lt | Le | Gt | Ge | Add | Sub | Mul | Div | Rem, left, right)
            if left.is_float() || right.is_float() =>
        {
            let code = join(left.float()?, right.float()?, Op::Float);
            if operator.compares() { Integer(code) } else { Float(code) }
        }
        (_, left, right) => Integer(join(left.integer()?, right.integer()?, Op::Integer)),
    })
}

/// The usual filter, as one instruction: is the field's word within a range that may wrap?
fn compare_with_constant(operator: Binary, at: usize, shape: Shape<'_>, value: i128) -> Vec<u64> {
    let (min, max): (i128, i128) = if shape == Shape::Signed {
        (i64::MIN.into(), i64::MAX.into())
    } else {
        (0, u64::MAX.into())
    };
    let (low, high) = match operator {
        Binary::Lt => (min, max.min(value - 1)),
        Binary::Le => (min, max.min(value)),
        Binary::Gt => (min.max(value + 1), max),
        Binary::Ge => (min.max(value), max),
        Binary::Ne if (min..=max).contains(&value) => (value + 1, value + (max - min)),
        Binary::Ne => (min, max),
        _ => (min.max(value), max.min(value)),
    };
    if low > high {
        constant(0)
    } else {
        vec![instruction(Op::Within, at, 0), low as u64, (high - low) as u64]
    }
}

fn matches_text(at: usize, shape: Shape<'_>, pattern: &[u8]) -> Result<Vec<u64>, Problem> {
    let equals = |value: i64| vec![instruction(Op::Within, at, 0), value as u64, 0];
    let typed = || String::from_utf8_lossy(pattern).replace('\u{FFFD}', "*");
    match shape {
        Shape::Text => {
            let word = |bytes: &[u8]| {
                bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
            };
            Ok([instruction(Op::Glob, at, pattern.len())]
                .into_iter()
                .chain(pattern.chunks(8).map(word))
                .collect())
        }
        Shape::Char => {
            let c = typed()
                .parse::<char>()
                .map_err(|_| Problem::Mismatch("this field is one character"))?;
            Ok(equals(u32::from(c).into()))
        }
        Shape::Enum(labels) => {
            let fits = |label: &str| {
                crate::pattern::glob_by(pattern.len(), |at| pattern[at], WILDCARD, label.as_bytes())
            };
            let tests = labels.iter().filter(|label| fits(&label.0)).map(|label| equals(label.1));
            let any = tests.reduce(|a, b| then([a, b].concat(), Op::Integer, Binary::Or as usize));
            let known = labels.iter().map(|label| label.0.clone()).collect();
            any.ok_or_else(|| Problem::NoSuchLabel { label: typed(), known })
        }
        _ => Err(Problem::Mismatch("this field is not a string")),
    }
}
