//! A host that takes the policy's steps, and refuses any that a daemon could not take.

mod invariants;
mod rules;

use std::time::Duration;

use super::*;

const MIB: u64 = 1 << 20;
const COSTS: Costs = Costs {
    pooled: Duration::from_millis(5),
    clone: Duration::from_millis(40),
    wake: Duration::from_millis(30),
    unpack: Duration::from_millis(60),
    load: Duration::from_millis(90),
    running_bytes: 270 * MIB,
    warm_bytes: 10 * MIB,
    pooled_bytes: 4 * MIB,
    deduplicated_bytes: MIB / 16,
    merged_bytes: 60 * MIB,
    patches_bytes: MIB,
};

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

impl Default for World {
    /// The periods are short, so that tests see them pass.
    fn default() -> Self {
        Self {
            settings: Settings {
                idle: seconds(60),
                keep_alive: seconds(600),
                ..Settings::default()
            },
            now: Duration::ZERO,
            wanted: 0,
            is_freeing: false,
            functions: Vec::new(),
            last_id: 0,
        }
    }
}

#[derive(Debug, Clone)]
struct World {
    settings: Settings,
    now: Duration,
    wanted: u64,
    is_freeing: bool,
    functions: Vec<Function>,
    last_id: u64,
}

fn bytes_in(state: State, costs: &Costs) -> u64 {
    match state {
        State::Busy => costs.running_bytes,
        State::Warm => costs.warm_bytes,
        State::Pooled => costs.pooled_bytes,
        State::Deduplicated => costs.deduplicated_bytes,
    }
}

fn count(function: &Function, state: State) -> usize {
    function
        .instances
        .iter()
        .filter(|it| it.state == state)
        .count()
}

fn sleeps_with_state(instance: &Instance) -> bool {
    instance.state == State::Deduplicated && instance.has_state
}

impl World {
    fn used(&self) -> u64 {
        let bytes = |it: &Function| {
            let merged = u64::from(it.tier == Tier::Merged) * it.costs.merged_bytes;
            let patches = u64::from(it.tier != Tier::Disk) * it.costs.patches_bytes;
            merged + patches + it.instances.iter().map(|it| it.bytes).sum::<u64>()
        };
        self.functions.iter().map(bytes).sum()
    }

    fn add(&mut self, function: usize, state: State) -> &mut Instance {
        self.last_id += 1;
        let function = &mut self.functions[function];
        function.tier = match state {
            State::Deduplicated => function.tier.min(Tier::Patches),
            _ => Tier::Merged,
        };
        function.instances.push(Instance {
            id: self.last_id,
            state,
            unused_for: Duration::ZERO,
            bytes: bytes_in(state, &function.costs),
            has_state: false,
            can_deduplicate: true,
        });
        function.instances.last_mut().unwrap()
    }

    fn wait(&mut self, time: Duration) {
        self.now += time;
        for function in &mut self.functions {
            function.unused_for += time;
            function
                .instances
                .iter_mut()
                .for_each(|it| it.unused_for += time);
        }
    }

    fn wanted_first(&self) -> u64 {
        self.wanted.min(COSTS.running_bytes)
    }

    /// Plans once, and takes the steps.
    fn step(&mut self) -> Vec<Action> {
        let host = Host {
            now: self.now,
            used: self.used(),
            wanted: self.wanted,
            wanted_first: self.wanted_first(),
            expected: self.functions.iter().map(Function::expected_bytes).sum(),
            is_freeing: self.is_freeing,
            deduplicating: 0,
        };
        let actions = plan(&self.settings, &host, &self.functions);
        actions.iter().for_each(|&action| self.take(action));
        actions
    }

    fn take(
        &mut self,
        Action {
            function: index,
            step,
        }: Action,
    ) {
        let function = &mut self.functions[index];
        let place = |id| {
            function
                .instances
                .iter()
                .position(|it| it.id == id)
                .unwrap()
        };
        match step {
            Step::Deduplicate(id) => {
                let place = place(id);
                let instance = &mut function.instances[place];
                assert!(instance.state == State::Warm && instance.can_deduplicate);
                instance.state = State::Deduplicated;
                instance.bytes = function.costs.deduplicated_bytes;
            }
            Step::Drop(id) => assert_ne!(function.instances.remove(place(id)).state, State::Busy),
            Step::ReleaseMerged => {
                assert_eq!(function.tier, Tier::Merged);
                assert_eq!(
                    count(function, State::Deduplicated),
                    function.instances.len()
                );
                function.tier = Tier::Patches;
            }
            Step::Unload => {
                assert!(function.tier == Tier::Patches && function.instances.is_empty());
                function.tier = Tier::Disk;
            }
            Step::AddWarm if function.instances.iter().any(sleeps_with_state) => {
                let place = function.instances.iter().position(sleeps_with_state);
                function.instances.remove(place.unwrap());
                self.add(index, State::Warm).has_state = true;
            }
            Step::AddWarm | Step::AddPooled => {
                assert!(function.instances.len() < function.max_instances);
                if step == Step::AddWarm {
                    assert!(count(function, State::Warm) < function.goal.min_warm);
                    self.add(index, State::Warm);
                } else {
                    assert!(count(function, State::Pooled) < self.settings.max_pooled);
                    self.add(index, State::Pooled);
                }
            }
        }
    }
}
