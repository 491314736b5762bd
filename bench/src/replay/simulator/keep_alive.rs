//! The two baselines that boot their VMs. Under pressure they end the least recently used.

use std::time::Duration;

use super::fleet::Phase;
use super::histogram::Histogram;
use super::host::Host;
use super::{Policy, TICK};

const FIXED_KEEP_ALIVE: Duration = Duration::from_secs(600);

pub(super) struct Fixed;

impl Policy for Fixed {
    fn tick(&mut self, host: &mut Host) {
        for function in 0..host.fleets.len() {
            end_warm(host, function, FIXED_KEEP_ALIVE);
        }
    }

    fn make_room(&mut self, host: &mut Host, _: bool) {
        evict(host);
    }
}

pub(super) struct Adaptive(pub Vec<Histogram>);

impl Policy for Adaptive {
    fn arrive(&mut self, host: &Host, function: usize) {
        let fleet = &host.fleets[function];
        if let Some(last_used) = fleet.last_used.filter(|_| fleet.in_flight == 1) {
            self.0[function].record(host.now - last_used);
        }
    }

    fn tick(&mut self, host: &mut Host) {
        for (function, Histogram { window, .. }) in self.0.iter().enumerate() {
            let fleet = &host.fleets[function];
            let Some(last_used) = fleet.last_used.filter(|_| fleet.in_flight == 0) else {
                continue;
            };
            let idle = host.now - last_used;
            // Early enough for the VM to be ready when the window opens.
            let load_at = window.start.saturating_sub(fleet.costs.clone);
            if idle < load_at || idle >= window.end {
                end_warm(host, function, Duration::ZERO);
            } else if idle < load_at + TICK && fleet.vms.is_empty() && host.waiting.is_empty() {
                let needs = fleet.needs(None, Phase::Warming);
                if !load_at.is_zero() {
                    evict_while(host, |host| !host.fits(needs));
                    host.add(function, Phase::Warming);
                }
            }
        }
    }

    fn make_room(&mut self, host: &mut Host, _: bool) {
        evict(host);
    }
}

fn end_warm(host: &mut Host, function: usize, unused_for: Duration) {
    let now = host.now;
    host.change(function, |fleet| {
        (fleet.vms).retain(|vm| vm.phase != Phase::Warm || now - vm.last_used < unused_for);
    });
}

fn evict(host: &mut Host) {
    if let Some(&first) = host.waiting.front() {
        evict_while(host, |host| !host.fits(host.needs(&first)));
    }
}

/// Ends least recently used VMs while `is_short`. A VM that a request waits for is kept as long as
/// running work will free memory, since ending it would cost a boot.
fn evict_while(host: &mut Host, is_short: impl Fn(&Host) -> bool) {
    while is_short(host) {
        let fleets = host.fleets.iter().enumerate();
        let warm = fleets.flat_map(|(function, fleet)| {
            let busy = fleet.vms.iter().filter(|vm| vm.phase == Phase::Busy);
            let warm = fleet.vms.iter().filter(|vm| vm.phase == Phase::Warm);
            let is_awaited = fleet.in_flight >= busy.count() + warm.clone().count();
            warm.map(move |vm| (is_awaited, vm.last_used, function, vm.id))
        });
        match warm.min() {
            Some((is_awaited, _, function, id)) if !is_awaited || host.next_due().is_none() => {
                host.drop_vm(function, id);
            }
            _ => return,
        }
    }
}
