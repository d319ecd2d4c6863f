//! From text to an expression. Operators bind as in Rust, so `flags & 4 != 0` means what it seems to.

use std::fmt;

use ust_abi::filter::{Binary, DEPTH, Expr, TERMS, TEXT_BYTES, Term, Unary, Variable, WILDCARD};

/// Shows the filter, with a mark under the place.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FilterError {
    pub message: String,
    pub text: String,
    /// In bytes.
    pub offset: usize,
}

impl fmt::Display for FilterError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let column = self.text.char_indices().take_while(|&(at, _)| at < self.offset).count() + 1;
        let text = self.text.replace(char::is_control, " ");
        write!(f, "filter, column {column}: {}\n    {text}\n    {:>column$}", self.message, "^")
    }
}

impl std::error::Error for FilterError {}

/// Longer spellings first, with how tightly each binds.
const OPERATORS: [(&str, Binary, u8); 18] = [
    ("||", Binary::Or, 1),
    ("&&", Binary::And, 2),
    ("==", Binary::Eq, 3),
    ("!=", Binary::Ne, 3),
    ("<=", Binary::Le, 3),
    (">=", Binary::Ge, 3),
    ("<<", Binary::Shl, 7),
    (">>", Binary::Shr, 7),
    ("<", Binary::Lt, 3),
    (">", Binary::Gt, 3),
    ("|", Binary::BitOr, 4),
    ("^", Binary::BitXor, 5),
    ("&", Binary::BitAnd, 6),
    ("+", Binary::Add, 8),
    ("-", Binary::Sub, 8),
    ("*", Binary::Mul, 9),
    ("/", Binary::Div, 9),
    ("%", Binary::Rem, 9),
];
const COMPARISON: u8 = 3;
/// Parentheses and signs within each other.
const NESTING: usize = 32;
const TIME_UNITS: [(&str, u64); 7] = [
    ("ns", 1),
    ("us", 1_000),
    ("µs", 1_000),
    ("ms", 1_000_000),
    ("s", 1_000_000_000),
    ("m", 60_000_000_000),
    ("h", 3_600_000_000_000),
];

pub fn parse(text: &str) -> Result<Expr, FilterError> {
    let mut parser = Parser { text, rest: text, terms: Vec::new(), held: 0, nesting: 0 };
    if text.len() > TEXT_BYTES {
        let (message, text) =
            (format!("a filter has at most {TEXT_BYTES} bytes"), text.chars().take(40).collect());
        return Err(FilterError { message, text, offset: 0 });
    }
    parser.expression(0)?;
    match parser.rest.trim_start().chars().next() {
        None => Ok(Expr { text: text.to_owned(), terms: parser.terms }),
        Some('=') => Err(parser.error_here("write == to compare")),
        Some(_) => Err(parser.no_operator("expected an operator")),
    }
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    terms: Vec<(Term, u32)>,
    /// How many values a program holds at this point.
    held: usize,
    nesting: usize,
}

impl<'a> Parser<'a> {
    /// Moves to the next token, and gives its offset.
    fn here(&mut self) -> usize {
        self.rest = self.rest.trim_start();
        self.text.len() - self.rest.len()
    }

    fn error(&self, offset: usize, message: impl Into<String>) -> FilterError {
        FilterError { message: message.into(), text: self.text.to_owned(), offset }
    }

    fn error_here(&mut self, message: &str) -> FilterError {
        let offset = self.here();
        self.error(offset, message)
    }

    fn no_operator(&mut self, otherwise: &str) -> FilterError {
        let offset = self.here();
        let message = match &*self.take_word().to_lowercase() {
            "or" => "write || for \"or\"",
            "and" => "write && for \"and\"",
            word if TIME_UNITS.iter().any(|unit| unit.0 == word) => {
                "a unit follows its number with no space, as in 20ms"
            }
            _ => otherwise,
        };
        self.error(offset, message)
    }

    fn take(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn take_word(&mut self) -> &'a str {
        let word;
        (word, self.rest) = self.rest.split_at(
            self.rest
                .find(|c: char| !c.is_alphanumeric() && c != '_' && c != '.')
                .unwrap_or(self.rest.len()),
        );
        word
    }

    fn push(&mut self, term: Term, offset: usize) -> Result<(), FilterError> {
        match term {
            Term::Binary(_) => self.held -= 1,
            Term::Unary(_) => {}
            _ => self.held += 1,
        }
        if self.held > DEPTH || self.terms.len() == TERMS {
            return Err(
                self.error(offset, format!("a filter has at most {TERMS} terms, {DEPTH} deep"))
            );
        }
        self.terms.push((term, offset as u32));
        Ok(())
    }

    /// Takes the operators that bind more tightly than `floor`.
    fn expression(&mut self, floor: u8) -> Result<(), FilterError> {
        self.operand()?;
        let mut last = 0;
        loop {
            let offset = self.here();
            let next = OPERATORS.iter().find(|operator| self.rest.starts_with(operator.0));
            let Some(&(token, operator, strength)) = next.filter(|operator| operator.2 > floor)
            else {
                return Ok(());
            };
            if (last, strength) == (COMPARISON, COMPARISON) {
                return Err(self.error(offset, "comparisons do not chain; join them with &&"));
            }
            last = strength;
            self.take(token);
            self.expression(strength)?;
            self.push_binary(operator, offset)?;
        }
    }

