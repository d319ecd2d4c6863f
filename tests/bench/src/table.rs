//! Figures, targets, and the Markdown table that holds them.

use std::fmt;

pub const HEAD: &str =
    "| Row | What | ust | Beside | Ratio | Target | |\n|---|---|---|---|---|---|---|";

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

#[derive(Clone, Copy)]
pub enum Target {
    /// The figure is only reported.
    None,
    AtMost(f64),
    Under(f64),
    AtLeast(f64),
    /// Met only if every round gives 0.
    Never,
}

impl Target {
    fn is_met(self, figure: f64, worst_round: f64) -> Option<bool> {
        match self {
            Self::None => None,
            Self::AtMost(limit) => Some(figure <= limit),
            Self::Under(limit) => Some(figure < limit),
            Self::AtLeast(limit) => Some(figure >= limit),
            Self::Never => Some(worst_round == 0.0),
        }
    }

    fn show(self, unit: &str) -> String {
        let (words, limit) = match self {
            Self::None => return String::new(),
            Self::Never => return "none, in any round".to_owned(),
            Self::AtMost(limit) => ("at most", limit),
            Self::Under(limit) => ("under", limit),
            Self::AtLeast(limit) => ("at least", limit),
        };
        format!("{words} {}{unit}", (limit * 1e3).round() / 1e3)
    }
}

/// A line of the table. Its target bounds the ratio of medians, or without one, our median.
pub struct Line {
    what: String,
    unit: &'static str,
    ours: Sample,
    other: Option<Other>,
    target: Target,
}

struct Other {
    name: &'static str,
    sample: Sample,
    ratio: f64,
    ratio_unit: &'static str,
}

impl Line {
    pub fn new(what: impl Into<String>, unit: &'static str, ours: impl Into<Sample>) -> Self {
        Self { what: what.into(), unit, ours: ours.into(), other: None, target: Target::None }
    }

    /// The ratio is ours over the other's.
    pub fn times(self, name: &'static str, other: impl Into<Sample>) -> Self {
        let sample = other.into();
        let ratio = self.ours.median() / sample.median();
        Self { other: Some(Other { name, sample, ratio, ratio_unit: "x" }), ..self }
    }

    /// The ratio is the other's time over ours.
    pub fn faster_than(self, name: &'static str, other: impl Into<Sample>) -> Self {
        let sample = other.into();
        let ratio = sample.median() / self.ours.median();
        Self { other: Some(Other { name, sample, ratio, ratio_unit: "x as fast" }), ..self }
    }

    pub fn target(self, target: Target) -> Self {
        Self { target, ..self }
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { what, unit, ours, other, target } = self;
        write!(f, "| {what} | {} | ", ours.show(unit))?;
        let figure = match other {
            Some(Other { name, sample, ratio, ratio_unit }) => {
                let (sample, target) = (sample.show(unit), target.show(ratio_unit));
                write!(f, "{name}: {sample} | {}{ratio_unit} | {target}", digits(*ratio))?;
                *ratio
            }
            None => {
                write!(f, "| | {}", target.show(&format!(" {unit}")))?;
                ours.median()
            }
        };
        let verdict = target.is_met(figure, ours.range()[1]);
        write!(f, " | {} |", verdict.map_or("", |is_met| if is_met { "met" } else { "MISSED" }))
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
