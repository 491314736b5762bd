//! Summaries of samples.

use std::time::Duration;

pub(crate) fn micros(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e6
}

pub(crate) fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

/// Not a number if there are no samples.
pub(crate) fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    let mut sorted: Vec<_> = samples.into_iter().collect();
    sorted.sort_by(f64::total_cmp);
    match sorted.len() {
        0 => f64::NAN,
        count => f64::midpoint(sorted[(count - 1) / 2], sorted[count / 2]),
    }
}

/// The median of `compare` over samples that were taken in pairs, which cancels drift.
pub(crate) fn paired(left: &[f64], right: &[f64], compare: fn(f64, f64) -> f64) -> f64 {
    median(left.iter().zip(right).map(|(&a, &b)| compare(a, b)))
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
}
