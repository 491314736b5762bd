//! One deployment's metrics: latencies, rewinds and failures.

use std::collections::BTreeMap;
use std::time::Duration;

use fcfaas_model::start::StartKind;
use fcfaas_model::{Error, ErrorKind};
use fcfaas_protocol::RewindReport;
use serde::{Deserialize, Serialize};

use crate::answer::Answer;
use crate::histogram::Histogram;

/// In microseconds, up to 17 minutes.
pub type Latency = Histogram<125>;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Meters {
    /// From a request's arrival at its queue to its answer.
    pub latency_us: BTreeMap<StartKind, Latency>,
    pub rewind_us: Histogram<25>,
    pub rewind_pages: Histogram<1>,
    pub failures: BTreeMap<Failure, u64>,
}

/// Why a request had no result.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Failure {
    /// The function's or the workflow's own error.
    Function,
    /// A queue, the reserved concurrency or the memory budget was full.
    Throttled,
    Host,
}

impl Failure {
    pub const ALL: [Self; 3] = [Self::Function, Self::Throttled, Self::Host];

    pub fn of(outcome: Result<&Answer, &Error>) -> Option<Self> {
        match outcome {
            Ok(answer) => answer.failed.then_some(Self::Function),
            Err(error) => Some(match error.kind {
                ErrorKind::InitFailed(_) | ErrorKind::Rejected => Self::Function,
                ErrorKind::Throttled(_) => Self::Throttled,
                _ => Self::Host,
            }),
        }
    }
}

impl Meters {
    pub fn count_answer(&mut self, start: StartKind, took: Duration) {
        self.latency_us
            .entry(start)
            .or_default()
            .observe(micros(took));
    }

    pub fn count_failure(&mut self, failure: Failure) {
        *self.failures.entry(failure).or_default() += 1;
    }

    pub fn count_rewind(&mut self, report: &RewindReport) {
        self.rewind_us.observe(micros(report.duration));
        self.rewind_pages.observe(report.pages);
    }

    /// How many requests were answered after each kind of start.
    pub fn starts(&self) -> BTreeMap<StartKind, u64> {
        let all = self.latency_us.iter();
        all.map(|(&start, it)| (start, it.count())).collect()
    }

    /// The latency over all kinds of start.
    pub fn latency(&self) -> Latency {
        self.latency_us
            .values()
            .fold(Latency::default(), Latency::plus)
    }
}

pub fn micros(duration: Duration) -> u64 {
    duration.as_micros().try_into().unwrap_or(u64::MAX)
}
