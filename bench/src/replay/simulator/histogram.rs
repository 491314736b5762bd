//! The hybrid histogram policy of Shahrad et al., "Serverless in the Wild" (ATC 2020).
//!
//! It lacks their time-series forecast for functions whose idle times mostly exceed the
//! histogram's four hours. Those get the standard keep-alive.

use std::ops::Range;
use std::time::Duration;

const BINS: usize = 240;
const BIN: Duration = Duration::from_secs(60);
const FEWEST_SAMPLES: u32 = 10;
/// If the bins' coefficient of variation is below this, they are taken to show no pattern.
const LEAST_VARIATION: f64 = 2.0;
const MARGIN: f64 = 0.1;

/// One function's idle times.
pub(super) struct Histogram {
    bins: [u32; BINS],
    beyond: u32,
    /// The range of idle times during which the function should have an instance loaded.
    pub window: Range<Duration>,
}

impl Histogram {
    pub fn new() -> Self {
        Self {
            bins: [0; BINS],
            beyond: 0,
            window: standard_window(),
        }
    }

    pub fn record(&mut self, idle: Duration) {
        let bin = usize::try_from(idle.as_secs() / BIN.as_secs()).ok();
        *bin.and_then(|bin| self.bins.get_mut(bin))
            .unwrap_or(&mut self.beyond) += 1;
        self.window = self.learnt_window().unwrap_or_else(standard_window);
    }

    fn learnt_window(&self) -> Option<Range<Duration>> {
        let count: u32 = self.bins.iter().sum();
        let mean = f64::from(count) / BINS as f64;
        let squares: f64 = self.bins.iter().map(|&it| f64::from(it).powi(2)).sum();
        let variation = (squares / BINS as f64 - mean * mean).sqrt() / mean;
        if count < FEWEST_SAMPLES || self.beyond > count || variation < LEAST_VARIATION {
            return None;
        }
        let bins_before = |share: f64| {
            let mut seen = 0;
            let before = self.bins.iter().take_while(|&&it| {
                seen += it;
                f64::from(seen) < share * f64::from(count)
            });
            before.count() as f64
        };
        let (head, tail) = (bins_before(0.05), bins_before(0.99) + 1.0);
        Some(BIN.mul_f64(head * (1.0 - MARGIN))..BIN.mul_f64(tail * (1.0 + MARGIN)))
    }
}

fn standard_window() -> Range<Duration> {
    Duration::ZERO..BIN.mul_f64(BINS as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn window(minutes: impl Iterator<Item = u64>) -> Range<u64> {
        let mut histogram = Histogram::new();
        minutes.for_each(|it| histogram.record(Duration::from_secs(60 * it + 30)));
        histogram.window.start.as_secs()..histogram.window.end.as_secs()
    }

    #[test]
    fn only_a_pattern_narrows_the_window() {
        assert_eq!(window([20; 12].into_iter()), 1080..1386);
        assert_eq!(window([20; 3].into_iter()), 0..14400);
        assert_eq!(window(0..200), 0..14400);
    }
}
