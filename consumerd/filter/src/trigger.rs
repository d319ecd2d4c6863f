//! `MARKER[ if EXPR]`.

use std::fmt;
use std::str::FromStr;

use ust_abi::filter::Expr;
use ust_abi::pattern;
use ust_ctf::{Event, Role};

use crate::judge::Judge;
use crate::parse::parse;

pub struct Trigger {
    pattern: String,
    condition: Option<(Expr, Judge)>,
}

impl Trigger {
    pub fn pattern(&self) -> &str {
        &self.pattern
    }

    pub fn condition(&self) -> Option<&Expr> {
        self.condition.as_ref().map(|condition| &condition.0)
    }

    /// A span fires once: with the first of its events at which the condition holds.
    pub fn fires(&mut self, event: &Event<'_>) -> bool {
        if !pattern::glob(self.pattern.as_bytes(), event.class.name.as_bytes()) {
            return false;
        }
        match &mut self.condition {
            Some((_, judge)) => judge.passes_first_time(event),
            None => matches!(event.class.role, Role::Instant | Role::Begin),
        }
    }
}

impl FromStr for Trigger {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let (marker, condition) = text
            .split_once(" if ")
            .map_or((text, None), |(marker, condition)| (marker, Some(condition)));
        let pattern = pattern::normalize(marker.trim());
        anyhow::ensure!(
            pattern.contains(['/', '*']) && !pattern.contains(char::is_whitespace),
            "a trigger is 'MARKER' or 'MARKER if EXPR', as in 'http/request if duration > 5ms'"
        );
        let condition = condition.map(|text| parse(text.trim())).transpose()?;
        Ok(Self {
            pattern,
            condition: condition.map(|expr| (expr.clone(), Judge::new(expr, true))),
        })
    }
}

impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.pattern)?;
        self.condition().map_or(Ok(()), |expr| write!(f, " if {}", expr.text))
    }
}
