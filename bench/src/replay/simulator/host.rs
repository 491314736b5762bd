//! The simulated host: its memory use, its clock and the work under way.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::Duration;

use fcfaas_memory::policy::{Tier, is_worth_merging};

use super::fleet::{Fleet, Phase, Vm};
use crate::replay::outcome::{Kind, Served};
use crate::replay::schedule::Request;

/// How long a request waits for memory before it is refused.
const MAX_WAIT: Duration = Duration::from_secs(10);

/// The end of a VM's present phase.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Due {
    at: Duration,
    function: usize,
    vm: u64,
}

pub(super) struct Admitted {
    pub function: usize,
    /// The phase that its VM was in, or `None` for a new VM.
    pub phase: Option<Phase>,
}

#[derive(Default)]
pub(super) struct Host {
    pub now: Duration,
    pub budget: u64,
    pub used: u64,
    pub peak: u64,
    fixed: u64,
    /// The part of `used` that running requests keep from being freed.
    pub pinned: u64,
    pub fleets: Vec<Fleet>,
    /// The requests that wait for memory, in order of arrival.
    pub waiting: VecDeque<Request>,
    pub served: Vec<Served>,
    /// The number of VMs started, whether for a request or ahead of one.
    pub vms_started: u64,
    due: BinaryHeap<Reverse<Due>>,
}

impl Host {
    /// `fixed_bytes` are always in use, and count against the budget.
    pub fn new(budget: u64, fixed_bytes: u64, fleets: Vec<Fleet>) -> Self {
        Self {
            budget,
            fixed: fixed_bytes,
            used: fixed_bytes + fleets.iter().map(Fleet::bytes).sum::<u64>(),
            fleets,
            ..Self::default()
        }
    }

    /// Changes a function's state and updates `used`. Every change must go through here.
    pub fn change(&mut self, function: usize, change: impl FnOnce(&mut Fleet)) {
        let fleet = &mut self.fleets[function];
        self.used -= fleet.bytes();
        self.pinned -= fleet.pinned_bytes();
        change(fleet);
        self.used += fleet.bytes();
        self.pinned += fleet.pinned_bytes();
        self.peak = self.peak.max(self.used);
    }

    pub fn fits(&self, bytes: u64) -> bool {
        self.used + bytes <= self.budget
    }

    pub fn needs(&self, request: &Request) -> u64 {
        let fleet = &self.fleets[request.function];
        fleet.needs(fleet.best(), Phase::Busy)
    }

    /// Whether `request` could reach its largest size beside the running ones. As in the daemon, a
    /// claim counts for at most seven eighths of the memory.
    pub fn is_safe(&self, request: &Request) -> bool {
        let capacity = self.budget.saturating_sub(self.fixed);
        let claim = self.fleets[request.function]
            .claim_bytes
            .min(capacity / 8 * 7);
        self.pinned + claim <= capacity
    }

    /// Runs the first waiting request, if it fits.
    pub fn admit(&mut self) -> Option<Admitted> {
        let request =
            *(self.waiting.front()).filter(|it| self.is_safe(it) && self.fits(self.needs(it)))?;
        self.waiting.pop_front();
        let fleet = &self.fleets[request.function];
        let vm = fleet.best();
        let (kind, start) = fleet.start(vm);
        let overhead = start + fleet.round_trip;
        let busy_for = overhead + request.duration;
        self.occupy(request.function, vm, Phase::Busy, busy_for);
        self.record(&request, kind, overhead);
        Some(Admitted {
            function: request.function,
            phase: vm.map(|vm| vm.phase),
        })
    }

    pub fn refuse_overdue(&mut self) {
        while let Some(&request) = (self.waiting.front()).filter(|it| self.now - it.at >= MAX_WAIT)
        {
            self.waiting.pop_front();
            self.fleets[request.function].in_flight -= 1;
            self.record(&request, Kind::Refused, Duration::ZERO);
        }
    }

    fn record(&mut self, request: &Request, kind: Kind, overhead: Duration) {
        self.served.push(Served {
            kind,
            delay: self.now - request.at + overhead,
            duration: request.duration,
        });
    }

    /// Starts a VM ahead of requests, as `Warming` or `Pooling`, if it fits.
    pub fn add(&mut self, function: usize, phase: Phase) {
        let fleet = &self.fleets[function];
        if self.fits(fleet.needs(None, phase)) {
            let (_, start) = fleet.start(None);
            let left_for_later = match phase {
                Phase::Pooling => fleet.costs.pooled,
                _ => Duration::ZERO,
            };
            self.occupy(function, None, phase, start.saturating_sub(left_for_later));
        }
    }

    /// Puts `vm`, or a new VM if that is `None`, in `phase` for `time`.
    pub fn occupy(&mut self, function: usize, vm: Option<Vm>, phase: Phase, time: Duration) {
        self.vms_started += u64::from(vm.is_none());
        let id = vm.map_or(self.vms_started, |vm| vm.id);
        let last_used = vm.map_or(self.now, |vm| vm.last_used);
        let until = self.now + time;
        let running = vm.filter(|vm| vm.phase != Phase::Deduplicated);
        self.change(function, |fleet| {
            fleet.tier = fleet.tier_for(phase);
            fleet.vms.retain(|vm| vm.id != id);
            fleet.vms.push(Vm {
                id,
                phase,
                last_used,
                until,
                is_unpacked: running.map_or(fleet.tier != Tier::Merged, |vm| vm.is_unpacked),
            });
        });
        if running.is_none() {
            self.merge_if_worthwhile(function);
        }
        self.due.push(Reverse(Due {
            at: until,
            function,
            vm: id,
        }));
    }

    fn merge_if_worthwhile(&mut self, function: usize) {
        let fleet = &self.fleets[function];
        let (merged, copied) = (fleet.costs.merged_bytes, fleet.copied_bytes());
        if self.fits(merged) && is_worth_merging(self.budget, self.used, merged, copied) {
            self.change(function, |fleet| fleet.tier = Tier::Merged);
        }
    }

    pub fn drop_vm(&mut self, function: usize, id: u64) {
        self.change(function, |fleet| fleet.vms.retain(|vm| vm.id != id));
    }

    pub fn next_due(&self) -> Option<Duration> {
        self.due.peek().map(|due| due.0.at)
    }

    pub fn finish(&mut self) {
        let Some(Reverse(Due { at, function, vm })) = self.due.pop() else {
            return;
        };
        self.change(function, |fleet| {
            let is_current = |vm: &&mut Vm| {
                vm.until == at
                    && !matches!(vm.phase, Phase::Warm | Phase::Deduplicated | Phase::Pooled)
            };
            let Some(vm) = fleet.vm(vm).filter(is_current) else {
                return;
            };
            let ended = vm.phase;
            (vm.phase, vm.last_used) = match ended {
                Phase::Deduplicating => (Phase::Deduplicated, vm.last_used),
                Phase::Pooling => (Phase::Pooled, at),
                _ => (Phase::Warm, at),
            };
            if ended == Phase::Busy {
                fleet.in_flight -= 1;
                fleet.last_used = Some(at);
            }
        });
    }
}
