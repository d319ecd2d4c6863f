//! Folded stacks, as text and as a flame graph.

use std::io::{self, Write};

use inferno::flamegraph::{self, Options};
use ust_analysis::folded::{Folded, Unit};

use crate::plain::Plain;

/// A name that cannot be taken for two frames, or for a frame and a count.
fn frame(name: &str) -> String {
    // XML has no way to spell these two characters.
    let name = Plain(name.trim()).to_string().replace(['\u{FFFE}', '\u{FFFF}'], "\u{FFFD}");
    let name = name.replace(';', ",");
    match name.rsplit_once(' ') {
        Some((words, last)) if last.chars().all(|c| c.is_ascii_digit() || c == '.') => {
            format!("{words}_{last}")
        }
        _ => name,
    }
}

fn lines(folded: &Folded) -> impl Iterator<Item = String> {
    folded.stacks.iter().map(|(stack, weight)| {
        let frames: Vec<_> = stack.iter().map(|name| frame(name)).collect();
        format!("{} {weight}", frames.join(";"))
    })
}

pub fn write_folded(folded: &Folded, out: &mut dyn Write) -> io::Result<()> {
    lines(folded).try_for_each(|line| writeln!(out, "{line}"))
}

pub fn write_svg(folded: &Folded, out: &mut dyn Write) -> io::Result<()> {
    let (title, count, kind) = match folded.unit {
        Unit::Samples => ("Samples", "samples", "Function:"),
        Unit::Nanoseconds => ("Time in spans", "ns", "Span:"),
        Unit::NanosecondsBlocked => ("Time blocked", "ns", "Function:"),
    };
    let mut options = Options::default();
    options.title = title.to_owned();
    options.count_name = count.to_owned();
    options.name_type = kind.to_owned();
    options.deterministic = true;
    let lines: Vec<_> = lines(folded).collect();
    flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), out)
}
