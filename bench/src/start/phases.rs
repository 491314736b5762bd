//! A start's time by phase, and how much of it is the orchestrator's.

use crate::client::Phases;
use crate::findings::Chart;
use crate::stats::median;

pub(super) const OWN: &str = "The phases with a star are the orchestrator's own. The others are the VMM's with its jailer, the guest's and the function's.";

/// The name for the part of the client's time that is outside the daemon's phases.
const REST: &str = "http";
/// The phases in order, each with whether its time is the orchestrator's own.
const PHASES: [(&str, bool); 12] = [
    ("queue", true),
    ("prepare", true),
    ("vmm", false),
    ("load", false),
    ("pages", true),
    ("resume", false),
    ("boot", false),
    ("init", false),
    ("connect", true),
    ("guest", false),
    ("handler", false),
    (REST, true),
];

pub(crate) struct Sample {
    pub millis: f64,
    pub phases: Phases,
}

impl Sample {
    /// `millis` is the client's time, and `phases` are the daemon's.
    pub fn over_http(millis: f64, mut phases: Phases) -> Self {
        let rest = millis - phases.values().sum::<f64>();
        phases.insert(REST.to_owned(), rest.max(0.0));
        Self { millis, phases }
    }

    pub fn of(phases: Phases) -> Self {
        Self {
            millis: phases.values().sum(),
            phases,
        }
    }
}

/// The median share of a start's time that is spent in the orchestrator's own phases.
pub(super) fn own_share(samples: &[Sample]) -> f64 {
    let share = |sample: &Sample| {
        let own = PHASES.iter().filter(|it| it.1);
        own.filter_map(|it| sample.phases.get(it.0)).sum::<f64>() / sample.millis
    };
    median(samples.iter().map(share))
}

pub(super) fn chart_phases<'a>(
    id: &str,
    title: &str,
    groups: impl Iterator<Item = (&'a str, &'a [Sample])> + Clone,
) -> Chart {
    let mut chart = Chart::shares(id, title, "ms");
    // Go phase by phase, because a chart orders its labels by first appearance.
    for (phase, is_own) in PHASES {
        let label = phase.to_owned() + if is_own { "*" } else { "" };
        for (group, samples) in groups.clone() {
            let times = samples.iter().map(|it| it.phases.get(phase).copied());
            if times.clone().any(|it| it.is_some()) {
                chart.add(group, &label, times.map(Option::unwrap_or_default));
            }
        }
    }
    chart
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_daemon_does_not_account_for_is_its_own() {
        let phases = [("prepare", 1.0), ("vmm", 6.0), ("handler", 1.0)];
        let sample = Sample::over_http(10.0, phases.map(|(name, ms)| (name.to_owned(), ms)).into());
        assert_eq!(own_share(&[sample]), 0.3);
    }
}
