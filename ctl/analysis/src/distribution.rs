//! Percentiles of any number of values, in bounded memory.

/// Up to this many values are kept as they are. They take less room than a histogram does.
const EXACT: usize = 1024;

#[derive(Clone, Debug)]
enum Values {
    Exact(Vec<u64>),
    Bucketed(Histogram),
}

/// A count for each *bucket*: the values that agree in their first eight bits. The middle of a bucket
/// is within 0.4% of all that it holds. `stats` adds a value for every event, so this is inlined.
#[derive(Clone, Debug, Default)]
struct Histogram(Vec<u64>);

impl Histogram {
    #[inline(always)]
    fn bucket_of(value: u64) -> usize {
        let dropped_bits = (value | 0x80).ilog2() - 7;
        ((dropped_bits as usize) << 7) + (value >> dropped_bits) as usize
    }

    fn middle_of(bucket: usize) -> u64 {
        let dropped_bits = (bucket >> 7).saturating_sub(1);
        (((bucket - (dropped_bits << 7)) as u64) << dropped_bits) + (1 << dropped_bits >> 1)
    }

    #[inline(always)]
    fn add(&mut self, bucket: usize, count: u64) {
        if bucket >= self.0.len() {
            self.0.resize(bucket + 1, 0);
        }
        self.0[bucket] = self.0[bucket].saturating_add(count);
    }

    /// Those that are not empty, with their counts.
    fn buckets(&self) -> impl Iterator<Item = (usize, u64)> {
        self.0.iter().copied().enumerate().filter(|it| it.1 > 0)
    }
}

#[derive(Clone, Debug)]
pub struct Distribution {
    values: Values,
    count: u64,
    min: u64,
    max: u64,
    sum: u128,
    /// Squares are taken about the first value, so a small spread about a large mean survives.
    pivot: u64,
    squares: f64,
}

impl Default for Distribution {
    fn default() -> Self {
        let values = Values::Exact(Vec::new());
        Self { values, count: 0, min: u64::MAX, max: 0, sum: 0, pivot: 0, squares: 0.0 }
    }
}

impl Distribution {
    #[inline(always)]
    pub fn record(&mut self, value: u64) {
        // Only a damaged time is larger, and differences need the room.
        let value = value.min(u64::MAX / 4);
        match &mut self.values {
            Values::Bucketed(histogram) => histogram.add(Histogram::bucket_of(value), 1),
            Values::Exact(_) => self.record_early(value),
        }
        self.count += 1;
        (self.min, self.max) = (self.min.min(value), self.max.max(value));
        self.sum += u128::from(value);
        self.squares += ((value as i64 - self.pivot as i64) as f64).powi(2);
    }

