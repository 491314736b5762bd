//! A discrete-event model of one host. Every strategy has the same budget, trace and costs.

mod fleet;
mod histogram;
mod host;
mod keep_alive;
mod planner;
mod strategy;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use fcfaas_memory::policy::{Settings, Tier};
use serde::Serialize;

use self::fleet::Fleet;
use self::histogram::Histogram;
use self::host::{Admitted, Host};
use self::planner::Planner;
pub(super) use self::strategy::Strategy;
use self::strategy::{bytes, time};
use super::costs::{Costs, Figures, MIB};
use super::outcome::{Kind, Outcome};
use super::schedule::Request;
use super::trace::Trace;

/// High enough that only memory limits a function's instances.
pub(super) const MAX_INSTANCES: usize = 1000;
const TICK: Duration = Duration::from_secs(1);

/// The inputs that are common to all runs.
pub(super) struct Scenario {
    pub functions: Vec<Figures>,
    pub requests: Vec<Request>,
    pub disk_ms_per_mib: f64,
    /// The policy's periods. Each run has its own budget.
    pub settings: Settings,
    /// Where the snapshots are held at the start, under the fcfaas strategy.
    pub first_tier: Tier,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub(super) struct Run {
    pub strategy: Strategy,
    pub budget_mib: u64,
    #[serde(flatten)]
    pub outcome: Outcome,
    /// The number of boots: for requests, ahead of them, or at deploy.
    pub boots: u64,
    /// The mean memory held or reserved.
    pub mean_mib: f64,
    pub peak_mib: f64,
    /// The mean memory of running requests and their snapshots, which no policy could free.
    pub mean_running_mib: f64,
}

/// A policy that decides which VMs the host keeps.
trait Policy {
    /// A request has arrived, and is counted as in flight.
    fn arrive(&mut self, _host: &Host, _function: usize) {}
    fn start(&mut self, _host: &mut Host, _admitted: Admitted) {}
    fn tick(&mut self, host: &mut Host);
    /// Called while requests wait for memory. `is_new` says whether one has just arrived.
    fn make_room(&mut self, host: &mut Host, is_new: bool);
}

impl Scenario {
    /// With the daemon's default periods, and nothing in memory at first.
    pub fn new(trace: &Trace, requests: Vec<Request>, costs: &Costs) -> Self {
        let functions = trace.functions.iter();
        Self {
            functions: functions.map(|it| costs.at(it.memory_mib)).collect(),
            requests,
            disk_ms_per_mib: costs.disk_ms_per_mib,
            settings: Settings::default(),
            first_tier: Tier::Disk,
        }
    }

    pub fn run(&self, strategy: Strategy, budget_mib: u64) -> Run {
        let mut host = self.host(strategy, budget_mib << 20);
        let mut policy = self.policy(strategy, &host);
        let mut arrivals = self.requests.iter().peekable();
        let (mut next_tick, mut mib_seconds, mut running_mib_seconds) = (TICK, 0.0, 0.0);
        while host.served.len() < self.requests.len() {
            let (due, arrival) = (host.next_due(), arrivals.peek().map(|it| it.at));
            let now = due.into_iter().chain(arrival).fold(next_tick, Ord::min);
            mib_seconds += host.used as f64 / MIB * (now - host.now).as_secs_f64();
            running_mib_seconds += host.pinned as f64 / MIB * (now - host.now).as_secs_f64();
            host.now = now;
            let mut is_arrival = false;
            if due == Some(now) {
                host.finish();
            } else if let Some(&request) = arrivals.next_if(|it| it.at == now) {
                is_arrival = true;
                host.fleets[request.function].in_flight += 1;
                host.waiting.push_back(request);
                policy.arrive(&host, request.function);
            } else {
                next_tick += TICK;
                host.refuse_overdue();
                policy.tick(&mut host);
            }
            admit_all(&mut host, &mut *policy, is_arrival);
        }

        let mut boots = self.functions.len() as u64;
        if !strategy.has_snapshots() {
            boots = host.vms_started;
            let new = host.served.iter_mut();
            new.filter(|it| matches!(it.kind, Kind::Clone | Kind::Disk))
                .for_each(|it| it.kind = Kind::Boot);
        }
        Run {
            strategy,
            budget_mib,
            outcome: Outcome::of(&host.served),
            boots,
            mean_mib: mib_seconds / host.now.as_secs_f64(),
            mean_running_mib: running_mib_seconds / host.now.as_secs_f64(),
            peak_mib: host.peak as f64 / MIB,
        }
    }

    fn host(&self, strategy: Strategy, budget: u64) -> Host {
        // Patches need their base in memory, and there is one for each size of guest.
        let (tier, bases) = match strategy {
            Strategy::Fcfaas => {
                let base = |it: &Figures| (bytes(it.memory_setting()), bytes(it.base_mib()));
                (self.first_tier, self.functions.iter().map(base).collect())
            }
            _ => (Tier::Disk, BTreeMap::new()),
        };
        let fleet = |figures: &Figures| Fleet {
            costs: strategy.costs(figures, self.disk_ms_per_mib),
            claim_bytes: strategy.claim_bytes(figures, budget),
            diff_bytes: (strategy == Strategy::Fcfaas).then(|| bytes(figures.diff_mib)),
            round_trip: time(figures.warm_ms),
            deduplication: time(figures.deduplicate_ms),
            tier,
            vms: Vec::new(),
            in_flight: 0,
            last_used: None,
        };
        let fleets = self.functions.iter().map(fleet).collect();
        Host::new(budget, bases.values().sum(), fleets)
    }

    fn policy(&self, strategy: Strategy, host: &Host) -> Box<dyn Policy> {
        let settings = Settings {
            budget: host.budget,
            ..self.settings
        };
        match strategy {
            Strategy::FixedKeepAlive => Box::new(keep_alive::Fixed),
            Strategy::AdaptiveKeepAlive => {
                let histograms = host.fleets.iter().map(|_| Histogram::new());
                Box::new(keep_alive::Adaptive(histograms.collect()))
            }
            Strategy::Snapshots => {
                // This strategy has no deduplicated state, so VMs and files stay until memory is
                // short.
                let settings = Settings {
                    idle: Duration::MAX,
                    keep_alive: Duration::MAX,
                    ..settings
                };
                Box::new(Planner::new(settings, false, &host.fleets))
            }
            Strategy::Fcfaas => Box::new(Planner::new(settings, true, &host.fleets)),
        }
    }
}

/// Admits waiting requests in order, until one does not fit in the room that can be made.
fn admit_all(host: &mut Host, policy: &mut dyn Policy, mut is_arrival: bool) {
    while !host.waiting.is_empty() {
        let mut admitted = host.admit();
        if admitted.is_none() {
            policy.make_room(host, std::mem::take(&mut is_arrival));
            admitted = host.admit();
        }
        let Some(admitted) = admitted else { return };
        policy.start(host, admitted);
    }
}
