//! Executions as a whole: taken up at the start, expired, discarded, and left at the end.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use fcfaas_store::Table;
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use super::book::{Book, Owner};
use super::record::ExecutionRecord;
use super::remove;
use super::runner::Runner;
use crate::background::blocking;
use crate::catalog::Name;
use crate::service::Service;

const LONGEST_SLEEP: Duration = Duration::from_secs(60);
const SHORTEST_SLEEP: Duration = Duration::from_secs(1);

/// Expires executions until `stopping`, and then waits until none runs.
pub async fn keep_up(service: Arc<Service>, stopping: CancellationToken) {
    let books = || Vec::from_iter(service.executions.books.lock().values().cloned());
    let pause = (service.config.execution_retention).clamp(SHORTEST_SLEEP, LONGEST_SLEEP);
    while !stopping.is_cancelled() {
        for book in books() {
            service.expire_executions(&book).await;
        }
        stopping
            .run_until_cancelled(tokio::time::sleep(pause))
            .await;
    }
    service.executions.stopping.cancel();
    for book in books() {
        book.tasks.close();
        book.tasks.wait().await;
    }
}

impl Service {
    /// Takes up the executions in the store, and carries on with those that have yet to end.
    pub async fn resume_executions(self: &Arc<Self>) -> Result<()> {
        let service = self.clone();
        let runners = blocking(move || service.read_executions()).await?;
        runners.into_iter().for_each(Runner::spawn);
        Ok(())
    }

    fn read_executions(self: Arc<Self>) -> Result<Vec<Runner>> {
        let store = &self.workshop.store;
        let (recorded, mut runners) = (store.keys(Table::Workflows)?, Vec::new());
        // A workflow whose record is damaged has no entry, but may yet be restored.
        let is_damaged =
            |name: &Name| self.workflow(name).is_err() && recorded.contains(&name.to_string());
        for key in store.keys(Table::Executions)? {
            let record = store.get::<ExecutionRecord>(&key).unwrap_or_else(|error| {
                tracing::error!(
                    "passing over an execution: {:#}",
                    anyhow::Error::from(error)
                );
                None
            });
            let Some(record) = record.filter(|it| !is_damaged(&it.workflow.name)) else {
                continue;
            };
            let Ok((book, _)) = self.open_book(&record.workflow) else {
                // Its workflow's deletion was cut short.
                store.remove(Table::Executions, &key)?;
                continue;
            };
            let mut pages = book.pages.lock();
            match record.end {
                Some(_) => pages.register.put(&key, (&record).into()),
                None => runners.push(Runner {
                    live: book.enter(&mut pages, &key, &record),
                    service: self.clone(),
                    book: book.clone(),
                    key,
                }),
            }
        }
        Ok(runners)
    }

    /// Deletes a workflow, and stops and discards its executions. Not to be cancelled.
    pub async fn delete_workflow_and_executions(self: &Arc<Self>, name: &Name) -> Result<()> {
        self.delete_workflow(name).await?;
        self.discard_orphaned_executions(name).await
    }

    /// Stops and discards those of deleted workflows that had this name.
    pub async fn discard_orphaned_executions(&self, name: &Name) -> Result<()> {
        let orphans: Vec<_> = {
            let mut books = self.executions.books.lock();
            let is_orphan = |owner: &Owner| owner.name == *name && !self.has_workflow(owner);
            books.extract_if(|owner, _| is_orphan(owner)).collect()
        };
        for (_, book) in orphans {
            book.discarded.cancel();
            book.tasks.close();
            book.tasks.wait().await;
            let keys = {
                let pages = book.pages.lock();
                let all = pages.register.newest_first();
                all.map(|(key, _)| key.clone()).collect()
            };
            remove(&self.workshop, keys).await?;
        }
        Ok(())
    }

    pub(super) async fn expire_executions(&self, book: &Book) {
        let horizon = Timestamp::now().checked_sub(self.config.execution_retention);
        let horizon = horizon.unwrap_or(Timestamp::MIN);
        let most_bytes = u64::from(self.config.execution_retention_mib.get()) << 20;
        let expired = book.pages.lock().register.expire(horizon, most_bytes);
        if !expired.is_empty()
            && let Err(error) = remove(&self.workshop, expired).await
        {
            tracing::warn!("cannot remove expired executions: {error:#}");
        }
    }
}
