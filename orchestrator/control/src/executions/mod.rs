//! Asynchronous executions of workflows. Each is on disk from before it is accepted until it
//! expires, so it runs at least once. Only its name, status and times are held in memory.

mod index;
mod queue;
mod record;
mod runner;
mod upkeep;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use fcfaas_model::catalog::{WorkflowRecord, new_id};
use fcfaas_model::error::{NotFound, Throttled};
use fcfaas_model::{Context, Error, ErrorKind, Result, ensure};
use fcfaas_vmm::background::blocking;
use fcfaas_workflow::Failure;
pub use index::Summary;
use jiff::Timestamp;
use parking_lot::Mutex;
use queue::{ExecutionQueue, Handle, WorkflowId};
pub use record::{End, ExecutionId, ExecutionRecord, Status};
use runner::Runner;
use tokio_util::sync::CancellationToken;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::invoker::Invoker;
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
    limits: ExecutionLimits,
    queues: Mutex<HashMap<WorkflowId, Arc<ExecutionQueue>>>,
    /// Cancelled when the daemon begins to shut down.
    stopping: CancellationToken,
}

/// A client's request to start an execution.
pub struct StartRequest {
    pub name: String,
    /// Valid JSON.
    pub input: String,
    pub trace_id: Option<String>,
}

impl Executions {
    pub fn new(
        records: Records,
        registry: Arc<Registry>,
        invoker: Arc<Invoker>,
        limits: ExecutionLimits,
    ) -> Arc<Self> {
        let (queues, stopping) = Default::default();
        Arc::new(Self {
            records,
            registry,
            invoker,
            limits,
            queues,
            stopping,
        })
    }

    /// Once this returns, the execution survives a crash. Unless `may_repeat_name`, repeating a
    /// running execution's name and input returns that execution. Not to be cancelled.
    pub async fn accept(
        self: &Arc<Self>,
        workflow: &WorkflowRecord,
        order: StartRequest,
        may_repeat_name: bool,
    ) -> Result<Summary> {
        let (queue, _writing) = self.open_queue(workflow)?;
        let mut record = ExecutionRecord {
            id: ExecutionId(order.name.clone()),
            workflow: workflow.clone(),
            input: order.input,
            trace_id: order.trace_id,
            accepted: Timestamp::now(),
            attempts: 0,
            end: None,
            history: Vec::new(),
        };
        let key = format!("{:020}-{}", record.accepted.as_microsecond(), new_id());
        let live = loop {
            if let Some(live) = self.claim_name(&queue, &key, &record)? {
                break live;
            }
            if may_repeat_name {
                record.id = ExecutionId(format!("{}:{}", order.name, new_id()));
            } else if let Some(other) = self.get(workflow, &record.id).await? {
                let is_same = other.end.is_none() && other.input == record.input;
                let in_use = format!(
                    "an execution named {:?} has ended, or has another input; choose another name",
                    order.name
                );
                ensure!(is_same, Error::new(ErrorKind::NameInUse, in_use));
                return Ok((&other).into());
            }
        };
        let _settled = live.accepted.clone().drop_guard();
        let written = self.records.put(&key, record).await;
        let record = written.inspect_err(|_| {
            let mut state = queue.state.lock();
            state.index.forget(&key);
            state.live.remove(&key);
            live.left.cancel();
        })?;
        let executions = self.clone();
        let runner = Runner {
            executions,
            queue,
            key,
            live,
        };
        runner.spawn();
        Ok((&record).into())
    }

    /// Reads an execution's record, which lacks the history of an attempt in progress.
    pub async fn get(
        &self,
        workflow: &WorkflowRecord,
        id: &ExecutionId,
    ) -> Result<Option<ExecutionRecord>> {
        let Some((queue, key, live)) = self.find(workflow, id) else {
            return Ok(None);
        };
        if let Some(live) = &live {
            live.accepted.cancelled().await;
        }
        let record = self.records.get(&key).await?;
        if record.is_none() {
            queue.state.lock().index.forget(&key);
        }
        Ok(record)
    }

