//! Sends many requests to one instance, and checks that latency, memory and descriptors do not
//! grow.

use anyhow::Result;
use serde::Serialize;

use super::comparison::take_turn;
use super::function::{Function, Mode, seeds};
use super::{Testbed, workloads};
use crate::processes::Resources;
use crate::stats::paired_ratio;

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
        paired_ratio(&self.micros, &self.control_micros)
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
    let earlier = testbed.processes();
    let mut function = deploy()?;
    let own = testbed.processes_since(&earlier);
    let watched = Vec::from_iter(testbed.daemon.iter().map(|it| it.pid()).chain(own));

    let (mut seeds, mut stages) = (seeds(), Vec::new());
    for _ in 0..STAGES {
        let (mut control, mut stage) = (deploy()?, Stage::default());
        for _ in 0..turns {
            let seeds: Vec<_> = seeds.by_ref().take(turn as usize).collect();
            stage.micros.push(take_turn(&mut function, &seeds)?.1);
            let (_, control_micros) = take_turn(&mut control, &seeds)?;
            stage.control_micros.push(control_micros);
        }
        function.settle()?;
        let resources = watched.iter().copied().map(Resources::of);
        stage.processes = resources.collect::<Result<_>>()?;
        stages.push(stage);
    }
    Ok(Endurance {
        tracker: function.tracker()?,
        requests,
        stages,
    })
}
