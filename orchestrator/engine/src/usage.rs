//! What each function and workflow has used, for as long as the host has had its state folder.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use fcfaas_model::catalog::Name;
use fcfaas_store::{Digest, Record, Table};
use parking_lot::{Mutex, MutexGuard};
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
pub struct UsageTable {
    /// Not yet in `totals`. Requests take only this lock, so a long list never holds one up.
    recent: Mutex<HashMap<(Name, Kind), Usage>>,
    totals: Mutex<Totals>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Function,
    Workflow,
}

#[derive(Default)]
struct Totals {
    records: HashMap<String, UsageRecord>,
    unsaved: HashSet<String>,
}

impl Usage {
    pub fn gb_seconds(self) -> f64 {
        self.mb_milliseconds as f64 / (1024.0 * 1000.0)
    }

    fn add(&mut self, other: Self) {
        self.requests += other.requests;
        self.mb_milliseconds = self.mb_milliseconds.saturating_add(other.mb_milliseconds);
    }
}

impl UsageTable {
    pub fn count(&self, workload: &Workload, requests: u64, duration: Duration) {
        let milliseconds = u64::try_from(duration.as_micros().div_ceil(1000).max(1));
        let mb_milliseconds = milliseconds.map_or(u64::MAX, |it| {
            it.saturating_mul(workload.settings().memory_mb.into())
        });
        let kind = match workload {
            Workload::Function(_) => Kind::Function,
            Workload::Workflow(_) => Kind::Workflow,
        };
        let key = (workload.billed_name(), kind);
        self.recent.lock().entry(key).or_default().add(Usage {
            requests,
            mb_milliseconds,
        });
    }

    fn totals(&self) -> MutexGuard<'_, Totals> {
        let mut totals = self.totals.lock();
        let recent = std::mem::take(&mut *self.recent.lock());
        for ((name, kind), usage) in recent {
            totals.unsaved.insert(name.tenant.clone());
            let record = totals.records.entry(name.tenant).or_default();
            let by_name = match kind {
                Kind::Function => &mut record.functions,
                Kind::Workflow => &mut record.workflows,
            };
            by_name.entry(name.short).or_default().add(usage);
        }
        totals
    }

    /// Sets a tenant's totals to those of an earlier daemon.
    pub fn restore(&self, tenant: String, record: UsageRecord) {
        self.totals.lock().records.insert(tenant, record);
    }

    /// The records of the chosen tenants, in order of name.
    pub fn of(&self, is_chosen: impl Fn(&str) -> bool) -> BTreeMap<String, UsageRecord> {
        let totals = self.totals();
        let chosen = (totals.records.iter()).filter(|(tenant, _)| is_chosen(tenant));
        chosen
            .map(|(tenant, it)| (tenant.clone(), it.clone()))
            .collect()
    }

    /// The records that have changed since the last call.
    pub fn take_unsaved(&self) -> BTreeMap<String, UsageRecord> {
        let mut totals = self.totals();
        let unsaved = std::mem::take(&mut totals.unsaved).into_iter();
        let record = |tenant: String| Some((tenant.clone(), totals.records.get(&tenant)?.clone()));
        unsaved.filter_map(record).collect()
    }

    pub fn mark_unsaved(&self, tenant: String) {
        self.totals.lock().unsaved.insert(tenant);
    }
}
