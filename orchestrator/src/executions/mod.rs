//! Asynchronous executions of workflows. One is on disk from before it is accepted until it
//! expires, so it runs at least once. Only its name, status and times are held in memory.

mod book;
mod record;
mod register;
mod runner;
mod upkeep;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use fcfaas_store::Table;
use fcfaas_workflow::Failure;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::background::blocking;
use crate::catalog::{WorkflowRecord, new_id};
use crate::refusal::NotFound;
use crate::service::Service;
use crate::snapshot::Workshop;
use book::{Book, Live, Owner};
pub use record::{End, ExecutionId, ExecutionRecord, Status};
pub use register::Summary;
use runner::Runner;
pub use upkeep::keep_up;

#[derive(Default)]
pub struct Executions {
    books: Mutex<HashMap<Owner, Arc<Book>>>,
    /// The daemon is shutting down.
    stopping: CancellationToken,
}

/// An execution, as a client asks for it.
pub struct Order {
    pub name: String,
    /// Valid JSON.
    pub input: String,
    pub trace_id: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Declined {
    #[error("an execution named {0:?} has ended, or has another input; choose another name")]
    NameInUse(String),
    #[error("the workflow's backlog of executions is full; retry later")]
    BacklogFull,
}

impl Service {
    /// Once this returns, the execution survives a crash. Unless names may be repeated, to order
    /// a running one again, with the same input, changes nothing. Not to be cancelled.
    pub async fn accept_execution(
        self: &Arc<Self>,
        workflow: &WorkflowRecord,
        order: Order,
        may_repeat_name: bool,
    ) -> Result<Summary> {
        let (book, _writing) = self.open_book(workflow)?;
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
            if let Some(live) = self.claim_name(&book, &key, &record)? {
                break live;
            }
            if may_repeat_name {
                record.id = ExecutionId(format!("{}:{}", order.name, new_id()));
            } else if let Some(other) = self.execution(workflow, &record.id).await? {
                let is_same = other.end.is_none() && other.input == record.input;
                ensure!(is_same, Declined::NameInUse(order.name));
                return Ok((&other).into());
            }
        };
        let _settled = live.accepted.clone().drop_guard();
        let written = write(&self.workshop, &key, record).await;
        let record = written.inspect_err(|_| {
            let mut pages = book.pages.lock();
            pages.register.forget(&key);
            pages.live.remove(&key);
            live.left.cancel();
        })?;
        let service = self.clone();
        let runner = Runner {
            service,
            book,
            key,
            live,
        };
        runner.spawn();
        Ok((&record).into())
    }

    /// `None` if there is none. The history of one that runs is left out.
    pub async fn execution(
        &self,
        workflow: &WorkflowRecord,
        id: &ExecutionId,
    ) -> Result<Option<ExecutionRecord>> {
        let Some((book, key, live)) = self.find_execution(workflow, id) else {
            return Ok(None);
        };
        if let Some(live) = &live {
            live.accepted.cancelled().await;
        }
        let record = read(&self.workshop, &key).await?;
        if record.is_none() {
            book.pages.lock().register.forget(&key);
        }
        Ok(record)
    }

    /// The same, with all that it has done so far.
    pub async fn execution_with_history(
        &self,
        workflow: &WorkflowRecord,
        id: &ExecutionId,
    ) -> Result<Option<ExecutionRecord>> {
        let live = (self.find_execution(workflow, id)).and_then(|(_, _, live)| live);
        let mut record = self.execution(workflow, id).await?;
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

    /// Gives how it ended, once that is on disk. One that has ended already stays as it is.
    pub async fn stop_execution(
        &self,
        workflow: &WorkflowRecord,
        id: &ExecutionId,
        reason: Failure,
    ) -> Result<Option<End>> {
        if let Some((_, _, Some(live))) = self.find_execution(workflow, id) {
            live.stop_reason.lock().get_or_insert(reason);
            live.stop.cancel();
            live.left.cancelled().await;
        }
        let end = |record: ExecutionRecord| {
            (record.end).context("the daemon is stopping; stop the execution once it is back")
        };
        self.execution(workflow, id).await?.map(end).transpose()
    }

    /// The first `count` that are `wanted`, newest first, each with a key that sorts by age.
    pub fn list_executions(
        &self,
        workflow: &WorkflowRecord,
        count: usize,
        wanted: impl Fn(&str, &Summary) -> bool,
    ) -> Vec<(String, Summary)> {
        let Some(book) = self.book(workflow) else {
            return Vec::new();
        };
        let pages = book.pages.lock();
        let all = pages.register.newest_first();
        all.filter(|(key, summary)| wanted(key, summary))
            .take(count)
            .map(|(key, summary)| (key.clone(), summary.clone()))
            .collect()
    }

    /// `None` if another execution has it.
    fn claim_name(
        &self,
        book: &Book,
        key: &str,
        record: &ExecutionRecord,
    ) -> Result<Option<Arc<Live>>, Declined> {
        let mut pages = book.pages.lock();
        if pages.register.key_of(&record.id).is_some() {
            return Ok(None);
        }
        let most_bytes = u64::from(self.config.execution_backlog_mib.get()) << 20;
        if pages.register.running_bytes() >= most_bytes {
            return Err(Declined::BacklogFull);
        }
        Ok(Some(book.enter(&mut pages, key, record)))
    }

    fn find_execution(
        &self,
        workflow: &WorkflowRecord,
        id: &ExecutionId,
    ) -> Option<(Arc<Book>, String, Option<Arc<Live>>)> {
        let book = self.book(workflow)?;
        let pages = book.pages.lock();
        let key = pages.register.key_of(id)?;
        Some((book.clone(), key.to_owned(), pages.live.get(key).cloned()))
    }

    fn book(&self, workflow: &WorkflowRecord) -> Option<Arc<Book>> {
        self.executions.books.lock().get(&workflow.into()).cloned()
    }

    /// A deletion waits for the token, so that it finds all that was written.
    fn open_book(&self, workflow: &WorkflowRecord) -> Result<(Arc<Book>, TaskTrackerToken)> {
        let (mut books, owner) = (self.executions.books.lock(), Owner::from(workflow));
        ensure!(
            self.has_workflow(&owner),
            NotFound(format!("the workflow {} has been deleted", owner.name))
        );
        let new = || Arc::new(Book::new(owner.clone(), self.config.max_instances.get()));
        let book = books.entry(owner.clone()).or_insert_with(new);
        Ok((book.clone(), book.tasks.token()))
    }

    fn has_workflow(&self, owner: &Owner) -> bool {
        let entry = self.workflow(&owner.name);
        entry.is_ok_and(|entry| Owner::from(&entry.record) == *owner)
    }
}

async fn read(workshop: &Arc<Workshop>, key: &str) -> Result<Option<ExecutionRecord>> {
    let (workshop, key) = (workshop.clone(), key.to_owned());
    blocking(move || Ok(workshop.store.get(&key)?)).await
}

/// Gives the record back.
async fn write(
    workshop: &Arc<Workshop>,
    key: &str,
    record: ExecutionRecord,
) -> Result<ExecutionRecord> {
    let (workshop, key) = (workshop.clone(), key.to_owned());
    blocking(move || Ok(workshop.store.put(&key, &record).map(|()| record)?)).await
}

async fn remove(workshop: &Arc<Workshop>, keys: Vec<String>) -> Result<()> {
    let workshop = workshop.clone();
    blocking(move || Ok(workshop.store.remove_many(Table::Executions, &keys)?)).await
}
