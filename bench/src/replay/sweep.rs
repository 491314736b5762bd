//! Every strategy at several budgets, and the verdict.

use std::thread;

use anyhow::Result;
use serde::Serialize;

use super::outcome::Kind;
use super::simulator::{Run, Scenario, Strategy};
use crate::interruption;
use crate::target::Target;
use crate::threads::map_on_threads;

/// A rival is judged at the budget where it starts this percentage of requests its slowest way.
pub(super) const COLD_PERCENT: f64 = 5.0;
/// The budgets to try, in percent of that at which snapshots without dedup are judged.
const BUDGET_PERCENTS: [u64; 7] = [100, 125, 160, 200, 250, 320, 640];
/// A budget larger than any host's memory.
pub(super) const MOST_MIB: u64 = 1 << 30;
/// A search for a budget ends within this fraction of it.
const PRECISION_DIVISOR: u64 = 50;

#[derive(Serialize)]
pub(super) struct Sweep {
    /// `None` if the budgets were given, or if no budget brings the rivals to `COLD_PERCENT`.
    pub verdict: Option<Verdict>,
    /// The runs, ordered by budget and then by strategy.
    pub runs: Vec<Run>,
    pub targets: Vec<Target>,
}

/// The budgets that the targets are judged at.
#[derive(Debug, Clone, Copy, Serialize)]
pub(super) struct Verdict {
    /// Fixed keep-alive boots for `COLD_PERCENT` of requests.
    pub fixed_mib: u64,
    /// Snapshots without dedup start `COLD_PERCENT` from disk.
    pub snapshots_mib: u64,
    /// The least with which fcfaas has the p99 delay that fixed keep-alive has in `fixed_mib`, and
    /// refuses no more requests.
    pub matching_mib: u64,
}

impl Sweep {
    pub fn run(scenario: &Scenario, budgets: &[u64]) -> Result<Self> {
        let (mut budgets, mut verdict) = (budgets.to_vec(), None);
        if budgets.is_empty() {
            let ample = scenario.run(Strategy::FixedKeepAlive, MOST_MIB);
            #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss)]
            let peak = ample.peak_mib.ceil() as u64;
            verdict = (cold_percent(&ample) <= COLD_PERCENT)
                .then(|| Verdict::find(scenario, peak))
                .transpose()?;
            let least = verdict.map_or(peak / 8, |it| it.snapshots_mib);
            budgets.extend(BUDGET_PERCENTS.map(|percent| least * percent / 100));
            budgets.extend(verdict.map(|it| it.fixed_mib));
        }
        budgets.sort_unstable();
        budgets.dedup();
        let jobs_at = |&budget: &u64| Strategy::ALL.map(|it| (it, budget));
        let jobs = Vec::from_iter(budgets.iter().flat_map(jobs_at));
        let runs = map_on_threads(
            thread::available_parallelism()?.get(),
            &jobs,
            |&(strategy, budget)| interruption::check().map(|()| scenario.run(strategy, budget)),
        )?;
        Ok(Self {
            targets: verdict.and_then(|it| it.judge(&runs)).unwrap_or_default(),
            verdict,
            runs,
        })
    }
}

/// The percentage of requests that booted a VM, were read from disk or were refused.
pub(super) fn cold_percent(run: &Run) -> f64 {
    let kinds = [Kind::Boot, Kind::Disk, Kind::Refused];
    kinds.into_iter().map(|it| run.outcome.percent(it)).sum()
}

/// Bisects for the least budget with which `strategy` does well enough.
fn least_budget(
    scenario: &Scenario,
    strategy: Strategy,
    mut enough: u64,
    is_good: impl Fn(&Run) -> bool,
) -> Result<u64> {
    let mut too_little = 0;
    while enough - too_little > (enough / PRECISION_DIVISOR).max(1) {
        interruption::check()?;
        let middle = u64::midpoint(too_little, enough);
        match is_good(&scenario.run(strategy, middle)) {
            true => enough = middle,
            false => too_little = middle,
        }
    }
    Ok(enough)
}

impl Verdict {
    fn find(scenario: &Scenario, ample_mib: u64) -> Result<Self> {
        let rivals = [Strategy::FixedKeepAlive, Strategy::Snapshots];
        let budgets = map_on_threads(rivals.len(), &rivals, |&rival| {
            least_budget(scenario, rival, ample_mib, |it| {
                cold_percent(it) <= COLD_PERCENT
            })
        })?;
        let fixed = scenario.run(Strategy::FixedKeepAlive, budgets[0]).outcome;
        let matching_mib = least_budget(
            scenario,
            Strategy::Fcfaas,
            ample_mib,
            |Run { outcome, .. }| {
                outcome.delay_ms.p99 <= fixed.delay_ms.p99
                    && outcome.percent(Kind::Refused) <= fixed.percent(Kind::Refused)
            },
        )?;
        Ok(Self {
            fixed_mib: budgets[0],
            snapshots_mib: budgets[1],
            matching_mib,
        })
    }

    fn judge(self, runs: &[Run]) -> Option<Vec<Target>> {
        let find = |strategy, mib| {
            runs.iter()
                .find(|it| (it.strategy, it.budget_mib) == (strategy, mib))
        };
        let delay_ratio = |mib| {
            let p99 = |strategy| Some(find(strategy, mib)?.outcome.delay_ms.p99);
            Some(p99(Strategy::Fcfaas)? / p99(Strategy::Snapshots)?)
        };
        let boots = |strategy| Some(find(strategy, self.fixed_mib)?.boots as f64);
        let worst = runs
            .iter()
            .filter_map(|it| delay_ratio(it.budget_mib))
            .fold(0.0, f64::max);
        let memory = self.matching_mib as f64 / self.fixed_mib as f64;
        Some(vec![
            Target::at_most(
                "Boots, to fixed keep-alive's",
                boots(Strategy::Fcfaas)? / boots(Strategy::FixedKeepAlive)?,
                0.2,
            ),
            Target::at_most(
                "p99 delay, to that of snapshots without dedup: the worst budget",
                worst,
                1.05,
            ),
            Target::at_most(
                "The same, where that rival starts 5% from disk",
                delay_ratio(self.snapshots_mib)?,
                0.3,
            ),
            Target::at_most(
                "Memory for fixed keep-alive's p99 delay, to its own",
                memory,
                0.1,
            ),
        ])
    }
}
