//! Users' text on a terminal.

use std::fmt::{self, Display, Write as _};
use std::io::{self, Write as _};
use std::path::Path;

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

/// Tells the user something on stderr. A closed stderr is no reason to stop.
pub fn note(message: impl Display) {
    let lines: Vec<_> = message.to_string().lines().map(|line| Plain(line).to_string()).collect();
    _ = io::stderr().write_all(format!("ustctl: {}\n", lines.join("\n")).as_bytes());
}

/// Prints a folder that a script may want.
pub fn print_folder(dir: &Path) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{}", Plain(&dir.to_string_lossy()))?)
}

/// A path as it is typed to a shell.
pub fn shell_word(path: &Path) -> String {
    let text = path.to_string_lossy();
    let is_bare = text.chars().all(|c| c.is_alphanumeric() || "/._-+=,@".contains(c));
    if is_bare { text.into_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
