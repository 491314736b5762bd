//! One workload in several modes, which take turns on the same events.

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::function::{Function, Mode, seeds};
use super::workloads::{Weight, Workload};
use super::{Testbed, turns};
use crate::client::Instance;
use crate::stats::{median, paired, paired_ratio};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Pace {
    /// Each request follows the last response at once, and so waits for the isolation.
    BackToBack,
    /// Each request finds its instance ready.
    Idle,
}

#[derive(Debug, Serialize)]
pub(super) struct Comparison {
    pub workload: &'static str,
    pub tracker: String,
    /// One series for each mode. Plain reuse comes first.
    pub series: Vec<Series>,
}

#[derive(Debug, Serialize)]
pub(super) struct Series {
    pub mode: Mode,
    /// The mean time of a request, in each round.
    pub micros: Vec<f64>,
    /// The instance's status after each round.
    pub instance: Vec<Instance>,
}

impl Comparison {
    /// `modes` begins with plain reuse, whose answers the others must match.
    pub fn measure(
        testbed: &Testbed,
        workload: &Workload,
        modes: &[Mode],
        pace: Pace,
    ) -> Result<Self> {
        eprintln!("  comparing on {}", workload.name);
        let emulated_rounds = if testbed.is_quick { 5 } else { 31 };
        // A light workload's turn is long enough to include periodic work that only a few requests
        // pay for.
        let (rounds, turn) = match (pace, workload.weight) {
            (Pace::Idle, _) => (testbed.count([60, 9, 4]), 1),
            (_, Weight::Light) => (
                testbed.count([31, 5, emulated_rounds]),
                testbed.count([128, 128, 8]),
            ),
            (_, Weight::Medium) => (testbed.count([11, 4, 4]), testbed.count([32, 8, 4])),
            (_, Weight::Heavy) => (testbed.count([11, 4, 4]), testbed.count([6, 4, 2])),
        };
        let zip = workload.zip()?;
        let modes = modes.iter().filter(|mode| mode.can_run(workload));
        let functions = modes.map(|&mode| Function::deploy(testbed, workload, &zip, mode, false));
        let mut functions = functions.collect::<Result<Vec<_>>>()?;
        let series = functions.iter().map(|it| Series {
            mode: it.mode,
            micros: Vec::new(),
            instance: Vec::new(),
        });
        let mut series: Vec<_> = series.collect();

        let mut seeds = seeds();
        // Round 0 starts the instances, and is not counted.
        for (round, order) in (0..=rounds).zip(turns::orders(functions.len())) {
            let seeds: Vec<_> = seeds.by_ref().take(turn as usize).collect();
            let mut answers = vec![Vec::new(); functions.len()];
            for index in order {
                let function = &mut functions[index];
                // A restart is so much slower that a few samples are enough.
                let seeds = match function.mode {
                    Mode::Restart if round > testbed.count([3, 1, 1]) => continue,
                    Mode::Restart => &seeds[..1],
                    _ => &seeds,
                };
                let time;
                (answers[index], time) = take_turn(function, seeds).context(workload.name)?;
                let instance = function.settle().context(workload.name)?;
                if round > 0 {
                    series[index].micros.push(time);
                    series[index].instance.extend(instance);
                }
            }
            for (function, own) in functions.iter().zip(&answers) {
                let (name, mode) = (workload.name, function.mode);
                ensure!(
                    answers[0].starts_with(own),
                    "{name} gave a wrong answer under {mode:?}"
                );
            }
        }
        Ok(Self {
            workload: workload.name,
            tracker: functions[0].tracker()?,
            series,
        })
    }

    pub fn series(&self, mode: Mode) -> Option<&Series> {
        self.series.iter().find(|series| series.mode == mode)
    }

    pub fn reuse_micros(&self) -> f64 {
        median(self.series[0].micros.iter().copied())
    }

    /// The microseconds that `mode` adds to plain reuse.
    pub fn added(&self, mode: Mode) -> Option<f64> {
        let (own, reuse) = (self.series(mode)?, &self.series[0]);
        Some(paired(&own.micros, &reuse.micros, |a, b| a - b))
    }

    /// The time under `mode`, as a multiple of plain reuse's.
    pub fn relative(&self, mode: Mode) -> Option<f64> {
        let (own, reuse) = (self.series(mode)?, &self.series[0]);
        Some(paired_ratio(&own.micros, &reuse.micros))
    }
}

/// Returns the answers, and the mean microseconds of a request.
pub(super) fn take_turn(function: &mut Function<'_>, seeds: &[u64]) -> Result<(Vec<i64>, f64)> {
    turns::take(seeds, |&seed| Ok(function.call(seed)?.answer))
}
