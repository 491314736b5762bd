//! What one workflow's executions share: their index, their turns, and their tasks.

use std::collections::HashMap;
use std::sync::Arc;

use fcfaas_workflow::Failure;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::index::ExecutionIndex;
use super::record::ExecutionRecord;
use fcfaas_engine::workflow::History;
use fcfaas_model::catalog::{Name, WorkflowRecord};

/// With the time of its creation, so that a later workflow of the same name inherits nothing.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Owner {
    pub name: Name,
    created: Timestamp,
}

impl From<&WorkflowRecord> for Owner {
    fn from(record: &WorkflowRecord) -> Self {
        Self {
            name: record.name.clone(),
            created: record.created,
        }
    }
}

pub struct ExecutionQueue {
    pub owner: Owner,
    pub state: Mutex<QueueState>,
    /// No more than can run at once, so that executions never fill the queue of requests.
    pub turns: Semaphore,
    /// Its workflow has been deleted.
    pub discarded: CancellationToken,
    /// All that may yet write a record.
    pub tasks: TaskTracker,
}

#[derive(Default)]
pub struct QueueState {
    pub index: ExecutionIndex,
    /// By key, those that have yet to end.
    pub live: HashMap<String, Arc<Handle>>,
}

/// How requests reach the task that runs an execution.
#[derive(Default)]
pub struct Handle {
    /// Its first record is on disk, or never will be.
    pub accepted: CancellationToken,
    /// Its last record is on disk, or its task has left it.
    pub left: CancellationToken,
    pub stop: CancellationToken,
    /// Set before `stop`, if a client asked for that.
    pub stop_reason: Mutex<Option<Failure>>,
    /// That of the latest attempt, if this daemon has made one.
    pub history: Mutex<Option<History>>,
}

impl ExecutionQueue {
    pub fn new(owner: Owner, turns: usize) -> Self {
        Self {
            owner,
            state: Mutex::default(),
            turns: Semaphore::new(turns.min(Semaphore::MAX_PERMITS)),
            discarded: CancellationToken::new(),
            tasks: TaskTracker::new(),
        }
    }

    /// Notes an execution that has yet to end. A deletion stops it.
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
