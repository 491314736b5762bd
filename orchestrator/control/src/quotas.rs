//! Each tenant's limits on this host, and what counts against them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use fcfaas_model::catalog::{DEFAULT_TENANT, FunctionRecord, LayerRecord, Name};
use fcfaas_model::error::Throttled;
use fcfaas_model::{Error, ErrorKind, Result, ensure, require};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

/// The key, in the configuration, of the quotas for every tenant but the default one.
pub const EVERY_TENANT: &str = "*";
/// Lambda's defaults. It has no quota of memory.
const STANDARD: Quota = Quota {
    concurrency: Some(1000),
    memory_mib: None,
    stored_mib: Some(75 << 10),
    deploys_per_minute: Some(900),
};
/// As on Lambda, this fraction of a quota stays for functions with no reserved concurrency.
const UNRESERVED_DIVISOR: u64 = 10;
/// Events leave this fraction of a quota to synchronous requests.
const CLIENTS_DIVISOR: u64 = 4;

/// `None` is no limit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Quota {
    /// Requests that run or wait.
    pub concurrency: Option<u64>,
    /// The sum of those requests' memory settings.
    pub memory_mib: Option<u64>,
    /// Code, layers and events.
    pub stored_mib: Option<u64>,
    pub deploys_per_minute: Option<u64>,
}

/// A number of requests, and the sum of their memory settings.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Load {
    pub requests: u64,
    pub memory_mib: u64,
}

/// What one function or layer takes of its tenant's quotas while it exists.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Stake {
    code_bytes: u64,
    reserved: Load,
    /// The reserved concurrency or the minimum of warm instances, whichever is more.
    committed: Load,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Holder {
    Function(Name),
    Layer(Name),
}

/// A tenant's quotas, and its use of them now.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Standing {
    pub quota: Quota,
    pub in_flight: Load,
    pub reserved: Load,
    pub stored_bytes: u64,
}

pub struct Quotas {
    configured: BTreeMap<String, Quota>,
    tenants: Mutex<HashMap<String, Arc<Mutex<Tenant>>>>,
}

#[derive(Default)]
struct Tenant {
    quota: Quota,
    in_flight: Load,
    /// The part of `in_flight` that belongs to functions with no reserved concurrency.
    unreserved: Load,
    stakes: HashMap<Holder, Stake>,
    total: Stake,
    event_bytes: u64,
    /// The recent deploys, a count that falls at the quota's rate, and when it was last set.
    deploys: Option<(f64, Instant)>,
}

/// Counts one function's requests in flight, over all of its versions.
#[derive(Debug, Clone, Default)]
pub struct Concurrency(Arc<AtomicU32>);

/// Counts a request as in flight until it is dropped.
pub struct Permit {
    tenant: Arc<Mutex<Tenant>>,
    function: Concurrency,
    load: Load,
    is_reserved: bool,
}

/// A request, as quotas see it.
#[derive(Debug, Clone, Copy)]
pub struct Demand {
    pub memory_mib: u32,
    /// The function's reserved concurrency.
    pub reserved: Option<u32>,
    pub is_event: bool,
}

impl Quotas {
    pub fn new(configured: BTreeMap<String, Quota>) -> Self {
        let tenants = Mutex::default();
        Self {
            configured,
            tenants,
        }
    }

    fn tenant(&self, name: &str) -> Arc<Mutex<Tenant>> {
        let mut tenants = self.tenants.lock();
        if let Some(tenant) = tenants.get(name) {
            return tenant.clone();
        }
        let configured = |key| self.configured.get(key).copied().unwrap_or_default();
        let quota = match name {
            DEFAULT_TENANT => configured(name),
            _ => configured(name).or(configured(EVERY_TENANT)).or(STANDARD),
        };
        let tenant = Arc::new(Mutex::new(Tenant {
            quota,
            ..Tenant::default()
        }));
        tenants.entry(name.to_owned()).or_insert(tenant).clone()
    }

    /// The tenants that have deployed or run anything.
    pub fn tenants(&self) -> Vec<String> {
        self.tenants.lock().keys().cloned().collect()
    }

    pub fn standing(&self, tenant: &str) -> Standing {
        let tenant = self.tenant(tenant);
        let tenant = tenant.lock();
        Standing {
            quota: tenant.quota,
            in_flight: tenant.in_flight,
            reserved: tenant.total.reserved,
            stored_bytes: tenant.stored_bytes(),
        }
    }