    /// Adds values with how often each was seen.
    pub fn record_counts<'a>(&mut self, counts: impl IntoIterator<Item = (&'a u64, &'a u64)>) {
        for (&value, &count) in counts {
            let (value, singly) = (value.min(u64::MAX / 4), count.min(EXACT as u64 + 1));
            (0..singly).for_each(|_| self.record(value));
            if let (Values::Bucketed(histogram), more @ 1..) =
                (&mut self.values, (count - singly).min(1 << 48))
            {
                histogram.add(Histogram::bucket_of(value), more);
                self.count = self.count.saturating_add(more);
                self.sum = self.sum.saturating_add(u128::from(value) * u128::from(more));
                self.squares += (value as f64 - self.pivot as f64).powi(2) * more as f64;
            }
        }
    }

    /// Adds all the values of another.
    pub fn merge(&mut self, other: Self) {
        match (&mut self.values, &other.values) {
            (_, Values::Exact(values)) => values.iter().for_each(|&value| self.record(value)),
            (Values::Exact(_), _) => {
                let few = std::mem::replace(self, other);
                self.merge(few);
            }
            (Values::Bucketed(histogram), Values::Bucketed(more)) => {
                more.buckets().for_each(|(bucket, count)| histogram.add(bucket, count));
                // The other's squares are moved from its pivot to this one.
                let shift = other.pivot as f64 - self.pivot as f64;
                let drift = other.sum as i128 - i128::from(other.pivot) * i128::from(other.count);
                self.squares +=
                    other.squares + shift * (2.0 * drift as f64 + shift * other.count as f64);
                (self.count, self.sum) = (self.count + other.count, self.sum + other.sum);
                (self.min, self.max) = (self.min.min(other.min), self.max.max(other.max));
            }
        }
    }

    #[cold]
    fn record_early(&mut self, value: u64) {
        let Values::Exact(values) = &mut self.values else { return };
        values.push(value);
        self.pivot = values[0];
        if values.len() > EXACT {
            let mut histogram = Histogram::default();
            values.iter().for_each(|&value| histogram.add(Histogram::bucket_of(value), 1));
            self.values = Values::Bucketed(histogram);
        }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// How many of the values are at least this large.
    pub fn count_from(&self, least: u64) -> u64 {
        match &self.values {
            Values::Exact(values) => values.iter().filter(|&&value| value >= least).count() as u64,
            Values::Bucketed(_) if least > self.max => 0,
            Values::Bucketed(histogram) => {
                let counts = histogram.0.iter().skip(Histogram::bucket_of(least));
                counts.fold(0, |sum, &count| sum.saturating_add(count))
            }
        }
    }

    pub fn min(&self) -> u64 {
        self.min.min(self.max)
    }

    pub fn max(&self) -> u64 {
        self.max
    }

    pub fn sum(&self) -> u64 {
        self.sum.try_into().unwrap_or(u64::MAX)
    }

    pub fn mean(&self) -> f64 {
        self.sum as f64 / self.count.max(1) as f64
    }

    pub fn standard_deviation(&self) -> f64 {
        let drift = self.mean() - self.pivot as f64;
        (self.squares / self.count.max(1) as f64 - drift.powi(2)).max(0.0).sqrt()
    }

    /// The least value that `quantile` of the values do not exceed, or 0 if there are none.
    pub fn quantile(&self, quantile: f64) -> u64 {
        // A product that should be whole may be rounded up slightly, which would add 1 to the rank.
        self.at_rank((quantile * self.count as f64 * (1.0 - 1e-12)).ceil() as u64)
    }

    /// The value that would stand at `rank`, counted from 1, if all were sorted.
    pub fn at_rank(&self, rank: u64) -> u64 {
        if rank >= self.count {
            return self.max;
        }
        let mut seen = 0;
        let reaches = |&(_, count): &(u64, u64)| {
            seen += count;
            seen >= rank
        };
        self.counts().into_iter().find(reaches).map_or(self.max, |(value, _)| value)
    }

    /// Values in rising order, each with how often it was seen.
    pub fn counts(&self) -> Vec<(u64, u64)> {
        match &self.values {
            Values::Exact(values) => {
                let mut counts: Vec<_> = values.iter().map(|&value| (value, 1)).collect();
                counts.sort_unstable();
                counts
            }
            Values::Bucketed(histogram) => {
                let middle = |bucket| Histogram::middle_of(bucket).clamp(self.min, self.max);
                histogram.buckets().map(|(bucket, count)| (middle(bucket), count)).collect()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_are_within_half_a_percent_of_an_exact_sort() {
        for count in [1, 7, 1000, 100_000] {
            let scatter = |n: u64| n.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (24 + n % 37);
            let mut values: Vec<u64> = (1..=count).map(scatter).collect();
            let mut distribution = Distribution::default();
            values.iter().for_each(|&value| distribution.record(value));
            values.sort_unstable();
            for permille in [1, 500, 900, 990, 999, 1000] {
                let exact = values[(count * permille).div_ceil(1000) as usize - 1];
                let found = distribution.quantile(permille as f64 / 1000.0);
                assert!(found.abs_diff(exact) <= exact / 200, "{count} {permille}: {found}");
            }
        }
    }

    #[test]
    fn a_small_spread_about_a_large_mean_is_exact() {
        let mut distribution = Distribution::default();
        (0..10_000).for_each(|n| distribution.record(3_600_000_000_000 + n % 2 * 10));
        assert!((distribution.standard_deviation() - 5.0).abs() < 0.01);
    }

    #[test]
    fn parts_that_are_merged_give_what_the_whole_does() {
        let value = |n: u64| 5_000_000 + n * n % 90_001;
        let of = |numbers: std::ops::Range<u64>| {
            let mut distribution = Distribution::default();
            numbers.for_each(|n| distribution.record(value(n)));
            distribution
        };
        let (whole, mut merged) = (of(0..9000), Distribution::default());
        [0..10, 10..3000, 3000..3005, 3005..9000].into_iter().for_each(|it| merged.merge(of(it)));
        assert_eq!((merged.counts(), merged.sum()), (whole.counts(), whole.sum()));
        assert!((merged.standard_deviation() - whole.standard_deviation()).abs() < 1e-3);
    }

    #[test]
    fn the_largest_values_do_not_overflow() {
        let mut distribution = Distribution::default();
        (0..2000).for_each(|n| distribution.record(if n % 2 == 0 { u64::MAX } else { 0 }));
        assert_eq!((distribution.quantile(0.5), distribution.sum()), (0, u64::MAX));
        assert!(distribution.quantile(0.9) > 1 << 61);
    }
}
