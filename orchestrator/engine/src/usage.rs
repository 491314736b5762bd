//! What each function and workflow has used, for as long as the host has had its state folder.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use fcfaas_store::{Digest, Record, Table};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::workload::Workload;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub requests: u64,
    /// Each request's memory setting, times its duration rounded up to a millisecond.
    pub mb_milliseconds: u64,
}

/// One tenant's totals, by name. They outlive the functions that they count.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct UsageRecord {
    pub functions: BTreeMap<String, Usage>,
    pub workflows: BTreeMap<String, Usage>,
}

impl Record for UsageRecord {
    const TABLE: Table = Table::Usage;

    fn blobs(&self) -> Vec<Digest> {
        Vec::new()
    }
}

#[derive(Default)]
pub struct UsageTable(Mutex<Tenants>);

#[derive(Default)]
struct Tenants {
    records: HashMap<String, UsageRecord>,
    unsaved: HashSet<String>,
}

impl Usage {
    pub fn gb_seconds(self) -> f64 {
        self.mb_milliseconds as f64 / (1024.0 * 1000.0)
    }
}

impl UsageTable {
    pub fn count(&self, workload: &Workload, duration: Duration) {
        let milliseconds = u64::try_from(duration.as_micros().div_ceil(1000).max(1));
        let used = milliseconds.map_or(u64::MAX, |it| {
            it.saturating_mul(workload.settings().memory_mb.into())
        });
        let (name, mut tenants) = (workload.billed_name(), self.0.lock());
        tenants.unsaved.insert(name.tenant.clone());
        let record = tenants.records.entry(name.tenant).or_default();
        let by_name = match workload {
            Workload::Function(_) => &mut record.functions,
            Workload::Workflow(_) => &mut record.workflows,
        };
        let usage = by_name.entry(name.short).or_default();
        usage.requests += 1;
        usage.mb_milliseconds = usage.mb_milliseconds.saturating_add(used);
    }

    /// Sets a tenant's totals to those of an earlier daemon.
    pub fn restore(&self, tenant: String, record: UsageRecord) {
        self.0.lock().records.insert(tenant, record);
    }

    /// The records of the chosen tenants, in order of name.
    pub fn of(&self, is_chosen: impl Fn(&str) -> bool) -> BTreeMap<String, UsageRecord> {
        let tenants = self.0.lock();
        let chosen = tenants
            .records
            .iter()
            .filter(|(tenant, _)| is_chosen(tenant));
        chosen
            .map(|(tenant, it)| (tenant.clone(), it.clone()))
            .collect()
    }

    /// The records that have changed since the last call.
    pub fn take_unsaved(&self) -> BTreeMap<String, UsageRecord> {
        let unsaved = std::mem::take(&mut self.0.lock().unsaved);
        self.of(|tenant| unsaved.contains(tenant))
    }

    pub fn mark_unsaved(&self, tenant: String) {
        self.0.lock().unsaved.insert(tenant);
    }
}
