//! The parts of a trace that could not be read.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::account::{Gap, GapKind};

/// A trace may be damaged at every packet, so only this many places are described.
const MAX_DESCRIBED: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    pub path: PathBuf,
    pub offset: u64,
    pub what: String,
}

impl Damage {
    pub(super) fn new(path: &Path, offset: u64, what: impl fmt::Display) -> Self {
        Self { path: path.to_owned(), offset, what: what.to_string() }
    }

    pub fn gap(&self) -> Gap {
        Gap::new(GapKind::FilesDamaged, self.to_string())
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} is damaged at offset {}: {}", self.path, self.offset, self.what)
    }
}

/// Counts all the damaged places, and keeps the first few.
#[derive(Clone, Debug, Default)]
pub struct DamageLog {
    pub first: Vec<Damage>,
    pub count: u64,
}

impl DamageLog {
    /// For a further pass, which may meet the same damage again, and counts anew what is not described.
    pub(super) fn carried_over(&self, on_opening: u64) -> Self {
        Self { first: self.first.clone(), count: on_opening.max(self.first.len() as u64) }
    }

    pub(super) fn push(&mut self, damage: Damage) {
        if self.first.contains(&damage) {
            return;
        }
        self.count += 1;
        if self.first.len() < MAX_DESCRIBED {
            self.first.push(damage);
        }
    }
}
