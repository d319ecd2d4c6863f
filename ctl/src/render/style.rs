//! Colour, where a terminal will show it.

use std::fmt::Display;
use std::io::{self, IsTerminal};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ink {
    Faint,
    Bold,
    /// What the reader should look at.
    Alert,
    /// One of a few hues, so that the events of one marker look alike.
    Marker(u8),
}

impl Ink {
    pub fn of_marker(name: &str) -> Self {
        Self::Marker(name.bytes().fold(0, |hash: u8, byte| hash.wrapping_mul(31) ^ byte))
    }

    fn escape(self) -> &'static str {
        const HUES: [&str; 5] = ["\x1b[32m", "\x1b[33m", "\x1b[34m", "\x1b[35m", "\x1b[36m"];
        match self {
            Self::Faint => "\x1b[2m",
            Self::Bold => "\x1b[1m",
            Self::Alert => "\x1b[1;31m",
            Self::Marker(hash) => HUES[usize::from(hash) % HUES.len()],
        }
    }
}

/// Inks, or none of them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Palette {
    coloured: bool,
}

impl Palette {
    pub fn stdout() -> Self {
        let declined = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        let dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        Self { coloured: io::stdout().is_terminal() && !declined && !dumb }
    }

    pub fn paint(self, ink: Ink, text: impl Display) -> String {
        format!("{}{text}{}", self.start(ink), self.stop())
    }

    #[inline]
    pub(super) fn start(self, ink: Ink) -> &'static str {
        if self.coloured { ink.escape() } else { "" }
    }

    #[inline]
    pub(super) fn stop(self) -> &'static str {
        if self.coloured { "\x1b[0m" } else { "" }
    }
}
