//! How much memory a workload's guest usually holds, and the most that its request may need.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use fcfaas_memory::budget::{Budget, Claim, Lineage, NoRoom, Owner, Reservation};
use fcfaas_model::catalog::Shape;
use fcfaas_vmm::backend::Backend;
use parking_lot::Mutex;

use crate::watcher::with_margin;
use crate::workload::Workload;

/// A claim covers both a caller's and its callee's `/tmp` only up to this fraction of the budget.
const BOTH_TMPS_DIVISOR: u64 = 4;
/// A new measurement has a weight of 1 in this number in the moving average.
const SMOOTHING: u64 = 4;

/// The most that one guest can hold, in bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Size {
    without_tmp: u64,
    with_tmp: u64,
}

/// How many of one tenant's functions have each size.
type SizeCounts = Mutex<BTreeMap<Size, usize>>;

/// Makes footprints, and knows each tenant's largest function.
pub struct Footprints {
    budget: Arc<Budget>,
    backend: Arc<dyn Backend>,
    tenants: Mutex<HashMap<String, Weak<SizeCounts>>>,
}

pub struct Footprint {
    pub owner: Owner,
    pub budget: Arc<Budget>,
    /// Enough for a guest that has booted, and has run no function's code.
    pub empty_bytes: u64,
    size: Size,
    tenant: Arc<SizeCounts>,
    can_call: bool,
    can_be_called: bool,
    default_bytes: u64,
    /// The average peak of new guests in their first request; 0 until there has been one.
    measured_bytes: AtomicU64,
}

impl Footprints {
    pub fn new(budget: Arc<Budget>, backend: Arc<dyn Backend>) -> Self {
        Self {
            tenants: Mutex::default(),
            budget,
            backend,
        }
    }

    pub fn of(&self, workload: &Workload) -> Footprint {
        let (name, settings) = (workload.name(), workload.settings());
        let running_bytes = |shape: Shape| self.backend.running_bytes(shape);
        let size = Size {
            without_tmp: running_bytes(settings.shape_without_tmp()),
            with_tmp: running_bytes(settings.shape()),
        };
        let tenant = {
            let mut tenants = self.tenants.lock();
            let counts = tenants
                .get(&name.tenant)
                .and_then(Weak::upgrade)
                .unwrap_or_default();
            tenants.insert(name.tenant.clone(), Arc::downgrade(&counts));
            counts
        };
        let is_function = matches!(workload, Workload::Function(_));
        let can_be_called = is_function && size.without_tmp <= self.budget.total_bytes;
        if can_be_called {
            *tenant.lock().entry(size).or_default() += 1;
        }
        let default_bytes = self.backend.starting_bytes();
        Footprint {
            owner: workload.owner(),
            budget: self.budget.clone(),
            empty_bytes: match self.backend.kind().is_vm() {
                true => size
                    .with_tmp
                    .saturating_sub(u64::from(settings.shape().memory_mib) << 20),
                false => 0,
            }
            .max(default_bytes),
            can_call: !is_function || !settings.network.is_off(),
            measured_bytes: AtomicU64::new(0),
            can_be_called,
            default_bytes,
            size,
            tenant,
        }
    }
}

impl Footprint {
    /// Refuses a workload that could not reach its memory limit on an otherwise empty host.
    pub fn check_fits(&self) -> Result<(), NoRoom> {
        self.budget.check_fits(self.size.without_tmp)
    }

    /// The memory to reserve for a new guest.
    pub fn usual_bytes(&self) -> u64 {
        with_margin(match self.measured_bytes.load(Relaxed) {
            0 => self.default_bytes,
            measured => measured,
        })
    }

    pub fn count_peak(&self, bytes: u64) {
        let average = match self.measured_bytes.load(Relaxed) {
            0 => bytes,
            earlier => (earlier * (SMOOTHING - 1) + bytes) / SMOOTHING,
        };
        // A guest that starts with most of the budget could wait for it for ever.
        let most = self.budget.total_bytes / 2;
        self.measured_bytes.store(average.min(most), Relaxed);
    }

    /// A client's request claims room for its own guest, and for one callee of the tenant's
    /// largest size, since it may wait for that callee with all of its own memory in use.
    pub fn claim(&self, is_event: bool, lineage: Lineage) -> Claim {
        let largest = || self.tenant.lock().keys().next_back().copied();
        let callee = (self.can_call && !lineage.is_call())
            .then(largest)
            .flatten();
        let (own, callee) = (self.size, callee.unwrap_or_default());
        let least = own.with_tmp.max(own.without_tmp + callee.without_tmp);
        let both =
            (own.with_tmp + callee.with_tmp).min(self.budget.total_bytes / BOTH_TMPS_DIVISOR);
        Claim {
            owner: self.owner.clone(),
            most_bytes: least.max(both),
            is_event,
            lineage,
        }
    }

    /// Waits until a guest may start for a command, such as a deploy or a fork.
    pub async fn admit(&self, bytes: u64) -> Result<Arc<Reservation>, NoRoom> {
        self.check_fits()?;
        self.budget
            .admit(self.claim(false, Lineage::default()), bytes)
            .await
    }

    /// Lets a guest start for background work, only if no request could want its memory.
    pub fn admit_if_free(&self, bytes: u64) -> Option<Arc<Reservation>> {
        self.check_fits().ok()?;
        self.budget
            .admit_if_free(&self.claim(true, Lineage::default()), bytes)
    }
}

impl Drop for Footprint {
    fn drop(&mut self) {
        let mut counts = self.tenant.lock();
        if let Some(count) = counts.get_mut(&self.size).filter(|_| self.can_be_called) {
            *count -= 1;
            counts.retain(|_, count| *count > 0);
        }
    }
}
