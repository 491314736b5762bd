//! Gives a new execution a name that no other has, and stores it.

use std::sync::Arc;

use fcfaas_model::catalog::{Qualifiers, WorkflowRecord, new_id};
use fcfaas_model::error::Throttled;
use fcfaas_model::{Error, ErrorKind, Result, ensure};
use fcfaas_workflow::MachineType;
use jiff::Timestamp;
use tokio::time::sleep;

use super::everywhere::NameUse;
use super::index::{Key, Row};
use super::queue::{ExecutionQueue, Live};
use super::record::{Journal, Parent};
use super::{ExecutionId, ExecutionRecord, Executions, Summary};
use crate::peers::RETRY_PAUSE;

/// A request to start an execution.
#[derive(Clone, Default)]
pub struct StartRequest {
    pub name: String,
    /// Whether the name is a random one of the daemon's, which no other execution can have.
    pub is_name_generated: bool,
    /// If not set, repeating a running execution's name and input returns that execution.
    pub may_repeat_name: bool,
    /// Valid JSON.
    pub input: String,
    pub trace_id: Option<String>,
    pub qualifiers: Qualifiers,
    pub parent: Option<Parent>,
}

/// An execution that is entered under its name, and is taken out again unless it gets stored.
struct Entered(Live);

impl Drop for Entered {
    fn drop(&mut self) {
        let (index, key) = (&mut self.0.queue.state.lock().index, &self.0.key);
        if index.row(key).is_some_and(|it| it.extent.is_none()) {
            index.forget(key);
        }
    }
}

impl Executions {
    /// Once this returns, the execution survives a crash. Not to be cancelled.
    pub async fn accept(
        self: &Arc<Self>,
        workflow: Arc<WorkflowRecord>,
        order: StartRequest,
    ) -> Result<Summary> {
        self.peers.wait_for_lease().await?;
        let ((queue, _writing), accepted) = (self.open_queue(&workflow)?, Timestamp::now());
        let is_standard = workflow.machine_type() == MachineType::Standard;
        let mut record = ExecutionRecord {
            id: ExecutionId(order.name.clone()),
            workflow: workflow.clone(),
            qualifiers: order.qualifiers,
            parent: order.parent,
            input: order.input,
            trace_id: order.trace_id,
            attempts: 0,
            end: None,
            history: Vec::new(),
            journal: is_standard.then(|| Journal::new(accepted)),
            accepted,
        };
        let key = Key::from(format!("{:020}-{}", accepted.as_microsecond(), new_id()));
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
                if order.may_repeat_name {
                    record.id = ExecutionId(format!("{}:{}", order.name, new_id()));
                    is_unique = true;
                } else if name_use == NameUse::Taken
                    && let Some(other) = self.get(&workflow, &record.id).await?
                {
                    return Ok::<_, Error>(Err(other));
                } else {
                    sleep(RETRY_PAUSE.mul_f64(fastrand::f64())).await;
                }
            }
        };
        let found = queue.discarded.run_until_cancelled(find_name).await;
        match found.ok_or_else(|| self.reason_for_discarding(&queue))?? {
            Ok(entered) => Ok((&self.edit(&entered.0).await?.write(record).await?).into()),
            Err(other) => {
                let in_use = format!(
                    "an execution named {:?} {}; choose another name",
                    order.name,
                    if other.end.is_some() {
                        "has ended"
                    } else {
                        "runs with another input"
                    }
                );
                let is_same = match &record.parent {
                    Some(_) => other.parent == record.parent,
                    None => other.end.is_none() && other.input == record.input,
                };
                ensure!(is_same, Error::new(ErrorKind::NameInUse, in_use));
                Ok((&other).into())
            }
        }
    }

    /// `None` if another execution on this host has the name.
    fn enter(
        &self,
        queue: &Arc<ExecutionQueue>,
        key: &Key,
        record: &ExecutionRecord,
    ) -> Result<Option<Entered>, Throttled> {
        let row = Row::new(record.into(), record.bytes(), None);
        let mut state = queue.state.lock();
        if state.index.key_of(&record.id).is_some() {
            return Ok(None);
        }
        if state.index.running_bytes() >= self.limits.backlog_bytes {
            return Err(Throttled::TooManyExecutions);
        }
        state.index.put(key, row);
        Ok(Some(Entered(queue.hold(&mut state, key.clone()))))
    }
}