    /// Requests are counted even with no limit, since one may be set while they run.
    pub fn admit(
        &self,
        tenant: &str,
        function: &Concurrency,
        demand: Demand,
    ) -> Result<Permit, Throttled> {
        let (shared, load) = (self.tenant(tenant), Load::of(1, demand.memory_mib));
        let mut tenant = shared.lock();
        match demand.reserved {
            Some(most) if function.0.load(Relaxed) >= most => {
                return Err(Throttled::AtReservedConcurrency);
            }
            Some(_) => {}
            None => {
                tenant.check_unreserved(load, demand.is_event)?;
                tenant.unreserved = tenant.unreserved.plus(load);
            }
        }
        tenant.in_flight = tenant.in_flight.plus(load);
        function.0.fetch_add(1, Relaxed);
        Ok(Permit {
            tenant: shared.clone(),
            function: function.clone(),
            is_reserved: demand.reserved.is_some(),
            load,
        })
    }

    /// Counts a change that stores code or runs init. A minute's quota may be used at once.
    pub fn count_deploy(&self, tenant: &str) -> Result<(), Throttled> {
        let tenant = self.tenant(tenant);
        let mut tenant = tenant.lock();
        let Some(rate) = tenant.quota.deploys_per_minute.map(|it| it as f64) else {
            return Ok(());
        };
        let decayed =
            |(count, at): (f64, Instant)| count - rate * at.elapsed().as_secs_f64() / 60.0;
        let count = tenant.deploys.map_or(0.0, decayed).max(0.0) + 1.0;
        if count > rate {
            return Err(Throttled::AtDeployQuota);
        }
        tenant.deploys = Some((count, Instant::now()));
        Ok(())
    }

    /// Refuses a function or workflow whose every request would pass the quota of memory.
    pub fn check_memory(&self, tenant: &str, memory_mib: u32) -> Result<()> {
        let most = self.standing(tenant).quota.memory_mib.unwrap_or(u64::MAX);
        require!(
            u64::from(memory_mib) <= most,
            "it needs {memory_mib} MB of memory, and the tenant's whole quota is {most} MB"
        );
        Ok(())
    }

    /// Sets `holder`'s stake, and returns the earlier one. Fails if the stake grows past a quota,
    /// so that a tenant who is over a lowered quota can still make other changes.
    pub fn try_set(&self, holder: &Holder, stake: Stake) -> Result<Stake> {
        let tenant = self.tenant(&holder.name().tenant);
        let mut tenant = tenant.lock();
        let old = tenant.set(holder, stake);
        let checked = tenant.check_growth(old, stake);
        if checked.is_err() {
            tenant.set(holder, old);
        }
        checked.map(|()| old)
    }

    /// Sets the stake of a record that is already stored.
    pub fn set(&self, holder: &Holder, stake: Stake) {
        self.tenant(&holder.name().tenant).lock().set(holder, stake);
    }

    pub fn check_room_for_event(&self, tenant: &str, bytes: u64) -> Result<(), Throttled> {
        let has_room = self.tenant(tenant).lock().has_storage_for(bytes);
        has_room.then_some(()).ok_or(Throttled::AtStorageQuota)
    }

    /// Notes that the size of one function's events has changed.
    pub fn count_events(&self, tenant: &str, bytes_before: u64, bytes: u64) {
        let tenant = self.tenant(tenant);
        let total = &mut tenant.lock().event_bytes;
        *total = *total + bytes - bytes_before;
    }
}

impl Tenant {
    fn stored_bytes(&self) -> u64 {
        self.total.code_bytes + self.event_bytes
    }

    fn has_storage_for(&self, bytes: u64) -> bool {
        (self.quota.stored_mib)
            .is_none_or(|mib| self.stored_bytes() + bytes <= mib.saturating_mul(1 << 20))
    }

    fn set(&mut self, holder: &Holder, stake: Stake) -> Stake {
        let old = match stake == Stake::default() {
            true => self.stakes.remove(holder),
            false => self.stakes.insert(holder.clone(), stake),
        };
        let (old, total) = (old.unwrap_or_default(), self.total);
        self.total = Stake {
            code_bytes: total.code_bytes + stake.code_bytes - old.code_bytes,
            reserved: total.reserved.plus(stake.reserved).minus(old.reserved),
            committed: total.committed.plus(stake.committed).minus(old.committed),
        };
        old
    }