    /// Like [`Self::get`], but includes a running execution's history so far.
    pub async fn get_with_history(
        &self,
        workflow: &WorkflowRecord,
        id: &ExecutionId,
    ) -> Result<Option<ExecutionRecord>> {
        let live = (self.find(workflow, id)).and_then(|(_, _, live)| live);
        let mut record = self.get(workflow, id).await?;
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

    /// Aborts an execution unless it has ended, and returns its end once that is on disk.
    pub async fn stop(
        &self,
        workflow: &WorkflowRecord,
        id: &ExecutionId,
        reason: Failure,
    ) -> Result<Option<End>> {
        if let Some((_, _, Some(live))) = self.find(workflow, id) {
            live.stop_reason.lock().get_or_insert(reason);
            live.stop.cancel();
            live.left.cancelled().await;
        }
        let end = |record: ExecutionRecord| {
            (record.end).context("the daemon is stopping; stop the execution once it is back")
        };
        self.get(workflow, id).await?.map(end).transpose()
    }

    /// The newest `count` executions that are `wanted`, each with a key that sorts by age.
    pub fn list(
        &self,
        workflow: &WorkflowRecord,
        count: usize,
        wanted: impl Fn(&str, &Summary) -> bool,
    ) -> Vec<(String, Summary)> {
        let Some(queue) = self.queue(workflow) else {
            return Vec::new();
        };
        let state = queue.state.lock();
        let all = state.index.newest_first();
        all.filter(|(key, summary)| wanted(key, summary))
            .take(count)
            .map(|(key, summary)| (key.clone(), summary.clone()))
            .collect()
    }

    /// Enters the execution under its name. `None` if another execution has that name.
    fn claim_name(
        &self,
        queue: &ExecutionQueue,
        key: &str,
        record: &ExecutionRecord,
    ) -> Result<Option<Arc<Handle>>, Throttled> {
        let mut state = queue.state.lock();
        if state.index.key_of(&record.id).is_some() {
            return Ok(None);
        }
        if state.index.running_bytes() >= self.limits.backlog_bytes {
            return Err(Throttled::TooManyExecutions);
        }
        Ok(Some(queue.enter(&mut state, key, record)))
    }

    fn find(
        &self,
        workflow: &WorkflowRecord,
        id: &ExecutionId,
    ) -> Option<(Arc<ExecutionQueue>, String, Option<Arc<Handle>>)> {
        let queue = self.queue(workflow)?;
        let state = queue.state.lock();
        let key = state.index.key_of(id)?;
        Some((queue.clone(), key.to_owned(), state.live.get(key).cloned()))
    }

    fn queue(&self, workflow: &WorkflowRecord) -> Option<Arc<ExecutionQueue>> {
        self.queues.lock().get(&workflow.into()).cloned()
    }

    /// Deleting the workflow waits for the returned token, so that no record is left behind.
    fn open_queue(
        &self,
        workflow: &WorkflowRecord,
    ) -> Result<(Arc<ExecutionQueue>, TaskTrackerToken)> {
        let (mut queues, owner) = (self.queues.lock(), WorkflowId::from(workflow));
        ensure!(
            self.entry_of(&owner).is_some(),
            NotFound(format!("the workflow {} has been deleted", owner.name))
        );
        let new = || Arc::new(ExecutionQueue::new(owner.clone(), self.limits.max_running));
        let queue = queues.entry(owner.clone()).or_insert_with(new);
        Ok((queue.clone(), queue.tasks.token()))
    }

    /// `None` if the workflow has been deleted, even if another has taken its name.
    fn entry_of(&self, owner: &WorkflowId) -> Option<Arc<WorkflowEntry>> {
        let entry = self.registry.workflow(&owner.name).ok();
        entry.filter(|entry| WorkflowId::from(&entry.record) == *owner)
    }
}
