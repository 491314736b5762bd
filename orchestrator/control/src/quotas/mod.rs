//! Each tenant's limits, and what counts against them.

mod admission;
mod shares;
mod stake;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

pub use admission::{Concurrency, Demand, Permit};
use fcfaas_engine::footprint::Footprints;
use fcfaas_model::catalog::{DEFAULT_TENANT, EVERY_TENANT, Name};
use fcfaas_model::error::Throttled;
use fcfaas_model::{Error, ErrorKind, Result, ensure, require};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
pub(crate) use shares::GiveUp;
use shares::Share;
pub use stake::{Holder, Load, Stake};
use stake::{Stakes, Totals};
use tokio::time::Instant;

use crate::peers::Peers;
use crate::records::Records;

/// Lambda's defaults. It has no quota of memory.
const STANDARD: Quota = Quota {
    concurrency: Some(1000),
    memory_mib: None,
    stored_mib: Some(75 << 10),
    deploys_per_minute: Some(900),
};
/// As on Lambda, this fraction of a quota stays for functions with no reserved concurrency.
const UNRESERVED_DIVISOR: u64 = 10;

/// `None` is no limit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a tenant's table, such as [quotas.acme] or [quotas.\"*\"]"
)]
pub struct Quota {
    /// Requests that run or wait.
    pub concurrency: Option<u64>,
    /// The sum of those requests' memory settings.
    pub memory_mib: Option<u64>,
    /// Code, layers, snapshots and events.
    pub stored_mib: Option<u64>,
    pub deploys_per_minute: Option<u64>,
}

/// A tenant's quotas, and its use of them now.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Standing {
    pub quota: Quota,
    pub in_flight: Load,
    pub reserved: Load,
    pub stored_bytes: u64,
}

/// What one host has counted against a tenant's quotas, besides requests and deployed code.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Consumption {
    event_bytes: u64,
    recent_deploys: f64,
}

/// Finds the count of a function that is in service.
type FindConcurrency = dyn Fn(&Name) -> Option<Concurrency> + Send + Sync;

pub struct Quotas {
    records: Records,
    concurrency_of: Box<FindConcurrency>,
    peers: Arc<Peers>,
    configured: BTreeMap<String, Quota>,
    footprints: Arc<Footprints>,
    tenants: Mutex<HashMap<String, Arc<Mutex<Tenant>>>>,
}

#[derive(Default)]
struct Tenant {
    quota: Quota,
    in_flight: Load,
    /// The part of `in_flight` that belongs to functions with no reserved concurrency.
    unreserved: Load,
    stakes: Stakes,
    event_bytes: u64,
    /// The recent deploys, a count that falls at the quota's rate, and when it was last set.
    deploys: Option<(f64, Instant)>,
    /// The other hosts' consumption, when they were last asked.
    elsewhere: Consumption,
    requests_share: Arc<Share>,
    memory_share: Arc<Share>,
}

