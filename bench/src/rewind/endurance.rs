//! Sends many requests to one instance, and checks that latency, memory and descriptors do not
//! grow.

use anyhow::Result;
use serde::Serialize;

use super::comparison::take_turn;
use super::function::{Function, Mode, seeds};
use super::{Testbed, workloads};
use crate::processes::{Resources, descendants};
use crate::stats::paired;

const STAGES: u32 = 10;

#[derive(Debug, Serialize)]
pub(super) struct Endurance {
    pub tracker: String,
    pub requests: u32,
    pub stages: Vec<Stage>,
}

/// A tenth of the requests.
#[derive(Debug, Default, Serialize)]
pub(super) struct Stage {
    /// The mean time of a request, in each turn.
    pub micros: Vec<f64>,
    /// The mean time in each turn of a control instance. It is restarted for each stage, and so
    /// shows the host's own drift.
    pub control_micros: Vec<f64>,
    /// The resources at the end of the stage: the daemon's, and then those of the instance's
    /// processes.
    pub processes: Vec<Resources>,
}

impl Stage {
    pub fn relative_time(&self) -> f64 {
        paired(&self.micros, &self.control_micros, |a, b| a / b)
    }
}

pub(super) fn measure(testbed: &Testbed) -> Result<Endurance> {
    let (turns, turn) = (testbed.count([40, 4, 2]), testbed.count([250, 100, 5]));
    let requests = STAGES * turns * turn;
    eprintln!("  sending {requests} requests to one instance");
    let workload = workloads::python_noop();
    let zip = workload.zip()?;
    let deploy = || -> Result<_> {
        let mut function = Function::deploy(testbed, &workload, &zip, Mode::Rewind, false)?;
        function.call(0)?;
        Ok(function)
    };
    let daemon = testbed.daemon.as_ref().map(|daemon| daemon.pid());
    let earlier = daemon.map(descendants).unwrap_or_default();
    let mut function = deploy()?;
    let own = daemon
        .into_iter()
        .flat_map(descendants)
        .filter(|pid| !earlier.contains(pid));
    let watched: Vec<_> = daemon.into_iter().chain(own).collect();

    let (mut seeds, mut stages) = (seeds(), Vec::new());
    for _ in 0..STAGES {
        let (mut control, mut stage) = (deploy()?, Stage::default());
        for _ in 0..turns {
            let seeds: Vec<_> = seeds.by_ref().take(turn as usize).collect();
            stage.micros.push(take_turn(&mut function, &seeds)?.1);
            stage
                .control_micros
                .push(take_turn(&mut control, &seeds)?.1);
        }
        function.settle()?;
        stage.processes = watched
            .iter()
            .map(|&pid| Resources::of(pid))
            .collect::<Result<_>>()?;
        stages.push(stage);
    }
    Ok(Endurance {
        tracker: function.tracker()?,
        requests,
        stages,
    })
}
