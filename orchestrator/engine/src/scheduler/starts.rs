//! Paces a function's starts, so that a burst does not start more instances than can run.
//!
//! More would only slow each other, and most of a burst is served sooner by the instances that have
//! already started.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use fcfaas_model::catalog::Isolation;
use fcfaas_model::start::Start;
use fcfaas_vmm::host::cpu;

use super::Pool;
use super::admission::SlotId;

/// How many instances of one function start at once, for each processor.
const CLONES_PER_CPU: usize = 2;
/// An instance that runs init itself may spend most of its start waiting for the network.
const BOOTS_PER_CPU: usize = 8;
/// A load that was held up says little about what follows it.
const MAX_FAULTING: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Starts {
    /// The slots whose request is getting a new instance.
    pub loading: HashSet<SlotId>,
    /// How many instances have resumed so lately that they are taken to be still faulting.
    faulting: usize,
}

impl Starts {
    /// A spill is declined if it cannot start at once, so it does not wait for guests that fault.
    pub fn has_room(&self, is_cloned: bool, is_spill: bool) -> bool {
        let per_cpu = if is_cloned {
            CLONES_PER_CPU
        } else {
            BOOTS_PER_CPU
        };
        let faulting = if is_spill { 0 } else { self.faulting };
        self.loading.len() + faulting < per_cpu * cpu::count() as usize
    }
}

impl Pool {
    /// Notes that a slot's request has its instance, by which start and after how long, or has none.
    pub(super) fn finish_start(self: &Arc<Self>, id: SlotId, start: Option<(Start, Duration)>) {
        let mut slots = self.slots.lock();
        if !slots.starts.loading.remove(&id) {
            return;
        }
        if let Some((Start::Clone | Start::Unpack | Start::Wake, took)) = start {
            slots.starts.faulting += 1;
            // A restored guest faults its pages in during its first request and, if it is used
            // again, its first rewind. Each takes about as long as its load did.
            let is_reused = self.deployment.isolation() != Isolation::Vm;
            let faulting = if is_reused { 2 * took } else { took };
            let this = Arc::downgrade(self);
            tokio::spawn(async move {
                tokio::time::sleep(faulting.min(MAX_FAULTING)).await;
                if let Some(this) = this.upgrade() {
                    let mut slots = this.slots.lock();
                    slots.starts.faulting -= 1;
                    this.place_requests(&mut slots);
                }
            });
        }
        self.place_requests(&mut slots);
    }
}
