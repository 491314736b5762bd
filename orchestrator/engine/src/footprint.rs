//! How much memory a workload's guest usually holds, and the most that its request may need.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use fcfaas_memory::budget::{Appetite, Budget, Call, Claim, Lineage, NoRoom, Owner, Reservation};
use fcfaas_model::catalog::Shape;
use fcfaas_vmm::backend::Backend;
use parking_lot::Mutex;

use crate::watcher::with_margin;
use crate::workload::Workload;

/// A claim covers a line of this many callees that have never been seen, each with a full `/tmp`,
/// as far as that takes at most this fraction of the budget.
const UNSEEN_CALLEES: u64 = 3;
const UNSEEN_DIVISOR: u64 = 4;
/// A new measurement has a weight of 1 in this number in the moving average.
const SMOOTHING: u64 = 4;

/// The most that one guest can hold, in bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Size {
    without_tmp: u64,
    with_tmp: u64,
}

#[derive(Default)]
struct Tenant {
    /// How many of its functions have each size.
    sizes: Mutex<BTreeMap<Size, usize>>,
    snapshot_bytes: AtomicU64,
}

/// Makes footprints, and knows each tenant's largest function.
pub struct Footprints {
    budget: Arc<Budget>,
    backend: Arc<dyn Backend>,
    tenants: Mutex<HashMap<String, Weak<Tenant>>>,
}

pub struct Footprint {
    pub owner: Owner,
    pub budget: Arc<Budget>,
    /// Enough for a guest that has booted, and has run no function's code.
    pub empty_bytes: u64,
    size: Size,
    appetite: Arc<Appetite>,
    tenant: Arc<Tenant>,
    can_call: bool,
    can_be_called: bool,
    default_bytes: u64,
    /// The average peak of new guests in their first request; 0 until there has been one.
    measured_bytes: AtomicU64,
    /// The size of the workload's snapshot in the store.
    snapshot_bytes: AtomicU64,
}

impl Footprints {
    pub fn new(budget: Arc<Budget>, backend: Arc<dyn Backend>) -> Self {
        Self {
            tenants: Mutex::default(),
            budget,
            backend,
        }
    }

    /// The size of a tenant's snapshots in the store.
    pub fn snapshot_bytes(&self, tenant: &str) -> u64 {
        let tenant = self.tenants.lock().get(tenant).and_then(Weak::upgrade);
        tenant.map_or(0, |it| it.snapshot_bytes.load(Relaxed))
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
            *tenant.sizes.lock().entry(size).or_default() += 1;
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
            snapshot_bytes: AtomicU64::new(0),
            appetite: Appetite::new(size.with_tmp),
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

    pub fn set_snapshot_bytes(&self, bytes: u64) {
        let change = bytes.wrapping_sub(self.snapshot_bytes.swap(bytes, Relaxed));
        self.tenant.snapshot_bytes.fetch_add(change, Relaxed);
    }

    /// A request may wait for a callee with all of its own memory in use. So it claims room for
    /// whatever its function has called before, and a client's request for at least one callee of
    /// the tenant's largest size.
    pub fn claim(&self, is_event: bool, call: Option<&Call>) -> Claim {
        let callee = call.map_or_else(|| self.largest_callee(), |_| Size::default());
        let lineage = Lineage::new(call, self.appetite.clone());
        Claim {
            owner: self.owner.clone(),
            most_bytes: self.most_bytes(callee),
            pinned_bytes: 0,
            is_event,
            lineage,
        }
    }

    fn largest_callee(&self) -> Size {
        let largest = self.tenant.sizes.lock().keys().next_back().copied();
        largest.filter(|_| self.can_call).unwrap_or_default()
    }

    fn most_bytes(&self, callee: Size) -> u64 {
        let unseen = self.size.with_tmp + UNSEEN_CALLEES * callee.with_tmp;
        (self.appetite.most_bytes())
            .max(self.size.without_tmp + callee.without_tmp)
            .max(unseen.min(self.budget.total_bytes / UNSEEN_DIVISOR))
    }

    /// Whether a guest that holds `bytes` leaves its next request's claim no room for a callee. A VM
    /// keeps the pages that an earlier request's files were in.
    pub fn is_bloated_at(&self, bytes: u64) -> bool {
        bytes > self.size.without_tmp && {
            let callee = self.largest_callee();
            bytes + callee.without_tmp > self.most_bytes(callee).min(self.budget.largest_claim())
        }
    }

    /// Waits until a guest may start for a command, such as a deploy or a fork.
    pub async fn admit(&self, bytes: u64) -> Result<Arc<Reservation>, NoRoom> {
        self.check_fits()?;
        self.budget.admit(self.claim(false, None), bytes).await
    }

    /// Lets a guest start for background work, only if no request could want its memory.
    pub fn admit_if_free(&self, bytes: u64) -> Option<Arc<Reservation>> {
        self.check_fits().ok()?;
        self.budget.admit_if_free(&self.claim(true, None), bytes)
    }
}

impl Drop for Footprint {
    fn drop(&mut self) {
        self.set_snapshot_bytes(0);
        let mut counts = self.tenant.sizes.lock();
        if let Some(count) = counts.get_mut(&self.size).filter(|_| self.can_be_called) {
            *count -= 1;
            counts.retain(|_, count| *count > 0);
        }
    }
}