    fn check_growth(&self, old: Stake, new: Stake) -> Result<()> {
        let (quota, total) = (self.quota, self.total.committed);
        ensure!(
            new.code_bytes <= old.code_bytes || self.has_storage_for(0),
            Error::new(
                ErrorKind::StorageFull,
                format!(
                    "Code storage limit exceeded: the tenant may store {} MiB; delete old versions, \
                     layers or failed events",
                    quota.stored_mib.unwrap_or_default()
                )
            )
        );
        let (old, new) = (old.committed, new.committed);
        for (what, quota, total, has_grown) in [
            (
                "concurrent requests",
                quota.concurrency,
                total.requests,
                new.requests > old.requests,
            ),
            (
                "MB of memory",
                quota.memory_mib,
                total.memory_mib,
                new.memory_mib > old.memory_mib,
            ),
        ] {
            let most = quota.map_or(u64::MAX, |it| it - it / UNRESERVED_DIVISOR);
            require!(
                !has_grown || total <= most,
                "reserved concurrency and warm instances would take {total} {what}, and the \
                 tenant's quota leaves {most} for them"
            );
        }
        Ok(())
    }

    fn check_unreserved(&self, load: Load, is_event: bool) -> Result<(), Throttled> {
        let (reserved, after) = (self.total.reserved, self.unreserved.plus(load));
        let is_within = |quota: Option<u64>, reserved: u64, used: u64| {
            quota.is_none_or(|quota| {
                let open = quota
                    .saturating_sub(reserved)
                    .max(quota / UNRESERVED_DIVISOR);
                let leaves_room = is_event && after.requests > 1;
                used <= open - u64::from(leaves_room) * (open / CLIENTS_DIVISOR)
            })
        };
        if !is_within(self.quota.concurrency, reserved.requests, after.requests) {
            return Err(Throttled::AtConcurrencyQuota);
        }
        match is_within(self.quota.memory_mib, reserved.memory_mib, after.memory_mib) {
            true => Ok(()),
            false => Err(Throttled::AtMemoryQuota),
        }
    }
}

impl Quota {
    fn or(self, other: Self) -> Self {
        Self {
            concurrency: self.concurrency.or(other.concurrency),
            memory_mib: self.memory_mib.or(other.memory_mib),
            stored_mib: self.stored_mib.or(other.stored_mib),
            deploys_per_minute: self.deploys_per_minute.or(other.deploys_per_minute),
        }
    }
}

impl Load {
    fn of(requests: u32, memory_mib: u32) -> Self {
        Self {
            requests: requests.into(),
            memory_mib: u64::from(requests) * u64::from(memory_mib),
        }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            requests: self.requests + other.requests,
            memory_mib: self.memory_mib + other.memory_mib,
        }
    }

    fn minus(self, other: Self) -> Self {
        Self {
            requests: self.requests - other.requests,
            memory_mib: self.memory_mib - other.memory_mib,
        }
    }
}

impl Holder {
    fn name(&self) -> &Name {
        let (Self::Function(name) | Self::Layer(name)) = self;
        name
    }
}

impl Stake {
    /// Versions that have the same code count it once.
    pub fn of_function(record: &FunctionRecord) -> Self {
        let versions = || record.all_versions();
        let codes =
            HashMap::<_, _>::from_iter(versions().map(|(_, it)| (it.code.digest, it.code.bytes)));
        let memory_mib = versions()
            .map(|(_, it)| it.settings.memory_mb)
            .max()
            .unwrap_or(0);
        let warm = versions().fold(0, |sum: u32, (id, _)| {
            sum.saturating_add(record.min_warm(id))
        });
        let reserved = record.reserved_concurrency.unwrap_or(0);
        Self {
            code_bytes: codes.values().sum(),
            reserved: Load::of(reserved, memory_mib),
            committed: Load::of(reserved.max(warm), memory_mib),
        }
    }

    pub fn of_layer(record: &LayerRecord) -> Self {
        Self {
            code_bytes: record.versions.values().map(|it| it.code.bytes).sum(),
            ..Self::default()
        }
    }
}

impl Concurrency {
    pub fn in_flight(&self) -> usize {
        self.0.load(Relaxed) as usize
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut tenant = self.tenant.lock();
        tenant.in_flight = tenant.in_flight.minus(self.load);
        if !self.is_reserved {
            tenant.unreserved = tenant.unreserved.minus(self.load);
        }
        self.function.0.fetch_sub(1, Relaxed);
    }
}
