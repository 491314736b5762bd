//! Page faults in the first request after the checkpoint, and in steady ones.
//!
//! The kernel does not say which faults tracking caused, so all of them count.

use anyhow::{Context, Result};
use serde::Serialize;

use super::Testbed;
use super::function::{Function, Mode, seeds};
use super::workloads::{PYTHON_NOOP, Workload};

#[derive(Debug, Serialize)]
pub(super) struct Faults {
    pub workload: &'static str,
    pub tracker: String,
    /// The running count after each request.
    pub rewind: Vec<u32>,
    pub groundhog: Vec<u32>,
}

/// Whether the workload allocates no new memory, so that its faults are caused by tracking.
pub(super) fn suits(workload: &Workload) -> bool {
    [PYTHON_NOOP, "aes"].contains(&workload.name)
}

pub(super) fn measure(testbed: &Testbed, workload: &Workload) -> Result<Faults> {
    eprintln!("  counting the faults of {}", workload.name);
    let zip = workload.zip()?;
    let count = |mode, requests: u32| -> Result<_> {
        let mut function = Function::deploy(testbed, workload, &zip, mode, true)?;
        let seeds = seeds().take(1 + requests as usize);
        let counts = seeds.map(|seed| function.call(seed)?.faults.context("no count of faults"));
        Ok((counts.collect::<Result<_>>()?, function.tracker()?))
    };
    // Enough requests that the pages are write-protected again during the run.
    let (rewind, tracker) = count(Mode::Rewind, testbed.count([256, 130, 130]))?;
    let (groundhog, _) = count(Mode::Groundhog, 10)?;
    Ok(Faults {
        workload: workload.name,
        tracker,
        rewind,
        groundhog,
    })
}

/// The faults of the first request, and the mean of all later ones.
pub(super) fn first_and_steady(counts: &[u32]) -> (f64, f64) {
    let [first, last] =
        [counts.first(), counts.last()].map(|it| it.map_or(f64::NAN, |&n| n.into()));
    (first, (last - first) / (counts.len() as f64 - 1.0))
}
