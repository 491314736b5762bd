//! Gives a new execution a name that no other has, stores it, and starts its task.

use std::sync::Arc;

use fcfaas_model::catalog::{WorkflowRecord, new_id};
use fcfaas_model::error::Throttled;
use fcfaas_model::{Error, ErrorKind, Result, ensure};
use jiff::Timestamp;
use tokio::time::sleep;

use super::everywhere::NameUse;
use super::queue::{ExecutionQueue, Handle};
use super::runner::Runner;
use super::{ExecutionId, ExecutionRecord, Executions, Summary};
use crate::peers::RETRY_PAUSE;

/// A client's request to start an execution.
pub struct StartRequest {
    pub name: String,
    /// Whether the name is a random one of the daemon's, which no other execution can have.
    pub is_name_generated: bool,
    /// Valid JSON.
    pub input: String,
    pub trace_id: Option<String>,
}

/// An execution that is entered under its name, and is taken out again unless it gets stored.
struct Entered<'q> {
    queue: &'q ExecutionQueue,
    key: &'q str,
    live: Option<Arc<Handle>>,
}

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        if let Some(live) = self.live.take() {
            let mut state = self.queue.state.lock();
            state.index.forget(self.key);
            state.live.remove(self.key);
            live.left.cancel();
            live.accepted.cancel();
        }
    }
}

impl Executions {
    /// Once this returns, the execution survives a crash. Unless `may_repeat_name`, repeating a
    /// running execution's name and input returns that execution. Not to be cancelled.
    pub async fn accept(
        self: &Arc<Self>,
        workflow: &WorkflowRecord,
        order: StartRequest,
        may_repeat_name: bool,
    ) -> Result<Summary> {
        self.peers.wait_for_lease().await?;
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
        let mut is_unique = order.is_name_generated;
        let find_name = async {
            loop {
                let entered = self.enter(&queue, &key, &record)?;
                let name_use = match entered {
                    Some(_) if is_unique => NameUse::Free,
                    Some(_) => self.use_of_name(&record, &key).await?,
                    None => NameUse::Taken,
                };
                if let Some(entered) = entered.filter(|_| name_use == NameUse::Free) {
                    return Ok(Ok(entered));
                }
                if may_repeat_name {
                    record.id = ExecutionId(format!("{}:{}", order.name, new_id()));
                    is_unique = true;
                } else if name_use == NameUse::Wanted {
                    sleep(RETRY_PAUSE.mul_f64(fastrand::f64())).await;
                } else if let Some(other) = self.get(workflow, &record.id).await? {
                    return Ok::<_, Error>(Err(other));
                }
            }
        };
        let found = queue.discarded.run_until_cancelled(find_name).await;
        let mut entered = match found.ok_or_else(|| self.reason_for_discarding(&queue))?? {
            Ok(entered) => entered,
            Err(other) => {
                let in_use = format!(
                    "an execution named {:?} has ended, or has another input; choose another name",
                    order.name
                );
                let is_same = other.end.is_none() && other.input == record.input;
                ensure!(is_same, Error::new(ErrorKind::NameInUse, in_use));
                return Ok((&other).into());
            }
        };
        let record = self.records.put(&key, record).await?;
        if let Some(live) = entered.live.take() {
            let runner = Runner {
                executions: self.clone(),
                queue: queue.clone(),
                key: key.clone(),
                live,
            };
            runner.spawn();
        }
        Ok((&record).into())
    }

    /// `None` if another execution on this host has the name.
    fn enter<'q>(
        &self,
        queue: &'q ExecutionQueue,
        key: &'q str,
        record: &ExecutionRecord,
    ) -> Result<Option<Entered<'q>>, Throttled> {
        let mut state = queue.state.lock();
        if state.index.key_of(&record.id).is_some() {
            return Ok(None);
        }
        if state.index.running_bytes() >= self.limits.backlog_bytes {
            return Err(Throttled::TooManyExecutions);
        }
        let live = Some(queue.enter(&mut state, key, record));
        Ok(Some(Entered { queue, key, live }))
    }
}
