//! The table that `fcfaas ps` shows. Each instance updates its own row.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use fcfaas_memory::budget::Reservation;
use fcfaas_model::catalog::{Isolation, Shared, VersionId};
use fcfaas_protocol::{RewindSteps, Tracker};
use fcfaas_vmm::backend::{BackendKind, Gauge};
use fcfaas_vmm::background::blocking;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::meters::micros;

/// How long a listing waits for rewinds, so that it counts the rewinds of answered requests.
const SETTLING: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum InstanceState {
    Warm,
    /// Loaded, and not yet resumed.
    Pooled,
    Deduplicated,
}

impl InstanceState {
    pub const ALL: [Self; 3] = [Self::Warm, Self::Pooled, Self::Deduplicated];
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Activity {
    Ready,
    Busy,
    /// Answered, and rewinding if its isolation asks for that.
    Settling,
    Deduplicating,
    Waking,
    Forking,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct InstanceInfo {
    pub id: String,
    pub function: String,
    /// If true, `function` is the workflow's name.
    pub is_workflow: bool,
    pub tenant: String,
    pub version: VersionId,
    pub state: InstanceState,
    pub activity: Activity,
    pub backend: BackendKind,
    pub isolation: Isolation,
    /// How much of init is shared with other instances and requests.
    pub init_shared: Option<Shared>,
    pub tracker: Tracker,
    pub requests: u64,
    pub rewinds: u64,
    pub last_rewind_us: u64,
    pub last_rewind_pages: u64,
    pub last_rewind_steps_us: RewindMicros,
    /// The guest's unshared memory; for a deduplicated instance, before deduplication.
    pub private_bytes: u64,
    /// The memory that a deduplicated instance takes.
    pub stored_bytes: u64,
    /// The whole function's taints by cause, since a tainted instance leaves the table at once.
    pub function_taints: BTreeMap<String, u64>,
}

/// The largest parts of a rewind's time.
#[derive(Debug, Default, Clone, Copy, Serialize, Deserialize)]
pub struct RewindMicros {
    stop: u64,
    find: u64,
    write: u64,
}

impl From<RewindSteps> for RewindMicros {
    fn from(steps: RewindSteps) -> Self {
        Self {
            stop: micros(steps.stopping),
            find: micros(steps.finding),
            write: micros(steps.writing),
        }
    }
}

impl InstanceInfo {
    /// The host memory that the instance takes.
    pub fn held_bytes(&self) -> u64 {
        match self.state {
            InstanceState::Deduplicated => self.stored_bytes,
            _ => self.private_bytes,
        }
    }

    /// The memory that deduplication saves.
    pub fn saved_bytes(&self) -> u64 {
        self.private_bytes.saturating_sub(self.held_bytes())
    }
}

pub struct RowData {
    pub info: InstanceInfo,
    /// Measures the guest's private memory. Set while the instance has a VMM.
    pub gauge: Option<Gauge>,
    /// The instance's share of the budget, while it has a VMM.
    pub reservation: Weak<Reservation>,
}

/// A row for each instance, oldest first.
#[derive(Clone, Default)]
pub struct InstanceTable(Arc<Mutex<BTreeMap<u64, watch::Receiver<RowData>>>>);

/// An instance's row, which is removed when this handle is dropped.
pub struct Row {
    table: InstanceTable,
    position: u64,
    data: watch::Sender<RowData>,
}

impl InstanceTable {
    pub fn add(&self, data: RowData) -> Row {
        let (data, receiver) = watch::channel(data);
        let mut rows = self.0.lock();
        let position = rows.last_key_value().map_or(0, |(last, _)| last + 1);
        rows.insert(position, receiver);
        Row {
            table: self.clone(),
            position,
            data,
        }
    }

    /// Like [`Self::list`], but measures nothing: a VM's `private_bytes` is its reservation.
    pub fn list_as_charged(&self) -> Vec<InstanceInfo> {
        let rows: Vec<_> = self.0.lock().values().cloned().collect();
        let describe = |row: &watch::Receiver<RowData>| {
            let RowData {
                info, reservation, ..
            } = &*row.borrow();
            let private_bytes = reservation
                .upgrade()
                .map_or(info.private_bytes, |it| it.bytes());
            InstanceInfo {
                private_bytes,
                ..info.clone()
            }
        };
        rows.iter().map(describe).collect()
    }

    pub async fn list(&self) -> fcfaas_model::Result<Vec<InstanceInfo>> {
        let rows: Vec<_> = self.0.lock().values().cloned().collect();
        let deadline = Instant::now() + SETTLING;
        let mut listed = Vec::with_capacity(rows.len());
        for mut row in rows {
            if row.borrow_and_update().info.activity == Activity::Settling {
                let _ = timeout_at(deadline, row.changed()).await;
            }
            let is_alive = row.has_changed().is_ok();
            if is_alive {
                let data = row.borrow();
                listed.push((data.info.clone(), data.gauge.clone()));
            }
        }
        let measure = |(mut info, gauge): (InstanceInfo, Option<Gauge>)| {
            info.private_bytes = gauge.and_then(|read| read()).unwrap_or(info.private_bytes);
            info
        };
        blocking(move || Ok(listed.into_iter().map(measure).collect())).await
    }
}

impl Row {
    pub fn update(&self, change: impl FnOnce(&mut RowData)) {
        self.data.send_modify(change);
    }

    pub fn set_activity(&self, activity: Activity) {
        self.update(|row| row.info.activity = activity);
    }
}

impl Drop for Row {
    fn drop(&mut self) {
        self.table.0.lock().remove(&self.position);
    }
}
