//! How each function's events have fared, for metrics.

use std::collections::BTreeMap;

use fcfaas_model::catalog::Name;

use super::Events;

#[derive(Debug, Clone, Copy, Default)]
pub struct EventTally {
    /// Events that wait or run now.
    pub waiting: u64,
    /// Events that have failed for good, and are kept until they are retried or discarded.
    pub kept: u64,
    /// Events that the function has failed for good, since the daemon started.
    pub failures: u64,
    /// Attempts to deliver an outcome that have failed, since the daemon started.
    pub failed_deliveries: u64,
}

impl Events {
    /// A tally for each function that has events on this host, or has had one fail.
    pub fn tallies(&self) -> BTreeMap<Name, EventTally> {
        let mut all = BTreeMap::from_iter(self.tallies.lock().clone());
        for (function, schedule) in &self.schedules.lock().by_function {
            let tally = all.entry(function.clone()).or_default();
            tally.kept = schedule.failed.len() as u64;
            tally.waiting = (schedule.len() as u64).saturating_sub(tally.kept);
        }
        all
    }

    pub(crate) fn tally(&self, function: &Name, count: impl FnOnce(&mut EventTally)) {
        count(self.tallies.lock().entry(function.clone()).or_default());
    }

    pub(crate) fn forget_tally(&self, function: &Name) {
        self.tallies.lock().remove(function);
    }
}
