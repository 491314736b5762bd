//! A slice of the trace against a real daemon, and the same slice simulated.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use fcfaas_memory::policy::{Settings, Tier};
use serde::Serialize;

use super::costs::Costs;
use super::outcome::{Outcome, Served};
use super::probe::{Probe, Size};
use super::schedule::Request;
use super::simulator::{MAX_INSTANCES, Scenario, Strategy};
use super::trace::Trace;
use crate::rig::{Rig, Setup};

pub(super) const FUNCTIONS: usize = 8;
pub(super) const MINUTES: usize = 2;
/// Busier or slower functions are left out, as they would mostly measure the processors.
const MOST_REQUESTS_A_MINUTE: u32 = 30;
const MOST_MILLISECONDS: f64 = 20_000.0;
/// The default budget holds this many busy VMs, and half of the merged files.
const BUSY_VMS: f64 = 4.0;

/// The idle period is short, so that instances are deduplicated within the run. The other periods
/// never end, as on every benchmark's daemon.
const SETTINGS: Settings = Settings {
    budget: u64::MAX,
    idle: Duration::from_secs(10),
    keep_alive: Duration::MAX,
    keep_dedup: Duration::MAX,
    max_pooled: 2,
};

#[derive(Serialize)]
pub(super) struct Live {
    pub budget_mib: u64,
    pub daemon: Outcome,
    pub simulator: Outcome,
}

/// Keeps `count` light functions: half of them the most called, and the rest at random.
pub(super) fn choose(trace: &mut Trace, count: usize, seed: u64) -> Result<()> {
    trace.functions.retain(|function| {
        function.durations.iter().all(|&it| it <= MOST_MILLISECONDS)
            && (function.requests.iter()).all(|it| it.1 <= MOST_REQUESTS_A_MINUTE)
    });
    ensure!(
        !trace.functions.is_empty(),
        "every function in those minutes is too busy or too slow for a live run; try --skip-minutes"
    );
    trace
        .functions
        .sort_by_key(|it| u64::MAX - it.request_count());
    let busiest = (count / 2).min(trace.functions.len());
    let busiest: Vec<_> = trace.functions.drain(..busiest).collect();
    trace.sample(count - busiest.len(), seed);
    trace.functions.extend(busiest);
    Ok(())
}

pub(super) struct Trial<'a> {
    pub setup: &'a Setup,
    pub costs: &'a Costs,
    pub functions: usize,
    pub budget_mib: Option<u64>,
}

impl Trial<'_> {
    /// Runs the requests on a daemon and in the simulator. Every function is the small probe,
    /// whatever memory the trace gives it.
    pub fn run(&self, requests: Vec<Request>) -> Result<Live> {
        let small = self.costs.small;
        let files = 1.0 + self.functions as f64 / 2.0;
        #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss)]
        let tight = (BUSY_VMS * small.running_mib() + files * small.merged_mib) as u64;
        let budget_mib = self.budget_mib.unwrap_or(tight);
        let daemon = self.drive(&requests, budget_mib)?;
        let scenario = Scenario {
            functions: vec![small; self.functions],
            requests,
            disk_ms_per_mib: self.costs.disk_ms_per_mib,
            settings: SETTINGS,
            first_tier: Tier::Patches,
        };
        Ok(Live {
            budget_mib,
            daemon,
            simulator: scenario.run(Strategy::Fcfaas, budget_mib).outcome,
        })
    }

    fn drive(&self, requests: &[Request], budget_mib: u64) -> Result<Outcome> {
        let settings = format!(
            "memory_budget_mib = {budget_mib}\nmax_instances = {MAX_INSTANCES}\n\
             idle_seconds = {}\nmax_pooled = {}\n",
            SETTINGS.idle.as_secs(),
            SETTINGS.max_pooled,
        );
        let rig = Rig::with_vms(self.setup, &settings)?;
        let (backend, measured_on) = (&rig.host.backend, &self.costs.host.backend);
        ensure!(
            backend == measured_on,
            "the costs were measured on {measured_on}, but the daemon runs {backend}; pass --backend"
        );
        let deploy = |index| {
            let probe = Probe::deploy(&rig, format!("traced-{index}"), Size::Small, "rewind")?;
            rig.client.dedup(&probe.name).map(|()| probe)
        };
        let probes: Vec<_> = (0..self.functions).map(deploy).collect::<Result<_>>()?;
        rig.settle();
        Ok(Outcome::of(&send(requests, &probes)?))
    }
}

/// Sends each request at its time, whether or not the earlier ones have been answered.
fn send(requests: &[Request], probes: &[Probe]) -> Result<Vec<Served>> {
    let start = Instant::now();
    thread::scope(|scope| {
        let mut calls = Vec::new();
        for request in requests {
            thread::sleep(request.at.saturating_sub(start.elapsed()));
            calls.push(scope.spawn(|| {
                let answer = probes[request.function].call(request.duration)?;
                Ok(Served {
                    kind: answer.kind,
                    delay: answer.delay,
                    duration: request.duration,
                })
            }));
        }
        let answers = calls.into_iter().map(|call| call.join());
        answers
            .map(|it| it.map_err(|_| anyhow!("a caller panicked"))?)
            .collect()
    })
}
