//! Checks a filter against a site's fields, and compiles it.

use super::expr::{Binary, Expr, Term, Unary, WILDCARD};
use super::run::{Op, WIDE_CAPPED, WIDE_FLIPPED, instruction};
use crate::catalog::{Kind, Label, Scalar, Site};

/// What a filter can do with a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape<'a> {
    Unsigned,
    Signed,
    F32,
    F64,
    Char,
    Enum(&'a [Label]),
    Text,
    List,
    U128,
    I128,
    /// It has no value, so any comparison with it is false.
    Absent,
}

/// Names and shapes. A field's place here is its index for [`super::Inputs`].
#[derive(Clone, Debug, Default)]
pub struct Schema<'a> {
    pub fields: Vec<(&'a str, Shape<'a>)>,
    /// A bit for each field that may have no value. The input after the last field says which have none.
    pub optional: u64,
}

impl<'a> FromIterator<(&'a str, Shape<'a>)> for Schema<'a> {
    fn from_iter<I: IntoIterator<Item = (&'a str, Shape<'a>)>>(fields: I) -> Self {
        Self { fields: fields.into_iter().collect(), optional: 0 }
    }
}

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
                Kind::List(_) | Kind::Texts | Kind::Struct => Shape::List,
                Kind::U128 => Shape::U128,
                Kind::I128 => Shape::I128,
            };
            (field.name.as_str(), shape)
        });
        let optional = site.fields.iter().zip(0..u64::BITS).filter(|it| it.0.is_optional);
        Self { fields: fields.collect(), optional: optional.map(|it| 1 << it.1).sum() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Problem {
    NoSuchField(String),
    NoSuchLabel { label: String, known: Vec<String> },
    Mismatch(&'static str),
}

const SLICE: Problem = Problem::Mismatch("a filter cannot test a slice");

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
    /// A constant above the greatest `i128`.
    Huge(u128),
    Literal(&'a [u8]),
    Field(usize, Shape<'a>),
    /// What comes of a field that has no value. As a condition, it is false.
    Absent,
}

use Operand::{Absent, Constant, Field, Float, Huge, Integer, Literal};

/// An operand, and a bit for each optional field without which it has no value.
type Stacked<'a> = (Operand<'a>, u64);

impl Program {
    pub fn bind(expr: &Expr, schema: &Schema<'_>) -> Result<Self, BindError> {
        Self::compile(expr, schema, Err)
    }

    /// As [`Program::bind`], but a comparison of the wrong types is false, and no error.
    pub fn bind_leniently(expr: &Expr, schema: &Schema<'_>) -> Result<Self, BindError> {
        Self::compile(expr, schema, |_| Ok(()))
    }

    /// It passes every event.
    pub fn always() -> Self {
        Self(then(constant(1), Op::Return, 0))
    }

    fn compile(
        expr: &Expr,
        schema: &Schema<'_>,
        on_mismatch: fn(Problem) -> Result<(), Problem>,
    ) -> Result<Self, BindError> {
        let place = |name: &str| schema.fields.iter().position(|field| field.0 == name);
        // A missing field outranks a mismatch: the filter was not meant for this site.
        if let Some((name, offset)) = expr.fields().find(|field| place(field.0).is_none()) {
            return Err(BindError { problem: Problem::NoSuchField(name.to_owned()), offset });
        }
        const MALFORMED: Problem = Problem::Mismatch("the expression is too deep");
        let condition = |(operand, needed): Stacked<'_>| {
            let code =
                operand.truth().or_else(|problem| on_mismatch(problem).map(|()| constant(0)))?;
            let guard = [instruction(Op::UnlessAbsent, schema.fields.len(), 0), needed];
            Ok(if needed == 0 { code } else { [&code[..], &guard].concat() })
        };
        let mut stack = Vec::<Stacked<'_>>::new();
        for (term, offset) in &expr.terms {
            let is_logic =
                matches!(term, Term::Unary(Unary::Not) | Term::Binary(Binary::And | Binary::Or));
            let mut needed = 0;
            let mut pop = || match stack.pop().ok_or(MALFORMED)? {
                stacked if is_logic => condition(stacked).map(Integer),
                (operand, its_own) => {
                    needed |= its_own;
                    Ok(operand)
                }
            };
            let operand = match term {
                Term::Integer(value) => Ok(i128::try_from(*value).map_or(Huge(*value), Constant)),
                Term::Float(value) => Ok(Float(constant(value.to_bits().into()))),
                Term::Text(bytes) => Ok(Literal(bytes)),
                Term::Field(name) => place(name).ok_or(MALFORMED).map(|at| {
                    needed = schema.optional & 1_u64.unbounded_shl(at as u32);
                    match schema.fields[at].1 {
                        Shape::Absent => Absent,
                        shape => Field(at, shape),
                    }
                }),
                Term::Variable(variable) => {
                    Ok(Integer(vec![instruction(Op::Variable, *variable as usize, 0)]))
                }
                Term::Unary(operator) => pop().and_then(|operand| unary(*operator, operand)),
                Term::Binary(operator) => pop().and_then(|right| binary(*operator, pop()?, right)),
            };
            let operand = operand
                .or_else(|problem| on_mismatch(problem).map(|()| Absent))
                .and_then(|o| if stack.len() < super::DEPTH { Ok(o) } else { Err(MALFORMED) });
            stack
                .push((operand.map_err(|problem| BindError { problem, offset: *offset })?, needed));
        }
        let code = stack.pop().ok_or(MALFORMED).and_then(condition);
        let code = code.map_err(|problem| BindError { problem, offset: 0 })?;
        Ok(Self(then(code, Op::Return, 0)))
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
            Huge(_) => Ok(constant(i128::MAX)),
            Absent | Field(_, Shape::Absent) => Ok(constant(0)),
            Field(at, Shape::U128) => Ok(vec![instruction(Op::Wide, at, WIDE_CAPPED)]),
            Field(at, Shape::I128) => Ok(then(vec![], Op::Wide, at)),
            Field(at, Shape::Unsigned | Shape::Char) => Ok(then(vec![], Op::Unsigned, at)),
            Field(at, Shape::Signed | Shape::Enum(_)) => Ok(then(vec![], Op::Signed, at)),
            Float(_) | Field(_, Shape::F32 | Shape::F64) => {
                Err(Problem::Mismatch("this takes whole numbers"))
            }
            Literal(_) | Field(_, Shape::Text) => {
                Err(Problem::Mismatch("a string can only be compared with a string, by == or !="))
            }
            Field(_, Shape::List) => Err(SLICE),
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

    /// Code for comparing unsigned numbers of 128 bits exactly, if it is one.
    fn flipped(&self) -> Option<Vec<u64>> {
        match *self {
            Field(at, Shape::U128) => Some(vec![instruction(Op::Wide, at, WIDE_FLIPPED)]),
            Constant(value @ 0..) => Some(constant(value ^ i128::MIN)),
            Huge(value) => Some(constant(value as i128 ^ i128::MIN)),
            _ => None,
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
        (_, Absent) => Absent,
        (Unary::Negate, Constant(value)) => Constant(value.saturating_neg()),
        (Unary::Negate, Huge(_)) => Constant(i128::MIN),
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
    if let (true, Some(left), Some(right)) = (operator.compares(), left.flipped(), right.flipped())
    {
        return Ok(Integer(join(left, right, Op::Integer)));
    }
    Ok(match (operator, left, right) {
        (_, Absent, _) | (_, _, Absent) => Absent,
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
    // Any value beyond the field's range compares as the nearest one does.
    let value = value.clamp(min - 1, max + 1);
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
    let within = |first: i64, last: i64| {
        vec![instruction(Op::Within, at, 0), first as u64, last.wrapping_sub(first) as u64]
    };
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
            Ok(within(c as i64, c as i64))
        }
        Shape::Enum(labels) => {
            let fits = |label: &str| {
                crate::pattern::glob_by(pattern.len(), |at| pattern[at], WILDCARD, label.as_bytes())
            };
            let fitting = labels.iter().filter(|label| fits(&label.0));
            let tests = fitting.map(|(_, values)| within(*values.start(), *values.end()));
            let any = tests.reduce(|a, b| then([a, b].concat(), Op::Integer, Binary::Or as usize));
            let known = labels.iter().map(|label| label.0.clone()).collect();
            any.ok_or_else(|| Problem::NoSuchLabel { label: typed(), known })
        }
        Shape::List => Err(SLICE),
        _ => Err(Problem::Mismatch("this field is not a string")),
    }
}
