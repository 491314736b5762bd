//! The state that one workflow's executions share.

use std::collections::HashMap;
use std::sync::Arc;

use fcfaas_engine::workflow::History;
use fcfaas_model::catalog::{Name, WorkflowRecord};
use fcfaas_workflow::Failure;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::events::QUEUE_PLACES;

use super::index::ExecutionIndex;
use super::record::ExecutionRecord;

/// A workflow's identity. The creation time tells it from a later workflow of the same name.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WorkflowId {
    pub name: Name,
    created: Timestamp,
}

impl From<&WorkflowRecord> for WorkflowId {
    fn from(record: &WorkflowRecord) -> Self {
        Self {
            name: record.name.clone(),
            created: record.created,
        }
    }
}

pub struct ExecutionQueue {
    pub owner: WorkflowId,
    pub state: Mutex<QueueState>,
    /// A permit for each execution that can run at once, so they never fill the request queue.
    pub turns: Semaphore,
    /// A permit for each execution that can wait for an instance, with its input in memory.
    pub queue_places: Arc<Semaphore>,
    /// Cancelled when the workflow has been deleted, or another host takes over its executions.
    pub discarded: CancellationToken,
    /// Every task that may still write an execution's record.
    pub tasks: TaskTracker,
}

#[derive(Default)]
pub struct QueueState {
    pub index: ExecutionIndex,
    /// The unfinished executions, by key.
    pub live: HashMap<String, Arc<Handle>>,
}

impl QueueState {
    /// False while the execution is being accepted.
    pub fn is_stored(&self, key: &str) -> bool {
        self.live
            .get(key)
            .is_none_or(|it| it.accepted.is_cancelled())
    }
}

/// Lets API calls watch and stop the task that runs an execution.
#[derive(Default)]
pub struct Handle {
    /// Cancelled once the execution's first record is on disk, or could not be written.
    pub accepted: CancellationToken,
    /// Cancelled once the execution's last record is on disk, or its task has given up.
    pub left: CancellationToken,
    pub stop: CancellationToken,
    /// Set before `stop` is cancelled, if a client asked for the stop.
    pub stop_reason: Mutex<Option<Failure>>,
    /// The latest attempt's history, if this daemon has made an attempt.
    pub history: Mutex<Option<History>>,
}

impl ExecutionQueue {
    pub fn new(owner: WorkflowId, turns: usize) -> Self {
        Self {
            owner,
            queue_places: Arc::new(Semaphore::new(QUEUE_PLACES)),
            state: Mutex::default(),
            turns: Semaphore::new(turns.min(Semaphore::MAX_PERMITS)),
            discarded: CancellationToken::new(),
            tasks: TaskTracker::new(),
        }
    }

    /// Adds an unfinished execution, which stops if the workflow is deleted.
    pub fn enter(
        &self,
        state: &mut QueueState,
        key: &str,
        record: &ExecutionRecord,
    ) -> Arc<Handle> {
        let live = Arc::new(Handle {
            stop: self.discarded.child_token(),
            ..Handle::default()
        });
        state.index.put(key, record.into());
        state.live.insert(key.to_owned(), live.clone());
        live
    }
}
