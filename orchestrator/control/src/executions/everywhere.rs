//! Finds, lists, stops and redrives a workflow's executions, on whichever hosts hold them.

use std::collections::BTreeMap;
use std::sync::Arc;

use fcfaas_model::catalog::WorkflowRecord;
use fcfaas_model::{Error, ErrorKind, Result};
use fcfaas_workflow::Failure;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::index::{Key, Row};
use super::queue::WorkflowId;
use super::{End, ExecutionId, ExecutionRecord, Executions, Status, Summary, storage};
use crate::peers::{Answerers, Question};

#[derive(Clone, Serialize, Deserialize)]
struct Read(WorkflowId, ExecutionId);

#[derive(Clone, Serialize, Deserialize)]
struct Stop(WorkflowId, ExecutionId, Failure);

/// With the client's token, by which a repeated request is known.
#[derive(Clone, Serialize, Deserialize)]
struct Redrive(WorkflowId, ExecutionId, String);

/// Which executions a listing shows.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Selection {
    /// The most that it shows. They are the newest.
    pub count: usize,
    /// Only those that are older than the one with this key.
    pub before: Option<String>,
    pub status: Option<Status>,
    /// Only those of this version or alias.
    pub qualifier: Option<String>,
    pub is_redriven: Option<bool>,
}

#[derive(Clone, Serialize, Deserialize)]
struct List(WorkflowId, Selection);

#[derive(Clone, Serialize, Deserialize)]
struct HasName(WorkflowId, ExecutionId, String);

/// Whether an execution has a name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum NameUse {
    Free,
    /// One that is not yet stored wants it.
    Wanted,
    Taken,
}

impl Question for Read {
    const TOPIC: &str = "read execution";
    type Answerer = Executions;
    type Answer = Option<ExecutionRecord>;

    async fn answer(self, executions: Arc<Executions>) -> Result<Self::Answer> {
        let Some(live) = executions.find(&self.0, &self.1) else {
            return Ok(None);
        };
        // Waits for a write in progress, so that the answer agrees with the index.
        drop(live.stored.lock().await);
        let read = executions
            .records
            .with_store(move |store| storage::read_record(store, &live.key));
        Ok(read.await?.map(|mut record| {
            record.history.clear();
            record.journal.iter_mut().for_each(|it| it.parts.clear());
            record
        }))
    }
}

impl Question for Stop {
    const TOPIC: &str = "stop execution";
    type Answerer = Executions;
    type Answer = Option<End>;

    async fn answer(self, executions: Arc<Executions>) -> Result<Self::Answer> {
        let Some(live) = executions.find(&self.0, &self.1) else {
            return Ok(None);
        };
        let stop = async move {
            let mut editor = executions.edit(&live).await?;
            let record = match editor.read().await? {
                Some(record) if record.end.is_none() => live.with_history(record).await?,
                other => return Ok(other.and_then(|it| it.end)),
            };
            let end = End::without_output(Status::Aborted, self.2);
            editor.finish(record, None, end.clone()).await?;
            Ok(Some(end))
        };
        tokio::spawn(stop).await?
    }
}

impl Question for Redrive {
    const TOPIC: &str = "redrive execution";
    type Answerer = Executions;
    /// The time of the redrive, or the reason why there can be none.
    type Answer = Option<Result<Timestamp, String>>;

    async fn answer(self, executions: Arc<Executions>) -> Result<Self::Answer> {
        let Some(live) = executions.find(&self.0, &self.1) else {
            return Ok(None);
        };
        let redrive = async move {
            let mut editor = executions.edit(&live).await?;
            let Some(mut record) = editor.read().await? else {
                return Ok(None);
            };
            let latest = record
                .journal
                .as_ref()
                .and_then(|it| it.redrive_token.as_ref());
            if latest != Some(&self.2) {
                if let Err(reason) = record.check_redrive() {
                    return Ok(Some(Err(reason.to_owned())));
                }
                record.redrive(self.2);
                record = editor.write(record).await?;
            }
            Ok(record.redriven().map(|(_, time)| Ok(time)))
        };
        tokio::spawn(redrive).await?
    }
}

impl Question for List {
    const TOPIC: &str = "list executions";
    type Answerer = Executions;
    type Answer = Vec<(String, Summary)>;

    async fn answer(self, executions: Arc<Executions>) -> Result<Self::Answer> {
        let (Some(queue), selection) = (executions.queue(&self.0), self.1) else {
            return Ok(Vec::new());
        };
        let state = queue.state.lock();
        let is_selected = |(
            key,
            Row {
                summary, extent, ..
            },
        ): &(&Key, &Row)| {
            selection
                .before
                .as_deref()
                .is_none_or(|before| ***key < *before)
                && selection.status.is_none_or(|it| it == summary.status)
                && (selection.qualifier.as_ref()).is_none_or(|it| summary.qualifiers.include(it))
                && selection
                    .is_redriven
                    .is_none_or(|it| it == summary.redriven.is_some())
                && extent.is_some()
        };
        let selected = state
            .index
            .newest_first()
            .filter(is_selected)
            .take(selection.count);
        Ok(selected
            .map(|(key, row)| (key.to_string(), row.summary.clone()))
            .collect())
    }
}

