//! Asynchronous executions of workflows. Each is stored from before it is accepted until it
//! expires, so it runs at least once. Only its name, status and times are held in memory.

mod accepting;
mod everywhere;
mod index;
mod queue;
mod record;
mod runner;
mod upkeep;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

pub use accepting::StartRequest;
pub use everywhere::Selection;
use fcfaas_model::catalog::WorkflowRecord;
use fcfaas_model::error::NotFound;
use fcfaas_model::{Error, Result, ensure};
use fcfaas_store::Error as StoreError;
use fcfaas_vmm::background::blocking;
use fcfaas_workflow::Failure;
pub use index::Summary;
use parking_lot::Mutex;
use queue::{ExecutionQueue, Handle, WorkflowId};
pub use record::{End, ExecutionId, ExecutionRecord, Status};
use tokio_util::sync::CancellationToken;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::invoker::Invoker;
use crate::peers::Peers;
use crate::records::Records;
use crate::registry::{Registry, WorkflowEntry};

/// The limits on one workflow's executions.
#[derive(Debug, Clone, Copy)]
pub struct ExecutionLimits {
    pub max_running: usize,
    /// The limit on the disk space of unfinished executions.
    pub backlog_bytes: u64,
    /// How long an execution that has ended is kept.
    pub retention: Duration,
    pub retention_bytes: u64,
    /// How long a shutdown waits for requests in flight.
    pub drain: Duration,
}

pub struct Executions {
    records: Records,
    registry: Arc<Registry>,
    invoker: Arc<Invoker>,
    peers: Arc<Peers>,
    limits: ExecutionLimits,
    queues: Mutex<HashMap<WorkflowId, Arc<ExecutionQueue>>>,
    /// Held while a stop is stored for an execution that no longer has a task.
    late_stops: tokio::sync::Mutex<()>,
    /// Cancelled when the daemon begins to shut down.
    stopping: CancellationToken,
}

impl Executions {
    pub fn new(
        records: Records,
        registry: Arc<Registry>,
        invoker: Arc<Invoker>,
        peers: Arc<Peers>,
        limits: ExecutionLimits,
    ) -> Arc<Self> {
        let (queues, late_stops, stopping) = Default::default();
        Arc::new(Self {
            records,
            registry,
            invoker,
            peers,
            limits,
            queues,
            late_stops,
            stopping,
        })
    }

    /// Reads the record of an execution on this host, which lacks the history of an attempt in progress.
    async fn read(
        &self,
        workflow: &WorkflowId,
        id: &ExecutionId,
    ) -> Result<Option<ExecutionRecord>> {
        let Some((queue, key, live)) = self.find(workflow, id) else {
            return Ok(None);
        };
        if let Some(live) = &live {
            live.accepted.cancelled().await;
        }
        let record = self.records.get(&key).await?;
        // A live execution's own task takes it out of the index.
        if record.is_none() && live.is_none() {
            queue.state.lock().index.forget(&key);
        }
        Ok(record)
    }

    /// Like [`Self::read`], but includes a running execution's history so far.
    async fn read_with_history(
        &self,
        workflow: &WorkflowId,
        id: &ExecutionId,
    ) -> Result<Option<ExecutionRecord>> {
        let live = (self.find(workflow, id)).and_then(|(_, _, live)| live);
        let mut record = self.read(workflow, id).await?;
        let history = live.and_then(|live| live.history.lock().clone());
        blocking(move || {
            let running = record.as_mut().filter(|record| record.end.is_none());
            if let Some((record, history)) = running.zip(history) {
                record.set_history(&history);
            }
            Ok(record)
        })
        .await
    }

    /// Aborts an execution unless it has ended, and returns its end once that is stored.
    async fn stop_own(
        &self,
        workflow: &WorkflowId,
        id: &ExecutionId,
        reason: Failure,
    ) -> Result<Option<End>> {
        let Some((queue, key, Some(live))) = self.find(workflow, id) else {
            return Ok(self.read(workflow, id).await?.and_then(|it| it.end));
        };
        let reason = live.stop_reason.lock().get_or_insert(reason).clone();
        live.stop.cancel();
        live.left.cancelled().await;
        let (_writing, _turn) = (queue.tasks.token(), self.late_stops.lock().await);
        let mut record = match self.read(workflow, id).await? {
            Some(record) if record.end.is_none() && !queue.discarded.is_cancelled() => record,
            other => return Ok(other.and_then(|it| it.end)),
        };
        // The execution's task has left, as the daemon is draining.
        record.end = Some(End::without_output(Status::Aborted, reason));
        let record = self.records.put(&key, record).await?;
        queue.state.lock().index.put(&key, (&record).into());
        Ok(record.end)
    }

    fn find(
        &self,
        workflow: &WorkflowId,
        id: &ExecutionId,
    ) -> Option<(Arc<ExecutionQueue>, String, Option<Arc<Handle>>)> {
        let queue = self.queue(workflow)?;
        let state = queue.state.lock();
        let key = state.index.key_of(id)?;
        Some((queue.clone(), key.to_owned(), state.live.get(key).cloned()))
    }

    fn queue(&self, workflow: &WorkflowId) -> Option<Arc<ExecutionQueue>> {
        self.queues.lock().get(workflow).cloned()
    }

    /// Deleting the workflow waits for the returned token, so that no record is left behind.
    fn open_queue(
        &self,
        workflow: &WorkflowRecord,
    ) -> Result<(Arc<ExecutionQueue>, TaskTrackerToken)> {
        let (mut queues, owner) = (self.queues.lock(), WorkflowId::from(workflow));
        ensure!(self.entry_of(&owner).is_some(), deleted(&owner));
        let new = || Arc::new(ExecutionQueue::new(owner.clone(), self.limits.max_running));
        let queue = queues.entry(owner.clone()).or_insert_with(new);
        Ok((queue.clone(), queue.tasks.token()))
    }

    fn reason_for_discarding(&self, queue: &ExecutionQueue) -> Error {
        match self.entry_of(&queue.owner) {
            Some(_) => StoreError::Ousted.into(),
            None => deleted(&queue.owner).into(),
        }
    }

    /// `None` if the workflow has been deleted, even if another has taken its name.
    fn entry_of(&self, owner: &WorkflowId) -> Option<Arc<WorkflowEntry>> {
        let entry = self.registry.workflow(&owner.name).ok();
        entry.filter(|entry| WorkflowId::from(&entry.record) == *owner)
    }
}

fn deleted(workflow: &WorkflowId) -> NotFound {
    NotFound(format!("the workflow {} has been deleted", workflow.name))
}
