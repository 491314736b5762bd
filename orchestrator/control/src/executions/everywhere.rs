//! Finds, lists and stops a workflow's executions, on whichever hosts hold them.

use std::collections::BTreeMap;
use std::sync::Arc;

use fcfaas_model::Result;
use fcfaas_model::catalog::WorkflowRecord;
use fcfaas_workflow::Failure;
use serde::{Deserialize, Serialize};

use super::queue::WorkflowId;
use super::{End, ExecutionId, ExecutionRecord, Executions, Status, Summary};
use crate::peers::{Answerers, Question};

#[derive(Clone, Serialize, Deserialize)]
struct Read {
    workflow: WorkflowId,
    id: ExecutionId,
    has_live_history: bool,
}

#[derive(Clone, Serialize, Deserialize)]
struct Stop(WorkflowId, ExecutionId, Failure);

/// Which executions a listing shows.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Selection {
    /// The most that it shows. They are the newest.
    pub count: usize,
    /// Only those that are older than the one with this key.
    pub before: Option<String>,
    pub status: Option<Status>,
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
        match self.has_live_history {
            true => executions.read_with_history(&self.workflow, &self.id).await,
            false => executions.read(&self.workflow, &self.id).await,
        }
    }
}

impl Question for Stop {
    const TOPIC: &str = "stop execution";
    type Answerer = Executions;
    type Answer = Option<End>;

    async fn answer(self, executions: Arc<Executions>) -> Result<Self::Answer> {
        executions.stop_own(&self.0, &self.1, self.2).await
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
        let is_selected = |(key, summary): &(&String, &Summary)| {
            selection.before.as_ref().is_none_or(|before| *key < before)
                && selection.status.is_none_or(|it| it == summary.status)
                && state.is_stored(key)
        };
        let selected = state
            .index
            .newest_first()
            .filter(is_selected)
            .take(selection.count);
        Ok(selected
            .map(|(key, it)| (key.clone(), it.clone()))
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
        let state = queue.state.lock();
        Ok(
            match state.index.key_of(&id).filter(|it| *it != askers_key) {
                Some(key) if state.is_stored(key) => NameUse::Taken,
                Some(_) => NameUse::Wanted,
                None => NameUse::Free,
            },
        )
    }
}

impl Executions {
    pub(crate) fn answer_with(self: &Arc<Self>, answerers: &mut Answerers) {
        answerers.add::<Read>(self);
        answerers.add::<Stop>(self);
        answerers.add::<List>(self);
        answerers.add::<HasName>(self);
    }

    /// Reads an execution's record, which lacks the history of an attempt in progress.
    pub async fn get(
        self: &Arc<Self>,
        workflow: &WorkflowRecord,
        id: &ExecutionId,
    ) -> Result<Option<ExecutionRecord>> {
        self.find_anywhere(workflow, id, false).await
    }

    /// Like [`Self::get`], but includes a running execution's history so far.
    pub async fn get_with_history(
        self: &Arc<Self>,
        workflow: &WorkflowRecord,
        id: &ExecutionId,
    ) -> Result<Option<ExecutionRecord>> {
        self.find_anywhere(workflow, id, true).await
    }

    async fn find_anywhere(
        self: &Arc<Self>,
        workflow: &WorkflowRecord,
        id: &ExecutionId,
        has_live_history: bool,
    ) -> Result<Option<ExecutionRecord>> {
        let read = Read {
            workflow: workflow.into(),
            id: id.clone(),
            has_live_history,
        };
        let answers = self.peers.ask_all(read, self, Option::is_some);
        Ok(answers.await?.pop().flatten())
    }

    /// Aborts an execution unless it has ended, and returns its end once that is stored.
    pub async fn stop(
        self: &Arc<Self>,
        workflow: &WorkflowRecord,
        id: &ExecutionId,
        reason: Failure,
    ) -> Result<Option<End>> {
        let stop = Stop(workflow.into(), id.clone(), reason);
        let answers = self.peers.ask_all(stop, self, Option::is_some);
        Ok(answers.await?.pop().flatten())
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
        let question = HasName((&record.workflow).into(), record.id.clone(), key.to_owned());
        let answers = self
            .peers
            .ask_all(question, self, |it| *it != NameUse::Free);
        Ok(answers.await?.pop().unwrap_or(NameUse::Free))
    }
}
