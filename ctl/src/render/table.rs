//! Rows in columns: a name on the left, then figures.

use std::io::{self, Write};

use super::style::{Ink, Palette};
use crate::plain::Plain;

#[derive(Debug)]
pub struct Table {
    /// The titles come first.
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(titles: &[&str]) -> Self {
        Self { rows: vec![titles.iter().map(|&title| title.to_owned()).collect()] }
    }

    pub fn row(&mut self, name: &str, figures: impl IntoIterator<Item = String>) {
        self.rows.push([Plain(name).to_string()].into_iter().chain(figures).collect());
    }

    /// Prints the table after an empty line. A column with no entries is left out, and so is a
    /// table with no rows.
    pub fn print(&self, out: &mut impl Write, palette: Palette) -> io::Result<()> {
        let [titles, body @ ..] = &self.rows[..] else { return Ok(()) };
        if body.is_empty() {
            return Ok(());
        }
        let width = |at: usize| self.rows.iter().map(|row| row[at].chars().count()).max();
        let filled = (1..titles.len()).filter(|&at| body.iter().any(|row| !row[at].is_empty()));
        let columns: Vec<_> = filled.map(|at| (at, width(at).unwrap_or(0))).collect();
        let name_width = width(0).unwrap_or(0).min(64);
        let line = |row: &[String]| {
            let figures = columns.iter().map(|&(at, width)| format!("  {:>width$}", row[at]));
            format!("{:name_width$}{}", row[0], figures.collect::<String>().trim_end())
        };
        writeln!(out, "\n{}", palette.paint(Ink::Bold, line(titles)))?;
        body.iter().try_for_each(|row| writeln!(out, "{}", line(row)))
    }
}
