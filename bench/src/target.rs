//! A ratio, and the limit that it should keep to.

use serde::{Deserialize, Deserializer, Serialize};

use crate::stats::{median_interval, paired_ratio};

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Bound {
    AtMost(f64),
    AtLeast(f64),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Target {
    pub measure: String,
    /// The method that tracked written pages, if it affects the figure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tracker: Option<String>,
    #[serde(deserialize_with = "number_or_null")]
    pub ratio: f64,
    /// The ratio's 95% confidence interval, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interval: Option<[f64; 2]>,
    #[serde(flatten)]
    pub bound: Bound,
    pub met: bool,
}

impl Target {
    /// Compares `ratio` with `bound`. A ratio of NaN misses the target.
    pub fn new(measure: impl Into<String>, ratio: f64, bound: Bound) -> Self {
        Self {
            measure: measure.into(),
            tracker: None,
            interval: None,
            ratio,
            bound,
            met: match bound {
                Bound::AtMost(limit) => ratio <= limit,
                Bound::AtLeast(limit) => ratio >= limit,
            },
        }
    }

    pub fn at_most(measure: impl Into<String>, ratio: f64, limit: f64) -> Self {
        Self::new(measure, ratio, Bound::AtMost(limit))
    }

    /// Judges the median ratio of samples that were taken in pairs.
    pub fn paired(measure: impl Into<String>, left: &[f64], right: &[f64], at_most: f64) -> Self {
        let ratios = left.iter().zip(right).map(|(a, b)| a / b);
        Self {
            interval: median_interval(ratios).filter(|it| it[1].is_finite()),
            ..Self::at_most(measure, paired_ratio(left, right), at_most)
        }
    }

    pub fn tracked(measure: impl Into<String>, tracker: &str, ratio: f64, at_most: f64) -> Self {
        Self {
            tracker: Some(tracker.to_owned()),
            ..Self::at_most(measure, ratio, at_most)
        }
    }
}

/// Reads `null` as NaN. A ratio with a denominator of zero is written as `null`.
fn number_or_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or(f64::NAN))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_met_only_on_its_side_of_the_bound() {
        let met = |ratio, bound| Target::new("", ratio, bound).met;
        assert!(met(0.5, Bound::AtMost(0.5)) && !met(0.6, Bound::AtMost(0.5)));
        assert!(met(31.0, Bound::AtLeast(30.0)) && !met(29.0, Bound::AtLeast(30.0)));
        assert!(!met(f64::NAN, Bound::AtMost(1.0)) && !met(f64::NAN, Bound::AtLeast(1.0)));
    }

    #[test]
    fn a_ratio_to_zero_can_be_read_again() {
        let written = serde_json::to_string(&Target::new("", f64::INFINITY, Bound::AtMost(1.0)));
        let read: Target = serde_json::from_str(&written.unwrap()).unwrap();
        assert!(read.ratio.is_nan() && !read.met);
    }
}
