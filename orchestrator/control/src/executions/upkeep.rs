//! Resumes, expires and discards executions, and waits for them at shutdown.

use std::sync::Arc;
use std::time::Duration;

use fcfaas_model::catalog::Name;
use fcfaas_model::{Error, Result};
use fcfaas_store::Table;
use fcfaas_vmm::background::blocking;
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use super::Executions;
use super::queue::ExecutionQueue;
use super::record::ExecutionRecord;
use super::runner::Runner;

const LONGEST_SLEEP: Duration = Duration::from_secs(60);
const SHORTEST_SLEEP: Duration = Duration::from_secs(1);

impl Executions {
    /// Expires and discards executions until `stopping`, and then waits until none runs.
    pub async fn keep_up(self: Arc<Self>, stopping: CancellationToken) {
        let queues = || Vec::from_iter(self.queues.lock().values().cloned());
        let pause = self.limits.retention.clamp(SHORTEST_SLEEP, LONGEST_SLEEP);
        let mut changes = self.registry.subscribe();
        while !stopping.is_cancelled() {
            for queue in queues() {
                if self.entry_of(&queue.owner).is_some() {
                    self.expire(&queue).await;
                } else if !queue.discarded.is_cancelled() {
                    // Another host has deleted the workflow.
                    tokio::spawn(self.clone().discard(queue));
                }
            }
            stopping
                .run_until_cancelled(tokio::time::timeout(pause, changes.changed()))
                .await;
        }
        self.stopping.cancel();
        for queue in queues() {
            queue.tasks.close();
            queue.tasks.wait().await;
        }
    }

    /// Indexes stored executions that this host has not seen, and restarts the unfinished ones.
    pub(crate) async fn adopt(self: &Arc<Self>, keys: Vec<String>) -> Result<()> {
        let executions = self.clone();
        let runners = blocking(move || Ok(executions.read_all(keys))).await?;
        runners.into_iter().for_each(Runner::spawn);
        Ok(())
    }

    /// Stops and forgets every execution, as another host takes them over.
    pub(crate) async fn release_all(&self) {
        let queues = std::mem::take(&mut *self.queues.lock());
        queues.values().for_each(|it| it.discarded.cancel());
        for queue in queues.into_values() {
            queue.tasks.close();
            queue.tasks.wait().await;
        }
    }

    fn read_all(self: Arc<Self>, keys: Vec<String>) -> Vec<Runner> {
        let (store, mut runners, mut orphans) = (&self.records.store, Vec::new(), Vec::new());
        // A workflow whose record is damaged has no entry, but may yet be restored.
        let is_damaged = |name: &Name| {
            self.registry.workflow(name).is_err() && store.has(Table::Workflows, &name.to_string())
        };
        for key in keys {
            let record = store.get::<ExecutionRecord>(&key).unwrap_or_else(|error| {
                tracing::error!("passing over an execution: {}", Error::from(error));
                None
            });
            let Some(record) = record.filter(|it| !is_damaged(&it.workflow.name)) else {
                continue;
            };
            let Ok((queue, _)) = self.open_queue(&record.workflow) else {
                // The execution's host was lost during the deletion of its workflow.
                orphans.push(key);
                continue;
            };
            let mut state = queue.state.lock();
            match record.end {
                Some(_) => state.index.put(&key, (&record).into()),
                None => runners.push(Runner {
                    live: queue.enter(&mut state, &key, &record),
                    executions: self.clone(),
                    queue: queue.clone(),
                    key,
                }),
            }
        }
        if let Err(error) = store.remove_many(Table::Executions, &orphans) {
            tracing::warn!(
                "cannot remove a deleted workflow's executions: {}",
                Error::from(error)
            );
        }
        runners
    }

    /// Stops and discards the executions of deleted workflows that had this name.
    pub(crate) async fn discard_orphans(self: &Arc<Self>, name: &Name) -> Result<()> {
        let queues = Vec::from_iter(self.queues.lock().values().cloned());
        for queue in queues {
            if queue.owner.name == *name && self.entry_of(&queue.owner).is_none() {
                self.clone().discard(queue).await?;
            }
        }
        Ok(())
    }

    /// If the disk fails, the next start removes the records.
    async fn discard(self: Arc<Self>, queue: Arc<ExecutionQueue>) -> Result<()> {
        queue.discarded.cancel();
        queue.tasks.close();
        queue.tasks.wait().await;
        let keys = queue.state.lock().index.keys();
        let removed = self.records.remove_many(Table::Executions, keys).await;
        self.queues.lock().remove(&queue.owner);
        removed
    }

    pub(super) async fn expire(&self, queue: &ExecutionQueue) {
        let horizon = Timestamp::now().checked_sub(self.limits.retention);
        let horizon = horizon.unwrap_or(Timestamp::MIN);
        let most_bytes = self.limits.retention_bytes;
        let expired = queue.state.lock().index.expire(horizon, most_bytes);
        if !expired.is_empty()
            && let Err(error) = self.records.remove_many(Table::Executions, expired).await
        {
            tracing::warn!("cannot remove expired executions: {error}");
        }
    }
}