    /// Every comparison with a field that has no value is false. So `x != null` becomes
    /// `x == x || x != x`, which holds for a NaN too.
    fn push_binary(&mut self, operator: Binary, offset: usize) -> Result<(), FilterError> {
        let field = match (operator, &self.terms[..]) {
            (
                Binary::Eq | Binary::Ne,
                [.., (field @ Term::Field(_), at), (Term::Field(word), _)],
            ) if ["null", "None"].contains(&word.as_str()) => (field.clone(), *at as usize),
            _ => return self.push(Term::Binary(operator), offset),
        };
        self.terms.pop();
        self.held -= 1;
        let binary = |operator| (Term::Binary(operator), offset);
        let [eq, ne, or] = [Binary::Eq, Binary::Ne, Binary::Or].map(binary);
        let negation = (operator == Binary::Eq).then_some((Term::Unary(Unary::Not), offset));
        let terms = [field.clone(), eq, field.clone(), field, ne, or];
        terms.into_iter().chain(negation).try_for_each(|(term, at)| self.push(term, at))
    }

    fn operand(&mut self) -> Result<(), FilterError> {
        let offset = self.here();
        let sign = [("!", Unary::Not), ("-", Unary::Negate), ("~", Unary::Complement)]
            .into_iter()
            .find(|sign| self.take(sign.0));
        if sign.is_none() && !self.take("(") {
            let term = self.value().map_err(|message| self.error(offset, message))?;
            return self.push(term, offset);
        }
        self.nesting += 1;
        if self.nesting > NESTING {
            return Err(self.error(offset, format!("a filter nests at most {NESTING} deep")));
        }
        if let Some((_, sign)) = sign {
            self.operand()?;
            self.push(Term::Unary(sign), offset)?;
        } else {
            self.expression(0)?;
            if !self.take(")") {
                return Err(self.no_operator("expected an operator, or )"));
            }
        }
        self.nesting -= 1;
        Ok(())
    }

    fn value(&mut self) -> Result<Term, &'static str> {
        if let Some(quote) = ["\"", "'"].into_iter().find(|quote| self.take(quote)) {
            return self.string(quote).map(Term::Text);
        }
        if self.take("$") {
            let variables =
                [("tid", Variable::Tid), ("pid", Variable::Pid), ("cpu", Variable::Cpu)];
            let word = self.take_word();
            return variables
                .iter()
                .find(|known| known.0 == word)
                .map(|known| Term::Variable(known.1))
                .ok_or("the variables are $tid, $pid and $cpu");
        }
        match self.take_word() {
            "" => Err("expected a field, a number or a string"),
            "true" => Ok(Term::Integer(1)),
            "false" => Ok(Term::Integer(0)),
            word if word.starts_with(|c: char| c.is_ascii_digit()) => {
                number(&word.replace('_', ""))
                    .ok_or("expected a number of at most 128 bits, or a time such as 5ms")
            }
            word => Ok(Term::Field(word.to_owned())),
        }
    }

    fn string(&mut self, quote: &str) -> Result<Vec<u8>, &'static str> {
        let (mut bytes, mut chars) = (Vec::new(), self.rest.chars());
        loop {
            let c = match chars.next().ok_or("the string has no end")? {
                c if quote.contains(c) => break,
                '*' => {
                    bytes.push(WILDCARD);
                    continue;
                }
                '\\' => match chars.next() {
                    Some('n') => '\n',
                    Some('t') => '\t',
                    Some('0') => '\0',
                    Some(c @ ('\\' | '*' | '"' | '\'')) => c,
                    _ => return Err(r#"the escapes are \\, \*, \", \', \n, \t and \0"#),
                },
                c => c,
            };
            bytes.extend(c.encode_utf8(&mut [0; 4]).bytes());
        }
        self.rest = chars.as_str();
        Ok(bytes)
    }
}

fn number(word: &str) -> Option<Term> {
    for (prefix, radix) in [("0x", 16), ("0o", 8), ("0b", 2)] {
        if let Some(digits) = word.strip_prefix(prefix) {
            return u128::from_str_radix(digits, radix).ok().map(Term::Integer);
        }
    }
    if let Some((count, unit_ns)) =
        TIME_UNITS.iter().find_map(|&(unit, ns)| Some((word.strip_suffix(unit)?, ns)))
    {
        let fractional = || {
            count
                .parse::<f64>()
                .ok()
                .map(|count| (count * unit_ns as f64).round())
                .filter(|&ns| ns < 1e19)
        };
        return count
            .parse::<u64>()
            .map_or_else(|_| Some(fractional()? as u64), |count| count.checked_mul(unit_ns))
            .map(|ns| Term::Integer(ns.into()));
    }
    if word.contains(['.', 'e']) {
        word.parse().ok().map(Term::Float)
    } else {
        word.parse().ok().map(Term::Integer)
    }
}
