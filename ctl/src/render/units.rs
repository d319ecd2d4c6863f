//! Figures to three digits, in the units that people read.

use std::fmt::{self, Display};

/// Shows `value` in the first of `units` that leaves it below 1000. Each has its own size.
fn scaled(f: &mut fmt::Formatter<'_>, value: f64, units: &[(f64, &str)]) -> fmt::Result {
    let fits = units.iter().find(|(size, _)| value / size < 999.5);
    let (size, unit) = fits.or(units.last()).copied().unwrap_or((1.0, ""));
    let value = value / size;
    if size == 1.0 && value.fract() == 0.0 {
        // A float that is whole is the slowest to format, and `view` shows one for each short span.
        return f.pad(&[itoa::Buffer::new().format(value as u64), unit].concat());
    }
    let decimals = match value {
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    f.pad(&format!("{value:.decimals$}{unit}"))
}

/// A length of time, spelt as the options take it: `1.50ms`.
#[derive(Clone, Copy, Debug)]
pub struct Nanos(pub u64);

impl Display for Nanos {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(1.0, "ns"), (1e3, "us"), (1e6, "ms"), (1e9, "s"), (60e9, "m"), (36e11, "h")];
        scaled(f, self.0 as f64, &units)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Bytes(pub u64);

impl Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = |power| 1024f64.powi(power);
        let units = [(1.0, "B"), (size(1), "KiB"), (size(2), "MiB"), (size(3), "GiB")];
        scaled(f, self.0 as f64, &units)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct PerSecond(pub f64);

impl Display for PerSecond {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        scaled(f, self.0, &[(1.0, "/s"), (1e3, "k/s"), (1e6, "M/s"), (1e9, "G/s")])
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Ratio(pub f64);

impl Display for Ratio {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.*}x", usize::from(self.0 < 9.95), self.0)
    }
}

/// A share from 0 to 1.
#[derive(Clone, Copy, Debug)]
pub struct Percent(pub f64);

impl Display for Percent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.0}%", self.0 * 100.0)
    }
}

/// An exact count, with commas between its thousands.
#[derive(Clone, Copy, Debug)]
pub struct Count(pub u64);

impl Count {
    /// `1 event`, `2 events`.
    pub fn of(self, noun: &str) -> String {
        format!("{self} {noun}{}", if self.0 == 1 { "" } else { "s" })
    }
}

impl Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut digits = self.0.to_string();
        for at in (1..digits.len()).rev().skip(2).step_by(3) {
            digits.insert(at, ',');
        }
        f.pad(&digits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_keep_three_digits_across_a_change_of_unit() {
        let times = [0, 999, 1000, 9996, 999_600, 1_500_000].map(|ns| Nanos(ns).to_string());
        assert_eq!(times, ["0ns", "999ns", "1.00us", "10.0us", "1.00ms", "1.50ms"]);
        let counts = [7, 999, 1000, 1_234_567].map(|count| Count(count).to_string());
        assert_eq!(counts, ["7", "999", "1,000", "1,234,567"]);
    }
}