impl Quotas {
    pub fn new(
        configured: BTreeMap<String, Quota>,
        footprints: Arc<Footprints>,
        records: Records,
        concurrency_of: Box<FindConcurrency>,
        peers: Arc<Peers>,
    ) -> Self {
        let tenants = Mutex::default();
        Self {
            records,
            concurrency_of,
            peers,
            configured,
            footprints,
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

    /// The tenants that have deployed or run anything, or that the configuration names.
    pub fn tenants(&self) -> Vec<String> {
        let named = self.configured.keys().filter(|it| *it != EVERY_TENANT);
        named.chain(self.tenants.lock().keys()).cloned().collect()
    }

    pub fn standing(&self, tenant: &str) -> Standing {
        let (snapshot_bytes, tenant) =
            (self.footprints.snapshot_bytes(tenant), self.tenant(tenant));
        let tenant = tenant.lock();
        Standing {
            quota: tenant.quota,
            in_flight: tenant.in_flight,
            reserved: tenant.stakes.totals.reserved,
            stored_bytes: tenant.stored_bytes() + snapshot_bytes,
        }
    }

    /// Counts a change that stores code or runs init. A minute's quota may be used at once.
    pub fn count_deploy(&self, tenant: &str) -> Result<(), Throttled> {
        let tenant = self.tenant(tenant);
        let mut tenant = tenant.lock();
        let Some(rate) = tenant.quota.deploys_per_minute else {
            return Ok(());
        };
        let count = tenant.recent_deploys() + 1.0;
        if count + tenant.elsewhere.recent_deploys > rate as f64 {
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
        let tenant = self.tenant(holder.tenant());
        let mut tenant = tenant.lock();
        let (before, old) = (tenant.stakes.totals, tenant.stakes.set(holder, stake));
        let checked = tenant.check_growth(before, self.footprints.snapshot_bytes(holder.tenant()));
        if checked.is_err() {
            tenant.stakes.set(holder, old.clone());
        }
        checked.map(|()| old)
    }

    /// Sets the stake of a record that is already stored.
    pub fn set(&self, holder: &Holder, stake: Stake) {
        self.tenant(holder.tenant())
            .lock()
            .stakes
            .set(holder, stake);
    }

    pub fn check_room_for_event(&self, tenant: &str, bytes: u64) -> Result<(), Throttled> {
        let bytes = bytes + self.footprints.snapshot_bytes(tenant);
        let has_room = self.tenant(tenant).lock().has_storage_for(bytes);
        has_room.then_some(()).ok_or(Throttled::AtStorageQuota)
    }

    /// This host's own consumption, by tenant.
    pub fn consumption(&self) -> BTreeMap<String, Consumption> {
        let of = |tenant: &Tenant| Consumption {
            event_bytes: tenant.event_bytes,
            recent_deploys: tenant.recent_deploys(),
        };
        let tenants = self.tenants.lock().clone().into_iter();
        let all = tenants.map(|(name, tenant)| (name, of(&tenant.lock())));
        all.filter(|(_, it)| *it != Consumption::default())
            .collect()
    }

    /// Replaces what is known of the other hosts. A tenant is named once for each host.
    pub fn note_consumption_elsewhere(&self, all: impl Iterator<Item = (String, Consumption)>) {
        let mut totals = HashMap::<_, Consumption>::new();
        totals.extend(
            self.tenants
                .lock()
                .keys()
                .map(|it| (it.clone(), Consumption::default())),
        );
        for (tenant, part) in all {
            let total = totals.entry(tenant).or_default();
            total.event_bytes += part.event_bytes;
            total.recent_deploys += part.recent_deploys;
        }
        for (tenant, total) in totals {
            self.tenant(&tenant).lock().elsewhere = total;
        }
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
        self.stakes.totals.code_bytes + self.event_bytes + self.elsewhere.event_bytes
    }

    fn recent_deploys(&self) -> f64 {
        let rate = self.quota.deploys_per_minute.unwrap_or(0) as f64;
        let decayed =
            |(count, at): (f64, Instant)| count - rate * at.elapsed().as_secs_f64() / 60.0;
        self.deploys.map_or(0.0, decayed).max(0.0)
    }

    fn has_storage_for(&self, bytes: u64) -> bool {
        (self.quota.stored_mib)
            .is_none_or(|mib| self.stored_bytes() + bytes <= mib.saturating_mul(1 << 20))
    }

    fn check_growth(&self, old: Totals, snapshot_bytes: u64) -> Result<()> {
        let (quota, new) = (self.quota, self.stakes.totals);
        let stores_more = new.code_bytes > old.code_bytes || new.versions > old.versions;
        ensure!(
            !stores_more || self.has_storage_for(snapshot_bytes),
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
                new.requests,
                new.requests > old.requests,
            ),
            (
                "MB of memory",
                quota.memory_mib,
                new.memory_mib,
                new.memory_mib > old.memory_mib,
            ),
        ] {
            let most = quota.map_or(u64::MAX, |it| it - it.div_ceil(UNRESERVED_DIVISOR));
            require!(
                !has_grown || total <= most,
                "reserved concurrency and warm instances would take {total} {what}, and the \
                 tenant's quota leaves {most} for them"
            );
        }
        Ok(())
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
