//! Every strategy at several budgets, and the verdict.

use std::thread;

use anyhow::Result;
use serde::Serialize;

use super::outcome::Kind;
use super::simulator::{Run, Scenario, Strategy};
use crate::interruption;
use crate::target::Target;
use crate::threads::map_on_threads;

/// The verdict uses the budget at which fixed keep-alive boots for this percentage of requests.
pub(super) const COLD_PERCENT: f64 = 5.0;
/// The budgets to try, in percent of the verdict's budget.
const BUDGET_PERCENTS: [u64; 5] = [80, 100, 115, 140, 200];
/// A budget larger than any host's memory.
pub(super) const MOST_MIB: u64 = 1 << 30;

#[derive(Serialize)]
pub(super) struct Sweep {
    /// `None` if the budgets were given, or if none brings fixed keep-alive to `COLD_PERCENT`.
    pub verdict_budget_mib: Option<u64>,
    /// The runs, ordered by budget and then by strategy.
    pub runs: Vec<Run>,
    pub targets: Vec<Target>,
}

impl Sweep {
    /// Runs every strategy at each budget. By default, the budgets lie around the verdict's.
    pub fn run(scenario: &Scenario, budgets: &[u64]) -> Result<Self> {
        let mut budgets = budgets.to_vec();
        let mut verdict_budget_mib = None;
        if budgets.is_empty() {
            let ample = scenario.run(Strategy::FixedKeepAlive, MOST_MIB);
            #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss)]
            let peak = ample.peak_mib.ceil() as u64;
            verdict_budget_mib =
                (cold_percent(&ample) <= COLD_PERCENT).then(|| verdict_budget(scenario, peak));
            let middle = verdict_budget_mib.unwrap_or(peak / 2);
            budgets.extend(BUDGET_PERCENTS.map(|percent| middle * percent / 100));
        }
        budgets.sort_unstable();
        budgets.dedup();
        let runs = run_all(scenario, &budgets)?;
        let is_judged = |it: &&Run| Some(it.budget_mib) == verdict_budget_mib;
        Ok(Self {
            verdict_budget_mib,
            targets: judge(&Vec::from_iter(runs.iter().filter(is_judged))),
            runs,
        })
    }
}

/// The percentage of requests that booted a VM or were refused.
pub(super) fn cold_percent(run: &Run) -> f64 {
    run.outcome.percent(Kind::Boot) + run.outcome.percent(Kind::Refused)
}

/// Bisects for the budget at which fixed keep-alive comes nearest to `COLD_PERCENT`. Boots
/// hold memory, which causes more boots, so the share can leap between two close budgets.
fn verdict_budget(scenario: &Scenario, mut enough: u64) -> u64 {
    let mut too_little = 0;
    let mut nearest = (f64::INFINITY, enough);
    while enough - too_little > (enough / 1000).max(1) {
        let middle = u64::midpoint(too_little, enough);
        let excess = cold_percent(&scenario.run(Strategy::FixedKeepAlive, middle)) - COLD_PERCENT;
        if excess.abs() <= nearest.0 {
            nearest = (excess.abs(), middle);
        }
        match excess > 0.0 {
            true => too_little = middle,
            false => enough = middle,
        }
    }
    nearest.1
}

fn run_all(scenario: &Scenario, budgets: &[u64]) -> Result<Vec<Run>> {
    let jobs_at = |&budget: &u64| Strategy::ALL.map(|it| (it, budget));
    let jobs = budgets.iter().flat_map(jobs_at);
    let threads = thread::available_parallelism()?.get();
    map_on_threads(threads, &Vec::from_iter(jobs), |&(strategy, budget)| {
        interruption::check().map(|()| scenario.run(strategy, budget))
    })
}

fn judge(runs: &[&Run]) -> Vec<Target> {
    let [fixed, _, snapshots, fcfaas] = runs else {
        return Vec::new();
    };
    let (ours, theirs) = (&fcfaas.outcome, &snapshots.outcome);
    // The target is strictly below 1, so a tie misses.
    let lower = 1.0f64.next_down();
    let boots = fcfaas.boots as f64 / fixed.boots as f64;
    let latency = ours.latency_ms.p99 / theirs.latency_ms.p99;
    let delay = ours.delay_ms.p99 / theirs.delay_ms.p99;
    vec![
        Target::at_most("Boots, to fixed keep-alive's", boots, 0.2),
        Target::at_most(
            "p99 latency, to that of snapshots without dedup",
            latency,
            lower,
        ),
        Target::at_most("The same without the handlers' own time", delay, lower),
    ]
}
