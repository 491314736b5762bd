//! Resumes, expires and discards executions, and waits for them at shutdown.

use std::collections::HashSet;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use fcfaas_model::catalog::Name;
use fcfaas_model::{Result, ensure};
use fcfaas_store::Table;
use fcfaas_vmm::background::{blocking, side_by_side};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::index::{Key, Row};
use super::queue::{ExecutionQueue, QueueState};
use super::record::ExecutionRecord;
use super::storage::Stored;
use super::{Executions, storage, token};

const LONGEST_SLEEP: Duration = Duration::from_secs(60);
const SHORTEST_SLEEP: Duration = Duration::from_secs(1);
/// How many stored executions a thread takes at a time, to index them.
const SHARE: usize = 32;

/// An execution with the time of its next turn.
type Due = (Arc<ExecutionQueue>, Key, Timestamp);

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
            self.offers.retain(|_| true);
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

    /// Indexes stored executions that this host has not seen, and schedules the unfinished ones.
    pub(crate) async fn adopt(self: &Arc<Self>, mut keys: Vec<String>) -> Result<()> {
        let executions = self.clone();
        let adopt = blocking(move || {
            keys.sort_unstable();
            let is_same = |a: &String, b: &String| main_key(a) == main_key(b);
            let all = Vec::from_iter(keys.chunk_by(is_same));
            // Decoding the records takes most of the time of a start with many executions.
            let cores = thread::available_parallelism()?.get();
            let (shares, runtime) = (Mutex::new(all.chunks(SHARE)), Handle::current());
            let (next_share, found) = (|| shares.lock().next(), Mutex::new(Vec::new()));
            side_by_side(cores.min(all.len().div_ceil(SHARE)), &|| -> Result<()> {
                let _entered = runtime.enter();
                while let Some(share) = next_share() {
                    let indexed = executions.index_all(share);
                    found.lock().push(indexed);
                }
                Ok(())
            })?;
            let (due, waste): (Vec<_>, Vec<_>) = found.into_inner().into_iter().unzip();
            // Only now, as a parent's turn looks for its children.
            for (queue, key, time) in due.into_iter().flatten() {
                executions.schedule_adopted(&queue, &key, time);
            }
            Ok(waste.concat())
        });
        let removed = self
            .records
            .remove_many(Table::Executions, adopt.await?)
            .await;
        removed.unwrap_or_else(|error| {
            tracing::warn!("cannot remove executions' old records: {error}")
        });
        Ok(())
    }

    /// Takes each execution as the keys of its records. Returns their turns, and the keys of waste.
    fn index_all(self: &Arc<Self>, executions: &[&[String]]) -> (Vec<Due>, Vec<String>) {
        let (mut due, mut waste) = (Vec::new(), Vec::new());
        let keys = Vec::from_iter(executions.iter().map(|it| main_key(&it[0])));
        let found = storage::read_records(&self.records.store, &keys);
        for (records, main) in executions.iter().zip(found) {
            let index = |main| self.index(records, main, &mut due);
            match main.and_then(|it| it.map_or(Ok(HashSet::new()), index)) {
                Ok(wanted) => {
                    waste.extend(records.iter().filter(|it| !wanted.contains(*it)).cloned())
                }
                Err(error) => tracing::error!("passing over the execution {}: {error}", records[0]),
            }
        }
        (due, waste)
    }

    /// Indexes the execution that has these records, and returns the keys of those that it needs.
    fn index(
        self: &Arc<Self>,
        keys: &[String],
        record: ExecutionRecord,
        due: &mut Vec<Due>,
    ) -> Result<HashSet<String>> {
        let (store, key) = (&self.records.store, Key::from(main_key(&keys[0])));
        let (stored, record) = match keys {
            [_] => (Stored::of(&record), record),
            _ => storage::with_entries(store, &key, record)
                .map(|(record, stored)| (stored, record))?,
        };
        let name = &record.workflow.name;
        let Ok((queue, _)) = self.open_queue(&record.workflow) else {
            // A workflow whose record is damaged has no entry, but may yet be restored.
            let is_damaged = self.registry.workflow(name).is_err()
                && store.has(Table::Workflows, &name.to_string());
            return Ok(keys.iter().filter(|_| is_damaged).cloned().collect());
        };
        ensure!(
            stored.has_ended || !stored.extent.lacks_entries_before(keys),
            "an entry of the journal of {key} is missing"
        );
        let row = Row::new(
            (&record).into(),
            stored.bytes(),
            Some(stored.extent.clone()),
        );
        queue.state.lock().index.put(&key, row);
        let callbacks = || stored.standing.iter().flat_map(|it| it.callbacks.values());
        callbacks().for_each(|it| self.offers.set(&name.tenant, it, true));
        // A child may have ended just before a crash.
        let check = callbacks()
            .any(|it| it.awaited_child().is_some())
            .then(Timestamp::now);
        due.extend(
            check
                .or(stored.due())
                .map(|time| (queue, key.clone(), time)),
        );
        Ok(HashSet::from_iter(stored.extent.keys(&key)))
    }

    /// A callback that came meanwhile may have scheduled the execution, or even begun its turn.
    fn schedule_adopted(&self, queue: &ExecutionQueue, key: &Key, time: Timestamp) {
        let mut state = queue.state.lock();
        let is_running = state
            .live
            .get(key)
            .is_some_and(|(it, _)| it.running.lock().is_some());
        let earlier = state.index.row(key).and_then(|it| it.due);
        if !is_running {
            queue.schedule(
                &mut state,
                key,
                Some(earlier.map_or(time, |it| it.min(time))),
            );
        }
    }

    /// How many executions on this host have not ended.
    pub fn running_count(&self) -> usize {
        let queues = self.queues.lock();
        queues
            .values()
            .map(|it| it.state.lock().index.running_count())
            .sum()
    }

    /// Stops and forgets every execution, as another host takes them over.
    pub(crate) async fn release_all(&self) {
        let queues = std::mem::take(&mut *self.queues.lock());
        queues.values().for_each(|it| it.discarded.cancel());
        for queue in queues.into_values() {
            queue.tasks.close();
            queue.tasks.wait().await;
        }
        self.offers.retain(|_| false);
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
        let keys = queue.state.lock().index.stored_keys();
        let is_own = |token: &str| {
            token::address(token)
                .is_some_and(|it| it.0 == queue.owner.name && queue.find(&it.1).is_some())
        };
        self.offers.retain(|token| !is_own(token));
        let removed = self.records.remove_many(Table::Executions, keys).await;
        self.queues.lock().remove(&queue.owner);
        removed
    }

    /// Expires what an execution's end has put over the limit.
    pub(super) fn expire_soon(self: &Arc<Self>, queue: &Arc<ExecutionQueue>) {
        let (this, own) = (self.clone(), queue.clone());
        queue.tasks.spawn(async move { this.expire(&own).await });
    }

    async fn expire(&self, queue: &ExecutionQueue) {
        let horizon = Timestamp::now().checked_sub(self.limits.retention);
        let horizon = horizon.unwrap_or(Timestamp::MIN);
        let most_bytes = self.limits.retention_bytes;
        let expired = {
            let QueueState { index, live } = &mut *queue.state.lock();
            index.expire(horizon, most_bytes, |key| live.contains_key(key))
        };
        if !expired.is_empty()
            && let Err(error) = self.records.remove_many(Table::Executions, expired).await
        {
            tracing::warn!("cannot remove expired executions: {error}");
        }
    }
}

/// The key of the main record of the execution that has a record under `key`.
fn main_key(key: &str) -> &str {
    key.split_once('.').map_or(key, |it| it.0)
}
