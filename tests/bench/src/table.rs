//! Figures, and the Markdown table that holds them.

use std::fmt;

pub const HEAD: &str = "| Row | What | ust | Beside | Ratio |\n|---|---|---|---|---|";

/// One figure, over the rounds.
#[derive(Clone)]
pub struct Sample {
    sorted: Vec<f64>,
}

impl Sample {
    pub fn of<T>(rounds: impl IntoIterator<Item = T>, figure: impl Fn(T) -> f64) -> Self {
        let mut sorted: Vec<_> = rounds.into_iter().map(figure).collect();
        sorted.sort_by(f64::total_cmp);
        Self { sorted }
    }

    pub fn median(&self) -> f64 {
        let count = self.sorted.len();
        self.sorted[(count - 1) / 2].midpoint(self.sorted[count / 2])
    }

    fn range(&self) -> [f64; 2] {
        [self.sorted[0], self.sorted[self.sorted.len() - 1]]
    }

    fn show(&self, unit: &str) -> String {
        let median = format!("{} {unit}", digits(self.median()));
        match self.range().map(digits) {
            [least, most] if least == most => median,
            [least, most] => format!("{median} ({least} to {most})"),
        }
    }
}

impl From<Vec<f64>> for Sample {
    fn from(figures: Vec<f64>) -> Self {
        Self::of(figures, |figure| figure)
    }
}

/// A line of the table: our figure, and those that it is compared with. Ratios are of medians.
pub struct Line {
    what: String,
    unit: &'static str,
    ours: Sample,
    others: Vec<String>,
    ratios: Vec<String>,
}

impl Line {
    pub fn new(what: impl Into<String>, unit: &'static str, ours: impl Into<Sample>) -> Self {
        let (others, ratios) = Default::default();
        Self { what: what.into(), unit, ours: ours.into(), others, ratios }
    }

    /// The ratio is ours over the other's.
    pub fn times(self, name: &str, other: impl Into<Sample>) -> Self {
        let other = other.into();
        let ratio = format!("{}x", digits(self.ours.median() / other.median()));
        self.beside(name, &other, ratio)
    }

    /// The ratio is the other's time over ours.
    pub fn faster_than(self, name: &str, other: impl Into<Sample>) -> Self {
        let other = other.into();
        let ratio = format!("{}x as fast", digits(other.median() / self.ours.median()));
        self.beside(name, &other, ratio)
    }

    fn beside(mut self, name: &str, other: &Sample, ratio: String) -> Self {
        self.others.push(format!("{name}: {}", other.show(self.unit)));
        self.ratios.push(ratio);
        self
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [others, ratios] = [&self.others, &self.ratios].map(|cell| cell.join("<br>"));
        write!(f, "| {} | {} | {others} | {ratios} |", self.what, self.ours.show(self.unit))
    }
}

/// Three significant digits, or a whole number as it is.
fn digits(figure: f64) -> String {
    let decimals = if figure.fract() == 0.0 { 0.0 } else { 2.0 - figure.abs().log10().floor() };
    format!("{figure:.*}", decimals.clamp(0.0, 4.0) as usize)
}

/// `50 million`, or a smaller count in full.
pub fn count(events: u64) -> String {
    if events >= 1_000_000 {
        format!("{} million", events as f64 / 1e6)
    } else {
        events.to_string()
    }
}
