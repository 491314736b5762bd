//! Counts of whole numbers, in buckets that double.

use serde::{Deserialize, Serialize};

/// The number of bounded buckets. One more bucket counts all larger values.
const BOUNDS: usize = 24;

/// The bound of the first bucket is `FIRST`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Histogram<const FIRST: u64> {
    pub sum: u64,
    pub counts: [u64; BOUNDS + 1],
}

impl<const FIRST: u64> Histogram<FIRST> {
    pub fn observe(&mut self, value: u64) {
        let multiple = value.div_ceil(FIRST).clamp(1, 1 << BOUNDS);
        self.counts[multiple.next_power_of_two().ilog2() as usize] += 1;
        self.sum = self.sum.saturating_add(value);
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// Each bucket's upper bound, if it has one, and its count.
    pub fn buckets(&self) -> impl Iterator<Item = (Option<u64>, u64)> {
        let bounds = (0..).map(|index| (index < BOUNDS).then(|| FIRST << index));
        bounds.zip(self.counts)
    }

    pub fn plus(self, other: &Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    /// The values observed since `earlier`.
    pub fn since(self, earlier: &Self) -> Self {
        match self.count() < earlier.count() {
            // The histogram has been reset since `earlier`.
            true => self,
            false => self.combine(earlier, u64::saturating_sub),
        }
    }

    fn combine(self, other: &Self, with: fn(u64, u64) -> u64) -> Self {
        Self {
            sum: with(self.sum, other.sum),
            counts: std::array::from_fn(|index| with(self.counts[index], other.counts[index])),
        }
    }

    /// An estimate that takes each bucket to be evenly filled, as Prometheus does.
    pub fn quantile(&self, share: f64) -> Option<f64> {
        let (mut rank, mut lower) = (share * self.count() as f64, 0.0);
        for (bound, count) in self.buckets() {
            let (upper, count) = (bound.map_or(lower, |it| it as f64), count as f64);
            if count > 0.0 && rank <= count {
                return Some(lower + (upper - lower) * rank / count);
            }
            (rank, lower) = (rank - count, upper);
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(values: impl IntoIterator<Item = u64>) -> Histogram<10> {
        let mut histogram = Histogram::default();
        values.into_iter().for_each(|it| histogram.observe(it));
        histogram
    }

    #[test]
    fn a_value_is_under_the_least_bound_that_it_does_not_pass() {
        let last = 10 << (BOUNDS - 1);
        let cases = [
            (0, 10),
            (10, 10),
            (11, 20),
            (40, 40),
            (41, 80),
            (last, last),
        ];
        let beyond = [(last + 1, None), (u64::MAX, None)];
        for (value, bound) in cases.map(|(a, b)| (a, Some(b))).into_iter().chain(beyond) {
            assert_eq!(of([value]).buckets().find(|it| it.1 > 0), Some((bound, 1)));
        }
    }

    #[test]
    fn quantiles_of_an_even_spread_are_exact() {
        let histogram = of(1..=160);
        assert_eq!(
            [0.25, 0.75].map(|it| histogram.quantile(it)),
            [Some(40.0), Some(120.0)]
        );
        assert_eq!(of([]).quantile(0.5), None);
    }

    #[test]
    fn a_gain_survives_a_new_beginning() {
        assert_eq!(of([1, 50, 900]).since(&of([1, 50])), of([900]));
        assert_eq!(of([900]).since(&of([1, 50])), of([900]));
    }
}
