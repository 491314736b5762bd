//! Summaries of samples.

use std::time::Duration;

pub(crate) fn micros(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e6
}

pub(crate) fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

pub(crate) fn mib(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

/// The median, or NaN if there are no samples.
pub(crate) fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    let mut sorted: Vec<_> = samples.into_iter().collect();
    sorted.sort_by(f64::total_cmp);
    match sorted.len() {
        0 => f64::NAN,
        count => f64::midpoint(sorted[(count - 1) / 2], sorted[count / 2]),
    }
}

/// The smallest sample that `percent` percent of the samples do not exceed.
pub(crate) fn percentile(samples: &[f64], percent: usize) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    quantile(&sorted, 10 * percent)
}

/// Like [`percentile`], in thousandths and for samples that are already sorted.
pub(crate) fn quantile(sorted: &[f64], thousandths: usize) -> f64 {
    let rank = (sorted.len() * thousandths).div_ceil(1000);
    *sorted.get(rank.saturating_sub(1)).unwrap_or(&f64::NAN)
}

/// How far `after` lies above `before`, by Hodges and Lehmann, and its 95% confidence interval if
/// there are enough samples for one. It assumes no distribution.
pub(crate) fn shift(before: &[f64], after: &[f64]) -> Option<(f64, Option<[f64; 2]>)> {
    // Every pair is compared, so long series are thinned.
    let thinned =
        |all: &[f64]| Vec::from_iter(all.iter().copied().step_by(all.len().div_ceil(1000).max(1)));
    let (before, after) = (thinned(before), thinned(after));
    let rises_from = |old: f64| after.iter().map(move |new| new - old);
    let mut differences = Vec::from_iter(before.iter().copied().flat_map(rises_from));
    differences.sort_by(f64::total_cmp);
    let (pairs, both) = (differences.len(), before.len() + after.len());
    // The critical value of the Mann-Whitney statistic, by its normal approximation.
    let outside = pairs as f64 / 2.0 - 1.96 * (pairs as f64 * (both + 1) as f64 / 12.0).sqrt();
    let rank = (1..pairs).take_while(|&it| it as f64 <= outside).last();
    let interval = rank.map(|rank| [differences[rank - 1], differences[pairs - rank]]);
    (pairs > 0).then(|| (median(differences), interval))
}

/// The median of `compare` over samples that were taken in pairs, which cancels drift.
pub(crate) fn paired(left: &[f64], right: &[f64], compare: fn(f64, f64) -> f64) -> f64 {
    median(left.iter().zip(right).map(|(&a, &b)| compare(a, b)))
}

pub(crate) fn paired_ratio(left: &[f64], right: &[f64]) -> f64 {
    paired(left, right, |a, b| a / b)
}

/// The 95% confidence interval of a median, if there are enough samples. It assumes no distribution.
pub(crate) fn median_interval(samples: impl IntoIterator<Item = f64>) -> Option<[f64; 2]> {
    let mut sorted: Vec<_> = samples.into_iter().collect();
    sorted.sort_by(f64::total_cmp);
    let count = sorted.len();
    // The chance that at most `rank` samples lie below the median, by the binomial distribution.
    let (mut log_chance, mut total) = (count as f64 * 0.5_f64.ln(), 0.0);
    let is_outside = |&rank: &usize| {
        total += log_chance.exp();
        log_chance += ((count - rank) as f64 / (rank + 1) as f64).ln();
        total <= 0.025
    };
    let rank = (0..count).take_while(is_outside).last()?;
    Some([sorted[rank], sorted[count - 1 - rank]])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_median_ignores_order_and_outliers() {
        assert_eq!(median([900.0, 1.0, 2.0]), 2.0);
        assert_eq!(median([4.0, 900.0, 1.0, 2.0]), 3.0);
        assert!(median([]).is_nan());
    }

    #[test]
    fn a_medians_interval_has_the_ranks_of_the_sign_test() {
        let of = |count: u32| median_interval((1..=count).rev().map(f64::from));
        let expected = [
            None,
            Some([1.0, 6.0]),
            Some([4.0, 12.0]),
            Some([40.0, 61.0]),
        ];
        assert_eq!([5, 6, 15, 100].map(of), expected);
    }

    #[test]
    fn a_percentile_is_one_of_the_samples() {
        let samples = Vec::from_iter((1..=200).rev().map(f64::from));
        assert_eq!([50, 99].map(|it| percentile(&samples, it)), [100.0, 198.0]);
        assert_eq!(percentile(&[1.0, 3.0, 2.0], 99), 3.0);
    }

    #[test]
    fn an_interval_needs_four_samples_of_each() {
        let (before, after) = ([1.0, 2.0, 3.0, 4.0], [11.0, 12.0, 13.0, 14.0]);
        assert_eq!(shift(&before, &after), Some((10.0, Some([7.0, 13.0]))));
        assert_eq!(shift(&before[..3], &after[..3]), Some((10.0, None)));
        assert_eq!(shift(&before, &[]), None);
    }

    #[test]
    fn an_interval_covers_the_true_shift_nineteen_times_in_twenty() {
        let mut rng = fastrand::Rng::with_seed(1);
        for count in [4, 7, 30] {
            let mut skewed = |by| Vec::from_iter((0..count).map(|_| by - rng.f64().ln()));
            let intervals = (0..1000).filter_map(|_| shift(&skewed(0.0), &skewed(2.0))?.1);
            let covering = intervals
                .filter(|[low, high]| (low..=high).contains(&&2.0))
                .count();
            assert!((930..990).contains(&covering), "{covering} with {count}");
        }
    }
}
