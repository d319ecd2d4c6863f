//! Users' text on a terminal.

use std::fmt::{self, Display, Write};

/// Shows text with its control characters spelt out, so that it cannot drive a terminal.
#[derive(Clone, Copy, Debug)]
pub struct Plain<'a>(pub &'a str);

pub fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

impl Display for Plain<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.0.contains(is_unsafe) {
            return f.pad(self.0);
        }
        let mut shown = String::new();
        for c in self.0.chars() {
            if is_unsafe(c) { write!(shown, "{}", c.escape_default())? } else { shown.push(c) }
        }
        f.pad(&shown)
    }
}
