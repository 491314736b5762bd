//! One simulated function: its snapshot, its VMs, and the bytes that they count for.

use std::time::Duration;

use fcfaas_memory::policy::{Costs, Tier};

use crate::replay::outcome::Kind;

/// A VM's state. A request prefers the earliest, and can take none after `Pooled`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Warm,
    Deduplicating,
    Deduplicated,
    Pooled,
    Busy,
    Warming,
    Pooling,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Vm {
    pub id: u64,
    pub phase: Phase,
    pub last_used: Duration,
    /// When its latest passing phase ends.
    pub until: Duration,
    /// Whether it maps the base, and has its own copy of the function's diff.
    pub is_unpacked: bool,
}

pub(super) struct Fleet {
    pub costs: Costs,
    /// The most that one request may come to need; 0 if a running VM has it all reserved.
    pub claim_bytes: u64,
    /// The size of the function's diff. `None` if it cannot run without its merged file.
    pub diff_bytes: Option<u64>,
    pub round_trip: Duration,
    pub deduplication: Duration,
    pub tier: Tier,
    pub vms: Vec<Vm>,
    /// The number of its requests that are running or waiting.
    pub in_flight: usize,
    /// When its last request ended.
    pub last_used: Option<Duration>,
}

impl Fleet {
    pub fn bytes(&self) -> u64 {
        let vms: u64 = self.vms.iter().map(|vm| self.bytes_of(vm)).sum();
        vms + self.snapshot_bytes_at(self.tier)
    }

    /// The bytes that cannot be freed until its running requests end.
    pub fn pinned_bytes(&self) -> u64 {
        let busy = self.vms.iter().filter(|vm| vm.phase == Phase::Busy);
        match busy.map(|vm| self.bytes_of(vm)).sum() {
            0 => 0,
            vms => vms + self.snapshot_bytes_at(self.tier),
        }
    }

    /// The bytes that it will hold once the deduplications under way are over.
    pub fn settled_bytes(&self) -> u64 {
        let vms = self.vms.iter().map(|vm| self.settled_bytes_of(vm));
        vms.sum::<u64>() + self.bytes_at(self.tier)
    }

    pub fn settled_bytes_of(&self, vm: &Vm) -> u64 {
        match vm.phase {
            Phase::Deduplicating => self.costs.deduplicated_bytes,
            _ => self.bytes_of(vm),
        }
    }

    fn bytes_of(&self, vm: &Vm) -> u64 {
        self.bytes_in(vm.phase) + self.copied_by(vm)
    }

    fn copied_by(&self, vm: &Vm) -> u64 {
        let has_copy = vm.is_unpacked && vm.phase != Phase::Deduplicated;
        self.diff_bytes.filter(|_| has_copy).unwrap_or(0)
    }

    /// The bytes of all copies of the diff that its VMs hold.
    pub fn copied_bytes(&self) -> u64 {
        self.vms.iter().map(|vm| self.copied_by(vm)).sum()
    }

    /// Where the snapshot must be for a VM to enter `phase`.
    pub fn tier_for(&self, phase: Phase) -> Tier {
        match self.diff_bytes.is_none() || phase == Phase::Pooling {
            true => Tier::Merged,
            false => self.tier.min(Tier::Patches),
        }
    }

    fn bytes_in(&self, phase: Phase) -> u64 {
        match phase {
            Phase::Busy | Phase::Warming => self.costs.running_bytes,
            Phase::Warm | Phase::Deduplicating => self.costs.warm_bytes,
            Phase::Pooled | Phase::Pooling => self.costs.pooled_bytes,
            Phase::Deduplicated => self.costs.deduplicated_bytes,
        }
    }

    /// The snapshot's bytes. A released merged file still counts while a VM maps it.
    fn snapshot_bytes_at(&self, tier: Tier) -> u64 {
        let maps = |vm: &Vm| vm.phase != Phase::Deduplicated && !vm.is_unpacked;
        let is_mapped = self.vms.iter().any(maps);
        self.bytes_at(if is_mapped { Tier::Merged } else { tier })
    }

    fn bytes_at(&self, tier: Tier) -> u64 {
        match tier {
            Tier::Merged => self.costs.merged_bytes + self.costs.patches_bytes,
            Tier::Patches => self.costs.patches_bytes,
            Tier::Disk => 0,
        }
    }

    /// The VM for the next request: the cheapest to start, and then the last used.
    pub fn best(&self) -> Option<Vm> {
        let free = self.vms.iter().filter(|vm| vm.phase <= Phase::Pooled);
        free.min_by_key(|vm| (vm.phase, Duration::MAX - vm.last_used))
            .copied()
    }

    /// The additional bytes needed to put `vm`, or a new VM if that is `None`, in `phase`.
    pub fn needs(&self, vm: Option<Vm>, phase: Phase) -> u64 {
        let held = vm.map_or(0, |vm| self.bytes_of(&vm)) + self.snapshot_bytes_at(self.tier);
        let tier = self.tier_for(phase);
        let running = vm.filter(|vm| vm.phase != Phase::Deduplicated);
        let is_unpacked = running.map_or(tier != Tier::Merged, |vm| vm.is_unpacked);
        let copied = self.diff_bytes.filter(|_| is_unpacked).unwrap_or(0);
        (self.bytes_in(phase) + copied + self.snapshot_bytes_at(tier)).saturating_sub(held)
    }

    /// The kind and duration of the start of `vm`, or of a new VM if that is `None`.
    pub fn start(&self, vm: Option<Vm>) -> (Kind, Duration) {
        let costs = &self.costs;
        let (kind, new) = match self.tier {
            Tier::Merged => (Kind::Clone, costs.clone),
            Tier::Patches => (Kind::Wake, costs.unpack),
            Tier::Disk => (Kind::Disk, costs.load),
        };
        match vm.map(|vm| vm.phase) {
            None => (kind, new),
            Some(Phase::Pooled) => (Kind::Pooled, costs.pooled),
            Some(Phase::Deduplicated) => (Kind::Wake, costs.wake + new.saturating_sub(costs.clone)),
            // The request calls it off, which is taken to cost as much as a wake.
            Some(Phase::Deduplicating) => (Kind::Wake, costs.wake),
            Some(_) => (Kind::Warm, Duration::ZERO),
        }
    }

    pub fn vm(&mut self, id: u64) -> Option<&mut Vm> {
        self.vms.iter_mut().find(|vm| vm.id == id)
    }
}
