//! The state that one workflow's executions share.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use fcfaas_engine::workflow::History;
use fcfaas_model::catalog::{Name, WorkflowRecord};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, Semaphore, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::index::{ExecutionIndex, Key};
use super::record::ExecutionId;
use super::storage::Stored;
use crate::events::QUEUE_PLACES;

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
    /// Notified when an execution has become the first that is due.
    pub rescheduled: Notify,
    /// A permit for each execution that can run at once, so they never fill the request queue.
    pub turns: Arc<Semaphore>,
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
    /// The executions that are in use, each with the number of its users.
    pub live: HashMap<Key, (Arc<Handle>, usize)>,
}

/// What the users of one execution share.
#[derive(Default)]
pub struct Handle {
    /// Held while the execution's records are read together or written. `None` until they are read.
    pub stored: tokio::sync::Mutex<Option<Stored>>,
    /// Notified after each write.
    pub changed: watch::Sender<()>,
    /// Set while the execution has its turn.
    pub running: Mutex<Option<Running>>,
    is_lingering: AtomicBool,
}

#[derive(Clone)]
pub struct Running {
    /// Cancelled once the turn may write no more.
    pub stop: CancellationToken,
    /// The events of an Express execution's latest attempt.
    pub history: Option<History>,
}

/// One user's hold on an execution, which does not expire meanwhile.
pub struct Live {
    pub queue: Arc<ExecutionQueue>,
    pub key: Key,
    handle: Arc<Handle>,
}

impl ExecutionQueue {
    pub fn new(owner: WorkflowId, turns: usize) -> Self {
        Self {
            owner,
            queue_places: Arc::new(Semaphore::new(QUEUE_PLACES)),
            state: Mutex::default(),
            rescheduled: Notify::new(),
            turns: Arc::new(Semaphore::new(turns.min(Semaphore::MAX_PERMITS))),
            discarded: CancellationToken::new(),
            tasks: TaskTracker::new(),
        }
    }

    pub fn find(self: &Arc<Self>, id: &ExecutionId) -> Option<Live> {
        let mut state = self.state.lock();
        let key = state.index.key_of(id)?.clone();
        Some(self.hold(&mut state, key))
    }

    pub fn hold(self: &Arc<Self>, state: &mut QueueState, key: Key) -> Live {
        let (handle, users) = state.live.entry(key.clone()).or_default();
        *users += 1;
        Live {
            queue: self.clone(),
            handle: handle.clone(),
            key,
        }
    }

    pub fn schedule(&self, state: &mut QueueState, key: &Key, due: Option<Timestamp>) {
        state.index.set_due(key, due);
        if state.index.first_due().is_some_and(|it| it.1 == *key) {
            self.rescheduled.notify_one();
        }
    }
}

impl Live {
    /// Keeps what has been read of the execution in memory for a while.
    pub fn linger(&self, period: Duration) {
        if !self.is_lingering.swap(true, Relaxed) {
            let held = self
                .queue
                .hold(&mut self.queue.state.lock(), self.key.clone());
            tokio::spawn(async move {
                tokio::time::sleep(period).await;
                held.is_lingering.store(false, Relaxed);
            });
        }
    }
}

impl Deref for Live {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.handle
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        let live = &mut self.queue.state.lock().live;
        if let Some((_, users)) = live.get_mut(&self.key) {
            *users -= 1;
            if *users == 0 {
                live.remove(&self.key);
            }
        }
    }
}
