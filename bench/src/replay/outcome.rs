//! Summarises the starts and latencies of a run's requests.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use crate::stats::quantile;

/// How a request started.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    Warm,
    Pooled,
    Clone,
    /// From patches, of an instance or of a snapshot.
    Wake,
    /// From a snapshot on disk.
    Disk,
    Boot,
    /// The request waited too long for memory.
    Refused,
}

impl Kind {
    pub const ALL: [Self; 7] = [
        Self::Warm,
        Self::Pooled,
        Self::Clone,
        Self::Wake,
        Self::Disk,
        Self::Boot,
        Self::Refused,
    ];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Served {
    pub kind: Kind,
    /// The latency without the handler: the wait for memory, the start and the round trip.
    pub delay: Duration,
    pub duration: Duration,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub(super) struct Outcome {
    pub requests: usize,
    pub starts: BTreeMap<Kind, usize>,
    pub delay_ms: Spread,
    /// Delay and handler together. A refused request counts as if it had then run.
    pub latency_ms: Spread,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub(super) struct Spread {
    pub mean: f64,
    pub p50: f64,
    pub p99: f64,
    pub p99_9: f64,
}

impl Outcome {
    pub fn of(served: &[Served]) -> Self {
        let count = |kind| (kind, served.iter().filter(|it| it.kind == kind).count());
        Self {
            requests: served.len(),
            starts: Kind::ALL.map(count).into(),
            delay_ms: Spread::of(served.iter().map(|it| it.delay)),
            latency_ms: Spread::of(served.iter().map(|it| it.delay + it.duration)),
        }
    }

    pub fn percent(&self, kind: Kind) -> f64 {
        100.0 * self.starts[&kind] as f64 / self.requests as f64
    }

    /// The percentage of requests that found no warm instance, or were refused.
    pub fn slow_percent(&self) -> f64 {
        100.0 - self.percent(Kind::Warm)
    }
}

impl Spread {
    fn of(times: impl Iterator<Item = Duration>) -> Self {
        let mut sorted: Vec<f64> = times.map(|it| it.as_secs_f64() * 1e3).collect();
        sorted.sort_unstable_by(f64::total_cmp);
        let at = |thousandths| quantile(&sorted, thousandths);
        Self {
            mean: sorted.iter().sum::<f64>() / sorted.len() as f64,
            p50: at(500),
            p99: at(990),
            p99_9: at(999),
        }
    }
}
