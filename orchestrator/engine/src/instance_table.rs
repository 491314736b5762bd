//! What `ps` shows: a row for each instance, kept by the instance itself.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fcfaas_protocol::{RewindSteps, Tracker};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::meters::micros;
use fcfaas_model::catalog::Isolation;
use fcfaas_model::catalog::{Shared, VersionId};
use fcfaas_vmm::backend::{BackendKind, Gauge};
use fcfaas_vmm::background::blocking;

/// How long a listing waits for rewinds, so that it counts those of answered requests.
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

/// What an instance is doing.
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
    /// If so, `function` is the workflow's name.
    pub is_workflow: bool,
    pub tenant: String,
    pub version: VersionId,
    pub state: InstanceState,
    pub activity: Activity,
    pub backend: BackendKind,
    pub isolation: Isolation,
    /// How much of its init it shares with other instances and requests.
    pub init_shared: Option<Shared>,
    pub tracker: Tracker,
    pub requests: u64,
    pub rewinds: u64,
    pub last_rewind_us: u64,
    pub last_rewind_pages: u64,
    pub last_rewind_steps_us: RewindMicros,
    /// Guest pages that it does not share; when deduplicated, as they were before.
    pub private_bytes: u64,
    /// When deduplicated, all that is held for it.
    pub stored_bytes: u64,
    /// Its function's, as a tainted instance is gone at once.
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
    /// The host's memory that it takes.
    pub fn held_bytes(&self) -> u64 {
        match self.state {
            InstanceState::Deduplicated => self.stored_bytes,
            _ => self.private_bytes,
        }
    }

    /// What holding it as patches saves.
    pub fn saved_bytes(&self) -> u64 {
        self.private_bytes.saturating_sub(self.held_bytes())
    }
}

pub struct RowData {
    pub info: InstanceInfo,
    /// Set while a guest runs.
    pub gauge: Option<Gauge>,
}

/// Rows in the order of their instances' births.
#[derive(Clone, Default)]
pub struct InstanceTable(Arc<Mutex<BTreeMap<u64, watch::Receiver<RowData>>>>);

/// An instance's row, which goes when this is dropped.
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
