//! Shows the simulated host to the daemon's policy, and takes its steps.

use std::time::Duration;

use fcfaas_memory::policy::{self, Action, Function, Instance, Settings, State, Step, Tier};

use super::fleet::{Fleet, Phase, Vm};
use super::host::{Admitted, Host};
use super::{MAX_INSTANCES, Policy};

pub(super) struct Planner {
    settings: Settings,
    can_deduplicate: bool,
    functions: Vec<Function>,
}

impl Planner {
    pub fn new(settings: Settings, can_deduplicate: bool, fleets: &[Fleet]) -> Self {
        let function = |fleet: &Fleet| Function {
            costs: fleet.costs,
            max_instances: MAX_INSTANCES,
            ..Function::default()
        };
        Self {
            settings,
            can_deduplicate,
            functions: fleets.iter().map(function).collect(),
        }
    }

    fn plan(&mut self, host: &Host) -> Vec<Action> {
        let mut used = host.used;
        for (function, fleet) in self.functions.iter_mut().zip(&host.fleets) {
            used -= fleet.bytes() - fleet.settled_bytes();
            function.tier = fleet.tier;
            function.unused_for = match fleet.in_flight {
                0 => host.now - fleet.last_used.unwrap_or_default(),
                _ => Duration::ZERO,
            };
            let instance = |vm: &Vm| {
                let state = match vm.phase {
                    Phase::Busy | Phase::Warming => State::Busy,
                    Phase::Warm => State::Warm,
                    Phase::Pooled | Phase::Pooling => State::Pooled,
                    Phase::Deduplicated | Phase::Deduplicating => State::Deduplicated,
                };
                Instance {
                    id: vm.id,
                    state,
                    unused_for: host.now - vm.last_used,
                    bytes: fleet.settled_bytes_of(vm),
                    has_state: false,
                    can_deduplicate: self.can_deduplicate,
                }
            };
            function.instances.clear();
            function.instances.extend(fleet.vms.iter().map(instance));
        }
        let waiting = || host.waiting.iter().take_while(|it| host.is_safe(it));
        let ledger = policy::Host {
            now: host.now,
            used,
            wanted: waiting().map(|it| host.needs(it)).sum(),
            wanted_first: waiting().next().map_or(0, |it| host.needs(it)),
            expected: self.functions.iter().map(Function::expected_bytes).sum(),
            is_freeing: used < host.used,
            deduplicating: host.used - used,
        };
        policy::plan(&self.settings, &ledger, &self.functions)
    }
}

impl Policy for Planner {
    fn arrive(&mut self, host: &Host, function: usize) {
        let in_flight = host.fleets[function].in_flight;
        self.functions[function].demand.arrive(host.now, in_flight);
    }

    fn start(&mut self, host: &mut Host, Admitted { function, phase }: Admitted) {
        if matches!(phase, None | Some(Phase::Pooled)) {
            self.functions[function].demand.need_instance(host.now);
        }
        if phase == Some(Phase::Pooled) {
            self.tick(host);
        }
    }

    fn tick(&mut self, host: &mut Host) {
        for Action { function, step } in self.plan(host) {
            let fleet = &mut host.fleets[function];
            match step {
                Step::Deduplicate(id) => {
                    let (vm, time) = (fleet.vm(id).copied(), fleet.deduplication);
                    host.occupy(function, vm, Phase::Deduplicating, time);
                }
                Step::Drop(id) => host.drop_vm(function, id),
                Step::AddPooled => host.add(function, Phase::Pooling),
                Step::AddWarm => host.add(function, Phase::Warming),
                Step::ReleaseMerged if self.can_deduplicate => {
                    host.change(function, |fleet| fleet.tier = Tier::Patches);
                }
                Step::ReleaseMerged | Step::Unload => {
                    host.change(function, |fleet| fleet.tier = Tier::Disk);
                }
            }
        }
    }

    fn make_room(&mut self, host: &mut Host, is_new: bool) {
        if is_new {
            self.tick(host);
        }
    }
}