impl Question for HasName {
    const TOPIC: &str = "has execution name";
    type Answerer = Executions;
    type Answer = NameUse;

    async fn answer(self, executions: Arc<Executions>) -> Result<NameUse> {
        let (Some(queue), Self(_, id, askers_key)) = (executions.queue(&self.0), self) else {
            return Ok(NameUse::Free);
        };
        let index = &queue.state.lock().index;
        let other = index.key_of(&id).filter(|it| ***it != *askers_key);
        Ok(match other.and_then(|key| index.row(key)) {
            Some(row) if row.extent.is_some() => NameUse::Taken,
            Some(_) => NameUse::Wanted,
            None => NameUse::Free,
        })
    }
}

impl Executions {
    pub(crate) fn answer_with(self: &Arc<Self>, answerers: &mut Answerers) {
        answerers.add::<Read>(self);
        answerers.add::<Stop>(self);
        answerers.add::<Redrive>(self);
        answerers.add::<List>(self);
        answerers.add::<HasName>(self);
        self.answer_readers_with(answerers);
        self.answer_callbacks_with(answerers);
    }

    /// The answer of the host that holds the execution. `None` if no host does.
    pub(super) async fn ask_holder<T, Q>(self: &Arc<Self>, question: Q) -> Result<Option<T>>
    where
        Q: Question<Answerer = Self, Answer = Option<T>>,
    {
        let answers = self.peers.ask_all(question, self, Option::is_some);
        Ok(answers.await?.pop().flatten())
    }

    /// Reads an execution's record, without its history and its saved state.
    pub async fn get(
        self: &Arc<Self>,
        workflow: &WorkflowRecord,
        id: &ExecutionId,
    ) -> Result<Option<ExecutionRecord>> {
        self.ask_holder(Read(workflow.into(), id.clone())).await
    }

    /// Aborts an execution unless it has ended, and returns its end once that is stored.
    pub async fn stop(
        self: &Arc<Self>,
        workflow: &WorkflowRecord,
        id: &ExecutionId,
        reason: Failure,
    ) -> Result<Option<End>> {
        self.ask_holder(Stop(workflow.into(), id.clone(), reason))
            .await
    }

    /// Lets an execution go on from where it failed. Returns the time, or the reason why it cannot.
    pub async fn redrive(
        self: &Arc<Self>,
        workflow: &WorkflowRecord,
        id: &ExecutionId,
        client_token: String,
    ) -> Result<Option<Result<Timestamp, String>>> {
        self.ask_holder(Redrive(workflow.into(), id.clone(), client_token))
            .await
    }

    /// Whether this host holds the execution, and it has not ended.
    pub(super) fn is_running(&self, workflow: &WorkflowRecord, id: &ExecutionId) -> bool {
        self.queue(&workflow.into()).is_some_and(|queue| {
            let index = &queue.state.lock().index;
            let row = index.key_of(id).and_then(|key| index.row(key));
            row.is_some_and(|it| it.summary.ended.is_none())
        })
    }

    /// Waits for the end of an execution that this host has accepted.
    pub async fn wait_for_end(
        self: &Arc<Self>,
        workflow: &WorkflowRecord,
        id: &ExecutionId,
    ) -> Result<End> {
        let live = self.find(&workflow.into(), id);
        if let Some(live) = &live {
            let mut changes = live.changed.subscribe();
            let ended =
                async { while self.is_running(workflow, id) && changes.changed().await.is_ok() {} };
            let ended = live.queue.discarded.run_until_cancelled(ended);
            self.stopping.run_until_cancelled(ended).await;
        }
        let end = self.get(workflow, id).await?.and_then(|it| it.end);
        let message = format!(
            "this host can no longer wait for the execution {}, which may yet go on",
            id.0
        );
        // Not an outage, which clients would answer by starting the execution again.
        end.ok_or_else(|| Error::new(ErrorKind::Conflict, message))
    }

    /// The selected executions, newest first, each with a key that sorts by age.
    pub async fn list(
        self: &Arc<Self>,
        workflow: &WorkflowRecord,
        selection: Selection,
    ) -> Result<Vec<(String, Summary)>> {
        let (count, list) = (selection.count, List(workflow.into(), selection));
        let answers = self.peers.ask_all(list, self, |_| false).await?;
        let by_key = BTreeMap::from_iter(answers.into_iter().flatten());
        Ok(by_key.into_iter().rev().take(count).collect())
    }

    /// Whether an execution other than the one with `key` has `record`'s name. This host must have
    /// entered the name first, so that of two hosts that ask at once, at least one sees the other.
    pub(super) async fn use_of_name(
        self: &Arc<Self>,
        record: &ExecutionRecord,
        key: &str,
    ) -> Result<NameUse> {
        let question = HasName(
            (&*record.workflow).into(),
            record.id.clone(),
            key.to_owned(),
        );
        let answers = self
            .peers
            .ask_all(question, self, |it| *it != NameUse::Free);
        Ok(answers.await?.pop().unwrap_or(NameUse::Free))
    }
}
