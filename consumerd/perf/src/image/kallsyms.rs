//! The running kernel's symbols.

use std::fs::File;
use std::io::{BufRead, BufReader};

use ust_ctf::journal::SourceFrame;

/// The list has no sizes. An address this far past a symbol is in code that came later.
const LONGEST_FUNCTION: u64 = 128 << 10;

/// In order of address. A symbol that is not code has no name, and only ends the one before it.
pub struct Kallsyms(Vec<(u64, Option<Box<str>>)>);

fn entries() -> impl Iterator<Item = (u64, Option<Box<str>>)> {
    let lines =
        File::open("/proc/kallsyms").into_iter().flat_map(|file| BufReader::new(file).lines());
    lines.map_while(Result::ok).filter_map(|line| {
        let mut words = line.split_ascii_whitespace();
        let address = u64::from_str_radix(words.next()?, 16).ok()?;
        let is_code = matches!(words.next()?, "t" | "T" | "w" | "W");
        Some((address, words.next().filter(|_| is_code).map(Box::from)))
    })
}

impl Kallsyms {
    /// Those who may not see the addresses are shown zeros.
    pub fn are_visible() -> bool {
        entries().find(|(_, name)| name.is_some()).is_some_and(|(address, _)| address != 0)
    }

    pub fn load() -> Self {
        let mut symbols: Vec<_> = entries().filter(|&(address, _)| address != 0).collect();
        symbols.sort_by_key(|(address, name)| (*address, name.is_some()));
        Self(symbols)
    }

    pub fn frame(&self, address: u64) -> Option<SourceFrame> {
        let (start, name) =
            self.0[..self.0.partition_point(|symbol| symbol.0 <= address)].last()?;
        let function = name.as_deref().filter(|_| address - start < LONGEST_FUNCTION)?.to_owned();
        Some(SourceFrame { function, file: None, line: None })
    }
}
