//! The only way to write an execution's records, and to keep what is in memory true to them.

use std::sync::Arc;

use fcfaas_model::{Context, Result, ensure};
use fcfaas_store::Table;
use tokio::sync::MutexGuard;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::Executions;
use super::index::{Row, Summary};
use super::queue::Live;
use super::record::{End, ExecutionRecord};
use super::standing::{Entry, OpenCallback, Standing};
use super::storage::{self, Stored};

/// The lock on one execution. None of its writes is to be cancelled.
pub struct Editor<'e> {
    executions: &'e Arc<Executions>,
    live: &'e Live,
    stored: MutexGuard<'e, Option<Stored>>,
    _writing: TaskTrackerToken,
}

impl Executions {
    /// Fails if this host no longer holds the execution.
    pub(super) async fn edit<'e>(self: &'e Arc<Self>, live: &'e Live) -> Result<Editor<'e>> {
        let (_writing, stored) = (live.queue.tasks.token(), live.stored.lock().await);
        ensure!(
            !live.queue.discarded.is_cancelled(),
            self.reason_for_discarding(&live.queue)
        );
        Ok(Editor {
            executions: self,
            live,
            stored,
            _writing,
        })
    }
}

impl Editor<'_> {
    /// The execution with all its entries applied. `None` if it could not be accepted after all.
    pub async fn read(&mut self) -> Result<Option<ExecutionRecord>> {
        let key = self.live.key.clone();
        let read = (self.executions.records).with_store(move |store| storage::read(store, &key));
        let record;
        (record, *self.stored) = read.await?.unzip();
        Ok(record)
    }

    pub async fn stored(&mut self) -> Result<Option<&Stored>> {
        if self.stored.is_none() {
            self.read().await?;
        }
        Ok(self.stored.as_ref())
    }

    /// `None` unless the execution is Standard and has not ended.
    pub async fn standing(&mut self) -> Result<Option<&Standing>> {
        let running = self.stored().await?.filter(|it| !it.has_ended);
        Ok(running.and_then(|it| it.standing.as_ref()))
    }

    /// Replaces the main record by one that has every entry applied.
    pub async fn write(&mut self, mut record: ExecutionRecord) -> Result<ExecutionRecord> {
        let (records, key) = (&self.executions.records, self.live.key.clone());
        let write =
            records.write(move |store| Ok((storage::write(store, &key, &mut record)?, record)));
        let (stored, record) = write.await?;
        let old = self.stored.replace(stored);
        let waste = old
            .iter()
            .flat_map(|it| it.extent.entry_keys(&self.live.key));
        if let waste @ [_, ..] = &Vec::from_iter(waste)[..] {
            // The next start removes any that are left.
            let removal = records.remove_many(Table::Executions, waste.to_vec());
            self.live.queue.tasks.spawn(removal);
        }
        let old = old.and_then(|it| it.standing).unwrap_or_default().callbacks;
        let new = record
            .journal
            .iter()
            .flat_map(|it| it.standing.callbacks.keys());
        let tokens = Vec::from_iter(new.cloned());
        self.publish(old.into_values().collect(), &tokens, Some((&record).into()));
        Ok(record)
    }

    /// Adds to a Standard execution's journal. `is_parking` if no other entry is expected soon.
    pub async fn append(&mut self, entry: &Arc<Entry>, is_parking: bool) -> Result<()> {
        let (records, key) = (&self.executions.records, &self.live.key);
        let stored = self.stored().await?.context("the execution has gone")?;
        if stored.wants_folding(is_parking) {
            let mut record = self.read().await?.context("the execution has gone")?;
            record.apply(Entry::clone(entry));
            return self.write(record).await.map(drop);
        }
        let (key, shared) = (stored.next_entry_key(key), entry.clone());
        records
            .write_at_once(move |store| Ok(store.put(&key, &*shared)?))
            .await?;
        let tokens = entry.tokens();
        let old = Vec::from_iter(tokens.iter().filter_map(|it| self.callback(it)).cloned());
        self.stored.iter_mut().for_each(|it| it.add(entry));
        self.publish(old, &tokens, None);
        Ok(())
    }

    /// Stores the execution's end, with the last entry if there is one, and stops its turn.
    pub async fn finish(
        &mut self,
        mut record: ExecutionRecord,
        last: Option<&Entry>,
        end: End,
    ) -> Result<()> {
        last.into_iter().for_each(|it| record.apply(it.clone()));
        record.finish(end);
        let record = self.write(record).await?;
        self.live
            .running
            .lock()
            .iter()
            .for_each(|it| it.stop.cancel());
        if record.parent.is_some() {
            self.executions.tell_parent(&record.workflow, &record.id);
        }
        self.executions.expire_soon(&self.live.queue);
        Ok(())
    }

    /// Marks the end of the execution's turn, and schedules its next.
    pub fn end_turn(&mut self) {
        *self.live.running.lock() = None;
        let due = self.stored.as_ref().and_then(Stored::due);
        let queue = &self.live.queue;
        queue.schedule(&mut queue.state.lock(), &self.live.key, due);
    }

    fn callback(&self, token: &str) -> Option<&OpenCallback> {
        self.stored
            .as_ref()?
            .standing
            .as_ref()?
            .callbacks
            .get(token)
    }

    /// Brings the index and the offers up to date. The write may have changed the callbacks that
    /// were `old`, and those that now have one of `tokens`.
    fn publish(&self, old: Vec<OpenCallback>, tokens: &[String], summary: Option<Summary>) {
        let (Live { queue, key, .. }, executions) = (self.live, self.executions);
        let tenant = &queue.owner.name.tenant;
        for callback in &old {
            executions.offers.set(tenant, callback, false);
            if let (Some(child), None) = (&callback.child, self.callback(&callback.callback.token))
            {
                executions.abandon_child(tenant, child);
            }
        }
        for callback in tokens.iter().filter_map(|it| self.callback(it)) {
            executions.offers.set(tenant, callback, true);
        }
        let mut state = queue.state.lock();
        let summary = summary.or_else(|| Some(state.index.row(key)?.summary.clone()));
        if let Some((stored, summary)) = self.stored.as_ref().zip(summary) {
            let row = Row::new(summary, stored.bytes(), Some(stored.extent.clone()));
            state.index.put(key, row);
            if self.live.running.lock().is_none() {
                queue.schedule(&mut state, key, stored.due());
            }
        }
        self.live.changed.send_replace(());
    }
}
